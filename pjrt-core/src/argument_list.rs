//! The lists of buffers that `run` takes.

use crate::Buffer;

/// A slice, `Vec` or array of buffers, of boxed or shared ones, or of references to any of those.
///
/// So both `run(&[&x, &y])` and `run(&results)` work. An array of more than 32 has to be passed as a slice.
pub trait ArgumentList {
    /// The buffers, in order.
    fn buffers(&self) -> impl Iterator<Item = &dyn Buffer>;
}

impl<B: Buffer> ArgumentList for [B] {
    fn buffers(&self) -> impl Iterator<Item = &dyn Buffer> {
        self.iter().map(|buffer| buffer as &dyn Buffer)
    }
}

impl<B: Buffer> ArgumentList for Vec<B> {
    fn buffers(&self) -> impl Iterator<Item = &dyn Buffer> {
        self[..].buffers()
    }
}

impl<L: ArgumentList + ?Sized> ArgumentList for &L {
    fn buffers(&self) -> impl Iterator<Item = &dyn Buffer> {
        (**self).buffers()
    }
}

/// Being the only one for its length, this gives `&[]` its type. So the other lengths cannot share one either.
impl ArgumentList for [&dyn Buffer; 0] {
    fn buffers(&self) -> impl Iterator<Item = &dyn Buffer> {
        std::iter::empty()
    }
}

macro_rules! arrays {
    ($($length:literal)*) => {$(
        impl<B: Buffer> ArgumentList for [B; $length] {
            fn buffers(&self) -> impl Iterator<Item = &dyn Buffer> {
                self[..].buffers()
            }
        }
    )*};
}

arrays!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
