//! Single elements of any type as numbers, with the rules of `convert`.

use std::ops::RangeInclusive;

use super::FloatFormat;
use crate::{ElementClass, ElementType, Literal, Shape};

/// The values of an integer type; 0 and 1 for a predicate.
#[inline]
pub fn integer_range(element: ElementType) -> RangeInclusive<i128> {
    debug_assert!(element.is_integer() || element == ElementType::Pred);
    let count = 1_i128 << element.bits();
    if element.class() == ElementClass::Signed { -count / 2..=count / 2 - 1 } else { 0..=count - 1 }
}

/// The value of an integer type that has the same low bits as `value`.
#[inline]
pub fn wrap_integer(element: ElementType, value: i128) -> i128 {
    let spare = 128 - element.bits();
    match element.class() {
        ElementClass::Signed => value << spare >> spare,
        _ => ((value as u128) << spare >> spare) as i128,
    }
}

/// The bits of `value` in any type. Floats round once, and a complex number is real. Integers
/// truncate and saturate, NaN giving 0. A predicate is whether `value` is not zero.
#[inline]
pub fn from_f64(element: ElementType, value: f64) -> u64 {
    match FloatFormat::of(element.real_part()) {
        Some(format) => format.encode(value),
        None if element == ElementType::Pred => u64::from(value != 0.0),
        None => {
            let (min, max) = integer_range(element).into_inner();
            from_integer(element, (value as i128).clamp(min, max))
        }
    }
}

/// The bits of `value` in any type. Floats round once, and a complex number is real. Integers
/// wrap. A predicate is whether `value` is not zero.
#[inline]
pub fn from_integer(element: ElementType, value: i128) -> u64 {
    match FloatFormat::of(element.real_part()) {
        Some(_) if element.real_part() == ElementType::F64 => (value as f64).to_bits(),
        Some(format) => format.encode(round_to_odd(value)),
        None if element == ElementType::Pred => u64::from(value != 0),
        None => value as u64 & u64::MAX >> (64 - element.bits()),
    }
}

/// The nearest `f64` to an element, or to its real part.
#[inline]
pub fn to_f64(element: ElementType, bits: u64) -> f64 {
    match FloatFormat::of(element.real_part()) {
        Some(format) => format.decode(bits),
        None => to_integer(element, bits) as f64,
    }
}

/// An element as an integer. A float or a real part truncates and saturates, NaN giving 0.
#[inline]
pub fn to_integer(element: ElementType, bits: u64) -> i128 {
    match FloatFormat::of(element.real_part()) {
        Some(format) => format.decode(bits) as i128,
        None if element == ElementType::Pred => i128::from(bits as u8 != 0),
        None => wrap_integer(element, bits.into()),
    }
}

/// An `f64` that any narrower format rounds as it would round `value` itself.
fn round_to_odd(value: i128) -> f64 {
    let magnitude = value.unsigned_abs();
    let dropped = (128 - magnitude.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
    let kept = magnitude >> dropped;
    let sticky = u128::from(kept << dropped != magnitude);
    ((kept | sticky) << dropped) as f64 * value.signum() as f64
}

impl Literal {
    /// Every element is `value`, converted as by [`from_f64`].
    pub fn from_f64(shape: Shape, value: f64) -> Self {
        Self::from_f64s(shape, &[value])
    }

    /// Every element is `value`, converted as by [`from_integer`].
    pub fn from_integer(shape: Shape, value: i128) -> Self {
        Self::from_integers(shape, &[value])
    }

    /// Takes every element or one for all, converted as by [`from_f64`].
    pub fn from_f64s(shape: Shape, values: &[f64]) -> Self {
        let element = shape.element();
        Self::from_bits(shape, values.iter().map(|&value| from_f64(element, value).into()))
    }

    /// Takes every element or one for all, converted as by [`from_integer`].
    pub fn from_integers(shape: Shape, values: &[i128]) -> Self {
        let element = shape.element();
        Self::from_bits(shape, values.iter().map(|&value| from_integer(element, value).into()))
    }

    /// Takes the bits of every element, or of one for all.
    pub fn from_bits(shape: Shape, elements: impl IntoIterator<Item = u128>) -> Self {
        let size = shape.element().size();
        let bytes = elements.into_iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(size));
        Self::new(shape, &bytes.collect::<Vec<u8>>())
    }

    /// The bits of the element at a row-major position.
    pub fn bits_at(&self, position: usize) -> u128 {
        let (element, mut bytes) = (self.element_bytes(position), [0; 16]);
        bytes[..element.len()].copy_from_slice(element);
        u128::from_le_bytes(bytes)
    }

    /// The element at a row-major position, converted as by [`to_f64`].
    pub fn f64_at(&self, position: usize) -> f64 {
        to_f64(self.shape().element(), self.bits_at(position) as u64)
    }

    /// The imaginary part of the element at a row-major position; 0 unless it is complex.
    pub fn imaginary_at(&self, position: usize) -> f64 {
        let element = self.shape().element();
        if !element.is_complex() {
            return 0.0;
        }
        to_f64(element, (self.bits_at(position) >> (element.bits() / 2)) as u64)
    }

    /// The element at a row-major position, converted as by [`to_integer`].
    pub fn integer_at(&self, position: usize) -> i128 {
        to_integer(self.shape().element(), self.bits_at(position) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ElementType::*;

    #[test]
    fn integers_round_once() {
        let just_above_a_tie = (1 << 62) + (1 << 38) + 1;
        assert_eq!(to_integer(F32, from_integer(F32, just_above_a_tie)), (1 << 62) + (1 << 39));
        assert_eq!(from_integer(BF16, 0), 0);
    }

    #[test]
    fn floats_saturate_and_integers_wrap() {
        let floats = Literal::from_f64s(Shape::new(S4, &[4]), &[9.0, -1e30, f64::NAN, -1.9]);
        assert_eq!(floats.bytes(), [7, 8, 0, 15]);
        assert_eq!(Literal::from_integer(Shape::scalar(S4), 9).integer_at(0), -7);
        assert_eq!(Literal::from_integer(Shape::scalar(U64), -1).integer_at(0), u64::MAX.into());
    }

    #[test]
    fn a_real_number_makes_a_complex_one() {
        for element in [C64, C128] {
            let literal = Literal::from_f64(Shape::new(element, &[3]), -2.5);
            assert_eq!((literal.f64_at(2), literal.imaginary_at(2)), (-2.5, 0.0));
        }
    }
}
