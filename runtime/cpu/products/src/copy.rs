//! Copies that convert, crop and pad with zeros.

use std::cmp::Reverse;
use std::ops::Range;

use ferrule_cpu_base::{Call, Shared};
use smallvec::SmallVec;

use crate::contraction::share;
use crate::convert::{Converter, Run};

/// The fewest cycles that are worth a task.
const TASK_CYCLES: f64 = 10_000.0;

/// One axis of the destination. Strides are in bytes.
#[derive(Clone, Debug)]
pub struct CopyAxis {
    pub size: usize,
    /// The indices that have a source, the first of them at its start. The rest get zeros.
    pub filled: Range<usize>,
    pub from_stride: isize,
    pub to_stride: isize,
}

impl CopyAxis {
    pub fn whole(size: usize, from_stride: isize, to_stride: isize) -> Self {
        Self { size, filled: 0..size, from_stride, to_stride }
    }
}

pub struct Transfer {
    outer: Vec<CopyAxis>,
    row: CopyAxis,
    converter: Converter,
    count: usize,
    tasks: usize,
}

impl Transfer {
    /// Plans for a destination that is not empty, and that is dense if it gets any zeros.
    pub fn new(
        mut axes: Vec<CopyAxis>,
        element: usize,
        converter: Converter,
        threads: usize,
    ) -> Self {
        axes.retain(|axis| axis.size > 1 || axis.filled.is_empty());
        axes.sort_by_key(|axis| (Reverse(axis.to_stride), axis.size == 1));
        axes.dedup_by(|inner, outer| {
            let size = inner.size;
            let joins = inner.filled.len() == size
                && outer.from_stride == inner.from_stride * size as isize
                && outer.to_stride == inner.to_stride * size as isize;
            if joins {
                let filled = outer.filled.start * size..outer.filled.end * size;
                *outer = CopyAxis { size: outer.size * size, filled, ..*inner };
            }
            joins
        });
        let count: usize = axes.iter().map(|axis| axis.size).product();
        let row = axes.pop().unwrap_or(CopyAxis::whole(1, 0, element as isize));
        let mut transfer = Self { outer: axes, row, converter, count, tasks: 1 };
        if threads > 1 {
            transfer.tasks = ((transfer.cycles() / TASK_CYCLES) as usize).clamp(1, 4 * threads);
        }
        transfer
    }

    pub fn cycles(&self) -> f64 {
        self.count as f64 * (self.converter.cycles + 20.0 / self.row.size as f64)
    }

    /// # Safety
    /// `from` and `to` must be valid for the planned axes, and share no element.
    pub unsafe fn run(&self, from: *const u8, to: *mut u8, call: &Call<'_>) {
        // SAFETY: each task writes its own range of the destination.
        let ends = unsafe { Shared::new((from, to)) };
        call.pool.for_each(self.tasks, &|task, _| {
            let (from, to) = *ends.get();
            // SAFETY: the needs are the same.
            unsafe { self.copy(from, to, share(self.count, task, self.tasks)) };
        });
    }

    /// Fills some positions of the destination, counted in its own order.
    unsafe fn copy(&self, from: *const u8, to: *mut u8, positions: Range<usize>) {
        let row = &self.row;
        let mut indices = SmallVec::<[usize; 6]>::from_elem(0, self.outer.len());
        let (mut rows_before, mut start) = (positions.start / row.size, positions.start % row.size);
        for (index, axis) in indices.iter_mut().zip(&self.outer).rev() {
            (*index, rows_before) = (rows_before % axis.size, rows_before / axis.size);
        }
        let mut left = positions.len();
        while left > 0 {
            let end = row.size.min(start + left);
            let (mut from, mut to) = (from, to);
            let mut filled = row.filled.start.clamp(start, end)..row.filled.end.clamp(start, end);
            for (&index, axis) in indices.iter().zip(&self.outer) {
                if axis.filled.contains(&index) {
                    from = from
                        .wrapping_offset((index - axis.filled.start) as isize * axis.from_stride);
                } else {
                    filled = end..end;
                }
                to = to.wrapping_offset(index as isize * axis.to_stride);
            }
            // SAFETY: the indices are within the axes, and the source is read only where filled.
            unsafe {
                let place = |index: usize| to.offset(index as isize * row.to_stride);
                for zeros in [start..filled.start, filled.end..end] {
                    if !zeros.is_empty() {
                        place(zeros.start).write_bytes(0, zeros.len() * row.to_stride as usize);
                    }
                }
                if !filled.is_empty() {
                    self.converter.run(Run {
                        from: from
                            .offset((filled.start - row.filled.start) as isize * row.from_stride),
                        from_stride: row.from_stride,
                        to: place(filled.start),
                        to_stride: row.to_stride,
                        count: filled.len(),
                    });
                }
            }
            (left, start) = (left - (end - start), 0);
            for (index, axis) in indices.iter_mut().zip(&self.outer).rev() {
                *index = if *index + 1 == axis.size { 0 } else { *index + 1 };
                if *index > 0 {
                    break;
                }
            }
        }
    }
}
