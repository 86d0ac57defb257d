//! Forward substitution on packed panels.
//!
//! A panel is `W` columns, stored row after row. A triangle `L` is kept as the panels of its
//! transpose, each ending at the diagonal. Those of a Cholesky factor are then both the unknowns of
//! one step and the coefficients of later ones.

use ferrule_cpu_base::Isa;

use super::Layout;
use super::number::{Number, with_fma};

/// The rows of a register tile.
const ROWS: usize = 4;

/// A packed triangle of `n` rows, padded with those of the identity to a whole number of panels.
#[derive(Clone, Copy)]
pub struct Triangle<T, const W: usize> {
    rows: *mut [T; W],
    n: usize,
}

impl<T: Number, const W: usize> Triangle<T, W> {
    /// About the nanoseconds that one multiply-add takes.
    pub const STEP_COST: f64 = 0.4 / W as f64;

    pub fn bytes(n: usize) -> usize {
        let panels = n.div_ceil(W);
        (panels.saturating_mul(panels + 1) / 2).saturating_mul(W * W * size_of::<T>())
    }

    pub fn new(scratch: *mut u8, n: usize) -> Self {
        Self { rows: scratch.cast(), n }
    }

    pub fn panel(self, index: usize) -> *mut [T; W] {
        self.rows.wrapping_add(index * (index + 1) / 2 * W)
    }

    /// Fills a panel with `entry(row, column)` of the triangle.
    ///
    /// # Safety
    /// The triangle's scratch must be [`bytes`](Self::bytes) long, and the panel one of its own.
    #[inline(always)]
    pub unsafe fn pack(self, index: usize, entry: impl Fn(usize, usize) -> T) {
        let (first, width) = (index * W, W.min(self.n - index * W));
        // SAFETY: the panel has a row for each column up to the end of its diagonal block.
        let panel = unsafe { std::slice::from_raw_parts_mut(self.panel(index), first + W) };
        panel[if width == W { first } else { 0 }..].fill([T::ZERO; W]);
        // Square tiles, so that both sides stay cached whichever way the matrix lies.
        for (tile, rows) in panel[..first].as_chunks_mut::<W>().0.iter_mut().enumerate() {
            for lane in 0..width {
                for (k, row) in rows.iter_mut().enumerate() {
                    row[lane] = entry(first + lane, tile * W + k);
                }
            }
        }
        for (k, row) in panel[first..].iter_mut().enumerate() {
            row[k] = T::ONE;
            for (lane, cell) in row[..width].iter_mut().enumerate().skip(k) {
                *cell = entry(first + lane, first + k);
            }
        }
    }

    /// Writes the rows that a panel holds, as far as the diagonal.
    ///
    /// # Safety
    /// The panel must have been packed, and `result` must hold the matrix.
    pub unsafe fn unpack(self, index: usize, result: *mut T, layout: Layout, matrix: usize) {
        let (first, width, panel) = (index * W, W.min(self.n - index * W), self.panel(index));
        // SAFETY: the caller's promise.
        unsafe {
            for tile in 0..index {
                for lane in 0..width {
                    for k in tile * W..tile * W + W {
                        *result.add(layout.at(matrix, first + lane, k)) = (*panel.add(k))[lane];
                    }
                }
            }
            for lane in 0..width {
                for k in first..=first + lane {
                    *result.add(layout.at(matrix, first + lane, k)) = (*panel.add(k))[lane];
                }
            }
        }
    }

    /// Solves rows `block * W..` of `conj(L) x = b`, given the rows before. `x` holds `b` at first.
    ///
    /// If `x` is the triangle's own panel `block`, this factors its diagonal block instead.
    ///
    /// # Safety
    /// Both panels must be filled that far, and no other thread may be using `x`.
    pub unsafe fn substitute(self, isa: Isa, block: usize, x: *mut [T; W]) {
        let factor = self.panel(block);
        // SAFETY: the caller's promise.
        unsafe { with_fma!(isa, FUSED => substitute::<T, W, FUSED>(factor, block, x)) }
    }
}

#[inline(always)]
unsafe fn substitute<T: Number, const W: usize, const FUSED: bool>(
    factor: *mut [T; W],
    block: usize,
    x: *mut [T; W],
) {
    // SAFETY: no row is past the block, and no lane past `W`.
    unsafe {
        let coefficient = |k: usize, lane: usize| factor.add(k).cast::<T>().add(lane);
        for lane in (0..W / ROWS).map(|tile| tile * ROWS) {
            let first = block * W + lane;
            let mut tile = *x.add(first).cast::<[[T; W]; ROWS]>();
            for k in 0..first {
                let known = *x.add(k);
                for (row, values) in tile.iter_mut().enumerate() {
                    eliminate::<T, W, FUSED>(values, *coefficient(k, lane + row), &known);
                }
            }
            *x.add(first).cast() = tile;
            for row in 0..ROWS {
                let (i, lane) = (first + row, lane + row);
                let mut values = *x.add(i);
                for k in first..i {
                    eliminate::<T, W, FUSED>(&mut values, *coefficient(k, lane), &*x.add(k));
                }
                *x.add(i) = values;
                let pivot = *coefficient(i, lane);
                let pivot = if x == factor { pivot.root() } else { pivot };
                for value in &mut values {
                    *value = value.over(pivot.conj());
                }
                *x.add(i) = values;
                if x == factor {
                    *coefficient(i, lane) = pivot;
                }
            }
        }
    }
}

#[inline(always)]
fn eliminate<T: Number, const W: usize, const FUSED: bool>(
    values: &mut [T; W],
    coefficient: T,
    known: &[T; W],
) {
    for lane in 0..W {
        values[lane] = values[lane].less::<FUSED>(coefficient.conj(), known[lane]);
    }
}
