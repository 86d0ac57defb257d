//! The x86-64 engine: each sweep becomes a function that keeps its values in 256-bit registers.
//!
//! A sweep's strides and types are known, so there is no analysis to do: steps map to instructions
//! ([`vectors`], [`select`]), one pass assigns registers ([`emit`]), and the bytes are written
//! ([`encode`]), all in some tens of microseconds.

mod block;
mod emit;
mod encode;
mod frame;
mod select;
mod vectors;

use ferrule_compiler::scalar::{Body, Scalar, ScalarId};
use ferrule_cpu_base::Isa;
use ferrule_ir::{Id, IdMap};

use crate::loops::sweep::{Cuts, Sweep};
use crate::tiles::Routine;
use block::{Block, Pool};
use emit::Emitter;
use encode::{Assembler, Condition, Mem, RAX, RSP, Rm};
use frame::{COLUMN, COLUMNS, POINTERS, ROWS_LEFT, TABLE};
use select::Selector;

/// A sweep's function, which takes its operands' addresses, the rows and the columns.
pub type Entry = unsafe extern "C" fn(*mut *mut u8, usize, usize);

/// Whether a sweep's strides fit the 32 bits that instructions have for them.
pub fn can_address(sweep: &Sweep) -> bool {
    let fits = |stride: isize, steps: usize| stride.unsigned_abs() < i32::MAX as usize / steps;
    sweep.operands.iter().all(|operand| {
        fits(operand.row_stride, 1) && fits(operand.column_stride, 8 * frame::MOST_COPIES)
    })
}

/// The routines that machine code calls, at addresses that do not move.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the code holds the boxes' addresses")]
pub struct Callees(Vec<Box<Routine>>);

impl Callees {
    fn keep(&mut self, routine: Routine) -> usize {
        self.0.push(Box::new(routine));
        std::ptr::from_ref::<Routine>(&self.0[self.0.len() - 1]).expose_provenance()
    }
}

/// # Safety
/// `stack` must be the frame of a sweep that has put `count` lanes of arguments there.
unsafe extern "C" fn call_routine(routine: &Routine, stack: *mut u8, count: usize) {
    let [a, b] = frame::ARGUMENTS.map(|offset| stack.wrapping_add(offset));
    // SAFETY: the caller's promise; the frame has room for the results.
    unsafe { routine.apply(stack.add(frame::RETURNED), [a, b, b], count) };
}

/// The functions of one program.
#[derive(Default)]
pub struct Assembly {
    assembler: Assembler,
    callees: Callees,
}

impl Assembly {
    /// Writes a sweep's function and returns its offset.
    pub fn add(&mut self, sweep: &Sweep, isa: Isa) -> usize {
        let sweep = &with_functions_expanded(sweep);
        let slot = if sweep.steps.values().any(|(_, lane)| lane.bits() == 64) { 8 } else { 4 };
        self.assembler.align(64);
        let offset = self.assembler.here();
        Writer { assembly: self, sweep, isa, slot, pool: Pool::default(), frame_size: 0 }
            .function();
        offset
    }

    pub fn finish(self) -> (Vec<u8>, Callees) {
        (self.assembler.bytes, self.callees)
    }
}

fn with_functions_expanded(sweep: &Sweep) -> Sweep {
    let mut body = Body::default();
    sweep.steps.values().for_each(|&(step, lane)| _ = body.push(step, lane));
    let mut roots: Vec<_> = sweep.outputs.iter().map(|output| output.value).collect();
    let steps = ferrule_cpu_math::expand(&body, &mut roots).steps().clone();
    let mut expanded = Sweep { steps, ..sweep.clone() };
    expanded.outputs.iter_mut().zip(roots).for_each(|(output, root)| output.value = root);
    expanded
}

/// How many copies of the body to interleave: enough to hide latency, while the registers last.
fn copies(sweep: &Sweep) -> usize {
    let mut last_use = IdMap::<ScalarId, usize>::filled(sweep.steps.len(), 0);
    for (id, (step, _)) in sweep.steps.iter() {
        step.operands().for_each(|operand| last_use[operand] = id.index());
    }
    let stored = sweep.outputs.iter().map(|output| output.value);
    stored.for_each(|value| last_use[value] = sweep.steps.len());
    let mut ends = vec![0; sweep.steps.len() + 1];
    let (mut live, mut most_live, mut work) = (0, 1, 0);
    for (id, (step, _)) in sweep.steps.iter() {
        live -= ends[id.index()];
        if !matches!(step, Scalar::Constant(_)) && last_use[id] > id.index() {
            (live, work) = (live + 1, work + 1);
            ends[last_use[id]] += 1;
            most_live = most_live.max(live);
        }
    }
    match most_live {
        1 if work <= 2 => 8,
        ..=4 => 4,
        5..=6 => 3,
        7..=12 => 2,
        _ => 1,
    }
}

