//! Elementwise ops on complex numbers, in terms of their parts.
//!
//! All but plain arithmetic is computed in f64, by formulas that neither cancel nor overflow early.

use std::ops;

use ferrule_ir::op::{BinaryOp, Direction, UnaryOp};

use super::{Binary, Cast, Lane, Predicate, Term, Unary};

const INFINITY: f64 = f64::INFINITY;

/// Two floats of one type.
#[derive(Clone, Copy)]
pub struct Complex<'a> {
    pub re: Term<'a>,
    pub im: Term<'a>,
}

impl<'a> Complex<'a> {
    pub fn new(re: Term<'a>, im: Term<'a>) -> Self {
        Self { re, im }
    }

    pub fn real(re: Term<'a>) -> Self {
        Self::new(re, re.splat(0.0))
    }

    pub fn map(self, replace: impl Fn(Term<'a>) -> Term<'a>) -> Self {
        Self::new(replace(self.re), replace(self.im))
    }

    /// This number, or `other` where `condition` is true.
    pub fn unless(self, condition: Term<'a>, other: Self) -> Self {
        Self::new(self.re.unless(condition, other.re), self.im.unless(condition, other.im))
    }

    /// `op(self)`, for the ops whose result is complex.
    pub fn unary(self, op: UnaryOp) -> Self {
        let z = self.cast(Lane::F64);
        let value = match op {
            UnaryOp::Negate => return -self,
            UnaryOp::Cbrt => Self::polar(z.abs().unary(Unary::Cbrt), z.arg() / 3.0),
            UnaryOp::Cos => z.times_i().cosh(),
            UnaryOp::Exp => z.exp(),
            UnaryOp::Exp2 => Self::real(z.re.splat(2.0)).power(z),
            UnaryOp::Log2 => z.log().map(|part| part * std::f64::consts::LOG2_E),
            UnaryOp::Expm1 => z.expm1(),
            UnaryOp::Log => z.log(),
            UnaryOp::Log1p => z.log1p(),
            UnaryOp::Logistic => z.logistic(),
            UnaryOp::Rsqrt => z.rsqrt(),
            UnaryOp::Sign => z.map(|part| part / z.abs()).unless(z.is_zero(), z),
            UnaryOp::Sin => z.swap().sinh().swap(),
            UnaryOp::Sqrt => z.sqrt(),
            UnaryOp::Tan => z.swap().tanh().swap(),
            UnaryOp::Tanh => z.tanh(),
            _ => unreachable!("the verifier refuses {op:?} of a complex number"),
        };
        value.cast(self.re.lane())
    }

    /// `op(self, other)`.
    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        let in_f64 = |function: fn(Self, Self) -> Self| {
            function(self.cast(Lane::F64), other.cast(Lane::F64)).cast(self.re.lane())
        };
        match op {
            BinaryOp::Add => self + other,
            BinaryOp::Subtract => Self::new(self.re - other.re, self.im - other.im),
            BinaryOp::Multiply => self * other,
            BinaryOp::Max => self.extreme(other, Direction::Ge, Direction::Lt),
            BinaryOp::Min => self.extreme(other, Direction::Le, Direction::Gt),
            BinaryOp::Divide if other.im.known() == Some(0) => self.map(|part| part / other.re),
            BinaryOp::Divide => in_f64(Self::divide),
            BinaryOp::Power => in_f64(Self::power),
            BinaryOp::Atan2 => in_f64(Self::atan2),
            _ => unreachable!("the verifier refuses {op:?} of complex numbers"),
        }
    }

