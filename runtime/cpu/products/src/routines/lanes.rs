//! Independent sums, one in each lane, for products in which little is used twice.

use crate::vector::{MOST_LANES, Rearrange, Routine, Scalar};

/// The rows that are summed at once, to hide the latency of each sum.
const ROWS: usize = 4;

/// `c[i, j]` is the sum over `k` of `a[i, k, j] * b[i, k, j]`.
#[derive(Clone, Copy)]
pub struct LaneProducts<'a> {
    /// Lanes `(i, k, ..)` start at `a + a_rows[i] + a_depth[k]`, and are contiguous.
    pub a: *const u8,
    pub a_rows: &'a [isize],
    pub a_depth: &'a [isize],
    /// Like A, or with one element for all the lanes.
    pub b: *const u8,
    pub b_rows: &'a [isize],
    pub b_depth: &'a [isize],
    /// Element `(i, j)` is at `c + c_rows[i] + j * c_stride`.
    pub c: *mut u8,
    pub c_rows: &'a [isize],
    pub c_stride: isize,
    pub lanes: usize,
    /// Whether the whole contraction has one lane. Its sums may then round differently.
    pub scalar: bool,
    pub accumulate: bool,
}

pub struct Multiply<const SPLAT: bool>;

impl<V: Rearrange, const SPLAT: bool> Routine<V> for Multiply<SPLAT> {
    type Arguments<'a> = LaneProducts<'a>;

    #[inline(always)]
    unsafe fn run(products: &LaneProducts<'_>) {
        let products = *products;
        let rows = products.c_rows.len();
        // SAFETY: the rows are the caller's, and each call is given lanes that exist.
        unsafe {
            // Tiny products spend their time between sums, so they get loops with nothing to decide.
            if products.scalar {
                for first in (0..rows).step_by(ROWS) {
                    Group::new(&products, first).multiply_scalars::<V::Scalar>(&products);
                }
                return;
            }
            if products.lanes <= V::LANES {
                for first in (0..rows).step_by(ROWS) {
                    Group::new(&products, first).multiply::<V, SPLAT, 1, false>(
                        &products,
                        0,
                        products.lanes,
                    );
                }
                return;
            }
            let paired = products.lanes - products.lanes % (2 * V::LANES);
            for first in (0..rows).step_by(ROWS) {
                let group = Group::new(&products, first);
                let shares_b = group.b == [group.b[0]; ROWS];
                for lane in (0..paired).step_by(2 * V::LANES) {
                    if shares_b {
                        // Spelled out, so that the compiler loads B once for all the rows.
                        let group = Group { b: [group.b[0]; ROWS], ..group };
                        group.multiply::<V, SPLAT, 2, true>(&products, lane, V::LANES);
                    } else {
                        group.multiply::<V, SPLAT, 2, true>(&products, lane, V::LANES);
                    }
                }
                for lane in (paired..products.lanes).step_by(V::LANES) {
                    let count = V::LANES.min(products.lanes - lane);
                    group.multiply::<V, SPLAT, 1, false>(&products, lane, count);
                }
            }
        }
    }
}

/// Where some rows start. Spare rows repeat the last, and store the same sums again.
#[derive(Clone, Copy)]
struct Group {
    a: [*const u8; ROWS],
    b: [*const u8; ROWS],
    c: [*mut u8; ROWS],
}

impl Group {
    #[inline(always)]
    fn new(products: &LaneProducts<'_>, first: usize) -> Self {
        let offsets = |table: &[isize]| match table[first..].first_chunk::<ROWS>() {
            Some(&offsets) => offsets,
            None => std::array::from_fn(|row| table[(first + row).min(table.len() - 1)]),
        };
        Self {
            a: offsets(products.a_rows).map(|offset| products.a.wrapping_offset(offset)),
            b: offsets(products.b_rows).map(|offset| products.b.wrapping_offset(offset)),
            c: offsets(products.c_rows).map(|offset| products.c.wrapping_offset(offset)),
        }
    }

