//! Prints a module as StableHLO's text, which reads back as the same program.
//!
//! The simplest ops get their pretty syntax, and the others the generic one. With `{:#}`, products
//! ask for the full precision that they have here, which another compiler may not assume.

mod attributes;
mod literal;
mod sharding;

use std::fmt::{self, Display, Formatter};

use rustc_hash::FxHashSet;

pub(crate) use self::literal::float;
use crate::diagnostic::Commas;
use crate::op::DynamicOp;
use crate::sharding::ShardingOp;
use crate::{Donation, Function, FunctionId, Id, IdMap, Module, Op, OpKind, Region, ValueId};

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("module ")?;
        if !self.name.is_empty() {
            write!(f, "{} ", Symbol(&self.name))?;
        }
        let counts = [("partitions", self.num_partitions), ("replicas", self.num_replicas)];
        let counts = counts
            .iter()
            .filter_map(|&(what, count)| Some(format!("mhlo.num_{what} = {} : i32", count?)));
        if self.num_partitions.or(self.num_replicas).is_some() {
            write!(f, "attributes {{{}}} ", Commas(counts))?;
        }
        f.write_str("{\n")?;
        let symbols = symbols(self);
        for (id, function) in self.functions.iter() {
            let numbers = IdMap::filled(function.types.len(), 0);
            let mut printer = Printer { f, function, symbols: &symbols, numbers, count: 0 };
            printer.function(id, id == self.entry)?;
        }
        f.write_str("}\n")
    }
}

/// A distinct name for each function. The entry is `main`, which is how readers find it.
fn symbols(module: &Module) -> IdMap<FunctionId, String> {
    let mut taken = FxHashSet::from_iter([String::new(), "main".to_owned()]);
    let symbol = |(id, function): (FunctionId, &Function)| {
        let mut name = if id == module.entry { "main".to_owned() } else { function.name.clone() };
        while id != module.entry && !taken.insert(name.clone()) {
            name = format!("{name}_{}", id.index());
        }
        Symbol(&name).to_string()
    };
    module.functions.iter().map(symbol).collect()
}

struct Symbol<'a>(&'a str);

impl Display for Symbol<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(name) = self;
        if is_bare_name(name) {
            write!(f, "@{name}")
        } else {
            write!(f, "@{}", Quoted(name.as_bytes()))
        }
    }
}

/// Whether a symbol or an attribute of this name needs no quotes.
pub(crate) fn is_bare_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
}

pub(crate) struct Quoted<'a>(pub &'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("\"")?;
        for &byte in self.0 {
            match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => write!(f, "{}", byte as char)?,
                _ => write!(f, "\\{byte:02X}")?,
            }
        }
        f.write_str("\"")
    }
}

/// The attributes of a function's parameter or result.
#[derive(Clone, Default)]
struct Notes(Vec<String>);

impl Notes {
    fn of(function: &Function) -> (Vec<Self>, Vec<Self>) {
        let Function { body, donations, annotations, .. } = function;
        let mut parameters = vec![Self::default(); body.parameters.len()];
        let mut results = vec![Self::default(); body.results.len()];
        for &(position, donation) in donations {
            parameters[position].0.push(match donation {
                Donation::ToResult(result) => format!("tf.aliasing_output = {result} : i32"),
                Donation::Anywhere => "jax.buffer_donor = true".into(),
            });
        }
        for (position, kind) in &annotations.result_memory_kinds {
            results[*position].0.push(format!("mhlo.memory_kind = {}", Quoted(kind.as_bytes())));
        }
        for (notes, shardings) in [
            (&mut parameters, &annotations.parameter_shardings),
            (&mut results, &annotations.result_shardings),
        ] {
            for (position, sharding) in shardings {
                notes[*position].0.push(format!("sdy.sharding = #sdy.sharding{sharding}"));
            }
        }
        (parameters, results)
    }
}

impl Display for Notes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(f, " {{{}}}", Commas(self.0.iter())) }
    }
}

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    function: &'a Function,
    symbols: &'a IdMap<FunctionId, String>,
    /// Values are numbered in the order of printing, so equal programs print equally.
    numbers: IdMap<ValueId, usize>,
    count: usize,
}

