//! The tree of ops: the module, its functions and their regions.

use super::bytes::Bytes;
use super::file::{OPS, OpName};
use super::{Decoder, properties};
use crate::diagnostic::{Result, bail, ensure};
use crate::read::Statement;
use crate::read::attribute::Attribute;
use crate::read::meaning::{Meaning, meaning};
use crate::{Diagnostic, Location, Region, Values};

const HAS_ATTRIBUTES: u8 = 0x01;
const HAS_RESULTS: u8 = 0x02;
const HAS_OPERANDS: u8 = 0x04;
const HAS_SUCCESSORS: u8 = 0x08;
const HAS_REGIONS: u8 = 0x10;
const HAS_USE_ORDERS: u8 = 0x20;
const HAS_PROPERTIES: u8 = 0x40;

/// What is the same for all ops of one name.
pub(super) struct Opcode {
    /// The name in the text.
    name: String,
    meaning: Result<Meaning>,
    properties: &'static [&'static str],
    structure: Option<&'static str>,
}

impl Opcode {
    pub fn new(&OpName { dialect, name: op }: &OpName<'_>) -> Self {
        let (name, structure) = match (dialect, op.rsplit_once("_v")) {
            ("vhlo", Some((op @ ("func" | "call"), _))) => (format!("func.{op}"), None),
            ("vhlo", Some((op, _))) => (format!("stablehlo.{op}"), properties::structure(op)),
            _ => (format!("{dialect}.{op}"), None),
        };
        let meaning = match dialect {
            "vhlo" | "sdy" | "builtin" => meaning(&name),
            _ => Err(Diagnostic::unsupported(format!(
                "`{name}` is not an op of a portable artifact, whose dialects are VHLO and Shardy"
            ))),
        };
        Self { name, meaning, properties: properties::names(dialect, op), structure }
    }
}

/// The start of an op.
struct Head<'o> {
    opcode: &'o Opcode,
    /// Which parts follow.
    mask: u8,
    location: Location,
}

