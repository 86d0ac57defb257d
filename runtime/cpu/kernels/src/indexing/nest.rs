//! Nested loops over a tensor's offsets.

use smallvec::SmallVec;

#[derive(Clone, Copy, Debug)]
pub struct Loop {
    pub size: usize,
    pub stride: usize,
}

/// Nested loops, with those that can be one merged.
#[derive(Clone, Debug)]
pub struct Nest {
    outer: SmallVec<[Loop; 2]>,
    pub inner: Loop,
}

impl FromIterator<Loop> for Nest {
    /// Takes the outermost loop first.
    fn from_iter<I: IntoIterator<Item = Loop>>(loops: I) -> Self {
        let mut nest = Self { outer: SmallVec::new(), inner: Loop { size: 1, stride: 0 } };
        for next in loops {
            if nest.inner.size == 1 || nest.inner.stride == next.stride * next.size {
                nest.inner = Loop { size: nest.inner.size * next.size, ..next };
            } else {
                nest.outer.push(std::mem::replace(&mut nest.inner, next));
            }
        }
        nest
    }
}

impl Nest {
    /// Takes an item for each iteration from `first` on, and calls `visit(offset, items)` for each
    /// stretch of the inner loop.
    #[inline(always)]
    pub fn for_each_row<T>(
        &self,
        first: usize,
        mut items: &mut [T],
        mut visit: impl FnMut(usize, &mut [T]),
    ) {
        let inner = self.inner;
        let (mut row, mut skip) =
            if first < inner.size { (0, first) } else { (first / inner.size, first % inner.size) };
        let next = self.outer.last().copied().unwrap_or(Loop { size: 1, stride: 0 });
        let (mut offset, mut rows_left) = (0, 0);
        while !items.is_empty() {
            if rows_left == 0 {
                (offset, rows_left) = self.start_of(row);
            }
            let (stretch, rest) = items.split_at_mut(items.len().min(inner.size - skip));
            visit(offset + skip * inner.stride, stretch);
            (items, skip, row) = (rest, 0, row + 1);
            (offset, rows_left) = (offset + next.stride, rows_left - 1);
        }
    }

    /// A row's offset, and the rows from it to the end of the loop around it.
    fn start_of(&self, row: usize) -> (usize, usize) {
        let (mut offset, mut rest) = (0, row);
        for each in self.outer.iter().rev() {
            offset += rest % each.size * each.stride;
            rest /= each.size;
        }
        (offset, self.outer.last().map_or(1, |next| next.size - row % next.size))
    }
}
