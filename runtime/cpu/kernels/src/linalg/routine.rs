//! Shares the work of `ferrule_linalg` among threads.

use std::slice;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Call, Kernel};
use ferrule_ir::op::Routine;
use ferrule_linalg::Solver;
use smallvec::SmallVec;

use crate::support::Planner;
use crate::support::tasks::Tasks;

struct Factorization {
    solver: Solver,
    tasks: Tasks,
    /// The bytes that one problem has of each operand.
    operands: Vec<usize>,
    results: Vec<usize>,
}

pub fn routine(planner: &Planner<'_>, routine: Routine) -> Result<Box<dyn Kernel>> {
    let operands = || (0..planner.op.operands.len()).map(|position| planner.operand(position));
    let results = (0..planner.op.results.len()).map(|position| planner.result(position));
    let dims: Vec<_> = operands().map(|shape| shape.dims()).collect();
    let solver = Solver::new(routine.name(), planner.operand(0).element().name(), &dims)
        .ok_or_else(|| Error::internal(format!("{} has no solver", routine.name())))?;
    let count = solver.count();
    let tasks = Tasks::new(count, solver.cost().saturating_mul(count as u64), planner.target);
    Ok(Box::new(Factorization {
        tasks: tasks.with_scratch(solver.scratch_bytes()),
        operands: operands().map(|shape| shape.byte_size() / count).collect(),
        results: results.map(|shape| shape.byte_size() / count).collect(),
        solver,
    }))
}

impl Kernel for Factorization {
    fn scratch_bytes(&self) -> usize {
        self.tasks.scratch_bytes()
    }

    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let (pool, cancel) = (call.pool, call.cancel);
        // While a batch keeps the pool busy, each matrix stays on its own thread.
        let threads = |tasks: usize, work: &(dyn Fn(usize) + Sync)| {
            pool.for_each(tasks, &|task, _| cancel.check().map_or((), |()| work(task)));
        };
        // SAFETY: a range of problems has parts of the tensors, and scratch, of its own.
        unsafe {
            self.tasks.run(call, &|problems, scratch| {
                let part = |(&start, &each): (&*const u8, &usize)| match each {
                    0 => &[][..],
                    _ => slice::from_raw_parts(
                        start.add(problems.start * each),
                        problems.len() * each,
                    ),
                };
                let part_mut = |(&start, &each): (&*mut u8, &usize)| match each {
                    0 => &mut [][..],
                    _ => slice::from_raw_parts_mut(
                        start.add(problems.start * each),
                        problems.len() * each,
                    ),
                };
                let operands: SmallVec<[_; 4]> =
                    call.inputs.iter().zip(&self.operands).map(part).collect();
                let mut results: SmallVec<[_; 4]> =
                    call.outputs.iter().zip(&self.results).map(part_mut).collect();
                let scratch =
                    slice::from_raw_parts_mut(scratch.cast(), self.solver.scratch_bytes());
                self.solver.run(problems.len(), &operands, &mut results, scratch, &threads);
            })
        }
    }
}
