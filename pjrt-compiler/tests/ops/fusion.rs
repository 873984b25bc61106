//! The kernels of a long chain must not grow faster than the chain.

use pjrt_compiler::plan::{Action, ExprKind, Kernel};

const LINKS: usize = 100;
const ROW: &str = "tensor<20000xf32>";

/// Chains `link`, which makes `%NEW` of `%OLD`, and returns the last `results` values.
fn kernels(link: &str, results: usize) -> Vec<Kernel> {
    let body: String =
        (0..LINKS).map(|i| link.replace("OLD", &format!("v{i}")).replace("NEW", &format!("v{}", i + 1))).collect();
    let values: Vec<_> = (0..results).map(|i| format!("%v{}", LINKS - i)).collect();
    let (values, types) = (values.join(", "), vec![ROW; results].join(", "));
    let text = format!(
        "func.func @main(%v0: {ROW}, %p: tensor<20000xi32>, %z: tensor<f32>) -> ({types}) {{ {body} return {values} : {types} }}"
    );
    let steps = crate::support::plan(&text).unwrap().steps;
    steps
        .into_iter()
        .filter_map(|step| if let Action::Kernel(kernel) = step.action { Some(kernel) } else { None })
        .collect()
}

#[test]
fn dependent_reductions_are_cut_into_several_kernels() {
    let link = format!(
        "%sNEW = stablehlo.reduce(%OLD init: %z) applies stablehlo.add across dimensions = [0] : ({ROW}, tensor<f32>) -> tensor<f32>
         %bNEW = stablehlo.broadcast_in_dim %sNEW, dims = [] : (tensor<f32>) -> {ROW}
         %NEW = stablehlo.divide %OLD, %bNEW : {ROW}\n"
    );
    let reductions =
        |kernel: &Kernel| kernel.exprs.iter().filter(|expr| matches!(expr.kind, ExprKind::Reduce(..))).count();
    let counts: Vec<usize> = kernels(&link, 1).iter().map(reductions).collect();
    assert!(counts.iter().sum::<usize>() == LINKS && counts.iter().all(|&count| count <= 8), "{counts:?}");
}

#[test]
fn a_stored_gather_is_loaded_and_not_repeated() {
    let link = format!(
        "%NEW = \"stablehlo.gather\"(%OLD, %p) <{{slice_sizes = array<i64: 1>, dimension_numbers = #stablehlo.gather<
           collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}}> : ({ROW}, tensor<20000xi32>) -> {ROW}\n"
    );
    assert_eq!(kernels(&link, LINKS).iter().map(|kernel| kernel.loads().count()).sum::<usize>(), 2 * LINKS);
}
