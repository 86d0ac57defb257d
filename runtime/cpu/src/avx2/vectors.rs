//! Each scalar step as AVX2 instructions.
//!
//! All values of a sweep have the same number of lanes. If any is 64 bits wide there are four, and
//! a 32-bit value takes the low half of each, with anything in the high half. A `Bool` is a mask
//! over its whole lane.

use ferrule_compiler::scalar::{Binary, Cast, Lane, Predicate, Unary};
use rustc_hash::FxHashMap;

use super::block::{Block, Instruction, Pool, Vector};
use super::encode::*;

const EQUAL: u8 = 0x00;
const UNORDERED: u8 = 0x03;
const NOT_EQUAL: u8 = 0x04;
const ORDERED: u8 = 0x07;
const LESS: u8 = 0x11;
const LESS_OR_EQUAL: u8 = 0x12;

const LOGICAL_RIGHT: u8 = 2;
const ARITHMETIC_RIGHT: u8 = 4;
const LEFT: u8 = 6;

/// Writes a block.
pub struct Vectors<'a> {
    pub block: Block,
    /// The bytes in a lane: 4 or 8.
    pub slot: usize,
    pool: &'a mut Pool,
    constants: FxHashMap<usize, Vector>,
}

fn is_64(lane: Lane) -> bool {
    lane.bits() == 64
}

fn sign_bit(lane: Lane) -> u64 {
    1 << (lane.bits() - 1)
}

impl<'a> Vectors<'a> {
    pub fn new(slot: usize, pool: &'a mut Pool) -> Self {
        Self { block: Block::default(), slot, pool, constants: FxHashMap::default() }
    }

    pub fn lanes(&self) -> usize {
        32 / self.slot
    }

    pub fn bytes(&mut self, byte: impl Fn(usize) -> u8) -> Vector {
        let position = self.pool.position(std::array::from_fn(byte));
        *self
            .constants
            .entry(position)
            .or_insert_with(|| self.block.push(Instruction::Constant(position)))
    }

    /// A constant whose lane `i` has `bits(i)`.
    pub fn lane_by_lane(&mut self, bits: impl Fn(usize) -> u64) -> Vector {
        let slot = self.slot;
        self.bytes(|i| bits(i / slot).to_le_bytes()[i % slot])
    }

    pub fn splat(&mut self, bits: u64, lane: Lane) -> Vector {
        match lane {
            Lane::Bool => self.bytes(|_| if bits == 0 { 0 } else { u8::MAX }),
            _ => self.bytes(|i| bits.to_le_bytes()[i % (lane.bits() as usize / 8)]),
        }
    }

    pub fn op1(&mut self, op: Vex, a: Vector) -> Vector {
        self.block.push(Instruction::Unary { op, a, immediate: None })
    }

    pub fn op2(&mut self, op: Vex, a: Vector, b: Vector) -> Vector {
        self.block.push(Instruction::Binary { op, a, b, immediate: None })
    }

    pub fn with_constant(&mut self, op: Vex, a: Vector, bits: u64, lane: Lane) -> Vector {
        let constant = self.splat(bits, lane);
        self.op2(op, a, constant)
    }

    fn with_immediate(&mut self, op: Vex, a: Vector, immediate: u8) -> Vector {
        self.block.push(Instruction::Unary { op, a, immediate: Some(immediate) })
    }

    fn shift_by(&mut self, extension: u8, lane: Lane, a: Vector, count: u8) -> Vector {
        let op = SHIFT_BY_IMMEDIATE.plus(u8::from(is_64(lane)));
        self.block.push(Instruction::Shift { op, extension, a, count })
    }

    fn compare_floats(&mut self, relation: u8, lane: Lane, a: Vector, b: Vector) -> Vector {
        let op = CMPPS.double(is_64(lane));
        self.block.push(Instruction::Binary { op, a, b, immediate: Some(relation) })
    }

    fn not(&mut self, a: Vector) -> Vector {
        self.with_constant(PXOR, a, 1, Lane::Bool)
    }

    pub fn select(&mut self, mask: Vector, then: Vector, otherwise: Vector) -> Vector {
        self.block.push(Instruction::Blend { mask, then, otherwise })
    }

