//! The CPU back end.
//!
//! The shared passes turn a module into a plan. Here each step of the plan gets its code: fused
//! nests become `loops` around an `engine`, products and the other ops become kernels from the
//! crates beside this one, and a small `while` becomes one function of scalar machine code.

mod avx2;
mod compile;
mod effect;
mod element;
mod engine;
mod loops;
mod memory;
mod places;
mod program;
mod rows;
mod tiles;
mod work;

use std::sync::Arc;

use ferrule_core::host::{Alias, HostCompiler, HostProgram};
use ferrule_core::{Cancel, Error, Result};
use ferrule_cpu_base::{Isa, Pool, Target};
use ferrule_ir::Module;

use program::Program;

/// The most threads that can be asked for.
const MOST_THREADS: usize = 1024;

/// Compiles programs for this processor. They all share one pool of threads.
pub struct CpuCompiler {
    target: Target,
    pool: Arc<Pool>,
}

impl CpuCompiler {
    /// A compiler with `threads` threads. Without a number it takes `FERRULE_NUM_THREADS`, or else
    /// as many as the process's affinity and CPU quota allow.
    pub fn new(threads: Option<usize>) -> Result<Self> {
        let variable = std::env::var_os("FERRULE_NUM_THREADS").filter(|text| !text.is_empty());
        let (name, wanted) = match (threads, variable) {
            (Some(threads), _) => ("num_threads", threads.to_string()),
            (None, Some(text)) => ("FERRULE_NUM_THREADS", text.to_string_lossy().into_owned()),
            (None, None) => {
                ("the thread count", Pool::default_threads().min(MOST_THREADS).to_string())
            }
        };
        let threads =
            wanted.trim().parse().ok().filter(|threads| (1..=MOST_THREADS).contains(threads));
        let threads = threads.ok_or_else(|| {
            Error::invalid_argument(format!(
                "{name} must be a number from 1 to {MOST_THREADS}, but is {wanted:?}"
            ))
        })?;
        Ok(Self::with_target(Target { isa: Isa::choose()?, threads }))
    }

    /// A compiler for exactly this target.
    ///
    /// # Panics
    /// If the processor lacks its instructions.
    pub fn with_target(target: Target) -> Self {
        assert!(Isa::available().contains(&target.isa), "this processor has no {:?}", target.isa);
        Self { target, pool: Arc::new(Pool::new(target.threads)) }
    }

    /// The name of the vector instructions in use.
    pub fn isa_name(&self) -> &'static str {
        self.target.isa.name()
    }

    /// The number of threads that share a kernel.
    pub fn threads(&self) -> usize {
        self.target.threads
    }
}

impl HostCompiler for CpuCompiler {
    fn compile(
        &self,
        module: &Module,
        aliases: &[Alias],
        cancel: &Cancel,
    ) -> Result<Box<dyn HostProgram>> {
        Ok(Box::new(Program::compile(
            module,
            aliases,
            self.target,
            Arc::clone(&self.pool),
            cancel,
        )?))
    }
}
