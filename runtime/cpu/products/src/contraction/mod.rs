//! `C[outputs] = sum over depth of A * B`, for any axes and strides.

mod axes;
mod choice;
mod grid;
mod task;

use ferrule_cpu_base::{Call, Shared, Target};
use ferrule_ir::ElementType;

pub use axes::Axis;
use axes::{A, B, Blocks, C};
use choice::{A_PANEL, Choice, Method};
use grid::{Grid, depth_splits};
use task::Task;

use crate::routines::{AddInto, Readers, Routines, TILE_ROWS};

const CACHE_LINE: usize = 64;

/// A contraction, planned.
pub struct Contraction {
    routines: &'static Routines,
    /// For A and B.
    readers: [&'static Readers; 2],
    method: Method,
    swapped: bool,
    batch: Blocks,
    rows: Blocks,
    columns: Blocks,
    depth: Blocks,
    /// The number of tasks that the blocks of rows are dealt into.
    row_groups: usize,
    /// The number of parts of the depth. All but the first are summed into copies of C.
    splits: usize,
    result_bytes: usize,
    threads: usize,
    packed: Packed,
    cycles: f64,
}

/// One thread's scratch memory: a tile, then packed A, then packed B.
struct Packed {
    a: usize,
    b: usize,
    bytes: usize,
    sums_pitch: usize,
    a_panel: usize,
    b_panel: usize,
    /// The offsets of A's rows, or for inner products of B's columns.
    lines: Vec<isize>,
    a_depth: Vec<isize>,
    b_depth: Vec<isize>,
}

impl Contraction {
    /// Plans for axes of which none is empty. `types` are those of A, B and C: the last is f32,
    /// f64, i32 or i64, and the operands have its bits or, if it is f32, are bf16 or f16.
    pub fn new(outputs: &[Axis], depth: &[Axis], types: [ElementType; 3], target: Target) -> Self {
        let routines = Routines::of(types[C], target.isa);
        let choice = Choice::best(outputs, depth, types.map(ElementType::size), routines);
        let nest = &choice.nest;

        let result_bytes = outputs.iter().map(|axis| axis.size).product::<usize>() * routines.size;
        let reach = outputs.iter().map(|axis| (axis.size - 1) as isize * axis.strides[C]);
        let dense = reach.sum::<isize>() as usize + routines.size == result_bytes;
        let splits = if dense { depth_splits(&choice) } else { 1 };
        let grid = Grid::best(&choice, splits, target.threads);

        let blocks = |group, limit, multiple| Blocks::new(group, limit, multiple, nest.elements);
        let row_limit = grid.rows.div_ceil(grid.rows.div_ceil(choice.row_limit));
        let rows = blocks(&nest.rows, row_limit.next_multiple_of(A_PANEL), A_PANEL);
        let columns = blocks(&nest.columns, grid.columns, choice.column_multiple);
        let depth_limit = choice.depth_limit.min(nest.depth.size() / splits);
        let depth = blocks(
            &nest.depth,
            depth_limit.next_multiple_of(choice.depth_multiple),
            choice.depth_multiple,
        );
        let operands = if nest.swapped { [B, A] } else { [A, B] };
        Self {
            routines,
            readers: operands.map(|operand| routines.readers(types[operand])),
            method: choice.method,
            swapped: nest.swapped,
            row_groups: nest.rows.size().div_ceil(grid.rows).min(rows.count()),
            splits: splits.min(depth.count()),
            result_bytes,
            threads: grid.threads,
            packed: Packed::new(choice.method, routines, [&rows, &columns, &depth]),
            cycles: choice.cycles(),
            batch: blocks(&nest.batch, grid.entries, 1),
            rows,
            columns,
            depth,
        }
    }

    /// The rough time of the plan that [`new`](Self::new) would make.
    pub fn estimate(
        outputs: &[Axis],
        depth: &[Axis],
        types: [ElementType; 3],
        target: Target,
    ) -> f64 {
        let routines = Routines::of(types[C], target.isa);
        Choice::best(outputs, depth, types.map(ElementType::size), routines).cycles()
    }

    pub fn cycles(&self) -> f64 {
        self.cycles
    }

    pub fn scratch_bytes(&self) -> usize {
        self.threads * self.packed.bytes + (self.splits - 1) * self.partial_bytes()
    }

    fn partial_bytes(&self) -> usize {
        self.result_bytes.next_multiple_of(CACHE_LINE)
    }

