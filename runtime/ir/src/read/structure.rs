//! Files, modules and functions.

use std::rc::Rc;

use super::Reader;
use super::assembly::Header;
use super::attribute::{Attribute, Attributes};
use super::decode::other_format;
use crate::diagnostic::Result;
use crate::{Diagnostic, Location, Region, Type};

impl<'t> Reader<'t> {
    pub(super) fn file(&mut self) -> Result<()> {
        let mut has_module = false;
        while !self.cursor.bytes().is_empty() {
            match self.cursor.peek() {
                b'#' => self.attribute_alias()?,
                b'!' => self.type_alias()?,
                b'{' if self.cursor.bytes().starts_with(b"{-#") => self.cursor.skip_group()?,
                _ if self.cursor.eat_word("HloModule") || self.cursor.eat_word("ENTRY") => {
                    return Err(other_format("HLO text").at(Location::START));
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
            self.members(&attributes)?;
        } else if self.cursor.eat_text("\"builtin.module\"") {
            // The attributes follow the body, whose meaning depends on them.
            let skip_body = |reader: &mut Self| {
                let body = reader.cursor.clone();
                reader.cursor.skip_group().map(|()| body)
            };
            let body = self.generic_definition(&mut attributes, skip_body)?;
            let end = std::mem::replace(&mut self.cursor, body);
            self.members(&attributes)?;
            self.cursor = end;
        } else {
            return self.member("`module` or `func.func`").map(|()| false);
        }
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

    fn members(&mut self, module: &Attributes<'t>) -> Result<()> {
        self.assembly.describe(module)?;
        if self.assembly.is_partitioned() {
            self.look_ahead_for_meshes();
        }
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
            self.assembly.define(header, body, location).map_err(|error| error.at(location))?;
        } else if self.cursor.eat_text("\"func.func\"") {
            let mut attributes = Attributes::default();
            let body = self.generic_definition(&mut attributes, Self::generic_region)?;
            let header = self.assembly.header(&attributes).map_err(|error| error.at(location))?;
            self.assembly.define(header, body, location).map_err(|error| error.at(location))?;
        } else if !self.mesh_definition()? {
            return Err(self.cursor.unexpected(expected));
        }
        self.cursor.skip_location()
    }

    fn pretty_function(&mut self) -> Result<(Header, Region)> {
        let is_private = self.cursor.eat_word("private") || self.cursor.eat_word("nested");
        self.cursor.eat_word("public");
        let mut header = Header::new(self.symbol()?, !is_private);
        let mut parameters = Vec::new();
        self.cursor.expect(b'(')?;
        self.list(b')', |reader| {
            let (parameter, attributes) = reader.parameter()?;
            parameters.push(parameter);
            reader.assembly.annotate_parameter(&mut header, parameters.len() - 1, &attributes)
        })?;

        if self.cursor.eat_text("->") {
            if self.cursor.eat(b'(') {
                self.list(b')', |reader| {
                    let (position, mut attributes) =
                        (header.result_types.len(), Attributes::default());
                    header.result_types.push(reader.value_type()?);
                    reader.dictionary(&mut attributes)?;
                    reader.assembly.annotate_result(&mut header, position, &attributes)
                })?;
            } else {
                header.result_types.push(self.value_type()?);
            }
        }
        if self.cursor.eat_word("attributes") {
            self.dictionary(&mut Attributes::default())?;
        }
        Ok((header, self.region(parameters)?))
    }
}
