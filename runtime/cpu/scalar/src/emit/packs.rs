//! One elementary function of several floats at once, in a 128-bit vector.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, Value};
use ferrule_compiler::scalar::{Binary, Body, Cast, Lane, Scalar, ScalarId, Unary};
use ferrule_cpu_math::{Schedule, expand_step};
use ferrule_ir::IdMap;
use rustc_hash::FxHashSet;

use super::instructions::conditions;
use super::{Emitter, type_of};

/// The vector of a type that is not `Bool`.
pub fn vector_of(lane: Lane) -> ir::Type {
    type_of(lane).by(128 / lane.bits()).expect("every type has a 128-bit vector")
}

impl Emitter<'_> {
    /// The members that are still to be computed, and whose inputs are defined here.
    pub(super) fn members_to_compute(&self, pack: &[ScalarId]) -> Vec<ScalarId> {
        let is_computable = |member: ScalarId| {
            let (mut pending, mut seen) = (vec![member], FxHashSet::default());
            while let Some(id) = pending.pop() {
                match self.body.step(id) {
                    _ if self.is_ready(id) || !seen.insert(id) => {}
                    Scalar::Input(_) => return false,
                    step => pending.extend(step.operands()),
                }
            }
            true
        };
        pack.iter().copied().filter(|&id| !self.is_ready(id) && is_computable(id)).collect()
    }

    /// Computes steps that apply one function to operands that are ready.
    pub(super) fn pack(&mut self, members: &[ScalarId]) {
        let (step, lane) = self.body.steps()[members[0]];
        let operands = members.iter().flat_map(|&member| self.body.step(member).operands());
        let operands: Vec<_> = operands.map(|operand| self.operand(operand)).collect();
        let mut vector = self.cursor.ins().splat(vector_of(lane), operands[0]);
        for (position, &operand) in operands.iter().enumerate().skip(1) {
            vector = self.cursor.ins().insertlane(vector, operand, position as u8);
        }

        let mut function = Body::default();
        let input = function.push(Scalar::Input(0), lane);
        let output = expand_step(&mut function, step.map(|_| input), lane, Schedule::Latency);
        let mut values: IdMap<ScalarId, Value> = IdMap::default();
        for (id, &(step, _)) in function.steps().iter() {
            let value = match step {
                Scalar::Input(_) => vector,
                _ => self.vector_step(&function, id, &values),
            };
            values.push(value);
        }
        for (position, &member) in members.iter().enumerate() {
            let value = self.cursor.ins().extractlane(values[output], position as u8);
            self.define(&[member], &[value]);
        }
    }

    /// A step of an expanded function. A `Bool` is a mask as wide as what was compared.
    fn vector_step(
        &mut self,
        function: &Body,
        id: ScalarId,
        values: &IdMap<ScalarId, Value>,
    ) -> Value {
        let (step, lane) = function.steps()[id];
        let is_float = lane.is_float();
        let ins = self.cursor.ins();
        match step {
            Scalar::Constant(bits) => {
                let bytes = bits.to_le_bytes()[..lane.bits() as usize / 8]
                    .repeat(128 / lane.bits() as usize);
                let constant = self.cursor.func.dfg.constants.insert(bytes.into());
                self.cursor.ins().vconst(vector_of(lane), constant)
            }
            Scalar::Unary(Unary::Abs, a) => ins.fabs(values[a]),
            Scalar::Unary(Unary::Negate, a) => ins.fneg(values[a]),
            Scalar::Unary(Unary::Sqrt, a) => ins.sqrt(values[a]),
            Scalar::Binary(op, a, b) => {
                let count = function.known_bits(b).unwrap_or(0) as i64;
                let (a, b) = (values[a], values[b]);
                match op {
                    Binary::Add if is_float => ins.fadd(a, b),
                    Binary::Sub if is_float => ins.fsub(a, b),
                    Binary::Add => ins.iadd(a, b),
                    Binary::Sub => ins.isub(a, b),
                    Binary::Mul => ins.fmul(a, b),
                    Binary::Div => ins.fdiv(a, b),
                    Binary::And | Binary::Or | Binary::Xor => self.logic(op, a, b),
                    Binary::ShiftLeft | Binary::ShiftRightLogical => {
                        let count = ins.iconst(ir::types::I32, count);
                        let ins = self.cursor.ins();
                        if op == Binary::ShiftLeft {
                            ins.ishl(a, count)
                        } else {
                            ins.ushr(a, count)
                        }
                    }
                    Binary::Lesser | Binary::Greater => {
                        let (low, high) = if op == Binary::Lesser { (a, b) } else { (b, a) };
                        let mask = ins.fcmp(FloatCC::LessThan, low, high);
                        self.blend(lane, mask, a, b)
                    }
                    _ => unreachable!("no elementary function has {op:?}"),
                }
            }
            Scalar::Compare(predicate, a, b) => {
                ins.fcmp(conditions(predicate).1, values[a], values[b])
            }
            Scalar::Select(mask, yes, no) => {
                self.blend(lane, values[mask], values[yes], values[no])
            }
            Scalar::MulAdd(a, b, c) => ins.fma(values[a], values[b], values[c]),
            Scalar::Cast(Cast::Bits, a) => {
                ins.bitcast(vector_of(lane), MemFlagsData::new(), values[a])
            }
            _ => unreachable!("no elementary function has {step:?}"),
        }
    }

    fn blend(&mut self, lane: Lane, mask: Value, yes: Value, no: Value) -> Value {
        let mask = self.cursor.ins().bitcast(vector_of(lane), MemFlagsData::new(), mask);
        self.cursor.ins().bitselect(mask, yes, no)
    }
}
