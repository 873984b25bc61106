//! Adds a sparse term of any form, as a list of equally long runs of neighbouring elements.
//!
//! Every run starts at a multiple of that length, so two runs coincide or do not overlap, as a scatter requires. Each
//! written array is made again in memory that is cleared only in those runs, and read back from there.

use super::term::{Term, Written};
use crate::graph::builder::Value;
use crate::graph::dims::{Dims, gcd, position_type, size_of};
use crate::graph::index::{Coordinate, IndexMap, dense_strides};
use crate::graph::node::{CompoundKind, Kind};
use crate::plan::Function;

/// Finding a run takes as long as moving this many elements.
const RUN_COST: usize = 4;

/// The elements that a write touches: for each of its `count` starts, a box.
struct Reach {
    count: usize,
    /// The extent and stride of each axis of the box, apart from the contiguous part.
    axes: Vec<(usize, i64)>,
    contiguous: usize,
    /// The longest runs that it can be cut into.
    longest_run: usize,
}

impl Reach {
    fn of(write: Value) -> Self {
        let dims = write.operand(0).dims();
        let (count, mut axes, alignment) = if let Kind::Update(map) = write.kind() {
            let linear = map.linear(&dims);
            let piece = write.operand(1).dims();
            let axes: Vec<_> = linear.axes.iter().map(|&(axis, stride)| (piece[axis], stride)).collect();
            let factors = linear.dynamic.iter().map(|term| term.1.unsigned_abs() as usize);
            (1, axes, factors.fold(linear.offset as usize, gcd))
        } else {
            let window = scatter_parts(write).0;
            let axes: Vec<_> = window.iter().map(|&(extent, stride)| (extent, stride as i64)).collect();
            // A window starts at position 0 of each dimension that it fills.
            let mut alignment = 1;
            for (&dim, stride) in dims.iter().zip(dense_strides(&dims)).rev() {
                if dim > 1 && !axes.contains(&(dim, stride)) {
                    break;
                }
                alignment *= dim;
            }
            (write.operand(1).size(), axes, alignment)
        };
        let mut contiguous = 1;
        while let Some(next) = axes.iter().position(|axis| axis.1 == contiguous as i64) {
            contiguous *= axes.remove(next).0;
        }
        let strides = axes.iter().map(|axis| axis.1.unsigned_abs() as usize);
        let longest_run = strides.fold(gcd(contiguous, alignment), gcd);
        Self { count, axes, contiguous, longest_run }
    }

    fn elements(&self) -> usize {
        self.axes.iter().fold(self.count * self.contiguous, |elements, axis| elements.saturating_mul(axis.0))
    }
}

fn run_length(writes: &[Value]) -> usize {
    writes.iter().map(|&write| Reach::of(write).longest_run).fold(0, gcd)
}

/// The time that adding a term takes for each written array, in elements.
pub fn cost(term: &Term) -> usize {
    let writes = term.writes();
    let elements = writes.iter().map(|&write| Reach::of(write).elements()).fold(0, usize::saturating_add);
    elements.saturating_add((elements / run_length(&writes)).saturating_mul(RUN_COST))
}

/// The runs that a term touches.
pub struct Runs<'g> {
    /// Negative for a run that is skipped.
    starts: Value<'g>,
    length: usize,
}

impl<'g> Runs<'g> {
    pub fn of(term: &Term<'g>) -> Self {
        let writes = term.writes();
        let length = run_length(&writes);
        let starts: Vec<_> = writes.iter().map(|&write| run_starts(write, length)).collect();
        Self { starts: Value::concatenate(&starts, 0), length }
    }

    fn dims(&self) -> [usize; 2] {
        [self.starts.size(), self.length]
    }

    /// A run that is skipped reads the first one.
    pub fn read(&self, array: Value<'g>) -> Value<'g> {
        let starts = self.starts.max(0).broadcast(&self.dims(), &[0]);
        array.reshape(&[array.size()]).view_at(&self.dims(), IndexMap(vec![Coordinate::axis(1)]), &[(0, starts)])
    }

    pub fn write(&self, target: Value<'g>, values: Value<'g>) -> Value<'g> {
        let assign = target.graph.function([target.scalar(); 2], |values| Ok(vec![values[1]]));
        let window = if self.length > 1 { vec![(self.length, 1)] } else { Vec::new() };
        Value::scatter(&[target], self.starts, &[values], window, false, assign.expect("a function of scalars"))[0]
    }

    /// Those of the term that these runs are of.
    pub fn elements(&self, term: &Term<'g>) -> Value<'g> {
        let graph = self.starts.graph;
        let all = Self { starts: self.starts.max(0), length: self.length };
        let mut scratch = None::<Value>;
        term.evaluate(&mut |Written { array, writes }| {
            let zeros = graph.splat(array.scalar(), 0, &self.dims());
            if writes.is_empty() {
                return zeros;
            }
            let blank = || graph.add(Kind::Uninit, &[], array.scalar(), &[array.size()]);
            let memory = scratch.filter(|used| used.scalar() == array.scalar()).unwrap_or_else(blank);
            let written = writes.iter().fold(all.write(memory, zeros), |flat, &write| repeat_write(write, flat));
            scratch = Some(written);
            self.read(written)
        })
    }
}

/// A vector with the start of each run of `length` elements that a write touches.
fn run_starts(write: Value<'_>, length: usize) -> Value<'_> {
    let graph = write.graph;
    let target = write.operand(0);
    let scalar = position_type(target.size());
    let Reach { count, mut axes, contiguous, .. } = Reach::of(write);
    let firsts = if let Kind::Update(map) = write.kind() {
        let linear = map.linear(&target.dims());
        let mut first = graph.splat(scalar, linear.offset as u64, &[]);
        for &(operand, factor) in &linear.dynamic {
            first = first + write.operand(operand).trailing_element(0, 0).convert(scalar) * factor;
        }
        first
    } else {
        write.operand(1).convert(scalar)
    };
    axes.push((contiguous / length, length as i64));
    let dims: Dims = [count].into_iter().chain(axes.iter().map(|axis| axis.0)).collect();
    if size_of(&dims) == count {
        return firsts.reshape(&[count]);
    }
    let firsts = firsts.reshape(&[count]).broadcast(&dims, &[0]);
    let mut starts = firsts;
    for (dimension, &(_, stride)) in (1..).zip(&axes) {
        starts = starts + graph.iota(scalar, &dims, dimension) * stride;
    }
    firsts.lt(0).select(firsts, starts).reshape(&[starts.size()])
}

/// The same write, to a flat array.
fn repeat_write<'g>(write: Value<'g>, flat: Value<'g>) -> Value<'g> {
    let mut operands = write.operands();
    let dims = std::mem::replace(&mut operands[0], flat).dims();
    if let Kind::Update(map) = write.kind() {
        let kind = Kind::Update(IndexMap(vec![map.linear(&dims)]));
        return flat.graph.add(kind, &operands, flat.scalar(), &flat.dims());
    }
    let (window, combine) = scatter_parts(write);
    Value::scatter(&[flat], operands[1], &operands[2..], window, false, combine)[0]
}

fn scatter_parts(scatter: Value) -> (Vec<(usize, usize)>, Function) {
    let Kind::Compound(index) = scatter.kind() else { unreachable!("a compound") };
    match &scatter.graph.state.borrow().program.compounds[index].kind {
        CompoundKind::Scatter { window, combine, .. } => (window.clone(), combine.clone()),
        _ => unreachable!("a scatter"),
    }
}
