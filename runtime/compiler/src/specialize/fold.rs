//! Computes the small integer tensors that sizes are made of.

use ferrule_ir::limits::MAX_RANK;
use ferrule_ir::op::{BinaryOp, Direction, UnaryOp};
use ferrule_ir::{Diagnostic, ElementType, Literal, OpKind, Shape};

use super::resolve::shape;
use super::{Fact, Result};

/// The largest operand that holds sizes is a window's padding.
const MOST_ELEMENTS: usize = 2 * MAX_RANK;

/// The value of a checked op's only result, if it could be a size and its operands are known.
pub(super) fn fold(kind: &OpKind, operands: &[Fact], result: &Shape) -> Result<Option<Literal>> {
    let element = result.element();
    if result.element_count() > MOST_ELEMENTS
        || !(element.is_integer() || element == ElementType::Pred)
    {
        return Ok(None);
    }
    if let OpKind::GetDimensionSize { axis } = *kind {
        let size = shape(&operands[0]).dims()[axis];
        let size = i32::try_from(size)
            .map_err(|_| Diagnostic::too_large(format!("{size} does not fit in i32")))?;
        return Ok(Some(Literal::from_integer(result.clone(), size.into())));
    }
    let literals: Option<Vec<_>> =
        operands.iter().map(|operand| operand.literal.as_ref()).collect();
    let values = literals.and_then(|literals| {
        (0..result.element_count())
            .map(|position| element_at(kind, &literals, result, position))
            .collect::<Option<Vec<_>>>()
    });
    // With no element to compute, nothing has shown that the op is free of effects.
    let is_pure = result.element_count() > 0 || matches!(kind, OpKind::Constant(_));
    Ok(values.filter(|_| is_pure).map(|values| Literal::from_integers(result.clone(), &values)))
}

/// One element of a result, before it is wrapped to its type.
fn element_at(
    kind: &OpKind,
    operands: &[&Literal],
    result: &Shape,
    position: usize,
) -> Option<i128> {
    // A scalar is a splat, so this also serves the scalar operands of select and clamp.
    let operand = |number: usize| operands[number].integer_at(position);
    let strides = result.strides();
    let coordinate = |axis: usize| position / strides[axis] % result.dims()[axis];
    let read = |source: &Literal, coordinate: &dyn Fn(usize) -> usize| {
        let strides = source.shape().strides().into_iter().enumerate();
        source.integer_at(strides.map(|(axis, stride)| coordinate(axis) * stride).sum())
    };
    Some(match kind {
        OpKind::Constant(literal) => literal.integer_at(position),
        OpKind::Iota { axis } => coordinate(*axis) as i128,
        OpKind::Convert | OpKind::Reshape => operand(0),
        OpKind::Unary(UnaryOp::Abs) => operand(0).abs(),
        OpKind::Unary(UnaryOp::Negate) => -operand(0),
        OpKind::Unary(UnaryOp::Sign) => operand(0).signum(),
        OpKind::Unary(UnaryOp::Not) if result.element() == ElementType::Pred => 1 - operand(0),
        OpKind::Unary(UnaryOp::Not) => !operand(0),
        OpKind::Binary(op) => binary(*op, operand(0), operand(1))?,
        OpKind::Compare { direction, .. } => compare(*direction, operand(0), operand(1)).into(),
        OpKind::Select => operand(if operand(0) != 0 { 1 } else { 2 }),
        OpKind::Clamp => operand(1).max(operand(0)).min(operand(2)),
        OpKind::BroadcastInDim { axes } => {
            read(operands[0], &|axis| coordinate(axes[axis]) % operands[0].shape().dims()[axis])
        }
        OpKind::Slice(ranges) => {
            read(operands[0], &|axis| ranges[axis].start + coordinate(axis) * ranges[axis].stride)
        }
        OpKind::Concatenate { axis: joined } => {
            let mut offset = coordinate(*joined);
            let source = operands.iter().find(|source| {
                let beyond = offset.checked_sub(source.shape().dims()[*joined]);
                offset = beyond.unwrap_or(offset);
                beyond.is_none()
            })?;
            read(source, &|axis| if axis == *joined { offset } else { coordinate(axis) })
        }
        _ => return None,
    })
}

fn binary(op: BinaryOp, a: i128, b: i128) -> Option<i128> {
    Some(match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::Divide => a.checked_div(b).unwrap_or(-1),
        BinaryOp::Remainder => a.checked_rem(b).unwrap_or(a),
        BinaryOp::Power => a.wrapping_pow(b.try_into().ok()?),
        BinaryOp::Max => a.max(b),
        BinaryOp::Min => a.min(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        _ => return None,
    })
}

fn compare(direction: Direction, a: i128, b: i128) -> bool {
    match direction {
        Direction::Eq => a == b,
        Direction::Ne => a != b,
        Direction::Lt => a < b,
        Direction::Le => a <= b,
        Direction::Gt => a > b,
        Direction::Ge => a >= b,
    }
}
