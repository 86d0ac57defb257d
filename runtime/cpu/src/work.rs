//! A compiled program's steps, and how they run.

use std::sync::atomic::Ordering;

use ferrule_compiler::plan::Label;
use ferrule_core::host::Effects;
use ferrule_core::{Cancel, Result};
use ferrule_cpu_base::{Call, Kernel, Pool, Shared};
use ferrule_ir::Grid;
use smallvec::SmallVec;

use crate::effect::{Collective, Effect};
use crate::engine::MachineCode;
use crate::loops::Loop;
use crate::memory::{Fixed, Memory, Place};
use crate::rows::RowGroup;

/// The work that is worth handing to another thread, in nanoseconds.
pub const TASK_NANOS: u64 = 6_000;

/// What starting a step costs, in nanoseconds.
const STEP_NANOS: u64 = 30;

/// The surroundings of one run.
pub struct Run<'a> {
    pub memory: Memory<'a>,
    /// Room for the step that is running.
    pub scratch: *mut u8,
    pub machine_code: &'a MachineCode,
    pub pool: &'a Pool,
    pub cancel: &'a Cancel,
    pub effects: &'a dyn Effects,
    /// The module's source files, if this run is traced.
    pub traced: Option<&'a [String]>,
}

impl Run<'_> {
    pub fn is_cancelled(&self) -> bool {
        self.cancel.flag().load(Ordering::Relaxed)
    }
}

/// A kernel and the places of its tensors.
pub struct Launch {
    pub kernel: Box<dyn Kernel>,
    /// Nanoseconds, if that is bounded.
    pub cost: Option<u64>,
    pub inputs: Vec<Place>,
    pub outputs: Vec<Fixed>,
}

/// One step, and what a trace calls it.
pub struct Labelled {
    pub work: Work,
    pub label: Box<Label>,
}

/// What a step does.
pub enum Work {
    Loop(Box<Loop>),
    Rows(RowGroup),
    Launch(Launch),
    Effect(Effect),
    Collective(Box<Collective>),
    /// Writes the device's replica, or else its partition.
    Id {
        is_replica: bool,
        grid: Grid,
        to: Fixed,
    },
    Copy {
        from: Fixed,
        to: Fixed,
        bytes: usize,
    },
    While {
        condition: Vec<Labelled>,
        predicate: Fixed,
        body: Vec<Labelled>,
        trips: Option<u64>,
    },
    Case {
        index: Fixed,
        branches: Vec<Vec<Labelled>>,
    },
}

/// Roughly the nanoseconds that steps take on one thread, if that is bounded.
pub fn cost(steps: &[Labelled]) -> Option<u64> {
    steps.iter().try_fold(0_u64, |sum, step| {
        let nanos = match &step.work {
            Work::Loop(nest) => nest.cost(),
            Work::Rows(group) => group.cost(),
            Work::Launch(launch) => launch.cost?,
            Work::Effect(_) | Work::Collective(_) => return None,
            Work::Id { .. } => 0,
            Work::Copy { bytes, .. } => *bytes as u64 / 16,
            Work::While { condition, body, trips, .. } => cost(condition)?
                .saturating_add(cost(body)?)
                .saturating_mul(trips.as_ref()?.saturating_add(1)),
            Work::Case { branches, .. } => {
                branches.iter().try_fold(0, |most, branch| Some(cost(branch)?.max(most)))?
            }
        };
        Some(sum.saturating_add(nanos).saturating_add(STEP_NANOS))
    })
}

/// Runs steps in order.
///
/// # Safety
/// `run` must be of the program that they were compiled for, with the steps before them done.
pub unsafe fn run_all(steps: &[Labelled], run: &Run<'_>) -> Result<()> {
    // Tested once for the whole run, since the smallest steps take only a few nanoseconds.
    // SAFETY: the caller's promise.
    unsafe {
        match run.traced {
            Some(_) => run_each::<true>(steps, run),
            None => run_each::<false>(steps, run),
        }
    }
}

/// # Safety
/// As for [`run_all`].
unsafe fn run_each<const TRACED: bool>(steps: &[Labelled], run: &Run<'_>) -> Result<()> {
    steps.iter().try_for_each(|step| {
        let _span = run.traced.filter(|_| TRACED).map(|files| step.label.span(files));
        // SAFETY: the plan gives each step live buffers of the sizes that it was compiled for.
        unsafe { step.work.run::<TRACED>(run) }
    })
}

impl Work {
    #[inline]
    unsafe fn run<const TRACED: bool>(&self, run: &Run<'_>) -> Result<()> {
        let memory = &run.memory;
        // SAFETY: as for `run_all`.
        unsafe {
            match self {
                Self::Loop(nest) => nest.run(run),
                Self::Rows(group) => group.run(run),
                Self::Effect(effect) => effect.run(run),
                Self::Collective(collective) => collective.run(run),
                &Self::Id { is_replica, grid, to } => {
                    let (replica, partition) = grid.place(run.effects.rank());
                    let id = if is_replica { replica } else { partition };
                    memory.fixed(to).cast::<u32>().write(id as u32);
                    Ok(())
                }
                Self::Launch(Launch { kernel, inputs, outputs, .. }) => {
                    let inputs: SmallVec<[_; 8]> =
                        inputs.iter().map(|place| memory.locate(place).cast_const()).collect();
                    let outputs: SmallVec<[_; 8]> =
                        outputs.iter().map(|&place| memory.fixed(place)).collect();
                    let Run { scratch, pool, cancel, .. } = *run;
                    kernel.run(&Call {
                        inputs: &inputs,
                        outputs: &outputs,
                        scratch,
                        pool,
                        cancel,
                    })?;
                    cancel.check()
                }
                &Self::Copy { from, to, bytes } => {
                    copy(memory.fixed(from), memory.fixed(to), bytes, run.pool);
                    Ok(())
                }
                Self::While { condition, predicate, body, .. } => loop {
                    run_each::<TRACED>(condition, run)?;
                    if memory.fixed(*predicate).read() == 0 {
                        return Ok(());
                    }
                    run_each::<TRACED>(body, run)?;
                    run.cancel.check()?;
                },
                Self::Case { index, branches } => {
                    let index = memory.fixed(*index).cast::<u32>().read() as usize;
                    run_each::<TRACED>(&branches[index.min(branches.len() - 1)], run)
                }
            }
        }
    }
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize, pool: &Pool) {
    const CHUNK: usize = 128 << 10;
    // SAFETY: the caller's promise; each task has a chunk of its own.
    unsafe {
        if bytes <= CHUNK {
            return to.copy_from_nonoverlapping(from, bytes);
        }
        let shared = Shared::new((from, to));
        pool.for_each(bytes.div_ceil(CHUNK), &|task, _| {
            let (&(from, to), start) = (shared.get(), task * CHUNK);
            to.add(start).copy_from_nonoverlapping(from.add(start), CHUNK.min(bytes - start));
        });
    }
}
