//! The text of meshes and shardings, read into the forms that [`super::sharding`] lists.

use super::attribute::{Attribute, Attributes};
use super::{Reader, Statement};
use crate::diagnostic::Result;

impl<'t> Reader<'t> {
    /// Reads the definition of a mesh, in either syntax, if one is next.
    pub(super) fn mesh_definition(&mut self) -> Result<bool> {
        let mut attributes = Attributes::default();
        if self.cursor.eat_word("sdy.mesh") {
            attributes.push("sym_name", Attribute::String(self.symbol_name()?));
            self.cursor.expect(b'=')?;
            attributes.push("mesh", self.mesh()?);
            self.dictionary(&mut attributes)?;
        } else if self.cursor.eat_text("\"sdy.mesh\"") {
            self.cursor.skip_group()?;
            self.properties(&mut attributes)?;
            self.dictionary(&mut attributes)?;
            self.signature(&[], 0)?;
        } else {
            return Ok(false);
        }
        let name = attributes.text("sym_name")?;
        self.assembly.define_mesh(name, attributes.fields("mesh")?).map(|()| true)
    }

    /// Defines the meshes in the rest of the text, since a function may use one that follows it.
    /// Whatever is wrong with them is reported when they are reached.
    pub(super) fn look_ahead_for_meshes(&mut self) {
        let start = self.cursor.clone();
        let (text, mut passed) = (start.rest(), 0);
        while let Some(distance) = text[passed..].find("sdy.mesh") {
            let found = passed + distance;
            self.cursor = start.clone();
            self.cursor.advance(found - usize::from(text[..found].ends_with('"')));
            let _ = self.mesh_definition();
            passed = (text.len() - self.cursor.rest().len()).max(found + 1);
        }
        self.cursor = start;
    }

    /// Reads `<["x"=2, "y"=3], device_ids=[...]>`.
    pub(super) fn mesh(&mut self) -> Result<Attribute<'t>> {
        self.cursor.expect(b'<')?;
        let axes = self.items(b'[', b']', |reader| {
            let name = Attribute::String(reader.cursor.raw_string()?);
            reader.cursor.expect(b'=')?;
            Ok(Attribute::structure([("name", name), ("size", reader.whole_number()?)]))
        })?;
        let mut fields = Attributes::default();
        fields.push("axes", axes);
        if self.cursor.eat(b',') {
            self.cursor.expect_word("device_ids")?;
            self.cursor.expect(b'=')?;
            fields.push("device_ids", self.items(b'[', b']', Self::whole_number)?);
        }
        self.cursor.expect(b'>')?;
        Ok(fields.into())
    }

    /// Reads `<@mesh, [{"x"}, {?}], replicated={...}, unreduced={...}>`.
    pub(super) fn sharding(&mut self) -> Result<Attribute<'t>> {
        let mut fields = Attributes::default();
        self.cursor.expect(b'<')?;
        let is_inline = self.cursor.eat_word("mesh");
        fields
            .push("mesh", if is_inline { self.mesh()? } else { Attribute::Symbol(self.symbol()?) });
        self.cursor.expect(b',')?;
        fields.push("cuts", self.items(b'[', b']', Self::cut)?);
        while self.cursor.eat(b',') {
            let name = self.cursor.word("`replicated` or `unreduced`")?;
            self.cursor.eat(b'=');
            if self.cursor.peek() != b'{' {
                fields.push("reduction", Attribute::Word(self.cursor.word("a reduction")?));
            }
            fields.push(name, self.mesh_axes()?);
        }
        self.cursor.expect(b'>')?;
        Ok(fields.into())
    }

    /// Reads shardings in square brackets.
    pub(super) fn shardings(&mut self) -> Result<Attribute<'t>> {
        self.items(b'[', b']', Self::sharding)
    }

    /// Reads `{"x", "y", ?}`, and passes the priority that may follow.
    fn cut(&mut self) -> Result<Attribute<'t>> {
        let (mut axes, mut is_open) = (Vec::new(), false);
        self.cursor.expect(b'{')?;
        self.list(b'}', |reader| {
            is_open = reader.cursor.eat(b'?');
            if is_open { Ok(()) } else { reader.mesh_axis().map(|axis| axes.push(axis)) }
        })?;
        if self.cursor.peek() == b'p' {
            self.cursor.word("a priority")?;
        }
        let is_open = Attribute::Integer(is_open.into());
        Ok(Attribute::structure([("axes", Attribute::List(axes)), ("is_open", is_open)]))
    }

    /// Reads `{"x", "y"}`.
    pub(super) fn mesh_axes(&mut self) -> Result<Attribute<'t>> {
        self.items(b'{', b'}', Self::mesh_axis)
    }

    fn mesh_axis(&mut self) -> Result<Attribute<'t>> {
        let mut fields = Attributes::default();
        fields.push("name", Attribute::String(self.cursor.raw_string()?));
        if self.cursor.eat(b':') {
            fields.push("sub_axis_info", self.sub_axis()?);
        }
        Ok(fields.into())
    }

    /// Reads `(2)4`.
    pub(super) fn sub_axis(&mut self) -> Result<Attribute<'t>> {
        self.cursor.expect(b'(')?;
        let before = self.whole_number()?;
        self.cursor.expect(b')')?;
        Ok(Attribute::List(vec![before, self.whole_number()?]))
    }

    fn whole_number(&mut self) -> Result<Attribute<'t>> {
        Ok(Attribute::Integer(self.cursor.size()? as i64))
    }

    fn items(
        &mut self,
        open: u8,
        close: u8,
        item: impl Fn(&mut Self) -> Result<Attribute<'t>>,
    ) -> Result<Attribute<'t>> {
        let mut items = Vec::new();
        self.cursor.expect(open)?;
        self.list(close, |reader| item(reader).map(|item| items.push(item)))?;
        Ok(Attribute::List(items))
    }

    /// Reads the operands of a Shardy op and the shardings around them, up to a `:` or a `(`.
    pub(super) fn sharding_clauses(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        loop {
            match self.cursor.bytes() {
                [b':' | b'(', ..] => return Ok(()),
                [b'%', ..] => statement.operands.push(self.operand()?),
                [b'<', b'"', ..] | [b'[' | b'{', ..] => self.cursor.skip_group()?,
                [b'<', ..] => statement.attributes.push("sharding", self.sharding()?),
                _ => {
                    let name = self.cursor.word("a sharding or `:`")?;
                    self.cursor.eat(b'=');
                    let value = match name {
                        "in_shardings" | "out_shardings" => self.shardings()?,
                        "manual_axes" => self.mesh_axes()?,
                        _ => continue,
                    };
                    statement.attributes.push(name, value);
                }
            }
        }
    }
}
