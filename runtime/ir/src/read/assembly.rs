//! Puts a module together from statements and functions, whichever form they were read from.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Statement;
use super::attribute::{Attribute, Attributes};
use super::decode::HOW_TO_EXPORT;
use super::meaning::Meaning;
use crate::diagnostic::{Commas, Result, bail, ensure};
use crate::limits::{MAX_OPS, too_many_ops};
use crate::sharding::Mesh;
use crate::{
    Annotations, Builder, Diagnostic, Donation, Function, FunctionId, Id, IdMap, Location, Module,
    Region, Types, Values,
};

#[derive(Default)]
pub(super) struct Assembly<'t> {
    pub builder: Builder,
    op_count: usize,
    /// The members of all groups that were given as axes of a mesh.
    pub tabulated: usize,

    name: String,
    num_replicas: Option<usize>,
    pub num_partitions: Option<usize>,
    pub meshes: FxHashMap<Cow<'t, str>, Arc<Mesh>>,
    /// Symbols are numbered as they are mentioned, and renumbered when all are defined.
    symbols: IdMap<FunctionId, Symbol<'t>>,
    symbol_ids: FxHashMap<Cow<'t, str>, FunctionId>,
    functions: IdMap<FunctionId, Function>,
    public_functions: Vec<FunctionId>,
}

struct Symbol<'t> {
    name: Cow<'t, str>,
    definition: Option<FunctionId>,
}

/// What a function says of itself.
pub(super) struct Header {
    symbol: FunctionId,
    is_public: bool,
    pub result_types: Types,
    donations: Vec<(usize, Donation)>,
    annotations: Annotations,
}

impl Header {
    pub fn new(symbol: FunctionId, is_public: bool) -> Self {
        let (result_types, donations, annotations) = Default::default();
        Self { symbol, is_public, result_types, donations, annotations }
    }
}

impl<'t> Assembly<'t> {
    /// Takes note of the module's attributes. They must come before its functions.
    pub fn describe(&mut self, attributes: &Attributes<'t>) -> Result<()> {
        if attributes.has("sym_name") {
            self.name = attributes.text("sym_name")?.into_owned();
        }
        let count = |name| attributes.has(name).then(|| attributes.size(name)).transpose();
        self.num_replicas = count("mhlo.num_replicas")?;
        self.num_partitions = count("mhlo.num_partitions")?;
        Ok(())
    }

    pub fn intern(&mut self, name: Cow<'t, str>) -> FunctionId {
        let entry = self.symbol_ids.entry(name);
        *entry.or_insert_with_key(|name| {
            self.symbols.push(Symbol { name: name.clone(), definition: None })
        })
    }

    pub fn symbol_name(&self, symbol: FunctionId) -> &str {
        &self.symbols[symbol].name
    }

    /// Adds the ops that a statement stands for, and gives its results.
    pub fn emit(
        &mut self,
        meaning: Meaning,
        mut statement: Statement<'t>,
        location: Location,
    ) -> Result<Values> {
        self.op_count += 1;
        if self.op_count > MAX_OPS {
            return Err(too_many_ops());
        }
        self.builder.location = location;
        self.tabulate_groups(&mut statement.attributes)?;
        if self.is_partitioned() {
            return self.emit_sharded(meaning, statement);
        }
        meaning.emit(statement, &mut self.builder)
    }

    pub fn annotate_parameter(
        &self,
        header: &mut Header,
        position: usize,
        attributes: &Attributes<'t>,
    ) -> Result<()> {
        if attributes.has("tf.aliasing_output") {
            let result = attributes.size("tf.aliasing_output")?;
            header.donations.push((position, Donation::ToResult(result)));
        } else if attributes.flag("jax.buffer_donor")? {
            header.donations.push((position, Donation::Anywhere));
        }
        let sharding = self.stated_shardings(attributes)?.pop();
        header.annotations.parameter_shardings.extend(sharding.map(|stated| (position, stated)));
        Ok(())
    }

