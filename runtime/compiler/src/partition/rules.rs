//! Which axes of an op's operands and results go together, in the manner of `einsum`.

use ferrule_ir::op::{BinaryOp, DotAxes, Padding, WindowAxis};
use ferrule_ir::sharding::{Sharding, piece_count};
use ferrule_ir::{Dims, ElementType, Function, Op, OpKind, Region, ValueId};

use super::dims;

/// An op's indices: one for each axis of its results, and then those that it sums over.
pub struct Rule {
    pub rank: usize,
    pub sizes: Dims,
    /// Whether each piece along an index can be computed from the operands' pieces alone. Along
    /// any other, only the sharding passes on.
    pub is_separable: Vec<bool>,
    /// The index of each axis of each operand, if it has one.
    pub operands: Vec<Vec<Option<usize>>>,
    /// What combines the terms along the indices that it sums over.
    pub reduction: BinaryOp,
}

impl Rule {
    /// `starts_at_zero` says that the last operand is known to be zero.
    pub fn of(function: &Function, op: &Op, starts_at_zero: bool) -> Self {
        let dims_of = |&value: &ValueId| dims(&function.types[value]);
        let operands: Vec<_> = op.operands.iter().map(dims_of).collect();
        let mut results = op.results.iter().map(dims_of);
        let result = results.next().filter(|first| results.all(|other| other == *first));
        let mut rule = Self {
            rank: result.map_or(0, <[_]>::len),
            sizes: result.unwrap_or_default().into(),
            is_separable: vec![true; result.map_or(0, <[_]>::len)],
            operands: operands.iter().map(|dims| vec![None; dims.len()]).collect(),
            reduction: BinaryOp::Add,
        };
        let Some(result) = result else { return rule };
        // The terms of a sum of narrow floats are kept in f32, which a partial result would not be.
        let sums_exactly = function.types[op.results[0]].as_tensor().is_some_and(|shape| {
            let element = shape.element();
            element != ElementType::Pred && (element.is_integer() || element.bits() >= 32)
        });

        use OpKind::*;
        match &op.kind {
            Unary(_)
            | Binary(_)
            | Compare { .. }
            | Select
            | Clamp
            | Fma
            | Convert
            | Special(_)
            | Map
            | ReducePrecision { .. } => rule.align(|_| true),
            BitcastConvert => {
                (0..operands[0].len().min(result.len())).for_each(|axis| rule.link(0, axis, axis));
            }

            BroadcastInDim { axes } => {
                let kept =
                    axes.iter().enumerate().filter(|&(from, &to)| operands[0][from] == result[to]);
                kept.for_each(|(from, &to)| rule.link(0, from, to));
            }
            Transpose { permutation } => {
                permutation.iter().enumerate().for_each(|(to, &from)| rule.link(0, from, to));
            }
            Reshape => rule.reshape(operands[0]),
            Reverse { axes } => rule.align(|axis| !axes.contains(&axis)),
            Slice(_) | DynamicSlice => rule.align(|axis| operands[0][axis] == result[axis]),
            DynamicUpdateSlice => rule.align(|axis| operands[1][axis] == result[axis]),
            Pad(padding) => rule.align(|axis| padding[axis] == Padding::default()),
            Concatenate { axis: along } | Sort { axis: along } => rule.align(|axis| axis != *along),
            TopK { .. } => rule.align(|axis| axis + 1 < result.len()),
            Fft { lengths, .. } => rule.align(|axis| axis + lengths.len() < result.len()),
            Cholesky { .. } | TriangularSolve(_) => rule.align(|axis| axis + 2 < result.len()),
            ReduceWindow(window) => rule.align(|axis| window[axis] == WindowAxis::UNIT),
            SelectAndScatter(window) => rule.align(|axis| window[axis] == WindowAxis::UNIT),
            Collective(_) => rule.align(|_| false),

            Gather { axes, .. } => {
                let batch = (0..result.len()).filter(|axis| !axes.window.contains(axis));
                for (from, to) in
                    (0..operands[1].len()).filter(|&axis| axis != axes.index_vector).zip(batch)
                {
                    rule.link(1, from, to);
                    if let Some(at) = axes.indices_batching.iter().position(|&axis| axis == from) {
                        rule.link(0, axes.operand_batching[at], to);
                    }
                }
            }
            Scatter { .. } => {
                rule.is_separable.fill(false);
                (0..result.len()).for_each(|axis| rule.link(0, axis, axis));
            }

            DotGeneral(axes) => rule.dot(axes, operands[0], sums_exactly),
            Convolution(convolution) if convolution.batch_groups == 1 => {
                rule.link(0, convolution.input_batch, convolution.output_batch);
            }
            Reduce { axes } => {
                for input in 0..op.results.len() {
                    let kept = (0..operands[0].len()).filter(|axis| !axes.contains(axis));
                    kept.enumerate().for_each(|(to, from)| rule.link(input, from, to));
                }
                // Every partition starts from the initial value, so it must bear repeating.
                rule.reduction = match only_op(&op.regions[0]) {
                    Some(extreme @ (BinaryOp::Max | BinaryOp::Min)) => extreme,
                    Some(BinaryOp::Add) if starts_at_zero && sums_exactly => BinaryOp::Add,
                    _ => return rule,
                };
                axes.iter().for_each(|&axis| rule.sum(operands[0][axis], &[axis]));
            }
            _ => {}
        }
        rule
    }

