//! Scalar machine code for the regions that kernels call.

use ferrule_core::{Error, Result};
use ferrule_cpu_base::Kernel;
use ferrule_cpu_kernels::ElementFunction;
use ferrule_ir::{Function, Op, Region, ValueId};

pub fn compile(_: &Function, _: &Region, _: &[ValueId]) -> Result<Box<dyn ElementFunction>> {
    Err(Error::unimplemented("the CPU has no code for this comparator or combiner"))
}

pub fn small_loop(_: &Function, _: &Op, _: &[ValueId]) -> Result<Option<Box<dyn Kernel>>> {
    Ok(None)
}
