//! Ops that work on each element alone.

use super::{Site, check_same_element, common_dims, common_shape, scalar};
use crate::ElementClass::{self, Complex, Float, Pred, Signed, Unsigned};
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{BinaryOp, SpecialOp, UnaryOp};
use crate::{Dims, ElementType, Shape, Type};

/// The element types that an op takes, and what to call them.
pub(super) struct Domain(&'static str, &'static [ElementClass]);

const ANYTHING: Domain = Domain("anything", &[Pred, Signed, Unsigned, Float, Complex]);
const BITS: Domain = Domain("booleans or integers", &[Pred, Signed, Unsigned]);
const SIGNED_NUMBERS: Domain = Domain("signed numbers", &[Signed, Float, Complex]);
pub(super) const INTEGERS: Domain = Domain("integers", &[Signed, Unsigned]);
pub(super) const FLOATS: Domain = Domain("floats", &[Float]);
pub(super) const INEXACT: Domain = Domain("floats or complex numbers", &[Float, Complex]);
pub(super) const REALS: Domain = Domain("integers or floats", &[Signed, Unsigned, Float]);
pub(super) const NUMBERS: Domain = Domain("numbers", &[Signed, Unsigned, Float, Complex]);

impl Domain {
    pub fn check(&self, shape: &Shape) -> Result<()> {
        ensure!(self.1.contains(&shape.element().class()), "expected {}, found {shape}", self.0);
        Ok(())
    }
}

pub(super) fn unary(op: UnaryOp, site: &Site<'_>) -> Result<Shape> {
    use UnaryOp::*;
    let [operand] = site.tensors()?;
    let domain = match op {
        Abs | Sign => SIGNED_NUMBERS,
        Negate => NUMBERS,
        Not => BITS,
        Clz | Popcnt => INTEGERS,
        Ceil | Floor | IsFinite | RoundAway | RoundEven => FLOATS,
        Cbrt | Cos | Exp | Exp2 | Expm1 | Imag | Log | Log1p | Log2 | Logistic | Real | Rsqrt
        | Sin | Sqrt | Tan | Tanh => INEXACT,
    };
    domain.check(operand)?;
    Ok(operand.with_element(match op {
        Abs | Imag | Real => operand.element().real_part(),
        IsFinite => ElementType::Pred,
        _ => operand.element(),
    }))
}

pub(super) fn binary(op: BinaryOp, site: &Site<'_>) -> Result<Shape> {
    use BinaryOp::*;
    let shape = common_shape(&site.tensors::<2>()?)?;
    let domain = match op {
        Add | Max | Min | Multiply => ANYTHING,
        Divide | Power | Subtract => NUMBERS,
        Remainder => REALS,
        Atan2 => INEXACT,
        And | Or | Xor => BITS,
        ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => INTEGERS,
        BinaryOp::Complex => return complex_of(&shape),
    };
    domain.check(&shape).map(|()| shape)
}

pub(super) fn complex_of(parts: &Shape) -> Result<Shape> {
    match parts.element() {
        ElementType::F32 => Ok(parts.with_element(ElementType::C64)),
        ElementType::F64 => Ok(parts.with_element(ElementType::C128)),
        _ => bail!("expected f32 or f64, found {parts}"),
    }
}

pub(super) fn special(op: SpecialOp, site: &Site<'_>) -> Result<Shape> {
    use SpecialOp::*;
    let shape = match op {
        MulHi | NextAfter | Polygamma | Zeta => common_shape(&site.tensors::<2>()?)?,
        _ => site.tensors::<1>()?[0].clone(),
    };
    let domain = match op {
        MulHi => INTEGERS,
        Square => NUMBERS,
        Acos | Acosh | Asin | Asinh | Atan | Atanh | Conj | Cosh | Sinh => INEXACT,
        BesselI1e | Digamma | Erf | ErfInv | Erfc | IsInf | IsNegInf | IsPosInf | Lgamma
        | NextAfter | Polygamma | Zeta => FLOATS,
    };
    domain.check(&shape)?;
    Ok(if matches!(op, IsInf | IsNegInf | IsPosInf) {
        shape.with_element(ElementType::Pred)
    } else {
        shape
    })
}

pub(super) fn compare(total_order: bool, site: &Site<'_>) -> Result<Shape> {
    let shape = common_shape(&site.tensors::<2>()?)?;
    if total_order {
        FLOATS.check(&shape)?;
    }
    Ok(shape.with_element(ElementType::Pred))
}

pub(super) fn select(site: &Site<'_>) -> Result<Shape> {
    let [predicate, on_true, on_false] = site.tensors()?;
    ensure!(
        predicate.element() == ElementType::Pred,
        "the predicate must be of i1, not {predicate}"
    );
    with_scalar_or_same(common_shape(&[on_true, on_false])?, predicate)
}

pub(super) fn clamp(site: &Site<'_>) -> Result<Shape> {
    let [min, operand, max] = site.tensors()?;
    check_same_element(operand, min)?;
    check_same_element(operand, max)?;
    with_scalar_or_same(with_scalar_or_same(operand.clone(), min)?, max)
}

fn with_scalar_or_same(shape: Shape, other: &Shape) -> Result<Shape> {
    Ok(if other.rank() == 0 { shape } else { shape.with_dims(&common_dims(&[&shape, other])?) })
}

pub(super) fn fma(site: &Site<'_>) -> Result<Shape> {
    let shape = common_shape(&site.tensors::<3>()?)?;
    FLOATS.check(&shape).map(|()| shape)
}

pub(super) fn bitcast_convert(site: &Site<'_>) -> Result<Shape> {
    let [operand] = site.tensors()?;
    let (from, to) = (operand.element(), site.stated_shape()?.element());
    ensure!(
        from.is_complex() == to.is_complex()
            && (from.bits() % to.bits() == 0 || to.bits() % from.bits() == 0),
        "the bits of {from} cannot be read as {to}"
    );
    let mut dims = Dims::from_slice(operand.dims());
    if from.bits() > to.bits() {
        dims.push((from.bits() / to.bits()) as usize);
    } else if from.bits() < to.bits() {
        let count = (to.bits() / from.bits()) as usize;
        ensure!(
            dims.pop().is_some_and(|last| super::sizes_agree(last, count)),
            "to be read as {to}, {operand} needs a last axis of size {count}"
        );
    }
    Ok(Shape::new(to, &dims))
}

pub(super) fn reduce_precision(exponent_bits: u32, site: &Site<'_>) -> Result<Shape> {
    let [operand] = site.tensors()?;
    ensure!(exponent_bits >= 1, "there must be at least one exponent bit");
    FLOATS.check(operand).map(|()| operand.clone())
}

pub(super) fn map(site: &Site<'_>) -> Result<Shape> {
    let inputs = site.all_tensors()?;
    let Some(Type::Tensor(result)) = site.types_of(&site.regions[0].results).next() else {
        bail!("the body must return a scalar");
    };
    let parameters: Vec<_> = inputs.iter().map(|input| scalar(input.element())).collect();
    site.check_region(0, "body", &parameters, &[scalar(result.element())])?;
    Ok(result.with_dims(&common_dims(&inputs)?))
}
