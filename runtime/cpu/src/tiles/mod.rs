//! The portable engine: a sweep runs one step at a time over tiles that stay in L1.

mod routine;

use std::cell::RefCell;

use ferrule_compiler::scalar::{Lane, Scalar, ScalarId};
use ferrule_cpu_base::Isa;
use ferrule_ir::IdMap;

pub use routine::Routine;
use routine::lane_bytes;

use crate::loops::sweep::{Operand, Output, Sweep};

/// Lanes in a tile.
const TILE: usize = 256;

type Tile = [u64; TILE];

thread_local! {
    static TILES: RefCell<Vec<Tile>> = const { RefCell::new(Vec::new()) };
}

enum Work {
    Load { operand: usize },
    Apply { routine: Routine, operands: [usize; 3] },
}

struct Store {
    operand: usize,
    tile: usize,
    combine: Option<Routine>,
}

/// A sweep with a tile assigned to each value. Tile 0 is left free for reductions.
pub struct Tiles {
    operands: Vec<Operand>,
    constants: Vec<(usize, u64, Lane)>,
    steps: Vec<(usize, Work)>,
    stores: Vec<Store>,
    tile_count: usize,
}

/// The rows and columns whose scalars fill a tile, one row after another.
#[derive(Clone, Copy)]
struct Patch {
    first_row: usize,
    rows: usize,
    first_column: usize,
    columns: usize,
}

impl Patch {
    /// The address of each row's first scalar.
    fn starts(self, operand: &Operand, base: *mut u8) -> impl Iterator<Item = *mut u8> {
        let base = base.wrapping_offset(self.first_column as isize * operand.column_stride);
        let rows = self.first_row..self.first_row + self.rows;
        rows.map(move |row| base.wrapping_offset(row as isize * operand.row_stride))
    }
}

impl Tiles {
    pub fn new(sweep: &Sweep, isa: Isa) -> Self {
        let mut uses = IdMap::<ScalarId, usize>::filled(sweep.steps.len(), 0);
        let operands = sweep.steps.values().flat_map(|(step, _)| step.operands());
        operands
            .chain(sweep.outputs.iter().map(|output| output.value))
            .for_each(|id| uses[id] += 1);

        let (mut constants, mut steps, mut free, mut tile_count) =
            (Vec::new(), Vec::new(), Vec::new(), 1);
        let mut tiles = IdMap::<ScalarId, usize>::default();
        for &(step, lane) in sweep.steps.values() {
            // Constants are filled once for all patches, so theirs must be tiles of their own.
            let reused = if matches!(step, Scalar::Constant(_)) { None } else { free.pop() };
            let tile = reused.unwrap_or(tile_count);
            tile_count = tile_count.max(tile + 1);
            tiles.push(tile);
            match step {
                Scalar::Constant(bits) => constants.push((tile, bits, lane)),
                Scalar::Input(operand) => {
                    steps.push((tile, Work::Load { operand: operand as usize }))
                }
                _ => {
                    let mut operands = [0; 3];
                    operands
                        .iter_mut()
                        .zip(step.operands())
                        .for_each(|(tile, id)| *tile = tiles[id]);
                    let first = step.operands().next().map_or(lane, |id| sweep.steps[id].1);
                    steps.push((
                        tile,
                        Work::Apply { routine: Routine::new(step, lane, first, isa), operands },
                    ));
                }
            }
            for id in step.operands() {
                uses[id] -= 1;
                if uses[id] == 0 && !matches!(sweep.steps[id].0, Scalar::Constant(_)) {
                    free.push(tiles[id]);
                }
            }
        }
        let store = |&Output { operand, value, monoid, .. }: &Output| {
            let combine = monoid
                .map(|m| Routine::new(Scalar::Binary(m.op, value, value), m.lane, m.lane, isa));
            Store { operand, tile: tiles[value], combine }
        };
        let stores = sweep.outputs.iter().map(store).collect();
        Self { operands: sweep.operands.clone(), constants, steps, stores, tile_count }
    }

    /// # Safety
    /// The operands must be valid for these rows and columns.
    pub unsafe fn run(&self, bases: &[*mut u8], rows: usize, columns: usize) {
        TILES.with_borrow_mut(|tiles| {
            if tiles.len() < self.tile_count {
                tiles.resize(self.tile_count, [0; TILE]);
            }
            let tiles = tiles.as_mut_ptr();
            let tile = |index: usize| tiles.wrapping_add(index).cast::<u8>();
            let rows_at_once = (TILE / columns).max(1);
            // SAFETY: a patch has at most `TILE` scalars, and lies within the caller's operands.
            unsafe {
                for &(index, bits, lane) in &self.constants {
                    generate(tile(index), lane, TILE.min(rows * columns), |_| bits);
                }
                for first_row in (0..rows).step_by(rows_at_once) {
                    for first_column in (0..columns).step_by(TILE) {
                        let (rows, columns) =
                            (rows_at_once.min(rows - first_row), TILE.min(columns - first_column));
                        self.run_patch(
                            bases,
                            Patch { first_row, rows, first_column, columns },
                            &tile,
                        );
                    }
                }
            }
        });
    }

