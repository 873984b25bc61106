//! Element-wise kernels that read along one axis and write along another. Those loads pass through square tiles in
//! shared memory, so that both the reads and the writes of a warp are adjacent.

use pjrt_compiler::plan::{Access, ExprId, ExprKind, Kernel};

use super::{Mapping, WARP, Writer, sum};
use crate::render::THREADS;
use crate::render::scalar::from_bits;
use crate::render::source::emit;

/// With shorter sides most of a tile's threads would idle.
const SHORTEST_SIDE: usize = 16;
const LEAST_POINTS: usize = 1 << 14;
/// As many tiles of the widest type as fit in static shared memory.
const MOST_TILES: usize = 4;

pub(super) struct Transpose<'a> {
    written_along: usize,
    read_along: usize,
    loads: Vec<(ExprId, &'a Access)>,
}

impl<'a> Transpose<'a> {
    pub fn of(kernel: &'a Kernel, mapping: &Mapping) -> Option<Self> {
        let is_long = |&axis: &usize| kernel.extents[axis] >= SHORTEST_SIDE;
        let written_along = mapping
            .fastest()
            .filter(|_| mapping.inner.is_empty() && kernel.points() >= LEAST_POINTS)
            .filter(is_long)?;
        let crossing = (0..).zip(&kernel.exprs).filter_map(|(id, expr)| {
            let ExprKind::Load(access) = &expr.kind else { return None };
            let is_scattered = access.index.terms.is_empty() && access.index.strides.get(written_along)?.abs() > 1;
            let along = access.index.strides.iter().position(|&stride| stride == 1).filter(is_long)?;
            is_scattered.then_some((along, (ExprId(id), access)))
        });
        let crossing: Vec<_> = crossing.collect();
        let read_along = crossing.first()?.0;
        let loads = crossing.into_iter().filter(|&(along, _)| along == read_along).map(|(_, load)| load);
        Some(Self { written_along, read_along, loads: loads.take(MOST_TILES).collect() })
    }
}

impl Writer<'_> {
    /// Gives the number of blocks and their size.
    pub(super) fn write_tiles(&mut self, transpose: &Transpose) -> (usize, usize) {
        let (&Transpose { written_along, read_along, ref loads }, kernel) = (transpose, self.kernel);
        let step = |axis| if axis == written_along || axis == read_along { WARP } else { 1 };
        self.positions(&self.mapping.outer, "blockIdx.x", step);
        for axis in [written_along, read_along] {
            emit!(self.body, "const {} corner{axis} = x{axis};", self.index);
        }
        emit!(self.body, "const u32 lane = threadIdx.x % {WARP};");

        self.begin_lines(read_along, written_along);
        for &(id, access) in loads {
            let element = self.scalar(id).unsigned().to_string();
            // The extra column puts the elements of a column in different banks.
            self.signature.share(format!("{element} tile{}[{WARP}][{}]", id.0, WARP + 1));
            let pointer = self.signature.pointer(self.plan.place(access.buffer), &element, false);
            emit!(self.body, "tile{}[line][lane] = {pointer}[{}];", id.0, sum(&access.index, self.index));
        }
        emit!(self.body, "}}\n__syncthreads();");

        self.begin_lines(written_along, read_along);
        for id in self.ids() {
            if loads.iter().any(|&(tiled, _)| tiled == id) {
                self.define_as(id, &from_bits(self.scalar(id), &format!("tile{}[lane][line]", id.0)));
            } else {
                self.define(id);
            }
        }
        kernel.stores.iter().for_each(|store| self.store(store));
        emit!(self.body, "}}");
        let tiles = kernel.extents.iter().enumerate().map(|(axis, extent)| extent.div_ceil(step(axis)));
        (tiles.fold(1, usize::saturating_mul), THREADS)
    }

    /// Opens a loop over the tile in which a warp lies `along` one axis, and the warps go `across` the other.
    fn begin_lines(&mut self, along: usize, across: usize) {
        let (index, extents, warps) = (self.index, &self.kernel.extents, THREADS / WARP);
        emit!(self.body, "for (u32 line = threadIdx.x / {WARP}; line < {WARP}; line += {warps}) {{");
        emit!(self.body, "const {index} x{along} = corner{along} + lane, x{across} = corner{across} + line;");
        emit!(self.body, "if (x{along} >= {} || x{across} >= {}) continue;", extents[along], extents[across]);
    }
}