    pub fn annotate_result(
        &self,
        header: &mut Header,
        position: usize,
        attributes: &Attributes<'t>,
    ) -> Result<()> {
        if attributes.has("mhlo.memory_kind") {
            let kind = attributes.text("mhlo.memory_kind")?.into_owned();
            header.annotations.result_memory_kinds.push((position, kind));
        }
        let sharding = self.stated_shardings(attributes)?.pop();
        header.annotations.result_shardings.extend(sharding.map(|stated| (position, stated)));
        Ok(())
    }

    /// The header of a function in the generic form.
    pub fn header(&mut self, attributes: &Attributes<'t>) -> Result<Header> {
        let (Ok(name), Some(Attribute::Signature(result_types))) =
            (attributes.text("sym_name"), attributes.find("function_type"))
        else {
            bail!("a function needs a `sym_name` and a `function_type`");
        };
        let visibility = attributes.text("sym_visibility").unwrap_or_default();
        let mut header = Header::new(self.intern(name), matches!(&*visibility, "" | "public"));
        header.result_types.clone_from(result_types);
        for (position, item) in attributes.items("arg_attrs")?.iter().enumerate() {
            if let Attribute::Fields(fields, _) = item {
                self.annotate_parameter(&mut header, position, fields)?;
            }
        }
        for (position, item) in attributes.items("res_attrs")?.iter().enumerate() {
            if let Attribute::Fields(fields, _) = item {
                self.annotate_result(&mut header, position, fields)?;
            }
        }
        Ok(header)
    }

    /// Ends the function that the builder holds.
    pub fn define(&mut self, header: Header, body: Region, location: Location) -> Result<()> {
        let Symbol { name, definition } = &mut self.symbols[header.symbol];
        ensure!(definition.is_none(), "@{name} is defined twice");
        let returned = body.results.iter().map(|&value| self.builder.type_of(value));
        ensure!(
            returned.len() == header.result_types.len()
                && returned.clone().zip(&header.result_types).all(|(a, b)| a.implies(b)),
            "@{name} returns ({}), but its signature says ({})",
            Commas(returned),
            Commas(header.result_types.iter())
        );
        let mut function =
            std::mem::take(&mut self.builder).finish(name.to_string(), body, location);
        (function.donations, function.annotations) = (header.donations, header.annotations);
        let id = self.functions.push(function);
        *definition = Some(id);
        if header.is_public {
            self.public_functions.push(id);
        }
        Ok(())
    }

    pub fn into_module(mut self) -> Result<Module> {
        ensure!(!self.functions.is_empty(), "the program has no function; {HOW_TO_EXPORT}");
        for function in self.functions.values_mut() {
            resolve_calls(&mut function.body, &self.symbols)?;
        }
        let main = self.symbol_ids.get("main").and_then(|&symbol| self.symbols[symbol].definition);
        let entry = match (main, &self.public_functions[..]) {
            (Some(entry), _) | (None, &[entry]) => entry,
            _ if self.functions.len() == 1 => FunctionId::new(0),
            _ => bail!("the program has several functions, and none is named @main"),
        };
        let Self { name, functions, num_replicas, num_partitions, .. } = self;
        Ok(Module { name, functions, entry, num_replicas, num_partitions, files: Vec::new() })
    }
}

/// Replaces the numbers of symbols with those of the functions that define them.
fn resolve_calls(region: &mut Region, symbols: &IdMap<FunctionId, Symbol<'_>>) -> Result<()> {
    for op in &mut region.ops {
        let name = op.kind.name();
        for callee in op.kind.callees_mut() {
            let symbol = &symbols[*callee];
            *callee = symbol.definition.ok_or_else(|| {
                Diagnostic::invalid(format!("@{} is not defined", symbol.name))
                    .in_op(name, op.location)
            })?;
        }
        op.regions.iter_mut().try_for_each(|inner| resolve_calls(inner, symbols))?;
    }
    Ok(())
}
