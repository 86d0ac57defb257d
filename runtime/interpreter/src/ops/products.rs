//! Sums of products.

use ferrule_core::Result;
use ferrule_ir::op::{BinaryOp, Convolution, DotAxes};
use ferrule_ir::{Dims, ElementType};

use super::Context;
use super::movement::under_window;
use crate::array::{Array, for_each_index, other_axes, pick, place, position_of, zero_index};
use crate::scalar::{Bits, Number, binary};

/// A sum of products of the two operands' elements, kept wide until it is finished.
struct Sum<'a, 'b> {
    op: &'a Context<'b>,
    total: Number,
}

impl<'a, 'b> Sum<'a, 'b> {
    fn new(op: &'a Context<'b>) -> Self {
        Self { op, total: Number::Integer(0) }
    }

    fn add_product(&mut self, lhs_index: &[usize], rhs_index: &[usize]) {
        let factor = |array: &Array, index| array.number(position_of(array.dims(), index));
        let (a, b) =
            (factor(self.op.operands[0], lhs_index), factor(self.op.operands[1], rhs_index));
        let product = binary(BinaryOp::Multiply, ElementType::S64, a, b);
        self.total = binary(BinaryOp::Add, ElementType::S64, self.total, product);
    }

    fn finish(self) -> Bits {
        self.total.encode(self.op.results[0].element())
    }
}

pub fn dot_general(op: &Context<'_>, axes: &DotAxes) -> Result<Array> {
    let (lhs, rhs) = (op.operands[0].dims(), op.operands[1].dims());
    let lhs_free = other_axes(lhs.len(), &[&axes.lhs_batching, &axes.lhs_contracting]);
    let rhs_free = other_axes(rhs.len(), &[&axes.rhs_batching, &axes.rhs_contracting]);
    let contracted = pick(lhs, &axes.lhs_contracting);
    let (mut in_lhs, mut in_rhs) = (zero_index(lhs.len()), zero_index(rhs.len()));
    Array::build(op.results[0], op.cancel, |_, index| {
        let (batch, free) = index.split_at(axes.lhs_batching.len());
        place(&mut in_lhs, &axes.lhs_batching, batch);
        place(&mut in_rhs, &axes.rhs_batching, batch);
        place(&mut in_lhs, &lhs_free, free);
        place(&mut in_rhs, &rhs_free, &free[lhs_free.len()..]);
        let mut sum = Sum::new(op);
        for_each_index(&contracted, op.cancel, |_, inner| {
            place(&mut in_lhs, &axes.lhs_contracting, inner);
            place(&mut in_rhs, &axes.rhs_contracting, inner);
            sum.add_product(&in_lhs, &in_rhs);
            Ok(())
        })?;
        Ok(sum.finish())
    })
}

pub fn convolution(op: &Context<'_>, conv: &Convolution) -> Result<Array> {
    let (input, kernel) = (op.operands[0].dims(), op.operands[1].dims());
    let output = op.results[0].dims();
    let (batches, features) = (output[conv.output_batch], output[conv.output_feature]);
    let channels = kernel[conv.kernel_input_feature];
    let window: Dims = pick(kernel, &conv.kernel_spatial);
    let (mut in_input, mut in_kernel) = (zero_index(input.len()), zero_index(kernel.len()));
    Array::build(op.results[0], op.cancel, |_, index| {
        let feature = index[conv.output_feature];
        let feature_group = feature / (features / conv.feature_groups);
        let batch_group = feature / (features / conv.batch_groups);
        in_input[conv.input_batch] = batch_group * batches + index[conv.output_batch];
        in_kernel[conv.kernel_output_feature] = feature;
        let mut sum = Sum::new(op);
        for_each_index(&window, op.cancel, |_, offset| {
            for (n, axis) in conv.window.iter().enumerate() {
                let (at, size) = (index[conv.output_spatial[n]], input[conv.input_spatial[n]]);
                let Some(source) = under_window(axis, at, offset[n], size) else { return Ok(()) };
                in_input[conv.input_spatial[n]] = source;
                in_kernel[conv.kernel_spatial[n]] =
                    if axis.reversed { window[n] - 1 - offset[n] } else { offset[n] };
            }
            for channel in 0..channels {
                in_input[conv.input_feature] = feature_group * channels + channel;
                in_kernel[conv.kernel_input_feature] = channel;
                sum.add_product(&in_input, &in_kernel);
            }
            Ok(())
        })?;
        Ok(sum.finish())
    })
}
