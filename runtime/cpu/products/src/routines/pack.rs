//! Copying a block of an operand into the order in which it will be read.

use std::marker::PhantomData;

use super::Offsets;
use crate::vector::{MOST_LANES, Rearrange, Routine, Source, prefetch};

/// A block to be cut into panels of `width` lanes. Each panel is dense, with lanes innermost.
#[derive(Clone, Copy)]
pub struct Pack<'a> {
    /// Element `(k, j)` is at `from + depth[k] + lanes[j]`.
    pub from: *const u8,
    pub depth: Offsets<'a>,
    pub lanes: Offsets<'a>,
    /// Panel `p` starts at `to + p * panel_bytes`. The last is filled to a whole vector.
    pub to: *mut u8,
    pub panel_bytes: usize,
    /// A multiple of the vector's lanes.
    pub width: usize,
    /// Lanes up to a multiple of this are given some value, for a reader with wider vectors.
    pub padding: usize,
}

/// How many lines ahead of a copy to prefetch.
const LINES_AHEAD: usize = 32;

pub struct PackPanels<S>(PhantomData<S>);

impl<V: Rearrange, S: Source<V>> Routine<V> for PackPanels<S> {
    type Arguments<'a> = Pack<'a>;

    #[inline(always)]
    unsafe fn run(pack: &Pack<'_>) {
        let (pack, count) = (*pack, pack.lanes.table.len());
        let mut first = 0;
        // SAFETY: each part is given lanes of the block, and is chosen by the runs that it needs.
        unsafe {
            if pack.lanes.run >= count && count >= pack.width {
                first = count - count % pack.width;
                match pack.width / V::LANES {
                    1 => copy_rows::<V, S>(pack, 1),
                    2 => copy_rows::<V, S>(pack, 2),
                    vectors => copy_rows::<V, S>(pack, vectors),
                }
            }
            for first in (first..count.next_multiple_of(pack.padding)).step_by(V::LANES) {
                let lanes = &pack.lanes.table[first.min(count - 1)..count.min(first + V::LANES)];
                let panel = pack.to.add(first / pack.width * pack.panel_bytes);
                let to = panel.cast::<V::Scalar>().add(first % pack.width);
                if first % pack.lanes.run + lanes.len() <= pack.lanes.run {
                    copy_column::<V, S>(pack, lanes, to);
                } else if 2 * pack.depth.run >= V::LANES.max(4) {
                    transpose_column::<V, S>(pack, lanes, to);
                } else {
                    gather_column::<V, S>(pack, lanes, to);
                }
            }
        }
    }
}

/// Fills the whole panels, of `vectors` each, reading in the source's order. Lanes must be one run.
#[inline(always)]
unsafe fn copy_rows<V: Rearrange, S: Source<V>>(pack: Pack<'_>, vectors: usize) {
    let (depth, panels) = (pack.depth.table, pack.lanes.table.len() / pack.width);
    let panel_source = vectors * V::LANES * S::SIZE;
    let rows_ahead = (LINES_AHEAD * 64).div_ceil((panels * panel_source).max(64));
    // SAFETY: every access is to an element that the fields describe.
    unsafe {
        let from = pack.from.offset(pack.lanes.table[0]);
        for (k, &offset) in depth.iter().enumerate() {
            let ahead = depth[(k + rows_ahead).min(depth.len() - 1)];
            for panel in 0..panels {
                let from = from.add(panel * panel_source);
                let to = pack.to.add(panel * pack.panel_bytes + k * vectors * V::BYTES);
                prefetch(from.offset(ahead));
                for index in 0..vectors {
                    let vector = S::load(from.offset(offset).add(index * V::LANES * S::SIZE));
                    vector.store(to.add(index * V::BYTES));
                }
            }
        }
    }
}

/// Fills one vector of each row of a panel, from `lanes` that lie side by side.
#[inline(always)]
unsafe fn copy_column<V: Rearrange, S: Source<V>>(
    pack: Pack<'_>,
    lanes: &[isize],
    to: *mut V::Scalar,
) {
    // SAFETY: every access is to an element that the fields describe.
    unsafe {
        for (k, &offset) in pack.depth.table.iter().enumerate() {
            let from = pack.from.offset(lanes[0] + offset);
            let vector = if lanes.len() == V::LANES {
                S::load(from)
            } else {
                S::load_first(from, lanes.len())
            };
            vector.store(to.add(k * pack.width).cast());
        }
    }
}

/// Fills one vector of each row of a panel, a square at a time. Spare lanes repeat the last.
#[inline(always)]
unsafe fn transpose_column<V: Rearrange, S: Source<V>>(
    pack: Pack<'_>,
    lanes: &[isize],
    mut to: *mut V::Scalar,
) {
    // SAFETY: loads stay within a run of the depth, and stores within the panel's rows.
    unsafe {
        let mut starts = [pack.from; MOST_LANES];
        for (lane, start) in starts[..V::LANES].iter_mut().enumerate() {
            *start = start.offset(lanes[lane.min(lanes.len() - 1)]);
        }
        // The next column most likely lies as far on as this one is wide.
        let ahead = lanes.get(1).map_or(0, |second| (second - lanes[0]) * V::LANES as isize);
        let mut square = [V::zero(); MOST_LANES];
        for run in pack.depth.table.chunks(pack.depth.run) {
            let pieces = run.chunks_exact(V::LANES);
            let rest = pieces.remainder();
            for piece in pieces {
                for lane in 0..V::LANES {
                    let from = starts[lane].offset(piece[0]);
                    square[lane] = S::load(from);
                    prefetch(from.wrapping_offset(ahead));
                }
                V::transpose(&mut square);
                for row in &square[..V::LANES] {
                    row.store(to.cast());
                    to = to.wrapping_add(pack.width);
                }
            }
            if let Some(&offset) = rest.first() {
                let mut square = [V::zero(); MOST_LANES];
                for lane in 0..V::LANES {
                    square[lane] = S::load_first(starts[lane].offset(offset), rest.len());
                }
                V::transpose(&mut square);
                for row in &square[..rest.len()] {
                    row.store(to.cast());
                    to = to.wrapping_add(pack.width);
                }
            }
        }
    }
}

/// Fills one vector of each row of a panel, an element at a time. Spare lanes repeat the last.
#[inline(always)]
unsafe fn gather_column<V: Rearrange, S: Source<V>>(
    pack: Pack<'_>,
    lanes: &[isize],
    to: *mut V::Scalar,
) {
    // SAFETY: every access is to an element that the fields describe.
    unsafe {
        let mut starts = [pack.from; MOST_LANES];
        for (lane, start) in starts[..V::LANES].iter_mut().enumerate() {
            *start = start.offset(lanes[lane.min(lanes.len() - 1)]);
        }
        for (k, &offset) in pack.depth.table.iter().enumerate() {
            for (lane, start) in starts[..V::LANES].iter().enumerate() {
                to.add(k * pack.width + lane).write(S::scalar(start.offset(offset)));
            }
        }
    }
}
