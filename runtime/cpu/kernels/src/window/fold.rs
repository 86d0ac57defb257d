//! Reducing windows along one axis, many at a time.

use std::ops::Range;

use ferrule_cpu_base::Isa;

use super::geometry::{Slide, Taps};
use crate::support::combine::Monoid;
use crate::support::vector::vectorized;

/// Rows of neighbouring results whose windows all have one form. Distances are in elements.
#[derive(Clone, Copy)]
pub struct Patch {
    /// The offset of the first result.
    to: usize,
    /// The elements in the first result's window.
    taps: Taps,
    length: usize,
    /// The distance between the windows of neighbours in a row.
    step: usize,
    rows: usize,
    /// The distances between rows, in the result and in the operand.
    row_strides: [usize; 2],
}

/// Lines are taken about this many elements at a time, so that their edges are still cached.
const BATCH: usize = 4096;

/// Calls `fold` on patches that cover `rows` of a result of shape `[lines * axis.output, inner]`.
/// A patch may redo results of an earlier one, which were then wrong.
pub fn cover(axis: &Slide, interior: &Range<usize>, rows: Range<usize>, fold: &dyn Fn(&Patch)) {
    let most_lines = (BATCH / (axis.input * axis.inner)).max(1);
    let mut row = rows.start;
    while row < rows.end {
        let (line, first, left) = (row / axis.output, row % axis.output, rows.end - row);
        let lines = if first == 0 { (left / axis.output).clamp(1, most_lines) } else { 1 };
        let windows = first..axis.output.min(first + left);
        row += lines * windows.len();
        cover_lines(axis, interior, line..line + lines, windows, fold);
    }
}

fn cover_lines(
    axis: &Slide,
    interior: &Range<usize>,
    lines: Range<usize>,
    windows: Range<usize>,
    fold: &dyn Fn(&Patch),
) {
    let Slide { input, output, inner, stride, .. } = *axis;
    let patch = |line: usize, window: usize| {
        let taps = axis.taps(window);
        Patch {
            to: (line * output + window) * inner,
            taps: Taps { first: line * input * inner + taps.first, ..taps },
            length: inner,
            step: 1,
            rows: lines.len(),
            row_strides: [output * inner, input * inner],
        }
    };
    let within = |window: usize| window.clamp(windows.start, windows.end);
    let whole = within(interior.start)..within(interior.end);
    if !whole.is_empty() {
        // When windows keep their pace from one line into the next, all lines are one long line.
        let joined = output.checked_mul(stride) == Some(input) && 2 * whole.len() >= output;
        let (rows, count) = if joined {
            (1, (lines.len() - 1) * output + whole.len())
        } else {
            (lines.len(), whole.len())
        };
        if stride == 1 || inner == 1 {
            fold(&Patch {
                length: count * inner,
                step: stride,
                rows,
                ..patch(lines.start, whole.start)
            });
        } else {
            let row_strides = [inner, stride.wrapping_mul(inner)];
            for line in lines.clone().take(rows) {
                fold(&Patch { rows: count, row_strides, ..patch(line, whole.start) });
            }
        }
    }
    for window in (windows.start..whole.start).chain(whole.end..windows.end) {
        fold(&patch(lines.start, window));
    }
}

/// Computes a patch of `to` from windows of `from`, each started at `initial`.
///
/// # Safety
/// The patch must come from [`cover`], for tensors of these pointers.
pub unsafe fn fold<M: Monoid>(
    isa: Isa,
    to: *mut M::Element,
    from: *const M::Element,
    initial: M::Element,
    patch: &Patch,
) {
    let Patch { taps, length, step, rows, row_strides, .. } = *patch;
    let (to, from) = (to.wrapping_add(patch.to), from.wrapping_add(taps.first));
    // SAFETY: blocks are no longer than the rows, whose windows the caller vouches for.
    unsafe {
        vectorized!(isa, {
            for row in 0..rows {
                let (to, from) =
                    (to.add(row * row_strides[0]), from.wrapping_add(row * row_strides[1]));
                match (step, length) {
                    (1, 32..) => fold_row::<M, 32>(to, from, initial, taps, length, 1),
                    (1, 8..) => fold_row::<M, 8>(to, from, initial, taps, length, 1),
                    (2, 8..) => fold_row::<M, 8>(to, from, initial, taps, length, 2),
                    (_, 4..) => fold_row::<M, 4>(to, from, initial, taps, length, step),
                    _ => fold_row::<M, 1>(to, from, initial, taps, length, step),
                }
            }
        });
    }
}

/// Works in blocks of `N` results, of which the last overlaps the one before.
#[inline(always)]
unsafe fn fold_row<M: Monoid, const N: usize>(
    to: *mut M::Element,
    from: *const M::Element,
    initial: M::Element,
    taps: Taps,
    length: usize,
    step: usize,
) {
    for block in 0..length.div_ceil(N) {
        let at = (block * N).min(length - N);
        let mut totals = [initial; N];
        // SAFETY: the caller vouches for a row of at least `N` windows.
        unsafe {
            for tap in 0..taps.count {
                let values = from.add(at * step + tap * taps.step);
                for (lane, total) in totals.iter_mut().enumerate() {
                    *total = M::combine(*total, *values.add(lane * step));
                }
            }
            to.add(at).cast::<[M::Element; N]>().write(totals);
        }
    }
}
