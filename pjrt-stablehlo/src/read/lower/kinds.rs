//! Which [`OpKind`] a name and its attributes stand for.

use pjrt_core::{ElementKind, Result};

use super::fields::{Fields, missing};
use super::open_attributes::{canonical, without_shardings};
use super::{Draft, Lowering, dimensions};
use crate::fault::{ensure, invalid};
use crate::ir::{
    Attribute, Attributes, BinaryOp, Check, CustomCall, Direction, FftKind, OpKind, RngAlgorithm, Transposition,
    UnaryOp,
};

impl Lowering<'_> {
    pub(super) fn kind(&mut self, op: &mut Draft) -> Result<OpKind> {
        let fields = Fields(&op.attributes);
        let kind = match (op.dialect, op.name) {
            ("stablehlo" | "chlo" | "arith" | "sdy", "constant") => Some(OpKind::Constant(fields.literal("value")?)),
            ("stablehlo", "custom_call") => Some(custom_call(op)?),
            ("stablehlo", "composite") => Some(composite(op)?),
            ("stablehlo", "rng") => Some(self.rng(op)?),
            ("stablehlo", _) => match self.specified(op)? {
                None => self.made_static(op).transpose().or_else(|| self.legacy(op).transpose()).transpose()?,
                kind => kind,
            },
            ("func", "call") => Some(OpKind::Call { callee: fields.symbol("callee")? }),
            ("sdy", _) => self.shardy(op)?,
            ("chlo", _) => self.chlo(op)?,
            ("check", _) => self.check(op)?,
            _ => None,
        };
        kind.map_or_else(|| Self::other(op), Ok)
    }

    /// The ops that the IR holds as the specification has them.
    pub(super) fn specified(&self, op: &Draft) -> Result<Option<OpKind>> {
        let fields = Fields(&op.attributes);
        let batch_norm = || -> Result<(f32, usize)> {
            let epsilon = fields.optional_float("epsilon")?.ok_or_else(|| missing("epsilon"))?;
            Ok((epsilon as f32, fields.size("feature_index")?))
        };
        let bits = |name| u32::try_from(fields.size(name)?).map_err(|_| invalid!("`{name}` is too large"));
        let required_flag = |name| fields.optional_flag(name)?.ok_or_else(|| missing(name));
        Ok(Some(match op.name {
            "broadcast_in_dim" => OpKind::BroadcastInDim { dimensions: fields.sizes("broadcast_dimensions")? },
            "reshape" => OpKind::Reshape,
            "convert" => OpKind::Convert,
            "select" => OpKind::Select,
            "compare" => self.compare(op)?,
            "clamp" => OpKind::Clamp,
            "fma" => OpKind::Fma,
            "bitcast_convert" => OpKind::BitcastConvert,
            "reduce_precision" => {
                OpKind::ReducePrecision { exponent_bits: bits("exponent_bits")?, mantissa_bits: bits("mantissa_bits")? }
            }
            "map" => {
                let all = 0..self.operand(op, 0)?.rank();
                ensure!(
                    fields.sizes("dimensions")?.into_iter().eq(all),
                    "`dimensions` must list all dimensions in order"
                );
                OpKind::Map
            }
            "iota" => OpKind::Iota { dimension: fields.size("iota_dimension")? },
            "transpose" => OpKind::Transpose { permutation: fields.sizes("permutation")? },
            "reverse" => OpKind::Reverse { dimensions: fields.sizes("dimensions")? },
            "slice" => OpKind::Slice {
                start: fields.sizes("start_indices")?,
                limit: fields.sizes("limit_indices")?,
                strides: fields.sizes("strides")?,
            },
            "concatenate" => OpKind::Concatenate { dimension: fields.size("dimension")? },
            "pad" => OpKind::Pad {
                low: fields.integers("edge_padding_low")?,
                high: fields.integers("edge_padding_high")?,
                interior: fields.sizes("interior_padding")?,
            },
            "dynamic_slice" => {
                let (sizes, result) = (fields.sizes("slice_sizes")?, self.result(op)?);
                ensure!(sizes == result.dims(), "the slice sizes are {sizes:?}, but the result is {result}");
                OpKind::DynamicSlice
            }
            "dynamic_update_slice" => OpKind::DynamicUpdateSlice,
            "gather" => dimensions::gather(fields, fields.sizes("slice_sizes")?)?,
            "scatter" => dimensions::scatter(fields)?,
            "get_dimension_size" => OpKind::GetDimensionSize { dimension: fields.size("dimension")? },
            "reduce" => OpKind::Reduce { dimensions: fields.sizes("dimensions")? },
            "reduce_window" => OpKind::ReduceWindow { window: dimensions::reduction_window(fields)? },
            "select_and_scatter" => OpKind::SelectAndScatter { window: dimensions::reduction_window(fields)? },
            "sort" => {
                let dimension = fields.optional_integer("dimension")?.unwrap_or(-1);
                let from_end = if dimension < 0 { self.operand(op, 0)?.rank() as i64 } else { 0 };
                let dimension =
                    usize::try_from(dimension + from_end).map_err(|_| invalid!("there is no dimension {dimension}"))?;
                OpKind::Sort { dimension, is_stable: fields.flag("is_stable")? }
            }
            "dot_general" => dimensions::dot_general(fields)?,
            "convolution" => dimensions::convolution(fields, self.operand(op, 1)?, dimensions::padding(fields)?)?,
            "fft" => OpKind::Fft {
                kind: fields.case("fft_type", FftKind::ALL, FftKind::name)?,
                lengths: fields.sizes("fft_length")?,
            },
            "cholesky" => OpKind::Cholesky { lower: fields.flag("lower")? },
            "triangular_solve" => OpKind::TriangularSolve {
                left_side: required_flag("left_side")?,
                lower: required_flag("lower")?,
                unit_diagonal: required_flag("unit_diagonal")?,
                transpose_a: fields.case("transpose_a", Transposition::ALL, Transposition::name)?,
            },
            "batch_norm_inference" => {
                batch_norm().map(|(epsilon, feature_index)| OpKind::BatchNormInference { epsilon, feature_index })?
            }
            "batch_norm_training" => {
                batch_norm().map(|(epsilon, feature_index)| OpKind::BatchNormTraining { epsilon, feature_index })?
            }
            "batch_norm_grad" => {
                batch_norm().map(|(epsilon, feature_index)| OpKind::BatchNormGrad { epsilon, feature_index })?
            }
            "rng_bit_generator" => OpKind::RngBitGenerator {
                algorithm: fields.case("rng_algorithm", RngAlgorithm::ALL, RngAlgorithm::name)?,
            },
            "while" => OpKind::While,
            "if" => OpKind::If,
            "case" => OpKind::Case,
            "optimization_barrier" => OpKind::OptimizationBarrier,
            "tuple" => OpKind::Tuple,
            "get_tuple_element" => OpKind::GetTupleElement { index: fields.size("index")? },
            "after_all" | "create_token" => OpKind::AfterAll,
            "replica_id" => OpKind::ReplicaId,
            "partition_id" => OpKind::PartitionId,
            _ => match elementwise(op.dialect, op.name) {
                Some(kind) => kind,
                None => return self.communication(op),
            },
        }))
    }

    pub(super) fn compare(&self, op: &Draft) -> Result<OpKind> {
        let fields = Fields(&op.attributes);
        let direction = fields.case("comparison_direction", Direction::ALL, Direction::name)?;
        let order = match fields.0.get("compare_type") {
            Some(_) => {
                fields.case("compare_type", &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"], |case| case)?
            }
            None => "NOTYPE",
        };
        let lhs = self.operand(op, 0)?;
        // StableHLO's own tests compare floats as SIGNED, so only a type that would change the answer is refused.
        let contradicts = matches!(
            (lhs.element().kind(), order),
            (ElementKind::Signed, "UNSIGNED" | "FLOAT") | (ElementKind::Unsigned, "SIGNED" | "FLOAT")
        );
        ensure!(!contradicts, "{lhs} cannot be compared as {order}");
        Ok(OpKind::Compare { direction, total_order: order == "TOTALORDER" })
    }

    fn check(&mut self, op: &mut Draft) -> Result<Option<OpKind>> {
        let fields = Fields(&op.attributes);
        let without_constant = op.name.strip_suffix("_const");
        let Some(check) = check_named(without_constant.unwrap_or(op.name), fields, 1e-4, 1)? else { return Ok(None) };
        if without_constant.is_some() {
            let expected = self.emit_constant(op, fields.literal("value")?);
            op.operands.push(expected);
        }
        Ok(Some(OpKind::Check(check)))
    }

    fn other(op: &mut Draft) -> Result<OpKind> {
        let is_word = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$-".contains(&byte));
        let has_dialect = !op.dialect.is_empty() && !op.dialect.contains('.');
        ensure!(has_dialect && is_word(op.dialect) && is_word(op.name), "this is not the name of an op");
        let attributes = canonical(op.dialect, std::mem::take(&mut op.attributes));
        Ok(OpKind::Other { name: format!("{}.{}", op.dialect, op.name), attributes })
    }
}

