//! Gather, as copies of runs.

use std::mem::MaybeUninit;
use std::ops::Range;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Call, Isa, Kernel};
use ferrule_ir::op::IndexingAxes;

use super::BLOCK;
use super::runs::{Runs, Visitor};
use crate::support::tasks::{Tasks, blocks, nanoseconds};
use crate::support::vector::{prefetch, prefetch_distance, vectorized};
use crate::support::{Planner, by_size};

struct Gather {
    runs: Runs,
    element_size: usize,
    isa: Isa,
    tasks: Tasks,
}

pub fn plan(planner: &Planner<'_>, axes: &IndexingAxes) -> Result<Box<dyn Kernel>> {
    let (operand, result) = (planner.operand(0), planner.result(0));
    if operand.element_count() == 0 {
        return Err(Error::invalid_argument(format!("gather cannot fill {result} from {operand}")));
    }
    let runs = Runs::new(axes, operand, planner.operand(1), result, false);
    let cost = nanoseconds(runs.count(), 0.8).saturating_add(nanoseconds(result.byte_size(), 0.04));
    let tasks = Tasks::new(runs.count(), cost, planner.target);
    let element_size = operand.element().size();
    Ok(Box::new(Gather { runs, element_size, isa: planner.target.isa, tasks }))
}

impl Kernel for Gather {
    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let (operand, indices, result) = (call.inputs[0], call.inputs[1], call.outputs[0]);
        // SAFETY: clamping keeps every run within the operand, and each range of runs has its own
        // part of the result.
        unsafe {
            self.tasks.run(call, &|range, _| {
                if self.runs.length == 1 {
                    by_size!(self.element_size, Word => {
                        let copy = CopyElement::<Word> { from: operand.cast(), to: result.cast() };
                        self.runs.visit(indices, range, copy);
                    });
                } else {
                    self.copy_runs(operand, indices, result, range);
                }
            })
        }
    }
}

impl Gather {
    unsafe fn copy_runs(
        &self,
        operand: *const u8,
        indices: *const u8,
        result: *mut u8,
        range: Range<usize>,
    ) {
        let (size, bytes) = (self.element_size, self.element_size * self.runs.length);
        let mut starts = [MaybeUninit::<usize>::uninit(); BLOCK];
        for block in blocks(range, BLOCK) {
            // SAFETY: the visit writes a start for each run of the block, and `run` covers the rest.
            unsafe {
                self.runs.visit(indices, block.clone(), ListStarts(starts.as_mut_ptr().cast()));
                let starts = starts[..block.len()].assume_init_ref();
                let to = result.add(block.start * bytes);
                vectorized!(self.isa, {
                    let from = |index: usize| operand.add(starts.get_unchecked(index) * size);
                    match bytes {
                        ..4 => copy_each::<2>(to, from, starts.len(), bytes),
                        4..8 => copy_each::<4>(to, from, starts.len(), bytes),
                        8..16 => copy_each::<8>(to, from, starts.len(), bytes),
                        16..32 => copy_each::<16>(to, from, starts.len(), bytes),
                        32..64 => copy_each::<32>(to, from, starts.len(), bytes),
                        64.. => copy_each::<64>(to, from, starts.len(), bytes),
                    }
                });
            }
        }
    }
}

/// Copies `count` runs of at least `STEP` bytes each to consecutive places.
#[inline(always)]
unsafe fn copy_each<const STEP: usize>(
    to: *mut u8,
    from: impl Fn(usize) -> *const u8,
    count: usize,
    bytes: usize,
) {
    // Short runs overlap in the processor by themselves.
    let ahead = if STEP < 32 { count } else { prefetch_distance(bytes) };
    for index in 0..count {
        if index + ahead < count {
            prefetch(from(index + ahead), bytes);
        }
        // SAFETY: each step lies within a run, whose ends the caller vouches for.
        unsafe {
            let (from, to) = (from(index), to.add(index * bytes));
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

struct CopyElement<T> {
    from: *const T,
    to: *mut T,
}

impl<T: Copy> Visitor for CopyElement<T> {
    #[inline(always)]
    fn visit(&mut self, operand: usize, dense: usize, _: bool) {
        // SAFETY: made only from the operand and the result that these offsets are within.
        unsafe { *self.to.add(dense) = *self.from.add(operand) }
    }
}

struct ListStarts(*mut usize);

impl Visitor for ListStarts {
    #[inline(always)]
    fn visit(&mut self, operand: usize, _: usize, _: bool) {
        // SAFETY: made only from a list with room for every run visited.
        unsafe {
            self.0.write(operand);
            self.0 = self.0.add(1);
        }
    }
}
