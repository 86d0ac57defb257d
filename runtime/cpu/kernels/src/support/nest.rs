//! Loop nests that walk several tensors at once.

use std::ops::Range;

use smallvec::SmallVec;

/// One loop: its trip count, and its step in each of `N` tensors.
#[derive(Clone, Copy, Debug)]
pub struct Loop<const N: usize> {
    pub size: usize,
    pub strides: [usize; N],
}

/// Nested loops, with those that can be one merged.
#[derive(Clone, Debug)]
pub struct Nest<const N: usize> {
    outer: SmallVec<[Loop<N>; 3]>,
    pub inner: Loop<N>,
}

impl<const N: usize> FromIterator<Loop<N>> for Nest<N> {
    /// Takes the outermost loop first.
    fn from_iter<I: IntoIterator<Item = Loop<N>>>(loops: I) -> Self {
        let mut nest = Self { outer: SmallVec::new(), inner: Loop { size: 1, strides: [0; N] } };
        for next in loops.into_iter().filter(|next| next.size != 1) {
            let size = nest.inner.size;
            if size == 1 || nest.inner.strides == next.strides.map(|s| s.wrapping_mul(next.size)) {
                nest.inner = Loop { size: size.saturating_mul(next.size), ..next };
            } else {
                nest.outer.push(std::mem::replace(&mut nest.inner, next));
            }
        }
        nest
    }
}

impl<const N: usize> Nest<N> {
    /// The number of iterations.
    pub fn len(&self) -> usize {
        self.outer.iter().fold(self.inner.size, |count, each| count.saturating_mul(each.size))
    }

    /// Calls `row(offsets, count)` for each stretch of the inner loop within `range`.
    #[inline(always)]
    pub fn for_each_row(&self, range: Range<usize>, mut row: impl FnMut([usize; N], usize)) {
        let outer = self.outer.as_slice();
        let mut counters: SmallVec<[usize; 6]> = SmallVec::from_elem(0, outer.len());
        let counters = counters.as_mut_slice();
        let (mut offsets, mut skip, mut left) = ([0; N], range.start, range.len());
        if skip >= self.inner.size && left > 0 {
            let mut rows = skip / self.inner.size;
            skip %= self.inner.size;
            for (counter, each) in counters.iter_mut().zip(outer).rev() {
                (*counter, rows) = (rows % each.size, rows / each.size);
                advance(&mut offsets, each.strides, *counter);
            }
        }
        while left > 0 {
            let count = left.min(self.inner.size - skip);
            let mut first = offsets;
            advance(&mut first, self.inner.strides, skip);
            row(first, count);
            (skip, left) = (0, left - count);
            for (counter, each) in counters.iter_mut().zip(outer).rev() {
                *counter += 1;
                advance(&mut offsets, each.strides, 1);
                if *counter < each.size {
                    break;
                }
                *counter = 0;
                advance(&mut offsets, each.strides, each.size.wrapping_neg());
            }
        }
    }

    /// Calls `visit(offsets)` for each iteration within `range`.
    #[inline(always)]
    pub fn for_each(&self, range: Range<usize>, mut visit: impl FnMut([usize; N])) {
        let strides = self.inner.strides;
        self.for_each_row(
            range,
            #[inline(always)]
            |mut offsets, count| {
                for _ in 0..count {
                    visit(offsets);
                    advance(&mut offsets, strides, 1);
                }
            },
        );
    }
}

#[inline(always)]
fn advance<const N: usize>(offsets: &mut [usize; N], strides: [usize; N], steps: usize) {
    for (offset, stride) in offsets.iter_mut().zip(strides) {
        *offset = offset.wrapping_add(stride.wrapping_mul(steps));
    }
}
