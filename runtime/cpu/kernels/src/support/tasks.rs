//! Sharing a kernel's items among threads.

use std::ops::Range;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Shared, Target};

use super::vector::CACHE_LINE;

/// Less work than this, in nanoseconds, stays on the calling thread.
pub const WORTH_SHARING: u64 = 12_000;

/// The longest that a task should take, in nanoseconds, so that cancelling is prompt.
const LONGEST_TASK: u64 = 10_000_000;

/// A split of independent items into tasks.
#[derive(Clone, Copy)]
pub struct Tasks {
    items: usize,
    items_per_task: usize,
    count: usize,
    threads: usize,
    scratch_per_thread: usize,
    cost: u64,
}

impl Tasks {
    /// Splits `items` that together take about `cost` nanoseconds.
    pub fn new(items: usize, cost: u64, target: Target) -> Self {
        let threads = target.threads.min((cost / (WORTH_SHARING / 2)) as usize).min(items).max(1);
        let for_balance = if threads == 1 { 1 } else { 4 * threads };
        let wanted = for_balance.min((cost / 4000) as usize).max(threads);
        let items_per_task = items.div_ceil(wanted.max((cost / LONGEST_TASK) as usize)).max(1);
        let count = items.div_ceil(items_per_task);
        let threads = if threads == 1 { 1 } else { target.threads.min(count) };
        Self { items, items_per_task, count, threads, scratch_per_thread: 0, cost }
    }

    /// Gives each thread `bytes` of its own, from the start of the call's scratch.
    pub fn with_scratch(self, bytes: usize) -> Self {
        Self { scratch_per_thread: whole_lines(bytes), ..self }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_per_thread.saturating_mul(self.threads)
    }

    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// Calls `work(items, scratch)` for ranges that cover every item once.
    ///
    /// # Safety
    /// `work` runs on several threads: it must not write what another range reads or writes.
    #[inline]
    pub unsafe fn run(&self, call: &Call<'_>, work: &dyn Fn(Range<usize>, *mut u8)) -> Result<()> {
        if self.count == 1 {
            work(0..self.items, call.scratch);
            return call.cancel.check();
        }
        // SAFETY: the caller's promise.
        unsafe { self.run_many(call, work) }
    }

    unsafe fn run_many(&self, call: &Call<'_>, work: &dyn Fn(Range<usize>, *mut u8)) -> Result<()> {
        // SAFETY: the caller of `run` keeps the ranges apart, and threads' scratch is disjoint.
        let shared = unsafe { Shared::new((work, call.scratch)) };
        let cancel = call.cancel;
        let task = |task: usize, thread: usize| {
            assert!(thread < self.threads, "the pool has more threads than were planned for");
            let (work, scratch) = shared.get();
            let start = task * self.items_per_task;
            if cancel.check().is_ok() {
                let end = self.items.min(start + self.items_per_task);
                work(start..end, scratch.wrapping_add(thread * self.scratch_per_thread));
            }
        };
        if self.threads == 1 {
            (0..self.count).for_each(|index| task(index, 0));
        } else {
            call.pool.for_each(self.count, &task);
        }
        cancel.check()
    }
}

/// The time for `count` steps of `each` nanoseconds.
pub fn nanoseconds(count: usize, each: f64) -> u64 {
    (count as f64 * each) as u64
}

/// Rounds a size up to cache lines. One that overflows stays too large to allocate.
pub fn whole_lines(bytes: usize) -> usize {
    bytes.saturating_add(CACHE_LINE - 1) & !(CACHE_LINE - 1)
}

/// Splits a range into pieces of at most `size`.
pub fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let block = start..range.end.min(start.saturating_add(size));
        start = block.end;
        (!block.is_empty()).then_some(block)
    })
}