    /// Computes the only lane of each row.
    #[inline(always)]
    unsafe fn multiply_scalars<T: Scalar>(&self, products: &LaneProducts<'_>) {
        let mut sums = [T::default(); ROWS];
        // SAFETY: every access is to an element that the fields describe.
        unsafe {
            for (&a_offset, &b_offset) in products.a_depth.iter().zip(products.b_depth) {
                for (row, sum) in sums.iter_mut().enumerate() {
                    let (a, b) = (self.a[row].offset(a_offset), self.b[row].offset(b_offset));
                    *sum = a.cast::<T>().read().mul_add(b.cast::<T>().read(), *sum);
                }
            }
            if products.accumulate {
                for (sum, c) in sums.iter_mut().zip(self.c) {
                    *sum = sum.add(c.cast::<T>().read());
                }
            }
            for (sum, c) in sums.into_iter().zip(self.c) {
                c.cast::<T>().write(sum);
            }
        }
    }

    /// Computes `WIDTH` vectors of `count` lanes in each row, from `lane` on.
    #[inline(always)]
    unsafe fn multiply<V: Rearrange, const SPLAT: bool, const WIDTH: usize, const WHOLE: bool>(
        &self,
        products: &LaneProducts<'_>,
        lane: usize,
        count: usize,
    ) {
        let size = size_of::<V::Scalar>();
        // SAFETY: every access is to an element that the fields describe, in the caller's lanes.
        unsafe {
            let mut sums = [[V::zero(); WIDTH]; ROWS];
            for (&a_offset, &b_offset) in products.a_depth.iter().zip(products.b_depth) {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let (a, b) = (self.a[row].offset(a_offset), self.b[row].offset(b_offset));
                    for (index, sum) in sums.iter_mut().enumerate() {
                        let skip = lane * size + index * V::BYTES;
                        let factor =
                            if SPLAT { V::splat(b) } else { load::<V, WHOLE>(b.add(skip), count) };
                        *sum = load::<V, WHOLE>(a.add(skip), count).mul_add(factor, *sum);
                    }
                }
            }
            let stride = products.c_stride;
            let place = |row: usize, index: usize| {
                self.c[row].wrapping_offset((lane + index * V::LANES) as isize * stride)
            };
            if stride != size as isize {
                for (row, sums) in sums.iter().enumerate() {
                    // A repeated row must not be added twice.
                    if row == 0 || self.c[row] != self.c[row - 1] {
                        for (index, &sum) in sums.iter().enumerate() {
                            scatter(sum, place(row, index), stride, count, products.accumulate);
                        }
                    }
                }
                return;
            }
            if products.accumulate {
                for (row, sums) in sums.iter_mut().enumerate() {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.add(load::<V, WHOLE>(place(row, index), count));
                    }
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                for (index, sum) in sums.iter().enumerate() {
                    sum.store_first(place(row, index), count);
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn load<V: Rearrange, const WHOLE: bool>(from: *const u8, count: usize) -> V {
    // SAFETY: the caller vouches for `count` lanes, which are all if `WHOLE`.
    unsafe { if WHOLE { V::load(from) } else { V::load_first(from, count) } }
}

#[inline(always)]
unsafe fn scatter<V: Rearrange>(
    sums: V,
    to: *mut u8,
    stride: isize,
    count: usize,
    accumulate: bool,
) {
    let mut lanes = [V::Scalar::default(); MOST_LANES];
    // SAFETY: `lanes` holds a whole vector, and the caller vouches for `count` places.
    unsafe {
        sums.store(lanes.as_mut_ptr().cast());
        for (lane, &sum) in lanes[..count].iter().enumerate() {
            let to = to.offset(lane as isize * stride).cast::<V::Scalar>();
            to.write(if accumulate { sum.add(to.read()) } else { sum });
        }
    }
}
