//! What the functions need of a number.

use std::ops::{Add, BitAnd, Div, Mul, Neg, Sub};

/// The coefficients of one approximation, for each precision.
pub struct Polynomial {
    pub single: &'static [f64],
    pub double: &'static [f64],
}

/// An f32 or an f64. Each required method is one or two vector instructions.
///
/// Constants are made from a value, which lends them its type.
pub trait Float:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The result of a comparison.
    type Mask: Copy + BitAnd<Output = Self::Mask>;

    fn is_double(self) -> bool;
    /// The float nearest to `number`.
    fn splat(self, number: f64) -> Self;
    /// The float with the low bits of `bits`.
    fn pattern(self, bits: i64) -> Self;

    /// `self * factor + addend`, rounded once or twice.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// As `mul_add`, but an f32 product is never rounded.
    fn wide_mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    fn abs(self) -> Self;
    /// The lesser of this and `limit`. A NaN stays one.
    fn at_most(self, limit: f64) -> Self;
    /// The greater of this and `limit`. A NaN stays one.
    fn at_least(self, limit: f64) -> Self;

    fn lt(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    // These work on the bits, as an unsigned integer.
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn add_bits(self, other: Self) -> Self;
    fn sub_bits(self, other: Self) -> Self;
    fn shift_left(self, count: u32) -> Self;
    fn shift_right(self, count: u32) -> Self;

    /// The polynomial with these coefficients, the constant term first.
    #[inline(always)]
    fn series(self, coefficients: &[f64]) -> Self {
        horner(self, coefficients)
    }

    #[inline(always)]
    fn polynomial(self, polynomial: &Polynomial) -> Self {
        self.series(self.by_width(polynomial.single, polynomial.double))
    }

    #[inline(always)]
    fn by_width<T>(self, single: T, double: T) -> T {
        if self.is_double() { double } else { single }
    }

    #[inline(always)]
    fn mantissa_bits(self) -> u32 {
        self.by_width(23, 52)
    }

    /// The exponent field of 1.
    #[inline(always)]
    fn bias(self) -> i64 {
        self.by_width(127, 1023)
    }

    /// This number's sign, on a zero.
    #[inline(always)]
    fn sign_bit(self) -> Self {
        self.and(self.splat(-0.0))
    }

    /// A number whose last place is 1, so that adding it rounds to a whole number `n` and leaves
    /// `n + offset` in the sum's low bits.
    #[inline(always)]
    fn rounder(self, offset: i64) -> Self {
        self.splat(((3 << (self.mantissa_bits() - 1)) + offset) as f64)
    }

    /// The power of two whose exponent field is in this number's low bits.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        self.shift_left(self.mantissa_bits())
    }
}

#[inline(always)]
pub fn horner<F: Float>(x: F, coefficients: &[f64]) -> F {
    let mut sum = x.splat(coefficients[coefficients.len() - 1]);
    for power in (0..coefficients.len() - 1).rev() {
        sum = sum.mul_add(x, x.splat(coefficients[power]));
    }
    sum
}
