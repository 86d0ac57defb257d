//! Eigenvalues and eigenvectors of general matrices, in double precision, as `geev` gives them.

use faer::linalg::evd::{ComputeEigenvectors, evd_cplx, evd_real, evd_scratch};
use faer::linalg::matmul::matmul;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, ColMut, MatMut, MatRef, Par, c64};

use crate::balance::Balance;
use crate::job::{Failed, Job, Sizes, Threads, column, column_mut, normalize};
use crate::room::{Need, Room};
use crate::scalar::{Scalar, norm, position_of_largest, subtract};
use crate::schur;

/// From this order on, faer's many shifts and early deflation beat the plain iteration.
const LARGE: usize = 100;

pub fn scratch<T: Scalar>(sizes: Sizes, vectors: bool) -> Need {
    let (n, yes) = (sizes.n, ComputeEigenvectors::Yes);
    let stack = evd_scratch::<T::Wide>(n, yes, yes, Par::Seq, Default::default());
    schur::scratch::<T>(sizes)
        + Need::matrices::<c64>(6, if vectors { n } else { 0 }, n)
        + Need::vectors::<c64>(4, n)
        + if n >= LARGE { Need::stack(stack) } else { Need::default() }
}

/// Gives the values, and then the left and the right vectors that are wanted. Each vector has norm
/// 1 and a real largest element. Of a real matrix's pair, the value above the axis comes first.
pub fn eig<T: Scalar>(job: &mut Job<'_>, left: bool, right: bool) -> Result<(), Failed> {
    let n = job.sizes.n;
    let mut a = job.matrix_with(0, [n, n], T::cast::<T::Wide>);
    let mut scale = normalize(a.rb_mut())?;
    let mut balance = Balance::permute(a.rb_mut(), &mut job.room);
    balance.scale(a.rb_mut());
    scale *= normalize(a.rb_mut())?;

    let [left, right] = [left, right].map(|wanted| wanted.then(|| job.room.matrix(n, n)));
    let mut found = Eigen { values: job.room.vector(n), left, right };
    if n < LARGE || found.left.is_some() || found.by_faer(a.rb(), job.room.rest()).is_err() {
        found.by_schur(a, job.room.rest(), job.threads)?;
    }
    let Eigen { values, left, right } = found;
    job.give(0, values.iter().map(|value| value.times(scale).cast::<T::Complex>()));
    let sides = [(left, true), (right, false)].into_iter();
    let wanted = sides.filter_map(|(vectors, is_left)| Some((vectors?, is_left)));
    for (result, (mut vectors, is_left)) in (1..).zip(wanted) {
        finish(vectors.rb_mut(), T::IS_REAL.then_some(values), &balance, is_left, job.room.rest());
        job.give_with(result, vectors.rb(), c64::cast::<T::Complex>);
    }
    Ok(())
}

struct Eigen<'a> {
    values: &'a mut [c64],
    left: Option<MatMut<'a, c64>>,
    right: Option<MatMut<'a, c64>>,
}

impl Eigen<'_> {
    /// Finds the values and right vectors. faer reports neither an iteration that gave up nor a
    /// vector that overflowed, as those of a defective matrix do, so both are looked for here.
    fn by_faer<T: Scalar>(&mut self, a: MatRef<'_, T>, mut room: Room<'_>) -> Result<(), Failed> {
        let n = a.nrows();
        if T::IS_REAL {
            let (re, im) = (room.vector::<f64>(n), room.vector::<f64>(n));
            let mut packed = self.right.is_some().then(|| room.matrix::<f64>(n, n));
            let [diagonal_re, diagonal_im] =
                [&mut *re, &mut *im].map(|part| ColMut::from_slice_mut(part).as_diagonal_mut());
            let (a, vectors) = (copy(a, &mut room), packed.rb_mut());
            let (stack, usual) = (room.stack(), Default::default());
            evd_real(a.rb(), diagonal_re, diagonal_im, None, vectors, Par::Seq, stack, usual)
                .map_err(|_| Failed)?;
            self.unpack(re, im, packed.rb());
        } else {
            let values = ColMut::from_slice_mut(self.values).as_diagonal_mut();
            let (a, vectors) = (copy(a, &mut room), self.right.rb_mut());
            evd_cplx(a.rb(), values, None, vectors, Par::Seq, room.stack(), Default::default())
                .map_err(|_| Failed)?;
        }
        let trace: c64 = (0..n).map(|i| a[(i, i)].cast::<c64>()).sum();
        let converged = (trace - self.values.iter().sum::<c64>()).size() < 1e-12 * (n * n) as f64;
        let is_sound = |vectors| (0..n).all(|j| norm(column(vectors, j)).is_normal());
        if converged && self.right.rb().is_none_or(is_sound) { Ok(()) } else { Err(Failed) }
    }

    /// Takes a real matrix's results, where two columns are the parts of a pair's first vector.
    fn unpack(&mut self, re: &[f64], im: &[f64], packed: Option<MatRef<'_, f64>>) {
        let mut j = 0;
        while j < re.len() {
            let width = if im[j] == 0.0 || j + 1 == re.len() { 1 } else { 2 };
            self.values[j + width - 1] = c64::new(re[j], -im[j].abs());
            self.values[j] = c64::new(re[j], im[j].abs());
            if let (Some(mut vectors), Some(packed)) = (self.right.rb_mut(), packed) {
                for i in 0..re.len() {
                    let im = if width == 2 { packed[(i, j + 1)] } else { 0.0 };
                    vectors[(i, j + width - 1)] = c64::new(packed[(i, j)], -im);
                    vectors[(i, j)] = c64::new(packed[(i, j)], im);
                }
            }
            j += width;
        }
    }

    fn by_schur<T: Scalar>(
        &mut self,
        mut a: MatMut<'_, T>,
        mut room: Room<'_>,
        threads: Threads<'_>,
    ) -> Result<(), Failed> {
        let (n, has_vectors) = (a.nrows(), self.left.is_some() || self.right.is_some());
        let mut z = room.matrix::<T>(if has_vectors { n } else { 0 }, n);
        schur::decompose(a.rb_mut(), z.rb_mut(), room.rest(), threads)?;
        let pairs = || (1..n).filter(|&k| a[(k, k - 1)] != T::ZERO);
        self.values.iter_mut().enumerate().for_each(|(k, value)| *value = a[(k, k)].cast());
        for k in pairs() {
            self.values[k - 1].im = a[(k - 1, k)].size().sqrt() * a[(k, k - 1)].size().sqrt();
            self.values[k].im = -self.values[k - 1].im;
        }
        if !has_vectors {
            return Ok(());
        }
        // In complex numbers the blocks of a real form fall apart too.
        let (mut t, mut z) = (copy::<T, c64>(a.rb(), &mut room), copy(z.rb(), &mut room));
        for k in pairs() {
            let (above, im) = (a[(k - 1, k)].re(), self.values[k - 1].im);
            let length = above.hypot(im);
            schur::rotate(
                t.rb_mut(),
                z.rb_mut(),
                k - 1,
                above / length,
                c64::new(0.0, im / length),
            );
        }
        self.values.iter().enumerate().for_each(|(k, &value)| t[(k, k)] = value);
        if let Some(vectors) = self.right.rb_mut() {
            substitute(t.rb(), z.rb(), vectors, room.rest());
        }
        if let Some(vectors) = self.left.rb_mut() {
            // Left vectors are right ones of the adjoint, which is upper triangular if read backwards.
            let mut adjoint =
                copy::<c64, c64>(t.rb().transpose().reverse_rows_and_cols(), &mut room);
            (0..n).for_each(|j| (0..=j).for_each(|i| adjoint[(i, j)].im *= -1.0));
            substitute(
                adjoint.rb(),
                z.rb().reverse_cols(),
                vectors.reverse_cols_mut(),
                room.rest(),
            );
        }
        Ok(())
    }
}

