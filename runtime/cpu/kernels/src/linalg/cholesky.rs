//! Cholesky factors. The other triangle is zero, and a failed factor is a triangle of NaN.

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Kernel};

use super::number::Number;
use super::panels::Triangle;
use super::small::{self, Job};
use super::{Batch, Layout};
use crate::support::Planner;
use crate::support::tasks::{Tasks, nanoseconds};

struct Cholesky<T, const W: usize> {
    n: usize,
    layout: Layout,
    batch: Batch,
    number: std::marker::PhantomData<T>,
}

pub fn plan<T: Number, const W: usize>(planner: &Planner<'_>, lower: bool) -> Box<dyn Kernel> {
    let result = planner.result(0);
    let n = result.dims()[result.rank() - 1];
    let count = result.element_count() / (n * n);
    // The upper factor of a matrix is the transposed lower factor of its transpose.
    let layout = Layout::dense(n, n).transposed_if(!lower);
    if small::suits(n, count) {
        return small::plan::<T>(Job::Factor { n, layout }, count, planner.target);
    }
    let cost = nanoseconds(n * n, 1.0 + Triangle::<T, W>::STEP_COST * n as f64 / 6.0);
    let batch = Batch::new(count, cost, planner.target, |_| Triangle::<T, W>::bytes(n));
    Box::new(Cholesky::<T, W> { n, layout, batch, number: std::marker::PhantomData })
}

impl<T: Number, const W: usize> Kernel for Cholesky<T, W> {
    fn scratch_bytes(&self) -> usize {
        self.batch.tasks.scratch_bytes()
    }

    fn cost(&self) -> u64 {
        self.batch.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        // SAFETY: each matrix has its own result and scratch.
        unsafe { self.batch.run(call, &|call, matrix| self.factor(call, matrix)) }
    }
}

impl<T: Number, const W: usize> Cholesky<T, W> {
    unsafe fn factor(&self, call: &Call<'_>, matrix: usize) -> Result<()> {
        let Self { n, layout, .. } = *self;
        let (operand, result) = (call.inputs[0].cast::<T>(), call.outputs[0].cast::<T>());
        let (triangle, panels) = (Triangle::<T, W>::new(call.scratch, n), n.div_ceil(W));
        let (target, isa) = (self.batch.within, self.batch.within.isa);
        let copies = Tasks::new(panels, nanoseconds(n * n, 0.4), target);
        // SAFETY: a task writes only its own panels, or their rows of the result, and reads besides
        // only a panel that was finished before.
        unsafe {
            copies.run(call, &|panels, _| {
                let rows = panels.start * W..n.min(panels.end * W);
                result.add((matrix * n + rows.start) * n).write_bytes(0, rows.len() * n);
                for panel in panels {
                    triangle.pack(panel, |i, j| *operand.add(layout.at(matrix, i, j)));
                }
            })?;
            for block in 0..panels {
                triangle.substitute(isa, block, triangle.panel(block));
                let (later, steps) = (panels - block - 1, (block + 1) * W * W * W);
                let cost = nanoseconds(later * steps, Triangle::<T, W>::STEP_COST);
                Tasks::new(later, cost, target).run(call, &|panels, _| {
                    for panel in panels {
                        triangle.substitute(isa, block, triangle.panel(block + 1 + panel));
                    }
                })?;
            }
            // A NaN in any pivot reaches the last.
            if (*triangle.panel(panels - 1).add(n - 1))[(n - 1) % W].is_nan() {
                for i in 0..n {
                    (0..=i).for_each(|j| *result.add(layout.at(matrix, i, j)) = T::NAN);
                }
                return Ok(());
            }
            copies.run(call, &|panels, _| {
                panels.for_each(|panel| triangle.unpack(panel, result, layout, matrix));
            })
        }
    }
}
