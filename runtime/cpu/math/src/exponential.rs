//! The exponential and the functions that saturate as it does.

use std::f64::consts::{LN_2, LOG2_E};

use crate::coefficients::{COTH, ERF, ERF_HEAD, ERF_TAIL, EXP};
use crate::float::Float;

/// Splits `x` into `n ln(2) + r`, with `r` least. Gives `n + offset` in the low bits of a float,
/// then `r`.
#[inline(always)]
fn reduce<F: Float>(x: F, offset: i64) -> (F, F) {
    // The first part is short enough that its product with `n` is exact.
    let [high, low] =
        x.by_width([0.693359375, LN_2 - 0.693359375], [0.6931471803691238, 1.9082149292705877e-10]);
    let rounded = x.mul_add(x.splat(LOG2_E), x.rounder(offset));
    let n = rounded - x.rounder(offset);
    (rounded, n.mul_add(x.splat(-low), n.mul_add(x.splat(-high), x)))
}

/// `exp(r) * 2^n`, with `n + 2 * bias` in the low bits of `rounded`. Scaling in two halves makes
/// the result overflow, and underflow gradually, by itself.
#[inline(always)]
fn scaled_exp<F: Float>(r: F, rounded: F) -> F {
    let (one, half) = (r.splat(1.0), rounded.shift_right(1));
    let exp = r.polynomial(&EXP).mul_add(r, one).mul_add(r, one);
    exp * half.power_of_two() * rounded.sub_bits(half).power_of_two()
}

#[inline(always)]
pub fn exp<F: Float>(x: F) -> F {
    let x = x.at_least(x.by_width(-150.0, -1000.0)).at_most(x.by_width(89.0, 710.0));
    let (rounded, r) = reduce(x, 2 * x.bias());
    scaled_exp(r, rounded)
}

/// Exact where `x` is whole.
#[inline(always)]
pub fn exp2<F: Float>(x: F) -> F {
    let x = x.at_least(x.by_width(-220.0, -1500.0)).at_most(x.by_width(129.0, 1025.0));
    let rounder = x.rounder(2 * x.bias());
    let rounded = x + rounder;
    scaled_exp((x - (rounded - rounder)) * x.splat(LN_2), rounded)
}

/// `exp(x)` for an f64 that will be rounded to an f32.
#[inline(always)]
pub fn exp_for_single<F: Float>(x: F) -> F {
    let (rounded, r) = reduce(x.at_least(-150.0).at_most(89.0), x.bias());
    let one = x.splat(1.0);
    r.series(EXP.single).mul_add(r, one).mul_add(r, one) * rounded.power_of_two()
}

#[inline(always)]
pub fn expm1<F: Float>(x: F) -> F {
    // Half of the result is computed, because `2^n` may overflow where the result does not.
    let (rounded, r) = reduce(x.at_least(-40.0).at_most(x.by_width(89.0, 710.0)), x.bias() - 1);
    let scale = rounded.power_of_two();
    let half = (r * r).mul_add(r.polynomial(&EXP), r).mul_add(scale, scale - x.splat(0.5));
    F::select(x.abs().lt(x.splat(1e-20)), x, half + half)
}

/// With `|x| = n ln(2) / 2 + r` and `c = r coth(r)`, `exp(2|x|)` is `2^n (c + r) / (c - r)`. One
/// division then serves both that quotient and the one that defines `tanh`.
#[inline(always)]
pub fn tanh<F: Float>(x: F) -> F {
    let magnitude = x.abs().at_most(20.0);
    let rounder = x.rounder(x.bias() - 1);
    let rounded = magnitude.mul_add(x.splat(2.0 * LOG2_E), rounder);
    let r = (rounded - rounder).mul_add(x.splat(-0.5 * LN_2), magnitude);
    let square = r * r;
    let c = square.mul_add(square.polynomial(&COTH), x.splat(1.0));
    let (growth, sum) = (rounded.power_of_two() - x.splat(0.5), c + r);
    (growth.mul_add(sum, r) / growth.mul_add(sum, c)).or(x.sign_bit())
}

/// As for [`tanh`], `exp(x)` is `2^n (c + r / 2) / (c - r / 2)`.
#[inline(always)]
pub fn logistic<F: Float>(x: F) -> F {
    // Both terms are lifted, so that only the quotient can be subnormal.
    const LIFT: i64 = 64;
    let clamped = x.at_least(x.by_width(-120.0, -750.0)).at_most(40.0);
    let (rounded, r) = reduce(clamped, x.bias() + LIFT);
    let half = r * x.splat(0.5);
    let square = half * half;
    let c = square.mul_add(square.polynomial(&COTH), x.splat(1.0));
    let grown = (c + half) * rounded.power_of_two();
    grown / (c - half).mul_add(x.splat((1_u128 << LIFT) as f64), grown)
}

#[inline(always)]
pub fn erf<F: Float>(x: F) -> F {
    if x.is_double() {
        let one = x.splat(1.0);
        let tail = one - exp((x.abs().at_most(6.0) - one).polynomial(&ERF_TAIL));
        let head = (x * x).polynomial(&ERF_HEAD).mul_add(x, x);
        return F::select(x.abs().lt(one), head, tail.or(x.sign_bit()));
    }
    // The quotient damps the polynomial's error where it is greatest.
    let x = x.at_least(-5.0).at_most(5.0);
    let y = (x * x).polynomial(&ERF).mul_add(x, x);
    y / y.mul_add(y, x.splat(1.0)).sqrt()
}
