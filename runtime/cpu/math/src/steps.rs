//! The functions as steps of a body.

use std::ops::{Add, Div, Mul, Neg, Sub};

use ferrule_compiler::scalar::{Binary, Body, Lane, Scalar, ScalarId, Term, Unary};

use crate::float::{Float, horner};
use crate::{exponential, logarithm, trigonometric};

/// What the order of the steps is chosen for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// The fewest steps, for loops over many elements.
    Throughput,
    /// The shortest chain of steps, for code in which each result waits for the last.
    Latency,
}

/// The steps that `roots` need, which it renumbers, with elementary functions written out in steps
/// of one or two vector instructions.
///
/// It leaves `Sin`, `Cos`, `Tan`, `Pow` and `Rem` to tile functions.
pub fn expand(body: &Body, roots: &mut [ScalarId]) -> Body {
    let expanded = body.rewrite(roots, |body, step, lane, new| {
        expand_step(body, step.map(new), lane, Schedule::Throughput)
    });
    expanded.prune(roots)
}

/// Adds one step to `body`, written out if [`expand`] would do that.
pub fn expand_step(body: &mut Body, step: Scalar, lane: Lane, schedule: Schedule) -> ScalarId {
    let expanded = body.with_terms(|terms| {
        let get = |id| Steps(terms.get(id), schedule);
        let is_two = |id| terms.get(id).known() == Some(lane.nearest(2.0));
        let value = match step {
            Scalar::Unary(Unary::Exp, x) => exponential::exp(get(x)),
            Scalar::Unary(Unary::Expm1, x) => exponential::expm1(get(x)),
            Scalar::Unary(Unary::Tanh, x) => exponential::tanh(get(x)),
            Scalar::Unary(Unary::Logistic, x) => exponential::logistic(get(x)),
            Scalar::Unary(Unary::Erf, x) => exponential::erf(get(x)),
            Scalar::Unary(Unary::Log, x) => logarithm::log(get(x)),
            Scalar::Unary(Unary::Log1p, x) => logarithm::log1p(get(x)),
            Scalar::Unary(Unary::Cbrt, x) => logarithm::cbrt(get(x)),
            Scalar::Binary(Binary::Pow, base, x) if is_two(base) => exponential::exp2(get(x)),
            Scalar::Binary(Binary::Atan2, y, x) => trigonometric::atan2(get(y), get(x)),
            _ => return None,
        };
        Some(value.0.id())
    });
    expanded.unwrap_or_else(|| body.push(step, lane))
}

/// Writes out a `Sin`, `Cos`, `Tan` or float `Rem` for code that can branch and has a fused
/// multiply-add. Gives pairs of a condition and the result where it holds, the cheapest first.
/// All conditions fail only for huge or special operands, or for any other step.
pub fn shortcuts(body: &mut Body, step: Scalar) -> Vec<[ScalarId; 2]> {
    use trigonometric::{cos, cos_of_small, is_near, sin, sin_of_small, tan};
    body.with_terms(|terms| {
        let get = |id| Steps(terms.get(id), Schedule::Latency);
        let below = |x, limit| terms.get(x).abs().lt(limit);
        let cases = match step {
            Scalar::Unary(Unary::Sin, x) => {
                vec![(below(x, 1.5), sin_of_small(get(x))), (is_near(get(x)), sin(get(x)))]
            }
            Scalar::Unary(Unary::Cos, x) => {
                vec![(below(x, 3.0), cos_of_small(get(x))), (is_near(get(x)), cos(get(x)))]
            }
            Scalar::Unary(Unary::Tan, x) => vec![(is_near(get(x)), tan(get(x)))],
            Scalar::Binary(Binary::Rem, a, b) if terms.get(a).lane().is_float() => {
                let (a, b) = (get(a), get(b));
                vec![(logarithm::remainder_is_near(a, b), logarithm::remainder(a, b))]
            }
            _ => Vec::new(),
        };
        cases.into_iter().map(|(condition, value)| [condition.id(), value.0.id()]).collect()
    })
}

/// A float of a body.
#[derive(Clone, Copy)]
struct Steps<'a>(Term<'a>, Schedule);

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Steps<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0), self.1)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Steps<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0, self.1)
    }
}

impl Steps<'_> {
    fn on_bits(self, op: Binary, other: Self) -> Self {
        Self(self.0.bits().binary(op, other.0.bits()).as_float(), self.1)
    }

    /// Estrin's scheme: the two halves of the polynomial are computed side by side.
    fn in_halves(self, coefficients: &[f64]) -> Self {
        if coefficients.len() <= 3 {
            return horner(self, coefficients);
        }
        let squarings = (coefficients.len() - 1).ilog2();
        let power = (0..squarings).fold(self, |x, _| x * x);
        let (low, high) = coefficients.split_at(1 << squarings);
        self.in_halves(high).mul_add(power, self.in_halves(low))
    }
}

impl<'a> Float for Steps<'a> {
    type Mask = Term<'a>;

    fn is_double(self) -> bool {
        self.0.lane() == Lane::F64
    }

    fn splat(self, number: f64) -> Self {
        Self(self.0.splat(number), self.1)
    }

    fn pattern(self, bits: i64) -> Self {
        Self(self.0.constant(self.0.lane(), bits as u64), self.1)
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        let step = Scalar::MulAdd(self.0.id(), factor.0.id(), addend.0.id());
        Self(self.0.fold(step, self.0.lane()), self.1)
    }

    fn wide_mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0.fma(factor.0, addend.0), self.1)
    }

    fn sqrt(self) -> Self {
        Self(self.0.unary(Unary::Sqrt), self.1)
    }

    fn abs(self) -> Self {
        Self(self.0.abs(), self.1)
    }

    fn at_most(self, limit: f64) -> Self {
        Self(self.0.splat(limit).binary(Binary::Lesser, self.0), self.1)
    }

    fn at_least(self, limit: f64) -> Self {
        Self(self.0.splat(limit).binary(Binary::Greater, self.0), self.1)
    }

    fn lt(self, other: Self) -> Term<'a> {
        self.0.lt(other.0)
    }

    fn eq(self, other: Self) -> Term<'a> {
        self.0.eq(other.0)
    }

    fn select(mask: Term<'a>, yes: Self, no: Self) -> Self {
        Self(mask.select(yes.0, no.0), yes.1)
    }

    fn and(self, other: Self) -> Self {
        self.on_bits(Binary::And, other)
    }

    fn or(self, other: Self) -> Self {
        self.on_bits(Binary::Or, other)
    }

    fn xor(self, other: Self) -> Self {
        self.on_bits(Binary::Xor, other)
    }

    fn add_bits(self, other: Self) -> Self {
        self.on_bits(Binary::Add, other)
    }

    fn sub_bits(self, other: Self) -> Self {
        self.on_bits(Binary::Sub, other)
    }

    fn shift_left(self, count: u32) -> Self {
        self.on_bits(Binary::ShiftLeft, self.pattern(count.into()))
    }

    fn shift_right(self, count: u32) -> Self {
        self.on_bits(Binary::ShiftRightLogical, self.pattern(count.into()))
    }

    fn series(self, coefficients: &[f64]) -> Self {
        match self.1 {
            Schedule::Throughput => horner(self, coefficients),
            Schedule::Latency => self.in_halves(coefficients),
        }
    }
}
