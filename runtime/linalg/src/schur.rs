//! The Schur form, by Francis's shifted QR iteration in double precision.
//!
//! Shifts and tests are those that LAPACK uses on small matrices, so that eigenvalues mostly come
//! out in the order that NumPy gives them.

use std::ops::Range;

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, c64};

use crate::balance::Balance;
use crate::hessenberg;
use crate::householder::{self, Action};
use crate::job::{Failed, Job, Sizes, Threads, column_mut, normalize, set_identity};
use crate::room::{Need, Room};
use crate::scalar::Scalar;

pub fn scratch<T: Scalar>(Sizes { n, .. }: Sizes) -> Need {
    Need::matrices::<T::Wide>(3, n, n)
        + Need::vectors::<c64>(4, n)
        + householder::scratch::<T::Wide>(n, n)
}

/// Gives `T` and `Z` with `A = Z T Zᴴ`. A real `T` has a 2×2 block for each complex pair.
pub fn schur<T: Scalar>(job: &mut Job<'_>) -> Result<(), Failed> {
    let n = job.sizes.n;
    let mut t = job.matrix_with(0, [n, n], T::cast::<T::Wide>);
    let scale = normalize(t.rb_mut())?;
    let balance = Balance::permute(t.rb_mut(), &mut job.room);
    let [mut z, mut unpermuted] = [(); 2].map(|()| job.room.matrix(n, n));
    decompose(t.rb_mut(), z.rb_mut(), job.room.rest(), job.threads)?;
    for (i, &origin) in balance.origins.iter().enumerate() {
        (0..n).for_each(|j| unpermuted[(origin, j)] = z[(i, j)]);
    }
    job.give_with(0, t.rb(), |each| each.times(scale).cast::<T>());
    job.give_with(1, unpermuted.rb(), T::Wide::cast::<T>);
    Ok(())
}

/// Turns `h` into its Schur form, and the zeros of `z` into its vectors, unless `z` has no rows.
pub fn decompose<T: Scalar>(
    mut h: MatMut<'_, T>,
    mut z: MatMut<'_, T>,
    mut room: Room<'_>,
    threads: Threads<'_>,
) -> Result<(), Failed> {
    let n = h.nrows();
    let taus = hessenberg::reduce(h.rb_mut(), false, &mut room);
    if z.nrows() > 0 {
        set_identity(z.rb_mut());
        let (tails, q) = (h.rb().get(1.., ..), z.rb_mut().get_mut(1.., 1..));
        householder::apply(tails, taus, Action::Form, q, room, threads);
    }
    (0..n).for_each(|j| column_mut(h.rb_mut(), j)[n.min(j + 2)..].fill(T::ZERO));

    let mut form = Form { h, z };
    let (mut end, mut sweeps) = (n, 0);
    while end > 0 {
        let block = form.split(end)..end;
        if block.len() == 1 || (T::IS_REAL && block.len() == 2) {
            if block.len() == 2 {
                form.standardize(block.start);
            }
            (end, sweeps) = (block.start, 0);
            continue;
        }
        sweeps += 1;
        if sweeps > 30 * n.max(10) {
            return Err(Failed);
        }
        if T::IS_REAL {
            form.sweep(form.double_shift(&block, sweeps), block);
        } else {
            form.sweep(form.single_shift(&block, sweeps), block);
        }
    }
    Ok(())
}

/// A Hessenberg matrix on its way to a triangle, and the product of all that was done to it.
struct Form<'h, 'z, T> {
    h: MatMut<'h, T>,
    z: MatMut<'z, T>,
}

impl<T: Scalar> Form<'_, '_, T> {
    /// Where the unreduced block that ends at `end` starts. The test is Ahues and Tisseur's.
    fn split(&mut self, end: usize) -> usize {
        let h = self.h.rb();
        let (n, size) = (h.nrows(), |i: usize, j: usize| h[(i, j)].size());
        let floor = T::TINY * n as f64 / T::EPSILON;
        let is_negligible = |&k: &usize| {
            let below = size(k, k - 1);
            let mut around = size(k - 1, k - 1) + size(k, k);
            if around == 0.0 {
                around += if k >= 2 { size(k - 1, k - 2) } else { 0.0 };
                around += if k + 1 < n { size(k + 1, k) } else { 0.0 };
            }
            if below > T::EPSILON * around {
                return below <= floor;
            }
            let sorted = |a: f64, b: f64| (a.min(b), a.max(b));
            let off = sorted(below, size(k - 1, k));
            let on = sorted(size(k, k), (h[(k - 1, k - 1)] - h[(k, k)]).size());
            let sum = off.1 + on.1;
            below <= floor || off.0 * (off.1 / sum) <= floor.max(T::EPSILON * on.0 * (on.1 / sum))
        };
        let start = (1..end).rfind(is_negligible);
        start.inspect(|&k| self.h[(k, k - 1)] = T::ZERO).unwrap_or(0)
    }

