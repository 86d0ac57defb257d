//! The singular value decomposition.

pub use faer::linalg::svd::ComputeSvdVectors as Vectors;
use faer::linalg::svd::{SvdParams, svd_scratch};
use faer::perm::swap_cols_idx;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Auto, ColMut, MatMut, Par, Spec};

use crate::householder::{self, Action};
use crate::job::{Failed, Job, Sizes, column, column_mut, normalize, set_identity};
use crate::qr;
use crate::room::Need;
use crate::scalar::{Scalar, position_of_largest};

/// Keeps faer from its own QR, which drops a column once the part of it that is new falls below
/// `16 m ε` of the whole: in `f32`, that is every column of half a million rows.
fn parameters<T: Scalar>() -> Spec<SvdParams, T> {
    SvdParams { qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() }.into()
}

/// How a matrix is decomposed once it is turned upright.
struct Plan {
    long: usize,
    short: usize,
    /// The rows that faer sees: only those of `R`, if the matrix is tall enough for a QR to pay.
    rows: usize,
    /// How many vectors there are of each length.
    counts: [usize; 2],
}

impl Plan {
    fn new(Sizes { m, n, .. }: Sizes, vectors: Vectors) -> Self {
        let (long, short) = (m.max(n), m.min(n));
        let counts = match vectors {
            Vectors::No => [0, 0],
            Vectors::Thin => [short, short],
            Vectors::Full => [long, short],
        };
        Self { long, short, rows: if long / 2 >= short { short } else { long }, counts }
    }
}

pub fn scratch<T: Scalar>(sizes: Sizes, vectors: Vectors) -> Need {
    let Plan { long, short, rows, counts } = Plan::new(sizes, vectors);
    Need::matrices::<T>(1, long, short)
        + Need::matrices::<T>(1, long, counts[0])
        + Need::matrices::<T>(2, short, short)
        + Need::vectors::<T>(2, short)
        + householder::scratch::<T>(long, short.max(counts[0]))
        + Need::stack(svd_scratch::<T>(rows, short, vectors, vectors, Par::Seq, parameters()))
}

/// Gives the values in falling order, and then `U` and `Vᴴ` if they are wanted.
pub fn svd<T: Scalar>(job: &mut Job<'_>, vectors: Vectors) -> Result<(), Failed> {
    let Plan { long, short, rows, counts } = Plan::new(job.sizes, vectors);
    let is_wide = job.sizes.m < job.sizes.n;
    let mut a = if is_wide { job.transpose::<T>(0, [long, short]) } else { job.matrix() };
    let scale = normalize(a.rb_mut())?;
    let (mut u, mut v) = (job.room.matrix(long, counts[0]), job.room.matrix::<T>(short, counts[1]));
    set_identity(u.rb_mut());
    let reduced = if rows < long { short } else { 0 };
    let (taus, mut r) = (job.room.vector(reduced), job.room.matrix(reduced, reduced));
    if rows < long {
        qr::factor(a.rb_mut(), taus, job.room.rest(), job.threads);
        for j in 0..short {
            column_mut(r.rb_mut(), j)[..=j].copy_from_slice(&column(a.rb(), j)[..=j]);
        }
    }
    let (values, wanted) = (job.room.vector::<T>(short), vectors != Vectors::No);
    faer::linalg::svd::svd(
        if rows < long { r.rb() } else { a.rb() },
        ColMut::from_slice_mut(values).as_diagonal_mut(),
        wanted.then(|| u.rb_mut().get_mut(..rows, ..rows.min(counts[0]))),
        wanted.then(|| v.rb_mut()),
        Par::Seq,
        job.room.stack(),
        parameters(),
    )
    .map_err(|_| Failed)?;
    sort(values, [u.rb_mut(), v.rb_mut()]);
    job.give(0, values.iter().map(|value| T::Part::from_real(value.re() * scale)));
    if !wanted {
        return Ok(());
    }
    householder::apply(a.rb(), taus, Action::Multiply, u.rb_mut(), job.room.rest(), job.threads);
    if is_wide {
        job.give_with(1, v.rb(), T::conjugate);
        job.give_matrix(2, u.rb().transpose());
    } else {
        job.give_matrix(1, u.rb());
        job.give_with(2, v.rb().transpose(), T::conjugate);
    }
    Ok(())
}

/// faer can leave values that are nearly equal out of order.
fn sort<T: Scalar>(values: &mut [T], mut vectors: [MatMut<'_, T>; 2]) {
    for place in 0..values.len() {
        let largest = place + position_of_largest(values[place..].iter().map(|value| value.re()));
        values.swap(place, largest);
        for side in vectors.iter_mut().filter(|side| largest != place && side.ncols() > 0) {
            swap_cols_idx(side.rb_mut(), place, largest);
        }
    }
}
