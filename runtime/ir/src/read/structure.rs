//! Files, modules and functions.

use std::rc::Rc;

use super::attribute::{Attribute, Attributes};
use super::cursor::unescape_text;
use super::decode::{HOW_TO_EXPORT, other_format};
use super::{Reader, Symbol};
use crate::diagnostic::{Commas, Result, bail, ensure};
use crate::{Diagnostic, Donation, FunctionId, Id, IdMap, Location, Module, Region, Type, Types};

/// What a function says of itself, in either syntax.
struct Header {
    symbol: FunctionId,
    is_public: bool,
    result_types: Types,
    donations: Vec<(usize, Donation)>,
}

impl<'t> Reader<'t> {
    pub(super) fn file(&mut self) -> Result<()> {
        let mut has_module = false;
        while !self.cursor.bytes().is_empty() {
            match self.cursor.peek() {
                b'#' => self.attribute_alias()?,
                b'!' => self.type_alias()?,
                b'{' if self.cursor.bytes().starts_with(b"{-#") => self.cursor.skip_group()?,
                _ if self.cursor.eat_word("HloModule") || self.cursor.eat_word("ENTRY") => {
                    return Err(other_format("HLO text").at(Location { line: 1, column: 1 }));
                }
                _ if has_module => return Err(self.cursor.unexpected("nothing after the module")),
                _ => has_module = self.module()?,
            }
        }
        Ok(())
    }

    fn attribute_alias(&mut self) -> Result<()> {
        let name = self.cursor.name(b'#', "an alias")?;
        self.cursor.expect(b'=')?;
        // An alias cannot see others, or a short text could stand for a huge attribute.
        let aliases = std::mem::take(&mut self.attribute_aliases);
        let value = self.attribute()?;
        self.attribute_aliases = aliases;
        if !matches!(value, Attribute::Opaque) {
            self.attribute_aliases.insert(name, Rc::new(value));
        }
        Ok(())
    }

    fn type_alias(&mut self) -> Result<()> {
        let name = self.cursor.name(b'!', "an alias")?;
        self.cursor.expect(b'=')?;
        let aliased = self.value_type()?;
        if matches!(aliased, Type::Tuple(_)) {
            return Err(Diagnostic::unsupported("aliases of tuple types are not supported"));
        }
        self.type_aliases.insert(name, aliased);
        Ok(())
    }

    /// Reads a module, or one member of a file that has none, and says which it was.
    fn module(&mut self) -> Result<bool> {
        let mut attributes = Attributes::default();
        if self.cursor.eat_word("module") || self.cursor.eat_word("builtin.module") {
            if self.cursor.peek() == b'@' {
                attributes.push("sym_name", Attribute::String(self.symbol_name()?));
            }
            if self.cursor.eat_word("attributes") {
                self.dictionary(&mut attributes)?;
            }
            self.members()?;
        } else if self.cursor.eat_text("\"builtin.module\"") {
            self.generic_definition(&mut attributes, Self::members)?;
        } else {
            return self.member("`module` or `func.func`").map(|()| false);
        }
        if attributes.has("sym_name") {
            self.module_name = attributes.text("sym_name")?.into_owned();
        }
        self.module_attributes = attributes;
        self.cursor.skip_location().map(|()| true)
    }

