//! A few rows of A against a wide B, which is read once and in order.
//!
//! Here it is a patch of B that stays in registers while the sums go by in the first cache. So
//! the multiplying overlaps the wait for B, where packing B would come before it.

use std::marker::PhantomData;

use super::BYTES_AHEAD;
use crate::vector::{Rearrange, Routine, Source, Vector, prefetch};

/// The rows of B in a patch.
pub const PATCH_DEPTH: usize = 6;

/// Fills `sums` with a product.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    /// Row `i` starts at `a + i * a_pitch`, is contiguous, and has the sums' type.
    pub a: *const u8,
    pub a_pitch: usize,
    pub rows: usize,
    /// Row `k` starts at `b + b_depth[k]`, and is contiguous.
    pub b: *const u8,
    pub b_depth: &'a [isize],

    pub columns: usize,
    /// Row `i` starts at `sums + i * sums_pitch`, and holds whole vectors.
    pub sums: *mut u8,
    pub sums_pitch: usize,
}

pub struct Multiply<S>(PhantomData<S>);

impl<V: Rearrange, S: Source<V>> Routine<V> for Multiply<S> {
    type Arguments<'a> = Stream<'a>;

    #[inline(always)]
    unsafe fn run(stream: &Stream<'_>) {
        let stream = *stream;
        // A patch takes its rows from parts of B that lie far apart. A few long streams draw half
        // as much again from memory as neighbouring rows do.
        let patches = stream.b_depth.len() / PATCH_DEPTH;
        let rest = patches * PATCH_DEPTH..stream.b_depth.len();
        // SAFETY: the sums are the caller's, and each sweep is given rows within the depth.
        unsafe {
            stream.sums.write_bytes(0, stream.rows * stream.sums_pitch);
            for first in 0..patches {
                sweep::<V, S, PATCH_DEPTH>(&stream, first, patches);
            }
            for first in rest.clone().step_by(2).take(rest.len() / 2) {
                sweep::<V, S, 2>(&stream, first, 1);
            }
            if rest.len() % 2 == 1 {
                sweep::<V, S, 1>(&stream, rest.end - 1, 1);
            }
        }
    }
}

/// Like [`Multiply`], for a B so narrow that a row of sums fits the registers, or nearly.
pub struct MultiplyNarrow<S>(PhantomData<S>);

impl<V: Rearrange, S: Source<V>> Routine<V> for MultiplyNarrow<S> {
    type Arguments<'a> = Stream<'a>;

    #[inline(always)]
    unsafe fn run(stream: &Stream<'_>) {
        for row in 0..stream.rows {
            for column in (0..stream.columns).step_by(4 * V::LANES) {
                // SAFETY: the row exists, and each width ends at or before the last column's vector.
                unsafe {
                    match (stream.columns - column).div_ceil(V::LANES) {
                        1 => sum_down::<V, S, 1>(stream, row, column),
                        2 => sum_down::<V, S, 2>(stream, row, column),
                        3 => sum_down::<V, S, 3>(stream, row, column),
                        _ => sum_down::<V, S, 4>(stream, row, column),
                    }
                }
            }
        }
    }
}

/// Computes `WIDTH` vectors of one row. Even and odd terms are summed apart, to hide latency.
#[inline(always)]
unsafe fn sum_down<V: Rearrange, S: Source<V>, const WIDTH: usize>(
    stream: &Stream<'_>,
    row: usize,
    column: usize,
) {
    let last_lanes = V::LANES.min(stream.columns - column - (WIDTH - 1) * V::LANES);
    let (pairs, rest) = stream.b_depth.as_chunks::<2>();
    // SAFETY: every access is to an element that the fields describe.
    unsafe {
        let mut a = stream.a.add(row * stream.a_pitch).cast::<V::Scalar>();
        let b = stream.b.add(column * S::SIZE);
        let (mut even, mut odd) = ([V::zero(); WIDTH], [V::zero(); WIDTH]);
        for &[first, second] in pairs {
            add_row::<V, S, WIDTH>(&mut even, a, b.offset(first), last_lanes);
            add_row::<V, S, WIDTH>(&mut odd, a.add(1), b.offset(second), last_lanes);
            a = a.add(2);
        }
        if let &[last] = rest {
            add_row::<V, S, WIDTH>(&mut even, a, b.offset(last), last_lanes);
        }
        let to = stream.sums.add(row * stream.sums_pitch + column * size_of::<V::Scalar>());
        for index in 0..WIDTH {
            even[index].add(odd[index]).store(to.add(index * V::BYTES));
        }
    }
}

