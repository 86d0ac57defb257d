//! From a program to machine code.

mod calls;
mod instructions;
mod packs;
mod placement;

use std::sync::atomic::AtomicBool;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, AbiParam, BlockArg, InstBuilder, MemFlagsData, Value, types};
use ferrule_compiler::scalar::{Body, Lane, ScalarId};
use ferrule_core::Result;
use ferrule_ir::{IdMap, Literal};
use rustc_hash::FxHashMap;

use crate::code::{Code, Machine};
use crate::program::{Block, Program, Statement, Strategy};

const ADDRESS: ir::Type = types::I64;

/// Takes the inputs, the outputs, the flag to poll and the table of floats. Gives 0 if it stopped.
type Entry = unsafe extern "C" fn(*const *const u8, *const *mut u8, &AtomicBool, *const u64) -> u8;

/// A program's machine code, with all that it points to.
pub struct Compiled {
    code: Code,
    /// Float constants are operands in memory, which costs no register and no instruction.
    floats: Vec<u64>,
    _literals: Vec<Literal>,
    _body: Box<Body>,
}

impl Compiled {
    pub fn new(mut program: Program) -> Result<Self> {
        let machine = Machine::host()?;
        let strategy = program.expand(machine.has_fma);
        let body = Box::new(program.body);
        let mut function = ir::Function::new();
        function.signature = signature(machine, &[ADDRESS; 4], &[types::I8]);
        let mut emitter = Emitter::new(machine, &mut function, &body, strategy);
        emitter.function(&mut program.code, program.bases, program.scratch_bytes)?;
        let floats = emitter.floats;
        let code = Code::compile(&*machine.isa, function)?;
        Ok(Self { code, floats, _literals: program.literals, _body: body })
    }

    /// Runs to the end and gives true, unless a loop sees `cancelled` first.
    ///
    /// # Safety
    /// The two arrays must hold a valid address for each of the program's inputs and outputs.
    #[inline]
    pub unsafe fn run(
        &self,
        inputs: *const *const u8,
        outputs: *const *mut u8,
        cancelled: &AtomicBool,
    ) -> bool {
        // SAFETY: the code was compiled with this signature. It touches only what `self` keeps
        // alive, and positions within the tensors that the caller vouches for.
        unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.code.address());
            entry(inputs, outputs, cancelled, self.floats.as_ptr()) != 0
        }
    }
}

fn signature(machine: &Machine, parameters: &[ir::Type], results: &[ir::Type]) -> ir::Signature {
    let mut signature = ir::Signature::new(machine.isa.default_call_conv());
    signature.params.extend(parameters.iter().copied().map(AbiParam::new));
    signature.returns.extend(results.iter().copied().map(AbiParam::new));
    signature
}

/// A `Bool` is a byte that is 0 or 1.
fn type_of(lane: Lane) -> ir::Type {
    match lane {
        Lane::Bool => types::I8,
        Lane::I32 => types::I32,
        Lane::I64 => types::I64,
        Lane::F32 => types::F32,
        Lane::F64 => types::F64,
    }
}

struct Emitter<'a> {
    machine: &'a Machine,
    cursor: FuncCursor<'a>,
    body: &'a Body,
    strategy: Strategy,
    /// The steps that have been computed on every path to the cursor.
    values: IdMap<ScalarId, Option<Value>>,
    /// The keys of `values`, in the order of their coming.
    computed: Vec<ScalarId>,
    /// The floats that the enclosing loops never change. They too are operands in memory, which
    /// leaves the registers to the values that the next trip is waiting for.
    parked: FxHashMap<ScalarId, ir::StackSlot>,
    floats: Vec<u64>,
    /// The function's own.
    parameters: [Value; 4],
    /// Where operands wait for a call to `evaluate`.
    request: Option<ir::StackSlot>,
}

impl<'a> Emitter<'a> {
    fn new(
        machine: &'a Machine,
        function: &'a mut ir::Function,
        body: &'a Body,
        strategy: Strategy,
    ) -> Self {
        let entry = function.dfg.make_block();
        let parameters = [(); 4].map(|()| function.dfg.append_block_param(entry, ADDRESS));
        let mut cursor = FuncCursor::new(function);
        cursor.insert_block(entry);
        Self {
            machine,
            cursor,
            body,
            strategy,
            values: IdMap::filled(body.steps().len(), None),
            computed: Vec::new(),
            parked: FxHashMap::default(),
            floats: Vec::new(),
            parameters,
            request: None,
        }
    }

    fn function(
        &mut self,
        code: &mut Block,
        bases: [ScalarId; 3],
        scratch_bytes: usize,
    ) -> Result<()> {
        let scratch = self.stack_slot(scratch_bytes);
        let scratch = self.cursor.ins().stack_addr(ADDRESS, scratch, 0);
        self.define(&bases, &[self.parameters[0], self.parameters[1], scratch]);
        self.block(code)?;
        self.finish_with(1);
        Ok(())
    }

    fn finish_with(&mut self, status: i64) {
        let status = self.cursor.ins().iconst(types::I8, status);
        self.cursor.ins().return_(&[status]);
    }

    fn stack_slot(&mut self, bytes: usize) -> ir::StackSlot {
        let slot = ir::StackSlotData::new(ir::StackSlotKind::ExplicitSlot, bytes as u32, 4);
        self.cursor.func.create_sized_stack_slot(slot)
    }

    fn define(&mut self, ids: &[ScalarId], values: &[Value]) {
        ids.iter().zip(values).for_each(|(&id, &value)| self.values[id] = Some(value));
        self.computed.extend(ids);
    }

