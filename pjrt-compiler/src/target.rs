//! The questions that the compiler asks of a backend.
//!
//! A plan holds only what its target has agreed to. Each default answer asks for nothing special, so a backend that
//! gives only its [`Costs`] gets fused kernels, plain matmuls and the portable expansion of every library op.

use pjrt_core::backend::Reduction;

use crate::plan::{LibraryOp, Matmul, Scalar, Scatter, WindowAxes};
use crate::rewrite::Rewrite;

/// By default attention becomes a loop from this many scores, and this many for each element of its other arrays.
const FEWEST_LOOPED_SCORES: usize = 1 << 26;
const LOOPED_SCORES_PER_OPERAND: usize = 4;
/// A few arrays of a block's scores are live at once. Together they should be smaller than the other arrays.
const OPERANDS_PER_LOOPED_BLOCK: usize = 8;
const SMALLEST_LOOPED_BLOCK: usize = 1 << 18;

/// What a backend's steps can do, and what they cost.
pub trait Target: Send + Sync {
    /// The numbers that fusion and memory planning go by.
    fn costs(&self) -> Costs;

    /// Whether the backend has a step for `op`. If not, the compiler expands it into other primitives.
    fn takes_library_op(&self, op: &LibraryOp) -> bool {
        let _ = op;
        false
    }

    /// Whether its steps for linear algebra promise less than LAPACK does: nothing about a matrix that is not finite or
    /// whose squares leave the range of its type, and nothing about the results of an iteration that fails. The compiler
    /// then puts kernels around each step that see to those.
    fn linalg_needs_guards(&self) -> bool {
        false
    }

    /// How to run a matmul or a convolution.
    fn matmul_form(&self, matmul: &MatmulQuery) -> MatmulForm {
        let _ = matmul;
        MatmulForm::Step { operands: OperandTypes::Wide, wants_contiguous_rhs: false }
    }

    /// How to multiply so many `rows` by a matrix of so many `weights`, which are computed from narrow integers and have
    /// the type `scalar`. With `None` the whole matrix is stored first.
    fn dequantisation(&self, rows: usize, weights: usize, scalar: Scalar) -> Option<Dequantisation> {
        let _ = (rows, weights, scalar);
        None
    }

    /// The layouts that its matmul step reads and writes.
    fn matmul_layout(&self) -> MatmulLayout {
        MatmulLayout::Blas
    }

    /// What its matmul step has beyond the plain [`MatmulLayout::Blas`]. Other layouts keep the default.
    fn blas(&self) -> Blas {
        Blas { largest_patches: usize::MAX, most_rows_of_kernel: 0, most_rows_with_table: 0, has_tensor_cores: false }
    }

    /// Whether its matmul step can run `matmul`, which has an [`Epilogue`](crate::plan::Epilogue).
    fn takes_epilogue(&self, matmul: &Matmul) -> bool {
        let _ = matmul;
        false
    }

    /// Whether its matmul step runs `matmul`, a 3 by 3 convolution along `axes`, more quickly by Winograd's method.
    fn takes_winograd(&self, matmul: &Matmul, axes: WindowAxes) -> bool {
        let _ = (matmul, axes);
        false
    }

    /// How to run attention. By default only scores that dwarf its other arrays are cut, to bound the memory.
    fn attention_form(&self, attention: &AttentionQuery) -> AttentionForm {
        let scores = attention.scores();
        if scores < FEWEST_LOOPED_SCORES || scores / LOOPED_SCORES_PER_OPERAND < attention.operand_elements {
            return AttentionForm::Plain;
        }
        AttentionForm::Loop {
            scores: (attention.operand_elements / OPERANDS_PER_LOOPED_BLOCK).max(SMALLEST_LOOPED_BLOCK),
        }
    }

    /// Whether a rewrite pays that saves a pass over an array of `elements` at the price of a few small steps.
    fn extra_steps_pay(&self, rewrite: Rewrite, elements: usize) -> bool {
        let _ = (rewrite, elements);
        false
    }

    /// Whether its scatter step should compute the updates of `scatter` itself, with a
    /// [`Prologue`](crate::plan::Prologue).
    fn takes_prologue(&self, scatter: &Scatter) -> bool {
        let _ = scatter;
        false
    }

    /// Into how many blocks to cut a loop's independent rows: a divisor of their units. With more than one, the backend
    /// must take a [`BlockLoop`](crate::plan::BlockLoop).
    fn loop_blocks(&self, query: &LoopQuery) -> usize {
        let _ = query;
        1
    }

