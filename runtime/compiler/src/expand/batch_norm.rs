//! Batch normalization, as sums and elementwise ops.

use ferrule_ir::op::BatchNormKind;
use ferrule_ir::{Literal, OpKind, Shape, Values};
use smallvec::smallvec;

use super::emitter::Expr;

pub fn expand<'a>(kind: BatchNormKind, operands: &[Expr<'a>], epsilon: f64, axis: usize) -> Values {
    let element = operands[0].element();
    let operands: Vec<_> = operands.iter().map(|operand| operand.widened()).collect();
    let (x, scale, shape) = (operands[0], operands[1], operands[0].shape());
    let count = (shape.element_count() / shape.dims()[axis].max(1)) as f64;
    let spread = |vector: Expr<'a>| vector.broadcast(shape.dims(), &[axis]);
    let inverse_deviation = |variance: Expr<'a>| 1.0 / (variance + epsilon).sqrt();
    let normalize = |mean, variance| {
        (x - spread(mean)) * spread(scale * inverse_deviation(variance)) + spread(operands[2])
    };
    let results = match kind {
        BatchNormKind::Inference => vec![normalize(operands[3], operands[4])],
        BatchNormKind::Training => {
            let mean = sum_by_feature(x, axis) / count;
            let centered = x - spread(mean);
            let variance = sum_by_feature(centered * centered, axis) / count;
            vec![normalize(mean, variance), mean, variance]
        }
        BatchNormKind::Grad => {
            let (factor, grad) = (inverse_deviation(operands[3]), operands[4]);
            let normal = (x - spread(operands[2])) * spread(factor);
            let (scale_grad, offset_grad) =
                (sum_by_feature(grad * normal, axis), sum_by_feature(grad, axis));
            let shared = spread(offset_grad / count) + normal * spread(scale_grad / count);
            vec![spread(scale * factor) * (grad - shared), scale_grad, offset_grad]
        }
    };
    results.iter().map(|result| result.convert(element).id).collect()
}

fn sum_by_feature(x: Expr<'_>, axis: usize) -> Expr<'_> {
    let (emitter, shape, scalar) = (x.emitter, x.shape(), Shape::scalar(x.element()));
    let zero = emitter.constant(Literal::from_f64(scalar.clone(), 0.0));
    let add = emitter.region(&[scalar.clone(), scalar], |terms| {
        smallvec![(emitter.expr(terms[0]) + emitter.expr(terms[1])).id]
    });
    let kind = OpKind::Reduce { axes: (0..shape.rank()).filter(|&other| other != axis).collect() };
    let sums = shape.with_dims(&[shape.dims()[axis]]);
    emitter.expr(emitter.op(kind, &[x.id, zero.id], &[sums], vec![add])[0])
}
