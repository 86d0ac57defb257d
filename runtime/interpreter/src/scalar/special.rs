//! CHLO's functions of real numbers, by series and iteration where libm has none.

use std::f64::consts::{EULER_GAMMA, FRAC_2_SQRT_PI, PI, TAU};

use ferrule_ir::op::SpecialOp;
use libm::{erf, erfc, exp, log, pow};

/// B₂, B₄, ..., B₂₀.
const BERNOULLI: [f64; 10] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
    -174611.0 / 330.0,
];

/// From here on, series in [`BERNOULLI`] are as accurate as an `f64`.
const ASYMPTOTIC: f64 = 16.0;

pub fn real(op: SpecialOp, x: f64, y: f64) -> f64 {
    match op {
        SpecialOp::Acos => libm::acos(x),
        SpecialOp::Acosh if x < 1.0 => f64::NAN,
        SpecialOp::Acosh => libm::acosh(x),
        SpecialOp::Asin => libm::asin(x),
        SpecialOp::Asinh => libm::asinh(x),
        SpecialOp::Atan => libm::atan(x),
        SpecialOp::Atanh => libm::atanh(x),
        SpecialOp::BesselI1e => bessel_i1e(x.abs()).copysign(x),
        SpecialOp::Cosh => libm::cosh(x),
        SpecialOp::Digamma => digamma(x),
        SpecialOp::Erf => erf(x),
        SpecialOp::ErfInv => erf_inv(x),
        SpecialOp::Erfc => erfc(x),
        SpecialOp::IsInf => x.is_infinite().into(),
        SpecialOp::IsNegInf => (x == f64::NEG_INFINITY).into(),
        SpecialOp::IsPosInf => (x == f64::INFINITY).into(),
        SpecialOp::Lgamma => libm::lgamma(x),
        SpecialOp::Polygamma => polygamma(x, y),
        SpecialOp::Sinh => libm::sinh(x),
        SpecialOp::Zeta => zeta(x, y),
        SpecialOp::Conj | SpecialOp::MulHi | SpecialOp::NextAfter | SpecialOp::Square => {
            unreachable!("{op:?} depends on the element type")
        }
    }
}

/// Newton's method: on erf near 0, and on the logarithm of erfc in the tails.
pub fn erf_inv(y: f64) -> f64 {
    let target = y.abs();
    if target >= 1.0 {
        return if target == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    let mut x = (-libm::log1p(-target * target)).sqrt();
    for _ in 0..6 {
        let slope = FRAC_2_SQRT_PI * exp(-x * x);
        let excess =
            if target < 0.5 { erf(x) - target } else { erfc(x) * log((1.0 - target) / erfc(x)) };
        x -= excess / slope;
    }
    x.copysign(y)
}

/// `exp(-x) I₁(x)` for `x >= 0`, by the power series or else the asymptotic one.
fn bessel_i1e(x: f64) -> f64 {
    let series = |terms: u32, ratio: &dyn Fn(f64) -> f64| {
        (1..=terms).rev().fold(1.0, |tail, k| 1.0 + ratio(k.into()) * tail)
    };
    if x < 25.0 {
        return exp(-x) * x / 2.0 * series(50, &|k| x * x / (4.0 * k * (k + 1.0)));
    }
    series(25, &|k| ((2.0 * k - 1.0).powi(2) - 4.0) / (8.0 * k * x)) / TAU.sqrt() / x.sqrt()
}

/// NaN at the poles, as in XLA.
fn digamma(x: f64) -> f64 {
    if x <= 0.0 {
        let offset = x - x.round();
        return if offset == 0.0 {
            f64::NAN
        } else {
            digamma(1.0 - x) - PI / libm::tan(PI * offset)
        };
    }
    // The series gives `log(y) - digamma(y)`.
    let series = |y: f64| {
        let terms = (1..).zip(BERNOULLI).map(|(k, b)| b / f64::from(2 * k) / y.powi(2 * k));
        0.5 / y + terms.sum::<f64>()
    };
    if x >= ASYMPTOTIC {
        return log(x) - series(x);
    }
    // Taking the difference from digamma(1), term by term, avoids cancellation.
    let steps = (0..ASYMPTOTIC as u32).rev().map(f64::from);
    let head: f64 = steps.map(|k| (x - 1.0) / ((k + 1.0) * (k + x))).sum();
    let (from, to) = (1.0 + ASYMPTOTIC, x + ASYMPTOTIC);
    head + (libm::log1p((x - 1.0) / from) - (series(to) - series(from))) - EULER_GAMMA
}

fn polygamma(order: f64, x: f64) -> f64 {
    if order == 0.0 {
        return digamma(x);
    } else if order < 0.0 || order.fract() != 0.0 {
        return f64::NAN;
    }
    let sign = if order % 2.0 == 1.0 { 1.0 } else { -1.0 };
    sign * libm::tgamma(order + 1.0) * zeta(order + 1.0, x)
}

/// Hurwitz's function, the sum of `(q + k)^-s` over `k >= 0`.
fn zeta(s: f64, q: f64) -> f64 {
    if s == 1.0 {
        return f64::INFINITY;
    } else if s < 1.0 || q <= 0.0 && s.fract() != 0.0 {
        return f64::NAN;
    } else if q <= 0.0 && q == q.floor() {
        return if s % 2.0 == 0.0 { f64::INFINITY } else { f64::NAN };
    } else if q < 0.0 {
        // The negative terms are those from `q`'s fraction downward, less those below `q`.
        let fraction = q - q.floor();
        return zeta(s, fraction) + pow(-1.0, s) * (zeta(s, 1.0 - fraction) - zeta(s, 1.0 - q));
    }
    let head: f64 = (0..ASYMPTOTIC as u32).rev().map(|k| pow(q + f64::from(k), -s)).sum();
    // The rest by Euler and Maclaurin's formula.
    let rest = q + ASYMPTOTIC;
    let mut derivative = s / rest * pow(rest, -s) / 2.0;
    let mut tail = pow(rest, 1.0 - s) / (s - 1.0) + pow(rest, -s) / 2.0;
    if pow(rest, -s) == 0.0 {
        return head + tail;
    }
    for (k, bernoulli) in (1..).zip(BERNOULLI) {
        let n = f64::from(2 * k);
        tail += bernoulli * derivative;
        derivative *= (s + n - 1.0) * (s + n) / ((n + 1.0) * (n + 2.0) * rest * rest);
    }
    head + tail
}
