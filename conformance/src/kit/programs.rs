//! The cases' programs, as StableHLO text that any PJRT runtime accepts. Most work on vectors of [`LEN`] `i32`.

use super::LEN;

/// A module whose `main` takes vectors `%a0`, `%a1` and so on with these attributes, and returns the named vectors.
/// In `body`, `VECTOR` stands for their type.
pub fn module(name: &str, attributes: &[&str], body: &str, results: &[&str]) -> String {
    let parameter = |(index, attribute): (usize, &&str)| match *attribute {
        "" => format!("%a{index}: VECTOR"),
        attribute => format!("%a{index}: VECTOR {{{attribute}}}"),
    };
    let parameters: Vec<_> = attributes.iter().enumerate().map(parameter).collect();
    let types = vec!["VECTOR"; results.len()].join(", ");
    let operands = if results.is_empty() { String::new() } else { format!(" {} : {types}", results.join(", ")) };
    with_signature(name, &format!("({}) -> ({types})", parameters.join(", ")), &format!("{body}\n    return{operands}"))
}

pub fn with_signature(name: &str, signature: &str, body: &str) -> String {
    let text = format!("module @{name} {{\n  func.func public @main{signature} {{\n    {body}\n  }}\n}}\n");
    text.replace("VECTOR", &format!("tensor<{LEN}xi32>"))
}

pub const KEPT: &str = "";
pub const INTO_FIRST: &str = "tf.aliasing_output = 0 : i32";
pub const INTO_SECOND: &str = "tf.aliasing_output = 1 : i32";
pub const IN_PINNED_MEMORY: &str = r#"mhlo.memory_kind = "pinned_host""#;
pub const TOKEN: &str = "!stablehlo.token";
pub const SUM: &str = "%sum = stablehlo.add %a0, %a1 : VECTOR";

/// `a + b`.
pub fn add() -> String {
    module("add", &[KEPT, KEPT], SUM, &["%sum"])
}

/// `a + b`, written over `a`.
pub fn add_in_place() -> String {
    module("add_in_place", &[INTO_FIRST, KEPT], SUM, &["%sum"])
}

/// `(a + b, a)`, written over `a` and `b`.
pub fn step_in_place() -> String {
    module("step_in_place", &[INTO_FIRST, INTO_SECOND], SUM, &["%sum", "%a0"])
}

/// `(a + b, b)`, written over `a` and into new memory.
pub fn add_in_place_and_copy() -> String {
    module("add_in_place_and_copy", &[INTO_FIRST, KEPT], SUM, &["%sum", "%a1"])
}

/// `(a + b, a)`.
pub fn add_and_copy() -> String {
    module("add_and_copy", &[KEPT, KEPT], SUM, &["%sum", "%a0"])
}

/// Returns its arguments, which have these types.
pub fn identity(types: &[String]) -> String {
    let names: Vec<_> = (0..types.len()).map(|index| format!("%a{index}")).collect();
    let parameters: Vec<_> = names.iter().zip(types).map(|(name, of)| format!("{name}: {of}")).collect();
    let (parameters, types) = (parameters.join(", "), types.join(", "));
    with_signature(
        "identity",
        &format!("({parameters}) -> ({types})"),
        &format!("return {} : {types}", names.join(", ")),
    )
}

/// `a + b` plus the total of that, which takes a temporary.
pub fn add_total() -> String {
    let body = format!(
        "{SUM}
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %total = stablehlo.reduce(%sum init: %zero) applies stablehlo.add across dimensions = [0]
      : (VECTOR, tensor<i32>) -> tensor<i32>
    %totals = stablehlo.broadcast_in_dim %total, dims = [] : (tensor<i32>) -> VECTOR
    %out = stablehlo.add %sum, %totals : VECTOR"
    );
    module("add_total", &[KEPT, KEPT], &body, &["%out"])
}

pub fn expected_of_add_total(a: &[i32], b: &[i32]) -> Vec<i32> {
    let sum = super::sum(a, b);
    super::sum(&sum, &[sum.iter().copied().fold(0, i32::wrapping_add); LEN])
}

/// The right-hand side of an op that sums `a` over two replicas.
const SUM_OF_BOTH: &str = r#""stablehlo.all_reduce"(%a0) ({
    ^bb0(%x: tensor<i32>, %y: tensor<i32>):
      %z = stablehlo.add %x, %y : tensor<i32>
      stablehlo.return %z : tensor<i32>
    }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (VECTOR) -> VECTOR"#;

/// The sum of `a` over two replicas, written over `a`.
pub fn all_reduce_in_place() -> String {
    module("all_reduce_in_place", &[INTO_FIRST], &format!("%sum = {SUM_OF_BOTH}"), &["%sum"])
}

/// A faulty program, whose first replica leaves out the collective.
pub fn all_reduce_on_one_replica() -> String {
    let body = format!(
        "%id = stablehlo.replica_id : tensor<ui32>
    %is_second = stablehlo.convert %id : (tensor<ui32>) -> tensor<i1>
    %out = \"stablehlo.if\"(%is_second) ({{
      %sum = {SUM_OF_BOTH}
      stablehlo.return %sum : VECTOR
    }}, {{
      stablehlo.return %a0 : VECTOR
    }}) : (tensor<i1>) -> VECTOR"
    );
    module("all_reduce_on_one_replica", &[KEPT], &body, &["%out"])
}

/// Takes nothing, and returns a token.
pub fn new_token() -> String {
    let body = format!("%token = stablehlo.create_token : {TOKEN}\n    return %token : {TOKEN}");
    with_signature("new_token", &format!("() -> {TOKEN}"), &body)
}