    /// The low `width` bytes of each lane, side by side.
    pub fn pack(&mut self, a: Vector, width: usize) -> Vector {
        let (slot, half) = (self.slot, self.lanes() / 2 * width);
        if width == slot {
            return a;
        }
        if width == 4 {
            let even = self.bytes(|i| if i % 4 == 0 { (i / 2 % 8) as u8 } else { 0 });
            return self.op2(PERMD, even, a);
        }
        // Bytes move only within a half, so each half packs its own, in different places.
        let control = self.bytes(|i| match (i % 16).checked_sub(i / 16 * half) {
            Some(byte) if byte < half => (byte / width * slot + byte % width) as u8,
            _ => 0x80,
        });
        let halves = self.op2(PSHUFB, a, control);
        let swapped = self.with_immediate(PERMQ.w(true), halves, 0x4E);
        self.op2(POR, halves, swapped)
    }

    /// The even lanes of `a`, and then the odd lanes of `b`.
    pub fn deinterleave(&mut self, a: Vector, b: Vector) -> Vector {
        let (op, order) =
            if self.slot == 8 { (SHUFPS.double(true), 0b1010) } else { (SHUFPS, 0b11_01_10_00) };
        let mixed = self.block.push(Instruction::Binary { op, a, b, immediate: Some(order) });
        self.with_immediate(PERMQ.w(true), mixed, 0b11_01_10_00)
    }

    /// The lanes of two vectors by turns.
    pub fn interleave(&mut self, even: Vector, odd: Vector) -> [Vector; 2] {
        let [a, b] = [UNPCKLPS, UNPCKHPS].map(|op| self.op2(op.double(self.slot == 8), even, odd));
        [0x20, 0x31].map(|halves| {
            self.block.push(Instruction::Binary { op: PERM2F128, a, b, immediate: Some(halves) })
        })
    }

    pub fn reverse(&mut self, a: Vector) -> Vector {
        if self.slot == 8 {
            return self.with_immediate(PERMQ.w(true), a, 0b00_01_10_11);
        }
        let order = self.lane_by_lane(|lane| 7 - lane as u64);
        self.op2(PERMD, order, a)
    }

    /// A vector with all its lanes combined in the first.
    pub fn fold_lanes(&mut self, op: Binary, lane: Lane, mut a: Vector) -> Vector {
        let shuffles = [(PERMQ.w(true), 0x4E), (PSHUFD, 0x4E), (PSHUFD, 0xB1)];
        for &(shuffle, order) in &shuffles[..self.lanes().ilog2() as usize] {
            let other = self.with_immediate(shuffle, a, order);
            a = self.binary(op, lane, a, other).expect("monoids have instructions");
        }
        a
    }

    /// `None` here and below means that there is no short sequence.
    pub fn unary(&mut self, op: Unary, lane: Lane, a: Vector) -> Option<Vector> {
        let round = ROUNDPS.plus(u8::from(is_64(lane)));
        Some(match op {
            Unary::Not => self.not(a),
            Unary::Abs => self.with_constant(ANDPS, a, sign_bit(lane) - 1, lane),
            Unary::Negate => self.with_constant(XORPS, a, sign_bit(lane), lane),
            Unary::Sqrt => self.op1(SQRTPS.double(is_64(lane)), a),
            Unary::RoundEven => self.with_immediate(round, a, 8),
            Unary::Floor => self.with_immediate(round, a, 9),
            Unary::Ceil => self.with_immediate(round, a, 10),
            Unary::Trunc => self.with_immediate(round, a, 11),
            _ => return None,
        })
    }

    pub fn binary(&mut self, op: Binary, lane: Lane, a: Vector, b: Vector) -> Option<Vector> {
        if lane.is_float() {
            return self.float_binary(op, lane, a, b);
        }
        let wide = is_64(lane);
        let instruction = match (op, wide) {
            (Binary::And, _) => PAND,
            (Binary::Or, _) => POR,
            (Binary::Xor, _) => PXOR,
            (Binary::ShiftLeft, _) => PSLLVD.w(wide),
            (Binary::ShiftRightLogical, _) => PSRLVD.w(wide),
            (Binary::Add, true) => PADDQ,
            (Binary::Sub, true) => PSUBQ,
            (_, true) => return self.emulated_64(op, a, b),
            (Binary::Add, _) => PADDD,
            (Binary::Sub, _) => PSUBD,
            (Binary::Mul, _) => PMULLD,
            (Binary::Min, _) => PMINSD,
            (Binary::Max, _) => PMAXSD,
            (Binary::MinUnsigned, _) => PMINUD,
            (Binary::MaxUnsigned, _) => PMAXUD,
            (Binary::ShiftRightArithmetic, _) => PSRAVD,
            _ => return None,
        };
        Some(self.op2(instruction, a, b))
    }

