//! Hands out blocks so that sums get their parts in one order, whatever the threads do.
//!
//! Blocks that add to the same elements form a *group*, such as the blocks of one head. They are computed at the same
//! time, but each waits for the one before it before it adds its parts. That one was handed out earlier, so some thread
//! is running it. Consecutive blocks come from as many groups as there are threads, which makes such waits rare.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam::utils::Backoff;
use pjrt_compiler::plan::BlockLoop;
use pjrt_core::Result;
use smallvec::{SmallVec, smallvec};

use crate::memory::Context;

pub struct Queue<'a> {
    grid: &'a [usize],
    /// For each axis of the grid, whether it runs within a group.
    is_summed: SmallVec<[bool; 4]>,
    groups: usize,
    group_size: usize,
    threads: usize,
    handed_out: AtomicUsize,
    /// For each group of several blocks, how many have added their parts.
    ended: Vec<AtomicUsize>,
    /// Set once a block has failed, so that none waits for it.
    is_abandoned: AtomicBool,
}

/// One block. Dropping it without [`end`](Self::end) abandons the rest.
pub struct Turn<'a> {
    queue: &'a Queue<'a>,
    pub position: SmallVec<[usize; 4]>,
    group: usize,
    /// Within its group.
    number: usize,
    has_ended: bool,
}

impl<'a> Queue<'a> {
    pub fn new(step: &'a BlockLoop, threads: usize) -> Self {
        let is_summed = |axis| step.outputs.iter().any(|output| output.is_sum && output.window.strides[axis] == 0);
        Self::over(&step.grid, (0..step.grid.len()).map(is_summed).collect(), threads)
    }

    fn over(grid: &'a [usize], is_summed: SmallVec<[bool; 4]>, threads: usize) -> Self {
        let group_size = grid.iter().zip(&is_summed).map(|(&blocks, &is)| if is { blocks } else { 1 }).product();
        let groups = grid.iter().product::<usize>() / group_size;
        let ended = (0..if group_size > 1 { groups } else { 0 }).map(|_| AtomicUsize::new(0)).collect();
        Self { grid, is_summed, groups, group_size, threads, handed_out: 0.into(), ended, is_abandoned: false.into() }
    }

    pub fn next(&self) -> Option<Turn<'_>> {
        let ticket = self.handed_out.fetch_add(1, Relaxed);
        if ticket >= self.groups * self.group_size || self.is_abandoned.load(Relaxed) {
            return None;
        }
        // A wave is as many groups as there are threads, or all that are left.
        let first_group = ticket / (self.threads * self.group_size) * self.threads;
        let wave = self.threads.min(self.groups - first_group);
        let in_wave = ticket - first_group * self.group_size;
        let group = first_group + in_wave % wave;
        let number = in_wave / wave;

        let mut position = smallvec![0; self.grid.len()];
        let mut rests = [group, number];
        for (axis, &blocks) in self.grid.iter().enumerate().rev() {
            let rest = &mut rests[usize::from(self.is_summed[axis])];
            position[axis] = *rest % blocks;
            *rest /= blocks;
        }
        Some(Turn { queue: self, position, group, number, has_ended: false })
    }
}

impl Turn<'_> {
    /// Waits until the earlier blocks of its group have ended. Returns false if they never will.
    pub fn wait(&self, context: &Context) -> Result<bool> {
        let Some(ended) = self.queue.ended.get(self.group) else { return Ok(true) };
        let backoff = Backoff::new();
        while ended.load(Acquire) != self.number {
            context.check_stop()?;
            if self.queue.is_abandoned.load(Relaxed) {
                return Ok(false);
            }
            backoff.snooze();
        }
        Ok(true)
    }

    pub fn end(mut self) {
        self.has_ended = true;
        if let Some(ended) = self.queue.ended.get(self.group) {
            ended.store(self.number + 1, Release);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.queue.is_abandoned.store(true, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_block_comes_once_and_each_group_in_order() {
        for threads in [1, 2, 3, 16, 64] {
            let queue = Queue::over(&[5, 3, 7, 4], smallvec![false, true, false, true], threads);
            let mut by_group = vec![Vec::new(); 35];
            while let Some(turn) = queue.next() {
                let [batch, member, head, block] = turn.position[..] else { unreachable!() };
                by_group[batch * 7 + head].push(member * 4 + block);
                turn.end();
            }
            assert!(by_group.iter().all(|blocks| blocks.iter().copied().eq(0..12)), "{threads} threads");
        }
    }

    #[test]
    fn a_failed_block_ends_the_queue() {
        let queue = Queue::over(&[4], smallvec![true], 2);
        drop(queue.next());
        assert!(queue.next().is_none());
    }
}
