//! Planning a sort, and sharing its rows among threads.

use std::ops::Range;

use ferrule_core::{Error, Result};
use ferrule_cpu_base::{Call, Kernel};
use smallvec::SmallVec;

use super::comparator::{self, Key};
use super::items::{Item, side_by_side};
use super::key::Word;
use super::long::{self, LongRow};
use super::rows::{Order, Rows, Tensors};
use crate::support::columns::Columns;
use crate::support::region::{CALL_COST, Callee};
use crate::support::tasks::{Tasks, blocks, nanoseconds, whole_lines};
use crate::support::{Planner, by_size};

/// Short rows are sorted about this many elements at a time.
const BATCH: usize = 2048;

pub fn sort(planner: &Planner<'_>, axis: usize) -> Result<Box<dyn Kernel>> {
    let operands = planner.op.operands.len();
    let order = match comparator::recognise(planner.function, &planner.op.regions[0]) {
        Some(keys) => match words(planner, &keys) {
            mut words if operands == 1 && words.len() == 1 && words[0].is_reversible() => {
                Order::Values(words.remove(0))
            }
            words => Order::Keys(words),
        },
        None => Order::General(Callee::new(planner, 0, operands)?),
    };
    plan(planner, order, axis)
}

pub fn top_k(planner: &Planner<'_>) -> Result<Box<dyn Kernel>> {
    let (operand, element) = (planner.operand(0), planner.operand(0).element());
    let key = Key { operand: 0, element, imaginary: false, descending: true, canonical: false };
    plan(planner, Order::Keys(words(planner, &[key])), operand.rank() - 1)
}

fn words(planner: &Planner<'_>, keys: &[Key]) -> Vec<Word> {
    let mut words = Vec::new();
    for key in keys {
        Word::extend(&mut words, key, planner.operand(key.operand).element());
    }
    words
}

fn plan(planner: &Planner<'_>, order: Order, axis: usize) -> Result<Box<dyn Kernel>> {
    let (operand, target) = (planner.operand(0), planner.target);
    let (length, keep) = (operand.dims()[axis], planner.result(0).dims()[axis]);
    if u32::try_from(length).is_err() {
        return Err(Error::unimplemented(format!("a row of {length} is too long to sort")));
    }
    let (count, inner) = (operand.element_count() / length, operand.strides()[axis]);
    let operands = 0..planner.op.operands.len();
    let sizes = operands.map(|position| planner.operand(position).element().size()).collect();
    let rows = Rows { order, length, keep, sizes, isa: target.isa };

    let depth = f64::from(length.ilog2() + 1);
    let row_cost = 20
        + nanoseconds(
            length,
            match rows.order {
                Order::Values(_) => 0.2 * depth,
                Order::Keys(_) if rows.groups() <= length / 4 => 0.5,
                Order::Keys(_) => 0.4 * depth,
                Order::General(_) => CALL_COST * depth,
            },
        );
    let cost = row_cost.saturating_mul(count as u64);
    let has_digits = !matches!(rows.order, Order::General(_));
    let one_result_each = planner.op.results.len() == rows.sizes.len();
    if has_digits
        && one_result_each
        && inner == 1
        && length >= long::SHORTEST
        && count < target.threads
    {
        let row = LongRow::new(&rows, row_cost, target);
        return Ok(Box::new(FewRows { rows, count, row, cost }));
    }

    let together = match rows.order {
        Order::Values(_) if side_by_side::<u32>(length) => u32::LANES,
        Order::Keys(_) if side_by_side::<u64>(length) => u64::LANES,
        _ => 1,
    };
    // Neighbouring strided rows share cache lines.
    let together = if inner > 1 { together.max((64 * BATCH / length).min(16)) } else { together };
    let batch = (BATCH / length).max(1).next_multiple_of(together).min(count);
    let copies = |&size: &usize| if inner > 1 { 2 * whole_lines(batch * length * size) } else { 0 };
    let scratch = rows.scratch_bytes(batch) + rows.sizes.iter().map(copies).sum::<usize>();
    let unit = together.min(count.div_ceil(target.threads));
    let tasks = Tasks::new(count.div_ceil(unit), cost, target).with_scratch(scratch);
    Ok(Box::new(ManyRows { rows, count, inner, unit, batch, tasks }))
}

/// Rows that each take all the threads in turn.
struct FewRows {
    rows: Rows,
    count: usize,
    row: LongRow,
    cost: u64,
}

impl Kernel for FewRows {
    fn scratch_bytes(&self) -> usize {
        self.row.scratch_bytes()
    }

    fn cost(&self) -> u64 {
        self.cost
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let rows = &self.rows;
        // SAFETY: the call is for these rows.
        (0..self.count).try_for_each(|row| unsafe { self.row.sort(call, rows, row * rows.length) })
    }
}

/// Rows that are shared out among the threads.
struct ManyRows {
    rows: Rows,
    count: usize,
    /// The distance between neighbours in a row.
    inner: usize,
    /// The rows in each of the tasks' items.
    unit: usize,
    /// The rows that the scratch has room for.
    batch: usize,
    tasks: Tasks,
}

impl Kernel for ManyRows {
    fn scratch_bytes(&self) -> usize {
        self.tasks.scratch_bytes()
    }

    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let tensors = Tensors { operands: call.inputs, results: call.outputs };
        // SAFETY: each row has its own results, and the scratch has room for a batch.
        unsafe {
            self.tasks.run(call, &|units, scratch| {
                let rows = units.start * self.unit..self.count.min(units.end * self.unit);
                for rows in blocks(rows, self.batch) {
                    if self.inner == 1 {
                        self.rows.sort(call, tensors, rows, scratch);
                    } else {
                        self.sort_strided(call, rows, scratch);
                    }
                }
            })
        }
    }
}

impl ManyRows {
    /// Sorts contiguous copies of the rows.
    unsafe fn sort_strided(&self, call: &Call<'_>, rows: Range<usize>, scratch: *mut u8) {
        let (mut operands, mut results) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
        let columns = Columns { length: self.rows.length, inner: self.inner };
        // SAFETY: the plan left room for two copies of a batch of each operand.
        unsafe {
            let mut free = scratch.add(self.rows.scratch_bytes(self.batch));
            for (&size, &operand) in self.rows.sizes.iter().zip(call.inputs) {
                let bytes = whole_lines(self.batch * self.rows.length * size);
                by_size!(size, Word => columns.read::<Word>(rows.clone(), operand.cast(), free.cast()));
                operands.push(free.cast_const());
                results.push(free.add(bytes));
                free = free.add(2 * bytes);
            }
            let copies = Tensors { operands: &operands, results: &results };
            self.rows.sort(call, copies, 0..rows.len(), scratch);
            for ((&size, &result), &sorted) in
                self.rows.sizes.iter().zip(call.outputs).zip(&results)
            {
                by_size!(size, Word => columns.write::<Word>(rows.clone(), result.cast(), sorted.cast()));
            }
        }
    }
}
