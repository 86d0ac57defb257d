//! Assigns registers to a block and writes it. When none is free, the value that is needed last
//! gives way.

use ferrule_ir::{Id, IdMap};
use smallvec::SmallVec;

use super::Callees;
use super::block::{Block, Instruction, Site, Vector};
use super::encode::*;
use super::frame;
use crate::loops::sweep::Operand;
use crate::tiles::Routine;

/// The register that is never assigned.
const SPARE: u8 = 15;

#[derive(Clone, Default)]
struct State {
    register: Option<u8>,
    /// Where it can be read without a register.
    home: Option<Rm>,
    /// The instructions that will read it, the next last.
    uses: SmallVec<[u32; 4]>,
}

pub struct Emitter<'a> {
    assembler: &'a mut Assembler,
    callees: &'a mut Callees,
    operands: &'a [Operand],
    /// The bytes in a lane.
    slot: usize,
    states: IdMap<Vector, State>,
    holders: [Option<Vector>; SPARE as usize],
    /// The registers that the current instruction reads.
    locked: u16,
    free_homes: Vec<Mem>,
    frame_size: usize,
}

impl<'a> Emitter<'a> {
    /// Spills go at `frame_size` and beyond.
    pub fn new(
        assembler: &'a mut Assembler,
        callees: &'a mut Callees,
        operands: &'a [Operand],
        slot: usize,
        frame_size: usize,
    ) -> Self {
        let (states, holders) = (IdMap::default(), [None; SPARE as usize]);
        Self {
            assembler,
            callees,
            operands,
            slot,
            states,
            holders,
            locked: 0,
            free_homes: Vec::new(),
            frame_size,
        }
    }

    /// Writes the block, and returns the size of the frame that it needs.
    pub fn emit(mut self, block: &Block) -> usize {
        self.states = IdMap::filled(block.len(), State::default());
        let mut needed = Vec::with_capacity(block.len());
        for (id, instruction) in block.iter().rev() {
            if instruction.has_effect() || !self.states[id].uses.is_empty() {
                instruction
                    .operands()
                    .for_each(|operand| self.states[operand].uses.push(id.index() as u32));
                needed.push(id);
            }
        }
        for &id in needed.iter().rev() {
            self.locked = 0;
            self.instruction(id, &block[id]);
        }
        self.frame_size
    }

