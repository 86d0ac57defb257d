//! Functions of one `f32` or `f64`, each with at most one transcendental op.

use std::f64::consts::LN_2;

use ferrule_ir::op::SpecialOp;
use ferrule_ir::{ElementType, OpKind};

use super::tables::{BESSEL_FAR, BESSEL_NEAR, ERF_INV, ERFC};
use super::{Expr, Operand, by_precision, gamma};

/// Past this, 1 is lost beside a square; short of it, squares are finite.
const LARGE: f64 = 1e9;

pub fn expand(function: SpecialOp, x: Expr<'_>) -> Expr<'_> {
    match function {
        SpecialOp::Acos => one_less_square(x).sqrt().atan2(x),
        SpecialOp::Asin => x.atan2(one_less_square(x).sqrt()),
        SpecialOp::Atan => x.atan2(1.0),
        SpecialOp::Acosh => acosh(x),
        SpecialOp::Asinh => asinh(x),
        SpecialOp::Atanh => {
            let a = x.abs();
            (0.5 * ((a + a) / (1.0 - a)).log1p()).signed_like(x)
        }
        SpecialOp::Cosh => cosh(x),
        SpecialOp::Sinh => sinh(x),
        SpecialOp::BesselI1e => {
            let a = x.abs();
            let far = BESSEL_FAR.at(1.0 / a) / a.sqrt();
            far.unless(a.lt(20.0), a * BESSEL_NEAR.at(a)).signed_like(x)
        }
        SpecialOp::Digamma => gamma::digamma(x),
        SpecialOp::Lgamma => gamma::lgamma(x),
        SpecialOp::ErfInv => erf_inv(x),
        SpecialOp::Erfc => erfc(x),
        _ => unreachable!("{function:?} is not a function of one float"),
    }
}

/// `1 - x²`, without cancellation.
fn one_less_square(x: Expr<'_>) -> Expr<'_> {
    (1.0 - x) * (1.0 + x)
}

/// `log(1 + excess)`, which tends to `log(2 a)` as `a` grows.
fn area<'a>(a: Expr<'a>, excess: Expr<'a>) -> Expr<'a> {
    let large = a.gt(LARGE);
    let log = excess.unless(large, a - 1.0).log1p();
    log.unless(large, log + LN_2)
}

fn acosh(x: Expr<'_>) -> Expr<'_> {
    let t = x - 1.0;
    area(x, t + (t * (x + 1.0)).sqrt()).unless(x.lt(1.0), f64::NAN)
}

pub fn asinh(x: Expr<'_>) -> Expr<'_> {
    let (a, square) = (x.abs(), x * x);
    area(a, a + square / (1.0 + (1.0 + square).sqrt())).signed_like(x)
}

/// Where `exp(|x|)` would overflow before its half does, and `|x|` halved there.
fn halved_if_large(x: Expr<'_>) -> (Expr<'_>, Expr<'_>) {
    let a = x.abs();
    let large = a.gt(by_precision(x, 88.0, 709.0));
    (large, a.unless(large, 0.5 * a))
}

pub fn cosh(x: Expr<'_>) -> Expr<'_> {
    let (large, a) = halved_if_large(x);
    let exp = a.exp();
    let half = 0.5 * exp;
    (half + 0.5 / exp).unless(large, half * exp)
}

pub fn sinh(x: Expr<'_>) -> Expr<'_> {
    let (large, a) = halved_if_large(x);
    let t = a.expm1();
    (0.5 * (t + t / (t + 1.0))).unless(large, 0.5 * t * t).signed_like(x)
}

pub fn erf_inv(x: Expr<'_>) -> Expr<'_> {
    let gap = one_less_square(x);
    x * ERF_INV.at(-gap.log()).unless(gap.eq(0.0), f64::INFINITY)
}

fn erfc(x: Expr<'_>) -> Expr<'_> {
    // Past the limit the exponential is 0, and the polynomials must not overflow.
    let (a, limit) = (x.abs(), by_precision(x, 10.25, 27.5).like(x));
    let a = limit.unless(a.lt(limit), a);
    let mut tail = (-x * x).exp() * ERFC.at(a);
    if x.element() == ElementType::F64 {
        // Rounding the square costs up to x² ULPs. In `f32`, GELU's speed matters more.
        let lost = x.emitter.simple(OpKind::Fma, &[a.id, a.id, (-a * a).id], x.shape());
        tail = tail - tail * lost;
    }
    tail.unless(x.lt(0.0), 2.0 - tail)
}
