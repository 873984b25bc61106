//! Which CUDA graph, if any, replays a group of commands.
//!
//! A graph's addresses are fixed, so a group has one graph for each set of addresses that it has met twice. Core's pool
//! makes the same few sets come back. Any other set runs command by command.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use pjrt_core::DevicePtr;

use crate::driver::Graph;
use crate::lock;

const SETS_KEPT: usize = 16;
/// A capture costs several direct runs. Each run earns one credit, so addresses that never settle waste little.
const CAPTURE_COST: u32 = 16;
const MOST_CREDIT: u32 = 4 * CAPTURE_COST;

pub(crate) struct Replays(Mutex<State>);

struct State {
    /// The most recent first.
    sets: VecDeque<(Vec<DevicePtr>, Option<Arc<Graph>>)>,
    credit: u32,
}

impl Replays {
    pub fn new() -> Self {
        Self(Mutex::new(State { sets: VecDeque::new(), credit: MOST_CREDIT }))
    }

    /// The graph for these addresses, which `capture` is asked for when one is worth making.
    pub fn graph(&self, addresses: Vec<DevicePtr>, capture: impl FnOnce() -> Option<Graph>) -> Option<Arc<Graph>> {
        let mut state = lock(&self.0);
        state.credit = MOST_CREDIT.min(state.credit + 1);
        let known = state.sets.iter().position(|(known, _)| *known == addresses);
        let graph = match known.and_then(|index| state.sets.remove(index)) {
            Some((_, None)) if state.credit >= CAPTURE_COST => {
                state.credit -= CAPTURE_COST;
                capture().map(Arc::new)
            }
            known => known.and_then(|(_, graph)| graph),
        };
        state.sets.push_front((addresses, graph.clone()));
        state.sets.truncate(SETS_KEPT);
        graph
    }
}
