//! CHLO's functions, as elementwise ops without branches.

mod bits;
mod complex;
mod gamma;
mod real;
mod tables;

use ferrule_core::Result;
use ferrule_ir::op::SpecialOp;
use ferrule_ir::{ElementType, OpKind};

use super::emitter::{Expr, Operand};
pub use real::erf_inv;

pub fn expand<'a>(function: SpecialOp, operands: &[Expr<'a>]) -> Result<Expr<'a>> {
    let (x, y, element) = (operands[0], operands[operands.len() - 1], operands[0].element());
    Ok(match function {
        SpecialOp::Erf => x.emitter.simple(OpKind::Special(function), &[x.id], x.shape()),
        SpecialOp::Square => x * x,
        SpecialOp::MulHi => bits::multiply_high(x, y),
        SpecialOp::NextAfter => bits::next_after(x, y)?,
        SpecialOp::IsInf => x.widened().abs().eq(f64::INFINITY),
        SpecialOp::IsNegInf => x.widened().eq(f64::NEG_INFINITY),
        SpecialOp::IsPosInf => x.widened().eq(f64::INFINITY),
        SpecialOp::Conj if element.is_complex() => {
            let [real, imaginary] = x.parts();
            real.with_imaginary(-imaginary)
        }
        SpecialOp::Conj => x,
        _ if element.is_complex() => complex::expand(function, x),
        SpecialOp::Polygamma => gamma::polygamma(x.widened(), y.widened()).convert(element),
        SpecialOp::Zeta => gamma::zeta(x.widened(), y.widened()).convert(element),
        _ => real::expand(function, x.widened()).convert(element),
    })
}

/// Picks by the type of `x`, which is `f32` or `f64`.
fn by_precision<T>(x: Expr<'_>, single: T, double: T) -> T {
    if x.element() == ElementType::F64 { double } else { single }
}

/// For each precision, the coefficients of a numerator and of a denominator, the constant first.
struct Rational {
    single: [&'static [f64]; 2],
    double: [&'static [f64]; 2],
}

impl Rational {
    fn at<'a>(&self, x: Expr<'a>) -> Expr<'a> {
        let [numerator, denominator] =
            by_precision(x, self.single, self.double).map(|coefficients| {
                let (highest, rest) = coefficients.split_last().expect("a polynomial has a term");
                rest.iter().rev().fold(highest.like(x), |sum, &coefficient| sum * x + coefficient)
            });
        numerator / denominator
    }
}