struct Writer<'a> {
    assembly: &'a mut Assembly,
    sweep: &'a Sweep,
    isa: Isa,
    slot: usize,
    pool: Pool,
    frame_size: usize,
}

impl Writer<'_> {
    fn function(mut self) {
        let operands = &self.sweep.operands;
        let pointers = &POINTERS[..operands.len().min(POINTERS.len())];
        let preserved = pointers.get(frame::VOLATILE_POINTERS..).unwrap_or_default();
        let in_table = |operand: usize| Mem::at(TABLE, 8 * operand);

        let assembler = &mut self.assembly.assembler;
        preserved.iter().for_each(|&register| assembler.push(register));
        assembler.load(RAX, RSP);
        let frame_size = assembler.add_immediate(RSP, 0);
        assembler.and_immediate(RSP, -32);
        assembler.store(Mem::at(RSP, frame::OLD_STACK_POINTER), RAX, 8);
        pointers
            .iter()
            .enumerate()
            .for_each(|(i, &register)| assembler.load(register, in_table(i)));

        let next_row = assembler.here();
        self.row();

        let assembler = &mut self.assembly.assembler;
        for (i, operand) in
            operands.iter().enumerate().filter(|(_, operand)| operand.row_stride != 0)
        {
            let pointer =
                pointers.get(i).map_or(in_table(i).into(), |&register| Rm::from(register));
            assembler.add_immediate(pointer, operand.row_stride);
        }
        assembler.add_immediate(ROWS_LEFT, -1);
        assembler.jump_back(Condition::NotEqual, next_row);

        assembler.load(RSP, Mem::at(RSP, frame::OLD_STACK_POINTER));
        preserved.iter().rev().for_each(|&register| assembler.pop(register));
        assembler.zero_upper();
        assembler.ret();
        assembler.fill(frame_size, -(self.frame_size as isize));
        assembler.pool(&self.pool.entries);
    }

    /// A short row is straight-line code. Others take unrolled vectors, single vectors, the loop's
    /// last part of a vector, and single columns: each only if some call can need it.
    fn row(&mut self) {
        let (lanes, extent) = (32 / self.slot, self.sweep.columns);
        let copies = copies(self.sweep);
        self.assembly.assembler.clear(COLUMN);
        if self.sweep.cuts == Cuts::Nowhere
            && extent <= (2 * copies).min(frame::MOST_COPIES) * lanes
        {
            return self.block(|selector| selector.whole_row());
        }
        let copies = copies.min(extent / lanes);
        self.block(|selector| selector.row_start());
        if copies > 1 {
            self.while_columns_last(copies * lanes);
        }
        if copies > 0 {
            self.while_columns_last(lanes);
        }
        if extent % lanes > 0 {
            self.while_columns_last(extent % lanes);
        }
        if self.sweep.cuts == Cuts::Anywhere && extent % lanes != 1 {
            self.while_columns_last(1);
        }
        self.block(|selector| selector.row_end());
    }

    fn while_columns_last(&mut self, columns: usize) {
        let has_room = |assembler: &mut Assembler| {
            assembler.lea(RAX, Mem::at(COLUMN, columns));
            assembler.compare(RAX, COLUMNS);
        };
        has_room(&mut self.assembly.assembler);
        let skip = self.assembly.assembler.jump_forward(Condition::Above);
        let again = self.assembly.assembler.here();
        self.block(|selector| selector.body(columns));
        let assembler = &mut self.assembly.assembler;
        assembler.add_immediate(COLUMN, columns as isize);
        has_room(assembler);
        assembler.jump_back(Condition::NotAbove, again);
        assembler.land(skip);
    }

    fn block(&mut self, select: impl FnOnce(Selector<'_>) -> Block) {
        let block = select(Selector::new(self.sweep, self.slot, self.isa, &mut self.pool));
        let Assembly { assembler, callees } = self.assembly;
        let spills = frame::accumulator(self.sweep.outputs.len());
        let emitter = Emitter::new(assembler, callees, &self.sweep.operands, self.slot, spills);
        self.frame_size = self.frame_size.max(emitter.emit(&block));
    }
}
