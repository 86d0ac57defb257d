//! One scalar step over a run of lanes, precompiled.

use ferrule_compiler::scalar::{Binary, Cast, Lane, Predicate, Scalar, Unary, evaluate};
use ferrule_cpu_base::Isa;

type Plain = unsafe fn(*mut u8, [*mut u8; 3], usize);

/// The bytes of one lane in a tile. A `Bool` is 0 or 1 in 32 bits.
pub fn lane_bytes(lane: Lane) -> usize {
    if lane.bits() == 64 { 8 } else { 4 }
}

/// A step's loop.
#[derive(Clone, Copy)]
pub enum Routine {
    Plain(Plain),
    MathUnary(unsafe fn(*mut u8, *const u8, usize)),
    MathBinary(unsafe fn(*mut u8, *const u8, *const u8, usize)),
    /// A rare step, left to its definition one lane at a time.
    Rare {
        step: Scalar,
        lane: Lane,
        operand: Lane,
    },
}

/// A loop that the compiler vectorizes, from operand types and an expression.
macro_rules! each {
    (|$($name:ident: $type:ty),+| $value:expr) => {
        Some(|out: *mut u8, operands: [*mut u8; 3], count: usize| {
            for i in 0..count {
                let mut operands = operands.iter();
                // SAFETY: `Routine::apply`'s caller promises `count` lanes of these types.
                unsafe {
                    $(let $name = operands.next().unwrap_unchecked().cast::<$type>().add(i).read();)+
                    write_lane(out, i, $value);
                }
            }
        })
    };
}

#[inline(always)]
unsafe fn write_lane<T>(out: *mut u8, i: usize, value: T) {
    // SAFETY: the caller's promise.
    unsafe { out.cast::<T>().add(i).write(value) }
}

macro_rules! float_steps {
    ($step:expr, $f:ty) => {
        match $step {
            Scalar::Unary(Unary::Abs, _) => each!(|a: $f| a.abs()),
            Scalar::Unary(Unary::Negate, _) => each!(|a: $f| -a),
            Scalar::Unary(Unary::Sqrt, _) => each!(|a: $f| a.sqrt()),
            Scalar::Unary(Unary::Floor, _) => each!(|a: $f| a.floor()),
            Scalar::Unary(Unary::Ceil, _) => each!(|a: $f| a.ceil()),
            Scalar::Unary(Unary::Trunc, _) => each!(|a: $f| a.trunc()),
            Scalar::Unary(Unary::RoundEven, _) => each!(|a: $f| a.round_ties_even()),
            Scalar::Binary(Binary::Add, ..) => each!(|a: $f, b: $f| a + b),
            Scalar::Binary(Binary::Sub, ..) => each!(|a: $f, b: $f| a - b),
            Scalar::Binary(Binary::Mul, ..) => each!(|a: $f, b: $f| a * b),
            Scalar::Binary(Binary::Div, ..) => each!(|a: $f, b: $f| a / b),
            Scalar::Binary(Binary::Lesser, ..) => each!(|a: $f, b: $f| if a < b { a } else { b }),
            Scalar::Binary(Binary::Greater, ..) => each!(|a: $f, b: $f| if a > b { a } else { b }),
            // Both orders of one comparison differ only for zeros and NaNs.
            Scalar::Binary(Binary::Min, ..) => each!(|a: $f, b: $f| {
                let (one, other) = (if a < b { a } else { b }, if b < a { b } else { a });
                one.to_bits() | other.to_bits()
            }),
            Scalar::Binary(Binary::Max, ..) => each!(|a: $f, b: $f| {
                let (one, other) = (if a > b { a } else { b }, if b > a { b } else { a });
                let both = <$f>::from_bits(one.to_bits() & other.to_bits());
                if a.is_nan() || b.is_nan() { a + b } else { both }
            }),
            Scalar::Compare(Predicate::Eq, ..) => each!(|a: $f, b: $f| u32::from(a == b)),
            Scalar::Compare(Predicate::Ne, ..) => each!(|a: $f, b: $f| u32::from(a != b)),
            Scalar::Compare(Predicate::Lt, ..) => each!(|a: $f, b: $f| u32::from(a < b)),
            Scalar::Compare(Predicate::Le, ..) => each!(|a: $f, b: $f| u32::from(a <= b)),
            Scalar::MulAdd(..) if cfg!(target_arch = "x86_64") => {
                each!(|a: $f, b: $f, c: $f| a * b + c)
            }
            Scalar::MulAdd(..) | Scalar::Fma(..) => each!(|a: $f, b: $f, c: $f| a.mul_add(b, c)),
            _ => None,
        }
    };
}