    /// The first column of `H - σ`, for Wilkinson's shift. Every tenth is odd, to break cycles.
    fn single_shift(&self, block: &Range<usize>, sweeps: usize) -> [T; 2] {
        let (h, first, last) =
            (|i: usize, j: usize| self.h[(i, j)].cast::<c64>(), block.start, block.end - 1);
        let shift = match sweeps % 20 {
            0 => h(last, last) + 0.75 * h(last, last - 1).size(),
            10 => h(first, first) + 0.75 * h(first + 1, first).size(),
            _ => {
                let coupling = h(last - 1, last).sqrt() * h(last, last - 1).sqrt();
                let half = (h(last - 1, last - 1) - h(last, last)) * 0.5;
                let scale = coupling.size().max(half.size());
                if coupling == c64::ZERO {
                    h(last, last)
                } else {
                    let root = ((half / scale).powu(2) + (coupling / scale).powu(2)).sqrt();
                    let sign = ((half / scale).conj() * root).re.signum();
                    h(last, last) - coupling * coupling.over(half + root * scale * sign)
                }
            }
        };
        [(h(first, first) - shift).cast(), h(first + 1, first).cast()]
    }

    /// The direction of the first column of `(H - σ)(H - σ̄)`, in a real matrix.
    fn double_shift(&self, block: &Range<usize>, sweeps: usize) -> [T; 3] {
        let (h, first, last) =
            (|i: usize, j: usize| self.h[(i, j)].re(), block.start, block.end - 1);
        let odd =
            |near: f64, size: f64| [near + 0.75 * size, -0.4375 * size, size, near + 0.75 * size];
        let corner = match sweeps % 20 {
            0 => odd(h(last, last), h(last, last - 1).abs() + h(last - 1, last - 2).abs()),
            10 => odd(h(first, first), h(first + 1, first).abs() + h(first + 2, first + 1).abs()),
            _ => [h(last - 1, last - 1), h(last - 1, last), h(last, last - 1), h(last, last)],
        };
        let ([a, b, c, d], _) = standard_block(corner);
        let re = if (a - corner[3]).abs() <= (d - corner[3]).abs() { a } else { d };
        let (gap, im) = (h(first, first) - re, b.abs().sqrt() * c.abs().sqrt());
        let scale = gap.abs() + im + h(first + 1, first).abs();
        let below = h(first + 1, first) / scale;
        [
            below * h(first, first + 1) + gap * (gap / scale) + im * (im / scale),
            below * (gap + h(first + 1, first + 1) - re),
            below * h(first + 2, first + 1),
        ]
        .map(T::from_real)
    }

    /// Raises a bulge from the shifted first column, and chases it down and out of the block.
    fn sweep<const N: usize>(&mut self, mut v: [T; N], block: Range<usize>) {
        for k in block.start..block.end - 1 {
            let length = N.min(block.end - k);
            let tau = if k == block.start {
                householder::make(&mut v)
            } else {
                let bulge = &mut column_mut(self.h.rb_mut(), k - 1)[k..k + length];
                let tau = householder::make(bulge);
                v[..length].copy_from_slice(bulge);
                bulge[1..].fill(T::ZERO);
                tau
            };
            v[0] = T::ONE;
            let rows = block.end.min(k + N + 1);
            if length == N {
                self.reflect(k, v, tau, rows);
            } else {
                self.reflect(k, [v[0], v[1]], tau, rows);
            }
        }
    }

