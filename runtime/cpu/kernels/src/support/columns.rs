//! Contiguous copies of strided lines.

use std::ops::Range;

use super::vector::prefetch;

/// The lines along the middle axis of a tensor of shape `[_, length, inner]`.
#[derive(Clone, Copy)]
pub struct Columns {
    pub length: usize,
    pub inner: usize,
}

/// The elements of a line that are moved together, which makes tiles that stay in the cache.
const TILE: usize = 8;

impl Columns {
    /// Copies a range of lines into rows.
    ///
    /// # Safety
    /// The tensor must have those lines, and `rows` room for them.
    pub unsafe fn read<T: Copy>(self, lines: Range<usize>, tensor: *const T, rows: *mut T) {
        // SAFETY: the caller's promise.
        self.for_each(lines, tensor, |cell, copy| unsafe { *rows.add(copy) = *tensor.add(cell) });
    }

    /// Undoes [`read`](Self::read).
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn write<T: Copy>(self, lines: Range<usize>, tensor: *mut T, rows: *const T) {
        // SAFETY: the caller's promise.
        self.for_each(lines, tensor, |cell, copy| unsafe { *tensor.add(cell) = *rows.add(copy) });
    }

    #[inline(always)]
    fn for_each<T>(self, lines: Range<usize>, tensor: *const T, copy: impl Fn(usize, usize)) {
        let Self { length, inner } = self;
        let mut line = lines.start;
        while line < lines.end {
            let width = (inner - line % inner).min(lines.end - line);
            let (cell, row) = (line / inner * length * inner + line % inner, line - lines.start);
            let tile = |first: usize, steps: usize| {
                for column in 0..width {
                    for step in first..first + steps {
                        copy(cell + step * inner + column, (row + column) * length + step);
                    }
                }
            };
            for first in (0..length / TILE).map(|index| index * TILE) {
                for next in first + TILE..length.min(first + 2 * TILE) {
                    prefetch(
                        tensor.wrapping_add(cell + next * inner).cast(),
                        width * size_of::<T>(),
                    );
                }
                tile(first, TILE);
            }
            tile(length - length % TILE, length % TILE);
            line += width;
        }
    }
}
