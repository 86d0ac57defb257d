//! The functions that work on bits.

use ferrule_core::Result;
use ferrule_ir::op::BinaryOp;
use ferrule_ir::{ElementClass, ElementType, Literal};

use super::Expr;
use crate::expand::bitcast::unsigned_like;

pub fn next_after<'a>(x: Expr<'a>, toward: Expr<'a>) -> Result<Expr<'a>> {
    // Within one sign, bits count the steps from zero.
    let bits = x.bitcast(unsigned_like(x.element())?);
    let smallest = x.emitter.constant(Literal::from_bits(x.shape(), [1]));
    let [wide, target, step] = [x, toward, smallest].map(Expr::widened);
    let outward = target.gt(wide).eq(wide.gt(0.0));
    let mut next = (bits - 1.0).unless(outward, bits + 1.0).bitcast(x.element()).widened();
    if x.element().bits() <= 8 {
        // The bits of -0 may mean NaN.
        next = next.unless(wide.eq(-step) & target.gt(wide), -0.0);
    }
    let next = next
        .unless(wide.eq(0.0), step.signed_like(target))
        .unless(wide.eq(target), target)
        .unless(wide.ne(wide) | target.ne(target), f64::NAN);
    Ok(next.convert(x.element()))
}

/// The high half of a product of twice the width.
pub fn multiply_high<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let element = a.element();
    let (wide, shift) = match element.class() {
        ElementClass::Signed => (ElementType::S64, BinaryOp::ShiftRightArithmetic),
        _ => (ElementType::U64, BinaryOp::ShiftRightLogical),
    };
    if element.bits() < 64 {
        let product = a.convert(wide) * b.convert(wide);
        return product.binary(shift, f64::from(element.bits())).convert(element);
    }
    let (high, low) = (|x: Expr<'a>| x.binary(shift, 32.0), |x: Expr<'a>| x & f64::from(u32::MAX));
    let carry = (low(a) * low(b)).binary(BinaryOp::ShiftRightLogical, 32.0);
    let first = high(a) * low(b) + carry;
    let second = low(a) * high(b) + low(first);
    high(a) * high(b) + high(first) + high(second)
}