    /// A shift by a constant, where that has an instruction of its own.
    pub fn shift(&mut self, op: Binary, lane: Lane, a: Vector, count: u64) -> Option<Vector> {
        let extension = match op {
            Binary::ShiftLeft => LEFT,
            Binary::ShiftRightLogical => LOGICAL_RIGHT,
            Binary::ShiftRightArithmetic if !is_64(lane) => ARITHMETIC_RIGHT,
            _ => return None,
        };
        Some(self.shift_by(extension, lane, a, count.min(64) as u8))
    }

    fn float_binary(&mut self, op: Binary, lane: Lane, a: Vector, b: Vector) -> Option<Vector> {
        let double = is_64(lane);
        let instruction = match op {
            Binary::Add => ADDPS,
            Binary::Sub => SUBPS,
            Binary::Mul => MULPS,
            Binary::Div => DIVPS,
            Binary::Lesser => MINPS,
            Binary::Greater => MAXPS,
            // The two orders differ only for zeros and NaNs, and `or` keeps both -0 and a NaN.
            Binary::Min => {
                let (one, other) =
                    (self.op2(MINPS.double(double), a, b), self.op2(MINPS.double(double), b, a));
                return Some(self.op2(ORPS, one, other));
            }
            Binary::Max => {
                let (one, other) =
                    (self.op2(MAXPS.double(double), a, b), self.op2(MAXPS.double(double), b, a));
                let (larger, nan) =
                    (self.op2(ANDPS, one, other), self.compare_floats(UNORDERED, lane, a, b));
                return Some(self.op2(ORPS, larger, nan));
            }
            _ => return None,
        };
        Some(self.op2(instruction.double(double), a, b))
    }

    fn emulated_64(&mut self, op: Binary, a: Vector, b: Vector) -> Option<Vector> {
        let lane = Lane::I64;
        let mut pick = |predicate, if_less, otherwise| {
            let is_less = self.compare(predicate, lane, a, b);
            Some(self.select(is_less, if_less, otherwise))
        };
        match op {
            Binary::Min => pick(Predicate::Lt, a, b),
            Binary::Max => pick(Predicate::Lt, b, a),
            Binary::MinUnsigned => pick(Predicate::LtUnsigned, a, b),
            Binary::MaxUnsigned => pick(Predicate::LtUnsigned, b, a),
            Binary::Mul => {
                let [a_high, b_high] = [a, b].map(|x| self.shift_by(LOGICAL_RIGHT, lane, x, 32));
                let [low, one, other] =
                    [(a, b), (a_high, b), (a, b_high)].map(|(x, y)| self.op2(PMULUDQ, x, y));
                let cross = self.op2(PADDQ, one, other);
                let high = self.shift_by(LEFT, lane, cross, 32);
                Some(self.op2(PADDQ, low, high))
            }
            Binary::ShiftRightArithmetic => {
                let zero = self.splat(0, lane);
                let sign = self.op2(PCMPGTQ, zero, a);
                let positive = self.op2(PXOR, a, sign);
                let shifted = self.op2(PSRLVD.w(true), positive, b);
                Some(self.op2(PXOR, shifted, sign))
            }
            _ => None,
        }
    }

    pub fn compare(&mut self, predicate: Predicate, lane: Lane, a: Vector, b: Vector) -> Vector {
        let (equal, greater) = if is_64(lane) { (PCMPEQQ, PCMPGTQ) } else { (PCMPEQD, PCMPGTD) };
        let mask = match predicate {
            Predicate::Eq if lane.is_float() => self.compare_floats(EQUAL, lane, a, b),
            Predicate::Ne if lane.is_float() => self.compare_floats(NOT_EQUAL, lane, a, b),
            Predicate::Lt if lane.is_float() => self.compare_floats(LESS, lane, a, b),
            Predicate::Le if lane.is_float() => self.compare_floats(LESS_OR_EQUAL, lane, a, b),
            Predicate::Eq => self.op2(equal, a, b),
            Predicate::Lt => self.op2(greater, b, a),
            Predicate::Ne | Predicate::Le => {
                let opposite =
                    self.op2(if predicate == Predicate::Ne { equal } else { greater }, a, b);
                self.not(opposite)
            }
            Predicate::LtUnsigned | Predicate::LeUnsigned => {
                let [a, b] = [a, b].map(|x| self.with_constant(PXOR, x, sign_bit(lane), lane));
                let signed =
                    if predicate == Predicate::LtUnsigned { Predicate::Lt } else { Predicate::Le };
                return self.compare(signed, lane, a, b);
            }
        };
        if self.slot == 8 && !is_64(lane) { self.with_immediate(PSHUFD, mask, 0xA0) } else { mask }
    }