    fn instruction(&mut self, id: Vector, instruction: &Instruction) {
        match *instruction {
            Instruction::Constant(position) => self.states[id].home = Some(Rm::Constant(position)),
            Instruction::Load { op, site } => {
                let (to, from) = (self.define(id, instruction), self.address(site));
                self.assembler.vex(op, to, 0, from, None);
            }
            Instruction::Gather { broadcast, site, stride, count } => {
                let (to, first) = (self.define(id, instruction), self.address(site));
                self.assembler.vex(broadcast, to, 0, first, None);
                for lane in 1..count {
                    let words = if self.slot == 8 { 3 << (2 * lane) } else { 1 << lane };
                    self.assembler.vex(
                        broadcast,
                        SPARE,
                        0,
                        first.plus(lane as isize * stride),
                        None,
                    );
                    self.assembler.vex(PBLENDD, to, to, Rm::Register(SPARE), Some(words));
                }
            }
            Instruction::Prefetch(site) => {
                let address = self.address(site);
                self.assembler.prefetch(address);
            }
            Instruction::Address(site) => {
                let (to, address) = (self.define(id, instruction), self.address(site));
                self.assembler.lea(RAX, address);
                self.assembler.vex(MOVD_FROM_GPR.w(true), to, 0, RAX, None);
            }
            Instruction::Store { site, value, bytes } => {
                let (from, to) = (self.register(value), self.address(site));
                let op = [MOVD_STORE, MOVQ_STORE, MOVUPS_STORE.on_128(), MOVUPS_STORE]
                    [bytes.ilog2() as usize - 2];
                self.assembler.vex(op, from, 0, to, None);
                self.release(instruction);
            }
            Instruction::Scatter { site, value, width, stride, count } => {
                let (from, first) = (self.register(value), self.address(site));
                self.assembler.vex(MOVUPS_STORE, from, 0, Mem::at(RSP, frame::LANES), None);
                for lane in 0..count {
                    self.assembler.load_lane(
                        frame::SPARE,
                        Mem::at(RSP, frame::LANES + lane * self.slot),
                        self.slot,
                    );
                    self.assembler.store(first.plus(lane as isize * stride), frame::SPARE, width);
                }
                self.release(instruction);
            }
            Instruction::Unary { op, a, immediate } => {
                let (a, to) = (self.anywhere(a), self.define(id, instruction));
                self.assembler.vex(op, to, 0, a, immediate);
            }
            Instruction::Binary { op, a, b, immediate } => {
                let (a, b) = if op.commutes && !self.is_in_register(a) { (b, a) } else { (a, b) };
                self.lock(b);
                let (a, b, to) = (self.register(a), self.anywhere(b), self.define(id, instruction));
                self.assembler.vex(op, to, a, b, immediate);
            }
            Instruction::Shift { op, extension, a, count } => {
                let (a, to) = (self.register(a), self.define(id, instruction));
                self.assembler.vex(op, extension, to, Rm::Register(a), Some(count));
            }
            Instruction::ToHalf(a) => {
                let (a, to) = (self.register(a), self.define(id, instruction));
                self.assembler.vex(CVTPS2PH, a, 0, Rm::Register(to), Some(0));
            }
            Instruction::Blend { mask, then, otherwise } => {
                instruction.operands().for_each(|operand| self.lock(operand));
                let (mask, otherwise, then) =
                    (self.register(mask), self.register(otherwise), self.anywhere(then));
                let to = self.define(id, instruction);
                self.assembler.vex(BLENDVPS, to, otherwise, then, Some(mask << 4));
            }
            Instruction::Fma { double, variant, a, b, c } => {
                self.fma(id, instruction, double, variant, [a, b, c])
            }
            Instruction::Call { routine, count } => self.call(routine, count),
        }
    }

    /// The instruction overwrites one of its operands: one that dies here if there is one, and
    /// otherwise a copy.
    fn fma(
        &mut self,
        id: Vector,
        instruction: &Instruction,
        double: bool,
        variant: u8,
        [a, b, c]: [Vector; 3],
    ) {
        instruction.operands().for_each(|operand| self.lock(operand));
        let dies = |value: Vector| {
            self.is_in_register(value) && self.states[value].uses[0] as usize == id.index()
        };
        let dying = [c, a, b].into_iter().find(|&value| dies(value));
        let overwritten =
            dying.or([c, a, b].into_iter().find(|&value| !self.is_in_register(value))).unwrap_or(c);
        let other = if overwritten == a { b } else { a };
        let (op, second, third) = match () {
            () if overwritten == c && self.is_in_register(a) => (FMADD231PS, a, b),
            () if overwritten == c => (FMADD231PS, b, a),
            () if self.is_in_register(other) => (FMADD213PS, other, c),
            () => (FMADD132PS, c, other),
        };
        let (second, third) = (self.register(second), self.anywhere(third));
        let to = match self.anywhere(overwritten) {
            Rm::Register(register) if dying.is_some() => register,
            original => {
                let copy = self.vacate();
                self.assembler.vex(MOVAPS, copy, 0, original, None);
                copy
            }
        };
        self.release(instruction);
        self.assign(id, to);
        self.assembler.vex(op.plus(variant).w(double), to, second, third, None);
    }

    fn call(&mut self, routine: Routine, count: usize) {
        (0..SPARE).for_each(|register| self.evict(register));
        let saved = || frame::SAVED_AROUND_CALLS.into_iter().zip((frame::SAVED..).step_by(8));
        let assembler = &mut *self.assembler;
        saved().for_each(|(register, offset)| assembler.store(Mem::at(RSP, offset), register, 8));
        assembler.set(RDI, self.callees.keep(routine));
        assembler.load(RSI, RSP);
        assembler.set(RDX, count);
        assembler.set(RAX, super::call_routine as *const () as usize);
        assembler.zero_upper();
        assembler.call(RAX);
        saved().for_each(|(register, offset)| assembler.load(register, Mem::at(RSP, offset)));
    }

