//! Loops and branches. Each closure is called once to build a region, and may use any value made before it.

use super::{Builder, Tensor};
use crate::ir::{OpKind, Region, Type};

impl Builder {
    /// Replaces the carried values by `body` of them for as long as `condition` holds, and gives their last values.
    ///
    /// ```
    /// # let builder = pjrt_stablehlo::builder::Builder::new("power");
    /// let start = [builder.scalar(0), builder.scalar(1f32)];
    /// let end = builder.while_loop(&start, |v| v[0].lt(10), |v| vec![v[0] + 1, v[1] * 2.0]);
    /// builder.finish(&[end[1]])?;
    /// # Ok::<(), pjrt_core::Error>(())
    /// ```
    #[track_caller]
    pub fn while_loop<'b>(
        &'b self,
        initial: &[Tensor<'b>],
        condition: impl FnOnce(&[Tensor<'b>]) -> Tensor<'b>,
        body: impl FnOnce(&[Tensor<'b>]) -> Vec<Tensor<'b>>,
    ) -> Vec<Tensor<'b>> {
        let types: Vec<Type> = initial.iter().map(|value| value.value_type()).collect();
        let regions = vec![self.region(&types, |values| vec![condition(values)]), self.region(&types, body)];
        self.emit_many(OpKind::While, initial, regions, &[], initial.len())
    }

    /// Runs one of two branches, chosen by a boolean scalar.
    #[track_caller]
    pub fn if_else<'b>(
        &'b self,
        predicate: Tensor<'b>,
        on_true: impl FnOnce() -> Vec<Tensor<'b>>,
        on_false: impl FnOnce() -> Vec<Tensor<'b>>,
    ) -> Vec<Tensor<'b>> {
        let mut count = 0;
        let regions = vec![self.branch(&mut count, on_true), self.branch(&mut count, on_false)];
        self.emit_many(OpKind::If, &[predicate], regions, &[], count)
    }

    /// Runs one of several branches, chosen by an `i32` scalar. An index out of range chooses the last.
    /// `branch` is called with the number of each.
    #[track_caller]
    pub fn case<'b>(
        &'b self,
        index: Tensor<'b>,
        branches: usize,
        mut branch: impl FnMut(usize) -> Vec<Tensor<'b>>,
    ) -> Vec<Tensor<'b>> {
        let (mut count, mut regions) = (0, Vec::new());
        for number in 0..branches {
            regions.push(self.branch(&mut count, || branch(number)));
        }
        self.emit_many(OpKind::Case, &[index], regions, &[], count)
    }

    /// The same values, with no computation moved or fused across this point.
    #[track_caller]
    pub fn optimization_barrier<'b>(&'b self, values: &[Tensor<'b>]) -> Vec<Tensor<'b>> {
        self.emit_many(OpKind::OptimizationBarrier, values, Vec::new(), &[], values.len())
    }

    /// Raises `count` to the number of results, which the region forgets if it is faulty.
    #[track_caller]
    fn branch<'b>(&'b self, count: &mut usize, body: impl FnOnce() -> Vec<Tensor<'b>>) -> Region {
        self.region(&[], |_| {
            let results = body();
            *count = results.len().max(*count);
            results
        })
    }
}
