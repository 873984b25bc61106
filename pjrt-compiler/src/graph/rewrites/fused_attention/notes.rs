//! What the builder remembers for fused attention.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::chain::Chain;
use crate::graph::dims::Dims;
use crate::graph::index::Coordinate;
use crate::graph::node::NodeId;
use crate::plan::{NarrowPlan, Plan};

#[derive(Default)]
pub struct Notes {
    /// In the order of their nodes.
    pub products: Vec<Product>,
    /// The layers of a model share their compiled blocks.
    pub plans: FxHashMap<(Chain, usize), Plans>,
    /// Set while blocks are built, which must not be cut again.
    pub is_replacing: bool,
}

/// A matmul as the program gave it.
#[derive(Clone)]
pub struct Product {
    pub node: NodeId,
    pub operands: [NodeId; 2],
    /// Those of the result, then the summed ones.
    pub dims: Dims,
    /// How many belong to the result.
    pub kept: usize,
    /// Where each element of the result is in the matmul's node.
    pub layout: Coordinate,
    pub full_precision: bool,
}

/// The compiled blocks of one chain.
#[derive(Clone)]
pub struct Plans {
    pub whole: Arc<Plan>,
    pub last: Option<Arc<Plan>>,
    pub narrow: Vec<NarrowPlan>,
}
