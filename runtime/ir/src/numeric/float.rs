//! The layouts of floating-point types, and conversion to and from `f64`.

use crate::ElementType;

/// How a format spends bit patterns on what is not a finite number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Specials {
    /// The top exponent holds infinities and NaNs. Overflow gives infinity.
    Ieee,
    /// No infinity: the two patterns with all other bits set are NaN. Overflow gives NaN.
    NanAllOnes,
    /// No infinity and no -0, whose pattern is the only NaN. Overflow gives NaN.
    NanNegativeZero,
    /// Every pattern is finite. Overflow saturates, and NaN becomes a zero of the opposite sign.
    None,
    /// Powers of two, with no sign bit and no zero. All ones is NaN, which is also what overflow,
    /// zero and negative numbers give.
    ExponentOnly,
}

/// The layout of a floating-point type: a sign, then the exponent, then the mantissa.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatFormat {
    /// The width of the exponent field.
    pub exponent_bits: u32,
    /// The width of the mantissa field, without the implicit leading one.
    pub mantissa_bits: u32,
    /// The exponent field of 1.0.
    pub bias: i32,
    /// How infinities, NaN and -0 are encoded.
    pub specials: Specials,
}

impl FloatFormat {
    /// The format of a real floating-point type.
    #[inline]
    pub const fn of(element: ElementType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, specials) = match element {
            ElementType::F4E2M1FN => (2, 1, 1, Specials::None),
            ElementType::F6E2M3FN => (2, 3, 1, Specials::None),
            ElementType::F6E3M2FN => (3, 2, 3, Specials::None),
            ElementType::F8E3M4 => (3, 4, 3, Specials::Ieee),
            ElementType::F8E4M3 => (4, 3, 7, Specials::Ieee),
            ElementType::F8E4M3B11FNUZ => (4, 3, 11, Specials::NanNegativeZero),
            ElementType::F8E4M3FN => (4, 3, 7, Specials::NanAllOnes),
            ElementType::F8E4M3FNUZ => (4, 3, 8, Specials::NanNegativeZero),
            ElementType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            ElementType::F8E5M2FNUZ => (5, 2, 16, Specials::NanNegativeZero),
            ElementType::F8E8M0FNU => (8, 0, 127, Specials::ExponentOnly),
            ElementType::BF16 => (8, 7, 127, Specials::Ieee),
            ElementType::F16 => (5, 10, 15, Specials::Ieee),
            ElementType::F32 => (8, 23, 127, Specials::Ieee),
            ElementType::F64 => (11, 52, 1023, Specials::Ieee),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, specials })
    }

    /// The sign bit, or 0 if there is none.
    #[inline]
    pub const fn sign_mask(self) -> u64 {
        match self.specials {
            Specials::ExponentOnly => 0,
            _ => self.magnitude_mask() + 1,
        }
    }

    /// The exponent and mantissa fields.
    #[inline]
    pub const fn magnitude_mask(self) -> u64 {
        (1 << (self.exponent_bits + self.mantissa_bits)) - 1
    }

    /// The bits of the largest finite number.
    #[inline]
    pub const fn max_finite(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.magnitude_mask() - (1 << self.mantissa_bits),
            Specials::NanAllOnes | Specials::ExponentOnly => self.magnitude_mask() - 1,
            Specials::NanNegativeZero | Specials::None => self.magnitude_mask(),
        }
    }

    /// The bits that a positive NaN is converted to.
    pub const fn nan(self) -> u64 {
        match self.specials {
            Specials::Ieee => (self.max_finite() + 1) | (1 << (self.mantissa_bits - 1)),
            Specials::NanAllOnes | Specials::ExponentOnly => self.magnitude_mask(),
            Specials::NanNegativeZero | Specials::None => self.sign_mask(),
        }
    }

    /// The exact value. Bits above the format's width are ignored, and a NaN keeps its sign.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self.mantissa_bits {
            52 => return f64::from_bits(bits),
            23 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let (negative, magnitude) = (bits & self.sign_mask() != 0, bits & self.magnitude_mask());
        let exponent = (magnitude >> self.mantissa_bits) as i32;
        let mantissa = magnitude & ((1 << self.mantissa_bits) - 1);
        let unit = |exponent: i32| power_of_two(exponent - self.bias - self.mantissa_bits as i32);
        let value = match self.specials {
            Specials::Ieee if magnitude == self.max_finite() + 1 => f64::INFINITY,
            Specials::NanNegativeZero if negative && magnitude == 0 => f64::NAN,
            _ if magnitude > self.max_finite() => f64::NAN,
            Specials::ExponentOnly => unit(exponent),
            _ if exponent == 0 => mantissa as f64 * unit(1),
            _ => (mantissa | 1 << self.mantissa_bits) as f64 * unit(exponent),
        };
        value.copysign(if negative { -1.0 } else { 1.0 })
    }

    /// The nearest value, ties to even. See [`Specials`] for overflow and NaN.
    #[inline]
    pub fn encode(self, value: f64) -> u64 {
        match self.mantissa_bits {
            52 => return value.to_bits(),
            23 => return (value as f32).to_bits().into(),
            0 => return self.encode_power_of_two(value),
            _ => {}
        }
        let sign = if value.is_sign_negative() { self.sign_mask() } else { 0 };
        if value.is_nan() {
            return if self.specials == Specials::None {
                self.nan() ^ sign
            } else {
                self.nan() | sign
            };
        }
        // Subnormal numbers share the spacing of the lowest binade. The implicit one, and a
        // mantissa that rounds up to the next binade, carry into the exponent field.
        let binade = (binary_exponent(value) + self.bias).clamp(1, 1 << self.exponent_bits);
        let scale = power_of_two(self.bias + self.mantissa_bits as i32 - binade);
        let units = (value.abs() * scale).round_ties_even() as u64;
        let magnitude = units.saturating_add((binade as u64 - 1) << self.mantissa_bits);
        match self.specials {
            Specials::NanNegativeZero if magnitude == 0 => 0,
            _ if magnitude <= self.max_finite() => sign | magnitude,
            Specials::Ieee => sign | (self.max_finite() + 1),
            Specials::None => sign | self.max_finite(),
            _ => sign | self.nan(),
        }
    }

    /// The value after rounding to this format.
    pub fn round(self, value: f64) -> f64 {
        self.decode(self.encode(value))
    }

    /// Ties go up, as the significand is always the odd number 1.
    fn encode_power_of_two(self, value: f64) -> u64 {
        if value.is_nan() || value <= 0.0 {
            return self.nan();
        }
        let upper_half = (value.to_bits() >> 51 & 1) as i32;
        (binary_exponent(value) + upper_half + self.bias).clamp(0, self.nan() as i32) as u64
    }
}

