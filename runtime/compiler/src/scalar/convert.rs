//! Changes of type and of precision, for real elements.

use ferrule_ir::numeric::{FloatFormat, integer_range};
use ferrule_ir::{ElementClass, ElementType};

use super::storage::{add_rounding_bias, decode, encode, narrow};
use super::{Binary, Cast, Lane, Term, storage_lane, value_lane};

/// StableHLO's `convert`, which rounds once.
pub fn convert(x: Term<'_>, from: ElementType, to: ElementType) -> Term<'_> {
    if from == to {
        return x;
    }
    let lane = value_lane(to);
    // Narrow unsigned integers also fit the signed conversions, which machines do faster.
    let reading = |element| match element {
        ElementType::U32 | ElementType::U64 => Cast::Unsigned,
        _ => Cast::Signed,
    };
    match (from.class(), to.class()) {
        (ElementClass::Pred, _) => {
            let number = |bit| convert(x.constant(Lane::I32, bit), ElementType::S32, to);
            super::real::select(to, x, number(1), number(0))
        }
        (_, ElementClass::Pred) => x.ne(x.constant(x.lane(), 0)),
        (ElementClass::Float, ElementClass::Signed | ElementClass::Unsigned) if to.bits() < 32 => {
            let (least, greatest) = integer_range(to).into_inner();
            let whole = x.cast(Cast::Signed, lane);
            whole.binary(Binary::Max, least as i64).binary(Binary::Min, greatest as i64)
        }
        (ElementClass::Float, ElementClass::Signed | ElementClass::Unsigned) => {
            x.cast(reading(to), lane)
        }
        (_, ElementClass::Float) if to.bits() < 32 && from.bits() > 16 && x.lane() != Lane::F32 => {
            let sticky = if x.lane() == Lane::I64 { round_to_odd_53(x, from) } else { x };
            narrow(to, round_to_odd_f32(sticky.cast(reading(from), Lane::F64)))
        }
        _ => narrow(to, x.cast(reading(from), lane)),
    }
}

/// An integer that an f64 holds, and that any narrow float rounds as it would round `x`.
fn round_to_odd_53(x: Term<'_>, element: ElementType) -> Term<'_> {
    let magnitude = if element == ElementType::S64 { x.abs() } else { x };
    let fits = (magnitude >> 53).eq(0);
    fits.select(x, (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff)
}

/// An f32 that any narrow float rounds as it would round the f64 `x`.
fn round_to_odd_f32(x: Term<'_>) -> Term<'_> {
    let nearest = x.cast(Cast::Signed, Lane::F32);
    let back = nearest.cast(Cast::Signed, Lane::F64);
    let toward_zero = nearest.bits().unless(back.abs().gt(x.abs()), nearest.bits() - 1);
    nearest.unless(back.ne(x), (toward_zero | 1).as_float())
}

/// The same bits as another type of the same width.
pub fn bitcast(x: Term<'_>, from: ElementType, to: ElementType) -> Term<'_> {
    decode(to, encode(from, x).cast(Cast::Bits, storage_lane(to)))
}

/// StableHLO's `reduce_precision`: what is too small for the exponent becomes zero.
pub fn reduce_precision(
    x: Term<'_>,
    element: ElementType,
    exponent_bits: u32,
    mantissa_bits: u32,
) -> Term<'_> {
    // The small floats are reduced as the f32 that holds them.
    let layout = if element.bits() < 16 { ElementType::F32 } else { element };
    let format = FloatFormat::of(layout).expect("the verifier checked that this is a float");
    let mut reduced = x;
    if mantissa_bits < format.mantissa_bits {
        let dropped = format.mantissa_bits - mantissa_bits;
        let bits = add_rounding_bias(encode(layout, x).bits(), dropped) & (-1 << dropped);
        reduced = decode(layout, bits.cast(Cast::Bits, storage_lane(layout)));
    }
    if exponent_bits < format.exponent_bits {
        let bias = (1 << exponent_bits.saturating_sub(1)) - 1;
        let magnitude = reduced.abs();
        reduced = magnitude
            .unless(!magnitude.lt(libm::ldexp(2.0, bias)), f64::INFINITY)
            .unless(magnitude.lt(libm::ldexp(2.0, -bias)), 0.0)
            .copysign(x);
    }
    narrow(element, reduced.unless(x.is_nan(), x))
}
