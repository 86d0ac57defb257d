//! Holds machine code, and the lowering of elementwise ops behind it, to the interpreter.

mod elementwise;
mod loops;
mod regions;

use ferrule_core::{Cancel, Result};
use ferrule_cpu_base::{Call, Kernel, Pool};
use ferrule_ir::{Literal, Module, Shape};

/// A tensor's bytes, aligned for any element.
struct Memory {
    shape: Shape,
    words: Vec<u128>,
}

impl Memory {
    fn new(shape: &Shape) -> Self {
        Self { shape: shape.clone(), words: vec![u128::MAX / 3; shape.byte_size() / 16 + 2] }
    }

    fn holding(literal: &Literal) -> Self {
        let mut memory = Self::new(literal.shape());
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut memory.words);
        let copies = bytes[..literal.shape().byte_size()].chunks_mut(literal.bytes().len().max(1));
        copies.for_each(|copy| copy.copy_from_slice(literal.bytes()));
        memory
    }

    fn at(&mut self, position: usize) -> *mut u8 {
        self.words.as_mut_ptr().cast::<u8>().wrapping_add(position * self.shape.element().size())
    }

    fn literal(&self) -> Literal {
        let (bytes, rest) =
            bytemuck::cast_slice::<_, u8>(&self.words).split_at(self.shape.byte_size());
        assert!(rest.iter().all(|&byte| byte == 0x55), "something wrote past a {}", self.shape);
        Literal::new(self.shape.clone(), bytes)
    }
}

/// # Safety
/// The tensors must be those that the kernel was compiled for.
unsafe fn run(
    kernel: &dyn Kernel,
    inputs: &mut [Memory],
    outputs: &mut [Memory],
    cancel: &Cancel,
) -> Result<()> {
    let inputs: Vec<_> = inputs.iter_mut().map(|input| input.at(0).cast_const()).collect();
    let outputs: Vec<_> = outputs.iter_mut().map(|output| output.at(0)).collect();
    let (scratch, pool) = (std::ptr::null_mut(), &Pool::new(1));
    // SAFETY: the caller's promise is the same, and these kernels ask for no scratch memory.
    unsafe { kernel.run(&Call { inputs: &inputs, outputs: &outputs, scratch, pool, cancel }) }
}

fn parse(text: &str) -> Module {
    let module = ferrule_ir::parse(text.as_bytes()).and_then(ferrule_ir::verify);
    module.unwrap_or_else(|error| panic!("{error}\n{text}")).into_module()
}
