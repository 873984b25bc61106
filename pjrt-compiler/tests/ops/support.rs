//! Small programs, their data, and the two ways to run them.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use num_complex::Complex64 as C;
use pjrt_compiler::plan::Plan;
use pjrt_core::{Client, ClientOptions, CompileOptions, ElementType, Program, Result, Shape};
use pjrt_differential::selfcheck;
use pjrt_stablehlo::ir::{Check, Literal, Module};
use pjrt_stablehlo::number::{float_from_bits, float_to_bits};
use pjrt_stablehlo::{evaluate, read};

pub const INEXACT: [ElementType; 4] = [ElementType::F32, ElementType::F64, ElementType::C64, ElementType::C128];

static CLIENT: LazyLock<Arc<dyn Client>> = LazyLock::new(|| pjrt_cpu::client(&ClientOptions::default()).unwrap());
static EXPANDING_CLIENT: LazyLock<Arc<dyn Client>> =
    LazyLock::new(|| pjrt_cpu::client(&ClientOptions::default().with("disable_rewrites", "library_step")).unwrap());

thread_local! {
    static EXPANDS: Cell<bool> = const { Cell::new(false) };
}

/// Runs a test as the CPU would, and again with the portable expansions that CUDA gets.
pub fn with_and_without_library_steps(test: impl Fn()) {
    test();
    println!("now without library steps");
    without_library_steps(test);
}

pub fn without_library_steps(test: impl Fn()) {
    EXPANDS.set(true);
    test();
    EXPANDS.set(false);
}

pub fn shape(element: ElementType, dims: &[usize]) -> Shape {
    Shape::new(element, dims).unwrap()
}

/// One op in the generic form. `rest` has its regions and attributes.
pub struct Call<'a> {
    pub op: &'a str,
    pub rest: &'a str,
    pub arguments: &'a [Literal],
    pub results: &'a [Shape],
}

impl Call<'_> {
    pub fn text(&self) -> String {
        let list = |count: usize, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
        let (inputs, outputs) = (self.arguments.len(), self.results.len());
        let input = |i: usize| format!("tensor<{}>", self.arguments[i].shape());
        let (types, names) =
            (list(outputs, &|i| format!("tensor<{}>", self.results[i])), list(outputs, &|i| format!("%out{i}")));
        format!(
            "func.func @main({}) -> ({types}) {{\n{names} = \"{}\"({}) {} : ({}) -> ({types})\nreturn {names} : {types}\n}}\n",
            list(inputs, &|i| format!("%in{i}: {}", input(i))),
            self.op,
            list(inputs, &|i| format!("%in{i}")),
            self.rest,
            list(inputs, &input),
        )
    }

    pub fn run(&self) -> Result<Vec<Literal>> {
        run(&self.text(), self.arguments)
    }

    /// Each result, with the reference evaluator's.
    pub fn beside_reference(&self) -> Vec<(Literal, Literal)> {
        let expected = evaluate(&module(&self.text()), "main", self.arguments).unwrap();
        self.run().unwrap().into_iter().zip(expected).collect()
    }

    #[track_caller]
    pub fn assert(&self, check: Check) {
        for (actual, expected) in self.beside_reference() {
            if let Err(error) = selfcheck::compare(check, &actual, &expected) {
                panic!("{error}\n{}", self.text());
            }
        }
    }

    /// Allows an error of `units` times the type's epsilon times the largest expected element.
    #[track_caller]
    pub fn assert_near(&self, units: f64) {
        for (actual, expected) in self.beside_reference() {
            assert_near(
                &numbers(&actual),
                &numbers(&expected),
                units * epsilon(actual.shape().element()),
                &self.text(),
            );
        }
    }
}

fn module(text: &str) -> Module {
    read(text.as_bytes(), None).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// The plan for the CPU.
pub fn plan(text: &str) -> Result<Plan> {
    let config = pjrt_cpu::compiler_config(&ClientOptions::default())?;
    pjrt_compiler::compile_program(Program::mlir(&text), &CompileOptions::default(), &config)
}

pub fn run(text: &str, arguments: &[Literal]) -> Result<Vec<Literal>> {
    let client = if EXPANDS.get() { &EXPANDING_CLIENT } else { &CLIENT };
    selfcheck::run(&***client, &CompileOptions::default(), &module(text), arguments)
}

pub fn epsilon(element: ElementType) -> f64 {
    float_from_bits(element.real(), float_to_bits(element.real(), 1.0) + 1) - 1.0
}

#[track_caller]
pub fn assert_near(actual: &[C], expected: &[C], relative: f64, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let bound = relative * expected.iter().map(|z| z.norm()).fold(0.0, f64::max);
    for (i, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let agrees = (actual - expected).norm() <= bound || (actual.is_nan() && expected.is_nan());
        assert!(agrees, "element {i} is {actual}, not {expected} within {bound:e}: {what}");
    }
}

/// Well-mixed bits that depend only on `seed`.
pub fn mix(seed: usize) -> u64 {
    (0..3).fold(seed as u64 + 1, |bits, _| (bits ^ bits >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

/// Both parts are between -1 and 1.
pub fn noise(seed: usize) -> C {
    let part = |seed| mix(seed) as i64 as f64 / i64::MAX as f64;
    C::new(part(2 * seed), part(2 * seed + 1))
}

/// A real array, from the bits of each element.
pub fn from_bits(element: ElementType, dims: &[usize], bits: impl Fn(usize) -> u64) -> Literal {
    let (shape, part) = (shape(element, dims), element.real());
    let mask = if part == ElementType::Pred { 1 } else { u64::MAX >> (64 - part.bits()) };
    let parts = 0..shape.host_bytes() / part.host_bytes();
    let bytes = parts.flat_map(|i| (bits(i) & mask).to_le_bytes().into_iter().take(part.host_bytes()));
    Literal::new(shape, bytes.collect()).unwrap()
}

/// A float or complex array. A real one takes the real parts.
pub fn array(element: ElementType, dims: &[usize], value: impl Fn(usize) -> C) -> Literal {
    let part = |i: usize| if element.is_complex() { [value(i / 2).re, value(i / 2).im][i % 2] } else { value(i).re };
    from_bits(element, dims, |i| float_to_bits(element.real(), part(i)))
}

/// The elements of a float or complex array.
pub fn numbers(literal: &Literal) -> Vec<C> {
    let part = literal.shape().element().real();
    let float =
        |bytes: &[u8]| float_from_bits(part, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)));
    let number = |i| {
        let (re, im) = literal.element_bytes(i).split_at(part.host_bytes());
        C::new(float(re), float(im))
    };
    (0..literal.shape().element_count()).map(number).collect()
}
