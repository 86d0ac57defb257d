//! Elementwise ops and conversions.

use ferrule_ir::op::{BinaryOp, Direction, SpecialOp, UnaryOp};
use ferrule_ir::{ElementClass, ElementType, OpKind};

use super::generator::{Generator, Value};
use super::operands::Need;
use super::range::Range;

/// How far a back end's transcendental function may be from the true one.
pub const FUNCTION_ULPS: f64 = 6.0;

impl Generator {
    pub fn elementwise(&mut self) -> Option<Value> {
        let x = self.any();
        match (self.rng.usize(..10), x.element().class()) {
            (0, _) => self.selection(&x),
            (_, ElementClass::Pred) => Some(self.logic(&x)),
            (_, ElementClass::Complex) => Some(self.complex(&x)),
            (_, ElementClass::Signed | ElementClass::Unsigned) => Some(self.integer(&x)),
            (1 | 2, _) => self.function(&x),
            (3, _) => self.discontinuous(&x),
            _ => Some(self.arithmetic(&x)),
        }
    }

    /// Applies one of `ops` to `x` and another value, in either order.
    fn with_other(&mut self, ops: &[BinaryOp], x: &Value) -> Value {
        let (op, other) = (self.choose(ops), self.partner(x, Need::Nothing));
        if self.rng.bool() { self.binary(op, x, &other) } else { self.binary(op, &other, x) }
    }

    /// A second operand, often one of the constants that a simplifier looks for.
    fn partner(&mut self, x: &Value, need: Need) -> Value {
        if !self.one_in(4) {
            return self.operand(&x.shape, need);
        }
        let number = self.choose(&[0.0, 1.0, -1.0, 2.0, 0.5, 3.0, 4.0]);
        self.splat(&x.shape, number)
    }

    fn selection(&mut self, x: &Value) -> Option<Value> {
        let other = self.partner(x, Need::Exact);
        let condition = if x.range.is_exact() && !self.one_in(3) {
            let directions =
                if x.element().is_complex() { &Direction::ALL[..2] } else { Direction::ALL };
            let direction = self.choose(directions);
            self.compare(direction, x, &other)
        } else {
            let dims = if self.one_in(4) { &[] } else { x.dims() };
            self.operand(&x.shape.with_dims(dims).with_element(ElementType::Pred), Need::Exact)
        };
        Some(if self.rng.bool() {
            self.select(&condition, x, &other)
        } else {
            self.select(&condition, &other, x)
        })
    }

    fn logic(&mut self, x: &Value) -> Value {
        use BinaryOp::*;
        if self.one_in(4) {
            self.unary(UnaryOp::Not, x)
        } else {
            self.with_other(&[And, Or, Xor, Min, Max, Add, Multiply], x)
        }
    }

    fn integer(&mut self, x: &Value) -> Value {
        use BinaryOp::*;
        use UnaryOp::*;
        match self.rng.usize(..12) {
            0 | 1 => {
                let signed = x.element().class() == ElementClass::Signed;
                let op = self
                    .choose(&[Not, Negate, Clz, Popcnt, Abs, Sign][..if signed { 6 } else { 4 }]);
                self.unary(op, x)
            }
            2 => {
                let [low, high] = [(); 2].map(|()| self.partner(x, Need::Exact));
                self.simple(OpKind::Clamp, &[&low, x, &high], Range::SMALL)
            }
            3..=5 => self.with_other(
                &[ShiftLeft, ShiftRightLogical, ShiftRightArithmetic, Divide, Remainder, Power],
                x,
            ),
            _ => self.with_other(&[Add, Add, Subtract, Multiply, And, Or, Xor, Min, Max], x),
        }
    }

    fn complex(&mut self, x: &Value) -> Value {
        if self.one_in(3) {
            let op = self.choose(&[UnaryOp::Negate, UnaryOp::Real, UnaryOp::Imag]);
            return self.unary(op, x);
        }
        self.with_other(&[BinaryOp::Add, BinaryOp::Subtract, BinaryOp::Multiply], x)
    }

    fn arithmetic(&mut self, x: &Value) -> Value {
        use BinaryOp::*;
        match self.rng.usize(..12) {
            0 | 1 => {
                let op = self.choose(&[UnaryOp::Negate, UnaryOp::Abs]);
                self.unary(op, x)
            }
            2 => {
                let other = self.operand(&x.shape, Need::Small);
                let divisor = self.at_least_one(&other);
                self.simple(OpKind::Binary(Divide), &[x, &divisor], Range { grid: 0.0, ..x.range })
            }
            3 => {
                let [b, c] = [(); 2].map(|()| self.partner(x, Need::Nothing));
                let range = x.range.times(b.range).plus(c.range);
                // A narrow result may be rounded once, or first to `f32`.
                self.simple(OpKind::Fma, &[x, &b, &c], range.maybe_rounded(1.0, ElementType::F32))
            }
            _ => self.with_other(&[Add, Add, Subtract, Multiply, Multiply, Min, Max], x),
        }
    }

    /// `|x| + 1`, at which logarithms, roots and reciprocals magnify no error.
    pub fn at_least_one(&mut self, x: &Value) -> Value {
        let magnitude = self.unary(UnaryOp::Abs, x);
        self.with_number(BinaryOp::Add, &magnitude, 1.0)
    }