    /// Reads `() <{properties}> (body) {attributes} : () -> ()`.
    fn generic_definition<T>(
        &mut self,
        attributes: &mut Attributes<'t>,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.cursor.expect(b'(')?;
        self.cursor.expect(b')')?;
        self.properties(attributes)?;
        self.cursor.expect(b'(')?;
        let body = body(self)?;
        self.cursor.expect(b')')?;
        self.dictionary(attributes)?;
        self.signature(&[], 0)?;
        Ok(body)
    }

    fn members(&mut self) -> Result<()> {
        self.cursor.expect(b'{')?;
        while !self.cursor.eat(b'}') {
            self.member("`func.func` or `}`")?;
        }
        Ok(())
    }

    fn member(&mut self, expected: &str) -> Result<()> {
        let location = self.cursor.locate();
        if self.cursor.eat_word("func.func") || self.cursor.eat_word("func") {
            let (header, body) = self.pretty_function()?;
            self.define(header, body, location).map_err(|error| error.at(location))?;
        } else if self.cursor.eat_text("\"func.func\"") {
            let mut attributes = Attributes::default();
            let body = self.generic_definition(&mut attributes, Self::generic_region)?;
            let header = self.generic_header(&attributes).map_err(|error| error.at(location))?;
            self.define(header, body, location).map_err(|error| error.at(location))?;
        } else if self.cursor.eat_word("sdy.mesh") {
            self.symbol_name()?;
            self.cursor.expect(b'=')?;
            self.cursor.skip_group()?;
            self.dictionary(&mut Attributes::default())?;
        } else if self.cursor.eat_text("\"sdy.mesh\"") {
            while self.cursor.peek() != b':' {
                self.cursor.skip_group()?;
            }
            self.signature(&[], 0)?;
        } else {
            return Err(self.cursor.unexpected(expected));
        }
        self.cursor.skip_location()
    }

    fn pretty_function(&mut self) -> Result<(Header, Region)> {
        let is_private = self.cursor.eat_word("private") || self.cursor.eat_word("nested");
        self.cursor.eat_word("public");
        let symbol = self.symbol()?;
        let (mut parameters, mut donations) = (Vec::new(), Vec::new());
        self.cursor.expect(b'(')?;
        self.list(b')', |reader| {
            let (parameter, attributes) = reader.parameter()?;
            donations.extend(donation(&attributes)?.map(|donation| (parameters.len(), donation)));
            parameters.push(parameter);
            Ok(())
        })?;

        let mut result_types = Types::new();
        if self.cursor.eat_text("->") {
            if self.cursor.eat(b'(') {
                self.list(b')', |reader| {
                    result_types.push(reader.value_type()?);
                    reader.dictionary(&mut Attributes::default())
                })?;
            } else {
                result_types.push(self.value_type()?);
            }
        }
        if self.cursor.eat_word("attributes") {
            self.dictionary(&mut Attributes::default())?;
        }
        let header = Header { symbol, is_public: !is_private, result_types, donations };
        Ok((header, self.region(parameters)?))
    }

    fn generic_header(&mut self, attributes: &Attributes<'t>) -> Result<Header> {
        let (Some(Attribute::String(name)), Some(Attribute::Signature(result_types))) =
            (attributes.find("sym_name"), attributes.find("function_type"))
        else {
            bail!("a function needs a `sym_name` and a `function_type`");
        };
        let mut donations = Vec::new();
        for (position, item) in attributes.items("arg_attrs")?.iter().enumerate() {
            if let Attribute::Fields(fields, _) = item {
                donations.extend(donation(fields)?.map(|donation| (position, donation)));
            }
        }
        let visibility = attributes.find("sym_visibility");
        Ok(Header {
            symbol: self.intern(unescape_text(name)?),
            is_public: matches!(visibility, None | Some(Attribute::String("public"))),
            result_types: (**result_types).clone(),
            donations,
        })
    }

    fn define(&mut self, header: Header, body: Region, location: Location) -> Result<()> {
        let Symbol { name, definition } = &mut self.symbols[header.symbol];
        ensure!(definition.is_none(), "@{name} is defined twice");
        let returned = body.results.iter().map(|&value| self.builder.type_of(value));
        ensure!(
            returned.len() == header.result_types.len()
                && returned.clone().zip(&header.result_types).all(|(a, b)| a.is_compatible(b)),
            "@{name} returns ({}), but its signature says ({})",
            Commas(returned),
            Commas(header.result_types.iter())
        );
        let mut function =
            std::mem::take(&mut self.builder).finish(name.to_string(), body, location);
        function.donations = header.donations;
        let id = self.functions.push(function);
        *definition = Some(id);
        if header.is_public {
            self.public_functions.push(id);
        }
        Ok(())
    }

    pub(super) fn into_module(mut self) -> Result<Module> {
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

        let attributes = &self.module_attributes;
        let count = |name| attributes.has(name).then(|| attributes.size(name)).transpose();
        let num_replicas = count("mhlo.num_replicas")?;
        let num_partitions = count("mhlo.num_partitions")?;
        let devices = num_replicas.unwrap_or(1).saturating_mul(num_partitions.unwrap_or(1));
        if let (Some((name, location)), 2..) = (self.first_collective, devices) {
            let message = format!("only one device is supported, and the program has {devices}");
            return Err(Diagnostic::unsupported(message).in_op(name, location));
        }
        let (name, functions) = (self.module_name, self.functions);
        Ok(Module { name, functions, entry, num_replicas, num_partitions })
    }
}

fn donation(attributes: &Attributes<'_>) -> Result<Option<Donation>> {
    if attributes.has("tf.aliasing_output") {
        return Ok(Some(Donation::ToResult(attributes.size("tf.aliasing_output")?)));
    }
    Ok(attributes.flag("jax.buffer_donor")?.then_some(Donation::Anywhere))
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
