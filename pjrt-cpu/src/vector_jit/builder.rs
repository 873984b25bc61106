//! A kernel's function while it is being built.

use pjrt_compiler::plan::{Expr, ExprId, Kernel, Plan};
use pjrt_simd::Isa;
use smallvec::SmallVec;

use super::layout::Layout;
use super::routine::Routine;
use super::stream::Stream;
use super::x86::{Cell, Function, Spacing, Value};

/// The vectors of a value in one turn. There is just one, with equal lanes, if it does not vary along them.
pub type Vectors = SmallVec<[Value; 4]>;

/// Where each of those vectors lies in memory.
pub type Spacings = SmallVec<[Spacing; 4]>;

/// The values of an expression's operands.
pub fn computed<'v>(values: &'v [Option<Vectors>], operands: &[ExprId]) -> SmallVec<[&'v Vectors; 3]> {
    operands.iter().map(|id| values[id.index()].as_ref().expect("operands are computed first")).collect()
}

/// An angle whose formula has been written out, which serves both its sine and its cosine.
pub struct Angle {
    pub id: ExprId,
    pub piece: usize,
    pub sine: Vectors,
    pub cosine: Vectors,
    /// The byte in the frame that says whether the formula fails for some lane.
    pub has_huge: usize,
}

pub struct Builder<'a> {
    pub kernel: &'a Kernel,
    pub layout: &'a Layout,
    pub plan: &'a Plan,
    pub isa: Isa,
    /// The number of leading loops whose turns the caller gives.
    pub shared: usize,
    pub function: Function,
    #[allow(clippy::vec_box)]
    pub routines: Vec<Box<Routine>>,
    pub streams: Vec<Stream>,
    /// Per expression, the number of loops around it.
    pub levels: Vec<usize>,
    pub values: Vec<Option<Vectors>>,
    /// Per level, the piece that comes just before the next loop.
    pub open: Vec<usize>,
    /// The elements of the vector axis in the current turn.
    pub count: usize,
    /// The same for the innermost loop that has begun.
    pub columns: usize,
    pub counters: Vec<Cell>,
    /// Per expression that is kept: the pass that computes it, and where its row is in the frame.
    pub kept: Vec<Option<(usize, usize)>>,
    pub pass: usize,
    /// Whether that pass stores along the rows.
    pub is_storing: bool,
    /// The pass with the most arithmetic, if there are several.
    pub slowest_pass: Option<usize>,
    pub angles: Vec<Angle>,
}

impl<'a> Builder<'a> {
    pub fn expr(&self, id: ExprId) -> &'a Expr {
        &self.kernel.exprs[id.index()]
    }

    /// The number of loops that have begun.
    pub fn depth(&self) -> usize {
        self.open.len() - 1
    }

    /// Goes on after all that has been built.
    pub fn resume(&mut self) {
        let depth = self.depth();
        self.open[depth] = self.function.new_piece();
    }

    pub fn go_to(&mut self, level: usize) {
        self.function.current = self.open[level];
    }

    /// The lanes that count in each vector of the current turn.
    pub fn lanes(&self) -> impl Iterator<Item = usize> + use<> {
        let (count, lanes) = (self.count, self.layout.lanes());
        (0..count).step_by(lanes).map(move |first| lanes.min(count - first))
    }

    pub fn vector(&self, id: ExprId, number: usize) -> Value {
        let vectors = self.values[id.index()].as_ref().expect("operands are computed first");
        vectors[number.min(vectors.len() - 1)]
    }
}
