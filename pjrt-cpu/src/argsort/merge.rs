//! A stable merge sort that gives a permutation even for an inconsistent comparator, where the standard one may panic.

use pjrt_core::Result;

/// Returns the positions in order, in one of the two equally long buffers. `check_stop` is asked before each pass.
pub fn order<'a>(
    mut from: &'a mut [u32],
    mut to: &'a mut [u32],
    precedes: impl Fn(u32, u32) -> bool,
    check_stop: impl Fn() -> Result<()>,
) -> Result<&'a [u32]> {
    from.iter_mut().zip(0..).for_each(|(position, index)| *position = index);
    let mut width = 1;
    while width < from.len() {
        check_stop()?;
        for (pair, merged) in from.chunks(2 * width).zip(to.chunks_mut(2 * width)) {
            let (left, right) = pair.split_at(width.min(pair.len()));
            let (mut i, mut j) = (0, 0);
            while let (Some(&first), Some(&second)) = (left.get(i), right.get(j)) {
                let takes_right = precedes(second, first);
                merged[i + j] = std::hint::select_unpredictable(takes_right, second, first);
                (i, j) = (i + usize::from(!takes_right), j + usize::from(takes_right));
            }
            merged[i + j..].copy_from_slice(if i < left.len() { &left[i..] } else { &right[j..] });
        }
        std::mem::swap(&mut from, &mut to);
        width *= 2;
    }
    Ok(from)
}
