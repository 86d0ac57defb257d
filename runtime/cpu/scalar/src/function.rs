//! Comparators and combiners.

use std::sync::atomic::AtomicBool;

use ferrule_core::{Cancel, Error, Result};
use ferrule_ir::{Function, Region, ValueId};

use crate::emit::Compiled;
use crate::lower::Lowering;

/// There is nothing to fall back on, so this only keeps compiling from taking minutes.
const BUDGET: usize = 200_000;

/// A region of small tensors, as machine code.
pub struct ScalarFunction(Compiled);

impl ScalarFunction {
    /// Compiles a region that has no calls, tuples or effects. `captures` must include every outer
    /// value that it reads.
    pub fn compile(function: &Function, region: &Region, captures: &[ValueId]) -> Result<Self> {
        let lowered = Lowering::new(function, BUDGET).whole_region(region, captures);
        let (program, _) = lowered.map_err(|refusal| {
            Error::unimplemented(format!("a comparator or combiner {refusal}"))
        })?;
        Compiled::new(program).map(Self)
    }

    /// Runs the region to its end.
    ///
    /// # Safety
    /// `arguments` must point to the address of each parameter, then of each capture, and `results`
    /// to the address of each result. Each address must be aligned and valid for its value, in
    /// storage form. Results may overlap arguments.
    #[inline]
    pub unsafe fn call(&self, arguments: *const *const u8, results: *const *mut u8) {
        static NEVER: AtomicBool = AtomicBool::new(false);
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.run(arguments, results, &NEVER) };
    }

    /// As [`call`](Self::call), but a loop in the region stops if it is cancelled.
    ///
    /// # Safety
    /// As for [`call`](Self::call).
    #[inline]
    pub unsafe fn call_polling(
        &self,
        arguments: *const *const u8,
        results: *const *mut u8,
        cancel: &Cancel,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        let finished = unsafe { self.0.run(arguments, results, cancel.flag()) };
        if finished { Ok(()) } else { cancel.check() }
    }
}
