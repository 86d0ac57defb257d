//! Reads StableHLO's text and its [`bytecode`].
//!
//! One pass turns each op, in whichever form, into a [`Statement`] of operands and attributes.
//! [`meaning`] then says what the statement becomes: usually one op, sometimes several or none.

mod algorithm;
mod assembly;
mod attribute;
mod bytecode;
mod collective;
mod cursor;
mod decode;
mod dense;
mod hlo_sharding;
mod legacy;
mod linalg;
mod meaning;
mod op_attributes;
mod pretty;
mod ragged;
mod region;
mod rewrite;
mod scan;
mod sharding;
mod sharding_syntax;
mod structure;
mod types;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::assembly::Assembly;
use self::attribute::{Attribute, Attributes};
pub use self::bytecode::{OLDEST_STABLEHLO_VERSION, STABLEHLO_VERSION};
use self::cursor::Cursor;
pub use self::decode::check_size;
use self::region::Scope;
use crate::diagnostic::{Result, bail};
use crate::limits::{MAX_NESTING, too_deep};
use crate::{Builder, Module, Region, Shape, Type, Types, Values};

/// Reads a program from a portable artifact, or from text in UTF-8, UTF-16 or UTF-32. It still has
/// to pass [`crate::verify`].
pub fn parse(source: &[u8]) -> Result<Module> {
    check_size(source)?;
    if source.starts_with(bytecode::MAGIC) {
        return bytecode::parse(source);
    }
    let text = decode::text(source)?;
    let mut reader = Reader { cursor: Cursor::new(&text), ..Reader::default() };
    reader.file().map_err(|error| error.at(reader.cursor.locate()))?;
    reader.assembly.into_module()
}

#[derive(Default)]
struct Reader<'t> {
    cursor: Cursor<'t>,
    depth: usize,
    attribute_aliases: FxHashMap<&'t str, Rc<Attribute<'t>>>,
    type_aliases: FxHashMap<&'t str, Type>,
    /// The hexadecimal data at the end of the file, indexed when first needed.
    resources: Option<FxHashMap<&'t str, &'t str>>,
    assembly: Assembly<'t>,
    scope: Scope<'t>,
}

/// An op as it is written.
#[derive(Default)]
struct Statement<'t> {
    operands: Values,
    attributes: Attributes<'t>,
    regions: Vec<Region>,
    result_types: Types,
}

impl Statement<'_> {
    fn operand_shape<'b>(&self, builder: &'b Builder, position: usize) -> Result<&'b Shape> {
        match self.operands.get(position).map(|&operand| builder.type_of(operand)) {
            Some(Type::Tensor(shape)) => Ok(shape),
            Some(other) => bail!("operand {position} is {other}, not a tensor"),
            None => bail!("operand {position} is missing"),
        }
    }

    fn result_shape(&self) -> Result<&Shape> {
        match &self.result_types[..] {
            [Type::Tensor(shape)] => Ok(shape),
            _ => bail!("the result must be one tensor"),
        }
    }
}

impl Reader<'_> {
    /// Reads items with commas between them, and then `close`.
    fn list(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        while !self.cursor.eat(close) {
            item(self)?;
            if !self.cursor.eat(b',') && self.cursor.peek() != close {
                return Err(self.cursor.unexpected(&format!("`,` or `{}`", close as char)));
            }
        }
        Ok(())
    }

    /// Runs `read` one level down. All recursion passes through here.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_NESTING {
            return Err(too_deep().at(self.cursor.locate()));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }
}
