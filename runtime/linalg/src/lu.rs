//! LU with partial pivoting, as `getrf`: a zero pivot leaves its column alone.

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, Par};

use crate::job::{Failed, Job, Sizes, Threads, by_columns, column, column_mut};
use crate::room::Need;
use crate::scalar::{Scalar, divide, position_of_largest, subtract};

/// Up to this many pivots are found by plain loops, or twice as many in a small matrix.
const NARROW: usize = 8;

pub fn scratch<T>(Sizes { m, n, .. }: Sizes) -> Need {
    Need::matrices::<T>(1, m, n) + Need::vectors::<usize>(2, m)
}

/// Gives the packed factors, the row that each step exchanged, and the order of all rows.
pub fn lu<T: Scalar>(job: &mut Job<'_>) -> Result<(), Failed> {
    let Sizes { m, n, .. } = job.sizes;
    let mut a = job.matrix::<T>();
    let (pivots, order) = (job.room.vector(m.min(n)), job.room.vector::<i32>(m));
    factor(a.rb_mut(), pivots, job.threads);
    order.iter_mut().enumerate().for_each(|(row, place)| *place = row as i32);
    exchange(order, pivots);
    job.give_matrix(0, a.rb());
    job.give(1, pivots.iter().map(|&row| row as i32));
    job.give(2, order.iter().copied());
    Ok(())
}

#[inline]
fn exchange<T>(rows: &mut [T], pivots: &[usize]) {
    pivots.iter().enumerate().for_each(|(step, &row)| rows.swap(step, row));
}

/// Halves the columns until they are few, so that nearly all the work is in products.
fn factor<T: Scalar>(a: MatMut<'_, T>, pivots: &mut [usize], threads: Threads<'_>) {
    if pivots.len() <= NARROW || a.nrows().max(a.ncols()) <= 2 * NARROW {
        return eliminate(a, pivots);
    }
    let half = (pivots.len() / 2).next_multiple_of(NARROW);
    let (mut left, mut right) = a.split_at_col_mut(half);
    let (first, second) = pivots.split_at_mut(half);
    factor(left.rb_mut(), first, threads);
    let (triangle, below) = left.rb().split_at_row(half);
    by_columns(threads, [right.rb_mut()], half, &|[mut band]| {
        (0..band.ncols()).for_each(|j| exchange(column_mut(band.rb_mut(), j), first));
        let (mut top, bottom) = band.split_at_row_mut(half);
        solve_unit_lower_triangular_in_place(triangle, top.rb_mut(), Par::Seq);
        matmul(bottom, Accum::Add, below, top.rb(), -T::ONE, Par::Seq);
    });
    factor(right.get_mut(half.., ..), second, threads);
    (0..half).for_each(|j| exchange(&mut column_mut(left.rb_mut(), j)[half..], second));
    second.iter_mut().for_each(|row| *row += half);
}

fn eliminate<T: Scalar>(mut a: MatMut<'_, T>, pivots: &mut [usize]) {
    for (step, row) in pivots.iter_mut().enumerate() {
        *row = step + position_of_largest(column(a.rb(), step)[step..].iter().map(|x| x.size()));
        if *row != step {
            (0..a.ncols()).for_each(|j| column_mut(a.rb_mut(), j).swap(step, *row));
        }
        let (left, mut right) = a.rb_mut().split_at_col_mut(step + 1);
        let (done, multipliers) = column_mut(left, step).split_at_mut(step + 1);
        if done[step] != T::ZERO {
            divide(multipliers, done[step]);
        }
        for j in 0..right.ncols() {
            let (done, rest) = column_mut(right.rb_mut(), j).split_at_mut(step + 1);
            subtract(rest, done[step], multipliers);
        }
    }
}
