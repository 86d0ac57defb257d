//! Collectives, as exchanges of whole tensors with views and elementwise ops around them.
//!
//! Here a tensor's *parts* are a matrix with a row for each member of a group.

use std::collections::BTreeMap;

use ferrule_core::Result;
use ferrule_core::collective::{Exchange, Pattern, Reduction};
use ferrule_ir::op::{BinaryOp, Collective, CollectiveKind, GroupMode, Padding, SliceRange};
use ferrule_ir::{
    Dims, ElementType, Function, Grid, Literal, Op, OpKind, Region, Shape, ValueId, Values,
};

use super::emitter::{Emitter, Expr};
use super::map;

/// Up to this much, every member gathers all operands and reduces them itself, in one exchange.
const GATHERED_BYTES: usize = 64 << 10;

/// What an op of an expanded function asks of a communicator, if it is a collective.
pub fn exchange(function: &Function, op: &Op) -> Option<Exchange> {
    let OpKind::Collective(collective) = &op.kind else { return None };
    let operands = Vec::from_iter(op.operands.iter().map(|&value| function.shape(value).clone()));
    let reduction = || reduction(&op.regions[0], operands[0].element());
    let pattern = match collective.kind {
        CollectiveKind::AllReduce => Pattern::AllReduce(reduction()?),
        CollectiveKind::ReduceScatter { .. } => Pattern::ReduceScatter(reduction()?),
        CollectiveKind::AllGather { .. } => Pattern::AllGather,
        CollectiveKind::AllToAll { .. } => Pattern::AllToAll,
        CollectiveKind::Broadcast { .. } => Pattern::Broadcast,
        CollectiveKind::Permute => Pattern::Permute,
        CollectiveKind::Reduce { .. } => return None,
    };
    Some(Exchange::new(pattern, collective.groups.clone(), operands))
}

/// The reduction that a region is, if communicators have it.
fn reduction(body: &Region, element: ElementType) -> Option<Reduction> {
    let ([op], &[a, b]) = (&body.ops[..], &body.parameters[..]) else { return None };
    let is_whole = op.results == body.results && [[a, b], [b, a]].contains(op.operands.as_array()?);
    match op.kind {
        _ if !(is_whole && Reduction::takes(element)) => None,
        OpKind::Binary(BinaryOp::Add) => Some(Reduction::Sum),
        OpKind::Binary(BinaryOp::Multiply) => Some(Reduction::Product),
        OpKind::Binary(BinaryOp::Min) => Some(Reduction::Min),
        OpKind::Binary(BinaryOp::Max) => Some(Reduction::Max),
        _ => None,
    }
}

/// Where a device is in its grid. Asking once, at the top, lets any region use the answer.
#[derive(Clone, Copy)]
pub struct Place {
    pub replica: ValueId,
    pub partition: ValueId,
}

impl Place {
    pub fn new(emitter: &Emitter, grid: Grid) -> Self {
        let id = |kind, count| {
            let shape = Shape::scalar(ElementType::U32);
            match count {
                1 => emitter.constant(Literal::from_integer(shape, 0)).id,
                _ => emitter.simple(kind, &[], shape).id,
            }
        };
        let replica = id(OpKind::ReplicaId, grid.replicas);
        Self { replica, partition: id(OpKind::PartitionId, grid.partitions) }
    }
}

type Groups = [Vec<usize>];

/// Expands one collective.
pub struct Expansion<'a, 'b> {
    pub emitter: &'a Emitter,
    pub grid: Grid,
    pub place: Place,
    /// Gives a fresh copy of the op's region.
    pub combiner: &'b mut dyn FnMut() -> Result<Region>,
}

