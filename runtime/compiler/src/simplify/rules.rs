//! Rules for ops with one result, which is not empty. None changes a result's value.

use ferrule_ir::op::{BinaryOp, DotAxes, Padding, SliceRange};
use ferrule_ir::{Dims, Literal, OpKind, Shape, ValueId, Values};

use super::Rewriter;
use crate::scalar::{Body, Scalar, is_elementwise};

impl Rewriter<'_> {
    /// A simpler way to get an op's result, if there is one.
    pub(super) fn apply_rules(
        &mut self,
        kind: &OpKind,
        operands: &[ValueId],
        shape: &Shape,
    ) -> Option<ValueId> {
        let &first = operands.first()?;
        let keeps_shape = self.shape(first) == shape;
        let only_moves = matches!(
            kind,
            OpKind::BroadcastInDim { .. }
                | OpKind::Reshape
                | OpKind::Transpose { .. }
                | OpKind::Reverse { .. }
                | OpKind::Slice(_)
                | OpKind::DynamicSlice
        );
        if only_moves && let Some(literal) = self.splat(first) {
            return Some(self.constant(Literal::new(shape.clone(), literal.bytes())));
        }
        match kind {
            OpKind::Convert
            | OpKind::BitcastConvert
            | OpKind::Reshape
            | OpKind::Slice(_)
            | OpKind::DynamicSlice
                if keeps_shape =>
            {
                Some(first)
            }
            OpKind::BroadcastInDim { axes } | OpKind::Transpose { permutation: axes }
                if keeps_shape && axes.is_sorted() =>
            {
                Some(first)
            }
            OpKind::BroadcastInDim { axes } => self.simplify_broadcast(axes, first, shape),
            OpKind::Transpose { permutation } => self.simplify_transpose(permutation, first, shape),
            OpKind::Slice(ranges) => self.slice_of_concatenation(ranges, first, shape),
            OpKind::DynamicUpdateSlice if self.shape(operands[1]) == shape => Some(operands[1]),
            OpKind::DynamicUpdateSlice => self.is_empty(operands[1]).then_some(first),
            OpKind::Pad(padding) => self.simplify_pad(padding, first, operands[1], shape),
            OpKind::Concatenate { .. } => self.simplify_concatenation(kind, operands, shape),
            OpKind::DotGeneral(axes) => self.outer_product(axes, first, operands[1], shape),
            OpKind::Select if self.splat(first).is_some() => {
                Some(operands[if self.splat(first)?.bytes() == [0] { 2 } else { 1 }])
            }
            _ if is_elementwise(kind) => self
                .fold(kind, operands, shape)
                .or_else(|| self.compute_before_broadcast(kind, operands, shape)),
            _ => None,
        }
    }

    pub(super) fn is_empty(&self, value: ValueId) -> bool {
        self.shape(value).element_count() == 0
    }

    pub(super) fn broadcast(&mut self, value: ValueId, axes: Dims, dims: &[usize]) -> ValueId {
        let shape = self.shape(value).with_dims(dims);
        self.emit(OpKind::BroadcastInDim { axes }, &[value], shape)
    }

    pub(super) fn reshape(&mut self, value: ValueId, dims: &[usize]) -> ValueId {
        self.emit(OpKind::Reshape, &[value], self.shape(value).with_dims(dims))
    }

    pub(super) fn binary(&mut self, op: BinaryOp, lhs: ValueId, rhs: ValueId) -> ValueId {
        self.emit(OpKind::Binary(op), &[lhs, rhs], self.shape(lhs).clone())
    }

    fn simplify_broadcast(
        &mut self,
        axes: &Dims,
        value: ValueId,
        shape: &Shape,
    ) -> Option<ValueId> {
        let producer = self.producer(value)?;
        match &producer.kind {
            OpKind::BroadcastInDim { axes: inner } => {
                let axes = inner.iter().map(|&axis| axes[axis]).collect();
                Some(self.broadcast(producer.operands[0], axes, shape.dims()))
            }
            &OpKind::Iota { axis }
                if self.shape(value).dims()[axis] == shape.dims()[axes[axis]] =>
            {
                Some(self.emit(OpKind::Iota { axis: axes[axis] }, &[], shape.clone()))
            }
            _ => None,
        }
    }

    fn simplify_transpose(
        &mut self,
        outer: &Dims,
        value: ValueId,
        shape: &Shape,
    ) -> Option<ValueId> {
        let producer = self.producer(value)?;
        let OpKind::Transpose { permutation: inner } = &producer.kind else { return None };
        let permutation = outer.iter().map(|&axis| inner[axis]).collect();
        Some(self.emit(OpKind::Transpose { permutation }, &[producer.operands[0]], shape.clone()))
    }

    /// A slice that lies within one piece is a slice of that piece.
    fn slice_of_concatenation(
        &mut self,
        ranges: &[SliceRange],
        value: ValueId,
        shape: &Shape,
    ) -> Option<ValueId> {
        const MOST_PIECES: usize = 64;
        let producer = self.producer(value)?;
        let OpKind::Concatenate { axis } = producer.kind else { return None };
        let mut ranges = ranges.to_vec();
        for &piece in producer.operands.iter().take(MOST_PIECES) {
            let size = self.shape(piece).dims()[axis];
            if ranges[axis].limit <= size {
                return Some(self.emit(OpKind::Slice(ranges), &[piece], shape.clone()));
            }
            ranges[axis].start = ranges[axis].start.checked_sub(size)?;
            ranges[axis].limit -= size;
        }
        None
    }

    fn simplify_concatenation(
        &mut self,
        kind: &OpKind,
        operands: &[ValueId],
        shape: &Shape,
    ) -> Option<ValueId> {
        let pieces: Values = operands.iter().copied().filter(|&v| !self.is_empty(v)).collect();
        match pieces.len() {
            1 => Some(pieces[0]),
            count if count < operands.len() => {
                Some(self.emit(kind.clone(), &pieces, shape.clone()))
            }
            _ => None,
        }
    }

    fn simplify_pad(
        &mut self,
        padding: &[Padding],
        value: ValueId,
        fill: ValueId,
        shape: &Shape,
    ) -> Option<ValueId> {
        if self.is_empty(value) {
            return Some(self.broadcast(fill, Dims::new(), shape.dims()));
        }
        if padding.iter().all(|edge| edge.low >= 0 && edge.high >= 0) {
            return (self.shape(value) == shape).then_some(value);
        }
        // Keep the elements that land inside the result, and pad around those.
        let (mut ranges, mut grown) = (Vec::new(), Vec::new());
        for ((edge, &size), &padded) in
            padding.iter().zip(self.shape(value).dims()).zip(shape.dims())
        {
            let (low, step) = (i128::from(edge.low), edge.interior as i128 + 1);
            let first_at_or_past = |position: i128| {
                (position - low + step - 1).div_euclid(step).clamp(0, size as i128)
            };
            let (start, limit) = (first_at_or_past(0), first_at_or_past(padded as i128));
            if start == limit {
                return Some(self.broadcast(fill, Dims::new(), shape.dims()));
            }
            ranges.push(SliceRange { start: start as usize, limit: limit as usize, stride: 1 });
            let high = padded as i128 - 1 - (low + (limit - 1) * step);
            grown.push(Padding { low: (low + start * step) as i64, high: high as i64, ..*edge });
        }
        let dims: Dims = ranges.iter().map(|range| range.limit - range.start).collect();
        let inside = self.emit(OpKind::Slice(ranges), &[value], shape.with_dims(&dims));
        Some(self.emit(OpKind::Pad(grown), &[inside, fill], shape.clone()))
    }

    /// A product that sums one term is elementwise, and so can be fused.
    fn outer_product(
        &mut self,
        axes: &DotAxes,
        lhs: ValueId,
        rhs: ValueId,
        shape: &Shape,
    ) -> Option<ValueId> {
        let sums = axes.lhs_contracting.iter().any(|&axis| self.shape(lhs).dims()[axis] != 1);
        if sums || [lhs, rhs].iter().any(|&side| self.shape(side).element() != shape.element()) {
            return None;
        }
        let mut next_free = axes.lhs_batching.len()..;
        let mut spread = |side: ValueId, batching: &Dims, contracting: &Dims| {
            let dims = self.shape(side).dims();
            let (kept, targets): (Dims, Dims) = (0..dims.len())
                .filter(|axis| !contracting.contains(axis))
                .map(|axis| {
                    let batch = batching.iter().position(|&batch| batch == axis);
                    (dims[axis], batch.or_else(|| next_free.next()).expect("the range is endless"))
                })
                .unzip();
            let squeezed = self.reshape(side, &kept);
            self.broadcast(squeezed, targets, shape.dims())
        };
        let lhs = spread(lhs, &axes.lhs_batching, &axes.lhs_contracting);
        let rhs = spread(rhs, &axes.rhs_batching, &axes.rhs_contracting);
        Some(self.binary(BinaryOp::Multiply, lhs, rhs))
    }

    /// Computes an elementwise op on splats now.
    fn fold(&mut self, kind: &OpKind, operands: &[ValueId], shape: &Shape) -> Option<ValueId> {
        let literals: Vec<_> = operands.iter().map(|&v| self.splat(v)).collect::<Option<_>>()?;
        let mut body = Body::default();
        let elements: Vec<_> = literals
            .iter()
            .map(|literal| (literal.shape().element(), literal.bytes()))
            .map(|(element, bytes)| (body.constant(element, bytes), element))
            .collect();
        let result = body.apply(kind, &elements, shape.element());
        let mut bytes = Vec::new();
        for part in body.encode(shape.element(), result).parts() {
            let Scalar::Constant(bits) = body.step(part) else { return None };
            bytes.extend(&bits.to_le_bytes()[..shape.element().real_part().size()]);
        }
        Some(self.constant(Literal::new(shape.clone(), &bytes)))
    }

    /// `f(broadcast(a), broadcast(b))` is `broadcast(f(a, b))`, which computes fewer elements.
    fn compute_before_broadcast(
        &mut self,
        kind: &OpKind,
        operands: &[ValueId],
        shape: &Shape,
    ) -> Option<ValueId> {
        let source = |value: ValueId| {
            let op = self.producer(value)?;
            let OpKind::BroadcastInDim { axes } = &op.kind else { return None };
            Some((op.operands[0], axes, self.shape(op.operands[0])))
        };
        let sources = operands.iter().filter_map(|&operand| source(operand));
        let (_, axes, small) = sources.max_by_key(|(_, _, shape)| shape.element_count())?;
        let narrowed = operands.iter().map(|&operand| match source(operand) {
            Some((value, _, shape)) if shape.rank() == 0 => Some(value),
            Some((value, other, shape)) => {
                (other == axes && shape.dims() == small.dims()).then_some(value)
            }
            None => self.splat(operand).map(|_| operand),
        });
        let mut narrowed: Values = narrowed.collect::<Option<_>>()?;
        let (axes, small) = (axes.clone(), shape.with_dims(small.dims()));
        for value in &mut narrowed {
            if let Some(literal) = self.splat(*value) {
                let shape = literal.shape().with_dims(small.dims());
                *value = self.constant(Literal::new(shape, literal.bytes()));
            } else if self.shape(*value).rank() == 0 {
                *value = self.broadcast(*value, Dims::new(), small.dims());
            }
        }
        let result = self.emit(kind.clone(), &narrowed, small);
        Some(self.broadcast(result, axes, shape.dims()))
    }
}
