//! Writes out a kernel for each of its points.
//!
//! Cranelift keeps loads and stores in their order, and puts arithmetic just before the store that needs it. So the stores
//! of one outer point come before the loads of the next, or all loaded values would be alive at once.

use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value, types};
use pjrt_compiler::plan::{Access, Axes, ExprId, ExprKind, Index, Kernel, Op, Plan, Store};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clamps;
use super::emitter::{Address, Emitter, Piece};
use super::lanes::{self, Lanes};
use super::points::{Position, positions};
use super::registers::{Key, Registers, key};

struct Writer<'a, 'f> {
    kernel: &'a Kernel,
    plan: &'a Plan,
    emitter: &'a mut Emitter<'f>,
    registers: &'a mut Registers,
    /// The values of the expressions, by the position along the axes that each varies on.
    values: FxHashMap<(ExprId, Position), Value>,
    /// Set while the current point stands for a vector of points.
    lanes: Option<Lanes>,
}

pub fn write_out(kernel: &Kernel, plan: &Plan, emitter: &mut Emitter, registers: &mut Registers) {
    let mut writer = Writer { kernel, plan, emitter, registers, values: FxHashMap::default(), lanes: None };
    let clamps = clamps::of_indices(kernel);
    let lanes = lanes::choose(kernel);
    let inner = |axes: Axes| Axes(axes.0 & kernel.inner_axes().0);
    let origin = Position::from_elem(0, kernel.extents.len());
    for point in positions(kernel, Axes((1 << kernel.outer) - 1), &origin) {
        let whole_vectors = |Lanes { axis, piece }: &Lanes| kernel.extents[*axis] / piece.lanes * piece.lanes;
        writer.lanes = lanes.filter(|lanes| point[lanes.axis] < whole_vectors(lanes));
        if writer.lanes.is_some_and(|Lanes { axis, piece }| !point[axis].is_multiple_of(piece.lanes)) {
            continue;
        }
        // What does not vary along an axis is done at the first point of that axis.
        let is_new = |axes: Axes| (0..kernel.outer).all(|axis| point[axis] == 0 || axes.contains(axis));

        for (id, expr) in (0..).map(ExprId).zip(&kernel.exprs).filter(|(_, expr)| is_new(expr.axes)) {
            for position in positions(kernel, inner(expr.axes), &point) {
                let mut value = writer.expr(id, &position);
                if let Some(clamp) = clamps.get(&id) {
                    value = writer.emitter.unless_within(writer.value(clamp.index, &position), clamp.last, value);
                }
                writer.values.insert((id, position), value);
            }
        }
        for store in &kernel.stores {
            let axes = kernel.axes_of(&store.access.index);
            for position in positions(kernel, inner(axes), &point).filter(|_| is_new(axes)) {
                writer.store(store, &position);
            }
        }
    }
}

fn static_part(index: &Index, position: &[usize]) -> i64 {
    index.strides.iter().zip(position).fold(index.offset, |sum, (stride, &at)| sum + stride * at as i64)
}

impl Writer<'_, '_> {
    fn value(&self, id: ExprId, position: &[usize]) -> Value {
        let axes = self.kernel.exprs[id.index()].axes;
        let own = position.iter().enumerate().map(|(axis, &at)| if axes.contains(axis) { at } else { 0 });
        self.values[&(id, own.collect())]
    }

    /// How an expression's value is held at the current point.
    fn piece(&self, id: ExprId) -> Piece {
        let expr = &self.kernel.exprs[id.index()];
        self.lanes
            .filter(|lanes| expr.axes.contains(lanes.axis))
            .map_or(Piece::single(expr.scalar), |lanes| lanes.piece)
    }

    /// A value with so many lanes.
    fn broadcast(&mut self, id: ExprId, position: &[usize], lanes: usize) -> Value {
        let value = self.value(id, position);
        let piece = self.piece(id);
        if piece.lanes == lanes {
            value
        } else {
            self.emitter.builder.ins().splat(Piece { lanes, ..piece }.machine_type(), value)
        }
    }

