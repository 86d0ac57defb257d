//! Decides which values reach memory.
//!
//! Ops are visited last to first. Each value that must be stored starts a tree, and asks for its
//! operands at index maps from the tree's loops. By the time an elementwise op is visited, all the
//! requests for its result are known, and it is either computed in each of them or stored once.

use ferrule_core::Result;
use ferrule_ir::op::{BinaryOp, Padding, UnaryOp};
use ferrule_ir::{ElementType, IdMap, Op, OpKind, Region, Shape, ValueId, define_id};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::views::{Origin, View, strides};
use super::{Layout, Planner, Space};
use crate::Monoid;
use crate::uses::captures;

/// The most ops in one tree, which bounds recursion and the size of a kernel.
const MOST_OPS: usize = 384;
/// The most loads in one tree.
const MOST_LOADS: usize = 48;
/// The most places in which one value is computed.
const MOST_COPIES: usize = 8;
/// The cost that is no more than that of a store and a load.
const CHEAP: usize = 8;
/// The cost of starting a loop.
const LOOP_COST: usize = 1024;

define_id! {
    pub(super) TreeId
}

define_id! {
    pub(super) NodeId
}

/// The computation behind one store.
pub(super) struct Tree {
    pub space: Space,
    pub root: Option<NodeId>,
    /// Where each iteration writes.
    pub target: Layout,
    ops: usize,
    loads: usize,
}

/// An origin, as one tree sees it.
pub(super) struct Node<'f> {
    tree: TreeId,
    pub view: View<'f>,
    pub element: ElementType,
    /// The op and its operands, if the origin is computed here rather than loaded.
    pub computed: Option<(&'f Op, SmallVec<[NodeId; 3]>)>,
}

/// The trees of a region.
#[derive(Default)]
pub(super) struct Forest<'f> {
    pub trees: IdMap<TreeId, Tree>,
    pub nodes: IdMap<NodeId, Node<'f>>,
    /// The trees that fill each value, in order.
    pub fills: FxHashMap<ValueId, SmallVec<[TreeId; 2]>>,
    requests: FxHashMap<ValueId, SmallVec<[NodeId; 2]>>,
}

/// What computing an elementwise value takes, back to what will be in memory.
#[derive(Clone, Copy)]
pub(super) struct Weight {
    /// In simple instructions.
    cost: usize,
    reads: Reads,
}

/// The tensors that are read, not counting small ones that are broadcast.
#[derive(Clone, Copy, PartialEq)]
enum Reads {
    Nothing,
    One(ValueId),
    Many,
}

impl Weight {
    fn is_cheap(self) -> bool {
        self.cost <= CHEAP && self.reads != Reads::Many
    }
}

fn cost(kind: &OpKind, element: ElementType) -> usize {
    use UnaryOp::{
        Abs, Ceil, Floor, Imag, IsFinite, Negate, Not, Real, RoundEven, Rsqrt, Sign, Sqrt,
    };
    let cost = match kind {
        OpKind::Unary(
            Abs | Ceil | Floor | Imag | IsFinite | Negate | Not | Real | RoundEven | Sign,
        ) => 1,
        OpKind::Unary(Sqrt | Rsqrt) | OpKind::Binary(BinaryOp::Divide) => 6,
        OpKind::Unary(_)
        | OpKind::Special(_)
        | OpKind::Binary(BinaryOp::Atan2 | BinaryOp::Power | BinaryOp::Remainder) => 20,
        _ => 1,
    };
    if element.is_complex() { 4 * cost } else { cost }
}

