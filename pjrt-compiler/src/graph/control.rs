//! Nested graphs: loops, branches and scalar functions.

use pjrt_core::{Error, Result};

use super::builder::{Builder, Value};
use super::dims::{Dims, position_type};
use super::extract::Extracted;
use super::node::{Block, CompoundKind, Graph, Kind, Program, Trips};
use super::rewrites::counted_loop::{counter_bounds, likely_count, tested_bounds, trip_count};
use super::rewrites::loop_invariant::Hoisting;
use super::rewrites::{index_bounds, uninitialised_outputs};
use crate::plan::{Axes, Expr, ExprId, ExprKind, Function, Scalar};
use crate::rewrite::Rewrite;

/// How often a nested graph runs, each time that its compound does.
#[derive(Clone, Copy)]
enum Runs<'g> {
    AtMostOnce,
    /// Any number of times, and at least once if `is_entered`. That may not be known beforehand.
    Repeatedly {
        is_entered: Option<Value<'g>>,
        likely_count: Option<usize>,
    },
}

/// A nested graph, and the outer values that it captures.
struct Scope<'g> {
    graph: Graph,
    captured: Vec<Value<'g>>,
}

impl<'g> Scope<'g> {
    /// Appends what it captures to its compound's `operands`.
    fn into_block(self, operands: &mut Vec<Value<'g>>) -> Block {
        let first = operands.len();
        operands.extend(self.captured);
        Block { graph: self.graph, captures: first..operands.len() }
    }
}

impl Builder {
    /// Builds a nested graph with parameters like `examples`.
    fn scope<'g>(
        &'g self,
        examples: &[(Scalar, Dims)],
        runs: Runs<'g>,
        build: impl FnOnce(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
    ) -> Result<Scope<'g>> {
        let start = self.state.borrow().nodes.len();
        let is_loop = matches!(runs, Runs::Repeatedly { .. }) && !examples.is_empty();
        let outer_loop = std::mem::replace(&mut self.state.borrow_mut().loop_start, is_loop.then_some(start));
        let outer_start = std::mem::replace(&mut self.state.borrow_mut().scope_start, start);
        let parameters: Vec<_> =
            examples.iter().enumerate().map(|(i, (scalar, dims))| self.parameter(i, *scalar, dims)).collect();
        let results = build(&parameters).and_then(|results| self.fuse_attention(start, &results));
        let results = results.map(|results| results.iter().map(|result| result.id).collect::<Vec<_>>());
        self.state.borrow_mut().loop_start = outer_loop;
        self.state.borrow_mut().scope_start = outer_start;

