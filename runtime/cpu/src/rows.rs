//! Runs a group of steps one block of rows at a time.

use std::ops::Range;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Kernel, Shared};
use ferrule_ir::Dims;

use crate::loops::Loop;
use crate::memory::{Memory, Place};
use crate::work::{Run, TASK_NANOS};

/// A product for one entry of its batch.
pub struct Batched {
    pub kernel: Box<dyn Kernel>,
    pub batch: Dims,
    /// The two operands and the result, each with its strides along the batch, in bytes.
    pub tensors: [(Place, Vec<isize>); 3],
}

pub enum Member {
    Loop(Box<Loop>),
    Product(Box<Batched>),
    Group(RowGroup),
}

pub struct RowGroup {
    pub members: Vec<Member>,
    pub rows: usize,
    /// The rows that one thread has in hand at a time.
    pub block: usize,
    /// 1 within another group, whose scratch it shares, and otherwise 0.
    pub depth: usize,
    /// The size of one block of the local buffers.
    pub local_bytes: usize,
    /// Those, and the products' scratch.
    pub thread_bytes: usize,
}

impl Batched {
    fn entries(&self) -> usize {
        self.batch.iter().product()
    }

    unsafe fn run(
        &self,
        memory: &Memory<'_>,
        entries: Range<usize>,
        scratch: *mut u8,
        run: &Run<'_>,
    ) {
        for entry in entries {
            let [lhs, rhs, result] = self.tensors.each_ref().map(|(place, strides)| {
                let (mut rest, mut offset) = (entry, 0);
                for (&size, stride) in self.batch.iter().zip(strides).rev() {
                    offset += (rest % size) as isize * stride;
                    rest /= size;
                }
                // SAFETY: earlier steps wrote the indices.
                unsafe { memory.locate(place) }.wrapping_offset(offset)
            });
            let (inputs, outputs) = (&[lhs.cast_const(), rhs.cast_const()], &[result]);
            let call = Call { inputs, outputs, scratch, pool: run.pool, cancel: run.cancel };
            // SAFETY: the kernel was planned for one entry. It fails only when cancelled, which
            // the group reports.
            _ = unsafe { self.kernel.run(&call) };
        }
    }
}

impl RowGroup {
    pub fn cost(&self) -> u64 {
        let costs = self.members.iter().map(|member| match member {
            Member::Loop(nest) => nest.cost(),
            Member::Group(group) => group.cost(),
            Member::Product(product) => {
                product.kernel.cost().saturating_mul(product.entries() as u64)
            }
        });
        costs.fold(0, u64::saturating_add)
    }

    /// # Safety
    /// `run` must be of the program that this was compiled for, with the steps before it done.
    pub unsafe fn run(&self, run: &Run<'_>) -> Result<()> {
        let blocks = self.rows.div_ceil(self.block);
        let each = blocks.div_ceil((self.cost() / TASK_NANOS).max(1) as usize);
        // SAFETY: rows share no outputs, and each thread has scratch of its own.
        unsafe {
            let shared = Shared::new(run);
            run.pool.for_each(blocks.div_ceil(each), &|task, thread| {
                let run = *shared.get();
                let scratch = run.scratch.add(thread * self.thread_bytes);
                let rows = task * each * self.block..self.rows.min((task + 1) * each * self.block);
                self.run_rows(&run.memory, rows, scratch, run);
            });
        }
        run.cancel.check()
    }

    unsafe fn run_rows(
        &self,
        memory: &Memory<'_>,
        rows: Range<usize>,
        scratch: *mut u8,
        run: &Run<'_>,
    ) {
        for first in rows.clone().step_by(self.block).take_while(|_| !run.is_cancelled()) {
            let (memory, end) =
                (memory.with_rows(scratch, self.depth, first), rows.end.min(first + self.block));
            let share = |count: usize| count / self.rows * first..count / self.rows * end;
            for member in &self.members {
                // SAFETY: the caller's promise.
                unsafe {
                    match member {
                        Member::Loop(nest) => nest.run_rows(&memory, share(nest.count()), run),
                        Member::Group(group) => {
                            group.run_rows(&memory, share(group.rows), scratch, run)
                        }
                        Member::Product(product) => {
                            product.run(
                                &memory,
                                share(product.entries()),
                                scratch.add(self.local_bytes),
                                run,
                            );
                        }
                    }
                }
            }
        }
    }
}
