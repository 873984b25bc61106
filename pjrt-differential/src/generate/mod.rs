//! Grows a program one random step at a time. Each step takes values made before it and adapts them as it needs.

mod control;
mod data;
mod elementwise;
mod indexing;
mod large;
mod linear;
mod movement;
mod operands;
mod reduction;

use std::cell::{Cell, RefCell};

use pjrt_core::{ElementType, Shape};
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::Literal;

use crate::Trial;
use crate::agreement::Agreement;
use crate::random::Random;

#[derive(Clone)]
struct Value<'b> {
    tensor: Tensor<'b>,
    shape: Shape,
    agreement: Agreement,
}

impl Value<'_> {
    fn element(&self) -> ElementType {
        self.shape.element()
    }

    fn dims(&self) -> &[usize] {
        self.shape.dims()
    }

    fn is_whole(&self) -> bool {
        matches!(self.agreement, Agreement::Whole(_))
    }
}

struct Generator<'b> {
    builder: &'b Builder,
    random: Random,
    /// About the most elements that an array may have.
    budget: usize,
    /// The element types that this program favours, so that its ops meet without conversions.
    palette: Vec<ElementType>,
    /// The values that are in scope, each with whether a later step has taken it.
    pool: RefCell<Vec<(Value<'b>, bool)>>,
    parameters: RefCell<Vec<(Tensor<'b>, Literal)>>,
    agreements: RefCell<Vec<Option<Agreement>>>,
    /// How many loops and branches enclose the current step.
    depth: Cell<usize>,
}

/// Gives nothing if the values at hand do not suit it.
type Step<'b> = fn(&Generator<'b>) -> Option<Vec<Value<'b>>>;

#[derive(Clone, Copy)]
pub(crate) enum Size {
    /// Any ops, on arrays that are mostly small.
    Ordinary,
    /// See [`large`].
    Large,
}

pub(crate) fn trial(seed: u64, size: Size) -> Trial {
    let builder = Builder::new(format!("seed_{seed}"));
    let random = Random::new(seed);
    let budgets: &[(usize, usize)] = match size {
        Size::Ordinary => &[(30, 24), (50, 300), (18, 3000), (2, 70_000)],
        Size::Large => &[(60, 4200), (28, 18_000), (12, 132_000)],
    };
    let generator = Generator {
        builder: &builder,
        budget: random.weighted(budgets),
        palette: (0..random.between(1, 3)).map(|_| data::element(&random)).collect(),
        random,
        pool: RefCell::default(),
        parameters: RefCell::default(),
        agreements: RefCell::default(),
        depth: Cell::new(0),
    };
    match size {
        Size::Ordinary => generator.steps(generator.random.between(1, if generator.budget > 3000 { 5 } else { 12 })),
        Size::Large => generator.large_steps(),
    }
    let results = generator.results();
    generator.donate_some(&results);
    let module = builder.finish(&results).expect("generated programs are valid");
    let mut agreements = generator.agreements.take();
    agreements.resize(module.functions[0].types.len(), None);
    Trial {
        module,
        arguments: generator.parameters.take().into_iter().map(|(_, argument)| argument).collect(),
        agreements,
    }
}

impl<'b> Generator<'b> {
    fn steps(&self, count: usize) {
        let steps: [(usize, Step<'b>); 32] = [
            (14, Self::arithmetic),
            (8, Self::exact_binary),
            (6, Self::exact_unary),
            (4, Self::elementary),
            (5, Self::comparison),
            (4, Self::selection),
            (6, Self::conversion),
            (2, Self::bitcast),
            (2, Self::complex_parts),
            (5, Self::broadcast),
            (6, Self::reshape),
            (6, Self::transpose),
            (2, Self::reverse),
            (5, Self::slice),
            (4, Self::concatenate),
            (4, Self::pad),
            (3, Self::dynamic_slice),
            (4, Self::dynamic_update_slice),
            (5, Self::gather),
            (5, Self::scatter),
            (8, Self::reduce),
            (3, Self::reduce_and_spread),
            (3, Self::reduce_window),
            (1, Self::select_and_scatter),
            (4, Self::ordering),
            (6, Self::product),
            (3, Self::convolution),
            (2, Self::transform),
            (1, Self::random_bits),
            (5, Self::while_loop),
            (2, Self::branches),
            (2, Self::wrapper),
        ];
        self.steps_from(&steps, count);
    }

    /// Takes `count` of these steps, each of which has a weight.
    fn steps_from(&self, steps: &[(usize, Step<'b>)], count: usize) {
        let attempts = std::iter::repeat_with(|| self.random.weighted(steps)(self));
        for values in attempts.flatten().take(count) {
            self.pool.borrow_mut().extend(values.into_iter().map(|value| (value, false)));
        }
    }

    /// Every value that no step has taken, and a few others, which may repeat or be arguments.
    fn results(&self) -> Vec<Tensor<'b>> {
        let pool = self.pool.borrow();
        let chosen = pool.iter().filter(|(_, taken)| !taken || self.random.percent(15));
        let mut results: Vec<Tensor> = chosen.map(|(value, _)| value.tensor).collect();
        if self.random.percent(10) {
            results.push(self.random.pick(&results));
        }
        results
    }

    fn donate_some(&self, results: &[Tensor<'b>]) {
        let mut takers = results.to_vec();
        for (parameter, argument) in self.parameters.borrow().iter().filter(|_| self.random.percent(50)) {
            let fits = |result: &Tensor| result.shape().is_ok_and(|shape| shape == *argument.shape());
            if let Some(taker) = takers.iter().copied().find(fits) {
                self.builder.donate(*parameter, taker);
                takers.retain(|other| other.id() != taker.id());
            }
        }
    }

    /// Records how closely backends must agree on a new tensor.
    fn value(&self, tensor: Tensor<'b>, agreement: Agreement) -> Value<'b> {
        let shape = tensor.shape().expect("generated ops are valid");
        let agreement = if data::is_inexact(shape.element()) { agreement } else { Agreement::Bits };
        let (index, mut agreements) = (tensor.id().expect("it has a shape").index(), self.agreements.borrow_mut());
        if agreements.len() <= index {
            agreements.resize(index + 1, None);
        }
        agreements[index].get_or_insert(agreement);
        Value { tensor, shape, agreement }
    }

    /// The end of a step with one result.
    fn one(&self, tensor: Tensor<'b>, agreement: Agreement) -> Option<Vec<Value<'b>>> {
        Some(vec![self.value(tensor, agreement)])
    }

    /// `Some` if an array of these dimensions is small enough.
    fn affordable(&self, dims: &[usize]) -> Option<()> {
        (dims.len() <= 6 && dims.iter().map(|&size| size.max(1)).product::<usize>() <= 2 * self.budget).then_some(())
    }
}

/// The entries of `values` at `positions`.
fn pick(values: &[usize], positions: &[usize]) -> Vec<usize> {
    positions.iter().map(|&position| values[position]).collect()
}

/// The numbers below `length` that are not in `taken`, ascending.
fn others(length: usize, taken: &[usize]) -> Vec<usize> {
    (0..length).filter(|number| !taken.contains(number)).collect()
}
