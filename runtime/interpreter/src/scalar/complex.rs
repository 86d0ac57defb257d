//! Ops on complex numbers, written to avoid needless overflow and cancellation. On a branch cut
//! the sign of zero picks the side, as in Kahan's "Branch Cuts for Complex Elementary Functions".

use std::f64::consts::{FRAC_PI_2, LN_2};

use ferrule_ir::op::{BinaryOp, SpecialOp, UnaryOp};
use libm::{asinh, atan2, cos, cosh, exp, expm1, hypot, log, log1p, sin, sinh};

use super::Complex;

/// Past this, 1 is lost beside a square; short of it, squares are finite.
const HUGE: f64 = 1e150;

pub fn unary(op: UnaryOp, z: Complex) -> Complex {
    match op {
        UnaryOp::Abs => hypot(z.re, z.im).into(),
        UnaryOp::Real => z.re.into(),
        UnaryOp::Imag => z.im.into(),
        UnaryOp::Negate => -z,
        UnaryOp::Sign if z == Complex::ZERO => z,
        UnaryOp::Sign => z / hypot(z.re, z.im),
        UnaryOp::Sqrt => square_root(z),
        UnaryOp::Rsqrt => divide(Complex::ONE, square_root(z)),
        UnaryOp::Cbrt => from_polar(libm::cbrt(hypot(z.re, z.im)), atan2(z.im, z.re) / 3.0),
        UnaryOp::Exp => exponential(z),
        UnaryOp::Exp2 => from_polar(libm::exp2(z.re), z.im * LN_2),
        UnaryOp::Expm1 if z.re > 1.0 => exponential(z) - 1.0,
        UnaryOp::Expm1 => {
            let real = expm1(z.re) * cos(z.im) - 2.0 * sin(z.im / 2.0).powi(2);
            Complex::new(real, exponential(z).im)
        }
        UnaryOp::Log => logarithm(z),
        UnaryOp::Log2 => logarithm(z) / LN_2,
        UnaryOp::Log1p => log_one_plus(z),
        UnaryOp::Logistic => divide(Complex::ONE, exponential(-z) + 1.0),
        UnaryOp::Sin => over_i(hyperbolic_sine(times_i(z))),
        UnaryOp::Cos => hyperbolic_cosine(times_i(z)),
        UnaryOp::Tan => over_i(hyperbolic_tangent(times_i(z))),
        UnaryOp::Tanh => hyperbolic_tangent(z),
        _ => unreachable!("{op:?} does not take complex numbers"),
    }
}

pub fn binary(op: BinaryOp, a: Complex, b: Complex) -> Complex {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Divide => divide(a, b),
        BinaryOp::Remainder => a % b,
        BinaryOp::Power => power(a, b),
        BinaryOp::Atan2 => over_i(logarithm(divide(b + times_i(a), square_root(a * a + b * b)))),
        _ => unreachable!("{op:?} does not take complex numbers"),
    }
}

pub fn special(op: SpecialOp, z: Complex) -> Complex {
    match op {
        SpecialOp::Sinh => hyperbolic_sine(z),
        SpecialOp::Cosh => hyperbolic_cosine(z),
        SpecialOp::Asin => arc_sine_and_cosine(z).0,
        SpecialOp::Acos => arc_sine_and_cosine(z).1,
        SpecialOp::Asinh => over_i(arc_sine_and_cosine(times_i(z)).0),
        SpecialOp::Acosh => {
            let angle = arc_sine_and_cosine(z).1;
            Complex::new(angle.im.abs(), angle.re.copysign(z.im))
        }
        SpecialOp::Atanh => area_tangent(z),
        SpecialOp::Atan => over_i(area_tangent(times_i(z))),
        _ => unreachable!("{op:?} does not take complex numbers"),
    }
}

fn times_i(z: Complex) -> Complex {
    Complex::new(-z.im, z.re)
}

fn over_i(z: Complex) -> Complex {
    Complex::new(z.im, -z.re)
}

/// A product in which an exact zero outweighs an overflow.
fn scale(large: f64, factor: f64) -> f64 {
    if factor == 0.0 && large.is_infinite() { factor * large.signum() } else { large * factor }
}

fn from_polar(radius: f64, angle: f64) -> Complex {
    if angle == 0.0 {
        return Complex::new(radius, angle);
    } else if radius == 0.0 && !angle.is_finite() {
        return Complex::ZERO;
    }
    Complex::new(scale(radius, cos(angle)), scale(radius, sin(angle)))
}

/// Smith's method, with the infinite and zero quotients of C's Annex G.
fn divide(a: Complex, b: Complex) -> Complex {
    let quotient = if b.re.abs() >= b.im.abs() {
        let ratio = b.im / b.re;
        Complex::new(a.re + a.im * ratio, a.im - a.re * ratio) / (b.re + b.im * ratio)
    } else {
        let ratio = b.re / b.im;
        Complex::new(a.re * ratio + a.im, a.im * ratio - a.re) / (b.re * ratio + b.im)
    };
    let direction = |z: Complex| {
        let part = |x: f64| f64::from(x.is_infinite()).copysign(x);
        Complex::new(part(z.re), part(z.im))
    };
    let infinite = |z: Complex| z.re.is_infinite() || z.im.is_infinite();
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        quotient
    } else if b == Complex::ZERO {
        a * f64::INFINITY.copysign(b.re)
    } else if infinite(a) && b.is_finite() {
        direction(a) * b.conj() * f64::INFINITY
    } else if infinite(b) && a.is_finite() {
        a * direction(b).conj() * 0.0
    } else {
        quotient
    }
}

