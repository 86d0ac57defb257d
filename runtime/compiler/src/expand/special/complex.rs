//! Functions of complex numbers, by Kahan's formulas in `f64`. On a branch cut the sign of zero
//! picks the side.

use std::f64::consts::{FRAC_PI_2, LN_2};

use ferrule_ir::op::{SpecialOp, UnaryOp};
use ferrule_ir::{ElementType, OpKind};

use super::{Expr, real};

/// Past this, 1 is lost beside a square; short of it, squares are finite.
const HUGE: f64 = 1e150;

pub fn expand(function: SpecialOp, z: Expr<'_>) -> Expr<'_> {
    let [x, y] = z.parts().map(|part| part.convert(ElementType::F64));
    let parts = match function {
        SpecialOp::Sinh => {
            [real::sinh(x) * y.cos(), (real::cosh(x) * y.sin()).unless(y.eq(0.0), y)]
        }
        SpecialOp::Cosh => {
            [real::cosh(x) * y.cos(), (real::sinh(x) * y.sin()).unless(y.eq(0.0), x.sign() * y)]
        }
        SpecialOp::Asin => {
            let arcs = Arcs::of(x, y);
            [arcs.sine, arcs.height.signed_like(y)]
        }
        SpecialOp::Acos => {
            let arcs = Arcs::of(x, y);
            [arcs.cosine, -arcs.height.signed_like(y)]
        }
        SpecialOp::Asinh => {
            let arcs = Arcs::of(y, x);
            [arcs.height.signed_like(x), arcs.sine]
        }
        SpecialOp::Acosh => {
            let arcs = Arcs::of(x, y);
            [arcs.height, arcs.cosine.signed_like(y)]
        }
        SpecialOp::Atanh => atanh(x, y),
        SpecialOp::Atan => {
            let [imaginary, real] = atanh(y, x);
            [real, imaginary]
        }
        _ => unreachable!("{function:?} does not take complex numbers"),
    };
    let [real, imaginary] = parts.map(|part| part.convert(z.element().real_part()));
    real.with_imaginary(imaginary)
}

/// The real parts of the arc sine and the arc cosine, and the size of their imaginary parts.
struct Arcs<'a> {
    sine: Expr<'a>,
    cosine: Expr<'a>,
    height: Expr<'a>,
}

impl<'a> Arcs<'a> {
    fn of(x: Expr<'a>, y: Expr<'a>) -> Self {
        let y = y.abs();
        let [a, b] = (1.0 - x).with_imaginary(y).sqrt().parts();
        let [c, d] = (1.0 + x).with_imaginary(y).sqrt().parts();
        let huge = is_huge(x, y);
        Self {
            sine: x.atan2((a * c + b * d).unless(huge, y)),
            cosine: (2.0 * a.atan2(c)).unless(huge, y.atan2(x)),
            height: real::asinh(a * d + b * c).unless(huge, half_radius(x, y).log() + 2.0 * LN_2),
        }
    }
}

fn atanh<'a>(x: Expr<'a>, y: Expr<'a>) -> [Expr<'a>; 2] {
    let (a, b) = (x.abs(), y.abs());
    let (huge, radius) = (is_huge(x, y), half_radius(x, y));
    let real = (0.25 * (4.0 * a / ((1.0 - a) * (1.0 - a) + b * b)).log1p())
        .unless(huge, (0.25 * a / radius / radius).unless(radius.eq(f64::INFINITY), 0.0))
        .unless(a.eq(1.0) & b.lt(1.0 / HUGE), 0.5 * (LN_2 - b.log()));
    let angle = 0.5 * (b + b).atan2((1.0 - a) * (1.0 + a) - b * b);
    [real.signed_like(x), angle.unless(huge, FRAC_PI_2).signed_like(y)]
}

fn is_huge<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    x.abs().gt(HUGE) | y.abs().gt(HUGE)
}

/// Half the modulus, which cannot overflow.
fn half_radius<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let half = (0.5 * x).with_imaginary(0.5 * y);
    x.emitter.simple(OpKind::Unary(UnaryOp::Abs), &[half.id], x.shape())
}
