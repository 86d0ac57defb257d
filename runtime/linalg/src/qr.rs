//! QR as `geqrf` and `geqp3` leave it, and its `Q` formed (`orgqr`) or applied (`ormqr`).

use faer::MatMut;
use faer::perm::swap_cols_idx;
use faer::reborrow::{Reborrow, ReborrowMut};

use crate::householder::{self, Action, BLOCK};
use crate::job::{Failed, Job, Sizes, Threads, column, column_mut, set_identity};
use crate::room::{Need, Room};
use crate::scalar::{Scalar, norm, position_of_largest};

/// Up to this many columns are reduced one at a time.
const NARROW: usize = 8;

/// Enough for any routine that is made of reflectors.
pub fn scratch<T>(Sizes { m, n, others, .. }: Sizes) -> Need {
    let widest = n.max(others);
    Need::matrices::<T>(2, m, widest)
        + Need::vectors::<T>(2, m.max(n))
        + Need::vectors::<f64>(3, n)
        + householder::scratch::<T>(m, widest)
}

/// Gives `R` above the tails of the reflectors, and their `taus`.
pub fn qr<T: Scalar>(job: &mut Job<'_>) -> Result<(), Failed> {
    let mut a = job.matrix::<T>();
    let taus = job.room.vector(a.nrows().min(a.ncols()));
    factor(a.rb_mut(), taus, job.room.rest(), job.threads);
    job.give_matrix(0, a.rb());
    job.give(1, taus.iter().copied());
    Ok(())
}

pub fn factor<T: Scalar>(
    mut a: MatMut<'_, T>,
    taus: &mut [T],
    mut room: Room<'_>,
    threads: Threads<'_>,
) {
    if a.ncols() <= NARROW || a.nrows() * a.ncols() <= 48 * 48 {
        for (step, tau) in taus.iter_mut().enumerate() {
            *tau = reduce_column(a.rb_mut(), step, room.rest());
        }
        return;
    }
    let width = if taus.len() > BLOCK { BLOCK } else { NARROW };
    for taus in taus.chunks_mut(width) {
        let (mut panel, mut rest) = a.split_at_col_mut(taus.len());
        factor(panel.rb_mut(), taus, room.rest(), threads);
        let action = Action::MultiplyAdjoint;
        householder::apply(panel.rb(), taus, action, rest.rb_mut(), room.rest(), threads);
        a = rest.get_mut(taus.len().., ..);
    }
}

/// Clears column `step` below the diagonal, and gives the reflector's `tau`.
#[inline]
fn reduce_column<T: Scalar>(a: MatMut<'_, T>, step: usize, room: Room<'_>) -> T {
    let (first, rest) = a.get_mut(step.., step..).split_at_col_mut(1);
    let x = column_mut(first, 0);
    let tau = householder::make(x);
    householder::reflect(&x[1..], tau.conjugate(), rest, room);
    tau
}

/// QR of the columns in order of what is left of their norms, after those whose mark is not zero.
/// Gives the order too, counting from 1.
pub fn pivoted<T: Scalar>(job: &mut Job<'_>) -> Result<(), Failed> {
    let Sizes { m, n, .. } = job.sizes;
    let mut a = job.matrix::<T>();
    let (order, taus) = (job.vector::<i32>(1), job.room.vector::<T>(m.min(n)));
    let mut marked = 0;
    for j in 0..n {
        if std::mem::replace(&mut order[j], j as i32 + 1) != 0 {
            swap_cols_idx(a.rb_mut(), marked, j);
            order.swap(marked, j);
            marked += 1;
        }
    }
    // Each column's norm below the rows that are done, and that norm when it was last computed.
    let norms = job.room.vector::<[f64; 2]>(n);
    norms.iter_mut().enumerate().for_each(|(j, pair)| *pair = [norm(column(a.rb(), j)); 2]);
    for (step, tau) in taus.iter_mut().enumerate() {
        if step >= marked {
            let best = step + position_of_largest(norms[step..].iter().map(|pair| pair[0]));
            swap_cols_idx(a.rb_mut(), step, best);
            order.swap(step, best);
            norms.swap(step, best);
        }
        *tau = reduce_column(a.rb_mut(), step, job.room.rest());
        for (j, pair) in
            norms.iter_mut().enumerate().skip(step + 1).filter(|(_, pair)| pair[0] > 0.0)
        {
            let kept =
                (1.0 - a[(step, j)].cast::<T::Wide>().times(pair[0].recip()).squared()).max(0.0);
            // Taking a row away from a norm cancels digits, which only a new sum brings back.
            if kept * (pair[0] / pair[1]).powi(2) <= T::EPSILON.sqrt() {
                *pair = [norm(&column(a.rb(), j)[step + 1..]); 2];
            } else {
                pair[0] *= kept.sqrt();
            }
        }
    }
    job.give_matrix(0, a.rb());
    job.give(1, order.iter().copied());
    job.give(2, taus.iter().copied());
    Ok(())
}

/// Gives the leading columns of `Q`.
pub fn product<T: Scalar>(job: &mut Job<'_>) -> Result<(), Failed> {
    let (tails, taus) = (job.matrix::<T>(), job.vector::<T>(1));
    let mut q = job.room.matrix(tails.nrows(), tails.ncols());
    set_identity(q.rb_mut());
    householder::apply(tails.rb(), taus, Action::Form, q.rb_mut(), job.room.rest(), job.threads);
    job.give_matrix(0, q.rb());
    Ok(())
}

/// Where `Q` stands in a product.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Left,
    Right,
}

/// Multiplies a matrix by `Q` or by its adjoint.
pub fn multiply<T: Scalar>(job: &mut Job<'_>, side: Side, adjoint: bool) -> Result<(), Failed> {
    let Sizes { m, n, others, .. } = job.sizes;
    // `C Q` is the transpose of `Qᵀ Cᵀ`, and `Qᵀ` is the adjoint of the conjugate reflectors.
    let right = side == Side::Right;
    let conjugate = |each: T| if right { each.conjugate() } else { each };
    let (tails, taus) = (job.matrix_with(0, [m, n], conjugate), job.vector::<T>(1));
    taus.iter_mut().for_each(|tau| *tau = conjugate(*tau));
    let mut c = match side {
        Side::Left => job.matrix_with(2, [m, others], |each: T| each),
        Side::Right => job.transpose(2, [m, others]),
    };
    let action = if adjoint == right { Action::Multiply } else { Action::MultiplyAdjoint };
    householder::apply(tails.rb(), taus, action, c.rb_mut(), job.room.rest(), job.threads);
    job.give_matrix(0, if right { c.rb().transpose() } else { c.rb() });
    Ok(())
}