impl<'t> Decoder<'_, 't> {
    pub(super) fn module(&mut self) -> Result<()> {
        let (mut bytes, opcodes) = (self.file.ops, self.opcodes.clone());
        if bytes.flagged()? != (1, false) {
            return Err(bytes.damaged("there is not exactly one module"));
        }
        let head = self.head(&opcodes, &mut bytes)?;
        ensure!(
            head.opcode.name == "builtin.module",
            "expected a module, found `{}`",
            head.opcode.name
        );
        let module = self.statement(&head, &mut bytes)?;
        self.assembly.describe(&module.attributes)?;

        let mut members = isolated_region(&head, &mut bytes)?;
        let (count, _values) = (members.index()?, members.index()?);
        let (count, false) = (if count == 1 { members.flagged()? } else { (0, true) }) else {
            return Err(members.damaged("the module's body is not one block"));
        };
        // A function may use a mesh that follows it, so functions are read last.
        let mut functions = Vec::new();
        for _ in 0..count {
            let head = self.head(&opcodes, &mut members)?;
            let mut read = || {
                let attributes = self.statement(&head, &mut members)?.attributes;
                match &*head.opcode.name {
                    "func.func" => functions.push((
                        attributes,
                        isolated_region(&head, &mut members)?,
                        head.location,
                    )),
                    "sdy.mesh" => {
                        self.assembly.define_mesh(
                            attributes.text("sym_name")?,
                            attributes.fields("mesh")?,
                        )?;
                    }
                    other => bail!("expected a function or a mesh, found `{other}`"),
                }
                Ok(())
            };
            read().map_err(|error: Diagnostic| error.at(head.location))?;
        }
        for (attributes, mut code, location) in functions {
            let mut read = || {
                let header = self.assembly.header(&attributes)?;
                let body = self.region(&mut code)?;
                self.assembly.define(header, body, location)
            };
            read().map_err(|error| error.at(location))?;
        }
        Ok(())
    }

    fn head<'o>(&mut self, opcodes: &'o [Opcode], bytes: &mut Bytes<'t>) -> Result<Head<'o>> {
        let (opcode, mask) = (bytes.pick(opcodes)?, bytes.byte()?);
        Ok(Head { opcode, mask, location: self.locations.at(bytes.index()?) })
    }

    /// Reads the rest of an op, up to its regions.
    fn statement(&mut self, head: &Head<'_>, bytes: &mut Bytes<'t>) -> Result<Statement<'t>> {
        let Head { opcode, mask, .. } = *head;
        let mut statement = Statement::default();
        let mut extra = None;
        if mask & HAS_ATTRIBUTES != 0 {
            let Attribute::Fields(fields, _) = self.attribute(bytes)? else {
                return Err(bytes.damaged("an op's attributes are not a dictionary"));
            };
            extra = Some(fields);
        }
        if mask & HAS_PROPERTIES != 0 {
            let values = *bytes.pick(&self.file.properties)?;
            self.properties(
                values,
                opcode.properties,
                opcode.structure,
                &mut statement.attributes,
            )?;
        }
        if let Some(extra) = extra {
            statement.attributes.append(extra);
        }
        if mask & HAS_RESULTS != 0 {
            statement.result_types = self.types(bytes)?;
        }
        if mask & HAS_OPERANDS != 0 {
            for _ in 0..bytes.count()? {
                let Some(operand) = *bytes.pick(&self.values[self.first_value..])? else {
                    return Err(bytes.damaged("a value is used before it is defined"));
                };
                statement.operands.push(operand);
            }
        }
        if mask & HAS_SUCCESSORS != 0 {
            return Err(bytes.damaged("an op jumps to another block"));
        }
        if mask & HAS_USE_ORDERS != 0 {
            skip_use_orders(statement.result_types.len(), bytes)?;
        }
        Ok(statement)
    }

    fn regions(&mut self, bytes: &mut Bytes<'t>) -> Result<Vec<Region>> {
        let (count, is_isolated) = bytes.flagged()?;
        if !is_isolated {
            return (0..count).map(|_| self.region(bytes)).collect();
        }
        let mut section = ops_section(bytes)?;
        let outer = std::mem::replace(&mut self.first_value, self.values.len());
        let regions = (0..count).map(|_| self.region(&mut section)).collect();
        self.first_value = outer;
        regions
    }

    /// A region's values are numbered after all those of the regions around it.
    fn region(&mut self, bytes: &mut Bytes<'t>) -> Result<Region> {
        let blocks = bytes.index()?;
        ensure!(blocks == 1, "a region must have one block, not {blocks}");
        let (first, value_count) = (self.values.len(), bytes.count()?);
        self.step(16 * value_count)?;
        self.values.resize(first + value_count, None);
        let mut numbers = first..self.values.len();

        let (op_count, has_parameters) = bytes.flagged()?;
        let (open, mut parameters) = (self.assembly.builder.open_region(), Values::new());
        if has_parameters {
            for _ in 0..bytes.count()? {
                let (index, has_location) = bytes.flagged()?;
                let value_type = self.value_type_at(index, bytes)?;
                parameters.push(self.assembly.builder.parameter(value_type));
                if has_location {
                    bytes.index()?;
                }
            }
            if bytes.byte()? != 0 {
                skip_use_orders(parameters.len(), bytes)?;
            }
        }
        let results = self.nested(|this| {
            let (opcodes, mut defined) = (this.opcodes.clone(), parameters.clone());
            for left in (0..op_count).rev() {
                for value in defined {
                    let number = numbers
                        .next()
                        .ok_or_else(|| bytes.damaged("a region has too many values"))?;
                    this.values[number] = Some(value);
                }
                let head = this.head(&opcodes, bytes)?;
                let meaning =
                    head.opcode.meaning.clone().map_err(|error| error.at(head.location))?;
                let is_return = matches!(meaning, Meaning::Return);
                defined = this
                    .op(&head, meaning, bytes)
                    .map_err(|error| error.in_op(&head.opcode.name, head.location))?;
                if is_return {
                    ensure!(left == 0, "ops follow a return");
                    return Ok(defined);
                }
            }
            bail!("a region ends without a return")
        })?;
        self.values.truncate(first);
        Ok(self.assembly.builder.close_region(open, parameters, results))
    }

    /// Reads the rest of an op, and gives its results, or what it returns.
    fn op(&mut self, head: &Head<'_>, meaning: Meaning, bytes: &mut Bytes<'t>) -> Result<Values> {
        let mut statement = self.statement(head, bytes)?;
        if head.mask & HAS_REGIONS != 0 {
            statement.regions = self.regions(bytes)?;
        }
        if matches!(meaning, Meaning::Return) {
            return Ok(statement.operands);
        }
        let count = statement.result_types.len();
        let results = self.assembly.emit(meaning, statement, head.location)?;
        ensure!(results.len() == count, "expected {} results, found {count}", results.len());
        Ok(results)
    }
}

/// The one region of a module or a function, which is a section of its own.
fn isolated_region<'t>(head: &Head<'_>, bytes: &mut Bytes<'t>) -> Result<Bytes<'t>> {
    if head.mask & HAS_REGIONS == 0 || bytes.flagged()? != (1, true) {
        return Err(bytes.damaged("a module or a function has no body"));
    }
    ops_section(bytes)
}

fn ops_section<'t>(bytes: &mut Bytes<'t>) -> Result<Bytes<'t>> {
    match bytes.section()? {
        (id, section) if usize::from(id) == OPS => Ok(section),
        (_, section) => Err(section.damaged("a region is missing")),
    }
}

/// Passes the order in which MLIR keeps the uses of some of `value_count` values.
fn skip_use_orders(value_count: usize, bytes: &mut Bytes<'_>) -> Result<()> {
    for _ in 0..if value_count > 1 { bytes.count()? } else { 1 } {
        if value_count > 1 {
            bytes.index()?;
        }
        (0..bytes.flagged()?.0).try_for_each(|_| bytes.index().map(drop))?;
    }
    Ok(())
}
