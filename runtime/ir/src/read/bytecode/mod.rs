//! Reads StableHLO's portable artifacts: MLIR bytecode in the VHLO, Shardy and builtin dialects.
//!
//! A [`file`] is a set of tables and a tree of ops that point into them. Each op becomes the
//! statement that its generic text would give, and the text reader's code takes it from there.

mod attributes;
mod bytes;
mod file;
mod locations;
mod ops;
mod properties;
mod spelling;
mod types;

use std::rc::Rc;

use self::file::File;
use self::locations::Locations;
use self::ops::Opcode;
use super::assembly::Assembly;
use super::attribute::Attribute;
use crate::diagnostic::Result;
use crate::limits::{MAX_NESTING, too_deep};
use crate::{Diagnostic, Module, Shape, ValueId};

pub(super) use self::file::MAGIC;
pub use self::file::{OLDEST_STABLEHLO_VERSION, STABLEHLO_VERSION};

/// Entries may point at each other, so a short file could stand for a huge program. Reading stops
/// after this many steps for each of its bytes, which is far more than any real file takes.
const STEPS_PER_BYTE: usize = 16;
const STEPS_FOR_ANY_FILE: usize = 1 << 22;

pub(super) fn parse(source: &[u8]) -> Result<Module> {
    let file = File::new(source)?;
    let mut decoder = Decoder {
        file: &file,
        assembly: Assembly::default(),
        opcodes: file.op_names.iter().map(Opcode::new).collect(),
        locations: Locations::new(&file),
        shapes: vec![None; file.types.len()],
        constants: vec![None; file.attributes.len()],
        values: Vec::new(),
        first_value: 0,
        depth: 0,
        steps_left: STEPS_FOR_ANY_FILE + source.len() * STEPS_PER_BYTE,
    };
    let module = decoder.module().and_then(|()| decoder.assembly.into_module());
    let files = decoder.locations.files;
    match module {
        Ok(module) => Ok(Module { files, ..module }),
        Err(error) => Err(error.among(&files)),
    }
}

struct Decoder<'f, 't> {
    file: &'f File<'t>,
    assembly: Assembly<'t>,
    opcodes: Rc<[Opcode]>,
    locations: Locations<'f, 't>,
    /// The tensor types and the constants that have been read, by entry.
    shapes: Vec<Option<Shape>>,
    constants: Vec<Option<Rc<Attribute<'t>>>>,
    /// The values of the open regions, where they are defined yet.
    values: Vec<Option<ValueId>>,
    /// Where the numbering of `values` starts. It starts anew in a region that captures nothing.
    first_value: usize,
    depth: usize,
    steps_left: usize,
}

impl Decoder<'_, '_> {
    /// Runs `read` one level down. All recursion passes through here.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_NESTING {
            return Err(too_deep());
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Counts a step that handles this many bytes.
    fn step(&mut self, bytes: usize) -> Result<()> {
        self.steps_left = self.steps_left.checked_sub(1 + bytes / 16).ok_or_else(|| {
            Diagnostic::too_large(
                "the bytecode's attributes and types expand to far more than the file's size",
            )
        })?;
        Ok(())
    }
}
