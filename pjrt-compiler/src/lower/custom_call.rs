//! The custom calls that JAX emits. The verifier knows nothing of them, so their signatures are checked here.

use pjrt_core::{ElementType, Error, Result, Shape};
use pjrt_stablehlo::ir::{Attribute, CustomCall, UnaryOp};

use super::frame::Frame;
use super::tensor::{self, Tensor};
use super::{elementwise, linalg, random, registered, sort, sparse};
use crate::linalg_target::LinalgTarget;

fn expect(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid_argument(format!("expected {what}"))) }
}

/// The element-wise function behind one of jaxlib's kernels, or behind an op of XLA's that StableHLO lacks. XLA writes
/// such an op as a custom call when it converts HLO, as it does for torch_xla.
pub fn elementwise_function(target: &str) -> Option<UnaryOp> {
    match target {
        "cpu_lgamma_ffi" | "cu_lgamma_ffi" => Some(UnaryOp::Lgamma),
        "cpu_digamma_ffi" | "cu_digamma_ffi" => Some(UnaryOp::Digamma),
        "mhlo.erf" => Some(UnaryOp::Erf),
        "mhlo.tan" => Some(UnaryOp::Tan),
        _ => None,
    }
}

impl<'g> Frame<'g> {
    pub(super) fn custom_call(
        &self,
        op: &pjrt_stablehlo::ir::Op,
        call: &CustomCall,
        operands: &[Tensor<'g>],
        shapes: &[&Shape],
        results: &[&Shape],
    ) -> Result<Vec<Tensor<'g>>> {
        if let Some(function) = elementwise_function(&call.target) {
            return float_function(function, operands, shapes, results).map_err(|error| error.context(&call.target));
        }
        match call.target.as_str() {
            _ if call.is_annotation() => {
                expect(shapes == results, "results of the operands' types").map(|()| operands.to_vec())
            }
            "dce_sink" => expect(results.is_empty(), "no results").map(|()| Vec::new()),
            "shape_assertion" => shape_assertion(call, operands, results),
            CustomCall::FRESH_SEED => {
                let fits = operands.is_empty() && results == [&Shape::new(ElementType::U64, [2])?];
                expect(fits, "no operands, and one result of 2xui64").map(|()| vec![random::fresh_seed(self.graph)])
            }
            "cpu_csr_sparse_dense_ffi" => sparse::matmul(call, operands, shapes, results).map(|product| vec![product]),
            "mhlo.topk" => top_k(call, operands, shapes, results),
            "ApproxTopK" => self.top_k_by(call, operands, shapes, results),
            _ => {
                let call = registered::Call { function: self.function, op, call, rules: self.functions.rules };
                match LinalgTarget::parse(&call.call.target) {
                    Some(target) => call
                        .aliases(&call.shapes(&op.operands), &call.shapes(&op.results))
                        .and_then(|_| linalg::custom_call(target, call.call, operands, shapes, results)),
                    None => call.lower(self.graph, operands),
                }
            }
        }
        .map_err(|error| error.context(&call.target))
    }

