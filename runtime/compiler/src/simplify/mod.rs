//! Rewrites an expanded function into a smaller one with fewer kinds of op.
//!
//! Afterwards:
//! - nothing is dead or, but behind a barrier, computed twice in one region, and only constants are empty;
//! - each region defines the splats and iotas that it uses;
//! - no loop carries a value that it leaves unchanged;
//! - no padding is negative;
//! - a reduction by one of the usual operators is in the form that [`Monoid::of`] recognizes.

mod dead;
mod reduce;
mod rules;
mod scatter;

use ferrule_core::{Cancel, Result};
use ferrule_ir::{Function, IdMap, Literal, Location, Op, OpKind, Region, Shape, ValueId, Values};
use rustc_hash::FxHashMap;

pub use reduce::Monoid;

use crate::uses::has_effects;

/// Simplifies the result of [`expand`](crate::expand), in time linear in its size.
pub fn simplify(function: &Function, cancel: &Cancel) -> Result<Function> {
    let _span = ferrule_core::trace::span("compile", "simplify");
    let mut rewriter = Rewriter {
        old: function,
        new: Function { name: function.name.clone(), ..Function::default() },
        renamed: IdMap::filled(function.types.len(), None),
        sites: IdMap::default(),
        scopes: Vec::new(),
        location: function.location,
        cancel,
    };
    let mut body = rewriter.region(&function.body, &|_| true)?;
    let mut simplified = rewriter.new;
    dead::remove(&mut body, simplified.types.len());
    simplified.body = body;
    Ok(simplified)
}

/// A region that is being written.
#[derive(Default)]
struct Scope {
    ops: Vec<Op>,
    known: FxHashMap<(OpKind, Values, Shape), ValueId>,
}

/// Where the op that defines a value stands among the open scopes.
#[derive(Clone, Copy)]
struct Site {
    depth: usize,
    position: usize,
}

/// Copies a function op by op, applying the rules to each as it is written.
struct Rewriter<'a> {
    old: &'a Function,
    new: Function,
    renamed: IdMap<ValueId, Option<ValueId>>,
    sites: IdMap<ValueId, Option<Site>>,
    scopes: Vec<Scope>,
    location: Location,
    cancel: &'a Cancel,
}

