//! The next block of words, which is prefetched in the order of memory while the current one is read down its columns.

/// A position in rows of bytes. It may run past them, since a prefetch cannot fault.
#[derive(Clone, Copy, Debug)]
pub struct Upcoming {
    row: *const u8,
    column: usize,
    width: usize,
    row_bytes: usize,
}

impl Upcoming {
    /// For rows of `width` bytes that start `row_bytes` apart.
    pub fn new(start: *const u8, width: usize, row_bytes: usize) -> Self {
        let width = if width == row_bytes { isize::MAX as usize } else { width };
        Self { row: start, column: 0, width, row_bytes }
    }

    /// Takes adjacent pieces of so many `bytes`, at least one and at most `most`. Gives their start and their number.
    #[inline(always)]
    pub(super) fn take(&mut self, most: usize, bytes: usize) -> (*const u8, usize) {
        let start = self.row.wrapping_add(self.column);
        let count = (self.width - self.column).div_ceil(bytes).min(most);
        self.column += count * bytes;
        if self.column >= self.width {
            self.row = self.row.wrapping_add(self.row_bytes);
            self.column = 0;
        }
        (start, count)
    }
}
