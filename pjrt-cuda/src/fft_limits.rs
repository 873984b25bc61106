//! Which Fourier transforms fit the kernel, whose blocks each hold a tile of whole transforms, or *lines*.

use pjrt_compiler::plan::Fft;

const RADICES: [usize; 5] = [4, 2, 3, 5, 7];
const TILE_BYTES: usize = 32 << 10;
/// Where lines lie side by side, a tile needs this many to use all the bytes that it fetches.
pub(crate) const FEWEST_NEIGHBOURS: usize = 4;
/// A shorter transform is a tiny matmul, which can share a kernel with other steps.
const SHORTEST: usize = 17;
/// The kernel takes this length in either type, wherever the lines lie.
pub(crate) const FACTOR: usize = TILE_BYTES / (2 * size_of::<f64>()) / FEWEST_NEIGHBOURS;

pub(crate) fn fits(fft: &Fft) -> bool {
    let [_, length, inner] = fft.extents;
    length >= SHORTEST && most_lines(fft) >= inner.min(FEWEST_NEIGHBOURS) && radices(length).is_some()
}

pub(crate) fn most_lines(fft: &Fft) -> usize {
    TILE_BYTES / (2 * fft.scalar.bytes()) / fft.extents[1]
}

pub(crate) fn radices(mut length: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    for radix in RADICES {
        while length.is_multiple_of(radix) {
            radices.push(radix);
            length /= radix;
        }
    }
    (length == 1).then_some(radices)
}