/// The exponent field of an `f64`, less its bias.
fn binary_exponent(value: f64) -> i32 {
    (value.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;
    use ElementType::*;

    fn format(element: ElementType) -> FloatFormat {
        FloatFormat::of(element).unwrap()
    }

    #[test]
    fn narrow_floats_round_to_the_nearest_and_ties_to_even() {
        for &element in ElementType::ALL.iter().filter(|e| e.is_float() && e.bits() <= 16) {
            let format = format(element);
            for bits in 0..format.max_finite() {
                let (low, high) = (format.decode(bits), format.decode(bits + 1));
                let middle = (low + high) / 2.0;
                let tie = if element == F8E8M0FNU { bits + 1 } else { bits + bits % 2 };
                assert_eq!(format.encode(low), bits, "{element} {low}");
                assert_eq!(format.encode(middle.next_down()), bits, "{element} {middle}");
                assert_eq!(format.encode(middle), tie, "{element} {middle}");
                assert_eq!(format.encode(middle.next_up()), bits + 1, "{element} {middle}");
            }
        }
    }

    #[test]
    fn limits_are_those_of_ml_dtypes() {
        // The largest value, then the bits of 1e300, -infinity, NaN and -0.
        for (element, largest, expected) in [
            (F4E2M1FN, 6.0, [0x7, 0xf, 0x8, 0x8]),
            (F6E2M3FN, 7.5, [0x1f, 0x3f, 0x20, 0x20]),
            (F6E3M2FN, 28.0, [0x1f, 0x3f, 0x20, 0x20]),
            (F8E3M4, 15.5, [0x70, 0xf0, 0x78, 0x80]),
            (F8E4M3, 240.0, [0x78, 0xf8, 0x7c, 0x80]),
            (F8E4M3B11FNUZ, 30.0, [0x80, 0x80, 0x80, 0]),
            (F8E4M3FN, 448.0, [0x7f, 0xff, 0x7f, 0x80]),
            (F8E4M3FNUZ, 240.0, [0x80, 0x80, 0x80, 0]),
            (F8E5M2, 57344.0, [0x7c, 0xfc, 0x7e, 0x80]),
            (F8E5M2FNUZ, 57344.0, [0x80, 0x80, 0x80, 0]),
            (F8E8M0FNU, power_of_two(127), [0xff; 4]),
            (F16, 65504.0, [0x7c00, 0xfc00, 0x7e00, 0x8000]),
            (BF16, 255.0 * power_of_two(120), [0x7f80, 0xff80, 0x7fc0, 0x8000]),
        ] {
            let format = format(element);
            assert_eq!(format.decode(format.max_finite()), largest, "{element}");
            let values = [1e300, f64::NEG_INFINITY, f64::NAN, -0.0];
            assert_eq!(values.map(|value| format.encode(value)), expected, "{element}");
        }
    }
}
