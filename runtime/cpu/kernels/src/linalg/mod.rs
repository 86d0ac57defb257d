//! Cholesky factors and triangular systems. The other factorizations have a crate of their own.
//!
//! Every variant is turned, by strides, into one about a lower triangle. Large matrices are packed
//! into panels and worked on in register tiles; small ones are done a vector of matrices at a time.

mod cholesky;
mod number;
mod panels;
mod routine;
mod small;
mod solve;
mod widened;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Call, Kernel, Target};
use ferrule_ir::ElementType;
use ferrule_ir::op::TriangularSolve;
use num_complex::Complex;

pub use routine::routine;

use crate::support::Planner;
use crate::support::convert::wide_type;
use crate::support::tasks::{Tasks, whole_lines};

/// Calls `$plan::<T, W>` for the type to compute in, with panels `W` wide.
macro_rules! by_type {
    ($planner:ident, $($plan:ident)::+, $attributes:ident) => {{
        let element = $planner.result(0).element();
        let kernel = match wide_type(element) {
            ElementType::F32 => $($plan)::+::<f32, 16>($planner, $attributes),
            ElementType::F64 => $($plan)::+::<f64, 8>($planner, $attributes),
            ElementType::C64 => $($plan)::+::<Complex<f32>, 4>($planner, $attributes),
            ElementType::C128 => $($plan)::+::<Complex<f64>, 4>($planner, $attributes),
            _ => return Err(Error::unimplemented(format!("triangular matrices of {element}"))),
        };
        Ok(if wide_type(element) == element { kernel } else { widened::plan($planner, kernel) })
    }};
}

pub fn cholesky(planner: &Planner<'_>, lower: bool) -> Result<Box<dyn Kernel>> {
    by_type!(planner, cholesky::plan, lower)
}

pub fn triangular_solve(planner: &Planner<'_>, solve: &TriangularSolve) -> Result<Box<dyn Kernel>> {
    by_type!(planner, solve::plan, solve)
}

/// Where the elements of a batch of matrices lie.
#[derive(Clone, Copy)]
struct Layout {
    /// The elements of each matrix.
    size: usize,
    origin: isize,
    row: isize,
    column: isize,
}

impl Layout {
    fn dense(rows: usize, columns: usize) -> Self {
        Self { size: rows * columns, origin: 0, row: columns as isize, column: 1 }
    }

    fn transposed_if(self, transpose: bool) -> Self {
        if transpose { Self { row: self.column, column: self.row, ..self } } else { self }
    }

    fn upside_down(self, rows: usize) -> Self {
        Self { origin: self.origin + (rows as isize - 1) * self.row, row: -self.row, ..self }
    }

    #[inline(always)]
    fn at(&self, matrix: usize, row: usize, column: usize) -> usize {
        let within = self.origin + row as isize * self.row + column as isize * self.column;
        matrix * self.size + within as usize
    }
}

/// The threads take large matrices one each if there are enough, and otherwise share each in turn.
struct Batch {
    tasks: Tasks,
    /// The threads that work on one matrix.
    within: Target,
}

impl Batch {
    /// `scratch` gives the bytes that one matrix needs with some threads.
    fn new(count: usize, cost: u64, target: Target, scratch: impl Fn(Target) -> usize) -> Self {
        let alone = Target { threads: 1, ..target };
        let (across, within) =
            if count >= target.threads { (target, alone) } else { (alone, target) };
        let tasks = Tasks::new(count, cost.saturating_mul(count as u64), across);
        Self { tasks: tasks.with_scratch(whole_lines(scratch(within))), within }
    }

    /// Calls `work` for each matrix, with a call whose scratch is that matrix's own.
    unsafe fn run(
        &self,
        call: &Call<'_>,
        work: &dyn Fn(&Call<'_>, usize) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller's work touches only its own matrix. It fails only when cancelled,
        // which `run` then reports.
        unsafe {
            self.tasks.run(call, &|mut matrices, scratch| {
                let _ = matrices.try_for_each(|matrix| work(&Call { scratch, ..*call }, matrix));
            })
        }
    }
}
