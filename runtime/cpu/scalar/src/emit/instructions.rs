//! The instructions for each step.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, InstBuilder, InstructionData, MemFlagsData, Opcode, Value};
use ferrule_compiler::scalar::{Binary, Cast, Lane, Predicate, Scalar, ScalarId, Unary};
use ferrule_core::Result;

use super::packs::vector_of;
use super::{Emitter, type_of};

/// There, a `select` of floats is a jump, and moving a float to an integer register is slow.
const X86: bool = cfg!(target_arch = "x86_64");

impl Emitter<'_> {
    /// Computes a step whose operands are ready.
    pub(super) fn instruction(&mut self, id: ScalarId) -> Result<Value> {
        let lane = self.body.lane(id);
        let value = match self.body.step(id) {
            Scalar::Input(_) | Scalar::Constant(_) => Some(self.operand(id)),
            Scalar::Unary(op, a) => self.unary(op, lane, a),
            Scalar::Binary(op, a, b) if lane.is_float() => self.float_binary(op, lane, a, b),
            Scalar::Binary(op, a, b) => self.integer_binary(op, lane, a, b),
            Scalar::Compare(predicate, a, b) => Some(self.compare(predicate, a, b)),
            Scalar::Select(condition, yes, no) => Some(self.select(lane, condition, yes, no)),
            Scalar::Fma(a, b, c) | Scalar::MulAdd(a, b, c) if self.machine.has_fma => {
                let [a, b, c] = [a, b, c].map(|id| self.operand(id));
                Some(self.cursor.ins().fma(a, b, c))
            }
            Scalar::MulAdd(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|id| self.operand(id));
                let product = self.cursor.ins().fmul(a, b);
                Some(self.cursor.ins().fadd(product, c))
            }
            Scalar::Fma(..) => None,
            Scalar::Cast(op, a) => self.cast(op, lane, a),
        };
        value.map_or_else(|| self.evaluate(id), Ok)
    }

    fn unary(&mut self, op: Unary, lane: Lane, a: ScalarId) -> Option<Value> {
        let (a, rounds) = (self.operand(a), self.machine.has_round);
        let ins = self.cursor.ins();
        Some(match op {
            Unary::Not if lane == Lane::Bool => ins.bxor_imm_u(a, 1),
            Unary::Not => ins.bnot(a),
            Unary::Clz => ins.clz(a),
            Unary::Popcnt => ins.popcnt(a),
            Unary::Abs => ins.fabs(a),
            Unary::Negate => ins.fneg(a),
            Unary::Sqrt => ins.sqrt(a),
            Unary::Floor if rounds => ins.floor(a),
            Unary::Ceil if rounds => ins.ceil(a),
            Unary::Trunc if rounds => ins.trunc(a),
            Unary::RoundEven if rounds => ins.nearest(a),
            _ => return None,
        })
    }

    fn float_binary(&mut self, op: Binary, lane: Lane, a: ScalarId, b: ScalarId) -> Option<Value> {
        let (a, b) = (self.operand(a), self.operand(b));
        let ins = self.cursor.ins();
        Some(match op {
            Binary::Add => ins.fadd(a, b),
            Binary::Sub => ins.fsub(a, b),
            Binary::Mul => ins.fmul(a, b),
            Binary::Div => ins.fdiv(a, b),
            Binary::Min => ins.fmin(a, b),
            Binary::Max => ins.fmax(a, b),
            Binary::Lesser | Binary::Greater => {
                let (low, high) = if op == Binary::Lesser { (a, b) } else { (b, a) };
                let ordered = ins.fcmp(FloatCC::LessThan, low, high);
                self.cursor.ins().select(ordered, a, b)
            }
            Binary::Pow => self.pow(lane, a, b),
            _ => return None,
        })
    }

    fn integer_binary(
        &mut self,
        op: Binary,
        lane: Lane,
        a: ScalarId,
        b: ScalarId,
    ) -> Option<Value> {
        if let Some((x, count)) = self.rotation(op, lane, a, b) {
            return Some(self.cursor.ins().rotl_imm_u(x, count as i64));
        }
        let known = self.body.known_bits(b);
        let (a, b) = (self.operand(a), self.operand(b));
        let float_lane = type_of(lane.as_float());
        if matches!(op, Binary::And | Binary::Or | Binary::Xor) {
            // The signs of floats are set without leaving their registers.
            if X86 && known.is_none() && [a, b].iter().any(|&x| self.uncast(x).is_some()) {
                let [a, b] = [a, b].map(|x| self.bitcast(float_lane, x));
                let result = self.logic(op, a, b);
                return Some(self.bitcast(type_of(lane), result));
            }
            return Some(self.logic(op, a, b));
        }
        let in_range = known.is_some_and(|count| count < lane.bits().into());
        let last_bit = i64::from(lane.bits()) - 1;
        let ins = self.cursor.ins();
        Some(match op {
            Binary::Add => ins.iadd(a, b),
            Binary::Sub => ins.isub(a, b),
            Binary::Mul => ins.imul(a, b),
            Binary::Min => ins.smin(a, b),
            Binary::Max => ins.smax(a, b),
            Binary::MinUnsigned => ins.umin(a, b),
            Binary::MaxUnsigned => ins.umax(a, b),
            Binary::ShiftRightArithmetic if in_range => ins.sshr(a, b),
            Binary::ShiftRightArithmetic => {
                let most = ins.iconst(type_of(lane), last_bit);
                let count = self.cursor.ins().umin(b, most);
                self.cursor.ins().sshr(a, count)
            }
            Binary::ShiftLeft | Binary::ShiftRightLogical => {
                let shifted = if op == Binary::ShiftLeft { ins.ishl(a, b) } else { ins.ushr(a, b) };
                if in_range {
                    return Some(shifted);
                }
                let past = self.cursor.ins().icmp_imm_u(IntCC::UnsignedGreaterThan, b, last_bit);
                let zero = self.cursor.ins().iconst(type_of(lane), 0);
                self.cursor.ins().select(past, zero, shifted)
            }
            Binary::Div | Binary::DivUnsigned | Binary::Rem | Binary::RemUnsigned => {
                self.divide(op, lane, a, b)
            }
            _ => return None,
        })
    }

    pub(super) fn logic(&mut self, op: Binary, a: Value, b: Value) -> Value {
        match op {
            Binary::And => self.cursor.ins().band(a, b),
            Binary::Or => self.cursor.ins().bor(a, b),
            _ => self.cursor.ins().bxor(a, b),
        }
    }

    /// The operand and the count, if this step joins the two halves of a rotation to the left.
    fn rotation(
        &mut self,
        op: Binary,
        lane: Lane,
        a: ScalarId,
        b: ScalarId,
    ) -> Option<(Value, u64)> {
        let shift = |wanted| {
            [a, b].into_iter().find_map(|id| match self.body.step(id) {
                Scalar::Binary(op, x, count) if op == wanted => {
                    Some((x, self.body.known_bits(count)?))
                }
                _ => None,
            })
        };
        let ((x, left), (y, right)) =
            (shift(Binary::ShiftLeft)?, shift(Binary::ShiftRightLogical)?);
        let whole = left.checked_add(right) == Some(lane.bits().into());
        (op == Binary::Or && x == y && whole).then(|| (self.operand(x), left))
    }

    /// The divisors that can trap are replaced with 1, and their results chosen afterwards.
    fn divide(&mut self, op: Binary, lane: Lane, a: Value, b: Value) -> Value {
        let signed = matches!(op, Binary::Div | Binary::Rem);
        let one = self.cursor.ins().iconst(type_of(lane), 1);
        let raised = self.cursor.ins().iadd_imm_u(b, i64::from(signed));
        let traps =
            self.cursor.ins().icmp_imm_u(IntCC::UnsignedLessThanOrEqual, raised, i64::from(signed));
        let divisor = self.cursor.ins().select(traps, one, b);
        let all_ones = self.cursor.ins().iconst(type_of(lane), lane.mask() as i64);
        let (result, by_zero) = match op {
            Binary::Div => {
                let (quotient, negated) =
                    (self.cursor.ins().sdiv(a, divisor), self.cursor.ins().ineg(a));
                (self.cursor.ins().select(traps, negated, quotient), all_ones)
            }
            Binary::DivUnsigned => (self.cursor.ins().udiv(a, divisor), all_ones),
            Binary::Rem => (self.cursor.ins().srem(a, divisor), a),
            _ => (self.cursor.ins().urem(a, divisor), a),
        };
        self.cursor.ins().select(b, result, by_zero)
    }

    fn compare(&mut self, predicate: Predicate, a: ScalarId, b: ScalarId) -> Value {
        let is_float = self.body.lane(a).is_float();
        let ((integer, float), a, b) = (conditions(predicate), self.operand(a), self.operand(b));
        if is_float {
            self.cursor.ins().fcmp(float, a, b)
        } else {
            self.cursor.ins().icmp(integer, a, b)
        }
    }

    fn select(&mut self, lane: Lane, condition: ScalarId, yes: ScalarId, no: ScalarId) -> Value {
        let (yes, no) = (self.operand(yes), self.operand(no));
        let mask = match self.body.step(condition) {
            // Floats are rarely equal, so that jump is predicted, and costs less than a mask.
            Scalar::Compare(Predicate::Eq | Predicate::Ne, a, _)
                if self.body.lane(a).is_float() =>
            {
                None
            }
            _ if !(X86 && lane.is_float()) => None,
            Scalar::Compare(predicate, a, b) if self.body.lane(a) == lane => {
                let vector = vector_of(lane);
                let [a, b] = [a, b].map(|id| {
                    let scalar = self.operand(id);
                    self.cursor.ins().splat(vector, scalar)
                });
                let masks = self.cursor.ins().fcmp(conditions(predicate).1, a, b);
                let masks = self.bitcast(vector, masks);
                Some(self.cursor.ins().extractlane(masks, 0))
            }
            _ => {
                let bit = self.operand(condition);
                let mask = self.cursor.ins().bmask(type_of(lane.as_integer()), bit);
                Some(self.bitcast(type_of(lane), mask))
            }
        };
        let condition = self.operand(condition);
        match mask {
            Some(mask) => self.cursor.ins().bitselect(mask, yes, no),
            None => self.cursor.ins().select(condition, yes, no),
        }
    }

    fn cast(&mut self, op: Cast, to: Lane, a: ScalarId) -> Option<Value> {
        let (from, a, kind) = (self.body.lane(a), self.operand(a), type_of(to));
        let signed = match op {
            Cast::Bits => return Some(self.bitcast(kind, a)),
            Cast::FromHalf | Cast::ToHalf => return None,
            Cast::Signed => true,
            Cast::Unsigned => false,
        };
        let (ins, widens) = (self.cursor.ins(), to.bits() > from.bits());
        Some(match (from.is_float(), to.is_float(), signed) {
            (true, true, _) if widens => ins.fpromote(kind, a),
            (true, true, _) => ins.fdemote(kind, a),
            (true, false, true) => ins.fcvt_to_sint_sat(kind, a),
            (true, false, false) => ins.fcvt_to_uint_sat(kind, a),
            (false, true, true) => ins.fcvt_from_sint(kind, a),
            (false, true, false) => ins.fcvt_from_uint(kind, a),
            (false, false, _) if !widens => ins.ireduce(kind, a),
            (false, false, true) => ins.sextend(kind, a),
            (false, false, false) => ins.uextend(kind, a),
        })
    }

    fn bitcast(&mut self, kind: ir::Type, value: Value) -> Value {
        let source = self.uncast(value).filter(|&x| self.cursor.func.dfg.value_type(x) == kind);
        source.unwrap_or_else(|| self.cursor.ins().bitcast(kind, MemFlagsData::new(), value))
    }

    /// The value that this one is the bits of, if it is a bit cast.
    fn uncast(&self, value: Value) -> Option<Value> {
        let dfg = &self.cursor.func.dfg;
        match dfg.insts[dfg.value_def(value).inst()?] {
            InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. } => Some(arg),
            _ => None,
        }
    }
}

pub fn conditions(predicate: Predicate) -> (IntCC, FloatCC) {
    match predicate {
        Predicate::Eq => (IntCC::Equal, FloatCC::Equal),
        Predicate::Ne => (IntCC::NotEqual, FloatCC::NotEqual),
        Predicate::Lt => (IntCC::SignedLessThan, FloatCC::LessThan),
        Predicate::Le => (IntCC::SignedLessThanOrEqual, FloatCC::LessThanOrEqual),
        Predicate::LtUnsigned => (IntCC::UnsignedLessThan, FloatCC::LessThan),
        Predicate::LeUnsigned => (IntCC::UnsignedLessThanOrEqual, FloatCC::LessThanOrEqual),
    }
}
