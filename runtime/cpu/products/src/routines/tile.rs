//! Sums of outer products, held in registers.

use super::Offsets;
use crate::vector::{Rearrange, Routine, Scalar, Vector, prefetch};

/// The height of the tallest tile.
pub const TILE_ROWS: usize = 6;

/// The steps in each round of the innermost loop.
const UNROLL: usize = 4;

/// Tiles of C that lie side by side. Each multiplies the same rows of A by one panel of B.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    /// Element `(i, k)` is at `a + a_rows[i] + a_depth[k]`.
    pub a: *const u8,
    pub a_rows: &'a [isize],
    pub a_depth: &'a [isize],
    /// Rows of A to prefetch, one during each panel.
    pub a_next: &'a [isize],
    /// Row `k` of panel `p` starts at `b + p * b_panel + k * b_step`, and is contiguous.
    pub b: *const u8,
    pub b_panel: usize,
    pub b_step: isize,

    /// Row `i` starts at `c + c_rows[i]`, and is contiguous.
    pub c: *mut u8,
    pub c_rows: &'a [isize],
    pub panels: usize,
    /// Whether to add to C instead of replacing it.
    pub accumulate: bool,
}

/// Computes a [`Strip`] of tiles that are `ROWS` high and `WIDTH` vectors wide.
pub struct Multiply<const ROWS: usize, const WIDTH: usize>;

impl<V: Vector, const ROWS: usize, const WIDTH: usize> Routine<V> for Multiply<ROWS, WIDTH> {
    type Arguments<'a> = Strip<'a>;

    #[inline(always)]
    unsafe fn run(strip: &Strip<'_>) {
        let mut a_rows = [strip.a; ROWS];
        for (row, &offset) in a_rows.iter_mut().zip(&strip.a_rows[..ROWS]) {
            *row = row.wrapping_offset(offset);
        }
        let (rounds, rest) = strip.a_depth.as_chunks::<UNROLL>();
        let c_rows = &strip.c_rows[..ROWS];
        // SAFETY: every access is to an element that the strip's fields describe.
        unsafe {
            for panel in 0..strip.panels {
                let mut b = strip.b.add(panel * strip.b_panel);
                let c = strip.c.add(panel * WIDTH * V::BYTES);
                for &row in c_rows {
                    prefetch(c.offset(row).add(WIDTH * V::BYTES - 1));
                }
                let mut sums = [[V::zero(); WIDTH]; ROWS];
                let next = strip.a_next.get(panel).map_or(a_rows[0], |&row| strip.a.offset(row));

                for round in rounds {
                    prefetch(next.offset(round[0]));
                    for &a_offset in round {
                        add_outer_product(&mut sums, &a_rows, a_offset, b);
                        b = b.wrapping_offset(strip.b_step);
                    }
                }
                for &a_offset in rest {
                    add_outer_product(&mut sums, &a_rows, a_offset, b);
                    b = b.wrapping_offset(strip.b_step);
                }
                if strip.accumulate {
                    for (sums, &row) in sums.iter_mut().zip(c_rows) {
                        for (index, sum) in sums.iter_mut().enumerate() {
                            *sum = sum.add(V::load(c.offset(row).add(index * V::BYTES)));
                        }
                    }
                }
                for (sums, &row) in sums.iter().zip(c_rows) {
                    let to = c.offset(row);
                    for (index, sum) in sums.iter().enumerate() {
                        sum.store(to.add(index * V::BYTES));
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn add_outer_product<V: Vector, const ROWS: usize, const WIDTH: usize>(
    sums: &mut [[V; WIDTH]; ROWS],
    a_rows: &[*const u8; ROWS],
    a_offset: isize,
    b: *const u8,
) {
    // SAFETY: the caller vouches for an element in each row of A, and for a row of B.
    unsafe {
        let mut factors = [V::zero(); WIDTH];
        for (index, factor) in factors.iter_mut().enumerate() {
            *factor = V::load(b.add(index * V::BYTES));
        }
        for (sums, row) in sums.iter_mut().zip(a_rows) {
            let scale = V::splat(row.offset(a_offset));
            for (sum, &factor) in sums.iter_mut().zip(&factors) {
                *sum = scale.mul_add(factor, *sum);
            }
        }
    }
}

/// A finished tile, on its way to a part of C that whole vectors do not fit.
pub struct Scatter<'a> {
    /// Row `i` starts at `tile + i * pitch`, and holds whole vectors.
    pub tile: *const u8,
    pub pitch: usize,
    /// Element `(i, j)` is at `c + rows[i] + columns[j]`.
    pub c: *mut u8,
    pub rows: &'a [isize],
    /// Either one run, or taken as having none.
    pub columns: Offsets<'a>,
    pub accumulate: bool,
}

pub struct ScatterTile;

impl<V: Rearrange> Routine<V> for ScatterTile {
    type Arguments<'a> = Scatter<'a>;

    #[inline(always)]
    unsafe fn run(scatter: &Scatter<'_>) {
        let Scatter { tile, pitch, c, rows, columns, accumulate } = *scatter;
        // SAFETY: every access is to an element that the fields describe.
        unsafe {
            for (index, &row) in rows.iter().enumerate() {
                let (from, to) = (tile.add(index * pitch).cast::<V::Scalar>(), c.offset(row));
                if columns.run >= columns.table.len() {
                    for first in (0..columns.table.len()).step_by(V::LANES) {
                        let count = V::LANES.min(columns.table.len() - first);
                        let (sum, to) =
                            (V::load(from.add(first).cast()), to.offset(columns.table[first]));
                        let sum = if accumulate { sum.add(V::load_first(to, count)) } else { sum };
                        sum.store_first(to, count);
                    }
                    continue;
                }
                for (index, &column) in columns.table.iter().enumerate() {
                    let (sum, to) = (from.add(index).read(), to.offset(column).cast::<V::Scalar>());
                    to.write(if accumulate { sum.add(to.read()) } else { sum });
                }
            }
        }
    }
}

/// Partial sums to be added to others, both contiguous.
pub struct AddInto {
    pub from: *const u8,
    pub to: *mut u8,
    pub count: usize,
}

impl<V: Vector> Routine<V> for AddInto {
    type Arguments<'a> = Self;

    #[inline(always)]
    unsafe fn run(&Self { from, to, count }: &Self) {
        let (from, to) = (from.cast::<V::Scalar>(), to.cast::<V::Scalar>());
        for index in 0..count {
            // SAFETY: both have `count` scalars.
            unsafe { to.add(index).write(to.add(index).read().add(from.add(index).read())) };
        }
    }
}