pub(super) fn elementwise(dialect: &str, op: &str) -> Option<OpKind> {
    let length = dialect.len() + 1 + op.len();
    let is_named = |name: &str| name.len() == length && name.ends_with(op) && name.starts_with(dialect);
    let binary = BinaryOp::ALL.iter().find(|binary| is_named(binary.name())).map(|&binary| OpKind::Binary(binary));
    binary.or_else(|| UnaryOp::ALL.iter().find(|unary| is_named(unary.name())).map(|&unary| OpKind::Unary(unary)))
}

/// `tolerance` and `max_ulps` are the defaults, which differ between the ops and the custom calls.
fn check_named(name: &str, fields: Fields, tolerance: f64, max_ulps: i64) -> Result<Option<Check>> {
    // These are unsigned, so the largest arrive as negative numbers.
    let ulps = |name, default| fields.optional_integer(name).map(|given| given.unwrap_or(default) as u64);
    Ok(Some(match name {
        "expect_eq" => Check::Equal,
        "expect_almost_eq" => {
            Check::AlmostEqual { tolerance: fields.optional_float("tolerance")?.unwrap_or(tolerance) }
        }
        "expect_close" => {
            Check::Close { min_ulps: ulps("min_ulp_difference", 0)?, max_ulps: ulps("max_ulp_difference", max_ulps)? }
        }
        _ => return Ok(None),
    }))
}

