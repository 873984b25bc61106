//! Loops, branches, and ops that only pass values on.

use pjrt_core::ElementType::{Pred, S32};
use pjrt_core::Shape;
use pjrt_stablehlo::builder::{Builder, Tensor};

use super::{Generator, Value};
use crate::agreement::Agreement::{Bits, Exact, Whole};

const MAX_DEPTH: usize = 2;

impl<'b> Generator<'b> {
    /// A few values whose agreements are loose enough for a region to keep.
    fn carried(&self) -> Option<Vec<Value<'b>>> {
        let loosened = |x: Value<'b>| Value {
            agreement: if x.is_whole() { Whole(x.agreement.bound().max(9.0)) } else { Exact },
            ..x
        };
        (self.depth.get() < MAX_DEPTH).then(|| (0..self.random.between(1, 3)).map(|_| loosened(self.any())).collect())
    }

    /// Runs some steps with `parameters` in scope, and gives values that can stand in for `models`.
    fn region(&self, parameters: Vec<Value<'b>>, models: &[Value<'b>]) -> Vec<Tensor<'b>> {
        let outer = self.pool.borrow().len();
        self.pool.borrow_mut().extend(parameters.into_iter().map(|value| (value, false)));
        self.depth.set(self.depth.get() + 1);
        self.steps(self.random.between(0, 4));
        self.depth.set(self.depth.get() - 1);
        let stand_in = |model: &Value<'b>| {
            let usable = |value: &Value| !value.agreement.is_approximate();
            let same = self.random.percent(60).then(|| self.find(|value| usable(value) && value.shape == model.shape));
            let value = same
                .flatten()
                .unwrap_or_else(|| self.resized(&self.converted(&self.any(), model.element()), model.dims()));
            if model.is_whole() { self.whole(&value, model.agreement.bound()) } else { self.settled(&value) }.tensor
        };
        let results = models.iter().map(stand_in).collect();
        self.pool.borrow_mut().truncate(outer);
        results
    }

    fn as_models(&self, tensors: &[Tensor<'b>], models: &[Value<'b>]) -> Vec<Value<'b>> {
        tensors.iter().zip(models).map(|(&tensor, model)| self.value(tensor, model.agreement)).collect()
    }

    /// The count is a constant, an argument, or cut short by the data.
    pub(super) fn while_loop(&self) -> Option<Vec<Value<'b>>> {
        let mut models = self.carried()?;
        let trips = self.random.between(0, if self.budget > 300 { 3 } else { 6 }) as i32;
        let limit = self.data(super::data::literal(&Shape::scalar(S32), || trips as u64));
        models.insert(0, self.value(self.builder.scalar(self.random.pick(&[0, 0, 0, 1, -1])), Bits));
        let initial: Vec<Tensor> = models.iter().map(|model| model.tensor).collect();
        let condition = |values: &[Tensor<'b>]| {
            let going = values[0].lt(limit);
            if self.random.percent(80) {
                going
            } else {
                going & !values[1].eq(1).product((0..models[1].shape.rank()).collect::<Vec<_>>())
            }
        };
        let body = |values: &[Tensor<'b>]| {
            let next = self.region(self.as_models(values, &models), &models[1..]);
            [vec![values[0] + self.random.pick(&[1, 1, 1, 2])], next].concat()
        };
        let mut results = self.as_models(&self.builder.while_loop(&initial, condition, body), &models);
        if self.random.percent(70) {
            results.remove(0);
        }
        Some(results)
    }

    pub(super) fn branches(&self) -> Option<Vec<Value<'b>>> {
        let models = self.carried()?;
        let branch = || self.region(Vec::new(), &models);
        let results = if self.random.percent(50) {
            self.builder.if_else(self.shaped(&Shape::scalar(Pred), false).tensor, branch, branch)
        } else {
            let index = self.shaped(&Shape::scalar(S32), false).tensor % 4;
            self.builder.case(index, self.random.between(1, 3), |_| branch())
        };
        Some(self.as_models(&results, &models))
    }

    /// A barrier, a tuple, a call or a `map` that gives its operands back.
    pub(super) fn wrapper(&self) -> Option<Vec<Value<'b>>> {
        let (builder, models) = (self.builder, [self.any(), self.any()]);
        let tensors = [models[0].tensor, models[1].tensor];
        let results = match self.random.between(0, 3) {
            0 => builder.optimization_barrier(&tensors),
            1 => [1, 0].map(|index| builder.tuple(&[tensors[1], tensors[0]]).tuple_element(index)).into(),
            2 => {
                let callee = Builder::new("swap");
                let parameters = [1, 0].map(|index| callee.parameter(models[index].element(), models[index].dims()));
                builder.call(&callee.finish(&[parameters[1], parameters[0]]).ok()?, &[tensors[1], tensors[0]])
            }
            _ => vec![builder.map(&[self.beside(&models[0], models[0].dims()).tensor, tensors[0]], |pair| pair[1])],
        };
        Some(self.as_models(&results, &models))
    }
}
