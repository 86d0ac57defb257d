//! Writes a tree of computation as the scalar body of a nest.

use ferrule_ir::op::BinaryOp;
use ferrule_ir::{ElementType, Op, OpKind};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::fuse::{Forest, NodeId};
use super::views::Origin;
use super::{BufferId, Layout, Nest, Planner, Source};
use crate::scalar::{Element, Scalar, ScalarId, Unary, storage_lane};

impl<'f> Planner<'f, '_> {
    /// Adds a node and all behind it to a nest's body.
    pub(super) fn compute(&self, forest: &Forest<'f>, root: NodeId, nest: &mut Nest) -> Element {
        Writer { planner: self, forest, nest, done: FxHashMap::default() }.node(root)
    }
}

struct Writer<'w, 'f, 'a> {
    planner: &'w Planner<'f, 'a>,
    forest: &'w Forest<'f>,
    nest: &'w mut Nest,
    done: FxHashMap<NodeId, Element>,
}

impl Writer<'_, '_, '_> {
    fn node(&mut self, id: NodeId) -> Element {
        if let Some(&value) = self.done.get(&id) {
            return value;
        }
        let nodes = &self.forest.nodes;
        let (element, layout) = (nodes[id].element, &nodes[id].view.layout);
        let value = match (&nodes[id].computed, nodes[id].view.origin) {
            (Some((op, operands)), _) => {
                self.contract(op, operands, element).unwrap_or_else(|| {
                    let operand = |&operand| (self.node(operand), nodes[operand].element);
                    let operands: SmallVec<[_; 3]> = operands.iter().map(operand).collect();
                    self.nest.body.apply(&op.kind, &operands, element)
                })
            }
            (None, Origin::Value(value)) => self.nest.load(BufferId::of(value), layout, element),
            (None, Origin::Splat(literal)) => self.nest.body.constant(element, literal.bytes()),
            (None, Origin::Counting) => self.position(layout, element),
        };
        self.done.insert(id, value);
        value
    }

    fn real(&mut self, id: NodeId) -> ScalarId {
        self.node(id).parts().next().expect("an element has a part")
    }

    /// A sum or difference with a product, as one step.
    ///
    /// The product must have no other use in the program, not merely in this nest. A value that is
    /// computed in two nests then has the same bits in both, on which `x - max(x)` relies.
    fn contract(&mut self, op: &Op, operands: &[NodeId], element: ElementType) -> Option<Element> {
        let subtracts = op.kind == OpKind::Binary(BinaryOp::Subtract);
        let adds = op.kind == OpKind::Binary(BinaryOp::Add);
        if !(adds || subtracts) || !matches!(element, ElementType::F32 | ElementType::F64) {
            return None;
        }
        let forest = self.forest;
        let (side, factors) = (0..2).find_map(|side| {
            let (product, factors) = forest.nodes[operands[side]].computed.as_ref()?;
            let is_private = product.results[0] == op.operands[side]
                && self.planner.values[op.operands[side]].uses == 1;
            (product.kind == OpKind::Binary(BinaryOp::Multiply) && is_private)
                .then_some((side, factors))
        })?;
        let [mut a, b, mut c] =
            [factors[0], factors[1], operands[1 - side]].map(|id| self.real(id));
        let lane = storage_lane(element);
        if subtracts {
            let negated = if side == 0 { &mut c } else { &mut a };
            *negated = self.nest.body.fold(Scalar::Unary(Unary::Negate, *negated), lane);
        }
        // Pushed, not folded: how a constant would round must not depend on the nest either.
        Some(Element::Real(self.nest.body.push(Scalar::MulAdd(a, b, c), lane)))
    }

    fn position(&mut self, layout: &Layout, element: ElementType) -> Element {
        let fits = i32::try_from(layout.reach().1).is_ok();
        let integer = if fits { ElementType::S32 } else { ElementType::S64 };
        let position = self.nest.input(Source::Position(layout.clone(), storage_lane(integer)));
        self.nest.body.apply(&OpKind::Convert, &[(Element::Real(position), integer)], element)
    }
}
