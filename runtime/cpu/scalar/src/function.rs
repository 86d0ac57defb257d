//! Comparators and combiners.

use std::sync::atomic::AtomicBool;

use ferrule_core::{Cancel, Error, Result};
use ferrule_ir::{Function, Region, ValueId};
use rustc_hash::FxHashSet;

use crate::emit::Compiled;
use crate::lower::Lowering;

/// There is nothing to fall back on, so this only keeps compiling from taking minutes.
const BUDGET: usize = 200_000;

/// A region of small tensors, as machine code.
pub struct ScalarFunction {
    compiled: Compiled,
    captures: Vec<ValueId>,
}

impl ScalarFunction {
    /// Compiles a region that has no calls, tuples or effects.
    pub fn compile(function: &Function, region: &Region) -> Result<Self> {
        let mut captures = Vec::new();
        find_captures(region, &mut FxHashSet::default(), &mut captures);
        let lowered = Lowering::new(function, BUDGET).whole_region(region, &captures);
        let (program, _) = lowered.map_err(|refusal| {
            Error::unimplemented(format!("a comparator or combiner {refusal}"))
        })?;
        Ok(Self { compiled: Compiled::new(program)?, captures })
    }

    /// The outer values that the region reads, in the order of their first use.
    pub fn captures(&self) -> &[ValueId] {
        &self.captures
    }

    /// Runs the region to its end.
    ///
    /// # Safety
    /// `arguments` must point to the address of each parameter, then of each of the
    /// [`captures`](Self::captures), and `results` to the address of each result. Each address must
    /// be aligned and valid for its value, in storage form. Results may overlap arguments.
    #[inline]
    pub unsafe fn call(&self, arguments: *const *const u8, results: *const *mut u8) {
        static NEVER: AtomicBool = AtomicBool::new(false);
        // SAFETY: the caller's promise is the same.
        unsafe { self.compiled.run(arguments, results, &NEVER) };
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
        let finished = unsafe { self.compiled.run(arguments, results, cancel.flag()) };
        if finished { Ok(()) } else { cancel.check() }
    }
}

fn find_captures(region: &Region, seen: &mut FxHashSet<ValueId>, captures: &mut Vec<ValueId>) {
    seen.extend(&region.parameters);
    for op in &region.ops {
        captures.extend(op.operands.iter().filter(|&&value| seen.insert(value)));
        op.regions.iter().for_each(|inner| find_captures(inner, seen, captures));
        seen.extend(&op.results);
    }
    captures.extend(region.results.iter().filter(|&&value| seen.insert(value)));
}
