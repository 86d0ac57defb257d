//! Inner products, with vectors along the depth.

use std::marker::PhantomData;

use super::{BYTES_AHEAD, Offsets};
use crate::vector::{Rearrange, Routine, Scalar, Source, prefetch};

/// The most columns in one call.
pub const INNER_COLUMNS: usize = 3;

/// The rows in a group, which are read at once. They are spread evenly over all the rows, since a
/// few long streams draw the most from memory.
pub const INNER_ROWS: usize = 4;

/// The most vectors in a row that is short enough for B to stay in registers.
pub const SHORT_VECTORS: usize = 8;

/// The products of many rows of A with a few columns of B.
#[derive(Clone, Copy)]
pub struct InnerProducts<'a> {
    /// Element `(i, k)` is at `a + a_rows[i] + a_depth[k]`.
    pub a: *const u8,
    pub a_rows: &'a [isize],
    pub a_depth: Offsets<'a>,
    /// Which groups of rows to do.
    pub first_group: usize,
    pub groups: usize,

    /// Element `(k, j)` is at `b + b_depth[k] + b_columns[j]`. Each of A's runs is one in B too.
    pub b: *const u8,
    pub b_depth: &'a [isize],
    pub b_columns: &'a [isize],
    /// Element `(i, j)` is at `c + c_rows[i] + c_columns[j]`.
    pub c: *mut u8,
    pub c_rows: &'a [isize],
    pub c_columns: &'a [isize],
    pub accumulate: bool,
}

pub struct Multiply<S, const COLUMNS: usize>(PhantomData<S>);

impl<V: Rearrange, S: Source<V>, const COLUMNS: usize> Routine<V> for Multiply<S, COLUMNS> {
    type Arguments<'a> = InnerProducts<'a>;

    #[inline(always)]
    unsafe fn run(products: &InnerProducts<'_>) {
        let InnerProducts { a_depth, b_depth, accumulate, .. } = *products;
        let (b_columns, c_columns) =
            (&products.b_columns[..COLUMNS], &products.c_columns[..COLUMNS]);

        let (a_rows, c_rows) = (products.a_rows, products.c_rows);
        let spacing = a_rows.len().div_ceil(INNER_ROWS);
        // SAFETY: every access is to an element that the fields describe; loads stay within a run.
        unsafe {
            for group in products.first_group..products.first_group + products.groups {
                let mut sums = [[V::zero(); COLUMNS]; INNER_ROWS];
                let mut first = 0;
                while first < a_depth.table.len() {
                    let length = a_depth.run.min(a_depth.table.len() - first);
                    // Spare rows repeat the last, and are dropped.
                    let mut a = [products.a.offset(a_depth.table[first]); INNER_ROWS];
                    for row in 0..INNER_ROWS {
                        a[row] =
                            a[row].offset(a_rows[(group + row * spacing).min(a_rows.len() - 1)]);
                    }
                    let mut b = [products.b.offset(b_depth[first]); COLUMNS];
                    for column in 0..COLUMNS {
                        b[column] = b[column].offset(b_columns[column]);
                    }
                    let mut factors = [V::zero(); COLUMNS];
                    let (whole, rest) = (length / V::LANES, length % V::LANES);
                    for step in 0..whole {
                        for column in 0..COLUMNS {
                            factors[column] = V::load(b[column].add(step * V::BYTES));
                        }
                        for row in 0..INNER_ROWS {
                            let from = a[row].add(step * V::LANES * S::SIZE);
                            prefetch(from.wrapping_add(BYTES_AHEAD));
                            add_products(&mut sums[row], S::load(from), &factors);
                        }
                    }
                    if rest > 0 {
                        for column in 0..COLUMNS {
                            factors[column] = V::load_first(b[column].add(whole * V::BYTES), rest);
                        }
                        for row in 0..INNER_ROWS {
                            let from = a[row].add(whole * V::LANES * S::SIZE);
                            add_products(&mut sums[row], S::load_first(from, rest), &factors);
                        }
                    }
                    first += length;
                }
                for (row, sums) in sums.iter().enumerate() {
                    let Some(&row) = c_rows.get(group + row * spacing) else { break };
                    for (sum, &column) in sums.iter().zip(c_columns) {
                        let to = products.c.offset(row + column).cast::<V::Scalar>();
                        to.write(if accumulate { sum.sum().add(to.read()) } else { sum.sum() });
                    }
                }
            }
        }
    }
}

/// Replaces one column of C, where the depth is one run of [`SHORT_VECTORS`] at most. Such rows
/// spend their time between sums, so each length gets a loop with nothing to decide.
pub struct MultiplyShort<S>(PhantomData<S>);

impl<V: Rearrange, S: Source<V>> Routine<V> for MultiplyShort<S> {
    type Arguments<'a> = InnerProducts<'a>;

    #[inline(always)]
    unsafe fn run(&products: &InnerProducts<'_>) {
        // SAFETY: each loop is given the number of vectors that the depth takes.
        unsafe {
            match products.a_depth.table.len().div_ceil(V::LANES) {
                1 => short_rows::<V, S, 1>(products),
                2 => short_rows::<V, S, 2>(products),
                3 => short_rows::<V, S, 3>(products),
                4 => short_rows::<V, S, 4>(products),
                5 => short_rows::<V, S, 5>(products),
                6 => short_rows::<V, S, 6>(products),
                7 => short_rows::<V, S, 7>(products),
                _ => short_rows::<V, S, SHORT_VECTORS>(products),
            }
        }
    }
}

#[inline(always)]
unsafe fn short_rows<V: Rearrange, S: Source<V>, const VECTORS: usize>(
    products: InnerProducts<'_>,
) {
    let last_lanes = products.a_depth.table.len() - (VECTORS - 1) * V::LANES;
    // SAFETY: every access is to an element that the fields describe; the depth is one run.
    unsafe {
        let a = products.a.offset(products.a_depth.table[0]);
        let b = products.b.offset(products.b_depth[0] + products.b_columns[0]);
        let c = products.c.offset(products.c_columns[0]);
        let mut factors = [V::zero(); VECTORS];
        for (index, factor) in factors.iter_mut().enumerate() {
            *factor = V::load_first(
                b.add(index * V::BYTES),
                if index + 1 < VECTORS { V::LANES } else { last_lanes },
            );
        }
        for (&a_row, &c_row) in products.a_rows.iter().zip(products.c_rows) {
            let mut sum = V::zero();
            for (index, &factor) in factors.iter().enumerate() {
                let from = a.offset(a_row).add(index * V::LANES * S::SIZE);
                let vector = if index + 1 < VECTORS {
                    S::load(from)
                } else {
                    S::load_first(from, last_lanes)
                };
                sum = vector.mul_add(factor, sum);
            }
            c.offset(c_row).cast::<V::Scalar>().write(sum.sum());
        }
    }
}

#[inline(always)]
unsafe fn add_products<V: Rearrange, const N: usize>(
    sums: &mut [V; N],
    vector: V,
    factors: &[V; N],
) {
    for (sum, &factor) in sums.iter_mut().zip(factors) {
        // SAFETY: the caller vouches for the processor.
        *sum = unsafe { vector.mul_add(factor, *sum) };
    }
}
