//! Naming a dimension from either end.

use super::Tensor;

/// The number of a dimension. A negative one counts from the end, so -1 is the last.
pub trait Axis: Copy {
    #[doc(hidden)]
    fn number(self) -> i128;
}

macro_rules! axes {
    ($($integer:ty),*) => {$(
        impl Axis for $integer {
            fn number(self) -> i128 {
                self as i128
            }
        }
    )*};
}

axes!(usize, isize, i32, i64);

impl Tensor<'_> {
    /// The dimension that `axis` names. One past the end is left for the op to report.
    #[track_caller]
    pub(super) fn axis(self, op: &str, axis: impl Axis) -> usize {
        self.axis_among(op, axis, self.dims().len())
    }

    #[track_caller]
    pub(super) fn axis_among(self, op: &str, axis: impl Axis, rank: usize) -> usize {
        let number = axis.number();
        let Ok(dimension) = usize::try_from(if number < 0 { number + rank as i128 } else { number }) else {
            let _ = self.builder.fail(op, &[self], format!("there is no dimension {number}"));
            return rank;
        };
        dimension
    }

    #[track_caller]
    pub(super) fn axes(self, op: &str, axes: &[impl Axis]) -> Vec<usize> {
        let mut dimensions = Vec::with_capacity(axes.len());
        for &axis in axes {
            dimensions.push(self.axis(op, axis));
        }
        dimensions
    }
}
