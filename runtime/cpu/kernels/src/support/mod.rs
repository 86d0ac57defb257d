//! What the kernels share.

pub mod columns;
pub mod combine;
pub mod convert;
pub mod half;
pub mod region;
pub mod tasks;
pub mod vector;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Kernel, Target};
use ferrule_ir::{Function, Op, Region, Shape};

use region::ElementFunction;
use vector::prefetch_line;

/// An op and all that planning it needs.
pub struct Planner<'a> {
    pub function: &'a Function,
    pub op: &'a Op,
    pub captures: usize,
    pub target: Target,
    pub compile: &'a dyn Fn(&Region) -> Result<Box<dyn ElementFunction>>,
}

impl Planner<'_> {
    pub fn operand(&self, position: usize) -> &Shape {
        self.function.shape(self.op.operands[position])
    }

    pub fn result(&self, position: usize) -> &Shape {
        self.function.shape(self.op.results[position])
    }
}

/// The kernel of an op that has no element to write.
pub struct Nothing;

impl Kernel for Nothing {
    fn cost(&self) -> u64 {
        0
    }

    unsafe fn run(&self, _: &Call<'_>) -> Result<()> {
        Ok(())
    }
}

/// Evaluates `$body` with `$word` naming a type of `$size` bytes, which needs no alignment.
macro_rules! by_size {
    ($size:expr, $word:ident => $body:expr) => {
        $crate::support::by_size!(@arms $size, $word, $body, 1 2 4 8 16)
    };
    (@arms $size:expr, $word:ident, $body:expr, $($bytes:literal)*) => {
        match $size {
            $($bytes => {
                type $word = [u8; $bytes];
                $body
            })*
            other => unreachable!("no element has {other} bytes"),
        }
    };
}
pub(crate) use by_size;

/// Copies one element without a call to `memcpy`.
///
/// # Safety
/// Both pointers must be valid for `size` bytes.
#[inline(always)]
pub unsafe fn copy_element(to: *mut u8, from: *const u8, size: usize) {
    // SAFETY: a word has `size` bytes and no alignment.
    by_size!(size, Word => unsafe { *to.cast::<Word>() = *from.cast::<Word>() })
}

/// Fills consecutive places with the elements at the `position` of each item. `far` says that
/// `from` is too large to be cached.
///
/// Eight are read before any is written. Where speculative store bypass is disabled, as it often
/// is in a virtual machine, a load waits for the stores before it.
///
/// # Safety
/// Each position must lie within `from`, and `to` must have room for each item.
#[inline(always)]
pub unsafe fn pick_elements<T: Copy, I: Copy>(
    to: *mut T,
    from: *const T,
    items: &[I],
    far: bool,
    position: impl Fn(I) -> usize,
) {
    let (blocks, rest) = items.as_chunks::<8>();
    // SAFETY: the caller's promise.
    unsafe {
        for (index, block) in blocks.iter().enumerate() {
            if far && let Some(later) = blocks.get(index + 4) {
                later.iter().for_each(|&item| prefetch_line(from.add(position(item)).cast()));
            }
            let mut elements = [*from.add(position(block[0])); 8];
            for lane in 1..8 {
                elements[lane] = *from.add(position(block[lane]));
            }
            for (lane, &element) in elements.iter().enumerate() {
                *to.add(8 * index + lane) = element;
            }
        }
        for (at, &item) in rest.iter().enumerate() {
            *to.add(8 * blocks.len() + at) = *from.add(position(item));
        }
    }
}
