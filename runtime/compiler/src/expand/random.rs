//! `rng`, drawn from one Philox stream that every run reads from its start.

use std::f64::consts::SQRT_2;

use ferrule_ir::op::{BinaryOp, RngAlgorithm, RngDistribution};
use ferrule_ir::{ElementType, Literal, OpKind, Region, Shape, ValueId};

use super::emitter::{Emitter, Expr};
use super::special::erf_inv;

/// Whether there is an `rng` in a region, at any depth.
pub fn draws(region: &Region) -> bool {
    region.ops.iter().any(|op| matches!(op.kind, OpKind::Rng(_)) || op.regions.iter().any(draws))
}

pub fn initial_state(emitter: &Emitter) -> ValueId {
    emitter.constant(Literal::from_integer(Shape::new(ElementType::U64, &[2]), 0)).id
}

/// A tensor from the distribution with the scalar parameters `a` and `b`. Advances `state`.
pub fn draw<'a>(
    distribution: RngDistribution,
    state: &mut ValueId,
    a: Expr<'a>,
    b: Expr<'a>,
    shape: &Shape,
) -> Expr<'a> {
    let (emitter, element) = (a.emitter, shape.element());
    let shapes = [emitter.shape(*state), shape.with_element(ElementType::U64)];
    let drawn =
        emitter.op(OpKind::RngBitGenerator(RngAlgorithm::Philox), &[*state], &shapes, Vec::new());
    *state = drawn[0];
    let bits = emitter.expr(drawn[1]);
    let [a, b] = [a, b].map(|parameter| parameter.broadcast(shape.dims(), &[]));
    if !element.is_float() {
        let (low, high) = (a.convert(ElementType::U64), b.convert(ElementType::U64));
        let span = (high - low).unless(b.le(a), 1.0);
        return (low + bits.binary(BinaryOp::Remainder, span)).convert(element);
    }
    // Strictly between 0 and 1.
    let unit = (bits.binary(BinaryOp::ShiftRightLogical, 12.0).convert(ElementType::F64) + 0.5)
        * f64::EPSILON;
    let (wide_a, wide_b) = (a.convert(ElementType::F64), b.convert(ElementType::F64));
    match distribution {
        RngDistribution::Normal => {
            (wide_a + wide_b * (SQRT_2 * erf_inv(2.0 * unit - 1.0))).convert(element)
        }
        RngDistribution::Uniform => {
            // The upper bound is excluded, even after rounding.
            let value = (wide_a + (wide_b - wide_a) * unit).convert(element);
            a.unless(value.lt(b), value)
        }
    }
}
