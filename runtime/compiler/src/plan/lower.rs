//! Writes the steps of a region.

use ferrule_core::Result;
use ferrule_ir::{Literal, Op, OpKind, Region, ValueId};
use rustc_hash::FxHashSet;

use super::cluster::Unit;
use super::fuse::{Forest, TreeId};
use super::views::{Origin, strides, updated_operands};
use super::{
    Access, Address, BufferId, Dot, Home, Layout, Nest, Opaque, Planner, Reduction, Source, Space,
    Step, Strided,
};
use crate::Monoid;
use crate::uses::{captures, has_effects};

/// The size up to which a splat is spelled out at compile time rather than filled at run time.
const LARGEST_SPELLED_SPLAT: usize = 256;

impl<'f> Planner<'f, '_> {
    pub(super) fn lower(
        &mut self,
        region: &'f Region,
        forest: &Forest<'f>,
    ) -> Result<Vec<Unit<'f>>> {
        let absorbed = region.ops.iter().filter_map(|op| self.absorbed_by(op));
        let absorbed: FxHashSet<_> = absorbed.map(|op| op.results[0]).collect();
        let mut units = Vec::new();
        for op in &region.ops {
            self.cancel.check()?;
            let only = op.results.first().copied().filter(|_| op.results.len() == 1);
            let steps = if let Some(trees) = only.and_then(|result| forest.fills.get(&result)) {
                self.fill(op, forest, trees)
            } else if let Some(literal) = only.and_then(|result| self.literal(result)) {
                self.buffers[BufferId::of(op.results[0])].home = Home::Constant(literal.clone());
                continue;
            } else if only.is_some_and(|result| self.is_fused(result) || absorbed.contains(&result))
            {
                continue;
            } else {
                self.kernel(op)?
            };
            units.push(Unit::new(steps, has_effects(op)));
        }
        Ok(units)
    }

    fn is_fused(&self, value: ValueId) -> bool {
        self.values[value].view.is_some() || self.values[value].weight.is_some()
    }

    /// The constant that serves as a value's memory, if one does.
    pub(super) fn literal(&self, value: ValueId) -> Option<&'f Literal> {
        let OpKind::Constant(literal) = &self.values[value].producer?.kind else { return None };
        (!literal.is_splat() || literal.shape().byte_size() <= LARGEST_SPELLED_SPLAT)
            .then_some(literal)
    }

    fn fill(&mut self, op: &'f Op, forest: &Forest<'f>, trees: &[TreeId]) -> Vec<Step<'f>> {
        let buffer = BufferId::of(op.results[0]);
        let reduction = matches!(op.kind, OpKind::Reduce { .. }).then(|| {
            let Origin::Splat(initial) = self.view(op.operands[1]).origin else {
                unreachable!("simplifying leaves a monoid a constant initial value")
            };
            let monoid = Monoid::of(self.function, op).expect("only monoids are fused");
            Reduction { monoid, initial: initial.bits_at(0) as u64 }
        });
        let nest = |tree: TreeId| {
            let tree = &forest.trees[tree];
            let root = tree.root.expect("every tree is given a root");
            let mut nest = Nest::new(tree.space.clone());
            let value = self.compute(forest, root, &mut nest);
            nest.store(buffer, &tree.target, (value, forest.nodes[root].element), reduction);
            nest
        };
        if op.kind == OpKind::DynamicUpdateSlice {
            return self.update(op, nest(trees[0]));
        }
        trees.iter().map(|&tree| Step::Nest(nest(tree))).collect()
    }

    /// The splat that a value is, if it is too large to be spelled out.
    pub(super) fn filler(&self, value: ValueId) -> Option<&'f Literal> {
        let Origin::Splat(literal) = self.view(value).origin else { return None };
        self.literal(value).is_none().then_some(literal)
    }

    /// Gives an update its starting contents: by a fill, or by a copy, which memory planning
    /// removes if it can.
    fn start_from(&mut self, value: ValueId, to: BufferId) -> Step<'f> {
        let Some(literal) = self.filler(value) else {
            return Step::Copy { from: self.address(value), to };
        };
        let (layout, element) = (self.whole(value).layout, literal.shape().element());
        let mut nest = Nest::new(Space::of(&layout));
        let constant = nest.body.constant(element, literal.bytes());
        nest.store(to, &layout, (constant, element), None);
        Step::Nest(nest)
    }

    /// The old contents, and then a nest that writes into them.
    fn update(&mut self, op: &Op, mut nest: Nest) -> Vec<Step<'f>> {
        let to = BufferId::of(op.results[0]);
        let copy = self.start_from(op.operands[0], to);
        let Step::Copy { from, .. } = copy else { return vec![copy, Step::Nest(nest)] };
        if nest.loads().all(|load| load.buffer != from.buffer) {
            return vec![copy, Step::Nest(nest)];
        }
        if from.offset == 0 && nest.can_overwrite(from.buffer, to) {
            nest.redirect_loads(from.buffer, to);
            return vec![copy, Step::Nest(nest)];
        }
        // The update is computed from other parts of the old contents, so it must be finished first.
        let shape = self.function.shape(op.operands[1]);
        let (staging, count) = (self.new_buffer(shape.byte_size()), shape.element_count());
        let mut write = Nest::new(Space::of(&nest.sinks[0].access.layout));
        for (part, sink) in nest.sinks.iter_mut().enumerate() {
            let axis = (count, shape.element().size() as isize);
            let layout = Layout::new((part * sink.access.width) as isize, [axis]);
            let staged = Access { buffer: staging, layout, ..sink.access };
            let value = write.input(Source::Load(staged.clone()));
            write.sinks.push(super::Sink { value, ..sink.clone() });
            sink.access = staged;
        }
        vec![Step::Nest(nest), copy, Step::Nest(write)]
    }

    fn kernel(&mut self, op: &'f Op) -> Result<Vec<Step<'f>>> {
        let outputs: Vec<_> = op.results.iter().map(|&result| BufferId::of(result)).collect();
        let updated = updated_operands(op);
        let copy = |(&from, &to)| self.start_from(from, to);
        let mut steps: Vec<_> = updated.iter().zip(&outputs).map(copy).collect();
        let captures = captures(op);
        steps.push(match &op.kind {
            OpKind::DotGeneral(_) | OpKind::Transpose { .. } => self.product(op),
            OpKind::Case => return self.case(op, &captures, &outputs),
            OpKind::While if !(self.takes_loop)(op, &captures)? => {
                self.while_loop(op, &captures, &outputs)?
            }
            kind => {
                let in_place =
                    outputs.iter().take(updated.len()).filter(|_| *kind != OpKind::While);
                let mut inputs: Vec<_> =
                    in_place.map(|&output| Address::from(output).into()).collect();
                let gather = self.scattered_gather(op);
                let own =
                    &op.operands[updated.len()..op.operands.len() - usize::from(gather.is_some())];
                let rest = own
                    .iter()
                    .chain(gather.iter().flat_map(|gather| &gather.operands))
                    .chain(&captures);
                inputs.extend(rest.map(|&value| self.pointer(value)));
                let trips = if *kind == OpKind::While { self.trips(op) } else { None };
                Step::Op(Opaque { op, gather, trips, captures, inputs, outputs })
            }
        });
        Ok(steps)
    }

    /// A product, or the transpose of one.
    fn product(&mut self, op: &'f Op) -> Step<'f> {
        let dot = self.transposed_product(op).unwrap_or(op);
        let OpKind::DotGeneral(axes) = &dot.kind else {
            unreachable!("other transposes are views")
        };
        let dense = strides(self.function.shape(op.results[0]));
        let mut strides = dense.clone();
        if let OpKind::Transpose { permutation } = &op.kind {
            permutation.iter().zip(dense).for_each(|(&axis, stride)| strides[axis] = stride);
        }
        let pointer = Address::from(BufferId::of(op.results[0])).into();
        let result =
            Strided { pointer, shape: self.function.shape(dot.results[0]).clone(), strides };
        let (lhs, rhs) = (self.strided(dot.operands[0]), self.strided(dot.operands[1]));
        Step::Dot(Box::new(Dot { axes, lhs, rhs, result }))
    }
}
