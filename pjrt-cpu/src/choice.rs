//! Which of the three engines runs a fused kernel. They are asked in this order:
//!
//! | Engine | Takes |
//! |---|---|
//! | [`scalar_jit`] | Tiny kernels that run often, together with the loops and branches around them |
//! | [`vector_jit`] | Other kernels on x86-64 with AVX2, unless tiles transpose, copy or add narrow integers faster |
//! | [`tiles`] | Any kernel |

use std::sync::Arc;

use pjrt_compiler::plan::{ExprKind, Kernel, Step};
use pjrt_core::Result;

use crate::compiler::Compiler;
use crate::leaf::Leaf;
use crate::settings::Settings;
use crate::vector_jit::Layout;
use crate::{axis_order, scalar_jit, tiles, vector_jit};

/// Steps that run fewer times in a launch do not repay the milliseconds that Cranelift takes.
const HOT_RUNS: f64 = 16.0;
/// The cycles that the tile engine takes to start on a kernel.
const TILE_START: f64 = 300.0;
/// Generated code copies a row of this many wide elements in the time that tiles take to start on it.
const SHORT_ROW: usize = 64;

/// How many of the first `steps`, which are expected to run `runs` times in a launch, become one scalar function.
pub fn scalar_jit_steps(steps: &[Step], runs: f64, settings: &Settings) -> usize {
    if !settings.scalar_jit {
        0
    } else if runs >= HOT_RUNS {
        scalar_jit::tiny_prefix(steps, settings.vector_jit)
    } else if runs * steps[0].action.expected_trips() >= HOT_RUNS {
        // The first step is a loop, and only what is inside it runs often.
        scalar_jit::tiny_prefix(&steps[..1], settings.vector_jit)
    } else {
        0
    }
}

/// Compiles a kernel that is not part of a scalar function.
pub fn kernel(kernel: &Kernel, compiler: &mut Compiler) -> Result<Box<dyn Leaf>> {
    let reordered = axis_order::improved(kernel);
    let kernel = reordered.as_ref().unwrap_or(kernel);
    if compiler.settings.vector_jit
        && let Some((form, layout)) = vector_jit::choose(kernel, compiler.settings.isa)
        && !(compiler.settings.tiles && tiles_are_faster(kernel, &layout))
    {
        return Ok(Box::new(vector_jit::compile(&form, layout, compiler)?));
    }
    Ok(Box::new(tiles::compile(kernel, compiler)?))
}

/// Compiles a kernel that a step runs inside its tasks, on a table of addresses of its own. Equal kernels share their code.
pub fn kernel_within_task(own: Kernel, compiler: &mut Compiler) -> Result<Arc<dyn Leaf>> {
    if let Some(known) = compiler.task_kernels.get(&own) {
        return Ok(known.clone());
    }
    let settings = compiler.settings.for_one_thread();
    let mut serial = Compiler::new(compiler.plan, &settings, compiler.compile_steps);
    std::mem::swap(&mut serial.code, &mut compiler.code);
    let leaf = kernel(&own, &mut serial);
    compiler.code = serial.code;
    let leaf: Arc<dyn Leaf> = leaf?.into();
    compiler.task_kernels.insert(own, leaf.clone());
    Ok(leaf)
}

/// Tiles can win in two ways only: they transpose in blocks, and they take narrow elements many at a time.
fn tiles_are_faster(kernel: &Kernel, layout: &Layout) -> bool {
    let narrowed = if layout.cycles > TILE_START { tiles::narrowed(kernel) } else { None };
    let only_copies = kernel.exprs.iter().all(|expr| matches!(expr.kind, ExprKind::Load(_) | ExprKind::Constant(_)));
    let has_short_rows = kernel.extents.last().is_some_and(|&length| length <= SHORT_ROW)
        && kernel.exprs.iter().all(|expr| expr.scalar.bytes() >= 4);
    let may_win =
        layout.transposes || narrowed.is_some() || only_copies && !has_short_rows && layout.cycles > TILE_START;
    may_win && tiles::cycles(narrowed.as_ref().unwrap_or(kernel)) + TILE_START <= layout.cycles
}
