//! Loops and regions that are small enough to run as scalars.

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Kernel};
use ferrule_ir::{Function, Op, OpKind, Region, ValueId};

use crate::emit::Compiled;
use crate::lower::{Lowered, Lowering, MOST_ELEMENTS};
use crate::program::{Program, Statement};

/// The most steps that are worth their compile time.
const BUDGET: usize = 8000;

/// Vector kernels win once the steps pass what dispatching them costs: this many at the least,
const FREE_STEPS: usize = 128;
/// and this many for each op.
const STEPS_PER_OP: usize = 48;

/// Compiles a `while` with no calls or tuples in it, if it is small: large arrays may only be
/// sliced, gathered from, and updated in place.
///
/// The kernel's inputs are the `captures`. Its outputs are the carried values, which must hold
/// their initial values when it starts.
pub fn small_loop(
    function: &Function,
    op: &Op,
    captures: &[ValueId],
) -> Result<Option<Box<dyn Kernel>>> {
    if !op.regions.iter().all(|region| looks_small(function, region)) {
        return Ok(None);
    }
    kernel(Lowering::new(function, BUDGET).with_outer_constants(captures).whole_loop(op, captures))
}

/// As [`small_loop`], for a region whose results are small. The kernel's inputs are the region's
/// parameters, then the `captures`; its outputs are the region's results, and may overlap them.
///
/// Through this, the tests hold the lowering of every op to the interpreter.
pub fn small_region(
    function: &Function,
    region: &Region,
    captures: &[ValueId],
) -> Result<Option<Box<dyn Kernel>>> {
    if !looks_small(function, region) {
        return Ok(None);
    }
    let lowering = Lowering::new(function, BUDGET).with_outer_constants(captures);
    kernel(lowering.whole_region(region, captures))
}

/// A quick test that most large regions fail.
fn looks_small(function: &Function, region: &Region) -> bool {
    let is_small = |&value: &ValueId| {
        function.types[value].as_tensor().is_some_and(|x| x.element_count() <= MOST_ELEMENTS)
    };
    region.ops.iter().all(|op| match op.kind {
        OpKind::While | OpKind::If | OpKind::Case => {
            op.regions.iter().all(|inner| looks_small(function, inner))
        }
        OpKind::Constant(_)
        | OpKind::Reshape
        | OpKind::OptimizationBarrier
        | OpKind::DynamicUpdateSlice
        | OpKind::Scatter { .. } => true,
        _ => op.results.iter().all(is_small),
    })
}

fn kernel(lowered: Lowered<(Program, usize)>) -> Result<Option<Box<dyn Kernel>>> {
    let Ok((program, ops)) = lowered else { return Ok(None) };
    let steps = program.body.steps().len();
    if steps > FREE_STEPS + STEPS_PER_OP * ops {
        return Ok(None);
    }
    let is_straight = |statement: &Statement| {
        matches!(statement, Statement::Load { .. } | Statement::Store { .. })
    };
    let straight = program.code.statements.iter().all(is_straight);
    let cost = if straight { steps as u64 / 4 } else { u64::MAX };
    Ok(Some(Box::new(ScalarKernel { compiled: Compiled::new(program)?, cost })))
}

struct ScalarKernel {
    compiled: Compiled,
    cost: u64,
}

impl Kernel for ScalarKernel {
    fn cost(&self) -> u64 {
        self.cost
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let (inputs, outputs) = (call.inputs.as_ptr(), call.outputs.as_ptr());
        // SAFETY: the caller vouches for the addresses, and the code clamps every index.
        let finished = unsafe { self.compiled.run(inputs, outputs, call.cancel.flag()) };
        if finished { Ok(()) } else { call.cancel.check() }
    }
}
