//! Loops, branches, and ops that only one partition runs.

use std::rc::Rc;

use ferrule_core::Result;
use ferrule_ir::op::{Collective, CollectiveKind, Direction, GroupMode};
use ferrule_ir::sharding::Sharding;
use ferrule_ir::{
    Diagnostic, ElementType, Literal, Op, OpKind, Region, Shape, Type, Types, Values,
};

use super::choice::merge;
use super::movement::{TensorId, Tensors};
use super::{Copier, Scope};

impl<'m> Copier<'_, 'm> {
    /// Copies a region that takes and gives pieces sharded like this. Also says how its results
    /// would be sharded if they were left as they are computed.
    pub(super) fn region(
        &mut self,
        scope: &mut Scope<'m>,
        region: &'m Region,
        parameters: &[Rc<Sharding>],
        results: &[Rc<Sharding>],
    ) -> Result<(Region, Vec<Rc<Sharding>>)> {
        let open = self.pieces.open_region();
        let (values, arguments) = self.parameters(scope.function, region, parameters);
        let returned = self.inline(scope, region, &arguments)?;
        let pieces = self.pieces.get_all(&returned, results);
        Ok((self.pieces.close_region(open, values, pieces), self.pieces.shardings(&returned)))
    }

    /// Cuts the results of `op` wherever they are cut in `shardings` or in `others`.
    fn merge_all(
        &self,
        scope: &Scope<'m>,
        op: &Op,
        shardings: &mut [Rc<Sharding>],
        others: &[Rc<Sharding>],
    ) {
        for ((sharding, other), &value) in shardings.iter_mut().zip(others).zip(&op.results) {
            *sharding = merge(sharding, other, scope.dims(value));
        }
    }

    /// A loop's state often starts as zeros that every partition has, and is sharded after a turn.
    /// So the body is tried once first. Loops within it are not, which keeps the time linear.
    pub(super) fn while_loop(
        &mut self,
        scope: &mut Scope<'m>,
        op: &'m Op,
        operands: &[TensorId],
    ) -> Result<Tensors> {
        let mut state = self.pieces.shardings(operands);
        if !std::mem::replace(&mut self.is_trial, true) {
            let repeated = self.copies.repeated;
            let (_, after_a_turn) = self.region(scope, &op.regions[1], &state, &[])?;
            self.merge_all(scope, op, &mut state, &after_a_turn);
            (self.is_trial, self.copies.repeated) = (false, repeated);
        }
        let initial = self.pieces.get_all(operands, &state);
        let verdict = [self.pieces.whole.clone()];
        let (condition, _) = self.region(scope, &op.regions[0], &state, &verdict)?;
        let (body, _) = self.region(scope, &op.regions[1], &state, &state)?;
        Ok(self.emit(scope, op, OpKind::While, &initial, vec![condition, body], &state))
    }

    /// The results' shardings are known only after the last branch, so each is then opened again.
    pub(super) fn branches(
        &mut self,
        scope: &mut Scope<'m>,
        op: &'m Op,
        selector: TensorId,
    ) -> Result<Tensors> {
        let selector = self.pieces.get_whole(selector);
        let mut drafts = Vec::new();
        for region in &op.regions {
            let open = self.pieces.open_region();
            let results = self.inline(scope, region, &[])?;
            drafts.push((self.pieces.close_region(open, Values::new(), Values::new()), results));
        }
        let mut shardings = self.pieces.shardings(&drafts[0].1);
        for (_, results) in &drafts[1..] {
            self.merge_all(scope, op, &mut shardings, &self.pieces.shardings(results));
        }
        let finish = |(draft, results): (Region, Tensors)| {
            let open = self.pieces.open_region();
            self.builder().inline(draft, &[]);
            let pieces = self.pieces.get_all(&results, &shardings);
            self.pieces.close_region(open, Values::new(), pieces)
        };
        let regions = drafts.into_iter().map(finish).collect();
        Ok(self.emit(scope, op, op.kind.clone(), &[selector], regions, &shardings))
    }

    /// One partition runs `kind` on whole tensors, and sends its results to the others.
    pub(super) fn on_partition(
        &mut self,
        scope: &Scope<'m>,
        op: &Op,
        kind: &OpKind,
        partition: usize,
        operands: &[TensorId],
    ) -> Result<Tensors> {
        let types: Types =
            op.results.iter().map(|&value| scope.function.types[value].clone()).collect();
        if types.iter().any(|result| matches!(result, Type::Tuple(_))) {
            let message = "an op that one partition runs cannot give a tuple";
            return Err(self.blame(op, Diagnostic::unsupported(message)).into());
        }
        let (kind, whole) = (self.copy_kind(kind)?, self.pieces.whole.clone());
        let operands: Values =
            operands.iter().map(|&operand| self.pieces.get_whole(operand)).collect();
        let pieces = &mut self.pieces;

        let open = pieces.open_region();
        let results = pieces.builder.push(kind, &operands, Vec::new(), types.clone());
        let chosen = pieces.close_region(open, Values::new(), results);
        let open = pieces.open_region();
        let stand_in = |result: &Type| match result {
            Type::Tensor(shape) => pieces.constant(Literal::from_integer(shape.clone(), 0)),
            token => pieces.builder.push(OpKind::AfterAll, &[], Vec::new(), [token.clone()])[0],
        };
        let results = types.iter().map(stand_in).collect();
        let others = pieces.close_region(open, Values::new(), results);

        let id = Shape::scalar(ElementType::U32);
        let ids =
            [pieces.partition_id(), pieces.constant(Literal::from_integer(id, partition as i128))];
        let equal = OpKind::Compare { direction: Direction::Eq, total_order: false };
        let is_chosen = pieces.op(equal, &ids, Shape::scalar(ElementType::Pred));
        let results =
            pieces.builder.push(OpKind::If, &[is_chosen], vec![chosen, others], types.clone());

        let mut group = Vec::from_iter(0..pieces.grid.partitions);
        group.rotate_left(partition);
        let kind = CollectiveKind::Broadcast { dynamic_root: false };
        let broadcast =
            OpKind::from(Collective { kind, mode: GroupMode::Partitions, groups: vec![group] });
        let share = |(mut value, result)| {
            if let Type::Tensor(shape) = result {
                pieces.members += pieces.grid.partitions;
                value = pieces.op(broadcast.clone(), &[value], shape);
            }
            pieces.add(value, &whole)
        };
        Ok(results.into_iter().zip(types).map(share).collect())
    }
}
