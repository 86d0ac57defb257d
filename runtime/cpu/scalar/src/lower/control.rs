//! Loops and branches.

use std::mem;

use ferrule_compiler::scalar::{Element, Lane, ScalarId, value_lane};
use ferrule_ir::op::Direction;
use ferrule_ir::{Op, OpKind, Region, ValueId};

use super::memory::{Access, Buffer, MOST_CHOICES};
use super::{Data, Lowered, Lowering, MOST_ELEMENTS, Tensor};
use crate::program::{Block, Statement, fresh};

/// A loop with known bounds is unrolled if it makes at most this many trips,
const MOST_UNROLLED_TRIPS: u64 = 8;
/// and those after the first add at most this many steps.
const MOST_UNROLLED_STEPS: usize = 2000;

/// An arm of a branch, with the state of memory at its end.
struct Arm {
    statements: Vec<Statement>,
    results: Vec<Tensor>,
    buffers: Vec<Buffer>,
}

impl Lowering<'_> {
    /// Unrolls a short loop, so that what depends on its counter folds.
    pub(super) fn while_loop(&mut self, op: &Op, mut state: Vec<Tensor>) -> Lowered<Vec<Tensor>> {
        let mut steps_per_trip = 0;
        for _ in 0..=MOST_UNROLLED_TRIPS {
            let goes_on = self.test(&op.regions[0], state.clone())?;
            match (self.body.known_bits(goes_on), self.trips_left(&op.regions[0])) {
                (Some(0), _) => return Ok(state),
                (Some(_), Some(trips @ ..=MOST_UNROLLED_TRIPS))
                    if trips as usize * steps_per_trip <= MOST_UNROLLED_STEPS =>
                {
                    let before = self.body.steps().len();
                    state = self.region(&op.regions[1], state)?;
                    steps_per_trip = self.body.steps().len() - before;
                }
                _ => break,
            }
        }
        self.rolled_loop(op, state)
    }

    /// The distance to the bound, if the condition that was just lowered is `counter < bound`.
    fn trips_left(&mut self, condition: &Region) -> Option<u64> {
        let last = condition.ops.last()?;
        let OpKind::Compare { direction: Direction::Lt, .. } = last.kind else { return None };
        let sides = self.tensors(&last.operands).ok()?;
        let mut known = |side: &Tensor| {
            let element = self.read(Some(side).filter(|side| side.count == 1)?, 0).ok()?;
            self.body.known_bits(element.real())
        };
        known(&sides[1])?.checked_sub(known(&sides[0])?)
    }

    /// Lowers a loop's condition, which may change no memory but its own.
    fn test(&mut self, region: &Region, state: Vec<Tensor>) -> Lowered<ScalarId> {
        let outside = self.freeze(&[])?;
        let results = self.region(region, state)?;
        let goes_on = self.read(&results[0], 0)?.real();
        self.restore(&outside);
        Ok(goes_on)
    }

    pub(super) fn rolled_loop(&mut self, op: &Op, mut state: Vec<Tensor>) -> Lowered<Vec<Tensor>> {
        let body = &op.regions[1];
        let varying = (0..state.len()).filter(|&k| body.results[k] != body.parameters[k]);
        let (in_memory, in_scalars): (Vec<_>, Vec<_>) =
            varying.partition(|&k| stays_in_memory(body, body.results[k], state[k].count));

        let initial = self.flatten(in_scalars.iter().map(|&k| &state[k]))?;
        let mut carried = Vec::new();
        for &k in &in_memory {
            let buffer = self.make_writable(&mut state[k])?;
            // Two variables that start out equal need a buffer each.
            let shared = carried.contains(&buffer);
            carried.push(if shared { self.make_separate(&mut state[k])? } else { buffer });
        }
        for (&k, &buffer) in in_memory.iter().zip(&carried) {
            self.start_epoch(buffer);
            state[k].data = Data::Memory(self.latest(buffer));
        }
        let mut variables = Vec::new();
        for &k in &in_scalars {
            state[k] = self.variable_like(&state[k], &mut variables);
        }

        let before = mem::take(&mut self.statements);
        let goes_on = self.test(&op.regions[0], state.clone())?;
        let test = self.end_block(vec![goes_on]);

        let outside = self.freeze(&carried)?;
        let next = self.region(body, state.clone())?;
        let results = self.flatten(in_scalars.iter().map(|&k| &next[k]))?;
        let arrays = |all: &[Tensor]| in_memory.iter().map(|&k| all[k].clone()).collect::<Vec<_>>();
        self.assign(&arrays(&state), &arrays(&next))?;
        self.restore(&outside);
        let body = self.end_block(results);

        self.statements = before;
        self.statements.push(Statement::Loop { variables, initial, test, body });
        Ok(state)
    }

    /// Lowers an `if` or a `case`.
    pub(super) fn switch(&mut self, op: &Op, selector: &Tensor) -> Lowered<Vec<Tensor>> {
        let mut index = self.read(selector, 0)?.real();
        if op.kind == OpKind::If {
            index = self.body.with_terms(|terms| {
                terms.get(index).select(terms.get(index).constant(Lane::I32, 0), 1).id()
            });
        }
        if let Some(known) = self.body.known_bits(index) {
            return self
                .region(&op.regions[(known as usize).min(op.regions.len() - 1)], Vec::new());
        }
        let mark = fresh(&mut self.body, Lane::Bool);
        let (before, outside) = (mem::take(&mut self.statements), self.buffers.clone());
        let (mut arms, mut holders) = (Vec::new(), Vec::<Vec<_>>::new());
        for region in &op.regions {
            self.spend(self.buffers.len())?;
            self.restore(&outside);
            let results = self.region(region, Vec::new())?;
            holders.push(results.iter().map(|result| self.holder(result)).collect());
            let (statements, buffers) = (mem::take(&mut self.statements), self.buffers.clone());
            arms.push(Arm { statements, results, buffers });
        }

        // A result stays in memory if every arm leaves it in the same buffer.
        let common: Vec<_> = (0..op.results.len())
            .map(|k| holders[0][k].filter(|_| holders.iter().all(|arm| arm[k] == holders[0][k])))
            .collect();
        let mut blocks = Vec::new();
        for arm in &mut arms {
            self.restore(&arm.buffers);
            self.statements = mem::take(&mut arm.statements);
            let in_scalars = arm.results.iter().zip(&common).filter(|(_, buffer)| buffer.is_none());
            let results = self.flatten(in_scalars.map(|(result, _)| result))?;
            blocks.push(self.end_block(results));
        }
        self.restore(&outside);
        for (buffer, state) in outside.iter().enumerate() {
            if !arms.iter().all(|arm| state.is_unchanged(&arm.buffers[buffer])) {
                self.start_epoch(buffer);
            }
        }

        let mut results = Vec::new();
        let merge = |(model, buffer): (&Tensor, Option<usize>)| match buffer {
            Some(buffer) => Tensor { data: Data::Memory(self.latest(buffer)), ..*model },
            None => self.variable_like(model, &mut results),
        };
        let merged = arms[0].results.iter().zip(common).map(merge).collect();
        self.statements = before;
        self.statements.push(Statement::Switch { mark, index, arms: blocks, results });
        Ok(merged)
    }

    /// Forbids writes to every buffer but `carried`. Gives the state to restore.
    fn freeze(&mut self, carried: &[usize]) -> Lowered<Vec<Buffer>> {
        self.spend(self.buffers.len() / 8)?;
        let outside = self.buffers.clone();
        for (number, buffer) in self.buffers.iter_mut().enumerate() {
            if buffer.access == Access::Writable && !carried.contains(&number) {
                buffer.access = Access::Frozen;
            }
        }
        Ok(outside)
    }

    fn restore(&mut self, buffers: &[Buffer]) {
        self.buffers[..buffers.len()].clone_from_slice(buffers);
    }

    fn make_separate(&mut self, tensor: &mut Tensor) -> Lowered<usize> {
        *tensor = self.in_scalars(tensor)?;
        self.make_writable(tensor)
    }

    fn end_block(&mut self, results: Vec<ScalarId>) -> Block {
        Block { statements: mem::take(&mut self.statements), results }
    }

    fn flatten<'t>(&mut self, tensors: impl Iterator<Item = &'t Tensor>) -> Lowered<Vec<ScalarId>> {
        let mut scalars = Vec::new();
        for tensor in tensors {
            scalars.extend(self.elements(tensor)?.iter().flat_map(|element| element.parts()));
            self.spend(tensor.count)?;
        }
        Ok(scalars)
    }

    /// A tensor of new values, which it adds to `variables`.
    fn variable_like(&mut self, model: &Tensor, variables: &mut Vec<ScalarId>) -> Tensor {
        let lane = value_lane(model.element);
        let variable = |_| Element::from_parts(model.element, |_| fresh(&mut self.body, lane));
        let elements: Vec<_> = (0..model.count).map(variable).collect();
        variables.extend(elements.iter().flat_map(|element| element.parts()));
        Tensor::new(model.element, elements)
    }
}

/// Whether a carried value is too large for scalars, or is likely to change only in part.
fn stays_in_memory(body: &Region, next: ValueId, count: usize) -> bool {
    use OpKind::{Case, DynamicUpdateSlice, If, Scatter, While};
    let updates = |op: &Op| {
        matches!(op.kind, DynamicUpdateSlice | Scatter { .. } | While | If | Case)
            && op.results.contains(&next)
    };
    count > MOST_ELEMENTS || (count > MOST_CHOICES && body.ops.iter().any(updates))
}
