//! How long a loop runs, as far as can be seen.

use ferrule_ir::op::{BinaryOp, Direction};
use ferrule_ir::{Op, OpKind, ValueId};

use super::Planner;
use super::views::Origin;

impl Planner<'_, '_> {
    /// The trips of a planned `while` that counts up by 1 from one constant to another.
    pub(super) fn trips(&self, op: &Op) -> Option<u64> {
        let integer = |value: ValueId| match self.view(value).origin {
            Origin::Splat(literal) if literal.shape().element().is_integer() => {
                Some(literal.integer_at(0))
            }
            _ => None,
        };
        let (condition, body) = (&op.regions[0], &op.regions[1]);
        let test = self.values[condition.results[0]].producer?;
        let OpKind::Compare { direction: Direction::Lt, .. } = test.kind else { return None };
        let counter = condition.parameters.iter().position(|&value| value == test.operands[0])?;
        let step = self.values[body.results[counter]].producer?;
        let counts_up = step.kind == OpKind::Binary(BinaryOp::Add)
            && step.operands[0] == body.parameters[counter]
            && integer(step.operands[1])? == 1;
        let trips = integer(test.operands[1])? - integer(op.operands[counter])?;
        counts_up.then_some(trips.max(0) as u64)
    }
}
