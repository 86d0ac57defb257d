//! Small matrices, one in each lane of a vector.

use std::mem::MaybeUninit;
use std::ops::Range;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Isa, Kernel, Target};

use super::Layout;
use super::number::{Number, with_fma};
use super::solve::System;
use crate::support::tasks::{Tasks, nanoseconds};

/// The most rows of a small matrix.
pub const MOST_ROWS: usize = 32;

const LANES: usize = 8;

/// Whether a batch is better off here than in panels.
pub fn suits(n: usize, count: usize) -> bool {
    n <= if count >= LANES { MOST_ROWS } else { 10 }
}

/// What to do with each triangle.
pub enum Job {
    Factor { n: usize, layout: Layout },
    Solve(System),
}

struct Small<T> {
    job: Job,
    count: usize,
    isa: Isa,
    tasks: Tasks,
    number: std::marker::PhantomData<T>,
}

pub fn plan<T: Number>(job: Job, count: usize, target: Target) -> Box<dyn Kernel> {
    let (n, columns) = match &job {
        Job::Factor { n, .. } => (*n, n / 3),
        Job::Solve(system) => (system.n, system.columns),
    };
    let cost = nanoseconds(count, (n * n) as f64 * (1.0 + 0.1 * columns as f64));
    let lanes = if count < LANES { 1 } else { LANES };
    let tasks = Tasks::new(count.div_ceil(LANES), cost, target)
        .with_scratch(n * (n + 1) / 2 * lanes * size_of::<T>());
    Box::new(Small::<T> { job, count, isa: target.isa, tasks, number: std::marker::PhantomData })
}

impl<T: Number> Kernel for Small<T> {
    fn scratch_bytes(&self) -> usize {
        self.tasks.scratch_bytes()
    }

    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        // SAFETY: each matrix has its own result, and the scratch holds a triangle for each lane.
        unsafe {
            self.tasks.run(call, &|groups, scratch| {
                let matrices = groups.start * LANES..self.count.min(groups.end * LANES);
                with_fma!(self.isa, FUSED => {
                    let rest = self.work::<LANES, FUSED>(call, matrices, scratch.cast());
                    self.work::<1, FUSED>(call, rest, scratch.cast());
                });
            })
        }
    }
}

impl<T: Number> Small<T> {
    /// Does whole groups of `L` matrices, and returns the rest.
    #[inline(always)]
    unsafe fn work<const L: usize, const FUSED: bool>(
        &self,
        call: &Call<'_>,
        mut matrices: Range<usize>,
        triangle: *mut [T; L],
    ) -> Range<usize> {
        while matrices.len() >= L {
            let group = Group::<T, L> { first: matrices.start, triangle };
            // SAFETY: the caller's promise.
            unsafe {
                match &self.job {
                    Job::Factor { n, layout } => group.factor::<FUSED>(call, *n, *layout),
                    Job::Solve(system) => group.solve::<FUSED>(call, *system),
                }
            }
            matrices.start += L;
        }
        matrices
    }
}

/// `L` consecutive matrices, with room for their triangles. Its methods need the indices that they
/// are given to lie within those.
#[derive(Clone, Copy)]
struct Group<T, const L: usize> {
    first: usize,
    triangle: *mut [T; L],
}

impl<T: Number, const L: usize> Group<T, L> {
    #[inline(always)]
    fn row(self, i: usize) -> *mut [T; L] {
        self.triangle.wrapping_add(i * (i + 1) / 2)
    }

    #[inline(always)]
    unsafe fn read(self, tensor: *const u8, layout: Layout, i: usize, j: usize) -> [T; L] {
        let (at, mut values) = (layout.at(self.first, i, j), [T::ZERO; L]);
        for (lane, value) in values.iter_mut().enumerate() {
            // SAFETY: see the type.
            *value = unsafe { *tensor.cast::<T>().add(at + lane * layout.size) };
        }
        values
    }

    #[inline(always)]
    unsafe fn write(self, tensor: *mut u8, layout: Layout, i: usize, j: usize, values: [T; L]) {
        let at = layout.at(self.first, i, j);
        for (lane, &value) in values.iter().enumerate() {
            // SAFETY: see the type.
            unsafe { *tensor.cast::<T>().add(at + lane * layout.size) = value };
        }
    }

    #[inline(always)]
    unsafe fn factor<const FUSED: bool>(self, call: &Call<'_>, n: usize, layout: Layout) {
        let (operand, result) = (call.inputs[0], call.outputs[0]);
        // SAFETY: see the type. Each entry is written before it is read.
        unsafe {
            let mut pivots = [T::ONE; L];
            for j in 0..n {
                for i in j..n {
                    let mut rest = self.read(operand, layout, i, j);
                    for k in 0..j {
                        let (a, b) = (*self.row(i).add(k), *self.row(j).add(k));
                        for lane in 0..L {
                            rest[lane] = rest[lane].less::<FUSED>(a[lane], b[lane].conj());
                        }
                    }
                    if i == j {
                        for value in &mut rest {
                            *value = value.root();
                        }
                        pivots = rest;
                    } else {
                        for lane in 0..L {
                            rest[lane] = rest[lane].over(pivots[lane]);
                        }
                    }
                    *self.row(i).add(j) = rest;
                }
            }
            // A NaN in any pivot reaches the last.
            for i in 0..n {
                for j in 0..=i {
                    let mut values = *self.row(i).add(j);
                    for lane in 0..L {
                        values[lane] = if pivots[lane].is_nan() { T::NAN } else { values[lane] };
                    }
                    self.write(result, layout, j, i, [T::ZERO; L]);
                    self.write(result, layout, i, j, values);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn solve<const FUSED: bool>(self, call: &Call<'_>, system: System) {
        let System { n, a, b, conjugate, unit_diagonal, .. } = system;
        let mut x = [MaybeUninit::<[T; L]>::uninit(); MOST_ROWS];
        // SAFETY: see the type. Each entry is written before it is read.
        unsafe {
            for i in 0..n {
                for j in 0..=i {
                    let mut values = self.read(call.inputs[0], a, i, j);
                    for value in &mut values {
                        *value = value.conj_if(conjugate);
                    }
                    *self.row(i).add(j) = values;
                }
            }
            for column in 0..system.columns {
                for i in 0..n {
                    let mut rest = self.read(call.inputs[1], b, i, column);
                    for (k, known) in x[..i].iter().enumerate() {
                        let (a, known) = (*self.row(i).add(k), known.assume_init());
                        for lane in 0..L {
                            rest[lane] = rest[lane].less::<FUSED>(a[lane], known[lane]);
                        }
                    }
                    if !unit_diagonal {
                        let pivots = *self.row(i).add(i);
                        for lane in 0..L {
                            rest[lane] = rest[lane].over(pivots[lane]);
                        }
                    }
                    x[i].write(rest);
                    self.write(call.outputs[0], b, i, column, rest);
                }
            }
        }
    }
}
