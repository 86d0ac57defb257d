//! Turns sweeps into something to call: machine code where we can write it, and tiles elsewhere.

use std::sync::Arc;

use ferrule_compiler::scalar::{Binary, Lane, Scalar, Unary};
use ferrule_core::{Error, Result};
use ferrule_cpu_base::Isa;
use memmap2::{Mmap, MmapMut};
use rustc_hash::FxHashMap;

use crate::avx2;
use crate::loops::sweep::Sweep;
use crate::tiles::Tiles;

/// Roughly the vector instructions that a step takes.
pub fn cost(step: Scalar, lane: Lane) -> usize {
    use Unary::{Abs, Ceil, Floor, Negate, Not, RoundEven, Sqrt, Trunc};
    let instructions = match step {
        Scalar::Input(_) | Scalar::Constant(_) => 0,
        Scalar::Unary(Abs | Ceil | Floor | Negate | Not | RoundEven | Trunc, _) => 1,
        Scalar::Unary(Sqrt, _) | Scalar::Binary(Binary::Div, ..) if lane.is_float() => 8,
        Scalar::Unary(..) => 24,
        Scalar::Binary(Binary::Min | Binary::Max, ..) if lane.is_float() => 5,
        Scalar::Binary(
            Binary::Div | Binary::DivUnsigned | Binary::Rem | Binary::RemUnsigned,
            ..,
        )
        | Scalar::Binary(Binary::Pow | Binary::Atan2, ..) => 80,
        _ => 1,
    };
    if lane.bits() == 64 { 2 * instructions } else { instructions }
}

/// A compiled sweep.
#[derive(Clone)]
pub enum Code {
    /// An offset into the program's [`MachineCode`].
    Machine(usize),
    Tiles(Arc<Tiles>),
}

impl Code {
    /// Runs the sweep. It may change `operands`.
    ///
    /// # Safety
    /// `machine_code` must come from the [`Engines`] that made this. The operands must be valid
    /// for these rows and columns, which are not 0 and are as the sweep's `columns` allow.
    #[inline]
    pub unsafe fn call(
        &self,
        machine_code: &MachineCode,
        operands: &mut [*mut u8],
        rows: usize,
        columns: usize,
    ) {
        // SAFETY: the caller's promise; a function of this type starts at the offset.
        unsafe {
            match self {
                Self::Machine(offset) => {
                    let start =
                        machine_code.pages.as_deref().unwrap_or_default()[*offset..].as_ptr();
                    let entry = std::mem::transmute::<*const u8, avx2::Entry>(start);
                    entry(operands.as_mut_ptr(), rows, columns);
                }
                Self::Tiles(tiles) => tiles.run(operands, rows, columns),
            }
        }
    }
}

/// Compiles the sweeps of one program. Equal sweeps, as in a model's layers, share their code.
pub struct Engines {
    isa: Isa,
    assembly: avx2::Assembly,
    known: FxHashMap<Sweep, Code>,
}

impl Engines {
    pub fn new(isa: Isa) -> Self {
        Self { isa, assembly: avx2::Assembly::default(), known: FxHashMap::default() }
    }

    pub fn compile(&mut self, sweep: Sweep) -> Code {
        let Self { isa, assembly, known } = self;
        let compile = |sweep: &Sweep| {
            if *isa != Isa::Portable && avx2::can_address(sweep) {
                Code::Machine(assembly.add(sweep, *isa))
            } else {
                Code::Tiles(Arc::new(Tiles::new(sweep, *isa)))
            }
        };
        known.entry(sweep).or_insert_with_key(compile).clone()
    }

    pub fn finish(self) -> Result<MachineCode> {
        let (bytes, callees) = self.assembly.finish();
        let map = || {
            let mut pages = MmapMut::map_anon(bytes.len())?;
            pages.copy_from_slice(&bytes);
            pages.make_exec()
        };
        let pages = (!bytes.is_empty()).then(map).transpose().map_err(|error| {
            Error::resource_exhausted(format!(
                "cannot map {} bytes of machine code: {error}",
                bytes.len()
            ))
        })?;
        Ok(MachineCode { pages, _callees: callees })
    }
}

/// The executable pages of one program.
pub struct MachineCode {
    pages: Option<Mmap>,
    /// The code holds their addresses.
    _callees: avx2::Callees,
}

impl MachineCode {
    pub fn size(&self) -> usize {
        self.pages.as_deref().map_or(0, <[u8]>::len)
    }
}
