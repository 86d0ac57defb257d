//! A compiled program.

use std::sync::Arc;

use ferrule_compiler::{expand, plan, simplify};
use ferrule_core::host::{Alias, Frame, HostProgram, ProgramInfo};
use ferrule_core::{Cancel, Result, trace};
use ferrule_cpu_base::{Pool, Target};
use ferrule_ir::{Module, Op, ValueId};
use rustc_hash::FxHashMap;

use crate::compile::Compiler;
use crate::engine::MachineCode;
use crate::memory::{Constant, Memory};
use crate::work::{self, Labelled, Run};

pub struct Program {
    steps: Vec<Labelled>,
    files: Vec<String>,
    constants: Vec<Constant>,
    machine_code: MachineCode,
    /// Where the steps' scratch starts in the temporary memory, after the plan's buffers.
    scratch_offset: usize,
    info: ProgramInfo,
    pool: Arc<Pool>,
}

impl Program {
    pub fn compile(
        module: &Module,
        aliases: &[Alias],
        target: Target,
        pool: Arc<Pool>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let function = &simplify(&expand(module, cancel)?, cancel)?;
        let mut small_loops = FxHashMap::default();
        let mut takes_loop = |op: &Op, captures: &[ValueId]| {
            let Some(&first) = op.results.first() else { return Ok(false) };
            let kernel = ferrule_cpu_scalar::small_loop(function, op, captures)?;
            Ok(kernel.map(|kernel| small_loops.insert(first, kernel)).is_some())
        };
        let plan = plan::plan(function, aliases, &mut takes_loop, cancel)?;
        tracing::debug!("planned {}:\n{plan}", module.name);

        let _span = trace::span("compile", "generate code");
        let mut compiler =
            Compiler::new(function, module.grid(), &plan, small_loops, target, cancel);
        let steps = compiler.steps(&plan.steps)?;
        let (constants, machine_code) = (compiler.places.constants, compiler.engines.finish()?);
        let info = ProgramInfo {
            temp_bytes: plan.temp_bytes.saturating_add(compiler.scratch_bytes),
            code_bytes: machine_code.size()
                + constants.iter().map(|c| c.bytes().len()).sum::<usize>(),
            cost: work::cost(&steps),
        };
        let files = module.files.clone();
        Ok(Self {
            steps,
            files,
            constants,
            machine_code,
            scratch_offset: plan.temp_bytes,
            info,
            pool,
        })
    }
}

impl HostProgram for Program {
    fn info(&self) -> ProgramInfo {
        self.info
    }

    unsafe fn run(&self, frame: &Frame<'_>) -> Result<()> {
        let run = Run {
            memory: Memory::new(frame, &self.constants),
            scratch: frame.temp.wrapping_add(self.scratch_offset),
            machine_code: &self.machine_code,
            pool: &self.pool,
            cancel: frame.cancel,
            effects: frame.effects,
            traced: trace::is_on().then_some(&self.files),
        };
        // SAFETY: the caller's frame has the parameters, results and temporary memory of the plan.
        unsafe { work::run_all(&self.steps, &run) }
    }
}
