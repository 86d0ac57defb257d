//! Regions to plan kernels with.

use fastrand::Rng;
use ferrule_ir::op::{BinaryOp, Direction};
use ferrule_ir::{Builder, ElementType, Literal, OpKind, Region, Shape, ValueId, Values};

use crate::values::one_of;

pub fn region(
    builder: &mut Builder,
    parameters: &[ElementType],
    body: impl FnOnce(&mut Builder, &[ValueId]) -> Vec<ValueId>,
) -> Region {
    let open = builder.open_region();
    let parameters: Values = parameters
        .iter()
        .map(|&element| builder.parameter(Shape::scalar(element).into()))
        .collect();
    let results = body(builder, &parameters);
    builder.close_region(open, parameters, results.into())
}

pub fn apply(builder: &mut Builder, kind: OpKind, operands: &[ValueId]) -> ValueId {
    builder.add(kind, operands, Vec::new(), &[]).unwrap()[0]
}

pub fn binary(builder: &mut Builder, op: BinaryOp, a: ValueId, b: ValueId) -> ValueId {
    apply(builder, OpKind::Binary(op), &[a, b])
}

pub fn compare(builder: &mut Builder, direction: Direction, a: ValueId, b: ValueId) -> ValueId {
    apply(builder, OpKind::Compare { direction, total_order: false }, &[a, b])
}

pub fn constant(builder: &mut Builder, element: ElementType, value: f64) -> ValueId {
    apply(builder, OpKind::Constant(Literal::from_f64(Shape::scalar(element), value)), &[])
}

pub fn combiner(builder: &mut Builder, element: ElementType, op: BinaryOp) -> Region {
    region(builder, &[element; 2], |builder, x| vec![binary(builder, op, x[0], x[1])])
}

/// An associative op that `element` has.
pub fn any_combiner(rng: &mut Rng, element: ElementType) -> BinaryOp {
    use BinaryOp::{Add, And, Max, Min, Multiply, Or, Xor};
    let ops = [Add, Add, Multiply, Min, Max, And, Or, Xor];
    one_of(rng, &ops[..if element.real_part().is_float() { 5 } else { 8 }])
}

/// Over `f32` values and `i32` tags, keeps the pair whose value is greater, or else the first.
pub fn arg_max(builder: &mut Builder) -> Region {
    use ElementType::{F32, S32};
    region(builder, &[F32, S32, F32, S32], |builder, x| {
        let stays = compare(builder, Direction::Ge, x[0], x[2]);
        (0..2).map(|at| apply(builder, OpKind::Select, &[stays, x[at], x[at + 2]])).collect()
    })
}

/// `total * factor + value` over `i32`, which shows the order of its calls.
pub fn horner(builder: &mut Builder, factor: ValueId) -> Region {
    region(builder, &[ElementType::S32; 2], |builder, x| {
        let scaled = binary(builder, BinaryOp::Multiply, x[0], factor);
        vec![binary(builder, BinaryOp::Add, scaled, x[1])]
    })
}