fn custom_call(op: &mut Draft) -> Result<OpKind> {
    let fields = Fields(&op.attributes);
    let target = fields.text("call_target_name")?.to_owned();
    if let Some(name) = target.strip_prefix("check.")
        && let Some(check) = check_named(name, fields, 1e-3, 3)?
    {
        return Ok(OpKind::Check(check));
    }
    let (has_side_effect, called_computations) =
        (fields.flag("has_side_effect")?, fields.symbols("called_computations")?);
    let mut attributes = std::mem::take(&mut op.attributes);
    attributes
        .0
        .retain(|(name, _)| !["call_target_name", "has_side_effect", "called_computations"].contains(&name.as_str()));
    let attributes = canonical(op.dialect, attributes);
    Ok(OpKind::CustomCall(Box::new(CustomCall { target, has_side_effect, called_computations, attributes })))
}

fn composite(op: &mut Draft) -> Result<OpKind> {
    let fields = Fields(&op.attributes);
    let (name, decomposition) = (fields.text("name")?.to_owned(), fields.symbol("decomposition")?);
    ensure!(name.contains('.'), "the name `{name}` must have a namespace, as in `my.{name}`");
    let attributes = match op.attributes.take("composite_attributes") {
        Some(Attribute::Dictionary(attributes)) => without_shardings(attributes),
        Some(_) => return Err(invalid!("`composite_attributes` must be a dictionary")),
        None => Attributes::default(),
    };
    // The decomposition alone gives the meaning.
    op.regions.clear();
    Ok(OpKind::Composite { name, decomposition, attributes })
}
