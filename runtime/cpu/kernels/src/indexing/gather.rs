//! Gather, as copies of runs.

use std::mem::MaybeUninit;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Call, Isa, Kernel};
use ferrule_ir::op::IndexingAxes;

use super::BLOCK;
use super::lookup::{IndexMap, Runs};
use crate::support::tasks::{Tasks, blocks, nanoseconds};
use crate::support::vector::{NEAR_BYTES, prefetch, prefetch_distance, vectorized};
use crate::support::{Planner, by_size, pick_elements};

struct Gather {
    runs: Runs,
    element_size: usize,
    /// Whether the operand is worth prefetching from.
    far: bool,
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
    Ok(Box::new(Gather {
        runs,
        element_size,
        far: planner.operand(0).byte_size() > NEAR_BYTES,
        isa: planner.target.isa,
        tasks,
    }))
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
        let bytes = self.element_size * self.runs.length;
        // SAFETY: clamping keeps every run within the operand, and each range of runs has its own
        // part of the result.
        unsafe {
            self.tasks.run(call, &|range, _| {
                let mut starts = [MaybeUninit::uninit(); BLOCK];
                for block in blocks(range, BLOCK) {
                    let starts = &mut starts[..block.len()];
                    let starts = self.runs.look_up(self.isa, indices, block.start, 0, starts);
                    self.copy(result.add(block.start * bytes), operand, starts);
                }
            })
        }
    }
}

impl Gather {
    /// Copies runs to consecutive places.
    unsafe fn copy(&self, to: *mut u8, from: *const u8, starts: &[usize]) {
        let (size, bytes, far) =
            (self.element_size, self.element_size * self.runs.length, self.far);
        // SAFETY: the caller vouches for the runs, and none is shorter than its step.
        unsafe {
            if bytes == size {
                return by_size!(size, Word => {
                    pick_elements::<Word, _>(to.cast(), from.cast(), starts, far, |start| start);
                });
            }
            let ahead = if far { prefetch_distance(bytes) } else { BLOCK };
            vectorized!(
                self.isa,
                match bytes {
                    ..4 => copy_each::<2>(to, from, starts, size, bytes, ahead),
                    4..8 => copy_each::<4>(to, from, starts, size, bytes, ahead),
                    8..16 => copy_each::<8>(to, from, starts, size, bytes, ahead),
                    16..32 => copy_each::<16>(to, from, starts, size, bytes, ahead),
                    32..64 => copy_each::<32>(to, from, starts, size, bytes, ahead),
                    64.. => copy_each::<64>(to, from, starts, size, bytes, ahead),
                }
            );
        }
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
    ahead: usize,
) {
    for (index, &start) in starts.iter().enumerate() {
        // SAFETY: each step lies within a run, whose ends the caller vouches for.
        unsafe {
            if let Some(later) = starts.get(index + ahead) {
                prefetch(from.add(later * size), bytes);
            }
            let (from, to) = (from.add(start * size), to.add(index * bytes));
            let step = |at: usize| to.add(at).copy_from_nonoverlapping(from.add(at), STEP);
            if STEP < 64 {
                step(0);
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