    /// The most parts into which a reduction should be cut, so that they can run in parallel.
    fn reduction_parts(&self, reduction: &ReductionQuery) -> usize {
        let _ = reduction;
        1
    }

    /// Whether its communicator has this reduction, which is one that core's has. If not, the compiler tries the wide
    /// type, and then gathers the operands and folds them in a kernel.
    fn takes_reduction(&self, reduction: Reduction, scalar: Scalar) -> bool {
        let _ = (reduction, scalar);
        true
    }

    /// Whether the result of a convolution is best stored with the channels last. The pixels are those of all its images.
    fn wants_channels_last(&self, _channels: usize, _pixels: usize, _weights: usize) -> bool {
        false
    }

    /// Whether types narrower than a byte are unpacked from 32-bit words, a word to a vector, and not from bytes.
    /// A GPU's thread keeps a total for each number that it unpacks, and does better with bytes.
    fn unpacks_words(&self) -> bool {
        false
    }

    /// For `lines` Fourier transforms of a `length` that it does not take whole: the length of the factors that it
    /// would like them cut into. `None` if it would not take those either.
    fn fft_factor(&self, length: usize, lines: usize) -> Option<usize> {
        let _ = (length, lines);
        None
    }
}

/// Costs are counted in additions.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// The alignment of buffers in the arena: a power of two, at least 16.
    pub alignment: usize,
    /// Of loading or storing an element of an array that fits the caches. The higher, the more is computed twice.
    pub cached_access: f32,
    /// The same for an array that does not fit.
    pub uncached_access: f32,
    /// The most elements that fit.
    pub cached_elements: usize,
    /// Of starting a kernel.
    pub kernel_start: f32,
    /// An op with a higher [cost](crate::plan::Op::cost) is not computed twice to save storing an array that fits the caches.
    pub dearest_repeated_op: u32,
    /// A kernel that reduces rows runs each on one thread or block. So a longer row is not fused with its reductions,
    /// unless there are [enough rows](Self::parallel_rows).
    pub longest_serial_row: usize,
    /// The number of rows that keeps the device busy, however long they are.
    pub parallel_rows: usize,
    /// The size of a tile of a huge temporary. A step on one should take far longer than it takes to start.
    pub tile_bytes: usize,
    /// The size to which tiles may shrink, where a temporary dwarfs the program's arguments and results.
    pub least_tile_bytes: usize,
}

/// A counted loop whose rows do not depend on each other. Work is that of one iteration, counted in additions.
#[derive(Clone, Copy, Debug)]
pub struct LoopQuery {
    /// The number of iterations.
    pub trips: u64,
    /// The most blocks of equal size that the rows can be cut into.
    pub units: usize,
    /// The work that blocks would share.
    pub work: usize,
    /// The work that each block would do again.
    pub repeated_work: usize,
    /// The ops of the shared work.
    pub ops: usize,
    /// The elements that those ops run over, in all.
    pub elements: usize,
    /// The fewest rows of a matmul whose other operand, its weights, each block would read whole.
    pub matmul_rows: Option<usize>,
    /// The bytes of all such weights.
    pub weight_bytes: usize,
    /// The bytes that blocks would copy once, and the loop as it is would not.
    pub copied_bytes: usize,
}

/// One matrix of a batch: `[m, k] × [k, n]`, where `k > 1` and `m × n > 1`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct MatmulQuery {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// The type of both operands. For an integer type, a step has [`OperandTypes::IntegerPairs`] if the target asks for
    /// them and they hold the values, and else floats.
    pub scalar: Scalar,
    pub lhs: MatmulOperand,
    pub rhs: MatmulOperand,
}

/// What the compiler knows of an operand.
#[derive(Clone, Copy, Debug)]
pub struct MatmulOperand {
    /// Those of the whole batch.
    pub elements: usize,
    /// Whether a kernel would have to store it in its wide type before a step could read it that way.
    pub is_computed: bool,
    /// Whether its numbers exist as `BF16`, `F16`, `I8` or `U8`, and the sum is an `F32`.
    pub has_low_precision_source: bool,
    /// Whether it is `BF16`, and can be read in pairs along `k`.
    pub has_pairs: bool,
}

