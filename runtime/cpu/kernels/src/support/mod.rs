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
