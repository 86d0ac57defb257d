//! `bitcast_convert` between sizes, as shifts. The first narrow element has the lowest bits.

use ferrule_core::{Error, Result};
use ferrule_ir::op::BinaryOp;
use ferrule_ir::{Dims, ElementClass, ElementType, OpKind, Shape};

use super::emitter::Expr;

pub fn expand<'a>(x: Expr<'a>, result: &Shape) -> Result<Expr<'a>> {
    let (from, to) = (x.element(), result.element());
    if from.bits() == to.bits() {
        return Ok(x.bitcast(to));
    } else if from.is_complex() || to.is_complex() {
        return through_parts(x, result);
    }
    let (from_bits, to_bits) = (unsigned_like(from)?, unsigned_like(to)?);
    let x = x.bitcast(from_bits);
    let bits = if from.bits() > to.bits() {
        let copies = x.broadcast(result.dims(), &(0..x.shape().rank()).collect::<Dims>());
        let part = x.emitter.simple(OpKind::Iota { axis: result.rank() - 1 }, &[], copies.shape());
        let shifted = copies.binary(BinaryOp::ShiftRightLogical, part * f64::from(to.bits()));
        if to == ElementType::Pred { shifted & 1.0 } else { shifted }.convert(to_bits)
    } else {
        let part = |n: u32| x.column(n as usize).convert(to_bits);
        (1..to.bits() / from.bits()).fold(part(0), |low, n| {
            low | part(n).binary(BinaryOp::ShiftLeft, f64::from(n * from.bits()))
        })
    };
    Ok(bits.bitcast(to))
}

/// Between `complex<f32>` and `complex<f64>`, each of whose parts holds one of the former.
fn through_parts<'a>(x: Expr<'a>, result: &Shape) -> Result<Expr<'a>> {
    match (x.element(), result.element()) {
        (ElementType::C128, ElementType::C64) => {
            let axis = result.rank() - 1;
            let column = [&result.dims()[..axis], &[1]].concat();
            let [first, second] = x.parts().map(|part| {
                let halves = expand(part, &result.with_element(ElementType::F32))?;
                Result::<_>::Ok(
                    halves.column(0).with_imaginary(halves.column(1)).reshape(&column).id,
                )
            });
            Ok(x.emitter.simple(OpKind::Concatenate { axis }, &[first?, second?], result.clone()))
        }
        (ElementType::C64, ElementType::C128) => {
            let [low, high] =
                x.parts().map(|part| part.bitcast(ElementType::U32).convert(ElementType::U64));
            let parts = (low | high.binary(BinaryOp::ShiftLeft, 32.0)).bitcast(ElementType::F64);
            Ok(parts.column(0).with_imaginary(parts.column(1)))
        }
        (from, to) => Err(Error::unimplemented(format!("bitcast_convert from {from} to {to}"))),
    }
}

/// The unsigned integer, or the predicate, with as many bits as `element`.
pub fn unsigned_like(element: ElementType) -> Result<ElementType> {
    let unsigned =
        |other: &ElementType| matches!(other.class(), ElementClass::Unsigned | ElementClass::Pred);
    let found = ElementType::ALL
        .iter()
        .copied()
        .filter(unsigned)
        .find(|other| other.bits() == element.bits());
    found.ok_or_else(|| Error::unimplemented(format!("arithmetic on the bits of {element}")))
}