    fn link(&mut self, operand: usize, axis: usize, index: usize) {
        self.operands[operand][axis] = Some(index);
    }

    /// Each axis goes with the same axis of the operands that have the result's rank.
    fn align(&mut self, is_separable: impl Fn(usize) -> bool) {
        self.is_separable = (0..self.rank).map(is_separable).collect();
        for indices in self.operands.iter_mut().filter(|indices| indices.len() == self.rank) {
            *indices = (0..self.rank).map(Some).collect();
        }
    }

    /// Adds an index that is summed over, which is these axes of the first operands.
    fn sum(&mut self, size: usize, axes: &[usize]) {
        for (operand, &axis) in axes.iter().enumerate() {
            self.link(operand, axis, self.sizes.len());
        }
        self.sizes.push(size);
        self.is_separable.push(true);
    }

    /// Two axes go together if as many elements come before each, since cutting either then cuts
    /// the same runs of memory.
    fn reshape(&mut self, operand: &[usize]) {
        let starts = |dims: &[usize]| -> Vec<_> {
            let axes = (0..dims.len()).filter(|&axis| dims[axis] > 1 && !dims.contains(&0));
            axes.map(|axis| (axis, dims[..axis].iter().product::<usize>())).collect()
        };
        let results = starts(&self.sizes);
        for (from, start) in starts(operand) {
            self.operands[0][from] =
                results.iter().find(|other| other.1 == start).map(|other| other.0);
        }
    }

    fn dot(&mut self, axes: &DotAxes, lhs: &[usize], sums_exactly: bool) {
        let mut next = axes.lhs_batching.len();
        let sides = [
            (&axes.lhs_batching, &axes.lhs_contracting),
            (&axes.rhs_batching, &axes.rhs_contracting),
        ];
        for (side, (batching, contracting)) in sides.into_iter().enumerate() {
            for axis in 0..self.operands[side].len() {
                if let Some(index) = batching.iter().position(|&batch| batch == axis) {
                    self.link(side, axis, index);
                } else if !contracting.contains(&axis) {
                    self.link(side, axis, next);
                    next += 1;
                }
            }
        }
        if sums_exactly {
            for (&left, &right) in axes.lhs_contracting.iter().zip(&axes.rhs_contracting) {
                self.sum(lhs[left], &[left, right]);
            }
        }
    }
}

/// The op that a region applies to its two parameters, if that is all it does.
fn only_op(region: &Region) -> Option<BinaryOp> {
    match (&region.ops[..], &region.parameters[..]) {
        ([Op { kind: OpKind::Binary(op), operands, results, .. }], &[a, b])
            if *results == region.results && (operands[..] == [a, b] || operands[..] == [b, a]) =>
        {
            Some(*op)
        }
        _ => None,
    }
}

/// Changes the attributes that name sizes, for an op that gives pieces sharded like this.
pub fn fit_attributes(kind: &mut OpKind, computed: &Sharding) {
    if let OpKind::Slice(ranges) = kind {
        for (axis, range) in ranges.iter_mut().enumerate() {
            range.limit /= piece_count(computed.along(axis));
        }
    }
}