fn square_root(z: Complex) -> Complex {
    let largest = z.re.abs().max(z.im.abs());
    if z == Complex::ZERO || z.im.is_infinite() {
        return Complex::new(z.im.abs(), z.im);
    } else if z.is_finite() && !(1.0 / HUGE..HUGE).contains(&largest) {
        let half = if largest < 1.0 { 300 } else { -300 };
        return square_root(z * libm::ldexp(1.0, 2 * half)) * libm::ldexp(1.0, -half);
    }
    let larger = ((hypot(z.re, z.im) + z.re.abs()) / 2.0).sqrt();
    let smaller = z.im.abs() / (2.0 * larger);
    let (re, im) = if z.re >= 0.0 { (larger, smaller) } else { (smaller, larger) };
    Complex::new(re, im.copysign(z.im))
}

fn exponential(z: Complex) -> Complex {
    if z.re.is_finite() && exp(z.re).is_infinite() && z.im != 0.0 {
        return from_polar(exp(z.re / 2.0), z.im) * exp(z.re / 2.0);
    }
    from_polar(exp(z.re), z.im)
}

fn logarithm(z: Complex) -> Complex {
    let (x, y) = (z.re.abs(), z.im.abs());
    let (large, small) = if x < y { (y, x) } else { (x, y) };
    let real = if (0.5..2.0).contains(&large) {
        log1p(libm::fma(small, small, (large - 1.0) * (large + 1.0))) / 2.0
    } else if large > HUGE {
        log(hypot(x / 2.0, y / 2.0)) + LN_2
    } else if large < 1.0 / HUGE {
        log(hypot(x * HUGE, y * HUGE)) - log(HUGE)
    } else {
        log(hypot(x, y))
    };
    Complex::new(real, atan2(z.im, z.re))
}

fn log_one_plus(z: Complex) -> Complex {
    let mut result = logarithm(z + 1.0);
    if z.re.abs() < 0.5 && z.im.abs() < 2.0 {
        result.re = log1p(libm::fma(z.re, z.re, libm::fma(z.im, z.im, 2.0 * z.re))) / 2.0;
    }
    result
}

fn power(base: Complex, exponent: Complex) -> Complex {
    if exponent == Complex::ZERO || base == Complex::ONE {
        return Complex::ONE;
    } else if base == Complex::ZERO && exponent.re > 0.0 {
        return Complex::ZERO;
    }
    let (radius, angle) = (hypot(base.re, base.im), atan2(base.im, base.re));
    let length = libm::pow(radius, exponent.re) * exp(-exponent.im * angle);
    from_polar(length, exponent.re * angle + scale(log(radius), exponent.im))
}

fn hyperbolic_sine(z: Complex) -> Complex {
    Complex::new(sinh(z.re) * cos(z.im), scale(cosh(z.re), sin(z.im)))
}

fn hyperbolic_cosine(z: Complex) -> Complex {
    Complex::new(cosh(z.re) * cos(z.im), scale(sinh(z.re), sin(z.im)))
}

fn hyperbolic_tangent(z: Complex) -> Complex {
    if z.re.abs() > 20.0 {
        return Complex::new(z.re.signum(), 2.0 * sin(2.0 * z.im) * exp(-2.0 * z.re.abs()));
    }
    let denominator = sinh(z.re).powi(2) + cos(z.im).powi(2);
    Complex::new(sinh(z.re) * cosh(z.re), sin(z.im) * cos(z.im)) / denominator
}

fn arc_sine_and_cosine(z: Complex) -> (Complex, Complex) {
    let (sine, cosine, height) = if z.re.abs().max(z.im.abs()) > HUGE {
        (atan2(z.re, z.im.abs()), atan2(z.im.abs(), z.re), logarithm(z).re + LN_2)
    } else {
        let (a, b) = (square_root(-z + 1.0), square_root(z + 1.0));
        (atan2(z.re, (a * b).re), 2.0 * atan2(a.re, b.re), asinh((a.conj() * b).im))
    };
    let height = height.copysign(z.im);
    (Complex::new(sine, height), Complex::new(cosine, -height))
}

fn area_tangent(z: Complex) -> Complex {
    let (x, y) = (z.re.abs(), z.im.abs());
    let (re, im) = if x.max(y) > HUGE {
        let radius = hypot(x / 2.0, y / 2.0);
        (if radius.is_finite() { x / radius / radius / 4.0 } else { 0.0 }, FRAC_PI_2)
    } else if x == 1.0 && y < 1.0 / HUGE {
        ((LN_2 - log(y)) / 2.0, atan2(y, 0.0) / 2.0)
    } else {
        let re = log1p(4.0 * x / ((1.0 - x).powi(2) + y * y)) / 4.0;
        (re, atan2(2.0 * y, (1.0 - x) * (1.0 + x) - y * y) / 2.0)
    };
    Complex::new(re.copysign(z.re), im.copysign(z.im))
}