    /// Orders by the real parts, then by the imaginary parts.
    pub fn compare(self, direction: Direction, other: Self) -> Term<'a> {
        let before =
            |a: Self, last, b: Self| a.re.lt(b.re) | (a.re.eq(b.re) & a.im.compare(last, b.im));
        match direction {
            Direction::Eq => self.re.eq(other.re) & self.im.eq(other.im),
            Direction::Ne => self.re.ne(other.re) | self.im.ne(other.im),
            Direction::Lt => before(self, Predicate::Lt, other),
            Direction::Le => before(self, Predicate::Le, other),
            Direction::Gt => before(other, Predicate::Lt, self),
            Direction::Ge => before(other, Predicate::Le, self),
        }
    }

    /// Of two numbers that have no order, this one wins if it holds a NaN.
    fn extreme(self, other: Self, wins: Direction, loses: Direction) -> Self {
        let by_nan = (self.re.is_nan() | self.im.is_nan()) & !self.compare(loses, other);
        other.unless(self.compare(wins, other) | by_nan, self)
    }

    /// The magnitude, which is infinite if either part is.
    pub fn abs(self) -> Term<'a> {
        let (down, up) = self.scales();
        let z = self.map(|part| part * down);
        (z.re.fma(z.re, z.im * z.im).unary(Unary::Sqrt) * up).unless(self.is_infinite(), INFINITY)
    }

    /// A power of two that brings the greater part near 1, and its reciprocal.
    fn scales(self) -> (Term<'a>, Term<'a>) {
        let least = match self.re.lane() {
            Lane::F32 => f32::MIN_POSITIVE.into(),
            _ => f64::MIN_POSITIVE,
        };
        let binade = |part: Term<'a>| (part.bits() & part.splat(INFINITY).bits()).as_float();
        let up = binade(self.re).binary(Binary::Greater, binade(self.im));
        let up = up.binary(Binary::Greater, least).binary(Binary::Lesser, 1.0 / least);
        (((up.splat(1.0).bits() << 1) - up.bits()).as_float(), up)
    }

    fn cast(self, lane: Lane) -> Self {
        self.map(|part| part.cast(Cast::Signed, lane))
    }

    fn swap(self) -> Self {
        Self::new(self.im, self.re)
    }

    fn times_i(self) -> Self {
        Self::new(-self.im, self.re)
    }

    fn is_zero(self) -> Term<'a> {
        self.re.eq(0.0) & self.im.eq(0.0)
    }

    fn is_infinite(self) -> Term<'a> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    fn is_finite(self) -> Term<'a> {
        self.re.is_finite() & self.im.is_finite()
    }

    fn arg(self) -> Term<'a> {
        self.im.binary(Binary::Atan2, self.re)
    }

    fn polar(radius: Term<'a>, angle: Term<'a>) -> Self {
        Self::new(radius * angle.unary(Unary::Cos), times(angle.unary(Unary::Sin), radius))
    }

    /// With the infinities and zeros of C's Annex G.
    fn divide(self, divisor: Self) -> Self {
        let direction =
            |z: Self| z.map(|part| part.is_infinite().select(part.splat(1.0), 0.0).copysign(part));
        let down = divisor.scales().0;
        let (z, w) = (self, divisor.map(|part| part * down));
        let z = z.unless(z.is_infinite(), direction(z));
        let w = w.unless(divisor.is_infinite(), direction(divisor));
        let (z_down, z_up) = z.scales();
        let z = z.map(|part| part * z_down);
        let norm = w.re.fma(w.re, w.im * w.im);
        let quotient = Self::new(dot(z.re, w.re, z.im, w.im), dot(z.im, w.re, -z.re, w.im));
        // The two scales are applied together where their product is finite, else one by one.
        let both = z_up * down;
        let apart = both.eq(0.0) | both.is_infinite();
        let scale = both.unless(apart, z_up).unless(divisor.is_infinite(), 0.0);
        let scale = scale.unless(
            self.is_infinite(),
            divisor.is_finite().select(scale.splat(INFINITY), f64::NAN),
        );
        let by_zero = self.map(|part| part * part.splat(INFINITY).copysign(divisor.re));
        quotient
            .map(|part| part / norm * scale * apart.select(down, 1.0))
            .unless(divisor.is_zero(), by_zero)
    }

    fn exp(self) -> Self {
        // Past 709, the radius overflows though a part may not.
        let huge = self.re.gt(709.0);
        let radius = self.re.unless(huge, self.re * 0.5).unary(Unary::Exp);
        let angle = self.im.unless(self.re.eq(-INFINITY) & !self.im.is_finite(), 0.0);
        Self::polar(radius, angle).map(|part| times(part, huge.select(radius, 1.0)))
    }

    fn expm1(self) -> Self {
        let half_sine = (self.im * 0.5).unary(Unary::Sin);
        let versine = half_sine * half_sine * 2.0;
        let re = self.re.unary(Unary::Expm1).fma(self.im.unary(Unary::Cos), -versine);
        let exp = self.exp();
        Self::new(re.unless(self.re.abs().gt(700.0), exp.re - 1.0), exp.im)
    }

    fn log(self) -> Self {
        let (a, b) = (self.re.abs(), self.im.abs());
        let (greater, lesser) = (a.binary(Binary::Greater, b), b.binary(Binary::Lesser, a));
        let ([aa, aa_rest], [bb, bb_rest]) = (square(greater), square(lesser));
        let [sum, sum_rest] = exact_sum(aa, aa.splat(-1.0));
        Self::new(self.log_abs((sum + bb) + (sum_rest + aa_rest + bb_rest)), self.arg())
    }

    fn log1p(self) -> Self {
        let ([aa, aa_rest], [bb, bb_rest]) = (square(self.re), square(self.im));
        let [sum, sum_rest] = exact_sum(self.re * 2.0, aa);
        let shifted = Self::new(self.re + 1.0, self.im);
        Self::new(shifted.log_abs((sum + bb) + (sum_rest + aa_rest + bb_rest)), shifted.arg())
    }

    /// The logarithm of the magnitude, whose square is one more than `excess`.
    fn log_abs(self, excess: Term<'a>) -> Term<'a> {
        let near_one = excess.gt(-0.75) & excess.lt(1e300);
        // Scaling keeps the magnitude from overflowing or from losing digits as a subnormal.
        let (down, up) = self.scales();
        let far = self.map(|part| part * down).abs().unary(Unary::Log) + up.unary(Unary::Log);
        near_one.select(excess.unary(Unary::Log1p) * 0.5, far)
    }

    fn logistic(self) -> Self {
        // With the exponential below 1 in magnitude, nothing overflows.
        let negative = self.re.lt(0.0);
        let small = (-self).unless(negative, self).exp();
        let numerator = Self::real(self.re.splat(1.0)).unless(negative, small);
        numerator.divide(Self::new(small.re + 1.0, small.im))
    }

    fn sqrt(self) -> Self {
        let (down, up) = self.scales();
        let z = self.map(|part| part * down);
        // An even power of two has an exact root; an odd one lends its spare factor.
        let odd = (up.bits() & (1 << 52)).eq(0);
        let half = (z.re.abs() + z.abs()) * odd.select(up.splat(1.0), 0.5);
        let greater = half.unary(Unary::Sqrt) * up.unless(odd, up * 0.5).unary(Unary::Sqrt);
        let greater = greater.unless(self.im.is_infinite(), INFINITY);
        let lesser = (self.im.abs() / (greater * 2.0)).unless(self.is_zero(), 0.0);
        let root = Self::new(greater, lesser.unless(self.im.is_infinite(), INFINITY));
        let root = root.unless(self.re.lt(0.0), root.swap());
        Self::new(root.re, root.im.copysign(self.im))
    }

    fn rsqrt(self) -> Self {
        let (root, radius) = (self.sqrt(), self.abs());
        let conjugate = Self::new(root.re, -root.im);
        conjugate
            .map(|part| part / radius)
            .unless(self.is_infinite(), conjugate.map(|part| part.splat(0.0).copysign(part)))
            .unless(self.is_zero(), Self::new(radius.splat(INFINITY), radius.splat(f64::NAN)))
    }

    fn sinh(self) -> Self {
        let [sinh, cosh, rest] = hyperbolic(self.re);
        Self::new(times(sinh, self.im.unary(Unary::Cos)), times(self.im.unary(Unary::Sin), cosh))
            .map(|part| times(part, rest))
    }

    fn cosh(self) -> Self {
        let [sinh, cosh, rest] = hyperbolic(self.re);
        Self::new(cosh * self.im.unary(Unary::Cos), times(self.im.unary(Unary::Sin), sinh))
            .map(|part| times(part, rest))
    }

    fn tanh(self) -> Self {
        let (sin, cos) = (self.im.unary(Unary::Sin), self.im.unary(Unary::Cos));
        let [sinh, cosh, _] = hyperbolic(self.re);
        let norm = sinh.fma(sinh, cos * cos);
        let decay = (self.re.abs() * -2.0).unary(Unary::Exp);
        let far = Self::new(sin.splat(1.0).copysign(self.re), times(decay, sin * cos * 4.0));
        let near = Self::new(sinh * cosh / norm, (sin * cos / norm).unless(sin.eq(0.0), sin));
        near.unless(self.re.abs().gt(22.0), far)
    }

    fn power(self, exponent: Self) -> Self {
        let one = Self::real(self.re.splat(1.0));
        let log = self.log();
        // A real exponent scales the magnitude exactly as it does for real numbers.
        let damping = times(exponent.im, -log.im).unary(Unary::Exp);
        let radius = self.abs().binary(Binary::Pow, exponent.re) * damping;
        let angle = times(log.im, exponent.re) + times(exponent.im, log.re);
        let general = Self::new(dot(exponent.re, log.re, -exponent.im, log.im), angle).exp();
        general
            .unless(radius.is_finite() & radius.gt(f64::MIN_POSITIVE), Self::polar(radius, angle))
            .unless(self.is_zero() & exponent.re.gt(0.0), Self::real(radius.splat(0.0)))
            .unless(exponent.is_zero() | self.compare(Direction::Eq, one), one)
    }

    /// `-i log((x + iy) / sqrt(x² + y²))`, where this number is `y`.
    fn atan2(self, x: Self) -> Self {
        let log = (x + self.times_i()).divide((x * x + self * self).sqrt()).log();
        -log.times_i()
    }
}