macro_rules! integer_steps {
    ($step:expr, $s:ty, $u:ty) => {{
        const BITS: $u = <$u>::BITS as $u;
        match $step {
            Scalar::Unary(Unary::Not, _) => each!(|a: $u| !a),
            Scalar::Unary(Unary::Clz, _) => each!(|a: $u| <$u>::from(a.leading_zeros())),
            Scalar::Unary(Unary::Popcnt, _) => each!(|a: $u| <$u>::from(a.count_ones())),
            Scalar::Binary(op, ..) => match op {
                Binary::Add => each!(|a: $u, b: $u| a.wrapping_add(b)),
                Binary::Sub => each!(|a: $u, b: $u| a.wrapping_sub(b)),
                Binary::Mul => each!(|a: $u, b: $u| a.wrapping_mul(b)),
                Binary::Div => each!(|a: $s, b: $s| if b == 0 { -1 } else { a.wrapping_div(b) }),
                Binary::Rem => each!(|a: $s, b: $s| if b == 0 { a } else { a.wrapping_rem(b) }),
                Binary::DivUnsigned => each!(|a: $u, b: $u| a.checked_div(b).unwrap_or(<$u>::MAX)),
                Binary::RemUnsigned => each!(|a: $u, b: $u| a.checked_rem(b).unwrap_or(a)),
                Binary::Min => each!(|a: $s, b: $s| a.min(b)),
                Binary::Max => each!(|a: $s, b: $s| a.max(b)),
                Binary::MinUnsigned => each!(|a: $u, b: $u| a.min(b)),
                Binary::MaxUnsigned => each!(|a: $u, b: $u| a.max(b)),
                Binary::And => each!(|a: $u, b: $u| a & b),
                Binary::Or => each!(|a: $u, b: $u| a | b),
                Binary::Xor => each!(|a: $u, b: $u| a ^ b),
                Binary::ShiftLeft => each!(|a: $u, b: $u| if b < BITS { a << b } else { 0 }),
                Binary::ShiftRightLogical => {
                    each!(|a: $u, b: $u| if b < BITS { a >> b } else { 0 })
                }
                Binary::ShiftRightArithmetic => each!(|a: $s, b: $u| a >> b.min(BITS - 1)),
                _ => None,
            },
            Scalar::Compare(predicate, ..) => match predicate {
                Predicate::Eq => each!(|a: $s, b: $s| u32::from(a == b)),
                Predicate::Ne => each!(|a: $s, b: $s| u32::from(a != b)),
                Predicate::Lt => each!(|a: $s, b: $s| u32::from(a < b)),
                Predicate::Le => each!(|a: $s, b: $s| u32::from(a <= b)),
                Predicate::LtUnsigned => each!(|a: $u, b: $u| u32::from(a < b)),
                Predicate::LeUnsigned => each!(|a: $u, b: $u| u32::from(a <= b)),
            },
            _ => None,
        }
    }};
}

