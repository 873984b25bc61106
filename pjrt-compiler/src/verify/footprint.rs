//! The bytes of a buffer that a step reads or writes.

use std::ops::Range;

use smallvec::SmallVec;

use super::fault::{Checked, fault, require};
use crate::plan::{BufferId, Index, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
    /// Reads the old contents, and writes over them.
    Update,
}

/// One access of a step to one buffer.
pub struct Use<'p> {
    pub buffer: BufferId,
    pub mode: Mode,
    pub footprint: Footprint,
    /// Set where a load and a store of the same element may share memory, as in a kernel.
    pub index: Option<&'p Index>,
}

/// An axis of an access, with its stride in elements.
#[derive(Clone, Copy)]
pub struct Axis {
    pub extent: usize,
    pub stride: i64,
}

/// Where an access starts.
#[derive(Clone, Copy)]
pub enum Start {
    /// At this element.
    At(i128),
    /// Wherever a run-time index says.
    Dynamic,
}

/// Equal runs of bytes, repeated along some axes. It is known to fit in its buffer.
#[derive(Clone)]
pub struct Footprint {
    pub element_bytes: usize,
    /// The lowest byte, unless it is known only at run time.
    pub first: Option<usize>,
    run_bytes: usize,
    /// In ascending order of their strides.
    repeats: SmallVec<[Repeat; 2]>,
    /// Whether it is certain that no two positions along the axes with a stride name the same element.
    pub is_distinct: bool,
    /// How many dynamic starts it has, as a scatter has one per window.
    pub copies: usize,
}

#[derive(Clone, Copy)]
struct Repeat {
    count: usize,
    stride_bytes: usize,
}

impl Footprint {
    /// The first elements of a buffer, as a row-major array of `dims`.
    pub fn dense(plan: &Plan, buffer: BufferId, element_bytes: usize, dims: &[usize]) -> Checked<Self> {
        let size = plan.buffers[buffer.index()].bytes;
        let run_bytes = dims.iter().fold(element_bytes, |bytes, &dim| bytes.saturating_mul(dim));
        require!(run_bytes <= size, Range, "it uses {run_bytes} bytes of {}, which has {size}", plan.name_of(buffer));
        Ok(Self { element_bytes, first: Some(0), run_bytes, repeats: SmallVec::new(), is_distinct: true, copies: 1 })
    }

    /// The elements at `start + Σ stride × position`. Of a dynamic start it is only checked that some value would fit.
    pub fn strided(
        plan: &Plan,
        buffer: BufferId,
        element_bytes: usize,
        start: Start,
        axes: impl IntoIterator<Item = Axis>,
    ) -> Checked<Self> {
        let mut axes: SmallVec<[Axis; 4]> = axes.into_iter().collect();
        require!(axes.iter().all(|axis| axis.extent > 0), Form, "an axis is empty");
        axes.retain(|axis| axis.extent > 1 && axis.stride != 0);
        axes.sort_by_key(|axis| axis.stride.unsigned_abs());

        let reach = reach(&axes).ok_or_else(|| fault!(Range, "an index of {} overflows", plan.name_of(buffer)))?;
        let (lowest, highest) = match start {
            Start::At(offset) => (offset + reach.start, offset + reach.end - 1),
            Start::Dynamic => (0, reach.end - reach.start - 1),
        };
        let elements = plan.buffers[buffer.index()].bytes / element_bytes;
        require!(
            lowest >= 0 && highest < elements as i128,
            Range,
            "it uses elements {lowest} to {highest} of {}, which has {elements}",
            plan.name_of(buffer)
        );

        let mut footprint = Self {
            element_bytes,
            first: matches!(start, Start::At(_)).then_some(lowest as usize * element_bytes),
            run_bytes: element_bytes,
            repeats: SmallVec::new(),
            is_distinct: true,
            copies: 1,
        };
        let mut span = element_bytes;
        for axis in axes {
            let stride_bytes = axis.stride.unsigned_abs() as usize * element_bytes;
            footprint.is_distinct &= stride_bytes >= span;
            span += (axis.extent - 1) * stride_bytes;
            if footprint.repeats.is_empty() && stride_bytes <= footprint.run_bytes {
                footprint.run_bytes = span;
            } else {
                footprint.repeats.push(Repeat { count: axis.extent, stride_bytes });
            }
        }
        Ok(footprint)
    }

    pub fn run_count(&self) -> usize {
        self.repeats.iter().fold(1, |count, repeat| count.saturating_mul(repeat.count))
    }

    /// The bytes of one copy's runs, which may overlap unless it [is distinct](Self::is_distinct).
    pub fn bytes(&self) -> usize {
        self.run_count().saturating_mul(self.run_bytes)
    }

    /// Its runs, unless its start is dynamic.
    pub fn runs(&self) -> Option<impl Iterator<Item = Range<usize>>> {
        let first = self.first?;
        Some((0..self.run_count()).map(move |mut number| {
            let mut start = first;
            for repeat in &self.repeats {
                start += number % repeat.count * repeat.stride_bytes;
                number /= repeat.count;
            }
            start..start + self.run_bytes
        }))
    }
}

/// The range of `Σ stride × position`, if an `i64` holds it.
fn reach(axes: &[Axis]) -> Option<Range<i128>> {
    let mut lowest = 0i64;
    let mut highest = 0i64;
    for axis in axes {
        let last = i64::try_from(axis.extent - 1).ok()?.checked_mul(axis.stride)?;
        lowest = lowest.checked_add(last.min(0))?;
        highest = highest.checked_add(last.max(0))?;
    }
    Some(lowest.into()..i128::from(highest) + 1)
}

/// Listing more runs than this for one question would take too long.
const MOST_RUNS: usize = 1 << 13;

/// The runs of all footprints in ascending order. `None` if one is dynamic, or if there are too many.
pub fn sorted_runs<'f>(footprints: impl IntoIterator<Item = &'f Footprint>) -> Option<Vec<Range<usize>>> {
    let mut runs = Vec::new();
    for footprint in footprints {
        if footprint.run_count() > MOST_RUNS - runs.len() {
            return None;
        }
        runs.extend(footprint.runs()?);
    }
    runs.sort_by_key(|run| run.start);
    Some(runs)
}
