//! The windows of a [`BlockLoop`]. Each of its plans was verified when it was compiled, so it stays inside its own
//! arguments and results. Here those are shown to lie inside the step's arrays, for every block.

use pjrt_core::Shape;

use super::fault::{Checked, require};
use crate::plan::{BlockLoop, BlockOutput, Plan, Scalar, Window};

pub fn check(step: &BlockLoop) -> Checked {
    require!(!step.grid.is_empty() && !step.grid.contains(&0), Form, "its grid is empty");
    let last: Vec<usize> = step.grid.iter().map(|blocks| blocks - 1).collect();
    let mut last_whole = last.clone();
    if let Some(plan) = &step.last {
        require!(last[last.len() - 1] > 0, Form, "it has only short blocks");
        last_whole[last.len() - 1] -= 1;
        check_plan(step, plan, &last, step.columns)?;
    }
    check_plan(step, &step.whole, &last_whole, step.columns)?;
    if let Some(narrowing) = &step.narrowing {
        require!(narrowing.needed.array.scalar == Scalar::I32, Types, "its ranges of columns are not I32");
        check_window(&narrowing.needed, &last_whole, 0, 2 * Scalar::I32.bytes())?;
        for narrow in &narrowing.plans {
            require!((1..step.columns).contains(&narrow.columns), Form, "a narrow plan has {} columns", narrow.columns);
            check_plan(step, &narrow.plan, &last_whole, narrow.columns)?;
        }
    }
    for (number, output) in step.outputs.iter().enumerate() {
        check_output(step, number, output)?;
    }
    Ok(())
}

/// No stride is negative, so the block at `last` with the most skipped columns reaches furthest.
fn check_plan(step: &BlockLoop, plan: &Plan, last: &[usize], columns: usize) -> Checked {
    let skipped = step.columns - columns;
    let lists_match = plan.parameters.len() == step.inputs.len()
        && plan.results.len() == step.outputs.len() + usize::from(skipped > 0)
        && plan.results[step.outputs.len()..].iter().all(|flag| flag.device_bytes() == 1);
    require!(lists_match && plan.aliases.is_empty(), Form, "a block's arguments and results are not its windows");
    for (window, shape) in step.inputs.iter().zip(&plan.parameters) {
        check_window(window, last, skipped, shape.device_bytes())?;
    }
    for (BlockOutput { window, .. }, shape) in step.outputs.iter().zip(&plan.results) {
        let size = window.array.scalar.bytes();
        let mut bytes = shape.device_bytes();
        if window.column_stride != 0 {
            require!(bytes > 0 && bytes.is_multiple_of(columns * size), Form, "a block's result is not whole rows");
            bytes = bytes / columns * step.columns - skipped * size;
        }
        check_window(window, last, skipped, bytes)?;
    }
    Ok(())
}

fn check_window(window: &Window, position: &[usize], column: usize, bytes: usize) -> Checked {
    require!(window.strides.len() == position.len(), Form, "a window does not have one stride per axis");
    let end = window.start(position, column) * window.array.scalar.bytes() + bytes;
    require!(end <= window.array.bytes(), Range, "a block uses {end} bytes of {:?}", window.array);
    Ok(())
}

/// Blocks at different places in an output must fill it without overlapping, since they run at the same time.
fn check_output(step: &BlockLoop, number: usize, BlockOutput { window, is_sum }: &BlockOutput) -> Checked {
    let scalar = window.array.scalar;
    require!(!is_sum || matches!(scalar, Scalar::F32 | Scalar::F64), Types, "its blocks add up {scalar}");
    require!(window.column_stride <= usize::from(*is_sum), Form, "its blocks skip columns of output {number}");
    let elements = |plan: &Plan| Shape::device_bytes(&plan.results[number]) / scalar.bytes();
    let mut filled = elements(&step.whole);
    let mut last = step.last.as_deref().map(elements);
    for (&blocks, &stride) in step.grid.iter().zip(&window.strides).rev() {
        let last = last.take().unwrap_or(filled);
        if blocks > 1 && !(*is_sum && stride == 0) {
            require!(stride == filled, Aliasing, "its blocks do not lie side by side in output {number}");
            filled = (blocks - 1) * stride + last;
        }
    }
    let is_whole = window.offset == 0 && filled * scalar.bytes() == window.array.bytes();
    require!(is_whole, Initialisation, "its blocks do not fill output {number}");
    Ok(())
}
