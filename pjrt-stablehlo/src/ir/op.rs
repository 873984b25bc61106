//! The ops and their attributes. Fields carry the specification's names, so its text is their documentation.

#![allow(missing_docs)]

use pjrt_core::{ElementType, Result, Shape};

use super::{Attributes, Collective, HostTransfer, Literal};
use crate::sharding::{ManualComputation, ShardingConstraint};

/// An op with its attributes.
///
/// The older ops that others subsume (`dot`, `broadcast`, `unary_einsum` and so on) are rewritten by the readers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum OpKind {
    Constant(Literal),
    Iota {
        dimension: usize,
    },

    Unary(UnaryOp),
    Binary(BinaryOp),
    /// `total_order` is `compare_type = TOTALORDER`; the other compare types follow from the element type.
    Compare {
        direction: Direction,
        total_order: bool,
    },
    Select,
    Clamp,
    Fma,
    Convert,
    BitcastConvert,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    Map,

    BroadcastInDim {
        dimensions: Vec<usize>,
    },
    Reshape,
    Transpose {
        permutation: Vec<usize>,
    },
    Reverse {
        dimensions: Vec<usize>,
    },
    Slice {
        start: Vec<usize>,
        limit: Vec<usize>,
        strides: Vec<usize>,
    },
    Concatenate {
        dimension: usize,
    },
    Pad {
        low: Vec<i64>,
        high: Vec<i64>,
        interior: Vec<usize>,
    },
    /// The slice sizes are the result's dimensions.
    DynamicSlice,
    DynamicUpdateSlice,
    Gather {
        dimensions: Box<IndexDimensions>,
        slice_sizes: Vec<usize>,
        indices_are_sorted: bool,
    },
    Scatter {
        dimensions: Box<IndexDimensions>,
        indices_are_sorted: bool,
        unique_indices: bool,
    },
    GetDimensionSize {
        dimension: usize,
    },

    Reduce {
        dimensions: Vec<usize>,
    },
    ReduceWindow {
        window: Vec<WindowDimension>,
    },
    SelectAndScatter {
        window: Vec<WindowDimension>,
    },
    Sort {
        dimension: usize,
        is_stable: bool,
    },
    /// `chlo.top_k`; `k` is the results' last dimension.
    TopK,

    DotGeneral(Box<DotGeneral>),
    RaggedDot(Box<super::RaggedDot>),
    Convolution(Box<Convolution>),
    Fft {
        kind: FftKind,
        lengths: Vec<usize>,
    },
    Cholesky {
        lower: bool,
    },
    TriangularSolve {
        left_side: bool,
        lower: bool,
        unit_diagonal: bool,
        transpose_a: Transposition,
    },
    BatchNormInference {
        epsilon: f32,
        feature_index: usize,
    },
    BatchNormTraining {
        epsilon: f32,
        feature_index: usize,
    },
    BatchNormGrad {
        epsilon: f32,
        feature_index: usize,
    },
    RngBitGenerator {
        algorithm: RngAlgorithm,
    },

    While,
    If,
    Case,
    Call {
        callee: String,
    },
    Composite {
        name: String,
        decomposition: String,
        attributes: Attributes,
    },
    CustomCall(Box<CustomCall>),
    OptimizationBarrier,
    Tuple,
    GetTupleElement {
        index: usize,
    },
    /// Also `create_token`, which has no operands.
    AfterAll,
    ReplicaId,
    PartitionId,

    /// An op between devices.
    Collective(Box<Collective>),
    HostTransfer(Box<HostTransfer>),
    /// `sdy.sharding_constraint` or `sdy.reshard`, whose result is its operand.
    ShardingConstraint(Box<ShardingConstraint>),
    /// `sdy.manual_computation`, whose region works on one device's tiles.
    ManualComputation(Box<ManualComputation>),

    /// A test assertion on (actual, expected): a `check.*` op, or a custom call to one.
    Check(Check),
    /// An op that nothing here can run, which the compiler refuses by name. A later release may give it a variant of
    /// its own.
    Other {
        name: String,
        attributes: Attributes,
    },
}

impl OpKind {
    /// The op that makes an array without a bit set, or a token.
    pub fn zeros(shape: &Shape) -> Result<Self> {
        match shape.element() {
            ElementType::Token => Ok(Self::AfterAll),
            element => Literal::splat(shape.clone(), vec![0; element.host_bytes()]).map(Self::Constant),
        }
    }
}

