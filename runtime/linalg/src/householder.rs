//! Householder reflectors as LAPACK stores them.
//!
//! A reflector is `H = I - tau v vᴴ`, where `v` is 1 and then a tail. The tails of a sequence
//! `Q = H₀ H₁ …` lie below the diagonal of a matrix.

use faer::linalg::matmul::matmul;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef, Par};

use crate::job::{Threads, by_columns, column, column_mut};
use crate::room::{Need, Room};
use crate::scalar::{Scalar, divide, norm, subtract};

/// How many reflectors are applied together, as three products.
pub const BLOCK: usize = 32;

/// Below this many elements, plain loops beat a call to faer.
const SMALL: usize = 200;

/// The room for applying reflectors of `length` to `vectors` vectors.
pub fn scratch<T>(length: usize, vectors: usize) -> Need {
    let block = BLOCK.min(length);
    Need::matrices::<T>(1, length, block)
        + Need::matrices::<T>(2, block, block)
        + Need::matrices::<T>(2, block.max(1), vectors)
}

/// Finds the reflector whose adjoint turns `x` into a real number and zeros. Leaves that number and
/// the tail in `x`, and gives `tau`.
#[inline]
pub fn make<T: Scalar>(x: &mut [T]) -> T {
    let Some((head, tail)) = x.split_first() else { return T::ZERO };
    if head.im() == 0.0 && tail.iter().all(|&each| each == T::ZERO) {
        return T::ZERO;
    }
    let (mut length, mut unit) = (norm(x), 1.0);
    // Subnormal numbers have too few digits to make an orthogonal matrix.
    if length < T::TINY / T::EPSILON {
        unit = T::TINY / T::EPSILON;
        x.iter_mut().for_each(|each| *each = each.times(unit.recip()));
        length = norm(x);
    }
    let (alpha, beta) = (x[0], -length.copysign(x[0].re()));
    divide(&mut x[1..], T::from_parts(alpha.re() - beta, alpha.im()));
    x[0] = T::from_real(beta * unit);
    T::from_parts((beta - alpha.re()) / beta, -alpha.im() / beta)
}

/// `c = H c`.
pub fn reflect<T: Scalar>(tail: &[T], tau: T, mut c: MatMut<'_, T>, mut room: Room<'_>) {
    if tau == T::ZERO {
        return;
    }
    if c.nrows() * c.ncols() < SMALL {
        for j in 0..c.ncols() {
            let terms = tail.iter().zip(1..).map(|(&v, i)| v.conjugate() * c[(i, j)]);
            let weight = tau * terms.fold(c[(0, j)], |sum, term| sum + term);
            c[(0, j)] -= weight;
            tail.iter().zip(1..).for_each(|(&v, i)| c[(i, j)] -= weight * v);
        }
        return;
    }
    let tail = MatRef::from_column_major_slice(tail, tail.len(), 1);
    let mut weights = room.matrix::<T>(1, c.ncols());
    let (mut top, rest) = c.split_at_row_mut(1);
    matmul(weights.rb_mut(), Accum::Replace, tail.adjoint(), rest.rb(), T::ONE, Par::Seq);
    for j in 0..top.ncols() {
        weights[(0, j)] = tau * (weights[(0, j)] + top[(0, j)]);
        top[(0, j)] -= weights[(0, j)];
    }
    matmul(rest, Accum::Add, tail, weights.rb(), -T::ONE, Par::Seq);
}

/// What is done with a sequence of reflectors.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// `c = Q c`.
    Multiply,
    /// `c = Qᴴ c`.
    MultiplyAdjoint,
    /// `c = Q c` for a `c` that starts as the identity, whose zeros need no work.
    Form,
}

/// Applies the reflectors that `tails` and `taus` hold to the columns of `c`.
pub fn apply<T: Scalar>(
    tails: MatRef<'_, T>,
    taus: &[T],
    action: Action,
    mut c: MatMut<'_, T>,
    mut room: Room<'_>,
    threads: Threads<'_>,
) {
    let adjoint = action == Action::MultiplyAdjoint;
    let is_worth_blocks = c.ncols() >= 8 && c.nrows() * c.ncols() >= 1024;
    let width = if is_worth_blocks { BLOCK } else { 1 };
    let blocks = taus.len().div_ceil(width);
    for block in 0..blocks {
        let start = width * if adjoint { block } else { blocks - 1 - block };
        let taus = &taus[start..taus.len().min(start + width)];
        let first_column = if action == Action::Form { start } else { 0 };
        let c = c.rb_mut().get_mut(start.., first_column..);
        if let &[tau] = taus {
            let tau = if adjoint { tau.conjugate() } else { tau };
            reflect(&column(tails, start)[start + 1..], tau, c, room.rest());
        } else {
            apply_block(tails.get(start.., start..), taus, adjoint, c, room.rest(), threads);
        }
    }
}

/// Applies a few reflectors in the form `Q = I - V T Vᴴ`.
fn apply_block<T: Scalar>(
    tails: MatRef<'_, T>,
    taus: &[T],
    adjoint: bool,
    c: MatMut<'_, T>,
    mut room: Room<'_>,
    threads: Threads<'_>,
) {
    let count = taus.len();
    let mut v = room.matrix::<T>(c.nrows(), count);
    for j in 0..count {
        let to = column_mut(v.rb_mut(), j);
        to[j] = T::ONE;
        to[j + 1..].copy_from_slice(&column(tails, j)[j + 1..]);
    }
    let v = v.rb();
    let [mut overlaps, mut t] = [(); 2].map(|()| room.matrix::<T>(count, count));
    matmul(overlaps.rb_mut(), Accum::Replace, v.adjoint(), v, T::ONE, Par::Seq);
    for (j, &tau) in taus.iter().enumerate() {
        let (earlier, later) = t.rb_mut().split_at_col_mut(j);
        let new = column_mut(later, 0);
        for k in 0..j {
            subtract(new, tau * overlaps[(k, j)], &column(earlier.rb(), k)[..=k]);
        }
        new[j] = tau;
    }
    let t = t.rb();
    let [projections, weights] = [(); 2].map(|()| room.matrix::<T>(count, c.ncols()));
    by_columns(threads, [c, projections, weights], 2 * count, &|[
        c,
        mut projections,
        mut weights,
    ]| {
        matmul(projections.rb_mut(), Accum::Replace, v.adjoint(), c.rb(), T::ONE, Par::Seq);
        if adjoint {
            matmul(
                weights.rb_mut(),
                Accum::Replace,
                t.adjoint(),
                projections.rb(),
                T::ONE,
                Par::Seq,
            );
        } else {
            matmul(weights.rb_mut(), Accum::Replace, t, projections.rb(), T::ONE, Par::Seq);
        }
        matmul(c, Accum::Add, v, weights.rb(), -T::ONE, Par::Seq);
    });
}
