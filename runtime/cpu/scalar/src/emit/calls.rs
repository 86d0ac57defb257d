//! Steps that are left to Rust functions.

use std::sync::LazyLock;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{self, InstBuilder, Value};
use cranelift_codegen::isa::CallConv;
use ferrule_compiler::scalar::{Body, Lane, ScalarId, evaluate};
use ferrule_core::Result;
use ferrule_ir::Id;

use super::{ADDRESS, Emitter, signature, type_of};
use crate::code::{Code, Machine};

/// A step to evaluate. Its result replaces the first operand.
#[repr(C)]
struct Request<'a> {
    body: &'a Body,
    step: usize,
    operands: [u64; 3],
}

extern "C" fn serve(request: &mut Request<'_>) {
    let (body, id) = (request.body, ScalarId::new(request.step));
    let step = body.step(id);
    let operand_lane = step.operands().next().map_or(Lane::Bool, |first| body.lane(first));
    request.operands[0] = evaluate(step, body.lane(id), operand_lane, request.operands);
}

// The C library's `pow` lets a signalling NaN win over a base of 1 or an exponent of 0.
extern "C" fn single_pow(x: f32, y: f32) -> f32 {
    if x == 1.0 || y == 0.0 { 1.0 } else { x.powf(y) }
}

extern "C" fn double_pow(x: f64, y: f64) -> f64 {
    if x == 1.0 || y == 0.0 { 1.0 } else { x.powf(y) }
}

fn preserving_signature(machine: &Machine) -> ir::Signature {
    ir::Signature { call_conv: CallConv::PreserveAll, ..signature(machine, &[ADDRESS], &[]) }
}

/// Code that calls [`serve`] and keeps every register, so that a call on a rare path does not make
/// the common path spill its floats.
fn preserving_serve() -> Result<*const u8> {
    static CODE: LazyLock<Result<Code>> = LazyLock::new(|| {
        let machine = Machine::host()?;
        let mut function = ir::Function::new();
        function.signature = preserving_signature(machine);
        let entry = function.dfg.make_block();
        let request = function.dfg.append_block_param(entry, ADDRESS);
        let mut cursor = FuncCursor::new(&mut function);
        cursor.insert_block(entry);
        call(&mut cursor, signature(machine, &[ADDRESS], &[]), serve as *const u8, &[request]);
        cursor.ins().return_(&[]);
        Code::compile(&*machine.isa, function)
    });
    CODE.as_ref().map(Code::address).map_err(Clone::clone)
}

fn call(
    cursor: &mut FuncCursor<'_>,
    signature: ir::Signature,
    callee: *const u8,
    arguments: &[Value],
) -> ir::Inst {
    let signature = cursor.func.import_signature(signature);
    let callee = cursor.ins().iconst(ADDRESS, callee.expose_provenance() as i64);
    cursor.ins().call_indirect(signature, callee, arguments)
}

impl Emitter<'_> {
    pub(super) fn pow(&mut self, lane: Lane, x: Value, y: Value) -> Value {
        let callee =
            if lane == Lane::F32 { single_pow as *const u8 } else { double_pow as *const u8 };
        let signature = signature(self.machine, &[type_of(lane); 2], &[type_of(lane)]);
        let call = call(&mut self.cursor, signature, callee, &[x, y]);
        self.cursor.func.dfg.first_result(call)
    }

    /// Any step whose operands are ready, by its reference meaning.
    pub(super) fn evaluate(&mut self, id: ScalarId) -> Result<Value> {
        let slot = self.request.unwrap_or_else(|| self.stack_slot(size_of::<Request<'_>>()));
        self.request = Some(slot);
        let words = [std::ptr::from_ref(self.body).expose_provenance(), id.index(), 0, 0, 0];
        for (field, word) in words.into_iter().enumerate() {
            let word = self.cursor.ins().iconst(ADDRESS, word as i64);
            self.cursor.ins().stack_store(ADDRESS, word, slot, 8 * field as i32);
        }
        let operands = std::mem::offset_of!(Request<'_>, operands) as i32;
        for (position, operand) in self.body.step(id).operands().enumerate() {
            let value = self.operand(operand);
            self.cursor.ins().stack_store(ADDRESS, value, slot, operands + 8 * position as i32);
        }
        let request = self.cursor.ins().stack_addr(ADDRESS, slot, 0);
        call(&mut self.cursor, preserving_signature(self.machine), preserving_serve()?, &[request]);
        Ok(self.cursor.ins().stack_load(ADDRESS, type_of(self.body.lane(id)), slot, operands))
    }
}
