//! Runs a program in memory that shows up a back end's stray reads and writes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ferrule_core::host::{Alias, Effects, Frame, HostCompiler, Tensor, TensorMut};
use ferrule_core::{Cancel, Error, Result};
use ferrule_ir::op::CustomCall;
use ferrule_ir::{Literal, Module, Shape, Type};

/// A back end under test.
pub struct Backend {
    /// What failures call it.
    pub name: String,
    /// Its compiler.
    pub compiler: Box<dyn HostCompiler>,
}

impl Backend {
    /// Names a compiler.
    pub fn new(name: impl Into<String>, compiler: impl HostCompiler + 'static) -> Self {
        Self { name: name.into(), compiler: Box::new(compiler) }
    }

    /// Compiles and runs a module. A panic, or a write where none belongs, is an error.
    pub fn run(
        &self,
        module: &Module,
        aliases: &[Alias],
        arguments: &[Literal],
    ) -> Result<Vec<Literal>> {
        catch_unwind(AssertUnwindSafe(|| self.run_guarded(module, aliases, arguments)))
            .unwrap_or_else(|_| Err(Error::internal("the back end panicked")))
    }

    fn run_guarded(
        &self,
        module: &Module,
        aliases: &[Alias],
        arguments: &[Literal],
    ) -> Result<Vec<Literal>> {
        let (cancel, shapes) = (&Cancel::default(), result_shapes(module));
        let program = self.compiler.compile(module, aliases, cancel)?;
        let is_donated = |position| aliases.iter().any(|alias| alias.parameter == position);
        let holding = |(position, literal)| Block::holding(literal, is_donated(position));
        let mut blocks: Vec<_> = arguments.iter().enumerate().map(holding).collect();
        let mut homes = Vec::new();
        for (result, shape) in shapes.iter().enumerate() {
            let alias = aliases.iter().find(|alias| alias.result == result);
            homes.push(alias.map_or(blocks.len(), |alias| alias.parameter));
            blocks.extend(alias.is_none().then(|| Block::for_tensor(shape, true)));
        }
        blocks.push(Block::new(program.info().temp_bytes, 0));

        let starts: Vec<_> = blocks.iter_mut().map(Block::start).collect();
        let parameters: Vec<_> =
            starts[..arguments.len()].iter().map(|start| start.cast_const()).collect();
        let results: Vec<_> = homes.iter().map(|&home| starts[home]).collect();
        let temp = starts[starts.len() - 1];
        let effects = &Loopback::default();
        // SAFETY: each pointer is into a live block of the right size and alignment, and blocks are
        // shared only as `aliases` says.
        unsafe {
            program.run(&Frame {
                parameters: &parameters,
                results: &results,
                temp,
                cancel,
                effects,
            })
        }?;

        if !blocks.iter().all(Block::guards_are_intact) {
            return Err(Error::internal("the program wrote outside its memory"));
        }
        for (n, argument) in arguments.iter().enumerate() {
            if !homes.contains(&n) && blocks[n].bytes() != Block::holding(argument, false).bytes() {
                return Err(Error::internal(format!("the program changed parameter {n}")));
            }
        }
        let read = |(shape, home): (Shape, usize)| Literal::new(shape, blocks[home].bytes());
        Ok(shapes.into_iter().zip(homes).map(read).collect())
    }
}

pub fn parameter_shapes(module: &Module) -> Vec<Shape> {
    let entry = &module.functions[module.entry];
    entry.body.parameters.iter().flat_map(|&id| shapes_in(&entry.types[id])).collect()
}

pub fn result_shapes(module: &Module) -> Vec<Shape> {
    let entry = &module.functions[module.entry];
    entry.body.results.iter().flat_map(|&id| shapes_in(&entry.types[id])).collect()
}

fn shapes_in(kind: &Type) -> Vec<Shape> {
    match kind {
        Type::Tensor(shape) => vec![shape.clone()],
        Type::Tuple(members) => members.iter().flat_map(shapes_in).collect(),
        _ => Vec::new(),
    }
}

/// Memory between two guards, all of it poisoned at first.
struct Block {
    storage: Vec<u8>,
    start: usize,
    len: usize,
}

impl Block {
    const GUARD: usize = 256;
    /// A large number as an integer and as a float.
    const POISON: u8 = 0x7b;

    /// `len` bytes that start `skew` past a multiple of 64.
    fn new(len: usize, skew: usize) -> Self {
        let storage = vec![Self::POISON; len + 3 * Self::GUARD];
        Self { start: storage.as_ptr().align_offset(64) + Self::GUARD + skew, storage, len }
    }

    /// Aligned no better than a back end may ask.
    fn for_tensor(shape: &Shape, is_result: bool) -> Self {
        Self::new(
            shape.byte_size(),
            if is_result { 16 } else { shape.element().real_part().size() },
        )
    }

    fn holding(literal: &Literal, is_result: bool) -> Self {
        let mut block = Self::for_tensor(literal.shape(), is_result);
        let copies =
            block.storage[block.start..][..block.len].chunks_mut(literal.bytes().len().max(1));
        copies.for_each(|copy| copy.copy_from_slice(literal.bytes()));
        block
    }

    fn start(&mut self) -> *mut u8 {
        self.storage.as_mut_ptr().wrapping_add(self.start)
    }

    fn bytes(&self) -> &[u8] {
        &self.storage[self.start..][..self.len]
    }

    fn guards_are_intact(&self) -> bool {
        let (before, after) = (&self.storage[..self.start], &self.storage[self.start + self.len..]);
        before.iter().chain(after).all(|&byte| byte == Self::POISON)
    }
}

/// A world in which all that a program puts out comes back to it, in order.
#[derive(Default)]
struct Loopback(std::sync::Mutex<std::collections::VecDeque<Vec<u8>>>);

impl Effects for Loopback {
    fn infeed(&self, results: &mut [TensorMut<'_>]) -> Result<()> {
        let mut queue = self.0.lock().expect("no holder panics");
        results.iter_mut().try_for_each(|result| {
            let next = queue.pop_front().filter(|bytes| bytes.len() == result.bytes.len());
            let next =
                next.ok_or_else(|| Error::failed_precondition("effects are out of order"))?;
            result.bytes.copy_from_slice(&next);
            Ok(())
        })
    }

    fn outfeed(&self, operands: &[Tensor<'_>]) -> Result<()> {
        let copies = operands.iter().map(|operand| operand.bytes.to_vec());
        self.0.lock().expect("no holder panics").extend(copies);
        Ok(())
    }

    fn send(&self, _: i64, operands: &[Tensor<'_>]) -> Result<()> {
        self.outfeed(operands)
    }

    fn recv(&self, _: i64, results: &mut [TensorMut<'_>]) -> Result<()> {
        self.infeed(results)
    }

    fn custom_call(
        &self,
        _: &CustomCall,
        operands: &[Tensor<'_>],
        results: &mut [TensorMut<'_>],
    ) -> Result<()> {
        self.outfeed(operands).and_then(|()| self.infeed(results))
    }
}
