//! The pieces of a matrix product. Offsets and steps count elements, and sums are formed in the element type.

mod dot;
mod multiply;
mod pack;

pub use dot::{DOT_ROWS, Dot};
pub use multiply::{Lines, MAX_ROWS, Multiply, STREAMS};
pub use pack::Pack;

use crate::Entry;
use crate::isa::{Isa, Lookup};
use crate::target::{Target, Vector};

/// The routines for one element type.
#[derive(Clone)]
pub struct Kernels<E> {
    /// The elements in a vector.
    pub lanes: usize,
    /// The vectors in a whole panel.
    pub panel_vectors: usize,
    /// By the number of rows less one, then of vectors in a panel less one.
    pub multiply: [[Entry<Multiply<E>>; 4]; MAX_ROWS],
    /// See [`Pack`].
    pub pack: Entry<Pack<E>>,
    /// See [`Dot`]. There is none for pairs.
    pub dot: Option<Entry<Dot<E>>>,
}

impl Kernels<f32> {
    /// For `f32`.
    pub fn single(isa: Isa) -> Self {
        isa.find(Single)
    }

    /// For operands whose elements are really two `bf16`, if the processor multiplies those twice as fast.
    pub fn paired(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if isa.has_avx512() && crate::target::Avx512Pairs::is_quick() {
            return Some(products::<crate::target::Avx512Pairs, crate::target::Pairs>());
        }
        let _ = isa;
        None
    }
}

impl Kernels<f64> {
    /// For `f64`.
    pub fn double(isa: Isa) -> Self {
        isa.find(Double)
    }
}

struct Single;
struct Double;

impl Lookup for Single {
    type Found = Kernels<f32>;

    fn find<T: Target>(self) -> Self::Found {
        kernels::<T, T::F32>()
    }
}

impl Lookup for Double {
    type Found = Kernels<f64>;

    fn find<T: Target>(self) -> Self::Found {
        kernels::<T, T::F64>()
    }
}

fn kernels<T: Target, V: Vector>() -> Kernels<V::Element> {
    Kernels { dot: Some(T::enter::<dot::Dotting<V>>), ..products::<T, V>() }
}

fn products<T: Target, V: Vector>() -> Kernels<V::Element> {
    use multiply::by_width;
    Kernels {
        lanes: V::LANES,
        panel_vectors: T::PANEL_VECTORS,
        multiply: [
            by_width::<T, V, 1>(),
            by_width::<T, V, 2>(),
            by_width::<T, V, 3>(),
            by_width::<T, V, 4>(),
            by_width::<T, V, 5>(),
            by_width::<T, V, 6>(),
        ],
        pack: T::enter::<pack::Packing<V::Element>>,
        dot: None,
    }
}
