//! The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.

use std::f64::consts::PI;

use ferrule_ir::op::BinaryOp;

use super::tables::{DIGAMMA_FAR, DIGAMMA_NEAR, LGAMMA_FAR, LGAMMA_NEAR};
use super::{Expr, by_precision};

/// Where the tables for near and far arguments meet.
const FAR: f64 = 8.0;

const DIGAMMA_ROOT: f64 = 1.461_632_144_968_362_2;

/// `B(2k) / (2k)!` from `k = 1`, with `B` for Bernoulli's numbers.
const EULER_MACLAURIN: [f64; 8] = [
    1.0 / 12.0,
    -1.0 / 720.0,
    1.0 / 30240.0,
    -1.0 / 1209600.0,
    1.0 / 47900160.0,
    -691.0 / 1307674368000.0,
    1.0 / 74724249600.0,
    -3617.0 / 10670622842880000.0,
];

pub fn lgamma(x: Expr<'_>) -> Expr<'_> {
    let reflect = x.lt(0.5);
    let y = x.unless(reflect, 1.0 - x);
    let far = (y - 0.5) * (y.log() - 1.0) + LGAMMA_FAR.at(1.0 / y);
    // Adding zero gives the root at 1 a positive sign.
    let near = (y - 1.0) * (y - 2.0) * LGAMMA_NEAR.at(y) + 0.0;
    let direct = far.unless(y.lt(FAR), near);
    let reflected = -((PI * (x - x.round())).sin().abs() / PI).log() - direct;
    direct.unless(reflect, reflected.unless(x.eq(x.round()), f64::INFINITY))
}

/// NaN at the poles, as in XLA.
pub fn digamma(x: Expr<'_>) -> Expr<'_> {
    let reflect = x.le(0.0);
    let y = x.unless(reflect, 1.0 - x);
    let inverse = 1.0 / y;
    let far = y.log() - inverse * DIGAMMA_FAR.at(inverse);
    let direct = far.unless(y.lt(FAR), (y - DIGAMMA_ROOT) * DIGAMMA_NEAR.at(y) * inverse);
    let offset = x - x.round();
    direct.unless(reflect, (direct - PI / (PI * offset).tan()).unless(offset.eq(0.0), f64::NAN))
}

pub fn polygamma<'a>(order: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let s = order + 1.0;
    let magnitude = lgamma(s).exp().round() * zeta(s, x);
    magnitude
        .unless(is_even(order), -magnitude)
        .unless(order.eq(0.0), digamma(x))
        .unless(order.lt(0.0) | (order - order.floor()).ne(0.0), f64::NAN)
}

/// The sum of `(q + k)^-s` over `k >= 0`.
pub fn zeta<'a>(s: Expr<'a>, q: Expr<'a>) -> Expr<'a> {
    let (negative, fraction, even) = (q.le(0.0), q - q.floor(), is_even(s));
    let positive_terms = zeta_of_positive(s, q.unless(negative, fraction));
    // The negative terms are those from `q`'s fraction downward, less those below `q`.
    let others = zeta_of_positive(s, q.floor() + 1.0 - q) - zeta_of_positive(s, 1.0 - q);
    let pole = negative & q.eq(q.floor());
    positive_terms
        .unless(negative, positive_terms + (-others).unless(even, others))
        .unless(pole | s.lt(1.0) | negative & s.ne(s.floor()), f64::NAN)
        .unless(pole & even & s.gt(1.0) | s.eq(1.0), f64::INFINITY)
}

/// Some terms summed, and the rest by Euler and Maclaurin's formula.
fn zeta_of_positive<'a>(s: Expr<'a>, q: Expr<'a>) -> Expr<'a> {
    let (terms, corrections) = by_precision(s, (5_u32, 4), (10, 8));
    let (exponent, rest) = (-s, q + f64::from(terms));
    let (mut factor, mut tail) = (s / rest, 0.5 + rest / (s - 1.0));
    for (k, &coefficient) in (1..=corrections).zip(&EULER_MACLAURIN) {
        tail = tail + coefficient * factor;
        factor = factor * ((s + f64::from(2 * k - 1)) / rest) * ((s + f64::from(2 * k)) / rest);
    }
    let scale = rest.pow(exponent);
    let tail = (scale * tail).unless(scale.eq(0.0), rest.pow(1.0 - s) / (s - 1.0));
    (0..terms).rev().fold(tail, |sum, k| sum + (q + f64::from(k)).pow(exponent))
}

fn is_even(x: Expr<'_>) -> Expr<'_> {
    x.binary(BinaryOp::Remainder, 2.0).eq(0.0)
}