fn copy<'a, T: Scalar, U: Scalar>(from: MatRef<'_, T>, room: &mut Room<'a>) -> MatMut<'a, U> {
    let mut to = room.matrix(from.nrows(), from.ncols());
    for j in 0..from.ncols() {
        (0..from.nrows()).for_each(|i| to[(i, j)] = from[(i, j)].cast());
    }
    to
}

/// Fills `vectors` with `z` times the right eigenvectors of the upper triangle of `t`.
fn substitute(
    t: MatRef<'_, c64>,
    z: MatRef<'_, c64>,
    vectors: MatMut<'_, c64>,
    mut room: Room<'_>,
) {
    let mut triangle = room.matrix::<c64>(t.nrows(), t.nrows());
    for k in 0..t.nrows() {
        let x = &mut column_mut(triangle.rb_mut(), k)[..=k];
        x[k] = c64::ONE;
        subtract(x, c64::ONE, &column(t, k)[..k]);
        // A repeated value is moved by its rounding error, and the vector shrinks before it overflows.
        let least = (f64::EPSILON * t[(k, k)].size()).max(1e-150);
        for i in (0..k).rev() {
            let gap = t[(i, i)] - t[(k, k)];
            x[i] = x[i].over(if gap.size() < least { least.into() } else { gap });
            if x[i].size() > 1e100 {
                let factor = x[i].size().recip();
                x.iter_mut().for_each(|each| *each *= factor);
            }
            let solved = x[i];
            subtract(x, solved, &column(t, i)[..i]);
        }
    }
    matmul(vectors, Accum::Replace, z, triangle.rb(), c64::ONE, Par::Seq);
}

/// Undoes the balancing, and gives each vector its norm and phase. With the `values` of a real
/// matrix, the vectors of real ones come out exactly real and those of pairs exactly conjugate.
fn finish(
    mut vectors: MatMut<'_, c64>,
    values: Option<&[c64]>,
    balance: &Balance<'_>,
    is_left: bool,
    mut room: Room<'_>,
) {
    let x = room.vector::<c64>(vectors.nrows());
    for j in 0..vectors.ncols() {
        let (to, im) = (column_mut(vectors.rb_mut(), j), values.map(|values| values[j].im));
        if im.is_some_and(|im| im < 0.0) {
            to.iter_mut().zip(&*x).for_each(|(to, first)| *to = first.conj());
            continue;
        }
        let shrink = norm(to).recip();
        for ((from, &origin), &scale) in to.iter().zip(&*balance.origins).zip(&*balance.scales) {
            let element = from * shrink * if is_left { scale.recip() } else { scale };
            x[origin] = if im == Some(0.0) { element.re.into() } else { element };
        }
        let shrink = norm(x).recip();
        x.iter_mut().for_each(|each| *each *= shrink);
        if im != Some(0.0) {
            let largest = position_of_largest(x.iter().map(|each| each.squared()));
            let phase = x[largest].conj() / x[largest].squared().sqrt();
            x.iter_mut().for_each(|each| *each *= phase);
            x[largest].im = 0.0;
        }
        to.copy_from_slice(x);
    }
}
