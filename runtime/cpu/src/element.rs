//! Scalar machine code for the regions that kernels call.

use ferrule_core::{Cancel, Result};
use ferrule_cpu_kernels::ElementFunction;
use ferrule_cpu_scalar::ScalarFunction;
use ferrule_ir::{Function, Region, ValueId};

pub fn compile(
    function: &Function,
    region: &Region,
    captures: &[ValueId],
) -> Result<Box<dyn ElementFunction>> {
    Ok(Box::new(Compiled(ScalarFunction::compile(function, region, captures)?)))
}

struct Compiled(ScalarFunction);

impl ElementFunction for Compiled {
    unsafe fn call(&self, arguments: *const *const u8, results: *const *mut u8, cancel: &Cancel) {
        // SAFETY: the caller's promise is the same. The kernel reports a cancellation.
        let _ = unsafe { self.0.call_polling(arguments, results, cancel) };
    }
}