    fn expr(&mut self, id: ExprId, position: &[usize]) -> Value {
        let kernel = self.kernel;
        let Piece { scalar, lanes } = self.piece(id);
        match &kernel.exprs[id.index()].kind {
            ExprKind::Constant(bits) => self.emitter.constant(scalar, *bits),
            ExprKind::Position(index) => self.emitter.constant(scalar, static_part(index, position) as u64),
            ExprKind::Load(access) => self.load(access, Piece { scalar, lanes }, position),
            ExprKind::Apply(op, operands) => {
                let mut sources = SmallVec::<[Value; 3]>::new();
                for (number, &operand) in operands.iter().enumerate() {
                    let is_condition = *op == Op::Select && number == 0;
                    sources.push(self.broadcast(operand, position, if is_condition { 1 } else { lanes }));
                }
                self.emitter.apply(*op, kernel.exprs[operands[operands.len() - 1].index()].scalar, scalar, &sources)
            }
            ExprKind::Reduce(op, value) => {
                let mut row: Vec<Value> =
                    positions(kernel, kernel.inner_axes(), position).map(|at| self.value(*value, &at)).collect();
                let mut combine = |pair: &[Value]| match pair {
                    [odd] => *odd,
                    _ => self.emitter.apply(*op, scalar, scalar, pair),
                };
                while row.len() > 1 {
                    row = row.chunks(2).map(&mut combine).collect();
                }
                row[0]
            }
            ExprKind::Parameter(_) => unreachable!("a kernel has no parameters"),
        }
    }

    fn load(&mut self, access: &Access, piece: Piece, position: &[usize]) -> Value {
        if let Some(Lanes { axis, .. }) =
            self.lanes.filter(|lanes| piece.lanes > 1 && access.index.strides[lanes.axis] != 1)
        {
            let mut elements = SmallVec::<[Value; 4]>::new();
            let mut position = Position::from_slice(position);
            for _ in 0..piece.lanes {
                elements.push(self.load(access, Piece::single(piece.scalar), &position));
                position[axis] += 1;
            }
            return self.emitter.vector(piece, |_, lane| elements[lane]);
        }
        let key = self.key(access, piece, position);
        if access.index.terms.is_empty() {
            return self.registers.load(self.emitter, piece, key);
        }
        let (flags, address) = self.dynamic_address(access, piece, key, position);
        self.emitter.load_with(flags, piece, address)
    }

    fn store(&mut self, Store { access, value }: &Store, position: &[usize]) {
        let piece = self.lanes.map_or(self.piece(*value), |lanes| lanes.piece);
        let value = self.broadcast(*value, position, piece.lanes);
        let first = self.key(access, piece, position);
        if access.index.terms.is_empty() {
            return self.registers.store(self.emitter, piece, value, first);
        }
        let (flags, address) = self.dynamic_address(access, piece, first, position);
        self.emitter.store_with(flags, value, address);
        self.registers.forget(key(self.plan, access.buffer, 0), self.plan.buffers[access.buffer.index()].bytes);
    }

    /// Where an access is, apart from its terms.
    fn key(&self, access: &Access, piece: Piece, position: &[usize]) -> Key {
        key(self.plan, access.buffer, static_part(&access.index, position) * piece.scalar.bytes() as i64)
    }

    fn dynamic_address(
        &mut self,
        access: &Access,
        piece: Piece,
        key: Key,
        position: &[usize],
    ) -> (MemFlagsData, Address) {
        let mut base = self.emitter.base(key.0);
        for &(term, factor) in &access.index.terms {
            let term = self.emitter.resize(self.value(term, position), types::I64, true);
            base = self.emitter.advanced(base, term, (factor * piece.scalar.bytes() as i64) as usize);
        }
        (self.emitter.only_through(key.0), (base, key.1))
    }
}
