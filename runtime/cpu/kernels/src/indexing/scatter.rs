//! Scatter, in place and in parallel, with each element's updates in index order.

use std::mem::MaybeUninit;
use std::ops::Range;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Kernel};
use ferrule_ir::op::IndexingAxes;

use super::BLOCK;
use super::runs::{Runs, Visitor};
use super::update::{Update, Updater};
use crate::support::tasks::{Tasks, blocks, nanoseconds};
use crate::support::{Nothing, Planner};

/// About the nanoseconds that looking up one run takes.
const LOOKUP_COST: f64 = 1.0;

/// About the size of a core's own cache.
const CACHE_BYTES: usize = 1 << 20;

/// What a task's items are.
enum Split {
    /// Groups of this many consecutive runs, which no other group's runs touch.
    Groups(usize),
    /// Parts of the operand, of this many elements. A task looks at every run, and applies those
    /// that start in its own part.
    Parts(usize),
}

struct Scatter {
    runs: Runs,
    updater: Updater,
    split: Split,
    tasks: Tasks,
}

pub fn plan(planner: &Planner<'_>, axes: &IndexingAxes) -> Result<Box<dyn Kernel>> {
    let count = planner.op.results.len();
    let (operand, updates) = (planner.operand(0), planner.operand(count + 1));
    if updates.element_count() == 0 {
        return Ok(Box::new(Nothing));
    }
    let runs = Runs::new(axes, operand, planner.operand(count), updates, true);
    let updater = Updater::new(planner, 0)?;
    let misses = if operand.byte_size() > CACHE_BYTES { 2.0 } else { 0.0 };
    let work = updater.cost() * runs.length as f64 + misses;
    let cost = nanoseconds(runs.count(), LOOKUP_COST + work);
    // Every part repeats the lookups, so more parts than this gain little.
    let parts = planner.target.threads.min((work / LOOKUP_COST) as usize);
    let (split, items) = if runs.aligned && runs.groups < parts {
        (Split::Parts(operand.element_count().div_ceil(parts)), parts)
    } else {
        (Split::Groups(runs.count() / runs.groups), runs.groups)
    };
    let tasks = Tasks::new(items, cost, planner.target);
    Ok(Box::new(Scatter { runs, updater, split, tasks }))
}

impl Kernel for Scatter {
    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        // SAFETY: runs of different groups share no element, and nor do aligned runs that start in
        // different parts.
        unsafe {
            self.tasks.run(call, &|Range { start, end }, _| match self.split {
                Split::Groups(size) => self.apply(call, start * size..end * size, 0..usize::MAX),
                Split::Parts(size) => {
                    self.apply(call, 0..self.runs.count(), start * size..end * size);
                }
            })
        }
    }
}

impl Scatter {
    /// Applies those of `runs` that start within `part` of the operand.
    unsafe fn apply(&self, call: &Call<'_>, runs: Range<usize>, part: Range<usize>) {
        let (indices, values) = call.inputs[call.outputs.len()..].split_at(1);
        let mut updates = [MaybeUninit::<Update>::uninit(); 2 * BLOCK];
        for block in blocks(runs, updates.len()).take_while(|_| call.cancel.check().is_ok()) {
            let list = updates.as_mut_ptr().cast();
            let keep = Keep { list, count: 0, start: part.start, size: part.len() };
            // SAFETY: the list has room for the block, and holds only runs that fit.
            unsafe {
                let count = self.runs.visit(indices[0], block, keep).count;
                let updates = updates[..count].assume_init_ref();
                self.updater.apply(call, values, updates, self.runs.length);
            }
        }
    }
}

/// Lists the runs that fit and that start within a part, without a branch to mispredict.
struct Keep {
    list: *mut Update,
    count: usize,
    start: usize,
    size: usize,
}

impl Visitor for Keep {
    #[inline(always)]
    fn visit(&mut self, operand: usize, dense: usize, fits: bool) {
        // SAFETY: made only from a list with room for every run visited.
        unsafe { self.list.add(self.count).write(Update { to: operand, from: dense }) };
        self.count += usize::from(fits & (operand.wrapping_sub(self.start) < self.size));
    }
}