    unsafe fn run_patch(&self, bases: &[*mut u8], patch: Patch, tile: &impl Fn(usize) -> *mut u8) {
        let rows = |index: usize, operand: usize| {
            let (first, size) =
                (tile(index), patch.columns * lane_bytes(self.operands[operand].lane));
            let starts = patch.starts(&self.operands[operand], bases[operand]);
            starts.enumerate().map(move |(row, start)| (first.wrapping_add(row * size), start))
        };
        // SAFETY: the caller's promise; a step's tile is none of its operands'.
        unsafe {
            for (index, work) in &self.steps {
                match *work {
                    Work::Load { operand } => rows(*index, operand).for_each(|(lanes, start)| {
                        load(&self.operands[operand], start, lanes, patch.columns)
                    }),
                    Work::Apply { routine, operands } => {
                        routine.apply(tile(*index), operands.map(tile), patch.rows * patch.columns);
                    }
                }
            }
            for Store { operand, tile: index, combine } in &self.stores {
                for (lanes, start) in rows(*index, *operand) {
                    let operand = &self.operands[*operand];
                    match combine {
                        None => store(operand, start, lanes, patch.columns),
                        Some(combine) => {
                            accumulate(operand, start, lanes, patch.columns, combine, tile(0))
                        }
                    }
                }
            }
        }
    }
}

/// Sets each of `count` lanes to `bits(i)`.
#[inline(always)]
unsafe fn generate(lanes: *mut u8, lane: Lane, count: usize, bits: impl Fn(usize) -> u64) {
    // SAFETY: the caller has room for `count` lanes.
    unsafe {
        if lane_bytes(lane) == 8 {
            (0..count).for_each(|i| lanes.cast::<u64>().add(i).write(bits(i)));
        } else {
            (0..count).for_each(|i| lanes.cast::<u32>().add(i).write(bits(i) as u32));
        }
    }
}

unsafe fn load(operand: &Operand, start: *mut u8, lanes: *mut u8, count: usize) {
    unsafe fn gather<T: Copy + Into<u64>>(
        operand: &Operand,
        start: *const T,
        lanes: *mut u8,
        count: usize,
    ) {
        let Operand { lane, column_stride: stride, .. } = *operand;
        // SAFETY: the caller's promise. The three cases differ only in what the compiler knows.
        unsafe {
            match stride {
                0 => {
                    let bits = start.read().into();
                    generate(lanes, lane, count, |_| bits);
                }
                _ if stride == size_of::<T>() as isize => {
                    generate(lanes, lane, count, |i| start.add(i).read().into())
                }
                _ => generate(lanes, lane, count, |i| {
                    start.byte_offset(i as isize * stride).read().into()
                }),
            }
        }
    }

    let position =
        |i: usize| (start as u64).wrapping_add_signed(i as i64 * operand.column_stride as i64);
    // SAFETY: the caller has `count` scalars at `start` and room for as many lanes.
    unsafe {
        match operand.width {
            None => generate(lanes, operand.lane, count, position),
            Some(1) => gather::<u8>(operand, start, lanes, count),
            Some(2) => gather::<u16>(operand, start.cast(), lanes, count),
            Some(4) => gather::<u32>(operand, start.cast(), lanes, count),
            Some(_) => gather::<u64>(operand, start.cast(), lanes, count),
        }
    }
}

unsafe fn store(operand: &Operand, start: *mut u8, lanes: *mut u8, count: usize) {
    #[inline(always)]
    unsafe fn scatter<T>(start: *mut T, stride: isize, count: usize, value: impl Fn(usize) -> T) {
        // SAFETY: the caller's promise. The two cases differ only in what the compiler knows.
        unsafe {
            if stride == size_of::<T>() as isize {
                (0..count).for_each(|i| start.add(i).write(value(i)));
            } else {
                (0..count).for_each(|i| start.byte_offset(i as isize * stride).write(value(i)));
            }
        }
    }

    let (stride, words) = (operand.column_stride, lanes.cast::<u32>());
    // SAFETY: the caller has `count` lanes and room for as many scalars at `start`.
    unsafe {
        match operand.width {
            Some(1) => scatter(start, stride, count, |i| words.add(i).read() as u8),
            Some(2) => scatter(start.cast(), stride, count, |i| words.add(i).read() as u16),
            Some(4) => scatter(start.cast(), stride, count, |i| words.add(i).read()),
            _ => scatter(start.cast(), stride, count, |i| lanes.cast::<u64>().add(i).read()),
        }
    }
}

/// Combines a row of lanes with the scalars at `start`, using the tile `spare`.
unsafe fn accumulate(
    operand: &Operand,
    start: *mut u8,
    lanes: *mut u8,
    mut count: usize,
    combine: &Routine,
    spare: *mut u8,
) {
    let size = lane_bytes(operand.lane);
    // SAFETY: the caller has `count` lanes, and the scalars at `start` are its own.
    unsafe {
        if operand.column_stride != 0 {
            load(operand, start, spare, count);
            combine.apply(spare, [spare, lanes, spare], count);
            return store(operand, start, spare, count);
        }
        spare.copy_from_nonoverlapping(lanes, count * size);
        while count > 1 {
            let kept = count.div_ceil(2);
            combine.apply(spare, [spare, spare.add(kept * size), spare], count - kept);
            count = kept;
        }
        combine.apply(start, [start, spare, start], 1);
    }
}
