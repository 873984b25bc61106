//! Runs a program on a client and on the reference evaluator.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use pjrt_core::{Client, ClientOptions, CompileOptions, ElementType, Shape};
use pjrt_differential::selfcheck;
use pjrt_simd::Isa;
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::{Literal, Module};
use pjrt_stablehlo::number::{float_from_bits, float_to_bits};
use pjrt_stablehlo::{evaluate, read};

/// The reference results of each program, which all instruction sets share.
static EXPECTED: LazyLock<Mutex<HashMap<String, Vec<Literal>>>> = LazyLock::new(Mutex::default);

/// What the arguments hold.
#[derive(Clone, Copy)]
pub enum Data {
    /// Small integers, so that sums are exact in any order.
    Whole,
    /// The same for floats, and any values for integers.
    AnyIntegers,
    /// Values at which ops change their behaviour.
    Edges,
    /// Fractions, so that sums depend on their order.
    Fractions,
}

pub struct Rig {
    pub options: ClientOptions,
    client: Arc<dyn Client>,
}

/// A function whose parameters are `%a`, `%b` and so on, and which returns `%r`.
pub fn program(parameters: &[&str], result: &str, body: &str) -> String {
    let parameters: Vec<_> =
        parameters.iter().zip('a'..).map(|(shape, name)| format!("%{name}: tensor<{shape}>")).collect();
    format!(
        "func.func @main({}) -> tensor<{result}> {{\n{body}\nreturn %r : tensor<{result}>\n}}",
        parameters.join(", ")
    )
}

/// The text of a program with one result.
pub fn built(result: impl for<'b> FnOnce(&'b Builder) -> Tensor<'b>) -> String {
    let builder = Builder::new("main");
    builder.finish(&[result(&builder)]).unwrap().to_string()
}

/// A region that applies one op to two scalars.
pub fn region(op: &str, element: &str) -> String {
    let scalar = format!("tensor<{element}>");
    format!(
        "({{ ^bb0(%p: {scalar}, %q: {scalar}): %s = stablehlo.{op} %p, %q : {scalar}\n stablehlo.return %s : {scalar} }})"
    )
}

/// Such as `2x3xf32`.
pub fn shape(dims: &[usize], element: &str) -> String {
    dims.iter().map(|dim| format!("{dim}x")).collect::<String>() + element
}

impl Rig {
    pub fn new(options: ClientOptions) -> Self {
        Self { client: pjrt_cpu::client(&options).unwrap(), options }
    }

    /// The same with a rewrite turned off.
    pub fn without(&self, rewrite: &str) -> Self {
        Self::new(self.options.clone().with("disable_rewrites", rewrite))
    }

    pub fn isa(&self) -> Isa {
        self.options.get("cpu_isa").unwrap().unwrap()
    }

    pub fn arena_bytes(&self, text: &str) -> usize {
        let module = read(text.as_bytes(), None).unwrap();
        let config = pjrt_cpu::compiler_config(&self.options).unwrap();
        pjrt_compiler::compile(&module, &CompileOptions::default(), &config).unwrap().arena_bytes
    }

    pub fn run(&self, text: &str, data: Data) -> Vec<Literal> {
        let (module, arguments) = prepare(text, data);
        let results = selfcheck::run(&*self.client, &CompileOptions::default(), &module, &arguments);
        results.unwrap_or_else(|error| panic!("{error}\n{text}"))
    }

    /// The plan must have a step whose title contains `part`.
    pub fn assert_step(&self, text: &str, part: &str) {
        let plan = self.client.compile_mlir(text).unwrap().plan_text().unwrap();
        assert!(plan.contains(part), "{plan}");
    }

    pub fn generates_code(&self, text: &str) -> bool {
        self.client.compile_mlir(text).unwrap().memory_stats().unwrap().generated_code_bytes > 0
    }

    /// Each result, with the reference evaluator's.
    fn beside_reference(&self, text: &str, data: Data) -> impl Iterator<Item = (Literal, Literal)> {
        let known = EXPECTED.lock().unwrap().get(text).cloned();
        let expected = known.unwrap_or_else(|| {
            let (module, arguments) = prepare(text, data);
            evaluate(&module, "main", &arguments).unwrap()
        });
        EXPECTED.lock().unwrap().insert(text.to_owned(), expected.clone());
        self.run(text, data).into_iter().zip(expected)
    }

