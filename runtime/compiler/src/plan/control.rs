//! Plans loops and branches.

use ferrule_core::Result;
use ferrule_ir::op::{BinaryOp, Direction};
use ferrule_ir::{Op, OpKind, Region, ValueId, Values};

use super::views::updated_operands;
use super::{BufferId, Control, Footprint, Planner, Step};
use crate::uses::producer_in;

/// Smaller tensors cost nothing to copy out of a branch.
const SMALLEST_PASSED_THROUGH: usize = 1024;

impl<'f> Planner<'f, '_> {
    pub(super) fn while_loop(
        &mut self,
        op: &'f Op,
        captures: &[ValueId],
        carried: &[BufferId],
    ) -> Result<Step<'f>> {
        let (arena, predicate) = (self.new_buffer(0), self.new_buffer(1));
        let condition = self.region(&op.regions[0], &op.results, &[predicate], arena)?;
        let body = self.region(&op.regions[1], &op.results, carried, arena)?;
        let footprint = self.footprint(captures, carried.iter().copied().chain([arena, predicate]));
        let control =
            Control::While { condition, predicate: predicate.into(), body, trips: self.trips(op) };
        Ok(Step::Control(control, footprint))
    }

    /// A result that a branch makes by updating a capture, or by leaving it be, starts as a copy
    /// of that capture, and the branches find the capture there. The copy goes if the capture is
    /// dead afterwards, so a conditional update in a loop is in place.
    pub(super) fn case(
        &mut self,
        op: &'f Op,
        captures: &[ValueId],
        results: &[BufferId],
    ) -> Result<Vec<Step<'f>>> {
        let (mut steps, mut moved, mut used) =
            (Vec::new(), Vec::new(), Values::from_slice(captures));
        for (position, &result) in op.results.iter().enumerate() {
            if self.function.shape(result).element_count() < SMALLEST_PASSED_THROUGH {
                continue;
            }
            let mut ancestors =
                op.regions.iter().map(|branch| before_updates(branch, branch.results[position]));
            let Some(capture) = ancestors.find(|ancestor| used.contains(ancestor)) else {
                continue;
            };
            used.retain(|other| *other != capture);
            steps.push(Step::Copy { from: self.address(capture), to: results[position] });
            let (view, value) = (self.whole(result), &mut self.values[capture]);
            moved.push((capture, value.view.replace(view), std::mem::take(&mut value.stored)));
        }
        let arena = self.new_buffer(0);
        let branches = op.regions.iter().map(|branch| self.region(branch, &[], results, arena));
        let branches = branches.collect::<Result<_>>()?;
        for (capture, view, stored) in moved {
            (self.values[capture].view, self.values[capture].stored) = (view, stored);
        }
        used.push(op.operands[0]);
        let footprint = self.footprint(&used, results.iter().copied().chain([arena]));
        steps.push(Step::Control(
            Control::Case { index: self.address(op.operands[0]), branches },
            footprint,
        ));
        Ok(steps)
    }

    fn footprint(&mut self, used: &[ValueId], writes: impl Iterator<Item = BufferId>) -> Footprint {
        Footprint::new(used.iter().map(|&value| self.address(value).buffer), writes)
    }

    /// The trips of a `while` that counts up by 1 from one constant to another.
    pub(super) fn trips(&self, op: &Op) -> Option<u64> {
        let integer = |producer: Option<&Op>| match &producer?.kind {
            OpKind::Constant(literal) if literal.shape().element().is_integer() => {
                Some(literal.integer_at(0))
            }
            _ => None,
        };
        let (condition, body) = (&op.regions[0], &op.regions[1]);
        let test = producer_in(condition, condition.results[0])?;
        let OpKind::Compare { direction: Direction::Lt, .. } = test.kind else { return None };
        let counter = condition.parameters.iter().position(|&value| value == test.operands[0])?;
        let step = producer_in(body, body.results[counter])?;
        let counts_up = step.kind == OpKind::Binary(BinaryOp::Add)
            && step.operands[0] == body.parameters[counter]
            && integer(producer_in(body, step.operands[1]))? == 1;
        let first = integer(self.values[op.operands[counter]].producer)?;
        let trips = integer(producer_in(condition, test.operands[1]))? - first;
        counts_up.then_some(trips.max(0) as u64)
    }
}

/// What a value was before the region updated it in place.
fn before_updates(region: &Region, value: ValueId) -> ValueId {
    region.ops.iter().rev().fold(value, |value, op| {
        let mut pairs = op.results.iter().zip(updated_operands(op));
        pairs.find(|&(&result, _)| result == value).map_or(value, |(_, &operand)| operand)
    })
}