    pub fn cast(&mut self, cast: Cast, from: Lane, to: Lane, a: Vector) -> Option<Vector> {
        use Cast::{Bits, FromHalf, Signed, ToHalf, Unsigned};
        use Lane::{F32, F64, I32, I64};
        Some(match (cast, from, to) {
            (Bits, ..) | (Signed | Unsigned, I64, I32) => a,
            (Signed, I32, I64) => self.with_constant(PMULDQ, a, 1, I32),
            (Unsigned, I32, I64) => self.with_constant(PAND, a, u32::MAX.into(), I64),
            (Signed, I32, F32) => self.op1(CVTDQ2PS, a),
            (Signed, I32, F64) | (Signed | Unsigned, F32, F64) => {
                let packed = self.pack(a, 4);
                self.op1(if from == I32 { CVTDQ2PD } else { CVTPS2PD }, packed)
            }
            (Signed | Unsigned, F64, F32) => {
                let packed = self.op1(CVTPD2PS, a);
                self.op1(PMOVZXDQ, packed)
            }
            (Unsigned, I32, F32) => {
                let halves = [
                    self.shift_by(LOGICAL_RIGHT, I32, a, 16),
                    self.with_constant(PAND, a, 0xFFFF, I32),
                ];
                let [a, c] = halves.map(|half| self.op1(CVTDQ2PS, half));
                let b = self.splat(65536_f32.to_bits().into(), F32);
                self.block.push(Instruction::Fma { double: false, variant: 0, a, b, c })
            }
            (Signed | Unsigned, I64, F64) => self.i64_to_f64(a, cast == Signed),
            (Signed, F32, I32) => {
                // The instruction gives MIN for all that it cannot represent.
                let limit = self.splat(2_147_483_648_f32.to_bits().into(), F32);
                let too_large = self.compare_floats(LESS_OR_EQUAL, F32, limit, a);
                let truncated = self.op1(CVTTPS2DQ, a);
                let saturated = self.op2(PXOR, truncated, too_large);
                let is_number = self.compare_floats(ORDERED, F32, a, a);
                self.op2(PAND, saturated, is_number)
            }
            (Signed, F64, I32) => {
                let is_number = self.compare_floats(ORDERED, F64, a, a);
                let number = self.op2(ANDPS, a, is_number);
                let clamped = self.with_constant(
                    MINPS.double(true),
                    number,
                    f64::from(i32::MAX).to_bits(),
                    F64,
                );
                let packed = self.op1(CVTTPD2DQ, clamped);
                self.op1(PMOVZXDQ, packed)
            }
            (FromHalf, ..) => {
                let packed = self.pack(a, 2);
                let floats = self.op1(CVTPH2PS, packed);
                if self.slot == 8 { self.op1(PMOVZXDQ, floats) } else { floats }
            }
            (ToHalf, ..) => {
                let halves = self.block.push(Instruction::ToHalf(a));
                self.op1(PMOVZXWD, halves)
            }
            _ => return None,
        })
    }

    /// Puts each half in the mantissa of a power of two, so that only the last addition rounds.
    fn i64_to_f64(&mut self, a: Vector, signed: bool) -> Vector {
        let (low_base, high_base) =
            (2_f64.powi(52), 2_f64.powi(84) + if signed { 2_f64.powi(63) } else { 0.0 });
        let exponent = self.splat(low_base.to_bits(), Lane::F64);
        let low = self.block.push(Instruction::Binary {
            op: PBLENDD,
            a,
            b: exponent,
            immediate: Some(0xAA),
        });
        let high = self.shift_by(LOGICAL_RIGHT, Lane::I64, a, 32);
        let high = self.with_constant(PXOR, high, high_base.to_bits(), Lane::I64);
        let high = self.with_constant(
            SUBPS.double(true),
            high,
            (high_base + low_base).to_bits(),
            Lane::F64,
        );
        self.op2(ADDPS.double(true), high, low)
    }
}