    fn function(&mut self, x: &Value) -> Option<Value> {
        use UnaryOp::*;
        if x.element().bits() < 16 {
            return None;
        }
        let x = if x.range.is_exact() { self.settle(x) } else { x.clone() };
        let (bound, unary) = (x.range.bound, OpKind::Unary);
        // Each op with the largest result and slope, and whether it takes `|x| + 1`.
        let (kind, largest, slope, positive) = self.choose(&[
            (unary(Exp), bound.exp(), bound.exp(), false),
            (unary(Exp2), bound.exp2(), bound.exp2(), false),
            (unary(Expm1), bound.exp(), bound.exp(), false),
            (unary(Tanh), 1.0, 1.0, false),
            (unary(Logistic), 1.0, 1.0, false),
            (unary(Sin), 1.0, 1.0, false),
            (unary(Cos), 1.0, 1.0, false),
            (OpKind::Special(SpecialOp::Erf), 1.0, 1.2, false),
            (OpKind::Special(SpecialOp::Erfc), 2.0, 1.2, false),
            (unary(Log), (bound + 2.0).ln(), 1.0, true),
            (unary(Log2), (bound + 2.0).log2(), 1.5, true),
            (unary(Log1p), (bound + 3.0).ln(), 1.0, true),
            (unary(Sqrt), (bound + 2.0).sqrt(), 1.0, true),
            (unary(Cbrt), (bound + 2.0).cbrt(), 1.0, true),
            (unary(Rsqrt), 1.0, 1.0, true),
            (OpKind::Binary(BinaryOp::Atan2), 2.0, 1.0, true),
            (OpKind::Binary(BinaryOp::Power), (bound + 2.0).powi(2), 2.0 * bound + 4.0, true),
        ]);
        if largest > 1e3 {
            return None;
        }
        let x = if positive { self.at_least_one(&x) } else { x };
        let range = Range { bound: largest, error: x.range.error * slope, ..x.range };
        let range = range.approximated(FUNCTION_ULPS, computed_in(x.element()));
        if let OpKind::Binary(_) = kind {
            let number = self.choose(&[2.0, 1.5, 1.0, 0.5, 0.0]);
            let second = self.splat(&x.shape, number);
            return Some(self.simple(kind, &[&x, &second], range));
        }
        Some(self.simple(kind, &[&x], range))
    }

    fn discontinuous(&mut self, x: &Value) -> Option<Value> {
        use UnaryOp::*;
        if !x.range.is_exact() {
            return None;
        }
        let whole = Range { bound: x.range.bound.ceil().max(1.0), grid: 1.0, ..x.range };
        Some(match self.rng.usize(..8) {
            0 => {
                // Adding zero fixes the sign of a zero divisor, and so that of an infinity.
                let divisor = self.operand(&x.shape, Need::Small);
                let divisor = self.with_number(BinaryOp::Add, &divisor, 0.0);
                let range = Range { finite: false, ..Range::exact(4.0 * x.range.bound, 0.0) };
                self.simple(OpKind::Binary(BinaryOp::Divide), &[x, &divisor], range)
            }
            1 => {
                let divisor = self.partner(x, Need::Exact);
                let range = Range { finite: false, ..x.range.or(divisor.range) };
                self.simple(OpKind::Binary(BinaryOp::Remainder), &[x, &divisor], range)
            }
            2 => {
                let (exponent_bits, mantissa_bits) = (self.rng.u32(2..9), self.rng.u32(1..12));
                let range = Range { bound: 2.0 * x.range.bound, finite: false, ..x.range };
                self.simple(OpKind::ReducePrecision { exponent_bits, mantissa_bits }, &[x], range)
            }
            _ => {
                let op = self.choose(&[Floor, Ceil, RoundEven, RoundAway, Sign, IsFinite]);
                self.simple(OpKind::Unary(op), &[x], whole)
            }
        })
    }

    pub fn conversion(&mut self) -> Option<Value> {
        let (x, element) = (self.any(), self.element());
        if !x.range.is_exact() {
            return (x.element().is_float() && element.is_float())
                .then(|| self.convert(&x, element));
        }
        match self.rng.usize(..8) {
            0 => self.bitcast(&x),
            1 if matches!(x.element(), ElementType::F32 | ElementType::F64) => {
                let (real, imaginary) = (self.settle(&x), self.operand(&x.shape, Need::Small));
                Some(self.binary(BinaryOp::Complex, &real, &imaginary))
            }
            _ => (x.element() != element).then(|| self.convert(&x, element)),
        }
    }

    fn bitcast(&mut self, x: &Value) -> Option<Value> {
        use ElementType::*;
        let element = self.choose(&[U4, S8, U8, U16, S32, U32, S64]);
        let (from, to) = (x.element().bits() as usize, element.bits() as usize);
        if x.element().is_complex() || from < 4 || !from.is_power_of_two() {
            return None;
        }
        let dims = match x.dims() {
            dims if from == to => dims.to_vec(),
            dims if from > to => [dims, &[from / to]].concat(),
            [rows @ .., last] if *last == to / from => rows.to_vec(),
            _ => return None,
        };
        let x = self.with_known_bits(x);
        Some(self.shaped(
            OpKind::BitcastConvert,
            &[&x],
            x.shape.with_element(element).with_dims(&dims),
            Range::SMALL,
        ))
    }

    /// An exact value with no NaN and no -0, whose signs may differ between back ends.
    pub fn with_known_bits(&mut self, x: &Value) -> Value {
        if !x.element().is_float() {
            return x.clone();
        }
        let finite = if x.range.finite { x.clone() } else { self.settle(x) };
        self.with_number(BinaryOp::Add, &finite, 0.0)
    }
}

/// The type in which functions of `element` are computed.
pub fn computed_in(element: ElementType) -> ElementType {
    if element.bits() < 32 { ElementType::F32 } else { element }
}
