//! Functions of angles. Sine, cosine and tangent are right only where [`is_near`] holds.

use std::f64::consts::{FRAC_1_PI, FRAC_2_PI, FRAC_PI_2, PI};

use crate::coefficients::{ATAN, COT, SIN};
use crate::float::Float;

/// Whether three parts of pi are enough to reduce `x`.
#[inline(always)]
pub fn is_near<F: Float>(x: F) -> F::Mask {
    x.abs().lt(x.splat(x.by_width(65536.0, 1048576.0)))
}

/// `x - n * unit * pi`.
#[inline(always)]
fn reduce<F: Float>(x: F, n: F, unit: f64) -> F {
    // An f64's first two parts are short enough that their products are exact. All three are
    // positive, so that -0 comes through.
    let [high, middle, low] = x.by_width(
        [3.141592502593994, 1.5099578831723193e-07, 1.0780605716316238e-14],
        [3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21],
    );
    let rest = n.wide_mul_add(x.splat(-unit * high), x);
    n.mul_add(x.splat(-unit * low), n.wide_mul_add(x.splat(-unit * middle), rest))
}

/// The sine of `r`, within `pi / 2` of 0, negated if the last bit of `turns` is set.
#[inline(always)]
fn signed_sine<F: Float>(r: F, turns: F) -> F {
    let (square, signed) = (r * r, r.xor(turns.shift_left(r.by_width(31, 63))));
    // With the product's sign cleared by the sum, -0 comes through.
    square.mul_add(square.polynomial(&SIN), r.splat(0.0)).mul_add(signed, signed)
}

#[inline(always)]
pub fn sin<F: Float>(x: F) -> F {
    let rounded = x.mul_add(x.splat(FRAC_1_PI), x.rounder(0));
    signed_sine(reduce(x, rounded - x.rounder(0), 1.0), rounded)
}

/// What [`sin`] gives below 1.5 in magnitude, sooner.
pub fn sin_of_small<F: Float>(x: F) -> F {
    signed_sine(x, x.rounder(0))
}

#[inline(always)]
pub fn cos<F: Float>(x: F) -> F {
    cos_with_turns(x, x.abs().mul_add(x.splat(FRAC_1_PI), x.splat(0.5)) + x.rounder(0))
}

/// What [`cos`] gives below 3 in magnitude, sooner.
pub fn cos_of_small<F: Float>(x: F) -> F {
    cos_with_turns(x, x.rounder(1))
}

#[inline(always)]
fn cos_with_turns<F: Float>(x: F, rounded: F) -> F {
    let cos = signed_sine(reduce(x.abs(), rounded - x.rounder(0) - x.splat(0.5), 1.0), rounded);
    F::select(x.abs().lt(x.splat(x.by_width(2.44e-4, 1.05e-8))), x.splat(1.0), cos)
}

#[inline(always)]
pub fn tan<F: Float>(x: F) -> F {
    let rounded = x.mul_add(x.splat(FRAC_2_PI), x.rounder(0));
    let r = reduce(x, rounded - x.rounder(0), 0.5);
    let square = r * r;
    let c = square.mul_add(square.polynomial(&COT), x.splat(1.0));
    let even = rounded.and(x.pattern(!1)).eq(rounded);
    F::select(even, r, -c) / F::select(even, c, r)
}

#[inline(always)]
pub fn atan2<F: Float>(y: F, x: F) -> F {
    let (zero, one) = (x.splat(0.0), x.splat(1.0));
    let (across, up) = (x.abs(), y.abs());
    let steep = across.lt(up);
    let slope = F::select(steep, across, up) / F::select(steep, up, across);
    // Two zeros, or two infinities, have no quotient.
    let slope = F::select(across.eq(up), F::select(up.eq(zero), zero, one), slope);
    let square = slope * slope;
    let angle = (square * slope).mul_add(square.polynomial(&ATAN), slope);
    let backward = one.or(x.sign_bit()).lt(zero);
    let start = F::select(steep, x.splat(FRAC_PI_2), F::select(backward, x.splat(PI), zero));
    (start + F::select(steep, -angle, angle).xor(x.sign_bit())).or(y.sign_bit())
}
