//! What differs between instruction sets: how to enter code compiled for one, and its vector types.

mod bits;
#[cfg(target_arch = "x86_64")]
mod integers;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use bits::{Bits, by_lanes};
#[cfg(target_arch = "x86_64")]
pub use integers::{Avx2Integers, Avx2Vnni, Avx512Integers, Avx512Vnni};
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512, Avx512Pairs, Pairs};

use crate::convert::from_half;
use crate::map::Function;

/// No vector has more lanes.
pub const MOST_LANES: usize = 16;

/// Code that is inlined into an entry of each target, and so compiled for it.
pub trait Routine {
    /// What it takes.
    type Arguments;

    /// # Safety
    /// The processor has the target, and the arguments describe valid memory.
    unsafe fn run<T: Target>(arguments: &Self::Arguments);
}

/// Eight adjacent words of a row, and where they go in a strip of eight.
#[derive(Clone, Copy)]
pub struct Window {
    /// Of the first word.
    pub offset: isize,
    /// For each lane of the strip, which of the words it takes.
    pub lanes: [i32; 8],
}

impl Window {
    /// For a lane that takes none of the words.
    pub const UNUSED: i32 = -1;
}

/// All its functions need a processor that has the instruction set.
#[allow(missing_docs, clippy::missing_safety_doc)]
pub trait Target: Sized {
    type F32: Bits;
    type F64: Vector<Element = f64>;
    /// The vectors in a row of the matrix kernel's accumulators.
    const PANEL_VECTORS: usize;
    /// Whether [`shuffle_rows`](Self::shuffle_rows) is quicker than copying words one by one.
    const HAS_SHUFFLES: bool = false;

    unsafe fn enter<R: Routine>(arguments: &R::Arguments);

    /// Applies a function to scalars. An operand that is not there takes no register.
    #[allow(improper_ctypes_definitions)]
    unsafe extern "C" fn call<F: Function>(a: F::A, b: F::B, c: F::C) -> F::Out;

    /// A function's result for rare operands, kept out of the usual path.
    unsafe fn careful<F: Function>(a: F::A, b: F::B) -> F::Out;

    /// Widens one `f16` for each lane.
    #[inline(always)]
    unsafe fn load_halves(from: *const u16) -> Self::F32 {
        let mut lanes = [0.0; MOST_LANES];
        // SAFETY: the caller passes an element for each lane.
        unsafe {
            (0..Self::F32::LANES).for_each(|lane| lanes[lane] = from_half(from.add(lane).read()));
            Vector::load(lanes.as_ptr())
        }
    }

    /// Writes element `j` of `sources[i]` as element `i` of the row at `out + j × stride`, for 8 by 8 words.
    #[inline(always)]
    unsafe fn transpose(sources: [*const u32; 8], out: *mut u8, stride: isize) {
        for (i, source) in sources.into_iter().enumerate() {
            for j in 0..8 {
                // SAFETY: the caller passes eight rows of eight on both sides.
                unsafe { out.offset(j as isize * stride).cast::<u32>().add(i).write(source.add(j).read_unaligned()) }
            }
        }
    }

    /// Puts a strip together from the `windows` of each row, and writes it to `out + row × stride`. A lane that no
    /// window fills is zero.
    #[inline(always)]
    unsafe fn shuffle_rows<const COUNT: usize>(
        windows: [Window; COUNT],
        from: *const u32,
        rows: &[isize],
        out: *mut u32,
        stride: usize,
    ) {
        for (row, &offset) in rows.iter().enumerate() {
            let mut strip = [0; 8];
            for window in &windows {
                for (word, &lane) in strip.iter_mut().zip(&window.lanes).filter(|pair| *pair.1 != Window::UNUSED) {
                    // SAFETY: the caller passes all words of each window.
                    *word = unsafe { from.offset(offset + window.offset + lane as isize).read() };
                }
            }
            // SAFETY: the caller passes room for each row.
            unsafe { out.add(row * stride).cast::<[u32; 8]>().write(strip) };
        }
    }
}

