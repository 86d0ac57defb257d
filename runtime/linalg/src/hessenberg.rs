//! Reductions by reflectors on both sides: to Hessenberg form (`gehrd`), which for a Hermitian
//! matrix is tridiagonal (`hetrd`).

use faer::MatMut;
use faer::reborrow::{Reborrow, ReborrowMut};

use crate::hermitian::mirror_lower;
use crate::householder;
use crate::job::{Failed, Job, column_mut};
use crate::room::Room;
use crate::scalar::Scalar;

/// Gives the Hessenberg form above the tails of the reflectors, and their `taus`.
pub fn hessenberg<T: Scalar>(job: &mut Job<'_>) -> Result<(), Failed> {
    let mut a = job.matrix::<T>();
    let taus = reduce(a.rb_mut(), false, &mut job.room);
    job.give_matrix(0, a.rb());
    job.give(1, taus.iter().copied());
    Ok(())
}

/// Gives the reduced triangle beside the other as it came, the diagonal, the subdiagonal and the
/// `taus`. An upper triangle is reduced from its last column: it is a lower one, read backwards.
pub fn tridiagonal<T: Scalar>(job: &mut Job<'_>, lower: bool) -> Result<(), Failed> {
    let n = job.sizes.n;
    let (mut packed, mut a) = (job.matrix::<T>(), job.room.matrix::<T>(n, n));
    let mut triangle = packed.rb_mut();
    if !lower {
        triangle = triangle.reverse_rows_and_cols_mut();
    }
    (0..n).for_each(|j| (j..n).for_each(|i| a[(i, j)] = triangle[(i, j)]));
    mirror_lower(a.rb_mut());
    let taus = reduce(a.rb_mut(), true, &mut job.room);
    for j in 0..n {
        triangle[(j, j)] = T::from_real(a[(j, j)].re());
        (j + 1..n).for_each(|i| triangle[(i, j)] = a[(i, j)]);
    }
    let order = |count: usize| (0..count).map(move |i| if lower { i } else { count - 1 - i });
    job.give_matrix(0, packed.rb());
    job.give(1, order(n).map(|i| a[(i, i)].cast::<T::Part>()));
    job.give(2, order(taus.len()).map(|i| a[(i + 1, i)].cast::<T::Part>()));
    job.give(3, order(taus.len()).map(|i| taus[i]));
    Ok(())
}

/// Replaces `a` with `Qᴴ a Q`, and gives the `taus`. The tails lie below the subdiagonal. What
/// lies above the diagonal of a `hermitian` matrix is left unfinished.
pub fn reduce<'a, T: Scalar>(
    mut a: MatMut<'_, T>,
    hermitian: bool,
    room: &mut Room<'a>,
) -> &'a [T] {
    let taus = room.vector::<T>(a.nrows().saturating_sub(1));
    let mut room = room.rest();
    let conjugates = room.vector::<T>(a.nrows());
    for (step, tau) in taus.iter_mut().enumerate() {
        let (done, mut rest) = a.rb_mut().split_at_col_mut(step + 1);
        let x = &mut column_mut(done, step)[step + 1..];
        *tau = householder::make(x);
        let (tail, conjugates) = (&x[1..], &mut conjugates[step + 2..]);
        conjugates.iter_mut().zip(tail).for_each(|(to, from)| *to = from.conjugate());
        let rows = rest.rb_mut().get_mut(if hermitian { step + 1 } else { 0 }.., ..);
        householder::reflect(conjugates, *tau, rows.transpose_mut(), room.rest());
        householder::reflect(tail, tau.conjugate(), rest.get_mut(step + 1.., ..), room.rest());
    }
    taus
}