    /// The exact answer, which meets any target for recall. The operands are arrays and then their initial values.
    fn top_k_by(
        &self,
        call: &CustomCall,
        operands: &[Tensor<'g>],
        shapes: &[&Shape],
        results: &[&Shape],
    ) -> Result<Vec<Tensor<'g>>> {
        let setting = |name| match call.attributes.get(name) {
            Some(Attribute::Dictionary(settings)) => settings.get("reduction_dim"),
            _ => None,
        };
        let dimension = setting("mhlo.backend_config").or(setting("backend_config")).and_then(Attribute::as_integer);
        let dimension = dimension.map_or(usize::MAX, |dimension| dimension as usize);
        expect(!results.is_empty() && shapes.len() == 2 * results.len(), "an array and an initial value per result")?;
        expect(dimension < shapes[0].rank().min(results[0].rank()), "a `reduction_dim` that the arrays have")?;
        let (mut kept, length) = (shapes[0].dims().to_vec(), shapes[0].dims()[dimension]);
        kept[dimension] = results[0].dims()[dimension].min(length);
        let fits = |(shape, result): (&&Shape, &&Shape)| {
            shape.dims() == shapes[0].dims() && result.dims() == kept && shape.element() == result.element()
        };
        expect(shapes.iter().zip(results).all(fits), "arrays of one shape, and results that are parts of them")?;

        let comparator = call.called_computations.first().and_then(|name| self.functions.get(name.as_str()));
        let scalars = |function: &pjrt_stablehlo::ir::Function, values: &[_]| -> Option<Vec<ElementType>> {
            values
                .iter()
                .map(|&value| function.type_of(value).shape().filter(|s| s.rank() == 0).map(Shape::element))
                .collect()
        };
        let pairs: Vec<_> = results.iter().flat_map(|result| [result.element(); 2]).collect();
        let compares = comparator.is_some_and(|function| {
            scalars(function, &function.body.parameters) == Some(pairs)
                && scalars(function, &function.body.results) == Some(vec![ElementType::Pred])
        });
        expect(compares, "a comparator of two scalars per array")?;
        let inputs = &operands[..results.len()];
        let may_be_plain = comparator.is_some_and(|function| !self.has_nested_regions(&function.body));
        sort::first(inputs, dimension, kept[dimension], may_be_plain, |pairs| {
            Ok(tensor::parts(&self.call(&call.called_computations[0], pairs)?)[0])
        })
    }
}

fn text<'a>(call: &'a CustomCall, name: &str) -> std::borrow::Cow<'a, str> {
    match call.attributes.get(name) {
        Some(Attribute::String(bytes)) => String::from_utf8_lossy(bytes),
        _ => "".into(),
    }
}

fn float_function<'g>(
    op: UnaryOp,
    operands: &[Tensor<'g>],
    shapes: &[&Shape],
    results: &[&Shape],
) -> Result<Vec<Tensor<'g>>> {
    let fits = shapes == results && matches!(shapes, [only] if only.element().is_float());
    expect(fits, "one operand of floats, and a result of its type")?;
    Ok(vec![elementwise::unary(op, operands[0])?])
}

/// XLA's `topk`, as it is written when HLO is converted.
fn top_k<'g>(
    call: &CustomCall,
    operands: &[Tensor<'g>],
    shapes: &[&Shape],
    results: &[&Shape],
) -> Result<Vec<Tensor<'g>>> {
    let Some(Attribute::Dictionary(settings)) = call.attributes.get("mhlo.attributes") else {
        return Err(Error::invalid_argument("expected a dictionary `mhlo.attributes`"));
    };
    if !matches!(settings.get("largest"), None | Some(Attribute::Bool(true))) {
        return Err(Error::unimplemented("only `largest = true` is supported"));
    }
    expect(matches!(shapes, [input] if input.rank() > 0), "one operand that is no scalar")?;
    let mut kept = shapes[0].dims().to_vec();
    let last = kept.len() - 1;
    let k = settings.get("k").and_then(Attribute::as_integer).and_then(|k| usize::try_from(k).ok());
    let k = k.unwrap_or(usize::MAX);
    expect(k <= kept[last], "a `k` from 0 to the length of the last dimension")?;
    kept[last] = k;
    let fits = results == [&Shape::new(shapes[0].element(), &kept)?, &Shape::new(ElementType::S32, &kept)?];
    expect(fits, "the `k` largest elements and their positions as results")?;
    sort::top_k(operands[0], k)
}

/// Shapes are known when compiling, so an assertion about them is too.
fn shape_assertion<'g>(call: &CustomCall, operands: &[Tensor<'g>], results: &[&Shape]) -> Result<Vec<Tensor<'g>>> {
    let condition = operands.first().filter(|first| first.element == ElementType::Pred && results.is_empty());
    expect(condition.is_some(), "a boolean operand and no results")?;
    match operands[0].re.as_splat() {
        Some(0) => {
            let known = operands[1..].iter().enumerate();
            let known = known.filter_map(|(i, x)| Some((i, x.re.scalar().integer(x.re.as_splat()?))));
            let fill =
                |message: String, (i, value): (usize, i128)| message.replace(&format!("{{{i}}}"), &value.to_string());
            Err(Error::invalid_argument(known.fold(text(call, "error_message").into_owned(), fill)))
        }
        Some(_) => Ok(Vec::new()),
        None => Err(Error::unimplemented("its condition is known only at run time")),
    }
}
