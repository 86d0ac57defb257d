//! Tridiagonal systems, by elimination with partial pivoting (`gtsv`).

use crate::job::{Failed, Job, Sizes};
use crate::room::Need;
use crate::scalar::{Scalar, subtract};

pub fn scratch<T>(Sizes { m, n, .. }: Sizes) -> Need {
    Need::vectors::<T>(4, m) + Need::vectors::<T>(1, m.saturating_mul(n))
}

/// Solves for rows of right-hand sides. A singular system fails, unless it may be `perturbed`: then
/// pivots grow until nothing overflows, which is what inverse iteration wants.
pub fn solve<T: Scalar>(job: &mut Job<'_>, perturbed: bool) -> Result<(), Failed> {
    let Sizes { m, n, .. } = job.sizes;
    let [below, diagonal, above, x] = [0, 1, 2, 3].map(|operand| job.vector::<T>(operand));
    let Some(last) = above.last_mut() else { return Ok(()) };
    *last = T::ZERO;
    // Exchanging rows fills a second diagonal above the first.
    let beyond = job.room.vector::<T>(m);
    for i in 0..m - 1 {
        let (row, next) = x[i * n..(i + 2) * n].split_at_mut(n);
        let mut lower = [below[i + 1], diagonal[i + 1], above[i + 1]];
        let mut upper = [diagonal[i], above[i], T::ZERO];
        if lower[0].size() > upper[0].size() {
            std::mem::swap(&mut lower, &mut upper);
            row.swap_with_slice(next);
        }
        if lower[0] != T::ZERO {
            let factor = lower[0].over(upper[0]);
            subtract(&mut lower[1..], factor, &upper[1..]);
            subtract(next, factor, row);
        }
        [diagonal[i], above[i], beyond[i]] = upper;
        [_, diagonal[i + 1], above[i + 1]] = lower;
    }
    let largest = |values: &[T]| values.iter().map(|each| each.size()).fold(0.0, f64::max);
    let nudge = perturbed.then(|| {
        (T::EPSILON * largest(diagonal).max(largest(above)).max(largest(beyond))).max(T::TINY)
    });
    for i in (0..m).rev() {
        let (row, later) = x[i * n..].split_at_mut(n);
        subtract(row, above[i], later);
        subtract(row, beyond[i], later.get(n..).unwrap_or_default());
        let mut pivot = diagonal[i];
        if let Some(nudge) = nudge {
            let (mut nudge, least) = (nudge.copysign(pivot.re()), largest(row) * T::TINY);
            while pivot.size() < least.min(1.0) || pivot == T::ZERO {
                pivot += T::from_real(nudge);
                nudge *= 2.0;
            }
        } else if pivot == T::ZERO {
            return Err(Failed);
        }
        row.iter_mut().for_each(|each| *each = each.over(pivot));
    }
    job.give(0, x.iter().copied());
    Ok(())
}
