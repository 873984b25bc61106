//! Matmuls with weights that are 4-bit or 8-bit codes in 32-bit words, with a scale for each group of rows.
//!
//! Each lane takes one word. A code becomes a float in two instructions: a mask leaves it in the significand under an
//! exponent that gives its last bit the value 1, and the float's leading 1 is subtracted with the zero point. Both are
//! exact.

mod decode;
mod dots;
mod kernels;
mod upcoming;

use decode::{Form, Offset, Rounded, Scaled, Shifted};
pub use dots::Dots;
use dots::Dotting;
use kernels::{UNPACKING, Walk};
pub use upcoming::Upcoming;

use crate::Entry;
use crate::isa::{Isa, Lookup};
use crate::target::{Routine, Target, Vector};

/// The lanes that [`Dots`] gives the same scale.
pub const QUAD: usize = 4;
/// The most rows of an input that one call multiplies.
pub const MOST_INPUTS: usize = 4;

/// How a weight is made from its code, and from its group's `scale` and `zero`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    /// `(code - zero) × scale`, where `zero` is a whole number of at most 16 bits, or absent.
    Scaled,
    /// The same for any `zero`.
    Shifted,
    /// `code × scale + zero`.
    Offset,
    /// As `Scaled`, and then rounded to the 16-bit type that the scale fits. `code - zero` is at most 256 in magnitude.
    Rounded,
}

/// Some rows of words that share their scales, and what is done with them.
///
/// The fields of a word belong to `columns` neighbouring results, the lowest fields to the first. Each result has
/// the same number of them, which are neighbouring terms of its sum. A row of `out` has the results of each vector of
/// words as one vector for each of those columns.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The first word.
    pub words: *const u32,
    /// From one row of words to the next.
    pub row_bytes: usize,
    /// The number of rows.
    pub rows: usize,
    /// The width, in [tiles](Routines::tile_words).
    pub tiles: usize,
    /// One for each result.
    pub scales: *const f32,
    /// Laid out as the scales, or null.
    pub zeros: *const f32,
    /// The elements from these scales to the next ones, which are prefetched.
    pub group_step: usize,
    /// Whether a field is in two's complement.
    pub is_signed: bool,
    /// What is subtracted from a field to give its code.
    pub bias: f32,
    /// For [`Weight::Rounded`]: 2 to the number of bits that an `f32` has and the 16-bit type lacks.
    pub dropped: f32,
    /// For each input, one factor for each term.
    pub input: *const f32,
    /// The elements from one input to the next.
    pub input_step: usize,
    /// The sum of each input, for [`Weight::Shifted`] and [`Weight::Offset`].
    pub input_sums: [f32; MOST_INPUTS],
    /// The sums that are added to, or a row of weights for each term.
    pub out: *mut f32,
    /// The elements from one input's sums to the next one's.
    pub out_step: usize,
    /// The words to prefetch, at the rate at which these are read.
    pub upcoming: *mut Upcoming,
}

/// The arguments of `to[column][row] = from[row][column]`, for words. Steps count words.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Transpose {
    pub from: *const u32,
    pub from_step: usize,
    pub to: *mut u32,
    pub to_step: usize,
    pub rows: usize,
    pub columns: usize,
}

/// The routines for one packing and one kind of weight.
#[derive(Clone, Copy)]
pub struct Routines {
    /// The words in a vector.
    pub lanes: usize,
    /// The words of a row that are taken together.
    pub tile_words: usize,
    /// For 1, 2 and 4 inputs: adds their products with a block's weights to `out`. Scales and zeros are applied to whole
    /// sums where they can be, so the inputs must be finite and far from overflow.
    pub multiply: [Entry<Block>; 3],
    /// Writes the weights of a block that is one tile wide.
    pub unpack: Entry<Block>,
    /// For words of one column, and [`Weight::Scaled`] without zeros; see [`Dots`].
    pub dots: Entry<Dots>,
    /// See [`Transpose`].
    pub transpose: Entry<Transpose>,
}

impl Routines {
    /// For fields of so many `bits`, in words that serve so many `columns`. `None` if there are none for those.
    pub fn find(isa: Isa, bits: usize, columns: usize, weight: Weight) -> Option<Self> {
        isa.find(Wanted { bits, columns, weight })
    }
}

struct Wanted {
    bits: usize,
    columns: usize,
    weight: Weight,
}

impl Lookup for Wanted {
    type Found = Option<Routines>;

    fn find<T: Target>(self) -> Self::Found {
        match self.weight {
            Weight::Scaled => self.of_form::<T, Scaled>(),
            Weight::Shifted => self.of_form::<T, Shifted>(),
            Weight::Offset => self.of_form::<T, Offset>(),
            Weight::Rounded => self.of_form::<T, Rounded>(),
        }
    }
}

impl Wanted {
    /// A tile has at least four sums, so that none waits for its last term.
    fn of_form<T: Target, F: Form>(&self) -> Option<Routines> {
        Some(match (self.bits, self.columns) {
            (4, 8) => routines::<T, F, 8, 8, 1>(),
            (4, 4) => routines::<T, F, 8, 4, 2>(),
            (4, 1) => routines::<T, F, 8, 1, 4>(),
            (8, 4) => routines::<T, F, 4, 4, 2>(),
            (8, 1) => routines::<T, F, 4, 1, 4>(),
            _ => return None,
        })
    }
}

fn routines<T: Target, F: Form, const FIELDS: usize, const COLUMNS: usize, const WIDTH: usize>() -> Routines {
    Routines {
        lanes: T::F32::LANES,
        tile_words: WIDTH * T::F32::LANES,
        multiply: [
            T::enter::<Walk<F, FIELDS, COLUMNS, WIDTH, 1>>,
            T::enter::<Walk<F, FIELDS, COLUMNS, WIDTH, 2>>,
            T::enter::<Walk<F, FIELDS, COLUMNS, WIDTH, MOST_INPUTS>>,
        ],
        unpack: T::enter::<Walk<F, FIELDS, COLUMNS, WIDTH, UNPACKING>>,
        dots: T::enter::<Dotting<FIELDS>>,
        transpose: T::enter::<Transposing>,
    }
}

struct Transposing;

impl Routine for Transposing {
    type Arguments = Transpose;

    #[inline(always)]
    unsafe fn run<T: Target>(&Transpose { from, from_step, to, to_step, rows, columns }: &Transpose) {
        // SAFETY: the caller passes both matrices.
        unsafe {
            if rows < 8 || columns < 8 {
                for row in 0..rows {
                    for column in 0..columns {
                        let word = from.add(row * from_step + column).read_unaligned();
                        to.add(column * to_step + row).write(word);
                    }
                }
                return;
            }
            // The last square of each side overlaps the one before.
            for row in (0..rows).step_by(8).map(|row| row.min(rows - 8)) {
                for column in (0..columns).step_by(8).map(|column| column.min(columns - 8)) {
                    let sources = std::array::from_fn(|i| from.add((row + i) * from_step + column));
                    T::transpose(sources, to.add(column * to_step + row).cast(), 4 * to_step as isize);
                }
            }
        }
    }
}
