//! Where, and in what order, steps are computed.

use cranelift_codegen::ir::{InstBuilder, Value};
use ferrule_compiler::scalar::{Scalar, ScalarId};
use ferrule_core::Result;
use ferrule_ir::IdMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{ADDRESS, Emitter};
use crate::program::{Block, Statement};

/// About as many values as there are registers.
const MOST_ALIVE: usize = 32;

impl Emitter<'_> {
    /// The steps that a block needs, op by op, which runs chains of them side by side. Gives none
    /// if that order keeps too many values alive; they are then computed on demand.
    pub(super) fn steps_in_order(&self, block: &Block) -> Vec<ScalarId> {
        let reads = block.statements.iter().flat_map(Statement::reads);
        let mut pending: Vec<_> =
            reads.chain(block.results.iter().copied()).map(|id| (id, id)).collect();
        let mut last_reader = FxHashMap::default();
        while let Some((id, reader)) = pending.pop() {
            if self.is_ready(id) || matches!(self.body.step(id), Scalar::Input(_)) {
                continue;
            }
            let last = last_reader.entry(id).or_insert_with(|| {
                pending.extend(self.prerequisites(id).map(|operand| (operand, id)));
                reader
            });
            *last = reader.max(*last);
        }
        let mut steps: Vec<_> = last_reader.keys().copied().collect();
        let mut deaths: Vec<_> = last_reader.into_values().collect();
        steps.sort_unstable();
        deaths.sort_unstable();
        let fits = steps.iter().skip(MOST_ALIVE).zip(&deaths).all(|(birth, death)| death <= birth);
        if fits { steps } else { Vec::new() }
    }

    pub(super) fn can_start(&self, id: ScalarId) -> bool {
        self.prerequisites(id).all(|operand| self.is_ready(operand))
    }

    /// The operands that a step needs whichever way it goes.
    fn prerequisites(&self, id: ScalarId) -> impl Iterator<Item = ScalarId> + use<> {
        self.body.step(id).operands().take(if self.strategy.branches.contains(&id) { 1 } else { 3 })
    }

    /// Whether each step depends only on inputs that are defined by now.
    pub(super) fn computable(&self) -> IdMap<ScalarId, bool> {
        let mut computable = IdMap::default();
        for (id, &(step, _)) in self.body.steps().iter() {
            computable.push(match step {
                Scalar::Input(_) => self.is_ready(id),
                _ => step.operands().all(|operand| computable[operand]),
            });
        }
        computable
    }

    /// Computes now the steps that `blocks` need and that `belongs_outside` them. Gives all that
    /// they read from outside, but for constants.
    pub(super) fn hoist<'b>(
        &mut self,
        blocks: impl IntoIterator<Item = &'b mut Block>,
        belongs_outside: &dyn Fn(ScalarId) -> bool,
    ) -> Result<Vec<ScalarId>> {
        let (mut pending, mut seen, mut outside) = (Vec::new(), FxHashSet::default(), Vec::new());
        blocks.into_iter().for_each(|block| block.visit(&mut |id| pending.push(*id)));
        while let Some(id) = pending.pop() {
            if !seen.insert(id) || self.body.known_bits(id).is_some() {
                continue;
            }
            if self.is_ready(id) || belongs_outside(id) {
                self.value(id)?;
                outside.push(id);
            } else {
                pending.extend(self.body.step(id).operands());
            }
        }
        Ok(outside)
    }

    pub(super) fn park(&mut self, id: ScalarId) {
        if self.body.lane(id).is_float() && !self.parked.contains_key(&id) {
            let (value, slot) = (self.operand(id), self.stack_slot(8));
            self.cursor.ins().stack_store(ADDRESS, value, slot, 0);
            self.parked.insert(id, slot);
        }
    }

    pub(super) fn is_ready(&self, id: ScalarId) -> bool {
        self.values[id].is_some() || self.body.known_bits(id).is_some()
    }

    /// Computes a step, after those that it needs. Going depth first keeps few values alive.
    pub(super) fn value(&mut self, wanted: ScalarId) -> Result<Value> {
        let mut pending = vec![wanted];
        while let Some(&id) = pending.last() {
            let (step, branches) = (self.body.step(id), self.strategy.branches.contains(&id));
            let mut needed = self.prerequisites(id);
            if self.is_ready(id) {
                pending.pop();
            } else if let Some(operand) = needed.find(|&operand| !self.is_ready(operand)) {
                pending.push(operand);
            } else if let (true, Scalar::Select(condition, yes, no)) = (branches, step) {
                self.choose(id, condition, yes, no)?;
            } else if let Some(pack) = self.strategy.packs.get(&id) {
                let members = self.members_to_compute(pack);
                let mut needed =
                    members.iter().flat_map(|&member| self.body.step(member).operands());
                match needed.find(|&operand| !self.is_ready(operand)) {
                    Some(operand) => pending.push(operand),
                    None => self.pack(&members),
                }
            } else {
                let value = self.instruction(id)?;
                self.define(&[id], &[value]);
            }
        }
        Ok(self.operand(wanted))
    }

    /// A `Select` that computes only what it chooses. The last of a chain of them is rarely needed.
    fn choose(
        &mut self,
        id: ScalarId,
        condition: ScalarId,
        yes: ScalarId,
        no: ScalarId,
    ) -> Result<()> {
        let (condition, done) = (self.operand(condition), self.label(&[id]));
        let otherwise = self.branch(condition);
        self.scoped(|this| this.jump(done, &[yes]))?;
        self.start(otherwise, &[]);
        if !self.strategy.branches.contains(&no) {
            self.make_cold();
        }
        self.scoped(|this| this.jump(done, &[no]))?;
        self.start(done, &[id]);
        Ok(())
    }
}
