//! The table of ops by backend in `docs/ops.md`, which is the outcome of running each op with each element type.
//!
//! `UPDATE_DOCS=1` writes a backend's column instead of checking it.

use std::collections::BTreeMap;
use std::path::Path;

use libtest_mimic::{Completion, Failed};
use pjrt_core::{ElementKind, ElementType, ErrorCode, Result};
use pjrt_differential::selfcheck;
use pjrt_stablehlo::builder::{Builder, Tensor};
use pjrt_stablehlo::ir::{BinaryOp, Check, CustomCall, Literal, Module, Op, UnaryOp};
use pjrt_stablehlo::{evaluate, read};

use crate::subject::Runner;

const HEADER: &str = "| Op | Valid element types | CPU | CUDA |\n|---|---|---|---|\n";

/// What surrounds each line of `ops.txt`.
const FRAME: &str = "
    !s = tensor<ELEMENT>
    !v = tensor<2xELEMENT>
    !m = tensor<2x2xELEMENT>
    !c = tensor<2x2x2xELEMENT>
    !i = tensor<i32>
    !l = tensor<2xi64>
    func.func @main(%s: !s, %zero: !s, %v: !v, %m: !m, %n: !m, %c: !c, %i: !i) {
        %two = stablehlo.constant dense<2> : !l
        EXAMPLE
        return
    }
    func.func private @same(%x: !m) -> !m { return %x : !m }";

/// The elements of `%s`, `%zero`, `%v`, `%m`, `%n` and `%c`, with their ranks. Each dimension has size 2.
const ARGUMENTS: [(&[f32], usize); 6] = [
    (&[1.], 0),
    (&[0.], 0),
    (&[1., 0.5], 1),
    (&[2., 0.5, 0.5, 1.], 2),
    (&[2., 3., 1., 1.5], 2),
    (&[1., 0., 1., 1., 0., 1., 1., 0.], 3),
];

/// By name, the example of each op for each element type that is valid.
fn examples() -> BTreeMap<String, Vec<(ElementType, Module)>> {
    let listed = include_str!("ops.txt").lines().filter(|line| !line.starts_with("//")).map(str::to_owned);
    let unary = UnaryOp::ALL.iter().map(|op| (op.name(), "(%m) : (!m)"));
    let binary = BinaryOp::ALL.iter().map(|op| (op.name(), "(%m, %n) : (!m, !m)"));
    let plain = unary.chain(binary).map(|(name, operands)| {
        let result = match name {
            "stablehlo.abs" | "stablehlo.real" | "stablehlo.imag" => "tensor<2x2xPART>",
            "stablehlo.is_finite" => "tensor<2x2xi1>",
            "stablehlo.complex" => "tensor<2x2xcomplex<ELEMENT>>",
            _ => "!m",
        };
        format!("%r = \"{name}\"{operands} -> {result}")
    });
    let row = |line: String| {
        let call = line[line.find("%r").unwrap()..].split_once("= ").unwrap().1.trim_start_matches('"');
        let name = call.split([' ', '"', '(']).next().unwrap().trim_start_matches("stablehlo.").to_owned();
        let elements = ElementType::ALL.iter().filter(|&&element| element != ElementType::Token);
        let valid: Vec<_> = elements.filter_map(|&element| Some((element, example(&line, element).ok()?))).collect();
        assert!(!valid.is_empty(), "{:?}", example(&line, ElementType::F32).err());
        (name, valid)
    };
    listed.chain(plain).map(row).collect()
}

/// A program that returns the results of the line's last op.
fn example(line: &str, element: ElementType) -> Result<Module> {
    let region =
        |op: &str, result: &str| format!("{{ ^bb0(%a: !s, %b: !s): %o = {op} stablehlo.return %o : {result} }}");
    let comparison =
        |direction| region(&format!("stablehlo.compare {direction}, %a, %b : (!s, !s) -> tensor<i1>"), "tensor<i1>");
    let text = FRAME
        .replace("EXAMPLE", line)
        .replace("!add", &region("stablehlo.add %a, %b : !s", "!s"))
        .replace("!differ", &comparison("NE"))
        .replace("!less", &comparison("LT"))
        .replace("!groups", "replica_groups = dense<0> : tensor<1x1xi64>")
        .replace("ELEMENT", element.name())
        .replace("PART", element.real().name());
    let mut module = read(text.as_bytes(), None)?;
    let main = &mut module.functions[0];
    main.body.results = main.body.ops.last().unwrap().results.clone();
    main.result_attributes = vec![Default::default(); main.body.results.len()];
    Ok(module)
}

