//! The pieces of a matrix product. Offsets and steps count elements, and sums are formed in the element type.

mod dot;
mod multiply;
mod pack;
mod panel;
pub mod quantised;
mod stored;
mod tiles;
mod windows;
pub mod winograd;

use std::num::Wrapping;

pub use dot::{DOT_ROWS, Dot};
pub use multiply::{Lines, MAX_ROWS, Multiply, STREAMS};
pub use pack::Pack;
use pjrt_scalar::Scalar;
use stored::{Bfloat, Half, Stored};
pub use tiles::{Stage, StageOp, TileRoutines, Tiles};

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
    /// See [`Tiles`]. Only `f32` has them.
    pub tiles: Option<&'static TileRoutines>,
    /// See [`Pack`].
    pub pack: Entry<Pack<E>>,
    /// For the type in which `rhs` lies in memory.
    pub rhs: Readers<E>,
}

/// The routines that read an `rhs` where it lies.
#[derive(Clone)]
pub struct Readers<E> {
    /// The bytes of an element.
    pub size: usize,
    /// See [`Pack`].
    pub pack: Entry<Pack<E>>,
    /// See [`Dot`]. There is none for pairs.
    pub dot: Option<Entry<Dot<E>>>,
    /// For a type that is shorter than `E`: by the number of rows less one, for whole panels only.
    pub widening: Option<[Entry<Multiply<E>>; MAX_ROWS]>,
}

impl Kernels<f32> {
    /// For `f32`, and an `rhs` of that type or of `BF16`, `F16`, `I8` or `U8`.
    pub fn single(isa: Isa, rhs: Scalar) -> Self {
        isa.find(Single(rhs))
    }

    /// For operands whose elements are really two `bf16`, if the processor multiplies those twice as fast.
    pub fn paired(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if isa.has_avx512() && crate::target::Avx512Pairs::is_quick() {
            use crate::target::{Avx512Pairs, Pairs};
            return Some(of_pairs::<Avx512Pairs, Pairs>(Self::single(isa, Scalar::F32).pack));
        }
        let _ = isa;
        None
    }
}

impl Kernels<Wrapping<i32>> {
    /// For operands whose elements are really two `i16`, if the processor multiplies those faster than floats.
    pub fn integer_pairs(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if isa.has_avx2() {
            use crate::target::{Avx2, Avx2Integers, Avx2Vnni, Avx512, Avx512Integers, Avx512Vnni};
            let pack = Avx2::enter::<pack::PackingWords>;
            return Some(match isa.has_avx512() {
                true if is_x86_feature_detected!("avx512vnni") => of_pairs::<Avx512Vnni, Avx512Integers<true>>(pack),
                true => of_pairs::<Avx512, Avx512Integers<false>>(pack),
                false if is_x86_feature_detected!("avxvnni") => of_pairs::<Avx2Vnni, Avx2Integers<true>>(pack),
                false => of_pairs::<Avx2, Avx2Integers<false>>(pack),
            });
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

struct Single(Scalar);
struct Double;

impl Lookup for Single {
    type Found = Kernels<f32>;

    fn find<T: Target>(self) -> Self::Found {
        let rhs = match self.0 {
            Scalar::BF16 => short_readers::<T, Bfloat>(),
            Scalar::F16 => short_readers::<T, Half>(),
            Scalar::I8 => short_readers::<T, i8>(),
            Scalar::U8 => short_readers::<T, u8>(),
            _ => readers::<T, f32>(),
        };
        let tiles = Some(&const { tiles::routines::<T>() });
        Kernels { tiles, ..kernels::<T, T::F32>(T::enter::<pack::Packing<f32>>, rhs) }
    }
}

impl Lookup for Double {
    type Found = Kernels<f64>;

    fn find<T: Target>(self) -> Self::Found {
        kernels::<T, T::F64>(T::enter::<pack::Packing<f64>>, readers::<T, f64>())
    }
}

fn readers<T: Target, S: Stored>() -> Readers<S::Wide> {
    let (pack, dot) = (T::enter::<pack::Packing<S>>, T::enter::<dot::Dotting<S>>);
    Readers { size: size_of::<S>(), pack, dot: Some(dot), widening: None }
}

fn short_readers<T: Target, S: Stored>() -> Readers<S::Wide> {
    use multiply::widening;
    let by_rows = [
        widening::<T, S, 1>(),
        widening::<T, S, 2>(),
        widening::<T, S, 3>(),
        widening::<T, S, 4>(),
        widening::<T, S, 5>(),
        widening::<T, S, 6>(),
    ];
    Readers { widening: Some(by_rows), ..readers::<T, S>() }
}

#[cfg(target_arch = "x86_64")]
fn of_pairs<T: Target, V: Vector>(pack: Entry<Pack<V::Element>>) -> Kernels<V::Element> {
    kernels::<T, V>(pack, Readers { size: size_of::<V::Element>(), pack, dot: None, widening: None })
}

fn kernels<T: Target, V: Vector>(pack: Entry<Pack<V::Element>>, rhs: Readers<V::Element>) -> Kernels<V::Element> {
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
        tiles: None,
        pack,
        rhs,
    }
}