impl<'a> Printer<'a, '_> {
    fn define(&mut self, values: &[ValueId]) {
        for &value in values {
            self.numbers[value] = self.count;
            self.count += 1;
        }
    }

    fn names(&mut self, values: &[ValueId]) -> fmt::Result {
        let numbers = &self.numbers;
        let name = |&value: &ValueId| fmt::from_fn(move |f| write!(f, "%{}", numbers[value]));
        write!(self.f, "{}", Commas(values.iter().map(name)))
    }

    fn types(&self, values: &'a [ValueId]) -> impl Display + use<'a> {
        let types = &self.function.types;
        Commas(values.iter().map(move |&value| &types[value]))
    }

    /// Prints parameters. `notes` may have the attributes of each.
    fn parameters(&mut self, values: &[ValueId], notes: &[Notes]) -> fmt::Result {
        self.define(values);
        for (position, &value) in values.iter().enumerate() {
            let separator = if position == 0 { "" } else { ", " };
            write!(self.f, "{separator}%{}: {}", self.numbers[value], self.function.types[value])?;
            notes.get(position).map_or(Ok(()), |notes| notes.fmt(self.f))?;
        }
        Ok(())
    }

    fn function(&mut self, id: FunctionId, is_entry: bool) -> fmt::Result {
        let Function { body, types, .. } = self.function;
        write!(
            self.f,
            "  func.func {} {}(",
            if is_entry { "public" } else { "private" },
            self.symbols[id]
        )?;
        let (parameter_notes, result_notes) = Notes::of(self.function);
        self.parameters(&body.parameters, &parameter_notes)?;
        let results = body.results.iter().zip(&result_notes);
        let results = results.map(|(&value, notes)| format!("{}{notes}", types[value]));
        writeln!(self.f, ") -> ({}) {{", Commas(results))?;
        self.block(body, "return", 4)?;
        self.f.write_str("  }\n")
    }

    fn block(&mut self, region: &'a Region, terminator: &str, indent: usize) -> fmt::Result {
        region.ops.iter().try_for_each(|op| self.op(op, indent))?;
        write!(self.f, "{:indent$}{terminator}", "")?;
        if !region.results.is_empty() {
            self.f.write_str(" ")?;
            self.names(&region.results)?;
            write!(self.f, " : {}", self.types(&region.results))?;
        }
        self.f.write_str("\n")
    }

    fn op(&mut self, op: &'a Op, indent: usize) -> fmt::Result {
        write!(self.f, "{:indent$}", "")?;
        if !op.results.is_empty() {
            self.define(&op.results);
            self.names(&op.results)?;
            self.f.write_str(" = ")?;
        }
        let types = &self.function.types;
        let has_one_type =
            |result: ValueId| op.operands.iter().all(|&operand| types[operand] == types[result]);
        match (&op.kind, &op.results[..]) {
            (OpKind::Constant(literal), _) => {
                return writeln!(self.f, "stablehlo.constant {literal}");
            }
            (OpKind::Unary(_) | OpKind::Binary(_), &[result]) if has_one_type(result) => {
                write!(self.f, "stablehlo.{} ", op.kind.name())?;
                self.names(&op.operands)?;
                return writeln!(self.f, " : {}", types[result]);
            }
            (OpKind::Call(callee), _) => write!(self.f, "func.call {}(", self.symbols[*callee])?,
            (OpKind::Special(_) | OpKind::TopK { .. }, _) => {
                write!(self.f, "\"chlo.{}\"(", op.kind.name())?
            }
            (OpKind::Linalg(_), _) => self.f.write_str("\"stablehlo.custom_call\"(")?,
            (OpKind::Dynamic(dynamic), _) if is_custom_call(dynamic) => {
                self.f.write_str("\"stablehlo.custom_call\"(")?
            }
            (OpKind::Sharding(sharding), _) => match **sharding {
                ShardingOp::Constraint(_) | ShardingOp::Manual(_) => {
                    write!(self.f, "\"{}\"(", op.kind.name())?
                }
                ShardingOp::ToPiece | ShardingOp::FromPieces(_) => {
                    self.f.write_str("\"stablehlo.custom_call\"(")?
                }
                ShardingOp::OnPartition { .. } => {
                    write!(self.f, "\"stablehlo.{}\"(", op.kind.name())?
                }
            },
            _ => write!(self.f, "\"stablehlo.{}\"(", op.kind.name())?,
        }
        self.names(&op.operands)?;
        self.f.write_str(")")?;
        for (position, region) in op.regions.iter().enumerate() {
            self.f.write_str(if position == 0 { " ({\n" } else { ", {\n" })?;
            let is_manual = matches!(op.kind, OpKind::Sharding(_));
            self.region(region, if is_manual { "sdy.return" } else { "stablehlo.return" }, indent)?;
        }
        if !op.regions.is_empty() {
            self.f.write_str(")")?;
        }
        let mut attributes = attributes::of(op, self.function, self.symbols);
        if self.f.alternate() && matches!(op.kind, OpKind::DotGeneral(_) | OpKind::Convolution(_)) {
            const HIGHEST: &str = "#stablehlo<precision HIGHEST>";
            attributes += &format!(", precision_config = [{HIGHEST}, {HIGHEST}]");
        }
        if !attributes.is_empty() {
            write!(self.f, " {{{attributes}}}")?;
        }
        let (operands, results) = (self.types(&op.operands), self.types(&op.results));
        match op.results.len() {
            1 => writeln!(self.f, " : ({operands}) -> {results}"),
            _ => writeln!(self.f, " : ({operands}) -> ({results})"),
        }
    }

    fn region(&mut self, region: &'a Region, terminator: &str, indent: usize) -> fmt::Result {
        if !region.parameters.is_empty() {
            write!(self.f, "{:indent$}^bb0(", "")?;
            self.parameters(&region.parameters, &[])?;
            self.f.write_str("):\n")?;
        }
        self.block(region, terminator, indent + 2)?;
        write!(self.f, "{:indent$}}}", "")
    }
}

fn is_custom_call(op: &DynamicOp) -> bool {
    matches!(
        op,
        DynamicOp::ReduceWindow { .. }
            | DynamicOp::RngBitGenerator(_)
            | DynamicOp::TopK
            | DynamicOp::Assertion { .. }
    )
}
