//! Logarithms, and the powers that go through them.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use crate::coefficients::ATANH;
use crate::exponential::exp;
use crate::float::Float;

/// Keeps the exponent of the least subnormal number above zero.
const LIFT: i64 = 64;

/// What, added to the bits of `2^k m` with `m` within a factor of `sqrt(2)` of 1, leaves
/// `k + bias + lift` above the mantissa.
#[inline(always)]
fn centring<F: Float>(x: F, lift: i64) -> F {
    x.pattern((x.bias() + lift) << x.mantissa_bits()).sub_bits(x.splat(FRAC_1_SQRT_2))
}

/// `log(2^k (1 + f))`, where `centred` has `k + bias + LIFT` above its mantissa.
#[inline(always)]
fn log_of_parts<F: Float>(centred: F, f: F) -> F {
    // The signs are chosen so that no step negates, and so that -0 comes through.
    let minus_k =
        f.rounder(f.bias() + LIFT) - centred.shift_right(f.mantissa_bits()).or(f.rounder(0));
    let minus_s = f / (f.splat(-2.0) - f);
    let square = minus_s * minus_s;
    let log = minus_s.mul_add(square.mul_add(square.polynomial(&ATANH), f), f);
    minus_k.mul_add(f.splat(-LN_2), log)
}

/// `log` where `x` is positive and finite, and otherwise the logarithm of `x`.
#[inline(always)]
fn with_limits<F: Float>(x: F, log: F) -> F {
    let (zero, infinity) = (x.splat(0.0), x.splat(f64::INFINITY));
    let limit = F::select(x.eq(zero), -infinity, x.splat(f64::NAN));
    F::select(zero.lt(x), F::select(x.eq(infinity), x, log), limit)
}

#[inline(always)]
pub fn log<F: Float>(x: F) -> F {
    let subnormal = x.lt(x.pattern(1 << x.mantissa_bits()));
    let lifted = (x * x.splat((1_u128 << LIFT) as f64)).add_bits(centring(x, 0));
    let centred = F::select(subnormal, lifted, x.add_bits(centring(x, LIFT)));
    let mantissa = centred.and(x.pattern((1 << x.mantissa_bits()) - 1));
    with_limits(x, log_of_parts(centred, mantissa.add_bits(x.splat(FRAC_1_SQRT_2)) - x.splat(1.0)))
}

#[inline(always)]
pub fn log1p<F: Float>(x: F) -> F {
    let one = x.splat(1.0);
    let sum = x + one;
    // The rounded sum gives only `k`. Then `f = x 2^-k - (1 - 2^-k)` keeps every digit of `x`.
    let k = sum.sub_bits(x.splat(FRAC_1_SQRT_2)).and(x.pattern(-1 << x.mantissa_bits()));
    let f = x.sub_bits(k) - x.splat(4.0).sub_bits(k).mul_add(x.splat(-0.25), one);
    with_limits(sum, log_of_parts(sum.add_bits(centring(x, LIFT)), f))
}

/// One step of Newton's method makes up for the digits that the logarithm loses.
#[inline(always)]
pub fn cbrt<F: Float>(x: F) -> F {
    let (magnitude, third) = (x.abs(), x.splat(1.0 / 3.0));
    let guess = exp(log(magnitude) * third);
    let root = (magnitude / (guess * guess) - guess).mul_add(third, guess);
    F::select(magnitude.eq(guess), x, root.or(x.sign_bit()))
}

/// Whether [`remainder`] is right for these operands.
#[inline(always)]
pub fn remainder_is_near<F: Float>(a: F, b: F) -> F::Mask {
    a.abs().lt(b.abs() * a.splat(a.by_width(4e6, 2e15))) & b.abs().lt(b.splat(f64::INFINITY))
}

/// C's `fmod`. It needs a `wide_mul_add` that rounds once.
#[inline(always)]
pub fn remainder<F: Float>(a: F, b: F) -> F {
    let (dividend, divisor) = (a.abs(), b.abs());
    let minus_quotient = a.rounder(0) - (dividend / divisor + a.rounder(0));
    let rest = minus_quotient.wide_mul_add(divisor, dividend);
    F::select(rest.lt(a.splat(0.0)), rest + divisor, rest).or(a.sign_bit())
}
