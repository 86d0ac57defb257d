//! Regions, the names of values, and the generic syntax of ops.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::attribute::Attributes;
use super::meaning::{Meaning, meaning};
use super::{Reader, Statement};
use crate::diagnostic::{Result, bail, ensure};
use crate::{Location, Region, Type, Types, ValueId, Values};

/// The names that are visible. Each stands for one or more values.
#[derive(Default)]
pub(super) struct Scope<'t> {
    ranges: FxHashMap<&'t str, Range<usize>>,
    values: Vec<ValueId>,
    /// The keys of `ranges`, oldest first.
    names: Vec<&'t str>,
}

impl<'t> Scope<'t> {
    fn define(&mut self, name: &'t str, values: &[ValueId]) -> Result<()> {
        let Entry::Vacant(entry) = self.ranges.entry(name) else {
            bail!("{name} is defined twice")
        };
        entry.insert(self.values.len()..self.values.len() + values.len());
        self.values.extend_from_slice(values);
        self.names.push(name);
        Ok(())
    }

    fn keep_oldest(&mut self, count: usize) {
        for name in self.names.drain(count..) {
            self.ranges.remove(name);
        }
    }
}

/// The name and type of a region's parameter.
pub(super) type Parameter<'t> = (&'t str, Type);

impl<'t> Reader<'t> {
    /// Reads `%name: type {attributes} loc(...)`.
    pub(super) fn parameter(&mut self) -> Result<(Parameter<'t>, Attributes<'t>)> {
        let name = self.cursor.name(b'%', "a parameter such as `%x`")?;
        self.cursor.expect(b':')?;
        let (value_type, mut attributes) = (self.value_type()?, Attributes::default());
        self.dictionary(&mut attributes)?;
        self.cursor.skip_location()?;
        Ok(((name, value_type), attributes))
    }

