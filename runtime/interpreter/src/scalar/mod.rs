//! What elementwise ops do to one element.

mod complex;
mod integer;
mod number;
mod real;
mod special;

use std::cmp::Ordering;

use ferrule_ir::ElementType;
use ferrule_ir::numeric::{FloatFormat, Specials};
use ferrule_ir::op::{BinaryOp, Direction, SpecialOp, UnaryOp};

pub use number::{Bits, Complex, Number};
pub use real::reduce_precision;
pub use special::erf_inv;

pub fn convert(from: ElementType, to: ElementType, bits: Bits) -> Bits {
    if from == to { bits } else { Number::decode(from, bits).encode(to) }
}

pub fn unary(op: UnaryOp, element: ElementType, x: Number) -> Number {
    match x {
        Number::Integer(x) => Number::Integer(integer::unary(op, element, x)),
        Number::Real(x) => Number::Real(real::unary(op, x)),
        Number::Complex(z) => Number::Complex(complex::unary(op, z)),
    }
}

/// `element` gives integers their width.
pub fn binary(op: BinaryOp, element: ElementType, a: Number, b: Number) -> Number {
    match (op, a.promoted_like(b), b.promoted_like(a)) {
        (BinaryOp::Max, ..) => a.max(b),
        (BinaryOp::Min, ..) => a.min(b),
        (BinaryOp::Complex, ..) => Number::Complex(Complex::new(a.real(), b.real())),
        (_, Number::Integer(a), Number::Integer(b)) => {
            Number::Integer(integer::binary(op, element, a, b))
        }
        (_, Number::Real(a), Number::Real(b)) => Number::Real(real::binary(op, a, b)),
        _ => Number::Complex(complex::binary(op, a.complex(), b.complex())),
    }
}

/// A function of one operand ignores `b`.
pub fn special(op: SpecialOp, element: ElementType, a: Bits, b: Bits) -> Number {
    match (op, Number::decode(element, a), Number::decode(element, b)) {
        (SpecialOp::Square, x, _) => binary(BinaryOp::Multiply, element, x, x),
        (SpecialOp::Conj, x, _) => x.conj(),
        (SpecialOp::MulHi, a, b) => {
            // The product of two 64-bit integers fits in 128 bits, if not always in an `i128`.
            Number::Integer(a.integer().wrapping_mul(b.integer()) >> element.bits())
        }
        (SpecialOp::NextAfter, _, toward) => {
            Number::Real(real::next_after(element, a as u64, toward.real()))
        }
        (_, Number::Complex(z), _) => Number::Complex(complex::special(op, z)),
        (_, a, b) => Number::Real(special::real(op, a.real(), b.real())),
    }
}

pub fn fma(element: ElementType, a: Number, b: Number, c: Number) -> Number {
    match (a, b, c) {
        (Number::Real(a), Number::Real(b), Number::Real(c)) => Number::Real(match element {
            ElementType::F64 => libm::fma(a, b, c),
            _ => libm::fmaf(a as f32, b as f32, c as f32).into(),
        }),
        _ => binary(BinaryOp::Add, element, binary(BinaryOp::Multiply, element, a, b), c),
    }
}

pub fn compare(
    direction: Direction,
    total_order: bool,
    element: ElementType,
    a: Bits,
    b: Bits,
) -> bool {
    let order = match FloatFormat::of(element) {
        Some(format) if total_order => {
            Some(total_rank(format, a as u64).cmp(&total_rank(format, b as u64)))
        }
        _ => Number::decode(element, a).compare(Number::decode(element, b)),
    };
    match direction {
        Direction::Eq => order == Some(Ordering::Equal),
        Direction::Ne => order != Some(Ordering::Equal),
        Direction::Lt => order.is_some_and(Ordering::is_lt),
        Direction::Le => order.is_some_and(Ordering::is_le),
        Direction::Gt => order.is_some_and(Ordering::is_gt),
        Direction::Ge => order.is_some_and(Ordering::is_ge),
    }
}

/// A float's place in the order -NaN, -infinity, ..., -0, +0, ..., infinity, NaN.
fn total_rank(format: FloatFormat, bits: u64) -> i64 {
    let magnitude = (bits & format.magnitude_mask()) as i64;
    match format.specials {
        Specials::NanNegativeZero if bits == format.nan() => i64::MIN,
        _ if bits & format.sign_mask() != 0 => -1 - magnitude,
        _ => magnitude,
    }
}