macro_rules! named {
    ($(#[$meta:meta])* $name:ident { $($variant:ident $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($variant,)* }

        impl $name {
            /// Every variant.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The spelling in StableHLO text.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

named! {
    /// An element-wise op with one operand.
    #[non_exhaustive]
    UnaryOp {
        Abs "stablehlo.abs", Cbrt "stablehlo.cbrt", Ceil "stablehlo.ceil", Cosine "stablehlo.cosine",
        CountLeadingZeros "stablehlo.count_leading_zeros", Exp2 "stablehlo.exp2", Exponential "stablehlo.exponential",
        ExponentialMinusOne "stablehlo.exponential_minus_one", Floor "stablehlo.floor", Imag "stablehlo.imag",
        IsFinite "stablehlo.is_finite", Log "stablehlo.log", Log2 "stablehlo.log2", LogPlusOne "stablehlo.log_plus_one",
        Logistic "stablehlo.logistic", Negate "stablehlo.negate", Not "stablehlo.not", Popcnt "stablehlo.popcnt",
        Real "stablehlo.real", RoundNearestAfz "stablehlo.round_nearest_afz",
        RoundNearestEven "stablehlo.round_nearest_even", Rsqrt "stablehlo.rsqrt", Sign "stablehlo.sign",
        Sine "stablehlo.sine", Sqrt "stablehlo.sqrt", Tan "stablehlo.tan", Tanh "stablehlo.tanh",
        Acos "chlo.acos", Acosh "chlo.acosh", Asin "chlo.asin", Asinh "chlo.asinh", Atan "chlo.atan", Atanh "chlo.atanh",
        BesselI1e "chlo.bessel_i1e", Conj "chlo.conj", Cosh "chlo.cosh", Digamma "chlo.digamma", Erf "chlo.erf",
        ErfInv "chlo.erf_inv", Erfc "chlo.erfc", Lgamma "chlo.lgamma", Sinh "chlo.sinh", Square "chlo.square",
    }
}

named! {
    /// An element-wise op with two operands of one type.
    #[non_exhaustive]
    BinaryOp {
        Add "stablehlo.add", And "stablehlo.and", Atan2 "stablehlo.atan2", Complex "stablehlo.complex",
        Divide "stablehlo.divide", Maximum "stablehlo.maximum", Minimum "stablehlo.minimum",
        Multiply "stablehlo.multiply", Or "stablehlo.or", Power "stablehlo.power", Remainder "stablehlo.remainder",
        ShiftLeft "stablehlo.shift_left", ShiftRightArithmetic "stablehlo.shift_right_arithmetic",
        ShiftRightLogical "stablehlo.shift_right_logical", Subtract "stablehlo.subtract", Xor "stablehlo.xor",
        MulHi "chlo.mulhi", NextAfter "chlo.next_after", Polygamma "chlo.polygamma", Zeta "chlo.zeta",
    }
}

named! {
    /// What `compare` asks.
    Direction { Eq "EQ", Ne "NE", Ge "GE", Gt "GT", Le "LE", Lt "LT", }
}

named! {
    /// How exactly a product treats an operand.
    Precision { Default "DEFAULT", High "HIGH", Highest "HIGHEST", }
}

named! {
    /// The direction and domain of a Fourier transform.
    FftKind { Fft "FFT", Ifft "IFFT", Rfft "RFFT", Irfft "IRFFT", }
}

named! {
    /// How `triangular_solve` reads its matrix.
    Transposition { None "NO_TRANSPOSE", Transpose "TRANSPOSE", Adjoint "ADJOINT", }
}

named! {
    /// A generator of random bits.
    #[non_exhaustive]
    RngAlgorithm { Default "DEFAULT", ThreeFry "THREE_FRY", Philox "PHILOX", }
}

/// The dimension numbers of `gather` and `scatter`, which mirror each other.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct IndexDimensions {
    /// `offset_dims` or `update_window_dims`.
    pub window_dims: Vec<usize>,
    /// `collapsed_slice_dims` or `inserted_window_dims`.
    pub collapsed_dims: Vec<usize>,
    /// `operand_batching_dims` or `input_batching_dims`.
    pub operand_batching_dims: Vec<usize>,
    /// `start_indices_batching_dims` or `scatter_indices_batching_dims`.
    pub indices_batching_dims: Vec<usize>,
    /// `start_index_map` or `scatter_dims_to_operand_dims`.
    pub index_map: Vec<usize>,
    pub index_vector_dim: usize,
}

/// How a window moves along one dimension.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowDimension {
    /// For a convolution, the kernel's extent.
    pub size: usize,
    pub stride: usize,
    pub padding_low: i64,
    pub padding_high: i64,
    /// For a convolution, `lhs_dilation`.
    pub base_dilation: usize,
    /// For a convolution, `rhs_dilation`.
    pub window_dilation: usize,
    /// Only a convolution reverses its window.
    pub reversed: bool,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DotGeneral {
    pub lhs_batching: Vec<usize>,
    pub rhs_batching: Vec<usize>,
    pub lhs_contracting: Vec<usize>,
    pub rhs_contracting: Vec<usize>,
    pub precision: [Precision; 2],
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Convolution {
    pub input_batch: usize,
    pub input_feature: usize,
    pub input_spatial: Vec<usize>,
    pub kernel_input_feature: usize,
    pub kernel_output_feature: usize,
    pub kernel_spatial: Vec<usize>,
    pub output_batch: usize,
    pub output_feature: usize,
    pub output_spatial: Vec<usize>,
    /// One entry per spatial dimension.
    pub window: Vec<WindowDimension>,
    pub feature_group_count: usize,
    pub batch_group_count: usize,
    pub precision: [Precision; 2],
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CustomCall {
    pub target: String,
    pub has_side_effect: bool,
    pub called_computations: Vec<String>,
    /// All other attributes, `backend_config` among them.
    pub attributes: Attributes,
}

impl CustomCall {
    /// The target that `rng` is rewritten to draw on. It takes nothing, and gives a new `2xui64` each time it runs.
    pub const FRESH_SEED: &str = "pjrt.fresh_seed";

    /// Whether it only speaks of a layout or a placement, and so gives its operands back, whatever effect it claims.
    #[doc(hidden)]
    pub fn is_annotation(&self) -> bool {
        Self::names_an_annotation(&self.target)
    }

    pub(crate) fn names_an_annotation(target: &str) -> bool {
        ["LayoutConstraint", "Sharding", "annotate_device_placement", "MoveToHost", "MoveToDevice"].contains(&target)
    }
}

/// How near two arrays must be. NaN matches NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Check {
    Equal,
    /// The largest absolute difference.
    AlmostEqual {
        tolerance: f64,
    },
    /// Bounds on the difference in units in the last place.
    Close {
        min_ulps: u64,
        max_ulps: u64,
    },
}
