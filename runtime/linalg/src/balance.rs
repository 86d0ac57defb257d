//! Similarity transforms that round nothing, and make a matrix's eigenvalues easier to find.

use std::ops::Range;

use faer::MatMut;
use faer::perm::{swap_cols_idx, swap_rows_idx};
use faer::reborrow::ReborrowMut;

use crate::room::Room;
use crate::scalar::Scalar;

/// What was done to a matrix.
pub struct Balance<'a> {
    /// The row and column that each was at first.
    pub origins: &'a mut [usize],
    /// What each column was multiplied by, and each row divided by.
    pub scales: &'a mut [f64],
    /// Outside these rows and columns the matrix is triangular.
    coupled: Range<usize>,
}

impl<'a> Balance<'a> {
    /// Moves the rows and columns whose eigenvalue stands on the diagonal to the two ends.
    pub fn permute<T: Scalar>(mut a: MatMut<'_, T>, room: &mut Room<'a>) -> Self {
        let (origins, scales) = (room.vector::<usize>(a.nrows()), room.vector(a.nrows()));
        origins.iter_mut().enumerate().for_each(|(i, origin)| *origin = i);
        scales.fill(1.0);
        let mut coupled = 0..a.nrows();
        loop {
            let others = |i: usize| coupled.clone().filter(move |&k| k != i);
            let row = coupled.clone().rfind(|&i| others(i).all(|k| a[(i, k)] == T::ZERO));
            let column = || coupled.clone().find(|&j| others(j).all(|k| a[(k, j)] == T::ZERO));
            let (from, to) = match row.or_else(column) {
                Some(from) if row.is_some() => (from, coupled.next_back()),
                Some(from) => (from, coupled.next()),
                None => return Self { origins, scales, coupled },
            };
            let to = to.expect("the range holds `from`");
            swap_rows_idx(a.rb_mut(), from, to);
            swap_cols_idx(a.rb_mut(), from, to);
            origins.swap(from, to);
        }
    }

    /// Brings the norms of each row and its column together, by powers of two.
    pub fn scale<T: Scalar>(&mut self, mut a: MatMut<'_, T>) {
        const MOST_ROUNDS: usize = 100;
        for _ in 0..MOST_ROUNDS {
            let mut changed = false;
            for i in self.coupled.clone() {
                let (mut column, mut row) = (0.0, 0.0);
                for k in self.coupled.clone() {
                    column += a[(k, i)].squared();
                    row += a[(i, k)].squared();
                }
                let (column, row) = (f64::sqrt(column).max(1e-160), f64::sqrt(row).max(1e-160));
                if row < 2.0 * column && column < 2.0 * row {
                    continue;
                }
                let factor = (0.5 * (row / column).log2()).round().clamp(-200.0, 200.0).exp2();
                if column * factor + row / factor >= 0.95 * (column + row)
                    || !(1e-120..1e120).contains(&(self.scales[i] * factor))
                {
                    continue;
                }
                for k in (0..a.nrows()).filter(|&k| k != i) {
                    a[(k, i)] = a[(k, i)].times(factor);
                    a[(i, k)] = a[(i, k)].times(factor.recip());
                }
                self.scales[i] *= factor;
                changed = true;
            }
            if !changed {
                return;
            }
        }
    }
}