impl Rewriter<'_> {
    /// Rewrites a region, with only the parameters and results whose positions `keep` accepts.
    /// The other parameters must have been renamed already.
    fn region(&mut self, old: &Region, keep: &dyn Fn(usize) -> bool) -> Result<Region> {
        let parameters = self.parameters(old, keep);
        self.finish_region(parameters, old, keep)
    }

    fn parameters(&mut self, old: &Region, keep: &dyn Fn(usize) -> bool) -> Values {
        kept(&old.parameters, keep).map(|parameter| self.redefine(parameter)).collect()
    }

    fn finish_region(
        &mut self,
        parameters: Values,
        old: &Region,
        keep: &dyn Fn(usize) -> bool,
    ) -> Result<Region> {
        self.scopes.push(Scope::default());
        old.ops.iter().try_for_each(|op| self.op(op))?;
        let results = kept(&old.results, keep).map(|result| self.operand(result)).collect();
        let ops = self.scopes.pop().expect("pushed above").ops;
        Ok(Region { parameters, ops, results })
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        self.cancel.check()?;
        self.location = op.location;
        let operands: Values = op.operands.iter().map(|&value| self.operand(value)).collect();
        let is_empty = |&result: &ValueId| self.old.shape(result).element_count() == 0;
        if op.results.iter().all(is_empty) && !has_effects(op) {
            for &result in &op.results {
                let empty = Literal::new(self.old.shape(result).clone(), &[]);
                self.renamed[result] = Some(self.constant(empty));
            }
            return Ok(());
        }
        match (&op.kind, op.results.as_slice()) {
            (OpKind::While, _) => self.while_loop(op, &operands),
            (OpKind::Case, _) => self.case(op, operands),
            (OpKind::Reduce { axes }, _) => self.reduce(op, axes, operands),
            (OpKind::Scatter { axes }, _) => {
                let Some(updated) = self.scatter_as_update(op, axes, &operands) else {
                    return self.copy(op, operands);
                };
                self.renamed[op.results[0]] = Some(updated);
                Ok(())
            }
            (
                OpKind::CustomCall(_) | OpKind::Infeed | OpKind::Recv(_) | OpKind::Collective(_),
                _,
            ) => self.copy(op, operands),
            // What `jax.checkpoint` computes again behind a barrier must not be seen as a repeat.
            (OpKind::OptimizationBarrier, &[result]) if self.splat(operands[0]).is_some() => {
                self.renamed[result] = Some(operands[0]);
                Ok(())
            }
            (OpKind::OptimizationBarrier, _) => self.copy(op, operands),
            (kind, &[result]) if op.regions.is_empty() => {
                let shape = self.old.shape(result).clone();
                self.renamed[result] = Some(self.emit(kind.clone(), &operands, shape));
                Ok(())
            }
            _ => self.copy(op, operands),
        }
    }

    /// Writes an op as it is, but for its regions.
    fn copy(&mut self, op: &Op, operands: Values) -> Result<()> {
        let regions = op.regions.iter().map(|region| self.region(region, &|_| true));
        let regions = regions.collect::<Result<_>>()?;
        self.append(op, operands, regions, &|_| true);
        Ok(())
    }

    fn append(
        &mut self,
        old: &Op,
        operands: Values,
        regions: Vec<Region>,
        keep: &dyn Fn(usize) -> bool,
    ) {
        let results = kept(&old.results, keep).map(|result| self.redefine(result)).collect();
        let op = Op { kind: old.kind.clone(), operands, results, regions, location: old.location };
        self.scope().ops.push(op);
    }

    /// Values that the body returns unchanged become captures.
    fn while_loop(&mut self, op: &Op, initial: &[ValueId]) -> Result<()> {
        let (condition, body) = (&op.regions[0], &op.regions[1]);
        let varies = |i: usize| ![body.parameters[i], op.operands[i]].contains(&body.results[i]);
        for i in (0..initial.len()).filter(|&i| !varies(i)) {
            for value in [condition.parameters[i], body.parameters[i], op.results[i]] {
                self.renamed[value] = Some(initial[i]);
            }
        }
        let parameters = self.parameters(condition, &varies);
        let condition = self.finish_region(parameters, condition, &|_| true)?;
        let body = self.region(body, &varies)?;
        self.append(op, kept(initial, &varies).collect(), vec![condition, body], &varies);
        Ok(())
    }

    fn case(&mut self, op: &Op, operands: Values) -> Result<()> {
        let Some(index) = self.integer(operands[0]) else { return self.copy(op, operands) };
        let chosen = usize::try_from(index).ok().and_then(|index| op.regions.get(index));
        let branch = chosen.unwrap_or(&op.regions[op.regions.len() - 1]);
        branch.ops.iter().try_for_each(|op| self.op(op))?;
        for (&result, &value) in op.results.iter().zip(&branch.results) {
            self.renamed[result] = self.renamed[value];
        }
        Ok(())
    }

    /// The value of a pure op with one result and no regions, after the rules.
    fn emit(&mut self, kind: OpKind, operands: &[ValueId], shape: Shape) -> ValueId {
        if let Some(simpler) = self.apply_rules(&kind, operands, &shape) {
            return self.localize(simpler);
        }
        let operands = operands.iter().map(|&operand| self.localize(operand)).collect();
        let key = (kind, operands, shape);
        if let Some(&twin) = self.scope().known.get(&key) {
            return twin;
        }
        let value = self.push(key.0.clone(), key.1.clone(), Vec::new(), key.2.clone());
        self.scope().known.insert(key, value);
        value
    }

    fn push(
        &mut self,
        kind: OpKind,
        operands: Values,
        regions: Vec<Region>,
        shape: Shape,
    ) -> ValueId {
        let site = Site { depth: self.scopes.len() - 1, position: self.scope().ops.len() };
        let value = self.define(shape, Some(site));
        let (results, location) = (Values::from_slice(&[value]), self.location);
        self.scope().ops.push(Op { kind, operands, results, regions, location });
        value
    }

    fn constant(&mut self, literal: Literal) -> ValueId {
        let shape = literal.shape().clone();
        self.emit(OpKind::Constant(literal), &[], shape)
    }

    fn define(&mut self, shape: Shape, site: Option<Site>) -> ValueId {
        self.sites.push(site);
        self.new.types.push(shape.into())
    }

    fn redefine(&mut self, old: ValueId) -> ValueId {
        let value = self.define(self.old.shape(old).clone(), None);
        self.renamed[old] = Some(value);
        value
    }

    /// The new name of an old value.
    fn operand(&mut self, old: ValueId) -> ValueId {
        self.localize(self.renamed[old].expect("values are defined before use"))
    }

    /// Repeats an outer splat or iota in this region, where it then needs no memory.
    fn localize(&mut self, value: ValueId) -> ValueId {
        let is_outer = self.sites[value].is_some_and(|site| site.depth + 1 < self.scopes.len());
        match self.producer(value).map(|op| &op.kind) {
            Some(kind @ OpKind::Iota { .. }) if is_outer => {
                self.emit(kind.clone(), &[], self.shape(value).clone())
            }
            Some(OpKind::Constant(literal)) if is_outer && literal.is_splat() => {
                self.constant(literal.clone())
            }
            _ => value,
        }
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("ops stand in regions")
    }

    fn shape(&self, value: ValueId) -> &Shape {
        self.new.shape(value)
    }

    fn producer(&self, value: ValueId) -> Option<&Op> {
        self.sites[value].map(|site| &self.scopes[site.depth].ops[site.position])
    }

    fn splat(&self, value: ValueId) -> Option<&Literal> {
        match &self.producer(value)?.kind {
            OpKind::Constant(literal) if literal.is_splat() => Some(literal),
            _ => None,
        }
    }

    fn integer(&self, value: ValueId) -> Option<i128> {
        self.splat(value).map(|literal| literal.integer_at(0))
    }
}

fn kept<'a>(
    values: &'a [ValueId],
    keep: &'a dyn Fn(usize) -> bool,
) -> impl Iterator<Item = ValueId> + 'a {
    values.iter().enumerate().filter(move |&(i, _)| keep(i)).map(|(_, &value)| value)
}
