//! Triangular systems.

use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Kernel, Target};
use ferrule_ir::op::{Transposition, TriangularSolve};

use super::number::{Number, with_fma};
use super::panels::Triangle;
use super::small::{self, Job};
use super::{Batch, Layout};
use crate::support::Planner;
use crate::support::tasks::{Tasks, nanoseconds};

/// With no more right-hand sides than this, packing the triangle is not worth it.
const FEW_COLUMNS: usize = 4;

/// `a x = b` for a lower triangle `a` of `n` rows.
#[derive(Clone, Copy)]
pub struct System {
    pub n: usize,
    pub columns: usize,
    pub a: Layout,
    /// That of `x` too.
    pub b: Layout,
    pub conjugate: bool,
    pub unit_diagonal: bool,
}

impl System {
    fn new(solve: &TriangularSolve, rows: usize, columns: usize) -> Self {
        // `x a = b` is `aᵀ xᵀ = bᵀ`.
        let mut b = Layout::dense(rows, columns).transposed_if(!solve.left_side);
        let (n, columns) = if solve.left_side { (rows, columns) } else { (columns, rows) };
        let transposed = (solve.transposition != Transposition::None) == solve.left_side;
        let mut a = Layout::dense(n, n).transposed_if(transposed);
        // An upper triangle is a lower one with both axes reversed.
        if solve.lower == transposed {
            a = a.upside_down(n).transposed_if(true).upside_down(n).transposed_if(true);
            b = b.upside_down(n);
        }
        let conjugate = solve.transposition == Transposition::Adjoint;
        Self { n, columns, a, b, conjugate, unit_diagonal: solve.unit_diagonal }
    }
}

struct Solve<T, const W: usize> {
    system: System,
    batch: Batch,
    /// The right-hand sides of one matrix, singly if they are few and otherwise by panels.
    sides: Tasks,
    number: PhantomData<T>,
}

pub fn plan<T: Number, const W: usize>(
    planner: &Planner<'_>,
    solve: &TriangularSolve,
) -> Box<dyn Kernel> {
    let result = planner.result(0);
    let [.., rows, columns] = *result.dims() else { unreachable!("verified to hold matrices") };
    let (system, count) =
        (System::new(solve, rows, columns), result.element_count() / (rows * columns));
    let System { n, columns, .. } = system;
    if small::suits(n, count) && columns <= if count == 1 { 8 } else { small::MOST_ROWS } {
        return small::plan::<T>(Job::Solve(system), count, planner.target);
    }
    let (items, width, packed, cost) = if columns <= FEW_COLUMNS {
        (columns, 1, 0, nanoseconds(n * columns, 10.0 + 0.1 * n as f64))
    } else {
        let each = 2.0 + Triangle::<T, W>::STEP_COST * n as f64 / 2.0;
        (columns.div_ceil(W), W, Triangle::<T, W>::bytes(n), nanoseconds(n * columns, each))
    };
    let sides = |target: Target| {
        Tasks::new(items, cost, target).with_scratch(n.next_multiple_of(W) * width * size_of::<T>())
    };
    let scratch = |target| sides(target).scratch_bytes().saturating_add(packed);
    let batch = Batch::new(count, cost, planner.target, scratch);
    Box::new(Solve::<T, W> { system, sides: sides(batch.within), batch, number: PhantomData })
}

impl<T: Number, const W: usize> Kernel for Solve<T, W> {
    fn scratch_bytes(&self) -> usize {
        self.batch.tasks.scratch_bytes()
    }

    fn cost(&self) -> u64 {
        self.batch.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        // SAFETY: each column of each matrix has its own results, and the scratch is as planned.
        unsafe {
            self.batch.run(call, &|call, matrix| {
                if self.system.columns > FEW_COLUMNS {
                    return self.by_panels(call, matrix);
                }
                self.sides.run(call, &|columns, scratch| {
                    with_fma!(self.batch.within.isa, FUSED => for column in columns {
                        solve_column::<T, FUSED>(call, self.system, matrix, column, scratch.cast());
                    });
                })
            })
        }
    }
}

