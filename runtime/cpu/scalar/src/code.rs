//! Running Cranelift, and owning what it makes.

use std::sync::LazyLock;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, ir};
use ferrule_core::{Error, Result};
use ferrule_cpu_base::Isa;
use memmap2::{Mmap, MmapMut};

/// This processor, as Cranelift sees it. `FERRULE_CPU_ISA=portable` hides its extensions.
pub struct Machine {
    pub isa: OwnedTargetIsa,
    /// Whether a fused multiply-add is an instruction.
    pub has_fma: bool,
    /// Whether rounding to a whole number is an instruction.
    pub has_round: bool,
}

impl Machine {
    pub fn host() -> Result<&'static Self> {
        static HOST: LazyLock<Result<Machine>> = LazyLock::new(Machine::detect);
        HOST.as_ref().map_err(Clone::clone)
    }

    fn detect() -> Result<Self> {
        let mut flags = settings::builder();
        for (name, value) in [
            // Steps come already folded, shared and hoisted, so the optimizer would only cost time.
            ("opt_level", "none"),
            ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
            ("unwind_info", "false"),
        ] {
            flags.set(name, value).map_err(failure)?;
        }
        let isa = cranelift_native::builder_with_options(Isa::choose()? != Isa::Portable)
            .map_err(|cause| Error::unimplemented(format!("no code generator: {cause}")))?
            .finish(settings::Flags::new(flags))
            .map_err(failure)?;
        Ok(Self { has_fma: isa.has_native_fma(), has_round: isa.has_round(), isa })
    }
}

/// The machine code of one function, which is unmapped when this is dropped.
pub struct Code(Mmap);

impl Code {
    /// The function must call others only by their addresses.
    pub fn compile(isa: &dyn TargetIsa, function: ir::Function) -> Result<Self> {
        let mut context = Context::for_function(function);
        let compiled = context
            .compile(isa, &mut ControlPlane::default())
            .map_err(|error| failure(format!("{:?}", error.inner)))?;
        if !compiled.buffer.relocs().is_empty() {
            return Err(failure("the code needs a library function"));
        }
        let refused =
            |cause| Error::resource_exhausted(format!("cannot map machine code: {cause}"));
        let mut pages = MmapMut::map_anon(compiled.code_buffer().len()).map_err(refused)?;
        pages.copy_from_slice(compiled.code_buffer());
        // Linux synchronizes the instruction cache when a page first becomes executable.
        pages.make_exec().map(Self).map_err(refused)
    }

    pub fn address(&self) -> *const u8 {
        self.0.as_ptr()
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("generating machine code failed: {cause}"))
}
