//! A scatter of one window to a known place is a `dynamic_update_slice`, which can be fused.

use ferrule_ir::op::{IndexingAxes, SliceRange};
use ferrule_ir::{Dims, ElementType, Literal, Op, OpKind, Shape, ValueId, Values};

use super::Rewriter;
use super::reduce::operator;

impl Rewriter<'_> {
    /// The result of such a scatter, as `x.at[1:-1].set(y)` makes.
    pub(super) fn scatter_as_update(
        &mut self,
        op: &Op,
        axes: &IndexingAxes,
        operands: &[ValueId],
    ) -> Option<ValueId> {
        let &[whole, indices, updates] = operands else { return None };
        let (shape, combiner) = (self.shape(whole).clone(), &op.regions[0]);
        let is_one_window = self.shape(indices).element_count() == axes.indexed.len()
            && !axes.indexed.is_empty()
            && axes.operand_batching.is_empty()
            && !self.is_empty(updates);
        let combine = operator(combiner, 0).filter(|_| combiner.ops.len() == 1);
        let overwrites = combiner.ops.is_empty() && combiner.results[0] == combiner.parameters[1];
        if !is_one_window || !(overwrites || combine.is_some()) {
            return None;
        }

        let mut window = axes.window.iter().map(|&axis| self.shape(updates).dims()[axis]);
        let size = |axis| if axes.collapsed.contains(&axis) { Some(1) } else { window.next() };
        let sizes: Dims = (0..shape.rank()).map(size).collect::<Option<_>>()?;
        let range = |(axis, &size): (usize, &usize)| {
            let start = match axes.indexed.iter().position(|&indexed| indexed == axis) {
                Some(position) => usize::try_from(self.known_index(indices, position)?).ok()?,
                None => 0,
            };
            let limit = start.checked_add(size).filter(|&limit| limit <= shape.dims()[axis])?;
            Some(SliceRange { start, limit, stride: 1 })
        };
        let ranges: Vec<_> = sizes.iter().enumerate().map(range).collect::<Option<_>>()?;

        let mut update = self.reshape(updates, &sizes);
        if let Some(combine) = combine {
            let old = self.emit(OpKind::Slice(ranges.clone()), &[whole], shape.with_dims(&sizes));
            let old_is_first = combiner.ops[0].operands[0] == combiner.parameters[0];
            let pair = if old_is_first { [old, update] } else { [update, old] };
            update = self.binary(combine, pair[0], pair[1]);
        }
        let start = |range: &SliceRange| {
            Literal::from_integer(Shape::scalar(ElementType::S64), range.start as i128)
        };
        let mut operands = Values::from_slice(&[whole, update]);
        operands.extend(ranges.iter().map(|range| self.constant(start(range))));
        Some(self.emit(OpKind::DynamicUpdateSlice, &operands, shape))
    }

    fn known_index(&self, indices: ValueId, position: usize) -> Option<i128> {
        let producer = self.producer(indices)?;
        match &producer.kind {
            OpKind::Constant(literal) => Some(literal.integer_at(position)),
            // No piece is empty, so there is one for each index.
            OpKind::Concatenate { .. }
                if producer.operands.len() == self.shape(indices).element_count() =>
            {
                self.integer(producer.operands[position])
            }
            _ => None,
        }
    }
}