    /// Allows an error of `units` times the type's epsilon times the largest expected number.
    pub fn check_near(&self, text: &str, units: f64) {
        for (ours, theirs) in self.beside_reference(text, Data::Fractions) {
            let part = ours.shape().element().real();
            let epsilon = float_from_bits(part, float_to_bits(part, 1.0) + 1) - 1.0;
            let [ours, theirs] = [ours, theirs].map(|side| {
                let parts =
                    (0..side.shape().element_count()).flat_map(|at| side.element_bytes(at).chunks(part.host_bytes()));
                parts.map(|bytes| float_from_bits(part, bits_of(bytes))).collect::<Vec<_>>()
            });
            let bound = units * epsilon * theirs.iter().fold(0.0, |most, number| number.abs().max(most));
            for (at, (a, b)) in ours.iter().zip(&theirs).enumerate() {
                assert!((a - b).abs() <= bound, "number {at}: {a}, not {b} within {bound:e}\n{text}");
            }
        }
    }

    /// Allows so many units in the last place of a finite float, but no other sign.
    pub fn check_ulps(&self, text: &str, data: Data, ulps: u64) {
        for (ours, theirs) in self.beside_reference(text, data) {
            for at in 0..ours.shape().element_count() {
                let [a, b] = [&ours, &theirs].map(|side| bits_of(side.element_bytes(at)));
                let [x, y] = [a, b].map(|bits| float_from_bits(ours.shape().element(), bits));
                let allowed = if x.is_finite() && y.is_finite() { ulps } else { 0 };
                assert!(a.abs_diff(b) <= allowed || x.is_nan() && y.is_nan(), "element {at}: {x}, not {y}\n{text}");
            }
        }
    }

    /// Every element must have the reference's bits, or be a NaN where that is.
    pub fn check(&self, text: &str, data: Data) {
        for (result, (ours, theirs)) in self.beside_reference(text, data).enumerate() {
            let element = ours.shape().element();
            let is_nan = |bits| element.is_float() && float_from_bits(element, bits).is_nan();
            for at in 0..ours.shape().element_count() {
                let [a, b] = [&ours, &theirs].map(|side| bits_of(side.element_bytes(at)));
                assert!(a == b || is_nan(a) && is_nan(b), "result {result}, element {at}: {a:#x}, not {b:#x}\n{text}");
            }
        }
    }
}

fn bits_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

fn prepare(text: &str, data: Data) -> (Module, Vec<Literal>) {
    let module = read(text.as_bytes(), None).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let main = module.entry().unwrap();
    let shapes = main.body.parameters.iter().map(|&parameter| main.type_of(parameter).shape().unwrap());
    let arguments = shapes.enumerate().map(|(position, shape)| argument(shape, position, data)).collect();
    (module, arguments)
}

/// The number of edge values. Two arguments of its square hold every pair.
pub const EDGES: usize = 19;

fn argument(shape: &Shape, position: usize, data: Data) -> Literal {
    let element = shape.element().real();
    let number = |value: f64| if element.is_float() { float_to_bits(element, value) } else { value as i64 as u64 };
    let bits = |at: usize| {
        let hash = ((at * at + 7 * at + 1000 * position + 1) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        match data {
            _ if element == ElementType::Pred => hash & 1,
            Data::AnyIntegers if !element.is_float() => (hash | hash << 24) & u64::MAX >> (64 - element.bits()),
            Data::Whole | Data::AnyIntegers => number((hash % 13) as f64 - 4.0),
            Data::Fractions => number(hash as f64 / f64::from(1 << 20) - 4.0),
            Data::Edges => edge(element, (if position == 1 { at / EDGES } else { at + at / EDGES * position }) % EDGES),
        }
    };
    let parts = 0..shape.host_bytes() / element.host_bytes();
    let bytes = parts.flat_map(|at| bits(at).to_le_bytes().into_iter().take(element.host_bytes()));
    Literal::new(shape.clone(), bytes.collect()).unwrap()
}

fn edge(element: ElementType, index: usize) -> u64 {
    const FLOATS: [f64; EDGES] = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.5,
        -2.5,
        3.5,
        1.00390625,
        255.9,
        -129.0,
        65520.0,
        2147483648.0,
        -2147483904.0,
        1e19,
        1e-40,
        6e-8,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    const INTEGERS: [i64; EDGES - 2] =
        [0, 1, -1, 2, -3, 7, 8, 15, 16, 31, 32, 33, 63, 64, 200, 0x0100_0001, -0x1234_5678_9abc];
    let sign = 1u64 << (element.bits() - 1);
    match INTEGERS.get(index) {
        _ if element.is_float() => float_to_bits(element, FLOATS[index]),
        Some(&value) => value as u64,
        None => sign - (index - INTEGERS.len()) as u64,
    }
}