        let (is_entered, hoisting) = match runs {
            Runs::Repeatedly { is_entered, likely_count } if is_loop && self.allows(Rewrite::LoopInvariant) => {
                (is_entered, Some(Hoisting { can_guard: is_entered.is_some(), likely_count }))
            }
            _ => (None, None),
        };
        let Extracted { graph, captured, moved } =
            self.state.borrow_mut().extract(start, examples.len(), &results?, hoisting);
        let names = self.add_moved(moved, is_entered);
        Ok(Scope { graph, captured: captured.iter().map(|id| self.value(*names.get(id).unwrap_or(id))).collect() })
    }

    /// What a loop's condition gives for the `initial` values, unless it has steps that should not run once more.
    fn first_test<'g>(&'g self, condition: &Scope<'g>, initial: &[Value<'g>]) -> Option<Value<'g>> {
        let arguments = [initial, &condition.captured].concat();
        let mut values = Vec::<Value>::with_capacity(condition.graph.nodes.len());
        for node in &condition.graph.nodes {
            let operands: Vec<_> = node.operands.iter().map(|operand| values[operand.index()]).collect();
            values.push(match &node.kind {
                Kind::Compound(_) => return None,
                Kind::Parameter(index) => arguments[*index],
                Kind::Apply(op) => Value::apply(*op, node.scalar, &operands),
                kind => self.add(kind.clone(), &operands, node.scalar, &node.dims),
            });
        }
        Some(values[condition.graph.results[0].index()])
    }

    pub fn while_loop<'g>(
        &'g self,
        initial: &[Value<'g>],
        condition: impl FnOnce(&[Value<'g>]) -> Result<Value<'g>>,
        body: impl FnOnce(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
    ) -> Result<Vec<Value<'g>>> {
        let carried: Vec<_> = initial.iter().map(|value| (value.scalar(), value.dims())).collect();
        let always = Runs::Repeatedly { is_entered: Some(self.splat(Scalar::Pred, 1, &[])), likely_count: None };
        let condition = self.scope(&carried, always, |values| Ok(vec![condition(values)?]))?;
        let is_entered = self.first_test(&condition, initial);

        let runs = Runs::Repeatedly { is_entered, likely_count: likely_count(&condition.graph, initial) };
        let body = self.scope(&carried, runs, |values| {
            let next = body(values)?.into_iter().enumerate();
            Ok(next.map(|(i, next)| next.as_running_total(values[i], initial[i]).unwrap_or(next)).collect())
        })?;
        let mut operands: Vec<_> = initial.iter().map(|value| value.writable()).collect();
        let mut body = body.into_block(&mut operands);
        let condition = condition.into_block(&mut operands);
        let must_test = self.state.borrow().program.has_ordered_nodes(&condition.graph);
        let may_count = !must_test && self.allows(Rewrite::CountedLoop);
        let count = if may_count { trip_count(&condition.graph, &body.graph, initial) } else { None };
        let trips = match count {
            Some(0) => return Ok(initial.to_vec()),
            Some(count) => Trips::Known(count),
            None => Trips::While(condition),
        };
        if self.allows(Rewrite::IndexBounds) {
            let known = match &trips {
                &Trips::Known(count) => {
                    (0..initial.len()).map(|i| counter_bounds(&body.graph, initial, i, count)).collect()
                }
                Trips::While(condition) => tested_bounds(&condition.graph, initial),
            };
            if let Some(simplified) = index_bounds::simplified(&body.graph, &self.state.borrow().program, &known) {
                body.graph = simplified;
            }
        }
        if let Trips::Known(count) = trips
            && self.allows(Rewrite::UninitialisedOutputs)
        {
            uninitialised_outputs::leave_blank(&body.graph, initial, count, &mut operands);
        }
        Ok(self.compound(CompoundKind::Loop { trips, body }, &operands, carried))
    }

    /// Runs `body` on a counter from 0 to `count` and the carried values.
    pub fn counted_loop<'g>(
        &'g self,
        count: usize,
        initial: &[Value<'g>],
        body: impl FnOnce(Value<'g>, &[Value<'g>]) -> Result<Vec<Value<'g>>>,
    ) -> Result<Vec<Value<'g>>> {
        let initial = [&[self.splat(position_type(count), 0, &[])], initial].concat();
        let step = |values: &[Value<'g>]| Ok([vec![values[0] + 1], body(values[0], &values[1..])?].concat());
        Ok(self.while_loop(&initial, |values| Ok(values[0].lt(count as i64)), step)?.split_off(1))
    }

    /// Runs the branch that the `I32` `selector` names, or the last if it names none.
    pub fn case<'g>(
        &'g self,
        selector: Value<'g>,
        count: usize,
        mut branch: impl FnMut(usize) -> Result<Vec<Value<'g>>>,
    ) -> Result<Vec<Value<'g>>> {
        if let Some(index) = selector.as_splat() {
            return branch((index as usize).min(count - 1));
        }
        let mut operands = vec![selector];
        let mut branches = Vec::with_capacity(count);
        for i in 0..count {
            branches.push(self.scope(&[], Runs::AtMostOnce, |_| branch(i))?.into_block(&mut operands));
        }
        let first = &branches[0].graph;
        let results = first.results.iter().map(|&result| (first[result].scalar, first[result].dims.clone())).collect();
        Ok(self.compound(CompoundKind::Case { branches }, &operands, results))
    }

    /// Builds a function of scalars.
    pub fn function<'g>(
        &'g self,
        parameters: impl IntoIterator<Item = Scalar>,
        build: impl FnOnce(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
    ) -> Result<Function> {
        let refusal = || Error::unimplemented("its region is not element-wise arithmetic on its own parameters");
        self.try_function(parameters, build)?.ok_or_else(refusal)
    }

    /// Gives `None`, and leaves nothing behind, if what `build` makes is not a function of its scalars alone.
    pub fn try_function<'g>(
        &'g self,
        parameters: impl IntoIterator<Item = Scalar>,
        build: impl FnOnce(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
    ) -> Result<Option<Function>> {
        let parameters: Vec<_> = parameters.into_iter().map(|scalar| (scalar, Dims::new())).collect();
        let Scope { graph, captured } = self.scope(&parameters, Runs::AtMostOnce, build)?;
        Ok(scalar_function(&graph, &self.state.borrow().program).filter(|_| captured.is_empty()))
    }

    pub fn finish(&self, parameters: usize, results: &[Value]) -> Program {
        let state = &mut *self.state.borrow_mut();
        let results: Vec<_> = results.iter().map(|result| result.id).collect();
        let graph = state.extract(0, parameters, &results, None).graph;
        Program { graph, ..std::mem::take(&mut state.program) }
    }
}

fn scalar_function(graph: &Graph, program: &Program) -> Option<Function> {
    let (mut exprs, mut ids) = (Vec::new(), Vec::<ExprId>::new());
    for node in &graph.nodes {
        let kind = match node.kind {
            _ if node.size() != 1 => return None,
            Kind::Parameter(index) => ExprKind::Parameter(index),
            Kind::Splat(bits) => ExprKind::Constant(bits),
            Kind::Apply(op) => ExprKind::Apply(op, node.operands.iter().map(|operand| ids[operand.index()]).collect()),
            Kind::View(_) => {
                ids.push(ids[node.operands[0].index()]);
                continue;
            }
            // A function keeps nothing in memory, so a barrier has done its work once the graph is built.
            Kind::Compound(_) if program.is_barrier(node) => {
                ids.push(ExprId(0));
                continue;
            }
            Kind::Result(position) => {
                ids.push(ids[graph[node.operands[0]].operands[position].index()]);
                continue;
            }
            _ => return None,
        };
        ids.push(ExprId(exprs.len() as u32));
        exprs.push(Expr { kind, scalar: node.scalar, axes: Axes::default() });
    }
    Some(Function { exprs, results: graph.results.iter().map(|result| ids[result.index()]).collect() })
}