    /// The address of a site. It may rest on RAX.
    fn address(&mut self, site: Site) -> Mem {
        let (operand, offset) = match site {
            Site::Frame(offset) => return Mem::at(RSP, offset),
            Site::Operand { operand, offset } => (operand, offset),
        };
        let stride = self.operands[operand].column_stride;
        let pointer = frame::POINTERS.get(operand).copied();
        let in_table = Mem::at(frame::TABLE, 8 * operand);
        let (base, index) = if matches!(stride, 0 | 1 | 2 | 4 | 8) {
            if pointer.is_none() {
                self.assembler.load(RAX, in_table);
            }
            (pointer.unwrap_or(RAX), (stride != 0).then_some((frame::COLUMN, stride as u8)))
        } else {
            self.assembler.multiply(RAX, frame::COLUMN, stride);
            self.assembler.add(RAX, pointer.map_or(in_table.into(), Rm::from));
            (RAX, None)
        };
        Mem { base, index, displacement: 0 }.plus(offset)
    }

    fn is_in_register(&self, value: Vector) -> bool {
        self.states[value].register.is_some()
    }

    fn lock(&mut self, value: Vector) {
        self.locked |= self.states[value].register.map_or(0, |register| 1 << register);
    }

    fn anywhere(&mut self, value: Vector) -> Rm {
        self.lock(value);
        let State { register, home, .. } = self.states[value];
        register.map(Rm::Register).or(home).expect("a live value is in a register or has a home")
    }

    fn register(&mut self, value: Vector) -> u8 {
        match self.anywhere(value) {
            Rm::Register(register) => register,
            home => {
                let register = self.vacate();
                self.assembler.vex(MOVAPS, register, 0, home, None);
                self.assign(value, register);
                register
            }
        }
    }

    /// A register for an instruction's result, which may be one that it reads for the last time.
    fn define(&mut self, value: Vector, instruction: &Instruction) -> u8 {
        let dies = |operand: &Vector| self.states[*operand].uses[0] as usize == value.index();
        let reused =
            instruction.operands().filter(dies).find_map(|operand| self.states[operand].register);
        // Before the operands' homes are freed, since making room may spill.
        let register = reused.unwrap_or_else(|| self.vacate());
        self.release(instruction);
        self.assign(value, register);
        register
    }

    fn assign(&mut self, value: Vector, register: u8) {
        self.states[value].register = Some(register);
        self.holders[usize::from(register)] = Some(value);
        self.locked |= 1 << register;
    }

    /// Counts an instruction's reads as done, and frees what nothing else will read.
    fn release(&mut self, instruction: &Instruction) {
        for operand in instruction.operands() {
            let state = &mut self.states[operand];
            state.uses.pop();
            if state.uses.is_empty() {
                if let Some(register) = state.register.take() {
                    self.holders[usize::from(register)] = None;
                }
                if let Some(Rm::Memory(home)) = state.home.take() {
                    self.free_homes.push(home);
                }
            }
        }
    }

    /// An empty register that the current instruction does not read.
    fn vacate(&mut self) -> u8 {
        let next_use = |register: &u8| match self.holders[usize::from(*register)] {
            None => u32::MAX,
            Some(value) => self.states[value].uses.last().copied().unwrap_or(u32::MAX),
        };
        let candidates = || (0..SPARE).filter(|register| self.locked & 1 << register == 0);
        let register = candidates()
            .find(|&register| self.holders[usize::from(register)].is_none())
            .or_else(|| candidates().max_by_key(next_use))
            .expect("an instruction reads at most three registers");
        self.evict(register);
        register
    }

    fn evict(&mut self, register: u8) {
        let Some(value) = self.holders[usize::from(register)].take() else { return };
        self.states[value].register = None;
        if self.states[value].home.is_none() {
            let home = self.free_homes.pop().unwrap_or_else(|| {
                self.frame_size += 32;
                Mem::at(RSP, self.frame_size - 32)
            });
            self.assembler.vex(MOVUPS_STORE, register, 0, home, None);
            self.states[value].home = Some(home.into());
        }
    }
}
