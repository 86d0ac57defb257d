//! Attributes: their syntax, and typed access to them.

use std::borrow::Cow;
use std::rc::Rc;

use super::Reader;
use super::cursor::{unescape, unescape_text};
use super::dense::integer;
use crate::diagnostic::{Result, bail, ensure};
use crate::limits::MAX_RANK;
use crate::{Diagnostic, Dims, ElementClass, FunctionId, Literal, Types};

#[derive(Clone)]
pub(super) enum Attribute<'t> {
    /// Integers, and `true` and `false` as 1 and 0.
    Integer(i64),
    Float(f64),
    /// With its escapes unread.
    String(&'t str),
    /// A string of bytecode, which has no escapes.
    Bytes(&'t [u8]),
    /// A member of an enumeration, or a scalar type.
    Word(&'t str),
    Symbol(FunctionId),
    List(Vec<Attribute<'t>>),
    /// A dictionary or a dialect's structure, and its text.
    Fields(Attributes<'t>, Cow<'t, str>),
    Dense(Box<Literal>),
    /// The results of a function type.
    Signature(Box<Types>),
    Alias(Rc<Attribute<'t>>),
    /// Something that no op of ours reads.
    Opaque,
}

/// Named attributes. A name to look up may be `generic|pretty`, for the two ways to write it.
#[derive(Clone, Default)]
pub(super) struct Attributes<'t>(Vec<(&'t str, Attribute<'t>)>);

impl<'t> From<Attributes<'t>> for Attribute<'t> {
    fn from(fields: Attributes<'t>) -> Self {
        Self::Fields(fields, Cow::default())
    }
}

impl<'t> Attribute<'t> {
    pub fn structure<const N: usize>(fields: [(&'t str, Self); N]) -> Self {
        Attributes(fields.into()).into()
    }

    pub fn resolved(&self) -> &Self {
        if let Self::Alias(aliased) = self { aliased } else { self }
    }

    /// Appends the integers of nested lists and of constants, unless there are more than `most`.
    pub fn flatten(&self, integers: &mut Vec<i64>, most: usize) -> Option<()> {
        match self.resolved() {
            Self::Integer(value) => integers.push(*value),
            Self::List(items) => items.iter().try_for_each(|item| item.flatten(integers, most))?,
            Self::Dense(literal) if literal.shape().element_count() <= most => {
                let element = literal.shape().element();
                if !element.is_integer() && element.class() != ElementClass::Pred {
                    return None;
                }
                let positions = 0..literal.shape().element_count();
                integers.extend(positions.map(|position| literal.integer_at(position) as i64));
            }
            _ => return None,
        }
        (integers.len() <= most).then_some(())
    }
}

impl<'t> Attributes<'t> {
    pub fn push(&mut self, name: &'t str, value: Attribute<'t>) {
        self.0.push((name, value));
    }

    pub fn append(&mut self, mut others: Self) {
        self.0.append(&mut others.0);
    }

    pub fn find_mut(&mut self, name: &str) -> Option<&mut Attribute<'t>> {
        self.0.iter_mut().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn find(&self, names: &str) -> Option<&Attribute<'t>> {
        let is_named = |key: &str| {
            key == names
                || names.strip_prefix(key).is_some_and(|rest| rest.starts_with('|'))
                || names.strip_suffix(key).is_some_and(|rest| rest.ends_with('|'))
        };
        self.0.iter().find(|(key, _)| is_named(key)).map(|(_, value)| value.resolved())
    }

    pub fn has(&self, names: &str) -> bool {
        self.find(names).is_some()
    }

    /// The error for an attribute that is missing or is not `expected`.
    pub fn wrong(&self, names: &str, expected: &str) -> Diagnostic {
        let written = names.split('|').find(|name| self.has(name));
        Diagnostic::invalid(match written {
            Some(name) => format!("`{name}` must be {expected}"),
            None => format!("`{}` is missing", names.replace('|', "` or `")),
        })
    }

    pub fn size(&self, names: &str) -> Result<usize> {
        match self.find(names) {
            Some(&Attribute::Integer(value @ 0..)) => Ok(value as usize),
            _ => Err(self.wrong(names, "an integer of 0 or more")),
        }
    }

    pub fn size_or(&self, names: &str, default: usize) -> Result<usize> {
        if self.has(names) { self.size(names) } else { Ok(default) }
    }

    pub fn integer_or(&self, names: &str, default: i64) -> Result<i64> {
        match self.find(names) {
            None => Ok(default),
            Some(&Attribute::Integer(value)) => Ok(value),
            Some(_) => Err(self.wrong(names, "an integer")),
        }
    }

    /// A boolean, false if it is absent.
    pub fn flag(&self, names: &str) -> Result<bool> {
        match self.find(names) {
            None => Ok(false),
            Some(&Attribute::Integer(value @ (0 | 1))) => Ok(value == 1),
            Some(_) => Err(self.wrong(names, "true or false")),
        }
    }

    pub fn integers(&self, names: &str) -> Result<Vec<i64>> {
        self.integers_up_to(names, 2 * MAX_RANK)
    }

    pub fn integers_up_to(&self, names: &str, most: usize) -> Result<Vec<i64>> {
        let mut integers = Vec::new();
        match self.find(names).and_then(|value| value.flatten(&mut integers, most)) {
            Some(()) => Ok(integers),
            None => Err(self.wrong(names, "a list of integers for the axes")),
        }
    }

    pub fn sizes(&self, names: &str) -> Result<Dims> {
        let sizes = self.integers(names)?.into_iter().map(|value| usize::try_from(value).ok());
        sizes.collect::<Option<_>>().ok_or_else(|| self.wrong(names, "free of negative numbers"))
    }

    /// A list of axes, which is left out when it is empty.
    pub fn axes(&self, names: &str) -> Result<Dims> {
        if self.has(names) { self.sizes(names) } else { Ok(Dims::new()) }
    }

    pub fn choice<T>(&self, names: &str, from_name: fn(&str) -> Option<T>) -> Result<T> {
        let word = match self.find(names) {
            Some(Attribute::Word(word)) => Cow::from(*word),
            _ => self.text(names).map_err(|_| self.wrong(names, "a name"))?,
        };
        match from_name(&word) {
            Some(choice) => Ok(choice),
            None => bail!("`{word}` is no {}", names.split('|').next().unwrap_or(names)),
        }
    }

    pub fn text(&self, names: &str) -> Result<Cow<'t, str>> {
        match self.find(names) {
            Some(Attribute::String(raw)) => unescape_text(raw),
            Some(Attribute::Bytes(bytes)) => Ok(String::from_utf8_lossy(bytes)),
            _ => Err(self.wrong(names, "a string")),
        }
    }

    /// A string's bytes or a dictionary's text, empty if it is absent.
    pub fn bytes(&self, names: &str) -> Result<Cow<'_, [u8]>> {
        match self.find(names) {
            None => Ok(Cow::default()),
            Some(Attribute::String(raw)) => unescape(raw),
            Some(&Attribute::Bytes(bytes)) => Ok(bytes.into()),
            Some(Attribute::Fields(_, text)) => Ok(text.as_bytes().into()),
            Some(_) => Err(self.wrong(names, "a string or a dictionary")),
        }
    }

    pub fn fields(&self, names: &str) -> Result<&Self> {
        match self.find(names) {
            Some(Attribute::Fields(fields, _)) => Ok(fields),
            _ => Err(self.wrong(names, "a structure of named fields")),
        }
    }

    pub fn literal(&self, names: &str) -> Result<&Literal> {
        match self.find(names) {
            Some(Attribute::Dense(literal)) => Ok(literal),
            _ => Err(self.wrong(names, "a `dense<...>` constant")),
        }
    }

    pub fn symbol(&self, names: &str) -> Result<FunctionId> {
        match self.find(names) {
            Some(&Attribute::Symbol(symbol)) => Ok(symbol),
            _ => Err(self.wrong(names, "a function's name")),
        }
    }

    /// The items of a list, which is left out when it is empty.
    pub fn items(&self, names: &str) -> Result<&[Attribute<'t>]> {
        match self.find(names) {
            None => Ok(&[]),
            Some(Attribute::List(items)) => Ok(items),
            Some(_) => Err(self.wrong(names, "a list")),
        }
    }
}

impl<'t> Reader<'t> {
    /// Reads `{name = value, ...}`, if it is next.
    pub(super) fn dictionary(&mut self, attributes: &mut Attributes<'t>) -> Result<()> {
        if self.cursor.eat(b'{') { self.entries(b'}', attributes) } else { Ok(()) }
    }

    fn entries(&mut self, close: u8, attributes: &mut Attributes<'t>) -> Result<()> {
        self.list(close, |reader| {
            let name = match reader.cursor.peek() {
                b'"' => reader.cursor.raw_string()?,
                _ => reader.cursor.word("an attribute's name")?,
            };
            let has_value = reader.cursor.eat(b'=');
            attributes
                .push(name, if has_value { reader.attribute()? } else { Attribute::Integer(1) });
            Ok(())
        })
    }

    /// An attribute, with the `: type` that may follow a number or a string.
    pub(super) fn attribute(&mut self) -> Result<Attribute<'t>> {
        let is_hexadecimal = self.cursor.bytes().starts_with(b"0x");
        let value = self.untyped_attribute()?;
        if !self.cursor.eat(b':') {
            return Ok(value);
        }
        Ok(match (value, self.untyped_attribute()?) {
            (Attribute::Integer(bits), Attribute::Word("f32")) if is_hexadecimal => {
                Attribute::Float(f32::from_bits(bits as u32).into())
            }
            (value, _) => value,
        })
    }

    pub(super) fn untyped_attribute(&mut self) -> Result<Attribute<'t>> {
        Ok(match self.cursor.peek() {
            b'0'..=b'9' | b'-' => {
                let text = self.cursor.number()?;
                match (integer(text), text.parse()) {
                    (Some(value), _) => {
                        value.try_into().map_or(Attribute::Opaque, Attribute::Integer)
                    }
                    (None, Ok(value)) => Attribute::Float(value),
                    (None, Err(_)) => bail!("`{text}` is not a number"),
                }
            }
            b'"' => Attribute::String(self.cursor.raw_string()?),
            b'@' => Attribute::Symbol(self.symbol()?),
            b'[' => {
                self.cursor.advance(1);
                self.list_attribute(b']')?
            }
            b'{' => self.fields_attribute(b'}')?,
            b'<' => self.fields_attribute(b'>')?,
            b'(' if self.cursor.bytes().get(1).is_some_and(u8::is_ascii_digit) => {
                self.sub_axis()?
            }
            b'(' => {
                self.cursor.advance(1);
                self.types_until(b')')?;
                Attribute::Signature(Box::new(self.arrow_and_results()?))
            }
            b'#' => self.dialect_attribute()?,
            b'!' => {
                self.cursor.name(b'!', "a type")?;
                self.opaque_attribute()?
            }
            _ => match self.cursor.word("an attribute")? {
                "true" | "unit" => Attribute::Integer(1),
                "false" => Attribute::Integer(0),
                "dense" => Attribute::Dense(Box::new(self.dense()?)),
                "dense_resource" => Attribute::Dense(Box::new(self.dense_resource()?)),
                "array" => {
                    self.cursor.expect(b'<')?;
                    self.cursor.word("an element type")?;
                    self.cursor.eat(b':');
                    self.list_attribute(b'>')?
                }
                "loc" => self.cursor.skip_group().map(|()| Attribute::Opaque)?,
                _ if self.cursor.peek() == b'<' => self.opaque_attribute()?,
                word => Attribute::Word(word),
            },
        })
    }

    fn opaque_attribute(&mut self) -> Result<Attribute<'t>> {
        if self.cursor.peek() == b'<' {
            self.cursor.skip_group()?;
        }
        Ok(Attribute::Opaque)
    }

    fn list_attribute(&mut self, close: u8) -> Result<Attribute<'t>> {
        let mut items = Vec::new();
        self.nested(|reader| {
            reader.list(close, |reader| reader.attribute().map(|item| items.push(item)))
        })?;
        Ok(Attribute::List(items))
    }

    fn fields_attribute(&mut self, close: u8) -> Result<Attribute<'t>> {
        let (start, mut fields) = (self.cursor.rest(), Attributes::default());
        self.cursor.advance(1);
        self.nested(|reader| reader.entries(close, &mut fields))?;
        Ok(Attribute::Fields(fields, self.cursor.since(start).into()))
    }

    fn dialect_attribute(&mut self) -> Result<Attribute<'t>> {
        let name = self.cursor.name(b'#', "an attribute")?;
        if self.cursor.peek() != b'<' {
            let aliased = self.attribute_aliases.get(name).cloned();
            return Ok(aliased.map_or(Attribute::Opaque, Attribute::Alias));
        }
        match name {
            "#stablehlo" | "#chlo" => {
                self.cursor.advance(1);
                self.cursor.word("an enumeration")?;
                let member = self.cursor.word("a member of the enumeration")?;
                self.cursor.expect(b'>')?;
                Ok(Attribute::Word(member))
            }
            "#stablehlo.conv" => {
                self.cursor.advance(1);
                if self.cursor.eat_word("raw") {
                    let mut fields = Attributes::default();
                    self.nested(|reader| reader.entries(b'>', &mut fields))?;
                    return Ok(fields.into());
                }
                let axes = self.convolution_axes()?;
                self.cursor.expect(b'>')?;
                Ok(axes)
            }
            "#chlo.ragged_dot"
            | "#stablehlo.dot"
            | "#stablehlo.dot_algorithm"
            | "#stablehlo.gather"
            | "#stablehlo.scatter"
            | "#stablehlo.replica_group_mesh_axes"
            | "#stablehlo.mesh"
            | "#stablehlo.mesh_axis"
            | "#stablehlo.axis_ref"
            | "#stablehlo.channel_handle" => self.fields_attribute(b'>'),
            "#sdy.mesh" => self.mesh(),
            "#sdy.sharding" => self.sharding(),
            "#sdy.sharding_per_value" => self.in_angle_brackets(Self::shardings),
            "#sdy" if self.cursor.bytes().starts_with(b"<manual_axes") => {
                self.in_angle_brackets(|reader| {
                    reader.cursor.expect_word("manual_axes")?;
                    reader.mesh_axes()
                })
            }
            _ => self.opaque_attribute(),
        }
    }

    fn in_angle_brackets(
        &mut self,
        read: fn(&mut Self) -> Result<Attribute<'t>>,
    ) -> Result<Attribute<'t>> {
        self.cursor.expect(b'<')?;
        let attribute = read(self)?;
        self.cursor.expect(b'>').map(|()| attribute)
    }

    /// Reads `[b, 0, f]x[0, i, o]->[b, 0, f]` as, for each tensor, the axes that have its two
    /// letters and then those that have numbers.
    pub(super) fn convolution_axes(&mut self) -> Result<Attribute<'t>> {
        let mut fields = Attributes::default();
        for (before, name, letters) in
            [("", "input", ["b", "f"]), ("x", "kernel", ["i", "o"]), ("->", "output", ["b", "f"])]
        {
            if !self.cursor.eat_text(before) {
                return Err(self.cursor.unexpected(&format!("`{before}`")));
            }
            self.cursor.expect(b'[')?;
            let mut roles = Vec::new();
            self.list(b']', |reader| {
                let label = reader.cursor.word("an axis label")?;
                let spatial = || label.parse::<u8>().ok().map(|number| usize::from(number) + 2);
                let role = letters.iter().position(|&letter| letter == label).or_else(spatial);
                roles.push((role, roles.len() as i64));
                Ok(())
            })?;
            roles.sort_unstable();
            let [first, second] = letters;
            ensure!(
                roles.len() >= 2 && roles.iter().enumerate().all(|(at, role)| role.0 == Some(at)),
                "the {name}'s axes must be `{first}`, `{second}` and numbers from 0, once each"
            );
            let axes = roles.into_iter().map(|(_, axis)| Attribute::Integer(axis));
            fields.push(name, Attribute::List(axes.collect()));
        }
        Ok(fields.into())
    }

    /// Reads `@name` or `@"name"`, with its escapes unread.
    pub(super) fn symbol_name(&mut self) -> Result<&'t str> {
        if self.cursor.bytes().starts_with(b"@\"") {
            self.cursor.advance(1);
            return self.cursor.raw_string();
        }
        Ok(&self.cursor.name(b'@', "a name that starts with `@`")?[1..])
    }

    pub(super) fn symbol(&mut self) -> Result<FunctionId> {
        let name = unescape_text(self.symbol_name()?)?;
        Ok(self.assembly.intern(name))
    }
}
