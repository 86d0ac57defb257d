//! One thread's walk over its blocks.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Contraction;
use super::axes::{A, B, Block, C};
use super::choice::{A_PANEL, Method};
use crate::routines::{
    INNER_COLUMNS, INNER_ROWS, InnerProducts, LaneProducts, Offsets, Pack, Scatter, Stream, Strip,
    TILE_ROWS,
};

/// Some blocks of rows and one block of columns.
pub struct Task<'a> {
    pub plan: &'a Contraction,
    pub rows: Range<usize>,
    pub columns: Block<'a>,
    pub scratch: *mut u8,
    pub cancelled: &'a AtomicBool,
}

/// One block of depth in one batch entry.
#[derive(Clone, Copy)]
struct Layer<'a> {
    /// A, B and C, at the origin of the depth and of the columns.
    tensors: [*mut u8; 3],
    depth: Block<'a>,
    accumulate: bool,
}

fn shifted(tensors: [*mut u8; 3], by: [isize; 3]) -> [*mut u8; 3] {
    [A, B, C].map(|tensor| tensors[tensor].wrapping_offset(by[tensor]))
}

impl Task<'_> {
    /// Sums over some blocks of `depth`, for each entry of `batch`.
    ///
    /// # Safety
    /// Here and in every method, the tensors and the scratch must be those of the plan, and no
    /// other thread may use the scratch or these elements of C.
    pub unsafe fn run(&self, tensors: [*mut u8; 3], batch: Block<'_>, depth: Range<usize>) {
        let tensors = shifted(shifted(tensors, batch.origin), self.columns.origin);
        for entry in 0..batch.length {
            let tensors = shifted(tensors, [A, B, C].map(|tensor| batch.table(tensor)[entry]));
            for index in depth.clone() {
                if self.cancelled.load(Ordering::Relaxed) {
                    return;
                }
                let block = self.plan.depth.get(index);
                let layer = Layer {
                    tensors: shifted(tensors, block.origin),
                    depth: block,
                    accumulate: index > depth.start,
                };
                // SAFETY: the needs are the same.
                unsafe {
                    match self.plan.method {
                        Method::Tiles { pack_a, pack_b } => self.tiles(layer, pack_a, pack_b),
                        Method::Inner { pack_b, short } => {
                            self.inner_products(layer, pack_b, short)
                        }
                        Method::Stream { narrow } => self.stream(layer, narrow),
                        Method::Lanes => self.lane_products(layer),
                    }
                }
            }
        }
    }

    /// Keeps a block of B in the second cache and a strip of A in the first.
    unsafe fn tiles(&self, layer: Layer<'_>, pack_a: bool, pack_b: bool) {
        let Contraction { routines, readers, packed, .. } = self.plan;
        let (width, k) = (routines.panel_width(), layer.depth.length);
        let columns = self.columns.offsets(B);
        let ragged = !columns.table.len().is_multiple_of(routines.tile_lanes);
        let first_packed = match (pack_b, ragged) {
            (true, _) => 0,
            (false, true) => columns.table.len() / width * width,
            (false, false) => columns.table.len(),
        };
        let (packed_a, packed_b) =
            (self.scratch.wrapping_add(packed.a), self.scratch.wrapping_add(packed.b));
        if first_packed < columns.table.len() {
            let pack = Pack {
                from: layer.tensors[B],
                depth: layer.depth.offsets(B),
                lanes: Offsets { table: &columns.table[first_packed..], ..columns },
                to: packed_b,
                panel_bytes: packed.b_panel,
                width,
                padding: routines.tile_lanes,
            };
            // SAFETY: the block is B's, and `Packed` has room for these panels.
            unsafe { (readers[B].pack)(&pack) };
        }

        for rows in self.rows.clone().map(|index| self.plan.rows.get(index)) {
            let [a, b, c] = shifted(layer.tensors, rows.origin);
            let mut direct = Strip {
                a,
                a_rows: rows.table(A),
                a_depth: layer.depth.table(A),
                b,
                b_panel: width * routines.size,
                b_step: layer.depth.table(B).get(1).copied().unwrap_or(0),
                a_next: &[],
                c,
                c_rows: rows.table(C),
                panels: 0,
                accumulate: layer.accumulate,
            };
            if pack_a {
                let pack = Pack {
                    from: a,
                    depth: layer.depth.offsets(A),
                    lanes: rows.offsets(A),
                    to: packed_a,
                    panel_bytes: packed.a_panel,
                    width: A_PANEL,
                    padding: 1,
                };
                // SAFETY: the block is A's, and `Packed` has room for its panels.
                unsafe { (readers[A].pack)(&pack) };
                direct = Strip {
                    a: packed_a,
                    a_rows: &packed.lines,
                    a_depth: &packed.a_depth[..k],
                    ..direct
                };
            }
            let from_packed = Strip {
                b: packed_b,
                b_panel: packed.b_panel,
                b_step: (width * routines.size) as isize,

                ..direct
            };
            let mut first = 0;
            // Even heights avoid a last strip too low to keep the multipliers busy.
            let strips = rows.length.div_ceil(TILE_ROWS);
            let (height, taller) = (rows.length / strips, rows.length % strips);
            for index in 0..strips {
                let end = first + height + usize::from(index < taller);
                for (strip, columns) in
                    [(&direct, 0..first_packed), (&from_packed, first_packed..columns.table.len())]
                {
                    if !columns.is_empty() {
                        let a_next = &strip.a_rows[end..rows.length.min(end + TILE_ROWS)];
                        let (a_rows, c_rows) =
                            (&strip.a_rows[first..end], &strip.c_rows[first..end]);
                        // SAFETY: the rows are the block's, and `strip.b` is where the columns start.
                        unsafe { self.strip(Strip { a_rows, c_rows, a_next, ..*strip }, columns) };
                    }
                }
                first = end;
            }
        }
    }

    /// Computes some columns of one strip: in place where whole vectors fit C, else via scratch.
    #[inline]
    unsafe fn strip(&self, mut strip: Strip<'_>, mut columns: Range<usize>) {
        let routines = self.plan.routines;
        let (width, lanes) = (routines.panel_width(), routines.tile_lanes);
        let Offsets { table, run } = self.columns.offsets(C);
        let (c, height) = (strip.c, strip.c_rows.len());
        while !columns.is_empty() {
            // Widths are powers of two, and a division here would show beside a shallow strip.
            let run_left = if run >= table.len() { run } else { run - columns.start % run };
            let (contiguous, count) = (columns.len().min(run_left), columns.len().min(width));
            let vectors = (count + lanes - 1) >> lanes.trailing_zeros();
            let multiply = routines.tiles[vectors - 1][height - 1];
            strip.panels = (contiguous >> width.trailing_zeros()).max(1);
            // SAFETY: B has whole vectors for these columns, and so has the tile's destination.
            unsafe {
                if contiguous >= count && count == vectors * lanes {
                    strip.c = c.offset(table[columns.start]);
                    multiply(&strip);
                } else {
                    let pitch = self.plan.packed.sums_pitch;
                    let c_rows =
                        &std::array::from_fn::<_, TILE_ROWS, _>(|row| (row * pitch) as isize);
                    multiply(&Strip { c: self.scratch, c_rows, accumulate: false, ..strip });
                    (routines.scatter)(&Scatter {
                        tile: self.scratch,
                        pitch,
                        c,
                        rows: strip.c_rows,
                        columns: Offsets {
                            table: &table[columns.start..][..count],
                            run: contiguous,
                        },
                        accumulate: strip.accumulate,
                    });
                }
            }
            strip.b = strip.b.wrapping_add(strip.panels * strip.b_panel);
            columns.start += strip.panels * width;
        }
    }

    unsafe fn stream(&self, layer: Layer<'_>, narrow: bool) {
        let Contraction { readers, packed, routines, .. } = self.plan;
        let multiply = if narrow { routines.narrow_stream } else { readers[B].stream };

        for rows in self.rows.clone().map(|index| self.plan.rows.get(index)) {
            let [a, b, c] = shifted(layer.tensors, rows.origin);
            // One panel whose lanes are the depth leaves each row contiguous.
            let pack = Pack {
                from: a,
                depth: rows.offsets(A),
                lanes: layer.depth.offsets(A),
                to: self.scratch.wrapping_add(packed.a),
                panel_bytes: 0,
                width: packed.a_panel / routines.size,
                padding: 1,
            };
            let stream = Stream {
                a: pack.to,
                a_pitch: packed.a_panel,
                rows: rows.length,
                b,
                b_depth: layer.depth.table(B),
                columns: self.columns.length,
                sums: self.scratch,
                sums_pitch: packed.sums_pitch,
            };
            let scatter = Scatter {
                tile: stream.sums,
                pitch: stream.sums_pitch,
                c,
                rows: rows.table(C),
                columns: self.columns.offsets(C),
                accumulate: layer.accumulate,
            };
            // SAFETY: the tables are the blocks', B's columns are one run, and `Packed` has room.
            unsafe {
                (readers[A].pack)(&pack);
                multiply(&stream);
                (routines.scatter)(&scatter);
            }
        }
    }

    unsafe fn inner_products(&self, layer: Layer<'_>, pack_b: bool, short: bool) {
        let Contraction { readers, packed, routines, .. } = self.plan;
        let (mut b, mut b_depth, mut b_columns) =
            (layer.tensors[B], layer.depth.table(B), self.columns.table(B));
        if pack_b {
            // One panel whose lanes are the depth leaves each column contiguous.
            let pack = Pack {
                from: b,
                depth: self.columns.offsets(B),
                lanes: layer.depth.offsets(B),
                to: self.scratch,
                panel_bytes: 0,
                width: packed.b_panel / routines.size,
                padding: 1,
            };
            // SAFETY: the block is B's, and `Packed` has room for each column.
            unsafe { (readers[B].pack)(&pack) };
            (b, b_depth, b_columns) =
                (self.scratch, &packed.b_depth, &packed.lines[..b_columns.len()]);
        }

        for rows in self.rows.clone().map(|index| self.plan.rows.get(index)) {
            let [a, _, c] = shifted(layer.tensors, rows.origin);

            // With more columns than one call takes, each group of rows meets them all while in cache.
            let groups = rows.length.div_ceil(INNER_ROWS);
            let at_once = if b_columns.len() > INNER_COLUMNS { 1 } else { groups };
            for first in (0..groups).step_by(at_once) {
                let c_columns = self.columns.table(C).chunks(INNER_COLUMNS);
                for (b_columns, c_columns) in b_columns.chunks(INNER_COLUMNS).zip(c_columns) {
                    let products = InnerProducts {
                        a,
                        a_rows: rows.table(A),
                        first_group: first,
                        groups: at_once,
                        a_depth: layer.depth.offsets(A),

                        b,
                        b_depth,
                        b_columns,
                        c,
                        c_rows: rows.table(C),
                        c_columns,
                        accumulate: layer.accumulate,
                    };
                    let multiply = if short {
                        routines.short_inner_products
                    } else {
                        readers[A].inner_products[b_columns.len() - 1]
                    };
                    // SAFETY: the tables are the blocks', and B is packed unless it has A's runs.
                    unsafe { multiply(&products) };
                }
            }
        }
    }

    unsafe fn lane_products(&self, layer: Layer<'_>) {
        let stride = |tensor| self.plan.columns.longest().table(tensor).get(1).copied();
        let multiply = self.plan.routines.lane_products[usize::from(stride(B).unwrap_or(0) == 0)];
        for rows in self.rows.clone().map(|index| self.plan.rows.get(index)) {
            let [a, b, c] = shifted(layer.tensors, rows.origin);
            let products = LaneProducts {
                a,
                a_rows: rows.table(A),
                a_depth: layer.depth.table(A),
                b,
                b_rows: rows.table(B),
                b_depth: layer.depth.table(B),
                c,
                c_rows: rows.table(C),
                c_stride: stride(C).unwrap_or(self.plan.routines.size as isize),
                lanes: self.columns.length,
                scalar: self.plan.columns.longest().length == 1,
                accumulate: layer.accumulate,
            };
            // SAFETY: the tables are the blocks', and the columns are one axis that suits lanes.
            unsafe { multiply(&products) };
        }
    }
}
