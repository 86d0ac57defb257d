//! Ops whose every element depends on the operands' elements at the same place.

use ferrule_core::Result;
use ferrule_ir::OpKind;
use smallvec::smallvec;

use super::{Arrays, Context, Regions, Scalars};
use crate::array::Array;
use crate::scalar::{self, Bits, Number};

pub fn apply(kind: &OpKind, op: &Context<'_>) -> Result<Array> {
    let (from, to) = (op.operands[0].element(), op.results[0].element());
    // Narrow floats are computed in `f32`.
    let round = |result: Number| match result {
        Number::Real(x) if to.bits() < 32 => Number::Real(f64::from(x as f32)).encode(to),
        _ => result.encode(to),
    };
    op.build(|position, _| {
        let bits = |operand: usize| op.operands[operand].get(position);
        let number = |operand: usize| op.operands[operand].number(position);
        match *kind {
            OpKind::Unary(unary) => round(scalar::unary(unary, from, number(0))),
            OpKind::Binary(binary) => round(scalar::binary(binary, from, number(0), number(1))),
            OpKind::Special(special) => {
                round(scalar::special(special, from, bits(0), bits(op.operands.len() - 1)))
            }
            OpKind::Compare { direction, total_order } => {
                scalar::compare(direction, total_order, from, bits(0), bits(1)).into()
            }
            OpKind::Select => bits(if bits(0) != 0 { 1 } else { 2 }),
            OpKind::Clamp => number(1).max(number(0)).min(number(2)).encode(to),
            OpKind::Fma => scalar::fma(from, number(0), number(1), number(2)).encode(to),
            OpKind::Convert => scalar::convert(from, to, bits(0)),
            OpKind::ReducePrecision { exponent_bits, mantissa_bits } => {
                let value = number(0).real();
                Number::Real(scalar::reduce_precision(from, value, exponent_bits, mantissa_bits))
                    .encode(to)
            }
            _ => unreachable!("{kind:?} is not elementwise"),
        }
    })
}

pub fn map(op: &Context<'_>, regions: &mut dyn Regions) -> Result<Arrays> {
    let result = Array::build(op.results[0], op.cancel, |position, _| {
        let arguments: Scalars = op.operands.iter().map(|operand| operand.get(position)).collect();
        Ok(regions.apply(0, &arguments)?[0])
    });
    Ok(smallvec![result?])
}

/// Of the narrow elements that make up a wide one, the first has the lowest bits.
pub fn bitcast(op: &Context<'_>) -> Result<Array> {
    let operand = op.operands[0];
    let (from, to) = (operand.element().bits() as usize, op.results[0].element().bits() as usize);
    if from <= to {
        let parts = to / from;
        return op.build(|position, _| {
            (0..parts).map(|part| operand.get(position * parts + part) << (part * from)).sum()
        });
    }
    let (parts, mask): (usize, Bits) = (from / to, (1 << to) - 1);
    op.build(|position, _| operand.get(position / parts) >> (position % parts * to) & mask)
}
