//! The call graph: symbols, signatures, recursion, and the size and depth that inlining would give.

use pjrt_core::Result;
use rustc_hash::FxHashMap;

use crate::fault::{Fault, Located, ensure, invalid};
use crate::ir::{Commas, Function, Module, Op, OpKind, Region, Type, ValueId};
use crate::limits::{self, MAX_NESTING};
use crate::size::{ARRAYS_PER_OP, SizeCheck};

/// The size and depth of a region with all its calls inlined. A call counts as an op and as a level.
#[derive(Clone, Copy, Default)]
struct Extent {
    ops: usize,
    depth: usize,
}

#[derive(Clone, Copy)]
enum Progress {
    NotStarted,
    Started,
    Done(Extent),
}

struct Graph<'a> {
    module: &'a Module,
    positions: FxHashMap<&'a str, usize>,
    progress: Vec<Progress>,
    size: SizeCheck,
}

pub(super) fn check(module: &Module) -> Located<()> {
    let mut positions = FxHashMap::default();
    for (position, function) in module.functions.iter().enumerate() {
        if positions.insert(function.name.as_str(), position).is_some() {
            return Err(Fault::new(invalid!("@{} is defined twice", function.name), &function.location));
        }
    }
    let progress = vec![Progress::NotStarted; module.functions.len()];
    // Nothing is inlined here, so the ops that are counted take no memory.
    let mut graph = Graph { module, positions, progress, size: SizeCheck::of_ops(module.rules, 0) };
    (0..module.functions.len()).try_for_each(|position| graph.function(position, 0).map(drop))
}

impl Graph<'_> {
    /// Each function is walked once, and `level` bounds the recursion.
    fn function(&mut self, position: usize, level: usize) -> Located<Extent> {
        if let Progress::Done(extent) = self.progress[position] {
            return Ok(extent);
        }
        self.progress[position] = Progress::Started;
        let function = &self.module.functions[position];
        let extent = self.region(function, &function.body, level)?;
        self.progress[position] = Progress::Done(extent);
        Ok(extent)
    }

    fn region(&mut self, function: &Function, region: &Region, level: usize) -> Located<Extent> {
        let mut total = Extent::default();
        for op in &region.ops {
            let fault = |error| Fault::new(error, &op.location);
            let callees = callees(&op.kind);
            if level >= MAX_NESTING && callees.len() + op.regions.len() > 0 {
                return Err(fault(limits::too_deep()));
            }
            total.ops += weight(function, op);
            for inner in &op.regions {
                total.include(self.region(function, inner, level + 1)?);
            }
            for name in callees {
                let callee = self.resolve(function, op, name).map_err(|error| fault(error.context(op.kind.name())))?;
                total.include(self.function(callee, level + 1)?);
            }
            self.size.check(total.ops).map_err(fault)?;
            if level + total.depth > MAX_NESTING {
                return Err(fault(limits::too_deep()));
            }
        }
        Ok(total)
    }

    fn resolve(&self, caller: &Function, op: &Op, name: &str) -> Result<usize> {
        let &position = self.positions.get(name).ok_or_else(|| invalid!("there is no function @{name} with a body"))?;
        ensure!(!matches!(self.progress[position], Progress::Started), "@{name} is called recursively");
        // What a custom call passes to its computations is its own affair.
        if !matches!(op.kind, OpKind::CustomCall(_)) {
            let callee = &self.module.functions[position];
            check_types(callee, "takes", &callee.body.parameters, caller, &op.operands)?;
            check_types(callee, "returns", &callee.body.results, caller, &op.results)?;
        }
        Ok(position)
    }
}

impl Extent {
    fn include(&mut self, inner: Self) {
        self.ops = self.ops.saturating_add(inner.ops);
        self.depth = self.depth.max(inner.depth + 1);
    }
}

/// The work of compiling an op grows with the arrays that it takes or gives.
fn weight(function: &Function, op: &Op) -> usize {
    let leaves = |of: &Type| if of.shape().is_some() { 1 } else { of.leaves().len() };
    let arrays = |values: &[ValueId]| values.iter().map(|&value| leaves(function.type_of(value))).sum::<usize>();
    arrays(&op.operands).max(arrays(&op.results)).div_ceil(ARRAYS_PER_OP).max(1)
}

fn callees(kind: &OpKind) -> &[String] {
    match kind {
        OpKind::Call { callee } | OpKind::Composite { decomposition: callee, .. } => std::slice::from_ref(callee),
        OpKind::CustomCall(call) => &call.called_computations,
        _ => &[],
    }
}

fn check_types(callee: &Function, verb: &str, formal: &[ValueId], caller: &Function, actual: &[ValueId]) -> Result<()> {
    let formal = formal.iter().map(|&value| callee.type_of(value));
    let actual = actual.iter().map(|&value| caller.type_of(value));
    ensure!(
        formal.clone().eq(actual.clone()),
        "@{} {verb} ({}), but the call has ({})",
        callee.name,
        Commas(formal),
        Commas(actual)
    );
    Ok(())
}