impl<T: Number, const W: usize> Solve<T, W> {
    unsafe fn by_panels(&self, call: &Call<'_>, matrix: usize) -> Result<()> {
        let System { n, columns, a, b, conjugate, unit_diagonal } = self.system;
        let [coefficients, sides] = [0, 1].map(|position| call.inputs[position].cast::<T>());
        let (result, target, blocks) =
            (call.outputs[0].cast::<T>(), self.batch.within, n.div_ceil(W));
        // SAFETY: a task writes only its own panels, or their columns of the result.
        unsafe {
            let triangle = Triangle::<T, W>::new(call.scratch.add(self.sides.scratch_bytes()), n);
            Tasks::new(blocks, nanoseconds(n * n, 0.3), target).run(call, &|panels, _| {
                for panel in panels {
                    // Substitution conjugates what it is given.
                    triangle.pack(panel, |i, j| {
                        (*coefficients.add(a.at(matrix, i, j))).conj_if(!conjugate)
                    });
                    for lane in (0..W).filter(|_| unit_diagonal) {
                        (*triangle.panel(panel).add(panel * W + lane))[lane] = T::ONE;
                    }
                }
            })?;
            self.sides.run(call, &|panels, scratch| {
                for first in panels.map(|panel| panel * W) {
                    let (x, width) =
                        (from_raw_parts_mut(scratch.cast(), blocks * W), W.min(columns - first));
                    x[if width == W { n } else { 0 }..].fill([T::ZERO; W]);
                    let whole_rows = width == W && b.column == 1;
                    for (i, row) in x[..n].iter_mut().enumerate() {
                        if whole_rows {
                            *row = *sides.add(b.at(matrix, i, first)).cast();
                        } else {
                            (0..width)
                                .for_each(|j| row[j] = *sides.add(b.at(matrix, i, first + j)));
                        }
                    }
                    for block in (0..blocks).take_while(|_| call.cancel.check().is_ok()) {
                        triangle.substitute(target.isa, block, x.as_mut_ptr());
                    }
                    for (i, row) in x[..n].iter().enumerate() {
                        if whole_rows {
                            *result.add(b.at(matrix, i, first)).cast() = *row;
                        } else {
                            (0..width)
                                .for_each(|j| *result.add(b.at(matrix, i, first + j)) = row[j]);
                        }
                    }
                }
            })
        }
    }
}

/// Solves for one column, reading the triangle where it lies, along whichever axis is contiguous.
#[inline(always)]
unsafe fn solve_column<T: Number, const FUSED: bool>(
    call: &Call<'_>,
    system: System,
    matrix: usize,
    column: usize,
    scratch: *mut T,
) {
    let System { n, a, b, conjugate, unit_diagonal, .. } = system;
    let [coefficients, sides] = [0, 1].map(|position| call.inputs[position].cast::<T>());
    // `x` is kept in the order of the triangle's memory, so a range of it may be reversed.
    let (reversed, by_rows) = (a.row < 0, a.column.abs() == 1);
    let place = |i: usize| if reversed { n - 1 - i } else { i };
    // SAFETY: the caller vouches for the matrix and the column, and for scratch of `n` elements.
    unsafe {
        let x = from_raw_parts_mut(scratch, n);
        (0..n).for_each(|i| x[place(i)] = *sides.add(b.at(matrix, i, column)));
        for i in 0..n {
            let diagonal = coefficients.add(a.at(matrix, i, i));
            let (before, rest) = x.split_at_mut(place(i));
            let (value, after) = rest.split_first_mut().expect("a place is below n");
            let (others, line) = if by_rows != reversed {
                (before, from_raw_parts(diagonal.sub(place(i)), place(i)))
            } else {
                (after, from_raw_parts(diagonal.add(1), n - 1 - place(i)))
            };
            if by_rows {
                *value = less_dot::<T, FUSED>(*value, line, others, conjugate);
            }
            if !unit_diagonal {
                *value = value.over((*diagonal).conj_if(conjugate));
            }
            let value = *value;
            if !by_rows {
                for (other, entry) in others.iter_mut().zip(line) {
                    *other = other.less::<FUSED>(entry.conj_if(conjugate), value);
                }
            }
            *call.outputs[0].cast::<T>().add(b.at(matrix, i, column)) = value;
        }
    }
}

#[inline(always)]
fn less_dot<T: Number, const FUSED: bool>(total: T, a: &[T], b: &[T], conjugate: bool) -> T {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [T::ZERO; 16];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for lane in 0..16 {
            sums[lane] = sums[lane].less::<FUSED>(a[lane].conj_if(conjugate), b[lane]);
        }
    }
    let mut total = total;
    for (a, &b) in a_rest.iter().zip(b_rest) {
        total = total.less::<FUSED>(a.conj_if(conjugate), b);
    }
    if !a_blocks.is_empty() {
        for half in [8, 4, 2, 1] {
            (0..half).for_each(|lane| sums[lane] = sums[lane].plus(sums[lane + half]));
        }
        total = total.plus(sums[0]);
    }
    total
}
