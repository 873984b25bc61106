//! The names by which a plan's text and a profile say what runs a step.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// Scalar code from Cranelift.
    ScalarJit,
    /// Generated AVX2 or AVX-512 code.
    VectorJit,
    /// The interpreter over tiles.
    Tiles,
    /// A precompiled routine for the whole step, such as a matmul.
    Library,
    /// A call into core, for a transfer, a custom call or a collective.
    Runtime,
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::ScalarJit => "scalar_jit",
            Self::VectorJit => "vector_jit",
            Self::Tiles => "tiles",
            Self::Library => "library",
            Self::Runtime => "runtime",
        }
    }
}