/// A register of floats. All its functions need a processor that has it, and valid pointers.
#[allow(missing_docs, clippy::missing_safety_doc)]
pub trait Vector: Copy {
    type Element: Copy + Default + std::ops::Add<Output = Self::Element> + std::ops::Mul<Output = Self::Element>;
    const LANES: usize;

    unsafe fn splat(value: Self::Element) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    /// `self + a × b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;

    #[inline(always)]
    unsafe fn load(from: *const Self::Element) -> Self {
        // SAFETY: the caller passes a whole vector.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut Self::Element) {
        // SAFETY: the caller passes a whole vector.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// Reads only `count` lanes, and fills the others with zeros.
    #[inline(always)]
    unsafe fn load_first(from: *const Self::Element, count: usize) -> Self {
        let mut lanes = [Self::Element::default(); MOST_LANES];
        // SAFETY: the caller passes that many.
        unsafe {
            (0..Self::LANES).filter(|&lane| lane < count).for_each(|lane| lanes[lane] = from.add(lane).read());
            Self::load(lanes.as_ptr())
        }
    }

    /// Writes only `count` lanes.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut Self::Element, count: usize) {
        let mut lanes = [Self::Element::default(); MOST_LANES];
        // SAFETY: the caller passes room for that many.
        unsafe {
            self.store(lanes.as_mut_ptr());
            (0..Self::LANES).filter(|&lane| lane < count).for_each(|lane| to.add(lane).write(lanes[lane]));
        }
    }

    /// The sum of the lanes of each, all in the same order.
    #[inline(always)]
    unsafe fn sums(vectors: [Self; 4]) -> [Self::Element; 4] {
        let mut sums = [Self::Element::default(); 4];
        for (sum, vector) in sums.iter_mut().zip(vectors) {
            let (mut lanes, mut width) = ([Self::Element::default(); MOST_LANES], Self::LANES);
            // SAFETY: no vector has more lanes than that.
            unsafe { vector.store(lanes.as_mut_ptr()) };
            while width > 1 {
                width /= 2;
                for lane in 0..width {
                    lanes[lane] = lanes[lane] + lanes[lane + width];
                }
            }
            *sum = lanes[0];
        }
        sums
    }
}

/// Implements [`Target::enter`] and [`Target::call`] under the given attributes.
macro_rules! entries {
    ($(#[$features:meta])?) => {
        $(#[$features])?
        unsafe fn enter<R: $crate::target::Routine>(arguments: &R::Arguments) {
            // SAFETY: the caller makes the same promises.
            unsafe { R::run::<Self>(arguments) }
        }

        $(#[$features])?
        unsafe extern "C" fn call<F: $crate::map::Function>(a: F::A, b: F::B, c: F::C) -> F::Out {
            // SAFETY: the caller makes the same promises.
            unsafe { $crate::map::apply::<Self, F>(a, b, c) }
        }

        $(#[$features])?
        #[cold]
        #[inline(never)]
        unsafe fn careful<F: $crate::map::Function>(a: F::A, b: F::B) -> F::Out {
            F::careful(a, b)
        }
    };
}
use entries;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! vector {
    (
        $register:ty, $element:ty, $splat:ident, $add:ident, |$sum:ident, $a:ident, $b:ident| $fused:expr
        $(, fn $method:ident($($parameters:tt)*) $(-> $result:ty)? $body:block)*
    ) => {
        impl $crate::target::Vector for $register {
            type Element = $element;
            const LANES: usize = size_of::<Self>() / size_of::<$element>();

            #[inline(always)]
            unsafe fn splat(value: $element) -> Self {
                // SAFETY: the caller has the instruction set.
                unsafe { $splat(value) }
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                // SAFETY: the caller has the instruction set.
                unsafe { $add(self, other) }
            }

            #[inline(always)]
            unsafe fn add_product(self, $a: Self, $b: Self) -> Self {
                let $sum = self;
                // SAFETY: the caller has the instruction set.
                unsafe { $fused }
            }

            $(
                #[inline(always)]
                unsafe fn $method($($parameters)*) $(-> $result)? {
                    // SAFETY: the caller has the instruction set, and passes the lanes that are not masked.
                    unsafe { $body }
                }
            )*
        }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use vector;