/// `a * b`, where a zero `a` stays zero even if `b` is not finite.
fn times<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    a * b.unless(a.eq(0.0) & !b.is_finite(), 1.0)
}

/// `a * b + c * d`, with no loss where the products cancel.
fn dot<'a>(a: Term<'a>, b: Term<'a>, c: Term<'a>, d: Term<'a>) -> Term<'a> {
    let product = c * d;
    let (sum, rest) = (a.fma(b, product), c.fma(d, -product));
    (sum + rest).unless(!rest.abs().gt(0.0), sum)
}

/// `x * x` and its rounding error.
fn square(x: Term<'_>) -> [Term<'_>; 2] {
    [x * x, x.fma(x, -(x * x))]
}

/// `a + b` and its rounding error.
fn exact_sum<'a>(a: Term<'a>, b: Term<'a>) -> [Term<'a>; 2] {
    let sum = a + b;
    let b_share = sum - a;
    [sum, (a - (sum - b_share)) + (b - b_share)]
}

/// The hyperbolic sine and cosine, short of a third factor that is 1 unless they would overflow.
fn hyperbolic(x: Term<'_>) -> [Term<'_>; 3] {
    let huge = x.abs().gt(709.0);
    let grown = x.abs().unless(huge, x.abs() * 0.5).unary(Unary::Expm1);
    let exp = grown + 1.0;
    let sinh = (grown + (grown / exp).unless(huge, 0.0)) * 0.5;
    let cosh = (grown * (grown / exp)).fma(0.5, 1.0).unless(huge, sinh);
    [sinh.copysign(x), cosh, huge.select(exp, 1.0)]
}

impl ops::Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.re + other.re, self.im + other.im)
    }
}

impl ops::Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::new(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
    }
}

impl ops::Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(|part| -part)
    }
}