    /// Reads parameters in parentheses.
    pub(super) fn parameters(&mut self) -> Result<Vec<Parameter<'t>>> {
        let mut parameters = Vec::new();
        self.cursor.expect(b'(')?;
        self.list(b')', |reader| reader.parameter().map(|(item, _)| parameters.push(item)))?;
        Ok(parameters)
    }

    pub(super) fn generic_region(&mut self) -> Result<Region> {
        self.region(Vec::new())
    }

    /// Reads `{ ops }`. Its parameters are given, or follow a label.
    pub(super) fn region(&mut self, mut parameters: Vec<Parameter<'t>>) -> Result<Region> {
        self.cursor.expect(b'{')?;
        if self.cursor.peek() == b'^' && parameters.is_empty() {
            self.cursor.name(b'^', "a label")?;
            if self.cursor.peek() == b'(' {
                parameters = self.parameters()?;
            }
            self.cursor.expect(b':')?;
        }
        let (outer_names, open) = (self.scope.names.len(), self.assembly.builder.open_region());
        let mut values = Values::new();
        for (name, value_type) in parameters {
            let value = self.assembly.builder.parameter(value_type);
            self.scope.define(name, &[value]).map_err(|error| error.at(self.cursor.locate()))?;
            values.push(value);
        }
        let results = self.nested(|reader| {
            loop {
                if let Some(results) =
                    reader.op().map_err(|error| error.at(reader.cursor.locate()))?
                {
                    return Ok(results);
                }
            }
        })?;
        if !self.cursor.eat(b'}') {
            return Err(self.cursor.unexpected("`}` after the return"));
        }
        self.scope.keep_oldest(outer_names);
        Ok(self.assembly.builder.close_region(open, values, results))
    }

    /// Reads one op. If it is a return, gives what it returns.
    fn op(&mut self) -> Result<Option<Values>> {
        let location = self.cursor.locate();
        let names = self.result_names()?;
        let is_generic = self.cursor.peek() == b'"';
        let name = match self.cursor.peek() {
            b'"' => self.cursor.raw_string()?,
            b'}' => bail!("this region ends without a return"),
            _ => self.cursor.word("an op")?,
        };
        let meaning = meaning(name).map_err(|error| error.at(location))?;
        let count = names.iter().fold(0_usize, |sum, (_, count)| sum.saturating_add(*count));

        let mut statement = Statement::default();
        match meaning {
            _ if is_generic => self.generic_statement(&mut statement),
            Meaning::Return => self.pretty_return(&mut statement),
            _ => self.pretty_statement(name, count, &mut statement),
        }
        .map_err(|error| error.in_op(name, self.cursor.locate()))?;
        self.cursor.skip_location()?;

        if matches!(meaning, Meaning::Return) && names.is_empty() {
            return Ok(Some(statement.operands));
        }
        let defined = self.define_results(meaning, statement, &names, location);
        defined.map(|()| None).map_err(|error| error.in_op(name, location))
    }

    /// Reads `%a, %b:2 =`, if it is next, as names and their numbers of values.
    fn result_names(&mut self) -> Result<SmallVec<[(&'t str, usize); 2]>> {
        let mut names = SmallVec::new();
        while self.cursor.peek() == b'%' {
            let name = self.cursor.name(b'%', "a name")?;
            names.push((name, if self.cursor.eat(b':') { self.cursor.size()? } else { 1 }));
            if !self.cursor.eat(b',') {
                self.cursor.expect(b'=')?;
                break;
            }
        }
        Ok(names)
    }

    fn define_results(
        &mut self,
        meaning: Meaning,
        statement: Statement<'t>,
        names: &[(&'t str, usize)],
        location: Location,
    ) -> Result<()> {
        let results = self.assembly.emit(meaning, statement, location)?;
        let count = names.iter().fold(0_usize, |sum, (_, count)| sum.saturating_add(*count));
        ensure!(
            names.is_empty() || count == results.len(),
            "{count} results are named, but there are {}",
            results.len()
        );
        let mut rest = &results[..];
        for &(name, count) in names {
            self.scope.define(name, &rest[..count])?;
            rest = &rest[count..];
        }
        Ok(())
    }

    /// Reads `%name` or `%name#1`.
    pub(super) fn operand(&mut self) -> Result<ValueId> {
        let start = self.cursor.clone();
        let name = self.cursor.name(b'%', "a value such as `%x`")?;
        let index = if self.cursor.eat(b'#') { self.cursor.size()? } else { 0 };
        match self.scope.ranges.get(name) {
            Some(range) if index < range.len() => Ok(self.scope.values[range.start + index]),
            found => {
                self.cursor = start;
                match found {
                    Some(range) => bail!("{name} has {} values, so no #{index}", range.len()),
                    None => bail!("{name} is not defined here"),
                }
            }
        }
    }

    /// Reads operands in parentheses.
    pub(super) fn operands(&mut self, operands: &mut Values) -> Result<()> {
        self.cursor.expect(b'(')?;
        self.list(b')', |reader| reader.operand().map(|value| operands.push(value)))
    }

    /// Reads `<{name = value, ...}>`, if it is next.
    pub(super) fn properties(&mut self, attributes: &mut Attributes<'t>) -> Result<()> {
        if self.cursor.eat(b'<') {
            self.dictionary(attributes)?;
            self.cursor.expect(b'>')?;
        }
        Ok(())
    }

    fn generic_statement(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        self.operands(&mut statement.operands)?;
        self.properties(&mut statement.attributes)?;
        if self.cursor.eat(b'(') {
            self.list(b')', |reader| {
                reader.generic_region().map(|item| statement.regions.push(item))
            })?;
        }
        self.dictionary(&mut statement.attributes)?;
        statement.result_types = self.signature(&statement.operands, 0)?;
        Ok(())
    }

    /// Reads the types that end an op, and gives those of the results. A plain list of types ends
    /// with the results' types, of which there are `count`.
    pub(super) fn signature(&mut self, operands: &[ValueId], count: usize) -> Result<Types> {
        self.cursor.expect(b':')?;
        if self.cursor.eat(b'(') {
            let mut position = 0;
            self.list(b')', |reader| {
                let stated = reader.value_type()?;
                position += 1;
                reader.check_operand(operands, position - 1, &stated)
            })?;
            ensure!(
                position == operands.len(),
                "{} operands have {position} types",
                operands.len()
            );
            return self.arrow_and_results();
        }
        let mut types = self.bare_types()?;
        if self.cursor.peek() == b'-' {
            self.check_operands(operands, &types)?;
            return self.arrow_and_results();
        }
        if types.len() > count {
            types.drain(..types.len() - count);
        }
        Ok(types)
    }

    pub(super) fn check_operands(&self, operands: &[ValueId], types: &[Type]) -> Result<()> {
        ensure!(
            types.len() == operands.len(),
            "{} operands have {} types",
            operands.len(),
            types.len()
        );
        let mut types = types.iter().enumerate();
        types.try_for_each(|(position, stated)| self.check_operand(operands, position, stated))
    }

    fn check_operand(&self, operands: &[ValueId], position: usize, stated: &Type) -> Result<()> {
        if let Some(actual) =
            operands.get(position).map(|&value| self.assembly.builder.type_of(value))
        {
            ensure!(
                actual.implies(stated),
                "operand {position} is {actual}, but is used as {stated}"
            );
        }
        Ok(())
    }
}
