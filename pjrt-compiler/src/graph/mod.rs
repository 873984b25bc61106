//! The compiler's own IR: a dataflow graph of a few primitives over real arrays.
//!
//! It is simplified as it is built, so no pass has to find a fixed point.

pub mod assembly;
mod barrier;
mod blank;
mod blas;
mod builder;
mod control;
mod dims;
mod effect;
mod elementwise;
mod extract;
mod fold;
mod hazard;
mod index;
mod matmul;
mod movement;
mod neighbours;
mod node;
mod pairs;
mod print;
mod range;
mod reduction;
mod refine;
pub mod rewrites;
mod writer;

pub use builder::{Builder, Value};
pub use dims::{Dims, gcd, position_type, size_of};
pub use elementwise::Operand;
pub use hazard::reads_elsewhere;
pub use index::{Coordinate, IndexMap, dense_strides};
pub use matmul::MatmulOptions;
pub use node::{Block, Compound, CompoundKind, Graph, Kind, Node, NodeId, OperandInMemory, Program, Trips};