impl<'f> Planner<'f, '_> {
    pub(super) fn weigh(&self, op: &Op) -> Weight {
        let element = self.function.shape(op.operands[0]).element();
        let mut total = Weight { cost: cost(&op.kind, element), reads: Reads::Nothing };
        for (i, &operand) in op.operands.iter().enumerate() {
            let View { origin: Origin::Value(origin), layout } = self.view(operand) else {
                continue;
            };
            if layout.distinct() < layout.count() || op.operands[..i].contains(&operand) {
                continue;
            }
            let value = &self.values[origin];
            let fused = value.weight.filter(|w| !value.stored && (value.uses == 1 || w.is_cheap()));
            let weight = fused.unwrap_or(Weight { cost: 0, reads: Reads::One(origin) });
            total.cost = total.cost.saturating_add(weight.cost);
            total.reads = match (total.reads, weight.reads) {
                (Reads::Nothing, reads) | (reads, Reads::Nothing) => reads,
                (a, b) if a == b => a,
                _ => Reads::Many,
            };
        }
        total
    }

    pub(super) fn fuse(&mut self, region: &'f Region) -> Result<Forest<'f>> {
        let mut forest = Forest::default();
        for &result in &region.results {
            self.address(result);
        }
        for op in region.ops.iter().rev() {
            self.cancel.check()?;
            match op.results[..] {
                [result] if self.values[result].weight.is_some() => {
                    self.fuse_elementwise(&mut forest, op)
                }
                [result] if self.values[result].view.is_some() => {
                    self.fuse_view(&mut forest, result)
                }
                _ => self.fuse_operands(&mut forest, op),
            }
        }
        Ok(forest)
    }

    fn fuse_elementwise(&mut self, forest: &mut Forest<'f>, op: &'f Op) {
        let result = op.results[0];
        let mut requests = forest.requests.remove(&result).unwrap_or_default();
        if self.values[result].stored || !self.worth_fusing(forest, result, &requests) {
            self.values[result].stored = true;
            let whole = self.whole(result);
            let tree = forest.plant(result, whole.layout.clone());
            let root = forest.node(tree, whole, self.function.shape(result).element());
            forest.trees[tree].root = Some(root);
            requests = SmallVec::from_slice(&[root]);
        }
        for node in requests {
            let (tree, layout) = (forest.nodes[node].tree, forest.nodes[node].view.layout.clone());
            forest.trees[tree].ops += 1;
            forest.trees[tree].loads -= 1;
            let operands =
                op.operands.iter().map(|&value| self.request(forest, tree, &layout, value));
            forest.nodes[node].computed = Some((op, operands.collect()));
        }
    }

    fn worth_fusing(&self, forest: &Forest<'f>, value: ValueId, requests: &[NodeId]) -> bool {
        let weight = self.values[value].weight.expect("the value is elementwise");
        let nodes = || requests.iter().map(|&node| &forest.nodes[node]);
        let has_room = |tree: &Tree| tree.ops < MOST_OPS && tree.loads < MOST_LOADS;
        if requests.len() > MOST_COPIES || !nodes().all(|node| has_room(&forest.trees[node.tree])) {
            return false;
        }
        let computed =
            nodes().fold(0_usize, |sum, node| sum.saturating_add(node.view.layout.count()));
        let extra = computed.saturating_sub(self.function.shape(value).element_count());
        let repeats = nodes().any(|node| node.view.layout.distinct() < node.view.layout.count());
        extra.saturating_mul(weight.cost) <= LOOP_COST || (weight.is_cheap() && !repeats)
    }

    fn fuse_view(&mut self, forest: &mut Forest<'f>, value: ValueId) {
        if self.values[value].stored && self.literal(value).is_none() {
            let view = self.values[value].view.clone().expect("the value is a view");
            let tree = forest.plant(value, Layout::dense(view.layout.count()));
            forest.trees[tree].space = Space::of(&view.layout);
            let root = self.read(forest, tree, view, value);
            forest.trees[tree].root = Some(root);
        }
    }

    /// Asks for what an op that is neither elementwise nor a view needs.
    fn fuse_operands(&mut self, forest: &mut Forest<'f>, op: &'f Op) {
        let shape = |value: ValueId| self.function.shape(value);
        let pieces: Vec<(ValueId, Layout)> = match &op.kind {
            OpKind::Reduce { axes } if Monoid::of(self.function, op).is_some() => {
                let mut kept = strides(shape(op.results[0])).into_iter();
                let target =
                    shape(op.operands[0]).dims().iter().enumerate().map(|(axis, &size)| {
                        (size, if axes.contains(&axis) { 0 } else { kept.next().unwrap_or(0) })
                    });
                vec![(op.operands[0], Layout::new(0, target))]
            }
            &OpKind::Concatenate { axis } => {
                let (steps, mut start) = (strides(shape(op.results[0])), 0);
                let piece = |&piece: &ValueId| {
                    let (dims, offset) = (shape(piece).dims(), start * steps[axis]);
                    start += dims[axis] as isize;
                    (piece, Layout::new(offset, dims.iter().copied().zip(steps.iter().copied())))
                };
                op.operands.iter().map(piece).collect()
            }
            OpKind::Pad(padding) => {
                let (inside, margins) =
                    pad_pieces(padding, shape(op.operands[0]), shape(op.results[0]));
                let margins = margins.into_iter().map(|margin| (op.operands[1], margin));
                margins.chain([(op.operands[0], inside)]).collect()
            }
            OpKind::DynamicUpdateSlice => {
                let (whole, update) = (shape(op.operands[0]), shape(op.operands[1]));
                self.place_original(op.operands[0]);
                vec![(op.operands[1], self.window(whole, update.dims(), &op.operands[2..]))]
            }
            _ => return self.place_operands(op),
        };
        for (value, target) in pieces {
            let stride = isize::from(self.function.shape(value).rank() > 0);
            let each = Layout::new(0, [(target.count(), stride)]);
            let tree = forest.plant(op.results[0], target);
            forest.trees[tree].root = Some(self.request(forest, tree, &each, value));
        }
    }

    /// Sees to it that the operands of an op that has its own kernel are in memory.
    fn place_operands(&mut self, op: &'f Op) {
        if self.transposed_product(op).is_some() {
            return;
        }
        let updated = super::views::updated_operands(op).len();
        for (i, &operand) in op.operands.iter().enumerate() {
            match op.kind {
                OpKind::DotGeneral(_) => drop(self.strided(operand)),
                _ if i < updated => self.place_original(operand),
                OpKind::Case => drop(self.address(operand)),
                _ => drop(self.pointer(operand)),
            }
        }
        for capture in captures(op) {
            self.address(capture);
        }
    }

    /// Sees to it that an update can start from a copy of `value`.
    fn place_original(&mut self, value: ValueId) {
        if self.filler(value).is_none() {
            self.address(value);
        }
    }

    /// The node for `value`'s elements at the positions that `layout` gives the tree's iterations.
    fn request(
        &mut self,
        forest: &mut Forest<'f>,
        tree: TreeId,
        layout: &Layout,
        value: ValueId,
    ) -> NodeId {
        let View { origin, layout: inner } = self.view(value);
        let space = &mut forest.trees[tree].space;
        let composed = layout.then(&inner).and_then(|layout| {
            *space = space.refined(&Space::of(&layout))?;
            Some(View { origin, layout })
        });
        let view = composed.unwrap_or_else(|| {
            self.values[value].stored = true;
            View { origin: Origin::Value(value), layout: layout.clone() }
        });
        self.read(forest, tree, view, value)
    }

    /// The node for a view that holds `value`'s elements.
    fn read(
        &mut self,
        forest: &mut Forest<'f>,
        tree: TreeId,
        view: View<'f>,
        value: ValueId,
    ) -> NodeId {
        // Only an elementwise origin can yet be computed in the tree.
        if let Origin::Value(origin) = view.origin
            && self.values[origin].weight.is_none()
        {
            self.values[origin].stored = true;
        }
        forest.node(tree, view, self.function.shape(value).element())
    }
}

