//! Between the bits that memory holds and the values that steps compute with.

use ferrule_ir::numeric::{FloatFormat, Specials};
use ferrule_ir::{ElementClass, ElementType};

use super::{Cast, Lane, Term};

const F32_EXPONENT: i64 = 0x7f80_0000;

/// The value that `raw` stores.
pub fn decode(element: ElementType, raw: Term<'_>) -> Term<'_> {
    if element == ElementType::Pred {
        return raw.ne(0);
    }
    if element.bits() >= 32 {
        return raw;
    }
    let raw = if element.bits() < 8 { low_bits(element, raw) } else { raw };
    let value = match (element, FloatFormat::of(element)) {
        (ElementType::BF16, _) => (raw << 16).as_float(),
        (ElementType::F16, _) => raw.cast(Cast::FromHalf, Lane::F32),
        (_, Some(format)) => decode_small_float(format, raw),
        _ if element.class() == ElementClass::Signed => sign_extend(element, raw),
        _ => raw,
    };
    value.stored_as(element, raw)
}

/// What stores `value`, zero-extended. An `F32` is rounded if the type cannot hold it.
pub fn encode(element: ElementType, value: Term<'_>) -> Term<'_> {
    if element == ElementType::Pred {
        return value.select(value.constant(Lane::I32, 1), 0);
    }
    if element.bits() >= 32 {
        return value;
    }
    value.stored(element).unwrap_or_else(|| match (element, FloatFormat::of(element)) {
        (ElementType::BF16, _) => round_upper_half(value) >> 16,
        (ElementType::F16, _) => value.cast(Cast::ToHalf, Lane::I32),
        (_, Some(format)) => encode_small_float(format, value),
        (_, None) => low_bits(element, value),
    })
}

/// The value of type `element` that a result becomes: an integer wraps, and a float rounds.
pub fn narrow(element: ElementType, value: Term<'_>) -> Term<'_> {
    match element.class() {
        _ if element.bits() >= 32 || value.stored(element).is_some() => value,
        ElementClass::Signed => {
            sign_extend(element, value).stored_as(element, low_bits(element, value))
        }
        ElementClass::Unsigned => decode(element, low_bits(element, value)),
        _ if element == ElementType::BF16 => keep_upper_half(round_upper_half(value)),
        ElementClass::Float => decode(element, encode(element, value)),
        ElementClass::Pred | ElementClass::Complex => value,
    }
}

/// As [`narrow`], for the result of plain arithmetic on values of type `element`. If that is a
/// NaN, it is an operand or the machine's default: its lower half is zero, and cannot carry.
pub fn narrow_arithmetic(element: ElementType, value: Term<'_>) -> Term<'_> {
    match element {
        ElementType::BF16 => keep_upper_half(add_rounding_bias(value.bits(), 16)),
        _ => narrow(element, value),
    }
}

/// As [`narrow`], for a value that the type holds exactly, but for its sign or a NaN's payload.
pub fn narrow_exact(element: ElementType, value: Term<'_>) -> Term<'_> {
    match FloatFormat::of(element) {
        _ if element == ElementType::BF16 => keep_upper_half(value.bits()),
        Some(format) if format.specials != Specials::Ieee => narrow(element, value),
        _ => value,
    }
}

/// An integer's own bits, with zeros above them.
pub fn low_bits(element: ElementType, value: Term<'_>) -> Term<'_> {
    value & (u64::MAX >> (64 - element.bits())) as i64
}

/// An integer's own bits, with copies of the highest above them.
pub fn sign_extend(element: ElementType, value: Term<'_>) -> Term<'_> {
    let spare = i64::from(value.lane().bits() - element.bits());
    (value << spare).shift_in_sign(spare)
}

/// `bits` plus what rounds it to the nearest, ties to even, once its lowest `dropped` are cleared.
pub fn add_rounding_bias(bits: Term<'_>, dropped: u32) -> Term<'_> {
    bits + ((1 << (dropped - 1)) - 1) + ((bits >> i64::from(dropped)) & 1)
}

/// `Cast::FromHalf` or `Cast::ToHalf` in plain steps, for machines with no instruction for them.
pub fn half_cast(op: Cast, x: Term<'_>) -> Term<'_> {
    let format = FloatFormat::of(ElementType::F16).expect("f16 is a float");
    match op {
        Cast::FromHalf => decode_small_float(format, x & 0xffff),
        _ => encode_small_float(format, x),
    }
}

/// Bits whose upper half is the nearest bf16.
fn round_upper_half(value: Term<'_>) -> Term<'_> {
    add_rounding_bias(value.bits(), 16).unless(value.is_nan(), value.bits() | 0x0040_0000)
}

fn keep_upper_half(bits: Term<'_>) -> Term<'_> {
    (bits & !0xffff).as_float().stored_as(ElementType::BF16, bits >> 16)
}

fn decode_small_float(format: FloatFormat, raw: Term<'_>) -> Term<'_> {
    let magnitude = raw & format.magnitude_mask() as i64;
    let aligned = magnitude << i64::from(23 - format.mantissa_bits);
    let beyond = magnitude.gt(format.max_finite() as i64);
    if format.specials == Specials::ExponentOnly {
        return aligned.unless(raw.eq(0), 1 << 22).as_float().unless(beyond, f64::NAN);
    }
    // A subnormal number is the same bits with the least normal exponent, less the implicit one.
    let normal = aligned + (i64::from(127 - format.bias) << 23);
    let subnormal = (normal + (1 << 23)).as_float() - libm::ldexp(1.0, 1 - format.bias);
    let finite = normal.unless(magnitude.lt(1 << format.mantissa_bits), subnormal.bits());
    let unsigned = match format.specials {
        Specials::Ieee | Specials::NanAllOnes => finite.unless(beyond, aligned | F32_EXPONENT),
        Specials::NanNegativeZero => finite.unless(raw.eq(format.nan() as i64), 0x7fc0_0000),
        _ => finite,
    };
    (unsigned | ((raw ^ magnitude) << sign_distance(format))).as_float()
}

fn encode_small_float(format: FloatFormat, value: Term<'_>) -> Term<'_> {
    let (nan, greatest) = (format.nan() as i64, format.max_finite() as i64);
    if format.specials == Specials::ExponentOnly {
        // Ties go up. The least value, 2^-127, is subnormal in an f32, so its tie lies elsewhere.
        let nearest = ((value.bits() + (1 << 22)) >> 23).unless(value.bits().lt(3 << 21), 0);
        return value.gt(0.0).select(nearest, nan);
    }
    let dropped = 23 - format.mantissa_bits;
    let normal = (add_rounding_bias(value.abs().bits(), dropped) >> i64::from(dropped))
        - (i64::from(127 - format.bias) << format.mantissa_bits);
    // Adding a number whose last place is the least subnormal makes the machine do the rounding.
    let least_normal = libm::ldexp(1.0, 1 - format.bias);
    let magic = value.splat(libm::ldexp(least_normal, dropped as i32));
    let subnormal = (value.abs() + magic).bits() - magic.bits();
    let magnitude = normal.unless(value.abs().lt(least_normal), subnormal);
    let beyond = magnitude.gt(greatest);
    let sign = (value.bits() >> sign_distance(format)) & format.sign_mask() as i64;
    match format.specials {
        Specials::Ieee => magnitude.unless(beyond, greatest + 1).unless(value.is_nan(), nan) | sign,
        Specials::NanAllOnes => magnitude.unless(beyond, nan) | sign,
        Specials::NanNegativeZero => {
            (magnitude | sign).unless(magnitude.eq(0), 0).unless(beyond, nan)
        }
        _ => magnitude.unless(beyond, greatest).unless(value.is_nan(), nan) ^ sign,
    }
}

/// How far a format's sign bit is below that of an f32.
fn sign_distance(format: FloatFormat) -> i64 {
    i64::from(31 - format.exponent_bits - format.mantissa_bits)
}
