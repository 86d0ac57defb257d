//! Eigenvalues and eigenvectors of Hermitian matrices.

use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{ColMut, MatMut, Par};

use crate::job::{Failed, Job, Sizes, normalize};
use crate::room::Need;
use crate::scalar::Scalar;

pub fn scratch<T: Scalar>(Sizes { n, .. }: Sizes) -> Need {
    let vectors = ComputeEigenvectors::Yes;
    let stack = self_adjoint_evd_scratch::<T>(n.max(1), vectors, Par::Seq, Default::default());
    Need::matrices::<T>(2, n, n) + Need::vectors::<T>(1, n) + Need::stack(stack)
}

/// Makes a matrix Hermitian from its lower triangle.
pub fn mirror_lower<T: Scalar>(mut a: MatMut<'_, T>) {
    for j in 0..a.ncols() {
        a[(j, j)] = T::from_real(a[(j, j)].re());
        (0..j).for_each(|i| a[(i, j)] = a[(j, i)].conjugate());
    }
}

/// Gives the vectors, and the values in rising order. Only one triangle is read.
pub fn eigh<T: Scalar>(job: &mut Job<'_>, lower: bool) -> Result<(), Failed> {
    let n = job.sizes.n;
    let mut a = job.matrix::<T>();
    mirror_lower(if lower { a.rb_mut() } else { a.rb_mut().transpose_mut() });
    let scale = normalize(a.rb_mut())?;
    let (values, mut vectors) = (job.room.vector::<T>(n), job.room.matrix::<T>(n, n));
    let diagonal = ColMut::from_slice_mut(values).as_diagonal_mut();
    let stack = job.room.stack();
    self_adjoint_evd(a.rb(), diagonal, Some(vectors.rb_mut()), Par::Seq, stack, Default::default())
        .map_err(|_| Failed)?;
    job.give_matrix(0, vectors.rb());
    job.give(1, values.iter().map(|value| value.times(scale).cast::<T::Part>()));
    Ok(())
}
