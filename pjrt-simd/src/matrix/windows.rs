//! Reads eight columns that lie close together, as a convolution's do, with a few vector loads and shuffles.

use crate::target::{Target, Window};

const LANES: usize = 8;
/// With more loads than this, copying the elements one by one is as quick.
const MOST_WINDOWS: usize = 4;

/// The loads that cover one strip of columns.
pub struct Windows {
    windows: [Window; MOST_WINDOWS],
    count: usize,
}

impl Windows {
    /// `None` if the columns are too far apart. No window reaches outside `lowest..=highest`, which includes them all.
    #[inline(always)]
    pub fn covering(columns: &[isize], lowest: isize, highest: isize) -> Option<Self> {
        let last_start = highest + 1 - LANES as isize;
        if last_start < lowest {
            return None;
        }
        let mut windows = [Window { offset: 0, lanes: [Window::UNUSED; LANES] }; MOST_WINDOWS];
        let mut count = 0;
        for (lane, &column) in columns.iter().enumerate() {
            if count == 0 || !(0..LANES as isize).contains(&(column - windows[count - 1].offset)) {
                windows.get_mut(count)?.offset = column.min(last_start);
                count += 1;
            }
            windows[count - 1].lanes[lane] = (column - windows[count - 1].offset) as i32;
        }
        Some(Self { windows, count })
    }

    /// Writes the strip of each row to `out`, with `stride` words from one to the next.
    ///
    /// # Safety
    /// The processor has `T`, each row has all words from `lowest` to `highest`, and `out` has room.
    #[inline(always)]
    pub unsafe fn copy<T: Target>(&self, from: *const u32, rows: &[isize], out: *mut u32, stride: usize) {
        let [a, b, c, d] = self.windows;
        // SAFETY: the caller makes the same promises.
        unsafe {
            match self.count {
                0 => T::shuffle_rows([], from, rows, out, stride),
                1 => T::shuffle_rows([a], from, rows, out, stride),
                2 => T::shuffle_rows([a, b], from, rows, out, stride),
                3 => T::shuffle_rows([a, b, c], from, rows, out, stride),
                _ => T::shuffle_rows([a, b, c, d], from, rows, out, stride),
            }
        }
    }
}
