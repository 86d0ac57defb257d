//! The reference meaning of each step.

use ferrule_ir::{ElementType, numeric};

use super::{Binary, Cast, Lane, Predicate, Scalar, Unary};

impl Lane {
    /// The number of bits in a value.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }

    /// Whether this is `F32` or `F64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The integer type of the same width.
    pub const fn as_integer(self) -> Self {
        match self {
            Self::F32 => Self::I32,
            Self::F64 => Self::I64,
            other => other,
        }
    }

    /// The float type of the same width.
    pub const fn as_float(self) -> Self {
        match self {
            Self::I32 => Self::F32,
            Self::I64 => Self::F64,
            other => other,
        }
    }

    /// A value with every bit set.
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// An integer's bits, read as signed.
    pub(super) const fn signed(self, bits: u64) -> i64 {
        (bits << (64 - self.bits())) as i64 >> (64 - self.bits())
    }

    /// The number that a float's bits stand for.
    pub fn number(self, bits: u64) -> f64 {
        if self == Self::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }

    /// The bits of the float nearest to `number`.
    pub fn nearest(self, number: f64) -> u64 {
        if self == Self::F32 { (number as f32).to_bits().into() } else { number.to_bits() }
    }
}

/// The bits of a step's result, given those of its operands, all zero-extended.
///
/// `lane` is the result's type and `operand_lane` the first operand's. `MulAdd` rounds once, and
/// an `Input` gives `operands[0]`.
pub fn evaluate(step: Scalar, lane: Lane, operand_lane: Lane, operands: [u64; 3]) -> u64 {
    let [a, b, c] = operands;
    let bits = match step {
        Scalar::Input(_) => a,
        Scalar::Constant(bits) => bits,
        Scalar::Unary(op, _) => unary(op, lane, a),
        Scalar::Binary(op, ..) if lane.is_float() => {
            // An f64 is wide enough that rounding twice cannot change an f32's arithmetic.
            lane.nearest(float_binary(op, lane.number(a), lane.number(b)))
        }
        Scalar::Binary(op, ..) => integer_binary(op, lane, a, b),
        Scalar::Compare(predicate, ..) => compare(predicate, operand_lane, a, b).into(),
        Scalar::Select(..) => [c, b][usize::from(a != 0)],
        Scalar::Fma(..) | Scalar::MulAdd(..) if lane == Lane::F32 => {
            let [a, b, c] = operands.map(|bits| f32::from_bits(bits as u32));
            a.mul_add(b, c).to_bits().into()
        }
        Scalar::Fma(..) | Scalar::MulAdd(..) => {
            f64::from_bits(a).mul_add(f64::from_bits(b), f64::from_bits(c)).to_bits()
        }
        Scalar::Cast(op, _) => cast(op, operand_lane, lane, a),
    };
    bits & lane.mask()
}

fn unary(op: Unary, lane: Lane, bits: u64) -> u64 {
    let sign = 1 << (lane.bits() - 1);
    let function: fn(f64) -> f64 = match op {
        Unary::Not => return !bits,
        Unary::Clz => return (bits.leading_zeros() - (64 - lane.bits())).into(),
        Unary::Popcnt => return bits.count_ones().into(),
        Unary::Abs => return bits & !sign,
        Unary::Negate => return bits ^ sign,
        Unary::Sqrt => f64::sqrt,
        Unary::Floor => f64::floor,
        Unary::Ceil => f64::ceil,
        Unary::Trunc => f64::trunc,
        Unary::RoundEven => f64::round_ties_even,
        Unary::Cbrt => libm::cbrt,
        Unary::Cos => libm::cos,
        Unary::Erf => libm::erf,
        Unary::Exp => libm::exp,
        Unary::Expm1 => libm::expm1,
        Unary::Log => libm::log,
        Unary::Log1p => libm::log1p,
        Unary::Logistic => logistic,
        Unary::Sin => libm::sin,
        Unary::Tan => libm::tan,
        Unary::Tanh => libm::tanh,
    };
    lane.nearest(function(lane.number(bits)))
}

fn logistic(x: f64) -> f64 {
    let small = libm::exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

fn float_binary(op: Binary, a: f64, b: f64) -> f64 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => a % b,
        Binary::Min | Binary::Max if a.is_nan() || b.is_nan() => a + b,
        Binary::Min => std::cmp::min_by(a, b, f64::total_cmp),
        Binary::Max => std::cmp::max_by(a, b, f64::total_cmp),
        Binary::Lesser => [b, a][usize::from(a < b)],
        Binary::Greater => [b, a][usize::from(a > b)],
        Binary::Pow => libm::pow(a, b),
        Binary::Atan2 => libm::atan2(a, b),
        _ => unreachable!("{op:?} takes integers"),
    }
}

fn integer_binary(op: Binary, lane: Lane, a: u64, b: u64) -> u64 {
    let (x, y) = (lane.signed(a), lane.signed(b));
    match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div | Binary::DivUnsigned if b == 0 => u64::MAX,
        Binary::Rem | Binary::RemUnsigned if b == 0 => a,
        Binary::Div => x.wrapping_div(y) as u64,
        Binary::DivUnsigned => a / b,
        Binary::Rem => x.wrapping_rem(y) as u64,
        Binary::RemUnsigned => a % b,
        Binary::Min => x.min(y) as u64,
        Binary::Max => x.max(y) as u64,
        Binary::MinUnsigned => a.min(b),
        Binary::MaxUnsigned => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft | Binary::ShiftRightLogical if b >= 64 => 0,
        Binary::ShiftLeft => a << b,
        Binary::ShiftRightLogical => a >> b,
        Binary::ShiftRightArithmetic => (x >> b.min(63)) as u64,
        Binary::Lesser | Binary::Greater | Binary::Pow | Binary::Atan2 => {
            unreachable!("{op:?} takes floats")
        }
    }
}

fn compare(predicate: Predicate, lane: Lane, a: u64, b: u64) -> bool {
    let order = match predicate {
        Predicate::LtUnsigned | Predicate::LeUnsigned => Some(a.cmp(&b)),
        _ if lane.is_float() => lane.number(a).partial_cmp(&lane.number(b)),
        _ => Some(lane.signed(a).cmp(&lane.signed(b))),
    };
    order.map_or(predicate == Predicate::Ne, |order| match predicate {
        Predicate::Eq => order.is_eq(),
        Predicate::Ne => order.is_ne(),
        Predicate::Lt | Predicate::LtUnsigned => order.is_lt(),
        Predicate::Le | Predicate::LeUnsigned => order.is_le(),
    })
}

fn cast(op: Cast, from: Lane, to: Lane, bits: u64) -> u64 {
    let signed = match op {
        Cast::Bits => return bits,
        Cast::FromHalf => return to.nearest(numeric::to_f64(ElementType::F16, bits)),
        Cast::ToHalf => return numeric::from_f64(ElementType::F16, from.number(bits)),
        Cast::Signed => true,
        Cast::Unsigned => false,
    };
    if from.is_float() {
        let number = from.number(bits);
        return match (to, signed) {
            (Lane::F32 | Lane::F64, _) => to.nearest(number),
            (Lane::I64, true) => number as i64 as u64,
            (Lane::I64, false) => number as u64,
            (_, true) => number as i32 as u64,
            (_, false) => (number as u32).into(),
        };
    }
    let number = if signed { i128::from(from.signed(bits)) } else { i128::from(bits) };
    match to {
        Lane::F32 => (number as f32).to_bits().into(),
        Lane::F64 => (number as f64).to_bits(),
        _ => number as u64,
    }
}