fn arguments(element: ElementType) -> Result<Vec<Literal>> {
    let builder = Builder::new("arguments");
    let arrays = ARGUMENTS.map(|(values, rank)| builder.constant(values, vec![2; rank]).convert(element));
    evaluate(&builder.finish(&[&arrays[..], &[builder.scalar(1)]].concat())?, "main", &[])
}

/// Runs the examples as one program, because compiling can be slow.
fn run_together(runner: &Runner, examples: &[(ElementType, Module)]) -> Result<()> {
    let (builder, mut all, mut results) = (Builder::new("together"), Vec::new(), Vec::new());
    for (element, module) in examples {
        let arguments = arguments(*element)?;
        let declare = |argument: &Literal| builder.parameter(argument.shape().element(), argument.shape().dims());
        results.extend(builder.call(module, &arguments.iter().map(declare).collect::<Vec<Tensor>>()));
        all.extend(arguments);
    }
    let module = builder.finish(&results)?;
    let is_transfer = |op: &Op| ["send", "recv", "feed"].iter().any(|name| op.kind.name().ends_with(name));
    if examples[0].1.functions[0].body.ops.iter().any(is_transfer) {
        return runner.run_with_a_host(&module, &all);
    }
    let actual = runner.run(&module, &all)?;
    // Ops that the evaluator lacks, or that are random, need only run.
    if module.to_string().contains(CustomCall::FRESH_SEED) {
        return Ok(());
    }
    evaluate(&module, "main", &all).unwrap_or_default().iter().zip(&actual).try_for_each(|(expected, actual)| {
        let is_narrow = expected.shape().element().bits() < 32;
        let check =
            if is_narrow { Check::Close { min_ulps: 0, max_ulps: 3 } } else { Check::AlmostEqual { tolerance: 1e-4 } };
        selfcheck::compare(check, actual, expected)
    })
}

fn support(runner: &Runner, examples: &[(ElementType, Module)]) -> Result<String> {
    let runs = |examples| match run_together(runner, examples) {
        Err(error) if error.code() == ErrorCode::Unimplemented => Ok(false),
        outcome => outcome.map(|()| true),
    };
    if runs(examples)? {
        return Ok("yes".to_owned());
    }
    let mut missing = Vec::new();
    for example in examples.chunks(1) {
        missing.extend((!runs(example)?).then_some(example[0].0));
    }
    Ok(if missing.len() == examples.len() { "no".to_owned() } else { format!("not {}", describe(&missing)) })
}

/// Names whole kinds where it can.
fn describe(elements: &[ElementType]) -> String {
    use ElementKind::*;
    if elements.len() == ElementType::ALL.len() - 1 {
        return "all".to_owned();
    }
    let kinds =
        [(Boolean, "boolean"), (Signed, "signed"), (Unsigned, "unsigned"), (Float, "float"), (Complex, "complex")];
    let names = kinds.into_iter().flat_map(|(kind, name)| {
        let all = ElementType::ALL.iter().filter(|element| element.kind() == kind);
        let present: Vec<&str> =
            all.clone().filter(|element| elements.contains(element)).map(|element| element.name()).collect();
        if present.len() == all.count() { vec![name] } else { present }
    });
    names.collect::<Vec<_>>().join(", ").replace("signed, unsigned", "integer")
}

/// `column` is 0 for the CPU and 1 for CUDA.
pub fn is_current(runner: &Runner, column: usize) -> Result<Completion, Failed> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/ops.md");
    let page = std::fs::read_to_string(&path)?;
    let (introduction, old) = page.split_once(HEADER).ok_or("docs/ops.md has no table")?;
    let (mut table, mut faults) = (String::new(), Vec::new());
    for (name, examples) in examples() {
        let start = format!("| `{name}` | ");
        let known: Vec<&str> =
            old.lines().find(|row| row.starts_with(&start)).unwrap_or_default().split('|').map(str::trim).collect();
        let mut cells = [3, 4].map(|index| known.get(index).copied().unwrap_or("not tried").to_owned());
        match support(runner, &examples) {
            Ok(cell) => cells[column] = cell,
            Err(error) => faults.push(format!("{name}: {error}")),
        }
        let valid: Vec<ElementType> = examples.iter().map(|(element, _)| *element).collect();
        table += &format!("{start}{} | {} |\n", describe(&valid), cells.join(" | "));
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, [introduction, HEADER, &table].concat())?;
    } else if table != old {
        faults.push("docs/ops.md is out of date; run this test with UPDATE_DOCS=1".to_owned());
        faults.extend(table.lines().filter(|row| !old.contains(row)).map(str::to_owned));
    }
    if faults.is_empty() { Ok(Completion::Completed) } else { Err(Failed::from(faults.join("\n"))) }
}
