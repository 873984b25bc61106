//! The functions of a module, and the size that the program reaches as they are inlined and lowered.

use std::cell::Cell;

use pjrt_core::{Error, Result};
use pjrt_stablehlo::ir::{Function, Module, Op, OpKind, Region, Rules};
use pjrt_stablehlo::op_of_composite;
use pjrt_stablehlo::size::SizeCheck;
use rustc_hash::FxHashMap;

use crate::graph::Builder;

/// What fusion and memory planning may take for each op and each primitive, if every op becomes a kernel of its own.
const BYTES_PER_PRIMITIVE: usize = 1024;

pub struct Functions<'m> {
    pub rules: Rules,
    by_name: FxHashMap<&'m str, Callee<'m>>,
    size: SizeCheck,
    /// How many times the work on the function being lowered counts: once for each of its calls during the first of
    /// them, and then not at all. So calls that multiply are refused before they are inlined.
    weight: Cell<usize>,
    /// The graph's work at the last check.
    checked_work: Cell<usize>,
    /// The work if each call costs as much as the first call of its function.
    expected_work: Cell<usize>,
}

struct Callee<'m> {
    function: &'m Function,
    /// How often it is to be inlined, until that is done for the first time.
    uncounted_calls: Cell<usize>,
}

impl<'m> Functions<'m> {
    pub fn new(module: &'m Module, entry: &Function) -> Self {
        let callee =
            |function: &'m Function| (function.name.as_str(), Callee { function, uncounted_calls: Cell::new(0) });
        let functions = Self {
            rules: module.rules,
            by_name: module.functions.iter().map(callee).collect(),
            size: SizeCheck::of_primitives(module.rules, BYTES_PER_PRIMITIVE),
            weight: Cell::new(1),
            checked_work: Cell::new(0),
            expected_work: Cell::new(0),
        };
        functions.count_calls(entry, &entry.body);
        functions
    }

    /// Visits each op as often as it will be inlined, which the verifier has limited.
    fn count_calls(&self, function: &Function, region: &Region) {
        for op in &region.ops {
            let name = match &op.kind {
                OpKind::Call { callee } => Some(callee),
                OpKind::Composite { decomposition, .. } if op_of_composite(function, op).is_none() => {
                    Some(decomposition)
                }
                _ => None,
            };
            if let Some(callee) = name.and_then(|name| self.by_name.get(name.as_str())) {
                callee.uncounted_calls.set(callee.uncounted_calls.get() + 1);
                self.count_calls(callee.function, &callee.function.body);
            }
            for inner in &op.regions {
                self.count_calls(function, inner);
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&'m Function> {
        self.by_name.get(name).map(|callee| callee.function)
    }

    /// Has `lower` add the function to the graph.
    pub fn inline<T>(&self, name: &str, lower: impl FnOnce(&'m Function) -> Result<T>) -> Result<T> {
        let callee =
            self.by_name.get(name).ok_or_else(|| Error::invalid_argument(format!("@{name} is not defined")))?;
        let outer_weight = self.weight.replace(callee.uncounted_calls.take());
        let lowered = lower(callee.function);
        self.weight.set(outer_weight);
        lowered
    }

    /// Fails if the program is too large now that `op` has been lowered.
    pub fn check(&self, graph: &Builder, op: &Op) -> Result<()> {
        let work = graph.work();
        let added = work - self.checked_work.replace(work);
        self.expected_work.set(self.expected_work.get().saturating_add(added.saturating_mul(self.weight.get())));
        self.size.check(work.max(self.expected_work.get())).map_err(|error| error.context(&op.location))
    }
}
