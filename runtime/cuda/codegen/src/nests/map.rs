//! Loops with no reduction. Neighbouring threads store to neighbouring addresses.

use super::iterate::{FEWEST_VECTORIZED, Vector};
use super::{Loops, Stream};
use crate::c::{Code, SHARED_BYTES, THREADS, WARP, emit, open};
use crate::compile::Compiler;

/// The side of a tile that is transposed in shared memory.
const TILE: usize = WARP;

/// Along a shorter axis, the cache does as well as a tile that is mostly empty.
const SHORTEST_TILED: usize = 16;

/// A multiple of every vector's width.
const WIDEST_VECTOR: usize = 8;

impl Compiler<'_> {
    /// The loops are in the order of their stores.
    pub(super) fn map(&mut self, mut loops: Loops) {
        let (count, rank) = (loops.count(), loops.extents.len());
        let mut vector = Vector::SINGLE;
        if let Some(across) = loops.transposed_axis() {
            return self.transpose(&loops, across);
        }
        if count >= FEWEST_VECTORIZED {
            if rank == 1 && !count.is_multiple_of(WIDEST_VECTOR) {
                let tail = loops.cut_tail(count % WIDEST_VECTOR);
                self.map(loops);
                return self.map(tail);
            }
            vector = loops.vector(rank - 1, WIDEST_VECTOR);
        }
        let axes: Vec<_> = (0..rank).collect();
        self.for_each(count / vector.width, |code, thread| {
            let first = match vector.width {
                1 => thread.into(),
                width => code.index(format_args!("{thread} * {width}")),
            };
            loops.iterate(code, &[(&first, &axes)], vector, None, &[]);
        });
    }

    /// Each block reads a tile along `across`, and then computes and writes it along the last axis.
    fn transpose(&mut self, loops: &Loops, across: usize) {
        const ROWS: usize = THREADS / TILE;
        let (mut code, last) = (Code::default(), loops.extents.len() - 1);
        let others: Vec<_> = (0..last).filter(|&axis| axis != across).collect();
        let (height, width) = (loops.extents[across], loops.extents[last]);
        let (down, along) = (height.div_ceil(TILE), width.div_ceil(TILE));
        emit!(code, "const I x = t % {TILE}, outer = b / {};", down * along);
        emit!(code, "const I top = b / {along} % {down} * {TILE}, left = b % {along} * {TILE};");
        let at = [("outer", &others[..]), ("row", &[across][..]), ("column", &[last][..])];
        let sweep = |code: &mut Code, unrolling: usize, row: &str, column: &str| {
            code.unroll(unrolling);
            let step = code.count_to(TILE / ROWS);
            emit!(code, "const I y = t / {TILE} + {step} * {ROWS};");
            emit!(code, "const I row = top + {row}, column = left + {column};");
            open!(code, "if (row < {height} && column < {width})");
        };

        let mut given = Vec::new();
        sweep(&mut code, TILE / ROWS, "x", "y");
        for (number, stream) in loops.sources.iter().enumerate() {
            // The spare column puts the elements of each column in different banks.
            let (word, items) = (stream.word(), TILE * (TILE + 1));
            if loops.contiguous_axis(stream) == Some(across)
                && code.shared_bytes + items * stream.width <= SHARED_BYTES / 2
            {
                let tile = code.shared_items(&word, stream.width, items);
                let address = loops.locate(&mut code, stream, &at);
                emit!(code, "{tile}[y * {} + x] = *({word}*)({address});", TILE + 1);
                given.push((number, stream.value_of(&format!("{tile}[x * {} + y]", TILE + 1))));
            }
        }
        emit!(code, "}}\n}}");
        code.barrier();
        sweep(&mut code, loops.unrolling(Vector::SINGLE), "y", "x");
        loops.iterate(&mut code, &at, Vector::SINGLE, None, &given);
        emit!(code, "}}\n}}");
        self.launch(code, loops.count_of(&others) * down * along, THREADS);
    }
}

impl Loops {
    /// The axis along which a load's elements are neighbours, if those along the last are not.
    fn contiguous_axis(&self, stream: &Stream) -> Option<usize> {
        // The parts of complex numbers alternate.
        let is_near =
            |axis: &usize| (1..=2 * stream.width).contains(&stream.strides[*axis].unsigned_abs());
        let last = self.extents.len().checked_sub(1)?;
        let is_strided = stream.is_in_memory() && stream.strides[last] != 0 && !is_near(&last);
        let is_long = |axis: &usize| self.extents[*axis] >= SHORTEST_TILED;
        (0..last).rfind(|axis| is_strided && is_long(&last) && is_near(axis) && is_long(axis))
    }

    /// That of the largest load that has one.
    fn transposed_axis(&self) -> Option<usize> {
        let axis = |stream| Some((self.footprint(stream), self.contiguous_axis(stream)?));
        let (bytes, axis) = self.sources.iter().filter_map(axis).max()?;
        (bytes >= TILE * TILE * 4).then_some(axis)
    }

    /// Takes the last iterations off a single loop.
    fn cut_tail(&mut self, count: usize) -> Self {
        self.extents[0] -= count;
        let (mut tail, skipped) = (self.clone(), self.extents[0] as isize);
        tail.extents[0] = count;
        tail.all_streams_mut().for_each(|stream| stream.offset += stream.strides[0] * skipped);
        tail
    }
}
