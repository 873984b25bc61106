//! What a profile or a trace says of a kernel.

use pjrt_core::{Cost, KernelDescription};
use rustc_hash::FxHashSet;

use super::Step;

/// Describes steps that run as one kernel. The names and sources include those of the steps inside their loops.
pub fn describe_kernel(name: String, steps: &[Step], cost: Cost) -> KernelDescription {
    let ops: Vec<String> = steps.iter().map(Step::fused_ops).filter(|ops| !ops.is_empty()).collect();
    let mut description = KernelDescription::new(name, ops.join("; "), cost);
    add_origins(steps, &mut description);
    for list in [&mut description.names, &mut description.sources] {
        // The last of equals is kept, so that the list ends with the op that makes the kernel's result.
        let mut seen = FxHashSet::default();
        list.reverse();
        list.retain(|item| seen.insert(item.clone()));
        list.reverse();
    }
    description
}

fn add_origins(steps: &[Step], description: &mut KernelDescription) {
    for step in steps {
        for block in step.action.blocks() {
            add_origins(block, description);
        }
        for origin in &step.origins {
            description.names.extend(origin.full_name());
            let location = &origin.location;
            if let Some(file) = location.file.as_ref().filter(|_| location.line > 0) {
                description.sources.push(format!("{file}:{}", location.line));
            }
        }
    }
}