fn cast(cast: Cast, from: Lane, to: Lane) -> Option<Plain> {
    use Cast::{Bits, Signed, Unsigned};
    use Lane::{F32, F64, I32, I64};
    match (cast, from, to) {
        (Bits, I32 | F32, _) => each!(|a: u32| a),
        (Bits, I64 | F64, _) => each!(|a: u64| a),
        (Signed | Unsigned, I64, I32) => each!(|a: u64| a as u32),
        (Signed | Unsigned, F32, F64) => each!(|a: f32| f64::from(a)),
        (Signed | Unsigned, F64, F32) => each!(|a: f64| a as f32),
        (Signed, I32, I64) => each!(|a: i32| i64::from(a)),
        (Signed, I32, F32) => each!(|a: i32| a as f32),
        (Signed, I32, F64) => each!(|a: i32| f64::from(a)),
        (Signed, I64, F32) => each!(|a: i64| a as f32),
        (Signed, I64, F64) => each!(|a: i64| a as f64),
        (Signed, F32, I32) => each!(|a: f32| a as i32),
        (Signed, F32, I64) => each!(|a: f32| a as i64),
        (Signed, F64, I32) => each!(|a: f64| a as i32),
        (Signed, F64, I64) => each!(|a: f64| a as i64),
        (Unsigned, I32, I64) => each!(|a: u32| u64::from(a)),
        (Unsigned, I32, F32) => each!(|a: u32| a as f32),
        (Unsigned, F32, I32) => each!(|a: f32| a as u32),
        _ => None,
    }
}

fn plain(step: Scalar, lane: Lane, operand: Lane) -> Option<Plain> {
    match (step, operand) {
        (Scalar::Cast(op, _), _) => cast(op, operand, lane),
        (Scalar::Select(..), _) if lane.bits() == 64 => {
            each!(|on: u32, a: u64, b: u64| if on != 0 { a } else { b })
        }
        (Scalar::Select(..), _) => each!(|on: u32, a: u32, b: u32| if on != 0 { a } else { b }),
        (Scalar::Unary(Unary::Not, _), Lane::Bool) => each!(|a: u32| a ^ 1),
        (_, Lane::Bool | Lane::I32) => integer_steps!(step, i32, u32),
        (_, Lane::I64) => integer_steps!(step, i64, u64),
        (_, Lane::F32) => float_steps!(step, f32),
        (_, Lane::F64) => float_steps!(step, f64),
    }
}

impl Routine {
    /// The loop for a step whose result has type `lane` and whose first operand has type `operand`.
    pub fn new(step: Scalar, lane: Lane, operand: Lane, isa: Isa) -> Self {
        let math = || match step {
            Scalar::Unary(op, _) => {
                ferrule_cpu_math::tile_function(op, lane, isa).map(Self::MathUnary)
            }
            Scalar::Binary(op, ..) => {
                ferrule_cpu_math::binary_tile_function(op, lane, isa).map(Self::MathBinary)
            }
            _ => None,
        };
        plain(step, lane, operand).map(Self::Plain).or_else(math).unwrap_or(Self::Rare {
            step,
            lane,
            operand,
        })
    }

    /// Computes `count` lanes.
    ///
    /// # Safety
    /// `out` and the operands that the step has must each hold `count` lanes of their type. `out`
    /// may be an operand of the same size, but may not otherwise overlap one.
    #[inline]
    pub unsafe fn apply(&self, out: *mut u8, operands: [*mut u8; 3], count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                Self::Plain(run) => run(out, operands, count),
                Self::MathUnary(run) => run(out, operands[0], count),
                Self::MathBinary(run) => run(out, operands[0], operands[1], count),
                Self::Rare { step, lane, operand } => {
                    let (size, arity) = (lane_bytes(operand), step.operands().count());
                    for i in 0..count {
                        let mut bits = [0_u64; 3];
                        for (bits, operand) in bits.iter_mut().zip(&operands[..arity]) {
                            operand.add(i * size).copy_to(std::ptr::from_mut(bits).cast(), size);
                        }
                        let result = evaluate(step, lane, operand, bits).to_le_bytes();
                        out.add(i * lane_bytes(lane)).copy_from(result.as_ptr(), lane_bytes(lane));
                    }
                }
            }
        }
    }
}