    /// Fills C, unless the call is cancelled.
    ///
    /// # Safety
    /// `tensors` must be A, B and C as planned, C overlapping neither. `scratch` must have
    /// [`scratch_bytes`](Self::scratch_bytes), aligned to a cache line.
    pub unsafe fn run(&self, mut tensors: [*mut u8; 3], scratch: *mut u8, call: &Call<'_>) {
        if self.swapped {
            tensors.swap(A, B);
        }
        let partials = scratch.wrapping_add(self.threads * self.packed.bytes);
        let partial = |partials: *mut u8, split: usize| {
            partials.wrapping_add((split - 1) * self.partial_bytes())
        };
        // SAFETY: each task writes its own part of C or of a copy, and scratch that it has to itself.
        let shared = unsafe { Shared::new((tensors, scratch, partials)) };
        let cancelled = call.cancel.flag();

        let counts = [self.batch.count(), self.splits, self.row_groups, self.columns.count()];
        let run_task = |mut index: usize, scratch: *mut u8| {
            let (mut tensors, _, partials) = *shared.get();
            let mut position = [0; 4];
            for (position, count) in
                position.iter_mut().zip(counts).rev().filter(|(_, count)| *count > 1)
            {
                (*position, index) = (index % count, index / count);
            }
            let [batch, split, row_group, columns] = position;
            if split > 0 {
                tensors[C] = partial(partials, split);
            }
            let task = Task {
                plan: self,
                rows: share(self.rows.count(), row_group, self.row_groups),
                columns: self.columns.get(columns),
                scratch,
                cancelled,
            };
            // SAFETY: the blocks are the plan's, and the caller vouches for the tensors.
            unsafe {
                task.run(
                    tensors,
                    self.batch.get(batch),
                    share(self.depth.count(), split, self.splits),
                )
            };
        };
        let tasks: usize = counts.iter().product();
        if self.threads == 1 {
            (0..tasks).for_each(|index| run_task(index, scratch));
        } else if call.pool.threads().min(tasks) <= self.threads {
            call.pool.for_each(tasks, &|index, thread| {
                run_task(index, shared.get().1.wrapping_add(thread * self.packed.bytes));
            });
        } else {
            // The pool has more threads than the work is worth, or than there is scratch for.
            call.pool.for_each(self.threads, &|part, _| {
                let scratch = shared.get().1.wrapping_add(part * self.packed.bytes);
                share(tasks, part, self.threads).for_each(|index| run_task(index, scratch));
            });
        }

        if self.splits > 1 && call.cancel.check().is_ok() {
            let elements = self.result_bytes / self.routines.size;
            let parts = (elements * self.splits / (1 << 15)).clamp(1, self.threads);
            call.pool.for_each(parts, &|part, _| {
                let (tensors, _, partials) = *shared.get();
                let range = share(elements, part, parts);
                let skip = range.start * self.routines.size;
                for split in 1..self.splits {
                    let (from, to) = (
                        partial(partials, split).wrapping_add(skip),
                        tensors[C].wrapping_add(skip),
                    );
                    // SAFETY: C is dense when the depth is split, and the tasks filled each copy.
                    unsafe { (self.routines.add_into)(&AddInto { from, to, count: range.len() }) };
                }
            });
        }
    }
}

/// One of `parts` nearly equal ranges.
#[inline]
pub fn share(count: usize, part: usize, parts: usize) -> std::ops::Range<usize> {
    if parts == 1 {
        return 0..count;
    }
    let bound = |part: usize| (count as u128 * part as u128 / parts as u128) as usize;
    bound(part)..bound(part + 1)
}

impl Packed {
    fn new(method: Method, routines: &Routines, blocks: [&Blocks; 3]) -> Self {
        let [m, n, k] = blocks.map(|blocks| blocks.longest().length);
        let (size, width) = (routines.size, routines.panel_width());
        let table =
            |count: usize, step: usize| (0..count).map(|index| (index * step) as isize).collect();
        // An odd number of lines keeps the panels from sharing cache sets.
        let panel = |elements: usize| ((elements * size).div_ceil(CACHE_LINE) | 1) * CACHE_LINE;
        let mut packed = Self {
            a: 0,
            b: 0,
            bytes: 0,
            sums_pitch: 0,
            a_panel: 0,
            b_panel: 0,
            lines: Vec::new(),
            a_depth: Vec::new(),
            b_depth: Vec::new(),
        };
        match method {
            Method::Tiles { pack_a, pack_b } => {
                packed.sums_pitch = width * size;
                packed.a = (TILE_ROWS * packed.sums_pitch).next_multiple_of(CACHE_LINE);
                if pack_a {
                    packed.a_panel = panel(k * A_PANEL);
                    let row =
                        |row| (row / A_PANEL * packed.a_panel + row % A_PANEL * size) as isize;
                    packed.lines = (0..m).map(row).collect();
                    packed.a_depth = table(k, A_PANEL * size);
                }
                packed.b = packed.a + m.div_ceil(A_PANEL) * packed.a_panel;
                packed.b_panel = panel(k * width);

                // A ragged last panel is packed even if the others are not.
                packed.bytes =
                    packed.b + if pack_b { n.div_ceil(width) } else { 1 } * packed.b_panel;
            }
            Method::Stream { .. } => {
                (packed.sums_pitch, packed.a_panel) = (panel(n), panel(k));
                packed.a = m * packed.sums_pitch;
                packed.bytes = packed.a + m * packed.a_panel;
            }
            Method::Inner { pack_b: true, .. } => {
                packed.b_panel = panel(k);
                packed.lines = table(n, packed.b_panel);
                packed.b_depth = table(k, size);
                packed.bytes = n * packed.b_panel;
            }
            Method::Inner { pack_b: false, .. } | Method::Lanes => {}
        }
        packed
    }
}