    /// Runs `emit` for code that later code may bypass, and so forgets what it computes.
    fn scoped<T>(&mut self, emit: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.computed.len();
        let result = emit(self);
        self.computed.drain(mark..).for_each(|id| self.values[id] = None);
        result
    }

    /// A new basic block whose parameters are to be these values.
    fn label(&mut self, parameters: &[ScalarId]) -> ir::Block {
        let label = self.cursor.func.dfg.make_block();
        for &id in parameters {
            self.cursor.func.dfg.append_block_param(label, type_of(self.body.lane(id)));
        }
        label
    }

    fn start(&mut self, label: ir::Block, parameters: &[ScalarId]) {
        self.cursor.insert_block(label);
        let values = self.cursor.func.dfg.block_params(label).to_vec();
        self.define(parameters, &values);
    }

    fn jump(&mut self, label: ir::Block, arguments: &[ScalarId]) -> Result<()> {
        let arguments = arguments.iter().map(|&id| self.value(id).map(BlockArg::Value));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        self.cursor.ins().jump(label, &arguments);
        Ok(())
    }

    /// Goes on where `condition` is not 0. Gives the block, yet to be started, for where it is.
    fn branch(&mut self, condition: Value) -> ir::Block {
        let (yes, no) = (self.label(&[]), self.label(&[]));
        self.cursor.ins().brif(condition, yes, &[], no, &[]);
        self.start(yes, &[]);
        no
    }

    fn block(&mut self, block: &mut Block) -> Result<()> {
        let mut early = self.steps_in_order(block).into_iter().peekable();
        for statement in &mut block.statements {
            let last = statement.reads().into_iter().max();
            while let Some(id) = early.next_if(|&id| Some(id) <= last && self.can_start(id)) {
                self.value(id)?;
            }
            self.statement(statement)?;
        }
        early.try_for_each(|id| self.value(id).map(drop))
    }

    /// Emits a block that ends by handing its results to `label`.
    fn block_to(&mut self, block: &mut Block, label: ir::Block) -> Result<()> {
        self.scoped(|this| this.block(block).and_then(|()| this.jump(label, &block.results)))
    }

    fn statement(&mut self, statement: &mut Statement) -> Result<()> {
        let flags = MemFlagsData::new().with_notrap();
        match statement {
            &mut Statement::Load { value, address, bytes } => {
                let (address, kind) = (self.value(address)?, type_of(self.body.lane(value)));
                let loaded = match bytes {
                    1 => self.cursor.ins().uload8(kind, flags, address, 0),
                    2 => self.cursor.ins().uload16(kind, flags, address, 0),
                    _ => self.cursor.ins().load(kind, flags, address, 0),
                };
                self.define(&[value], &[loaded]);
            }
            &mut Statement::Store { value, address, bytes } => {
                let (value, address) = (self.value(value)?, self.value(address)?);
                match bytes {
                    1 => self.cursor.ins().istore8(flags, value, address, 0),
                    2 => self.cursor.ins().istore16(flags, value, address, 0),
                    _ => self.cursor.ins().store(flags, value, address, 0),
                };
            }
            Statement::Loop { variables, initial, test, body } => {
                let invariant = self.computable();
                let outside = self.hoist([&mut *test, body], &|id| invariant[id])?;
                let parked = self.parked.clone();
                outside.into_iter().for_each(|id| self.park(id));
                let head = self.label(variables);
                self.jump(head, initial)?;
                self.start(head, variables);
                self.block(test)?;
                let goes_on = self.value(test.results[0])?;
                let done = self.branch(goes_on);
                self.poll();
                self.block_to(body, head)?;
                self.parked = parked;
                self.start(done, &[]);
            }
            Statement::Switch { mark, index, arms, results } => {
                self.hoist(arms.iter_mut(), &|id| id < *mark)?;
                let (index, done) = (self.value(*index)?, self.label(results));
                let (last, others) = arms.split_last_mut().expect("a switch has an arm");
                for (number, arm) in others.iter_mut().enumerate() {
                    let chosen = self.cursor.ins().icmp_imm_u(IntCC::Equal, index, number as i64);
                    let otherwise = self.branch(chosen);
                    self.block_to(arm, done)?;
                    self.start(otherwise, &[]);
                }
                self.block_to(last, done)?;
                self.start(done, results);
            }
        }
        Ok(())
    }

    /// Returns from the function if the flag is set.
    fn poll(&mut self) {
        let cancelled =
            self.cursor.ins().load(types::I8, MemFlagsData::trusted(), self.parameters[2], 0);
        let otherwise = self.branch(cancelled);
        self.make_cold();
        self.finish_with(0);
        self.start(otherwise, &[]);
    }

    fn make_cold(&mut self) {
        let block = self.cursor.current_block().expect("the cursor is always in a block");
        self.cursor.func.layout.set_cold(block);
    }

    /// A step that is ready. A constant is made anew for each use, so that it holds no register.
    fn operand(&mut self, id: ScalarId) -> Value {
        if let Some(&slot) = self.parked.get(&id) {
            return self.cursor.ins().stack_load(ADDRESS, type_of(self.body.lane(id)), slot, 0);
        }
        let (Some(bits), lane) = (self.body.known_bits(id), self.body.lane(id)) else {
            return self.values[id].expect("operands come first, and statements define inputs");
        };
        if !lane.is_float() {
            return self.cursor.ins().iconst(type_of(lane), bits as i64);
        }
        let slot = self.floats.iter().position(|&other| other == bits).unwrap_or_else(|| {
            self.floats.push(bits);
            self.floats.len() - 1
        });
        let flags = MemFlagsData::new().with_notrap().with_readonly();
        self.cursor.ins().load(type_of(lane), flags, self.parameters[3], 8 * slot as i32)
    }
}
