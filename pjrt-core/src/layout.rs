//! The order of an array's elements in memory.

use crate::{Error, Result, Shape};

/// The order of the dimensions in memory, and optionally tiles.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Layout {
    minor_to_major: Vec<usize>,
    tiles: Vec<Vec<usize>>,
}

#[derive(serde::Deserialize)]
struct Unchecked {
    minor_to_major: Vec<usize>,
    #[serde(default)]
    tiles: Vec<Vec<usize>>,
}

impl TryFrom<Unchecked> for Layout {
    type Error = Error;

    fn try_from(layout: Unchecked) -> Result<Self> {
        Ok(Self::new(layout.minor_to_major)?.with_tiles(layout.tiles))
    }
}

impl Layout {
    /// A dense layout, from the dimension that varies fastest to the slowest. Rejects what is not a permutation.
    pub fn new(minor_to_major: impl Into<Vec<usize>>) -> Result<Self> {
        let minor_to_major = minor_to_major.into();
        let mut sorted = minor_to_major.clone();
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..minor_to_major.len()) {
            return Err(Error::invalid_argument(format!("minor-to-major {minor_to_major:?} is not a permutation")));
        }
        Ok(Self { minor_to_major, tiles: Vec::new() })
    }

    /// The default layout, in which the last dimension varies fastest.
    pub fn row_major(rank: usize) -> Self {
        Self { minor_to_major: (0..rank).rev().collect(), tiles: Vec::new() }
    }

    /// The layout in which the first dimension varies fastest.
    pub fn column_major(rank: usize) -> Self {
        Self { minor_to_major: (0..rank).collect(), tiles: Vec::new() }
    }

    /// The same order with tiles. Backends built on this crate refuse them with UNIMPLEMENTED.
    #[must_use]
    pub fn with_tiles(self, tiles: Vec<Vec<usize>>) -> Self {
        Self { tiles, ..self }
    }

    /// The dimensions, from the one that varies fastest to the slowest.
    pub fn minor_to_major(&self) -> &[usize] {
        &self.minor_to_major
    }

    /// The tiles, usually none.
    pub fn tiles(&self) -> &[Vec<usize>] {
        &self.tiles
    }

    /// Whether this is the default layout of its rank.
    pub fn is_row_major(&self) -> bool {
        self.tiles.is_empty() && self.minor_to_major.is_sorted_by(|minor, major| minor > major)
    }

    /// The distance in bytes between neighbours along each dimension of a host array with this layout.
    pub fn byte_strides(&self, shape: &Shape) -> Result<Vec<isize>> {
        if self.minor_to_major.len() != shape.rank() {
            let order = &self.minor_to_major;
            return Err(Error::invalid_argument(format!("minor-to-major {order:?} does not have the rank of {shape}")));
        }
        if !self.tiles.is_empty() {
            return Err(Error::unimplemented(format!("tiled layouts are not supported, but got {:?}", self.tiles)));
        }
        let mut strides = vec![0; shape.rank()];
        let mut stride = shape.element().host_bytes();
        for &dim in &self.minor_to_major {
            strides[dim] = stride.cast_signed();
            stride *= shape.dims()[dim].max(1);
        }
        Ok(strides)
    }
}
