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
    pub accumulate: bool,
}

pub struct Multiply<const SPLAT: bool>;

impl<V: Rearrange, const SPLAT: bool> Routine<V> for Multiply<SPLAT> {
    type Arguments<'a> = LaneProducts<'a>;

    #[inline(always)]
    unsafe fn run(products: &LaneProducts<'_>) {
        let products = *products;
        let rows = products.c_rows.len();
        let (a_rows, b_rows) = (&products.a_rows[..rows], &products.b_rows[..rows]);
        for first_row in (0..rows).step_by(ROWS) {
            // Spare rows repeat the last, and store the same sums again.
            let mut group =
                Group { a: [products.a; ROWS], b: [products.b; ROWS], c: [products.c; ROWS] };
            for index in 0..ROWS {
                let row = (first_row + index).min(rows - 1);
                group.a[index] = products.a.wrapping_offset(a_rows[row]);
                group.b[index] = products.b.wrapping_offset(b_rows[row]);
                group.c[index] = products.c.wrapping_offset(products.c_rows[row]);
            }
            let mut lane = 0;
            // SAFETY: the rows are the caller's, and each call is given lanes that exist.
            unsafe {
                while products.lanes - lane >= 2 * V::LANES {
                    group.multiply::<V, SPLAT, 2, true>(&products, lane, V::LANES);
                    lane += 2 * V::LANES;
                }
                while lane < products.lanes {
                    let count = V::LANES.min(products.lanes - lane);
                    group.multiply::<V, SPLAT, 1, false>(&products, lane, count);
                    lane += count;
                }
            }
        }
    }
}

/// Where some rows start.
struct Group {
    a: [*const u8; ROWS],
    b: [*const u8; ROWS],
    c: [*mut u8; ROWS],
}

impl Group {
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
