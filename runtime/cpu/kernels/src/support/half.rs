//! The 16-bit floats, with conversions that have no branches and so vectorize.

/// The top half of an `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bf16(u16);

/// IEEE 754's binary16.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct F16(u16);

/// A float that is computed with as an `f32`.
pub trait Half: Copy + 'static {
    fn widen(self) -> f32;
    /// Rounds to the nearest, ties to even.
    fn round(value: f32) -> Self;
}

impl Half for Bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    fn round(value: f32) -> Self {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        Self((if value.is_nan() { bits | 0x0040_0000 } else { rounded } >> 16) as u16)
    }
}

/// The difference between the exponent biases of `f32` and `F16`, in an `f32`'s exponent field.
const REBIAS: u32 = (127 - 15) << 23;
const SMALLEST_NORMAL: f32 = f32::from_bits(REBIAS + (1 << 23));

impl Half for F16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, magnitude) = (u32::from(self.0 & 0x8000), u32::from(self.0 & 0x7fff));
        let normal = (magnitude << 13) + REBIAS;
        let subnormal = (f32::from_bits(normal + (1 << 23)) - SMALLEST_NORMAL).to_bits();
        let finite = if magnitude < 0x400 { subnormal } else { normal };
        f32::from_bits(if magnitude < 0x7c00 { finite } else { normal + REBIAS } | sign << 16)
    }

    #[inline(always)]
    fn round(value: f32) -> Self {
        let magnitude = value.abs();
        let bits = magnitude.to_bits();
        let normal = (bits + 0xfff + (bits >> 13 & 1)).wrapping_sub(REBIAS) >> 13;
        // Floats above a half are spaced as the subnormals are, so this addition rounds.
        let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
        let number = if magnitude < SMALLEST_NORMAL { subnormal } else { normal.min(0x7c00) };
        Self((if value.is_nan() { 0x7e00 } else { number } | value.to_bits() >> 16 & 0x8000) as u16)
    }
}

#[cfg(test)]
mod tests {
    use ferrule_ir::ElementType;
    use ferrule_ir::numeric::FloatFormat;

    use super::*;

    fn check<H: Half>(element: ElementType, new: fn(u16) -> H, bits_of: fn(H) -> u16) {
        let format = FloatFormat::of(element).unwrap();
        for bits in 0..=u16::MAX {
            let (wide, expected) = (new(bits).widen(), format.decode(bits.into()) as f32);
            if expected.is_nan() {
                assert!(wide.is_nan() && H::round(wide).widen().is_nan());
                continue;
            }
            assert_eq!(wide.to_bits(), expected.to_bits());
            let tie = wide.midpoint(new(bits + 1).widen());
            for value in [wide, tie.next_down(), tie, tie.next_up(), wide * 1.0003, wide * 4.0] {
                let got = u64::from(bits_of(H::round(value)));
                assert!(value.is_nan() || got == format.encode(value.into()), "{element} {value}");
            }
        }
    }

    #[test]
    fn conversions_agree_with_the_reference() {
        check(ElementType::F16, F16, |half| half.0);
        check(ElementType::BF16, Bf16, |half| half.0);
    }
}