/// How to run a matmul.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatmulForm {
    /// As a multiplication and a reduction, which fuse with the ops around them.
    Kernel,
    /// As a step of its own.
    Step {
        /// The types in which the step reads its operands.
        operands: OperandTypes,
        /// Whether it pays to copy an `rhs` that a loop does not change, so that it is contiguous along `n`.
        wants_contiguous_rhs: bool,
    },
}

/// How a matmul unpacks quantised weights. A library op that the target takes comes before any other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dequantisation {
    /// In a [`QuantisedMatmul`](crate::plan::QuantisedMatmul) if it can be one, and else all at once beforehand.
    OnlyAsStep,
    /// In the kernel that multiplies by them.
    Fused,
    /// A block at a time, for a matmul step.
    Blocks {
        /// About how many weights a block has.
        elements: usize,
    },
}

/// The types in which a matmul step reads its operands. Sums are always formed in the wide type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandTypes {
    /// Both are `F32`, or both `F64`.
    Wide,
    /// Both stay as they are, also as `F16` or `BF16`. The step must then take the epilogue that rounds to that type.
    Unchanged,
    /// Both are `U32`: two `BF16` that are neighbours along `k`. Needs [`MatmulOperand::has_pairs`] of both.
    Pairs,
    /// Both are `I32`: two `I16` that are neighbours along `k`. The sums are `I32`, and wrap.
    IntegerPairs,
    /// `lhs` is read from its [low-precision source](MatmulOperand::has_low_precision_source), and `rhs` is `F32`.
    LowPrecisionLhs,
    /// The reverse.
    LowPrecisionRhs,
}

/// The layouts that a matmul step reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatmulLayout {
    /// Strided batches of plain matrices: each index is at most one axis, the result is dense in the order
    /// `[batch, m, n]`, and an operand has one stride of 1 and another of at least that axis's extent.
    Blas,
    /// Any axes with any strides, from an element that may be known only at run time.
    Strided {
        /// The step writes its result in any transposition at full speed if the rows have this many elements.
        efficient_row: usize,
    },
}

/// How to get around the copies that [`MatmulLayout::Blas`] needs.
#[derive(Clone, Copy, Debug)]
pub struct Blas {
    /// The most bytes of a convolution's windows to copy out at once.
    pub largest_patches: usize,
    /// With up to this many rows, a matmul is a kernel if a step would need its large operand copied or widened.
    pub most_rows_of_kernel: usize,
    /// With up to this many, the step itself takes a batch of several axes and a run-time start, provided that each
    /// matrix starts at a multiple of 16 bytes.
    pub most_rows_with_table: usize,
    /// Whether it is fastest on 16-bit floats and `I8`, with rows that are multiples of 16 bytes. The sums of `I8` are
    /// `I32`, and both of its operands are contiguous along `k`.
    pub has_tensor_cores: bool,
}

/// A matmul whose results, the scores, go through element-wise ops and reductions into other matmuls.
#[derive(Clone, Copy, Debug)]
pub struct AttentionQuery {
    /// The number of matrices of scores, such as one for each head of each sequence.
    pub batch: usize,
    /// The rows of each.
    pub queries: usize,
    /// The columns of each.
    pub keys: usize,
    /// The elements of all that the matmuls read and write, apart from scores.
    pub operand_elements: usize,
    /// Whether the scores have an exponential and a reduction over keys.
    pub has_softmax: bool,
    /// Whether a mask hides other keys from each query, as a causal one does, so that blocks are likely to skip some.
    pub is_masked: bool,
    /// How often the scores would be computed: twice for a forward and a backward pass.
    pub passes: usize,
}

impl AttentionQuery {
    /// The number of scores. It saturates.
    pub fn scores(&self) -> usize {
        self.batch.saturating_mul(self.queries).saturating_mul(self.keys)
    }
}

/// How to run attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionForm {
    /// As it is written, with its scores stored whole.
    Plain,
    /// As a [`BlockLoop`](crate::plan::BlockLoop), which the target must take.
    Step {
        /// The most queries in a block.
        queries: usize,
    },
    /// As a loop of ordinary steps.
    Loop {
        /// The most scores in a block.
        scores: usize,
    },
}

/// A reduction of `results × length` elements.
#[derive(Clone, Copy, Debug)]
pub struct ReductionQuery {
    /// The number of results.
    pub results: usize,
    /// The number of elements in each.
    pub length: usize,
    /// Whether those elements are neighbours in memory.
    pub is_contiguous: bool,
    /// The results along their last dimension.
    pub columns: usize,
}
