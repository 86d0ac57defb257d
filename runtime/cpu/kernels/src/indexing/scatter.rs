//! Scatter, in place and in parallel, with each element's updates in index order.

use std::mem::MaybeUninit;
use std::ops::Range;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Isa, Kernel};
use ferrule_ir::op::IndexingAxes;

use super::lookup::{IndexMap, OUTSIDE, Runs};
use super::update::{Updater, Updates};
use super::{BLOCK, gather};
use crate::support::tasks::{Tasks, blocks, nanoseconds};
use crate::support::vector::{NEAR_BYTES, vectorized};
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
    /// The same runs, in the operand and in the tensors that hold the updates.
    targets: Runs,
    sources: Runs,
    /// The input that `sources` has for its indices, if it has any.
    source_indices: usize,
    updater: Updater,
    split: Split,
    far: bool,
    isa: Isa,
    tasks: Tasks,
}

/// With a `gather`, the updates are read from where it would copy them from.
pub fn plan(
    planner: &Planner<'_>,
    axes: &IndexingAxes,
    gather: Option<(&Planner<'_>, &IndexingAxes)>,
) -> Result<Box<dyn Kernel>> {
    let count = planner.op.results.len();
    let (operand, updates) = (planner.operand(0), planner.operand(count + 1));
    if updates.element_count() == 0 || operand.element_count() == 0 {
        return Ok(Box::new(Nothing));
    }
    let mut targets = IndexMap::new(axes, operand, planner.operand(count), updates);
    let mut sources = match gather {
        Some((planner, axes)) => gather::index_map(planner, axes)?,
        None => IndexMap::identity(updates),
    };
    // Windows that can overlap must each be finished before the next.
    if targets.axes.iter().any(|axis| axis.in_window && !axis.disjoint) {
        targets.axes.sort_by_key(|axis| axis.in_window);
        sources.axes.sort_by_key(|axis| axes.window.contains(&axis.number));
    }
    let outer_axes = targets.outer_axes().max(sources.outer_axes());
    let (outer, inner) = targets.axes.split_at(outer_axes);
    let groups = outer.iter().take_while(|axis| axis.disjoint).map(|axis| axis.size).product();
    let runs_coincide_or_are_apart = inner.iter().all(|axis| axis.disjoint);
    let [targets, sources] = [targets, sources].map(|map| map.into_runs(outer_axes));

    let updater = Updater::new(planner, 0)?;
    let source_bytes = match gather {
        Some((gather, _)) => gather.operand(0).byte_size(),
        // Short runs come in order, which the processor follows by itself.
        None if targets.length < 16 => 0,
        None => updates.byte_size(),
    };
    let misses = match operand.byte_size() / CACHE_BYTES {
        0 => 0.0,
        1..8 => 2.0,
        _ => 5.0,
    };
    let work = updater.cost() * targets.length as f64 + misses;
    // Every part repeats the lookups. If the updates stream past in short runs, it also ends up
    // fetching those of the other parts. More parts than this therefore gain little.
    let run_bytes = targets.length * operand.element().size();
    let streams = gather.is_none() && updates.byte_size() > CACHE_BYTES && run_bytes < 512;
    let repeated = LOOKUP_COST + if streams { 0.05 * run_bytes as f64 } else { 0.0 };
    let parts = planner.target.threads.min((work / repeated) as usize);
    let (split, items) = if runs_coincide_or_are_apart && groups < parts {
        (Split::Parts(operand.element_count().div_ceil(parts)), parts)
    } else {
        (Split::Groups(targets.count / groups), groups)
    };
    Ok(Box::new(Scatter {
        tasks: Tasks::new(items, nanoseconds(targets.count, LOOKUP_COST + work), planner.target),
        targets,
        sources,
        source_indices: if gather.is_some() { 3 } else { count },
        updater,
        split,
        far: operand.byte_size().max(source_bytes) > NEAR_BYTES,
        isa: planner.target.isa,
    }))
}

impl Kernel for Scatter {
    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        // SAFETY: runs of different groups share no element, and nor do those that start in
        // different parts.
        unsafe {
            self.tasks.run(call, &|Range { start, end }, _| match self.split {
                Split::Groups(size) => self.apply(call, start * size..end * size, 0..OUTSIDE),
                Split::Parts(size) => {
                    self.apply(call, 0..self.targets.count, start * size..end * size)
                }
            })
        }
    }
}

impl Scatter {
    /// Applies those of `runs` that fit and that start within `part` of the operand.
    unsafe fn apply(&self, call: &Call<'_>, runs: Range<usize>, part: Range<usize>) {
        let (isa, count) = (self.isa, call.outputs.len());
        let (indices, source_indices) = (call.inputs[count], call.inputs[self.source_indices]);
        let [to, from] = &mut [[MaybeUninit::uninit(); BLOCK]; 2];
        for block in blocks(runs, BLOCK).take_while(|_| call.cancel.check().is_ok()) {
            let (first, to, from) = (block.start, &mut to[..block.len()], &mut from[..block.len()]);
            // SAFETY: the caller vouches for the runs, and those that do not fit are dropped.
            unsafe {
                let to = self.targets.look_up(isa, indices, first, OUTSIDE, to);
                let from = self.sources.look_up(isa, source_indices, first, 0, from);
                let kept = keep(isa, to, from, &part);
                let updates = Updates {
                    to: &to[..kept],
                    from: &from[..kept],
                    length: self.targets.length,
                    far: self.far,
                };
                self.updater.apply(call, &call.inputs[count + 1..], updates);
            }
        }
    }
}

/// Moves the runs that start within `part` to the front, and counts them.
fn keep(isa: Isa, to: &mut [usize], from: &mut [usize], part: &Range<usize>) -> usize {
    let (start, size, starts) = (part.start, part.len(), &*to);
    if size == OUTSIDE && vectorized!(isa, starts.iter().fold(0, |marks, at| marks | at)) < OUTSIDE
    {
        return to.len();
    }
    assert_eq!(to.len(), from.len());
    let mut kept = 0;
    for run in 0..to.len() {
        let (target, source) = (to[run], from[run]);
        // SAFETY: no more runs have been kept than seen.
        unsafe { (*to.get_unchecked_mut(kept), *from.get_unchecked_mut(kept)) = (target, source) };
        kept += usize::from(target.wrapping_sub(start) < size);
    }
    kept
}
