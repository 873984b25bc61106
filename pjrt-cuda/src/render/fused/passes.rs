//! A thread's work at its points: vectors of them, and passes over a row.

use pjrt_compiler::plan::{Access, ExprId, ExprKind, Op, Scalar, Store};

use super::reduction::varies_along_row;
use super::{Mapping, Writer, name, sum};
use crate::render::scalar::{c_type, from_bits, to_bits};
use crate::render::source::emit;

/// A row's values stay in registers between passes if a thread has this few points, and this few values in all.
pub(super) const MOST_POINTS_KEPT: usize = 8;
const MOST_VALUES_KEPT: usize = 48;

/// A reduction's own id, its op and what it combines.
pub(super) type Reduction = (ExprId, Op, ExprId);

impl Writer<'_> {
    fn varies_in_vector(&self, id: ExprId) -> bool {
        self.mapping.fastest().is_some_and(|axis| self.kernel.exprs[id.index()].axes.contains(axis))
    }

    /// What a pass must define, in order, to have `wanted`. It looks no further than what `is_at_hand`.
    fn needed(&self, wanted: &[ExprId], is_at_hand: impl Fn(ExprId) -> bool) -> Vec<ExprId> {
        let mut needed = vec![false; self.kernel.exprs.len()];
        wanted.iter().for_each(|id| needed[id.index()] = true);
        for id in self.ids().rev() {
            needed[id.index()] &= varies_along_row(self.kernel, id);
            if needed[id.index()] && !is_at_hand(id) {
                self.kernel.exprs[id.index()].kind.operands().iter().for_each(|operand| needed[operand.index()] = true);
            }
        }
        self.ids().filter(|id| needed[id.index()]).collect()
    }

    /// Declares registers for the values that one of `passes` would otherwise load or compute again.
    pub(super) fn keep_between(&mut self, passes: &[Vec<ExprId>]) {
        let points = self.mapping.trips() * self.mapping.width;
        let (mut is_computed, mut is_kept) = (self.is_computed.clone(), self.is_kept.clone());
        for wanted in passes {
            let is_at_hand = |id: ExprId| is_computed[id.index()] && self.varies_in_vector(id);
            let needed = self.needed(wanted, is_at_hand);
            needed.iter().for_each(|&id| is_kept[id.index()] |= is_at_hand(id));
            needed.iter().for_each(|&id| is_computed[id.index()] = true);
        }
        let kept: Vec<_> = self.ids().filter(|id| is_kept[id.index()]).collect();
        if points <= MOST_POINTS_KEPT && kept.len() * points <= MOST_VALUES_KEPT {
            kept.iter().for_each(|&id| emit!(self.body, "{} kept{}[{points}];", c_type(self.scalar(id)), id.0));
            self.is_kept = is_kept;
        }
    }

    fn is_in_register(&self, id: ExprId) -> bool {
        self.is_kept[id.index()] && self.is_computed[id.index()]
    }

    /// Goes over this thread's share of the row.
    pub(super) fn pass(&mut self, wanted: &[ExprId], reductions: &[Reduction], stores: &[&Store]) {
        let (index, trips, &Mapping { lanes, pieces, row_length: length, .. }) =
            (self.index, self.mapping.trips(), self.mapping);
        let start = match (lanes, pieces) {
            (1, _) => "0".to_owned(),
            (_, 1) => format!("live ? lane : {length}"),
            _ => format!("live ? piece * {lanes} + lane : {length}"),
        };
        if self.is_kept.contains(&true) {
            // An array stays in registers only if every index into it is a constant.
            emit!(self.body, "#pragma unroll\nfor (u32 trip = 0; trip < {trips}; trip++) {{");
            emit!(self.body, "const {index} k = ({start}) + trip * {lanes};\nif (k >= {length}) continue;");
        } else {
            // Loads in flight hide latency, but every copy of the body costs compile time.
            let is_unrolled = self.mapping.width == 1 && (trips >= 16 || lanes == 1);
            emit!(self.body, "#pragma unroll {}", if is_unrolled { 4 } else { 1 });
            emit!(self.body, "for ({index} k = {start}; k < {length}; k += {}) {{", lanes * pieces);
        }
        let mapping = self.mapping;
        self.positions(&mapping.inner, "k", |axis| mapping.step(axis));
        let needed = self.needed(wanted, |id| self.is_in_register(id));
        self.points(&needed, reductions, stores);
        emit!(self.body, "}}");
        needed.iter().for_each(|id| self.is_computed[id.index()] = true);
    }

    /// At each point of the thread's vector: defines `ids`, adds to `reductions` and does `stores`.
    pub(super) fn points(&mut self, ids: &[ExprId], reductions: &[Reduction], stores: &[&Store]) {
        let (extents, width) = (&self.kernel.extents, self.mapping.width);
        let (each, once): (Vec<_>, Vec<_>) = ids.iter().partition(|&&id| width == 1 || self.varies_in_vector(id));
        once.into_iter().for_each(|id| self.define(id));
        let Some(axis) = self.mapping.fastest().filter(|&axis| !extents[axis].is_multiple_of(width)) else {
            return self.vector(width, &each, reductions, stores);
        };
        let tail = extents[axis] % width;
        emit!(self.body, "if (x{axis} < {}) {{", extents[axis] - tail);
        self.vector(width, &each, reductions, stores);
        emit!(self.body, "}} else {{");
        self.vector(tail, &each, reductions, stores);
        emit!(self.body, "}}");
    }

    /// The same for the vector's first `count` points. Unless that is all of them, elements are moved one by one.
    fn vector(&mut self, count: usize, each: &[ExprId], reductions: &[Reduction], stores: &[&Store]) {
        let (kernel, mapping, width) = (self.kernel, self.mapping, self.mapping.width);
        let is_vector = |access: &Access| count == width && mapping.is_vector(kernel, &access.index);
        let vector_load = |id: ExprId| match &kernel.exprs[id.index()].kind {
            ExprKind::Load(access) if is_vector(access) => Some(access),
            _ => None,
        };
        let (vector_stores, plain_stores): (Vec<&Store>, Vec<&Store>) =
            stores.iter().partition(|store| is_vector(&store.access));

        for &id in each {
            if let Some(access) = vector_load(id).filter(|_| !self.is_in_register(id)) {
                let (vector, place) = self.vector_at(access, self.scalar(id), false);
                emit!(self.body, "const {vector} in{} = {place};", id.0);
            }
        }
        let outputs: Vec<_> =
            vector_stores.iter().map(|store| self.vector_at(&store.access, self.scalar(store.value), true)).collect();
        outputs.iter().enumerate().for_each(|(out, (vector, _))| emit!(self.body, "{vector} out{out};"));
        if let Some(axis) = mapping.fastest().filter(|_| width > 1) {
            emit!(
                self.body,
                "const {0} first = x{axis};\n#pragma unroll\nfor (u32 j = 0; j < {count}; j++) {{",
                self.index
            );
            emit!(self.body, "const {} x{axis} = first + j;", self.index);
        }
        for &id in each {
            let register =
                if width > 1 { format!("kept{}[trip * {width} + j]", id.0) } else { format!("kept{}[trip]", id.0) };
            match vector_load(id) {
                _ if self.is_in_register(id) => self.define_as(id, &register),
                Some(_) => self.define_as(id, &from_bits(self.scalar(id), &format!("in{}.at[j]", id.0))),
                None => self.define(id),
            }
            if self.is_kept[id.index()] && !self.is_computed[id.index()] {
                emit!(self.body, "{register} = {};", name(id));
            }
        }
        for &(id, op, value) in reductions {
            if mapping.has_vectors_of_columns() {
                emit!(self.body, "{}& {} = totals{}[j];", c_type(self.scalar(id)), name(id), id.0);
            }
            self.combine(id, op, &name(value));
        }
        plain_stores.iter().for_each(|store| self.store(store));
        for (out, store) in vector_stores.iter().enumerate() {
            emit!(self.body, "out{out}.at[j] = {};", to_bits(self.scalar(store.value), &name(store.value)));
        }
        if width > 1 {
            emit!(self.body, "}}");
        }
        outputs.iter().enumerate().for_each(|(out, (_, place))| emit!(self.body, "{place} = out{out};"));
    }

    /// The C type of the thread's vector of an access, and an expression for it in memory.
    fn vector_at(&mut self, access: &Access, scalar: Scalar, is_written: bool) -> (String, String) {
        let element = scalar.unsigned().to_string();
        let pointer = self.signature.pointer(self.plan.place(access.buffer), &element, is_written);
        let (vector, constant) =
            (format!("Vector<{element}, {}>", self.mapping.width), if is_written { "" } else { "const " });
        let place = format!("*({constant}{vector}*)({pointer} + ({}))", sum(&access.index, self.index));
        (vector, place)
    }
}