impl<'a> Expansion<'a, '_> {
    pub fn run(
        &mut self,
        op: &Collective,
        operands: &[ValueId],
        shapes: &[Shape],
    ) -> Result<Values> {
        let mut results = Vec::from_iter(shapes.iter().map(|shape| self.zeros(shape)));
        let filled = Vec::from_iter((0..shapes.len()).filter(|&at| shapes[at].element_count() > 0));
        let inputs = Vec::from_iter(filled.iter().map(|&at| self.emitter.expr(operands[at])));
        let root = |&at: &usize| self.emitter.expr(operands[shapes.len()]).column(at);
        let roots = op.kind.has_dynamic_root().then(|| Vec::from_iter(filled.iter().map(root)));

        // Sizes must be known, so groups of different sizes take turns.
        let mut by_size = BTreeMap::<_, Vec<_>>::new();
        for group in op.ranks(self.grid).into_iter().filter(|_| !inputs.is_empty()) {
            by_size.entry(group.len()).or_default().push(group);
        }
        for groups in by_size.values() {
            let outputs = self.within(op.kind, groups, &inputs, roots.as_deref())?;
            let has_all = op.kind == CollectiveKind::Permute
                || groups.len() * groups[0].len() == self.grid.size();
            let is_member = (!has_all).then(|| self.position(groups).gt(-1.0));
            for (&at, output) in filled.iter().zip(outputs) {
                let output = output.reshape(shapes[at].dims());
                results[at] = is_member.map_or(output, |yes| choose(yes, output, results[at]));
            }
        }
        Ok(results.iter().map(|result| result.id).collect())
    }

    /// The results' elements, for the members of groups of one size.
    fn within(
        &mut self,
        kind: CollectiveKind,
        groups: &Groups,
        inputs: &[Expr<'a>],
        roots: Option<&[Expr<'a>]>,
    ) -> Result<Vec<Expr<'a>>> {
        let size = groups[0].len();
        let split_all = |axis| Vec::from_iter(inputs.iter().map(|&input| split(input, axis, size)));
        Ok(match (kind, roots) {
            (CollectiveKind::Permute, _) if self.grid == Grid::SINGLE => inputs.to_vec(),
            (CollectiveKind::Permute, _) => self.emit(kind, groups, inputs, None),
            _ if size == 1 => inputs.to_vec(),
            (CollectiveKind::Broadcast { .. }, None) => self.emit(kind, groups, inputs, None),
            (CollectiveKind::Broadcast { .. }, Some(roots)) => {
                let pick = |(parts, &root)| row_at(parts, root);
                self.gather(groups, inputs).into_iter().zip(roots).map(pick).collect()
            }
            (CollectiveKind::AllGather { axis }, _) => {
                let join = |(parts, input): (_, &Expr<'_>)| join(parts, input.shape().dims(), axis);
                self.gather(groups, inputs).into_iter().zip(inputs).map(join).collect()
            }
            (CollectiveKind::AllToAll { split_axis, concat_axis, .. }, _) => {
                let join = |(parts, input): (_, &Expr<'_>)| {
                    let mut dims = Dims::from_slice(input.shape().dims());
                    dims[split_axis] /= size;
                    join(parts, &dims, concat_axis)
                };
                self.swap(groups, &split_all(split_axis))
                    .into_iter()
                    .zip(inputs)
                    .map(join)
                    .collect()
            }
            (CollectiveKind::ReduceScatter { axis }, _) => {
                self.reduce_scatter(groups, &split_all(axis))?
            }
            (CollectiveKind::AllReduce, _) => self.all_reduce(groups, inputs)?,
            (CollectiveKind::Reduce { .. }, _) => {
                let (totals, position) = (self.all_reduce(groups, inputs)?, self.position(groups));
                let keep = |(at, total): (usize, Expr<'a>)| {
                    let is_root = roots.map_or_else(|| position.eq(0.0), |it| position.eq(it[at]));
                    choose(is_root, total, self.zeros(&total.shape()))
                };
                totals.into_iter().enumerate().map(keep).collect()
            }
        })
    }

    fn all_reduce(&mut self, groups: &Groups, inputs: &[Expr<'a>]) -> Result<Vec<Expr<'a>>> {
        let (body, size) = ((self.combiner)()?, groups[0].len());
        if reduction(&body, inputs[0].element()).is_some() {
            return Ok(self.emit(CollectiveKind::AllReduce, groups, inputs, Some(body)));
        }
        let bytes = inputs.iter().map(|input| input.shape().byte_size());
        // Equal parts take padding, which a loop in the body might never finish with.
        if bytes.fold(0, usize::saturating_add) <= GATHERED_BYTES / size
            || body.ops.iter().any(|op| !op.regions.is_empty())
        {
            return self.gather(groups, inputs).into_iter().map(|parts| self.fold(parts)).collect();
        }
        let counts = Vec::from_iter(inputs.iter().map(|input| input.shape().element_count()));
        let padded = |(&input, &count): (&Expr<'a>, &usize)| {
            split(self.with_length(input, count.next_multiple_of(size)), 0, size)
        };
        let parts = Vec::from_iter(inputs.iter().zip(&counts).map(padded));
        let shares = self.reduce_scatter(groups, &parts)?;
        let totals = self.gather(groups, &shares).into_iter().zip(counts);
        Ok(totals.map(|(total, count)| self.with_length(total, count)).collect())
    }

    fn reduce_scatter(&mut self, groups: &Groups, parts: &[Expr<'a>]) -> Result<Vec<Expr<'a>>> {
        let body = (self.combiner)()?;
        if reduction(&body, parts[0].element()).is_some() {
            return Ok(self.emit(
                CollectiveKind::ReduceScatter { axis: 0 },
                groups,
                parts,
                Some(body),
            ));
        }
        self.swap(groups, parts).into_iter().map(|parts| self.fold(parts)).collect()
    }

    fn gather(&self, groups: &Groups, inputs: &[Expr<'a>]) -> Vec<Expr<'a>> {
        let row = |input: &Expr<'a>| input.reshape(&[1, input.shape().element_count()]);
        let rows = Vec::from_iter(inputs.iter().map(row));
        self.emit(CollectiveKind::AllGather { axis: 0 }, groups, &rows, None)
    }

    fn swap(&self, groups: &Groups, parts: &[Expr<'a>]) -> Vec<Expr<'a>> {
        let kind =
            CollectiveKind::AllToAll { split_axis: 0, concat_axis: 0, count: groups[0].len() };
        self.emit(kind, groups, parts, None)
    }

    /// Combines parts from the first to the last, which is every member's order.
    fn fold(&mut self, parts: Expr<'a>) -> Result<Expr<'a>> {
        let row = |at: usize| {
            let at = Literal::from_integer(Shape::scalar(ElementType::S32), at as i128);
            row_at(parts, self.emitter.constant(at))
        };
        let mut total = row(0);
        for at in 1..parts.shape().dims()[0] {
            total =
                map::expand(self.emitter, &[total, row(at)], (self.combiner)()?, &total.shape());
        }
        Ok(total)
    }

    fn emit(
        &self,
        kind: CollectiveKind,
        groups: &Groups,
        inputs: &[Expr<'a>],
        body: Option<Region>,
    ) -> Vec<Expr<'a>> {
        let result = |input: &Expr<'a>| match (kind, input.shape()) {
            (CollectiveKind::AllGather { .. }, row) => {
                row.with_dims(&[groups[0].len(), row.dims()[1]])
            }
            (CollectiveKind::ReduceScatter { .. }, parts) => parts.with_dims(&[1, parts.dims()[1]]),
            (_, shape) => shape,
        };
        let op = Collective { kind, mode: GroupMode::Flattened, groups: groups.to_vec() };
        let operands = Values::from_iter(inputs.iter().map(|input| input.id));
        let shapes = Vec::from_iter(inputs.iter().map(result));
        let results = self.emitter.op(op.into(), &operands, &shapes, Vec::from_iter(body));
        results.iter().map(|&id| self.emitter.expr(id)).collect()
    }

    /// The device's position in its group, or -1 if it has none.
    fn position(&self, groups: &Groups) -> Expr<'a> {
        let mut positions = vec![-1; self.grid.size()];
        for (position, &rank) in groups.iter().flat_map(|group| group.iter().enumerate()) {
            positions[rank] = position as i128;
        }
        let shape = Shape::new(ElementType::S32, &[positions.len(), 1]);
        let table = self.emitter.constant(Literal::from_integers(shape, &positions));
        let [replica, partition] =
            [self.place.replica, self.place.partition].map(|id| self.emitter.expr(id));
        row_at(table, replica * self.grid.partitions as f64 + partition).reshape(&[])
    }

    fn zeros(&self, shape: &Shape) -> Expr<'a> {
        let zero = &[0; 16][..shape.element().size().min(shape.byte_size())];
        self.emitter.constant(Literal::new(shape.clone(), zero))
    }

    /// A vector of a tensor's elements, cut short or followed by zeros.
    fn with_length(&self, tensor: Expr<'a>, length: usize) -> Expr<'a> {
        let (shape, count) = (tensor.shape(), tensor.shape().element_count());
        let (vector, result) = (tensor.reshape(&[count]), shape.with_dims(&[length]));
        if length <= count {
            let range = vec![SliceRange::new(0, length, 1)];
            return self.emitter.simple(OpKind::Slice(range), &[vector.id], result);
        }
        let padding = vec![Padding { high: (length - count) as i64, ..Padding::default() }];
        let zero = self.zeros(&shape.with_dims(&[]));
        self.emitter.simple(OpKind::Pad(padding), &[vector.id, zero.id], result)
    }
}

fn choose<'a>(condition: Expr<'a>, then: Expr<'a>, otherwise: Expr<'a>) -> Expr<'a> {
    otherwise.unless(condition.broadcast(then.shape().dims(), &[]), then)
}

fn row_at<'a>(matrix: Expr<'a>, index: Expr<'a>) -> Expr<'a> {
    let (shape, emitter) = (matrix.shape(), matrix.emitter);
    let zero = emitter.constant(Literal::from_integer(index.shape(), 0));
    let operands = [matrix.id, index.id, zero.id];
    emitter.simple(OpKind::DynamicSlice, &operands, shape.with_dims(&[1, shape.dims()[1]]))
}

/// The parts that a tensor falls into when it is cut along an axis.
fn split(tensor: Expr<'_>, axis: usize, count: usize) -> Expr<'_> {
    let (shape, length) = (tensor.shape(), tensor.shape().element_count() / count);
    swap_outer_axes(tensor, shape.dims()[..axis].iter().product(), count).reshape(&[count, length])
}

/// The elements of parts of these sizes, when they are joined along an axis.
fn join<'a>(parts: Expr<'a>, dims: &[usize], axis: usize) -> Expr<'a> {
    swap_outer_axes(parts, parts.shape().dims()[0], dims[..axis].iter().product())
}

/// Sees a tensor as `first` by `second` by the rest, and transposes the first two.
fn swap_outer_axes(tensor: Expr<'_>, first: usize, second: usize) -> Expr<'_> {
    if first == 1 || second == 1 {
        return tensor;
    }
    let rest = tensor.shape().element_count() / first / second;
    let kind = OpKind::Transpose { permutation: Dims::from_slice(&[1, 0, 2]) };
    let shape = tensor.shape().with_dims(&[second, first, rest]);
    tensor.emitter.simple(kind, &[tensor.reshape(&[first, second, rest]).id], shape)
}
