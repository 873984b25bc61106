//! The functions of a module, and the limit on what inlining them again and again may add.
//!
//! The verifier's limit on ops cannot serve: one op may become thousands of nodes, so a few lines within it could
//! still take gigabytes. This limit grows with the program as written, which a real model never outgrows by much.

use std::cell::Cell;

use pjrt_core::{Error, Result};
use pjrt_stablehlo::ir::{Function, Module, Op, OpKind, Region};
use rustc_hash::FxHashMap;

use crate::graph::Builder;

/// These count as [`Builder::work`] does.
const LEAST_ALLOWANCE: usize = 300_000;
const ALLOWANCE_PER_OP: usize = 4_000;
const MOST_ALLOWANCE: usize = 20_000_000;

/// How much the calls of a function after its first may add to the graph.
#[derive(Clone, Copy)]
pub struct Allowance {
    work: usize,
    /// Whether the calls were inlined beforehand, so that everything counts.
    covers_all: bool,
}

impl Allowance {
    pub fn of(module: &Module) -> Self {
        fn ops(region: &Region) -> usize {
            region.ops.iter().map(|op| 1 + op.regions.iter().map(ops).sum::<usize>()).sum()
        }
        let written: usize = module.functions.iter().map(|function| ops(&function.body)).sum();
        let work = written.saturating_mul(ALLOWANCE_PER_OP).saturating_add(LEAST_ALLOWANCE);
        Self { work: work.min(MOST_ALLOWANCE), covers_all: false }
    }

    /// For what the partitioner makes of `module`.
    pub fn after_partitioning(self, module: &Module) -> Self {
        Self { covers_all: module.functions.len() > 1, ..self }
    }

    /// The partitioner inlines every call before anything is lowered, so its share is counted beforehand.
    pub fn check_before_partitioning(self, module: &Module) -> Result<()> {
        let bodies =
            module.functions.iter().map(|function| (function.name.as_str(), (&function.body, Cell::new(None))));
        module.entry().map_or(Ok(()), |entry| self.least_work(&entry.body, &bodies.collect()).map(drop))
    }

    fn least_work(self, region: &Region, bodies: &FxHashMap<&str, (&Region, Cell<Option<usize>>)>) -> Result<usize> {
        region.ops.iter().try_fold(0, |mut work, op| {
            if let OpKind::Call { callee } | OpKind::Composite { decomposition: callee, .. } = &op.kind
                && let Some((body, known)) = bodies.get(callee.as_str())
            {
                let inlined = known.get().map_or_else(|| self.least_work(body, bodies), Ok)?;
                known.set(Some(inlined));
                work += inlined;
            }
            for inner in &op.regions {
                work += self.least_work(inner, bodies)?;
            }
            // The op and one node.
            work += 2;
            if work > self.work { Err(self.exceeded(op)) } else { Ok(work) }
        })
    }

    fn exceeded(self, op: &Op) -> Error {
        let (place, limit) = (&op.location, self.work);
        Error::invalid_argument(format!(
            "{place}: inlining is over the limit of {limit} ops and primitives for a program of this size; \
             use a loop instead of repeated calls"
        ))
    }
}

pub struct Functions<'m> {
    /// Each with whether it has been inlined.
    by_name: FxHashMap<&'m str, (&'m Function, Cell<bool>)>,
    allowance: Allowance,
    left: Cell<usize>,
    /// Within a repeated call, the graph's work at which nothing is left.
    ceiling: Cell<Option<usize>>,
}

impl<'m> Functions<'m> {
    pub fn new(module: &'m Module, allowance: Allowance) -> Self {
        let by_name = module.functions.iter().map(|function| (function.name.as_str(), (function, Cell::new(false))));
        let ceiling = Cell::new(allowance.covers_all.then_some(allowance.work));
        Self { by_name: by_name.collect(), allowance, left: Cell::new(allowance.work), ceiling }
    }

    pub fn get(&self, name: &str) -> Option<&'m Function> {
        self.by_name.get(name).map(|entry| entry.0)
    }

    /// Has `lower` add the function to `graph`, and charges for that unless it is the first time.
    pub fn inline<T>(&self, name: &str, graph: &Builder, lower: impl FnOnce(&'m Function) -> Result<T>) -> Result<T> {
        let (function, is_inlined) =
            self.by_name.get(name).ok_or_else(|| Error::invalid_argument(format!("@{name} is not defined")))?;
        if !is_inlined.replace(true) || self.ceiling.get().is_some() {
            return lower(function);
        }
        let ceiling = graph.work() + self.left.get();
        self.ceiling.set(Some(ceiling));
        let lowered = lower(function);
        self.ceiling.set(None);
        self.left.set(ceiling.saturating_sub(graph.work()));
        lowered
    }

    /// Fails if `op`, which has just been lowered, has used up the allowance.
    pub fn check(&self, graph: &Builder, op: &Op) -> Result<()> {
        match self.ceiling.get() {
            Some(ceiling) if graph.work() > ceiling => Err(self.allowance.exceeded(op)),
            _ => Ok(()),
        }
    }
}
