//! Ops on integers and predicates. Results are wrapped when they are stored.

use ferrule_ir::ElementType;
use ferrule_ir::op::{BinaryOp, UnaryOp};

pub fn unary(op: UnaryOp, element: ElementType, x: i128) -> i128 {
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::Negate => -x,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Not if element == ElementType::Pred => 1 - x,
        UnaryOp::Not => !x,
        UnaryOp::Popcnt => unsigned(element, x).count_ones().into(),
        UnaryOp::Clz => (unsigned(element, x).leading_zeros() + element.bits() - 128).into(),
        _ => unreachable!("{op:?} does not take integers"),
    }
}

pub fn binary(op: BinaryOp, element: ElementType, a: i128, b: i128) -> i128 {
    let count = || unsigned(element, b).min(element.bits().into());
    match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Subtract => a.wrapping_sub(b),
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::Divide => a.checked_div(b).unwrap_or(-1),
        BinaryOp::Remainder => a.checked_rem(b).unwrap_or(a),
        BinaryOp::Power => power(a, b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::ShiftLeft => a << count(),
        BinaryOp::ShiftRightLogical => unsigned(element, a) >> count(),
        BinaryOp::ShiftRightArithmetic => signed(element, a) >> count(),
        _ => unreachable!("{op:?} does not take integers"),
    }
}

/// The same bits, read without a sign.
fn unsigned(element: ElementType, x: i128) -> i128 {
    x & ((1 << element.bits()) - 1)
}

/// The same bits, read with a sign.
fn signed(element: ElementType, x: i128) -> i128 {
    let spare = 128 - element.bits();
    x << spare >> spare
}

/// A negative power is 0 unless the base is 1 or -1.
fn power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    (0..=64).rev().fold(1, |power: i128, bit| {
        let factor = if exponent.abs() >> bit & 1 == 1 { base } else { 1 };
        power.wrapping_mul(power).wrapping_mul(factor)
    })
}
