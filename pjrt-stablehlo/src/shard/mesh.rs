//! Meshes, their axes, and arrays laid out over them.

use pjrt_core::{Result, Sharding};

use crate::collective::MAX_DEVICES;
use crate::fault::{ensure, invalid};

/// The attribute of a parameter or result that holds its sharding.
pub(crate) const SHARDING: &str = "sdy.sharding";

/// A digit of the partition id: `id / stride % size`. It needs no mesh, so axes of different meshes can meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub stride: usize,
    pub size: usize,
}

impl Axis {
    /// Whether every pair of positions along the two occurs, so that one array can be cut by both.
    pub fn is_apart_from(self, other: Self) -> bool {
        self.stride.is_multiple_of(other.stride * other.size) || other.stride.is_multiple_of(self.stride * self.size)
    }

    /// The same digit as several, with a border at each of the descending `strides` that can be one.
    pub fn split_at(mut self, strides: &[usize]) -> Vec<Self> {
        let mut pieces = Vec::new();
        for &stride in strides {
            let span = self.stride * self.size;
            if self.stride < stride
                && stride < span
                && stride.is_multiple_of(self.stride)
                && span.is_multiple_of(stride)
            {
                pieces.push(Self { stride, size: span / stride });
                self.size = stride / self.stride;
            }
        }
        pieces.push(self);
        pieces
    }

    pub fn is_apart_from_all<'a>(self, others: impl IntoIterator<Item = &'a Axis>) -> bool {
        others.into_iter().all(|&other| self.is_apart_from(other))
    }
}

/// Per dimension, the axes that cut it, the slowest first. None has size 1, and all are apart.
pub(crate) type Layout = Vec<Vec<Axis>>;

/// Into how many parts these axes cut.
pub(crate) fn parts(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// The ids below `count` in groups that differ only along `axes`, each in the order of the parts that they cut.
pub(crate) fn groups(axes: &[Axis], count: usize) -> Vec<Vec<usize>> {
    let members = |first: usize| {
        axes.iter().fold(vec![first], |ids, axis| {
            ids.iter().flat_map(|id| (0..axis.size).map(move |at| id + at * axis.stride)).collect()
        })
    };
    (0..count).filter(|id| axes.iter().all(|axis| (id / axis.stride).is_multiple_of(axis.size))).map(members).collect()
}

/// What a caller needs to know of a parameter or result with this layout, of which the program says `stated`.
pub(crate) fn sharding(layout: &Layout, stated: &Annotation, partitions: usize) -> Result<Sharding> {
    let axes = [layout.concat(), stated.unreduced.clone()].concat();
    let copies = groups(&axes, partitions);
    let positions = (0..parts(&axes)).flat_map(|part| copies.iter().map(move |copy| copy[part]));
    let holders: Vec<_> = positions.map(|position| stated.mesh.device(position)).collect();
    Sharding::new(layout.iter().map(|axes| parts(axes)).collect::<Vec<_>>(), holders)?
        .with_terms(parts(&stated.unreduced))
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Mesh {
    axes: Vec<(String, usize)>,
    /// The partition at each position, unless they are in order.
    pub order: Option<Vec<usize>>,
}

impl Mesh {
    /// A mesh without axes may name any one device, which says nothing of layouts.
    pub fn new(axes: Vec<(String, usize)>, device_ids: Vec<usize>) -> Result<Self> {
        let size = axes.iter().fold(1_usize, |size, axis| size.saturating_mul(axis.1));
        ensure!((1..=MAX_DEVICES).contains(&size), "a mesh must have between 1 and {MAX_DEVICES} devices");
        if axes.is_empty() || device_ids.is_empty() || device_ids.iter().copied().eq(0..size) {
            return Ok(Self { axes, order: None });
        }
        let mut sorted = device_ids.clone();
        sorted.sort_unstable();
        ensure!(sorted.into_iter().eq(0..size), "a mesh of {size} devices must list each of them once");
        Ok(Self { axes, order: Some(device_ids) })
    }

    pub fn size(&self) -> usize {
        self.axes.iter().map(|axis| axis.1).product()
    }

    pub fn strides(&self) -> impl Iterator<Item = usize> {
        self.axes.iter().rev().scan(1, |stride, axis| Some(std::mem::replace(stride, *stride * axis.1)))
    }

    pub fn check_fits(&self, partitions: usize) -> Result<()> {
        let size = self.size();
        ensure!(size == 1 || size == partitions, "a mesh has {size} devices, but there are {partitions} partitions");
        Ok(())
    }

    /// The named axis, or `size` positions of it after a slower part of `slower` positions. `None` if it cuts nothing.
    pub fn axis(&self, name: &str, part: Option<(usize, usize)>) -> Result<Option<Axis>> {
        let at = self.axes.iter().position(|axis| axis.0 == name);
        let at = at.ok_or_else(|| invalid!("the mesh has no axis \"{name}\""))?;
        let (whole, faster) = (self.axes[at].1, self.axes[at + 1..].iter().map(|axis| axis.1).product::<usize>());
        let (slower, size) = part.unwrap_or((1, whole));
        let span = slower.checked_mul(size).filter(|&span| whole.is_multiple_of(span));
        let span = span.ok_or_else(|| invalid!("the axis \"{name}\" of size {whole} has no part ({slower}){size}"))?;
        Ok((size > 1).then_some(Axis { stride: faster * (whole / span), size }))
    }

    fn device(&self, position: usize) -> usize {
        self.order.as_ref().map_or(position, |order| order[position])
    }

    /// The devices in groups that differ only along `axes`.
    pub fn groups(&self, axes: &[Axis]) -> Result<Vec<Vec<usize>>> {
        check_apart(axes)?;
        let device = |position| self.device(position);
        Ok(groups(axes, self.size()).into_iter().map(|group| group.into_iter().map(device).collect()).collect())
    }
}

/// The axes that make up `count` positions together with these, outermost first.
pub(crate) fn others(axes: &[Axis], count: usize) -> Vec<Axis> {
    let (mut taken, mut end, mut gaps) = (axes.to_vec(), count, Vec::new());
    taken.sort_by_key(|axis| std::cmp::Reverse(axis.stride));
    for axis in taken.into_iter().chain([Axis { stride: 1, size: 1 }]) {
        let stride = axis.stride * axis.size;
        gaps.extend((end > stride).then(|| Axis { stride, size: end / stride }));
        end = axis.stride;
    }
    gaps
}

pub(crate) fn check_apart(axes: &[Axis]) -> Result<()> {
    let is_new = |(i, axis): (usize, &Axis)| axis.is_apart_from_all(&axes[..i]);
    ensure!(axes.iter().enumerate().all(is_new), "an axis of the mesh is used twice");
    Ok(())
}

/// A sharding as a program states it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Annotation {
    pub mesh: std::rc::Rc<Mesh>,
    pub layout: Layout,
    /// Per dimension, whether propagation may cut it further.
    pub is_open: Vec<bool>,
    /// Axes that must not cut the array.
    pub replicated: Vec<Axis>,
    /// Axes along which the devices hold terms of the array that have yet to be added.
    pub unreduced: Vec<Axis>,
}
