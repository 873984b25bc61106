//! Reductions. Their totals stay in registers while the inner loops run.
//!
//! With vectors along an outer axis each lane has a total of its own. Along an inner one, the lanes are combined at the
//! end of the row.

use pjrt_compiler::plan::{Expr, ExprId, ExprKind, Op, Scalar};
use smallvec::smallvec;

use super::builder::{Builder, Vectors};
use super::layout::{LONGEST_BLOCK, TOTAL_REGISTERS, elements};
use super::routine::is_call;
use super::rows::Pass;
use super::x86::{Address, Cell, Control, Function, Source, Value};

#[derive(Clone, Copy)]
pub struct Reducer {
    op: Op,
    pub scalar: Scalar,
}

impl Reducer {
    pub fn of(total: &Expr) -> Self {
        let ExprKind::Reduce(op, _) = total.kind else { unreachable!("a pass lists only reductions") };
        Self { op, scalar: total.scalar }
    }

    /// A maximum of floats is found as the minimum of their negatives, which takes fewer instructions.
    fn is_negated(self) -> bool {
        self.scalar.is_float() && self.op == Op::Max
    }

    pub fn signed(self, function: &mut Function, value: Value) -> Value {
        if self.is_negated() { function.apply(Op::Neg, self.scalar, self.scalar, &[value]) } else { value }
    }

    /// In a register, so that several totals share its load.
    pub fn identity(self, function: &mut Function) -> Source {
        let op = if self.is_negated() { Op::Min } else { self.op };
        let constant = function.constant(self.scalar, op.identity(self.scalar).expect("an op that reduces"));
        function.copy([constant; 2])[0]
    }

    pub fn combine(self, function: &mut Function, a: Value, b: Value) -> Value {
        match self.op {
            Op::Max | Op::Min if self.scalar.is_float() => function.quick_minimum(self.scalar, a, b),
            op => function.apply(op, self.scalar, self.scalar, &[a, b]),
        }
    }

    pub fn reset(self, function: &mut Function, places: &[Value]) {
        let identity = self.identity(function);
        for &place in places {
            for &half in &place[..registers(place)] {
                function.assign(half, identity);
            }
        }
    }

    pub fn combine_into(self, function: &mut Function, place: Value, value: Value) {
        let combined = self.combine(function, place, value);
        for half in 0..registers(place) {
            function.assign_result(place[half], combined[half]);
        }
    }
}

fn registers(place: Value) -> usize {
    1 + usize::from(place[0] != place[1])
}

struct Total {
    id: ExprId,
    value: ExprId,
    reducer: Reducer,
    places: Vectors,
    /// The sums of the blocks that have ended, if it is taken in blocks.
    earlier: Vectors,
}

pub struct Totals {
    all: Vec<Total>,
    /// What counts the turns left in a block, and how many there are.
    blocks: Option<(Cell, i64)>,
}

impl Builder<'_> {
    fn is_along_row(&self) -> bool {
        self.layout.is_vector(self.kernel.inner_axes())
    }

    pub fn begin_reductions(&mut self, pass: &Pass) -> Totals {
        let (kernel, is_along_row) = (self.kernel, self.is_along_row());
        let turns = elements(kernel, kernel.inner_axes()) / if is_along_row { self.layout.width as f64 } else { 1.0 };
        let lanes: Vec<usize> = if is_along_row { vec![self.layout.lanes()] } else { self.lanes().collect() };
        let calls = kernel.exprs.iter().any(|expr| is_call(kernel, expr));
        let (mut registers, mut all) = (0..if calls { 0 } else { TOTAL_REGISTERS as u8 }, Vec::new());
        self.go_to(self.depth());
        for &(id, value) in &pass.reductions {
            let reducer = Reducer::of(self.expr(id));
            let Reducer { op, scalar } = reducer;
            let bytes = self.function.width.bytes();
            let function = &mut self.function;
            let mut places = |registers: &mut std::ops::Range<u8>| {
                let mut next = || match registers.next() {
                    Some(register) => function.fixed(register),
                    None => Source::Memory(Address::Frame(function.reserve(bytes))),
                };
                let place =
                    |&lanes: &usize| if scalar.bytes() * lanes > bytes { [next(), next()] } else { [next(); 2] };
                let places: Vectors = lanes.iter().map(place).collect();
                reducer.reset(function, &places);
                places
            };
            let is_blocked = turns > LONGEST_BLOCK && scalar.is_float() && op == Op::Add;
            let earlier = if is_blocked { places(&mut (0..0)) } else { Vectors::new() };
            all.push(Total { id, value, reducer, places: places(&mut registers), earlier });
        }
        let blocks = all.iter().any(|total| !total.earlier.is_empty()).then(|| {
            let (counter, turns) = (self.function.cell(None), turns.sqrt().max(LONGEST_BLOCK / 2.0) as i64);
            self.function.weigh(counter, self.layout.order.len());
            self.function.control(Control::Set(counter, turns));
            (counter, turns)
        });
        Totals { all, blocks }
    }

    pub fn accumulate(&mut self, totals: &Totals) {
        let is_along_row = self.is_along_row();
        for &Total { value, reducer, ref places, .. } in &totals.all {
            let mut parts = Vectors::new();
            for (vector, lanes) in self.lanes().enumerate() {
                let (part, function) = (self.vector(value, vector), &mut self.function);
                let (part, identity) = (reducer.signed(function, part), reducer.identity(function));
                parts.push(if is_along_row {
                    function.first_lanes(reducer.scalar, part, lanes, identity)
                } else {
                    part
                });
            }
            while parts.len() > places.len() {
                let join =
                    |pair: &[Value]| pair[1..].iter().fold(pair[0], |a, &b| reducer.combine(&mut self.function, a, b));
                parts = parts.chunks(2).map(join).collect();
            }
            places.iter().zip(parts).for_each(|(&place, part)| reducer.combine_into(&mut self.function, place, part));
        }
        if let Some((counter, turns)) = totals.blocks {
            self.function.control(Control::WhenDue(counter));
            self.function.new_piece();
            for total in totals.all.iter().filter(|total| !total.earlier.is_empty()) {
                for (&earlier, &place) in total.earlier.iter().zip(&total.places) {
                    total.reducer.combine_into(&mut self.function, earlier, place);
                }
                total.reducer.reset(&mut self.function, &total.places);
            }
            self.function.control(Control::Set(counter, turns));
            self.function.control(Control::End);
        }
    }

    pub fn end_reductions(&mut self, totals: &Totals) {
        let (is_along_row, function) = (self.is_along_row(), &mut self.function);
        for &Total { id, reducer, ref places, ref earlier, .. } in &totals.all {
            let mut vectors: Vectors = smallvec![];
            for (vector, &place) in places.iter().enumerate() {
                let mut total = match earlier.get(vector) {
                    Some(&earlier) => reducer.combine(function, earlier, place),
                    None => function.copy(place),
                };
                if is_along_row {
                    total = function.fold(reducer.scalar, total, |function, a, b| reducer.combine(function, a, b));
                }
                vectors.push(reducer.signed(function, total));
            }
            self.values[id.index()] = Some(vectors);
        }
    }
}
