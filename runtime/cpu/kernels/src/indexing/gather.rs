//! Gather, as copies of runs.

use std::mem::MaybeUninit;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Call, Isa, Kernel};
use ferrule_ir::op::IndexingAxes;

use super::BLOCK;
use super::lookup::{IndexMap, Runs};
use crate::support::Planner;
use crate::support::tasks::{Tasks, blocks, nanoseconds};
use crate::support::vector::{prefetch, prefetch_distance, vectorized};

struct Gather {
    runs: Runs,
    element_size: usize,
    isa: Isa,
    tasks: Tasks,
}

pub fn plan(planner: &Planner<'_>, axes: &IndexingAxes) -> Result<Box<dyn Kernel>> {
    let (map, result) = (index_map(planner, axes)?, planner.result(0));
    let outer_axes = map.outer_axes();
    let runs = map.into_runs(outer_axes);
    let cost = nanoseconds(runs.count, 0.6).saturating_add(nanoseconds(result.byte_size(), 0.05));
    let tasks = Tasks::new(runs.count, cost, planner.target);
    let element_size = result.element().size();
    Ok(Box::new(Gather { runs, element_size, isa: planner.target.isa, tasks }))
}

/// The map of a gather whose result is not empty.
pub fn index_map(planner: &Planner<'_>, axes: &IndexingAxes) -> Result<IndexMap> {
    let (operand, result) = (planner.operand(0), planner.result(0));
    if operand.element_count() == 0 {
        return Err(Error::invalid_argument(format!("gather cannot fill {result} from {operand}")));
    }
    Ok(IndexMap::new(axes, operand, planner.operand(1), result))
}

impl Kernel for Gather {
    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let (operand, indices, result) = (call.inputs[0], call.inputs[1], call.outputs[0]);
        let (isa, size, bytes) =
            (self.isa, self.element_size, self.element_size * self.runs.length);
        // SAFETY: clamping keeps every run within the operand, and each range of runs has its own
        // part of the result.
        unsafe {
            self.tasks.run(call, &|range, _| {
                let mut starts = [MaybeUninit::uninit(); BLOCK];
                for block in blocks(range, BLOCK) {
                    let starts = &mut starts[..block.len()];
                    let starts = self.runs.look_up(isa, indices, block.start, 0, starts);
                    copy_runs(isa, result.add(block.start * bytes), operand, starts, size, bytes);
                }
            })
        }
    }
}

/// Copies runs of `bytes`, which start at elements of `size`, to consecutive places.
unsafe fn copy_runs(
    isa: Isa,
    to: *mut u8,
    from: *const u8,
    starts: &[usize],
    size: usize,
    bytes: usize,
) {
    // SAFETY: the caller vouches for the runs, and none is shorter than its step.
    unsafe {
        vectorized!(
            isa,
            match (size, bytes) {
                (1, 1) => copy_each::<1>(to, from, starts, 1, 1),
                (2, 2) => copy_each::<2>(to, from, starts, 2, 2),
                (4, 4) => copy_each::<4>(to, from, starts, 4, 4),
                (8, 8) => copy_each::<8>(to, from, starts, 8, 8),
                (_, ..4) => copy_each::<2>(to, from, starts, size, bytes),
                (_, 4..8) => copy_each::<4>(to, from, starts, size, bytes),
                (_, 8..16) => copy_each::<8>(to, from, starts, size, bytes),
                (_, 16..32) => copy_each::<16>(to, from, starts, size, bytes),
                (_, 32..64) => copy_each::<32>(to, from, starts, size, bytes),
                (_, 64..) => copy_each::<64>(to, from, starts, size, bytes),
            }
        );
    }
}

/// Copies in steps of `STEP` bytes, of which the last overlaps the one before.
#[inline(always)]
unsafe fn copy_each<const STEP: usize>(
    to: *mut u8,
    from: *const u8,
    starts: &[usize],
    size: usize,
    bytes: usize,
) {
    let ahead = prefetch_distance(bytes);
    for (index, &start) in starts.iter().enumerate() {
        // SAFETY: each step lies within a run, whose ends the caller vouches for.
        unsafe {
            // The loads of short runs overlap in the processor by themselves.
            if let Some(later) = starts.get(index + ahead).filter(|_| STEP >= 32) {
                prefetch(from.add(later * size), bytes);
            }
            let (from, to) = (from.add(start * size), to.add(index * bytes));
            let step = |at: usize| to.add(at).copy_from_nonoverlapping(from.add(at), STEP);
            if STEP < 64 {
                if bytes > STEP {
                    step(0);
                }
            } else if bytes <= 2048 {
                let mut at = 0;
                while at + STEP < bytes {
                    step(at);
                    // Keeps the loop from being turned back into a call of `memcpy`.
                    at = std::hint::black_box(at + STEP);
                }
            } else {
                to.copy_from_nonoverlapping(from, bytes);
            }
            step(bytes - STEP);
        }
    }
}
