//! One problem of a batch: its row-major tensors, and column-major copies to work on.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef};

use crate::room::Room;
use crate::scalar::Scalar;

/// The most operands or results that a routine has.
pub const MOST_TENSORS: usize = 4;

/// Calls `work(task)` for each task below a count, on any threads, and returns when all are done.
/// Once the caller no longer wants the results, it may leave tasks out.
pub type Threads<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

/// The problem has no answer: it is not finite, or singular, or an iteration did not converge.
pub struct Failed;

#[derive(Clone, Copy)]
pub struct Sizes {
    /// The rows of the matrix.
    pub m: usize,
    /// Its columns.
    pub n: usize,
    /// How many vectors its reflectors are applied to.
    pub others: usize,
}

pub struct Job<'a> {
    pub sizes: Sizes,
    pub operands: [&'a [u8]; MOST_TENSORS],
    pub results: [&'a mut [u8]; MOST_TENSORS],
    pub room: Room<'a>,
    pub threads: Threads<'a>,
}

/// How many rows are turned into columns together, so that both sides stay in the cache.
const BAND: usize = 16;

impl<'a> Job<'a> {
    pub fn new(sizes: Sizes, room: Room<'a>, threads: Threads<'a>) -> Self {
        Self { sizes, operands: Default::default(), results: Default::default(), room, threads }
    }

    /// A copy of an operand, in row-major order.
    pub fn vector<T: Pod>(&mut self, operand: usize) -> &'a mut [T] {
        let bytes = self.operands[operand];
        let copy = self.room.vector(bytes.len() / size_of::<T>());
        bytemuck::cast_slice_mut(copy).copy_from_slice(bytes);
        copy
    }

    /// A copy of an operand of `T`, with `change` applied to each element.
    #[inline]
    pub fn matrix_with<T: Pod, U: Pod>(
        &mut self,
        operand: usize,
        [rows, columns]: [usize; 2],
        change: impl Fn(T) -> U,
    ) -> MatMut<'a, U> {
        let (bytes, size) = (self.operands[operand], size_of::<T>());
        let mut copy = self.room.matrix::<U>(rows, columns);
        for top in (0..rows).step_by(BAND) {
            for j in 0..columns {
                let band = &mut column_mut(copy.rb_mut(), j)[top..rows.min(top + BAND)];
                for (i, to) in (top..).zip(band) {
                    *to = change(pod_read_unaligned(&bytes[(i * columns + j) * size..][..size]));
                }
            }
        }
        copy
    }

    /// A copy of the first operand.
    pub fn matrix<T: Pod>(&mut self) -> MatMut<'a, T> {
        self.matrix_with(0, [self.sizes.m, self.sizes.n], |element| element)
    }

    /// A copy of the transpose of an operand. Its rows are the operand's columns.
    pub fn transpose<T: Pod>(
        &mut self,
        operand: usize,
        [rows, columns]: [usize; 2],
    ) -> MatMut<'a, T> {
        let (bytes, length) = (self.operands[operand], rows * size_of::<T>());
        let mut copy = self.room.matrix::<T>(rows, columns);
        for j in 0..columns {
            let to = bytemuck::cast_slice_mut(column_mut(copy.rb_mut(), j));
            to.copy_from_slice(&bytes[j * length..][..length]);
        }
        copy
    }

    /// Fills a result, in row-major order.
    #[inline]
    pub fn give<T: Pod>(&mut self, result: usize, elements: impl IntoIterator<Item = T>) {
        for (to, element) in self.results[result].chunks_exact_mut(size_of::<T>()).zip(elements) {
            to.copy_from_slice(bytes_of(&element));
        }
    }

    /// Fills a result with a matrix, with `change` applied to each element.
    #[inline]
    pub fn give_with<T: Pod, U: Pod>(
        &mut self,
        result: usize,
        matrix: MatRef<'_, T>,
        change: impl Fn(T) -> U,
    ) {
        let ((rows, columns), size) = (matrix.shape(), size_of::<U>());
        for left in (0..columns).step_by(BAND) {
            let width = BAND.min(columns - left);
            for i in 0..rows {
                let band = &mut self.results[result][(i * columns + left) * size..][..width * size];
                for (j, to) in (left..).zip(band.chunks_exact_mut(size)) {
                    to.copy_from_slice(bytes_of(&change(matrix[(i, j)])));
                }
            }
        }
    }

    pub fn give_matrix<T: Pod>(&mut self, result: usize, matrix: MatRef<'_, T>) {
        self.give_with(result, matrix, |element| element);
    }
}

/// A column of a column-major matrix.
#[inline(always)]
pub fn column<T>(matrix: MatRef<'_, T>, j: usize) -> &[T] {
    matrix.col(j).try_as_col_major().expect("the matrix is column-major").as_slice()
}

#[inline(always)]
pub fn column_mut<T>(matrix: MatMut<'_, T>, j: usize) -> &mut [T] {
    matrix.col_mut(j).try_as_col_major_mut().expect("the matrix is column-major").as_slice_mut()
}

pub fn set_identity<T: Scalar>(mut zeros: MatMut<'_, T>) {
    (0..zeros.nrows().min(zeros.ncols())).for_each(|i| zeros[(i, i)] = T::ONE);
}

/// Scales a matrix by a power of two so that its largest element is near 1, where the iterations
/// neither overflow nor vanish. Gives the factor that undoes it.
pub fn normalize<T: Scalar>(mut a: MatMut<'_, T>) -> Result<f64, Failed> {
    // Magnitudes order as their bits do, with infinity and the NaNs on top.
    let bits = |each: &T| each.re().abs().to_bits().max(each.im().abs().to_bits());
    let largest = (0..a.ncols()).flat_map(|j| column(a.rb(), j)).map(bits).max().unwrap_or(0);
    if !f64::from_bits(largest).is_finite() {
        return Err(Failed);
    }
    let power = f64::from_bits((largest >> 52).clamp(2, 2044) << 52);
    let factor = power.recip();
    for j in 0..a.ncols() {
        column_mut(a.rb_mut(), j).iter_mut().for_each(|each| *each = each.times(factor));
    }
    Ok(power)
}

/// Calls `work` on bands of the columns of some matrices, which all have as many. The cut follows
/// from the sizes alone: `depth` is how many multiplications each element of the first costs.
pub fn by_columns<T: Scalar, const N: usize>(
    threads: Threads<'_>,
    matrices: [MatMut<'_, T>; N],
    depth: usize,
    work: &(dyn Fn([MatMut<'_, T>; N]) + Sync),
) {
    let (rows, columns) = matrices[0].shape();
    if columns < 64 || rows.saturating_mul(columns).saturating_mul(depth) < 1 << 20 {
        return work(matrices);
    }
    let width = columns.div_ceil(2 * columns.div_ceil(384)).next_multiple_of(8);
    let matrices = matrices.each_ref().map(Reborrow::rb);
    threads(columns.div_ceil(width), &|task| {
        let band = task * width..columns.min((task + 1) * width);
        // SAFETY: the matrices were lent to us for writing, and each task has columns of its own.
        work(matrices.map(|matrix| unsafe { matrix.get(.., band.clone()).const_cast() }));
    });
}