    /// Applies a short reflector at `k` to both sides. Its columns are zero beyond `rows`.
    #[inline]
    fn reflect<const N: usize>(&mut self, k: usize, v: [T; N], tau: T, rows: usize) {
        let conjugates = v.map(T::conjugate);
        let reflected = |x: [T; N], along: &[T; N], tau: T, by: &[T; N]| {
            let weight = tau * (1..N).fold(x[0], |sum, i| sum + along[i] * x[i]);
            std::array::from_fn::<T, N, _>(|i| x[i] - weight * by[i])
        };
        for j in k..self.h.ncols() {
            let x =
                column_mut(self.h.rb_mut(), j)[k..].first_chunk_mut().expect("it is in the block");
            *x = reflected(*x, &conjugates, tau.conjugate(), &v);
        }
        for matrix in [self.h.rb_mut().get_mut(..rows, k..), self.z.rb_mut().get_mut(.., k..)] {
            let height = matrix.nrows();
            let mut columns = matrix.col_iter_mut();
            let mut columns: [&mut [T]; N] = std::array::from_fn(|_| {
                &mut column_mut(columns.next().expect("it is in the block").as_mat_mut(), 0)
                    [..height]
            });
            for i in 0..height {
                let row =
                    reflected(columns.each_ref().map(|column| column[i]), &v, tau, &conjugates);
                columns.iter_mut().zip(row).for_each(|(column, each)| column[i] = each);
            }
        }
    }

    /// Rotates the real 2×2 block at `k` into its standard form.
    fn standardize(&mut self, k: usize) {
        let places = [(k, k), (k, k + 1), (k + 1, k), (k + 1, k + 1)];
        let (block, [cos, sin]) = standard_block(places.map(|place| self.h[place].re()));
        rotate(self.h.rb_mut(), self.z.rb_mut(), k, cos, T::from_real(sin));
        places.into_iter().zip(block).for_each(|(place, each)| self.h[place] = T::from_real(each));
    }
}

/// `t = Gᴴ t G` and `z = z G`, where `G` turns axes `k` and `k + 1` and starts with `(cos, sin)`.
pub fn rotate<T: Scalar>(mut t: MatMut<'_, T>, z: MatMut<'_, T>, k: usize, cos: f64, sin: T) {
    let turn = |mut matrix: MatMut<'_, T>, sin: T| {
        for i in 0..matrix.nrows() {
            let (x, y) = (matrix[(i, k)], matrix[(i, k + 1)]);
            matrix[(i, k)] = x.times(cos) + y * sin;
            matrix[(i, k + 1)] = y.times(cos) - x * sin.conjugate();
        }
    };
    turn(t.rb_mut().get_mut(.., k..).transpose_mut(), sin.conjugate());
    turn(t.get_mut(..k + 2, ..), sin);
    turn(z, sin);
}

/// A real block `[a b; c d]` rotated until it is triangular, or else until `a = d` and `b c < 0`,
/// with the rotation's cosine and sine.
fn standard_block([a, b, c, d]: [f64; 4]) -> ([f64; 4], [f64; 2]) {
    if c == 0.0 || (a == d && b != 0.0 && b.signum() != c.signum()) || (a - d).is_nan() {
        return ([a, b, c, d], [1.0, 0.0]);
    }
    if b == 0.0 {
        return ([d, -c, 0.0, a], [0.0, 1.0]);
    }
    let half = 0.5 * (a - d);
    let (large, small) = (b.abs().max(c.abs()), b.abs().min(c.abs()) * b.signum() * c.signum());
    let scale = half.abs().max(large);
    let discriminant = half / scale * half + large / scale * small;
    if discriminant >= 4.0 * f64::EPSILON * scale || a == d {
        let shift = half + (scale.sqrt() * discriminant.sqrt()).copysign(half);
        let length = c.hypot(shift);
        return ([d + shift, b - c, 0.0, d - large / shift * small], [shift / length, c / length]);
    }
    // The eigenvalues are complex or nearly equal. With an even diagonal, the signs tell which.
    let (sum, length) = (b + c, (b + c).hypot(a - d));
    let cos = (0.5 * (1.0 + sum.abs() / length)).sqrt();
    let sin = -half / (length * cos) * sum.signum();
    let upper = (b * cos - a * sin) * cos + (d * cos - c * sin) * sin;
    let lower = (c * cos + d * sin) * cos - (a * cos + b * sin) * sin;
    let (block, [then_cos, then_sin]) = standard_block([d + half, upper, lower, d + half]);
    (block, [cos * then_cos - sin * then_sin, cos * then_sin + sin * then_cos])
}