#[inline(always)]
unsafe fn add_row<V: Rearrange, S: Source<V>, const WIDTH: usize>(
    sums: &mut [V; WIDTH],
    a: *const V::Scalar,
    b: *const u8,
    last_lanes: usize,
) {
    // SAFETY: the caller vouches for an element of A and for these lanes of B.
    unsafe {
        let scale = V::splat(a.cast());
        for (index, sum) in sums.iter_mut().enumerate() {
            let from = b.add(index * V::LANES * S::SIZE);
            let factor =
                if index + 1 < WIDTH { S::load(from) } else { S::load_first(from, last_lanes) };
            *sum = scale.mul_add(factor, *sum);
        }
    }
}

/// Adds the terms of `DEPTH` rows of B, which are `step` apart, to all the sums.
#[inline(always)]
unsafe fn sweep<V: Rearrange, S: Source<V>, const DEPTH: usize>(
    stream: &Stream<'_>,
    first: usize,
    step: usize,
) {
    let depth: &[isize; DEPTH] = &std::array::from_fn(|row| stream.b_depth[first + row * step]);
    let a = stream.a.cast::<V::Scalar>().wrapping_add(first);
    let whole = stream.columns - stream.columns % (2 * V::LANES);
    // SAFETY: every access is to an element that the fields describe.
    unsafe {
        for column in (0..whole).step_by(2 * V::LANES) {
            let mut patch = [[V::zero(); 2]; DEPTH];
            for (row, &offset) in patch.iter_mut().zip(depth) {
                let from = stream.b.add(column * S::SIZE).offset(offset);
                prefetch(from.wrapping_add(BYTES_AHEAD));
                *row = [S::load(from), S::load(from.add(V::LANES * S::SIZE))];
            }
            add_patch(stream, a, step, &patch, column);
        }
        for column in (whole..stream.columns).step_by(V::LANES) {
            let mut patch = [[V::zero(); 1]; DEPTH];
            for (row, &offset) in patch.iter_mut().zip(depth) {
                let from = stream.b.add(column * S::SIZE).offset(offset);
                *row = [S::load_first(from, V::LANES.min(stream.columns - column))];
            }
            add_patch(stream, a, step, &patch, column);
        }
    }
}

#[inline(always)]
unsafe fn add_patch<V: Vector, const DEPTH: usize, const WIDTH: usize>(
    stream: &Stream<'_>,
    mut a: *const V::Scalar,
    step: usize,
    patch: &[[V; WIDTH]; DEPTH],
    column: usize,
) {
    let size = size_of::<V::Scalar>();
    // SAFETY: each row of A has the patch's terms, and each row of sums these vectors.
    unsafe {
        let mut to = stream.sums.add(column * size);
        for _ in 0..stream.rows {
            let mut sums = [V::zero(); WIDTH];
            for (index, sum) in sums.iter_mut().enumerate() {
                *sum = V::load(to.add(index * V::BYTES));
            }
            for (k, factors) in patch.iter().enumerate() {
                let scale = V::splat(a.add(k * step).cast());
                for (sum, &factor) in sums.iter_mut().zip(factors) {
                    *sum = scale.mul_add(factor, *sum);
                }
            }
            for (index, sum) in sums.iter().enumerate() {
                sum.store(to.add(index * V::BYTES));
            }
            (a, to) = (a.wrapping_byte_add(stream.a_pitch), to.wrapping_add(stream.sums_pitch));
        }
    }
}
