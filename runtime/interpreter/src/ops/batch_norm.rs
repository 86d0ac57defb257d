//! Batch normalization and its gradient.

use ferrule_core::Result;
use ferrule_ir::op::BatchNormKind;
use smallvec::smallvec;

use super::{Arrays, Context};
use crate::array::{Array, filled, for_each_index};
use crate::scalar::Number;

pub fn batch_norm(
    op: &Context<'_>,
    kind: BatchNormKind,
    epsilon: f64,
    axis: usize,
) -> Result<Arrays> {
    let shape = &op.operands[0].shape;
    let features = shape.dims()[axis];
    let count = (shape.element_count() / features.max(1)) as f64;
    let operand = |n: usize, position: usize| op.operands[n].number(position).real();
    let (x, scale) = (|i| operand(0, i), |feature| operand(1, feature));

    // Closures of the form `|i, feature|` take a position in the first operand, and its feature.
    let sums = |term: &dyn Fn(usize, usize) -> f64| -> Result<Vec<f64>> {
        let mut sums = filled(features, 0.0)?;
        for_each_index(shape.dims(), op.cancel, |i, index| {
            sums[index[axis]] += term(i, index[axis]);
            Ok(())
        })?;
        Ok(sums)
    };
    let full = |value: &dyn Fn(usize, usize) -> f64| {
        op.build_numbers(|i, index| Number::Real(value(i, index[axis])))
    };
    let vector = |values: &[f64]| {
        let element = op.results[1].element();
        Array::build(op.results[1], op.cancel, |i, _| Ok(Number::Real(values[i]).encode(element)))
    };
    let normal = |i, mean: f64, variance: f64| (x(i) - mean) / (variance + epsilon).sqrt();

    Ok(match kind {
        BatchNormKind::Inference => smallvec![full(&|i, feature| {
            let normal = normal(i, operand(3, feature), operand(4, feature));
            scale(feature) * normal + operand(2, feature)
        })?],
        BatchNormKind::Training => {
            let mean = sums(&|i, _| x(i) / count)?;
            let variance = sums(&|i, feature| (x(i) - mean[feature]).powi(2) / count)?;
            let output = full(&|i, feature| {
                scale(feature) * normal(i, mean[feature], variance[feature]) + operand(2, feature)
            });
            smallvec![output?, vector(&mean)?, vector(&variance)?]
        }
        BatchNormKind::Grad => {
            let normal = |i, feature| normal(i, operand(2, feature), operand(3, feature));
            let offset_grad = sums(&|i, _| operand(4, i))?;
            let scale_grad = sums(&|i, feature| operand(4, i) * normal(i, feature))?;
            let operand_grad = full(&|i, feature| {
                let shared = offset_grad[feature] + normal(i, feature) * scale_grad[feature];
                let deviation = (operand(3, feature) + epsilon).sqrt();
                scale(feature) / deviation * (operand(4, i) - shared / count)
            });
            smallvec![operand_grad?, vector(&scale_grad)?, vector(&offset_grad)?]
        }
    })
}