impl<'f> Forest<'f> {
    fn plant(&mut self, value: ValueId, target: Layout) -> TreeId {
        let tree = Tree { space: Space::of(&target), root: None, target, ops: 0, loads: 0 };
        let tree = self.trees.push(tree);
        self.fills.entry(value).or_default().push(tree);
        tree
    }

    fn node(&mut self, tree: TreeId, view: View<'f>, element: ElementType) -> NodeId {
        let Origin::Value(origin) = view.origin else {
            return self.nodes.push(Node { tree, view, element, computed: None });
        };
        let requests = self.requests.entry(origin).or_default();
        // Past this many requests the origin is stored, and a repeated load does no harm.
        let recent = requests.iter().rev().take(MOST_COPIES + 1);
        let mut recent = recent.map(|&node| (node, &self.nodes[node]));
        if let Some((twin, _)) =
            recent.find(|(_, n)| n.tree == tree && n.view.layout == view.layout)
        {
            return twin;
        }
        self.trees[tree].loads += 1;
        let node = self.nodes.push(Node { tree, view, element, computed: None });
        requests.push(node);
        node
    }
}

/// The positions in a padded tensor of the operand, and layouts that cover at least the rest.
fn pad_pieces(padding: &[Padding], operand: &Shape, result: &Shape) -> (Layout, Vec<Layout>) {
    let steps = strides(result);
    let start = |axis: usize| padding[axis].low as isize * steps[axis];
    let spread = (0..result.rank()).map(|axis| match operand.dims()[axis] {
        1 => (1, 0),
        size => (size, steps[axis] * (padding[axis].interior as isize + 1)),
    });
    let inside = Layout::new((0..result.rank()).map(start).sum(), spread);
    if padding.iter().any(|edge| edge.interior > 0) || operand.element_count() <= 4 * LOOP_COST {
        return (inside, vec![Layout::dense(result.element_count())]);
    }
    let mut margins = Vec::new();
    for (axis, edge) in padding.iter().enumerate() {
        let end = edge.low as usize + operand.dims()[axis];
        for (first, size) in [(0, edge.low as usize), (end, edge.high as usize)] {
            let mut dims = result.dims().to_vec();
            dims[axis] = size;
            let margin =
                Layout::new(first as isize * steps[axis], dims.into_iter().zip(steps.clone()));
            margins.extend((size > 0).then_some(margin));
        }
    }
    (inside, margins)
}
