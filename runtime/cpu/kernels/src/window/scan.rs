//! Running totals in linear time.
//!
//! A total is kept as the total before the current chunk and the total within it, so rounding
//! errors grow far more slowly than the length. Sums of numbers that are not negative never fall.

use std::mem::MaybeUninit;
use std::ops::Range;

use ferrule_cpu_base::Isa;

use super::geometry::{Scan, Slide};
use crate::support::combine::Monoid;
use crate::support::tasks::blocks;
use crate::support::vector::vectorized;

const CHUNK: usize = 1024;

/// Steps whose totals do not wait for the steps before them.
const GROUP: usize = 8;

/// The most lines that are scanned side by side.
const COLUMNS: usize = 1024;

/// Threads share lines that lie side by side in strips of this many.
const STRIP: usize = 16;

/// The number of items in one line of a tensor of shape `[lines, axis.input, axis.inner]`.
pub fn strips(axis: &Slide) -> usize {
    axis.inner.div_ceil(STRIP)
}

/// Scans a range of items.
///
/// # Safety
/// The items must lie within both tensors.
pub unsafe fn scan<M: Monoid>(
    isa: Isa,
    to: *mut M::Element,
    from: *const M::Element,
    initial: M::Element,
    (axis, direction): (&Slide, Scan),
    items: Range<usize>,
) {
    let (length, inner, strips) = (axis.input, axis.inner, strips(axis));
    let (first, step) = match direction {
        Scan::Forward => (0, inner as isize),
        Scan::Backward => ((length - 1) * inner, -(inner as isize)),
    };
    // SAFETY: each line starts at `first` and takes `length` steps within its own item.
    unsafe {
        let (to, from) = (to.add(first), from.add(first));
        if inner == 1 {
            for at in items.map(|line| line * length) {
                scan_line::<M>(to.add(at), from.add(at), initial, length, step);
            }
            return;
        }
        for line in items.start / strips..items.end.div_ceil(strips) {
            let column = |item: usize| (item.saturating_sub(line * strips) * STRIP).min(inner);
            for columns in blocks(column(items.start)..column(items.end), COLUMNS) {
                let at = line * length * inner + columns.start;
                let (to, from, width) = (to.add(at), from.add(at), columns.len());
                if inner < GROUP {
                    for column in 0..width {
                        scan_line::<M>(to.add(column), from.add(column), initial, length, step);
                    }
                } else {
                    vectorized!(isa, scan_columns::<M>(to, from, initial, length, step, width));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn scan_line<M: Monoid>(
    mut to: *mut M::Element,
    mut from: *const M::Element,
    mut before: M::Element,
    length: usize,
    step: isize,
) {
    if !M::ROUNDS || length <= 2 * GROUP {
        for _ in 0..length {
            // SAFETY: the caller vouches for `length` steps.
            unsafe {
                // Early in a line, the test would too often be mispredicted.
                if length <= 4 * GROUP || !M::absorbs(before, *from) {
                    before = M::combine(before, *from);
                }
                *to = before;
            }
            (to, from) = (to.wrapping_offset(step), from.wrapping_offset(step));
        }
        return;
    }
    for chunk in blocks(0..length, CHUNK) {
        let mut within = M::IDENTITY;
        let mut group = |count: usize| {
            let (earlier, mut recent) = (within, M::IDENTITY);
            for _ in 0..count {
                // SAFETY: the caller vouches for `length` steps.
                unsafe {
                    recent = M::combine(recent, *from);
                    within = M::combine(earlier, recent);
                    *to = M::combine(before, within);
                }
                (to, from) = (to.wrapping_offset(step), from.wrapping_offset(step));
            }
        };
        (0..chunk.len() / GROUP).for_each(|_| group(GROUP));
        group(chunk.len() % GROUP);
        before = M::combine(before, within);
    }
}

#[inline(always)]
unsafe fn scan_columns<M: Monoid>(
    to: *mut M::Element,
    from: *const M::Element,
    initial: M::Element,
    length: usize,
    step: isize,
    width: usize,
) {
    let mut totals = [[MaybeUninit::uninit(); COLUMNS]; 2];
    let [before, within] = totals.each_mut().map(|totals| {
        totals[..width].fill(MaybeUninit::new(M::IDENTITY));
        // SAFETY: just filled.
        unsafe { totals[..width].assume_init_mut() }
    });
    before.fill(initial);
    for row in 0..length {
        if row % CHUNK == 0 && row > 0 {
            for (before, within) in before.iter_mut().zip(within.iter_mut()) {
                *before = M::combine(*before, std::mem::replace(within, M::IDENTITY));
            }
        }
        // SAFETY: the caller vouches for `length` rows of `width` elements.
        unsafe {
            let (to, from) = (to.offset(row as isize * step), from.offset(row as isize * step));
            for column in 0..width {
                within[column] = M::combine(within[column], *from.add(column));
                *to.add(column) = M::combine(before[column], within[column]);
            }
        }
    }
}
