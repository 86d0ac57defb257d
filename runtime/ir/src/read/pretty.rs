//! The pretty syntax of ops.

use super::attribute::Attribute;
use super::meaning::{Meaning, meaning};
use super::{Reader, Statement};
use crate::diagnostic::{Result, bail};
use crate::{Shape, Type, Values};

impl<'t> Reader<'t> {
    /// Reads what follows the name of an op, `count` of whose results have names.
    pub(super) fn pretty_statement(
        &mut self,
        name: &str,
        count: usize,
        statement: &mut Statement<'t>,
    ) -> Result<()> {
        match name {
            "stablehlo.constant" | "chlo.constant" | "sdy.constant" | "arith.constant" => {
                self.constant(statement)
            }
            "stablehlo.while" => self.while_loop(statement),
            "stablehlo.reduce" => self.reduce(statement),
            "chlo.scan" => self.scan(statement),
            "sdy.manual_computation" | "sdy.named_computation" => self.computation(statement),
            "builtin.unrealized_conversion_cast" | "unrealized_conversion_cast" => {
                self.pretty_return(statement)?;
                self.cursor.expect_word("to")?;
                statement.result_types = self.bare_types()?;
                self.dictionary(&mut statement.attributes)
            }
            "stablehlo.optimization_barrier" if self.cursor.eat_text("()") => Ok(()),
            _ => {
                if name.starts_with("sdy.") {
                    self.sharding_clauses(statement)
                } else {
                    self.clauses(name, statement)
                }?;
                let count = match name {
                    "stablehlo.optimization_barrier" => statement.operands.len(),
                    "sdy.sharding_group" => 0,
                    _ => count.max(1),
                };
                statement.result_types = self.signature(&statement.operands, count)?;
                Ok(())
            }
        }
    }

    pub(super) fn pretty_return(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        self.dictionary(&mut statement.attributes)?;
        if self.cursor.peek() != b'%' {
            return Ok(());
        }
        statement.operands.push(self.operand()?);
        while self.cursor.eat(b',') {
            statement.operands.push(self.operand()?);
        }
        self.dictionary(&mut statement.attributes)?;
        self.cursor.expect(b':')?;
        let types = self.bare_types()?;
        self.check_operands(&statement.operands, &types)
    }

    /// Reads the operands and attributes that most ops list before their types.
    fn clauses(&mut self, name: &str, statement: &mut Statement<'t>) -> Result<()> {
        let Statement { operands, attributes, .. } = statement;
        match (name, self.cursor.peek()) {
            ("stablehlo.custom_call", _) => {
                attributes.push("call_target_name", Attribute::String(self.symbol_name()?));
            }
            ("stablehlo.composite", b'"') => {
                attributes.push("name", Attribute::String(self.cursor.raw_string()?));
            }
            (_, b'@') => attributes.push("callee", Attribute::Symbol(self.symbol()?)),
            _ => {}
        }
        if self.cursor.eat(b'(') {
            self.list(b')', |reader| reader.clause(statement))?;
        } else if self.cursor.peek() == b'%' && name == "stablehlo.slice" {
            operands.push(self.operand()?);
            self.slice_ranges(statement)?;
        } else if self.cursor.peek() == b'%' && name == "stablehlo.get_tuple_element" {
            operands.push(self.operand()?);
            self.cursor.expect(b'[')?;
            attributes.push("index", self.untyped_attribute()?);
            self.cursor.expect(b']')?;
        }
        if !matches!(self.cursor.peek(), b':' | b'{') {
            self.clause(statement)?;
            while self.cursor.eat(b',') {
                self.clause(statement)?;
            }
        }
        self.dictionary(&mut statement.attributes)
    }

    fn clause(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        if self.cursor.peek() == b'%' {
            return self.operand().map(|value| statement.operands.push(value));
        }
        let key = self.cursor.word("an operand or an attribute")?;
        if !self.cursor.eat(b'=') {
            // Only `compare` has bare words: one before its operands and one after.
            let role =
                if statement.operands.is_empty() { "comparison_direction" } else { "compare_type" };
            statement.attributes.push(role, Attribute::Word(key));
            return Ok(());
        }
        let value = match key {
            "window" => return self.dictionary(&mut statement.attributes),
            "dim_numbers" => self.convolution_axes()?,
            "batching_dims" | "contracting_dims" => {
                let (lhs, rhs) = match key {
                    "batching_dims" => ("lhs_batching_dimensions", "rhs_batching_dimensions"),
                    _ => ("lhs_contracting_dimensions", "rhs_contracting_dimensions"),
                };
                statement.attributes.push(lhs, self.untyped_attribute()?);
                self.cursor.expect(b'x')?;
                statement.attributes.push(rhs, self.untyped_attribute()?);
                return Ok(());
            }
            _ => self.untyped_attribute()?,
        };
        statement.attributes.push(key, value);
        Ok(())
    }

    /// Reads `[start:limit:stride, ...]`.
    fn slice_ranges(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        let [mut starts, mut limits, mut strides] = [const { Vec::new() }; 3];
        self.cursor.expect(b'[')?;
        self.list(b']', |reader| {
            starts.push(reader.untyped_attribute()?);
            reader.cursor.expect(b':')?;
            limits.push(reader.untyped_attribute()?);
            let has_stride = reader.cursor.eat(b':');
            strides.push(if has_stride {
                reader.untyped_attribute()?
            } else {
                Attribute::Integer(1)
            });
            Ok(())
        })?;
        statement.attributes.push("start_indices", Attribute::List(starts));
        statement.attributes.push("limit_indices", Attribute::List(limits));
        statement.attributes.push("strides", Attribute::List(strides));
        Ok(())
    }

    fn constant(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        self.dictionary(&mut statement.attributes)?;
        let value = self.untyped_attribute()?;
        let Attribute::Dense(literal) = &value else { bail!("the value must be `dense<...>`") };
        statement.result_types.push(literal.shape().clone().into());
        statement.attributes.push("value", value);
        Ok(())
    }

    /// Reads `(%name = %initial, ...) : types cond {...} do {...}`.
    fn while_loop(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        let mut names = Vec::new();
        self.cursor.expect(b'(')?;
        self.list(b')', |reader| {
            names.push(reader.cursor.name(b'%', "a name such as `%i`")?);
            reader.cursor.expect(b'=')?;
            reader.operand().map(|value| statement.operands.push(value))
        })?;
        if self.cursor.eat(b':') {
            statement.result_types = self.bare_types()?;
        }
        self.check_operands(&statement.operands, &statement.result_types)?;
        if self.cursor.eat_word("attributes") {
            self.dictionary(&mut statement.attributes)?;
        }
        for keyword in ["cond", "do"] {
            self.cursor.expect_word(keyword)?;
            let parameters = names.iter().copied().zip(statement.result_types.iter().cloned());
            statement.regions.push(self.region(parameters.collect())?);
        }
        Ok(())
    }

    /// Reads `(%x init: %zero), ... across dimensions = [...] : types`, with `applies op` before
    /// `across` or a `reducer` at the end.
    fn reduce(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        let mut initial_values = Values::new();
        while self.cursor.eat(b'(') {
            statement.operands.push(self.operand()?);
            self.cursor.expect_word("init")?;
            self.cursor.expect(b':')?;
            initial_values.push(self.operand()?);
            self.cursor.expect(b')')?;
            self.cursor.eat(b',');
        }
        statement.operands.append(&mut initial_values);
        let applied =
            self.cursor.eat_word("applies").then(|| self.cursor.word("an op")).transpose()?;
        self.cursor.expect_word("across")?;
        self.clause(statement)?;
        self.dictionary(&mut statement.attributes)?;
        statement.result_types = self.signature(&statement.operands, 1)?;

        let reducer = if let Some(name) = applied {
            let Meaning::Op(kind) = meaning(name)? else { bail!("`{name}` cannot be applied") };
            let scalar = Type::from(Shape::scalar(statement.result_shape()?.element()));
            self.assembly.builder.location = self.cursor.locate();
            self.assembly.builder.region_of(kind, &[scalar.clone(), scalar.clone()], &[scalar])
        } else {
            self.cursor.expect_word("reducer")?;
            let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
            while self.cursor.peek() == b'(' {
                let Ok([first, second]) = <[_; 2]>::try_from(self.parameters()?) else {
                    bail!("a reducer's parameters come in pairs");
                };
                firsts.push(first);
                seconds.push(second);
            }
            firsts.append(&mut seconds);
            self.region(firsts)?
        };
        statement.regions.push(reducer);
        Ok(())
    }

    /// Reads `(inputs) inits (carries) dimension=0 attributes {...} {...} : types`.
    fn scan(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        self.operands(&mut statement.operands)?;
        let inputs = statement.operands.len();
        self.cursor.expect_word("inits")?;
        self.operands(&mut statement.operands)?;
        let counts = [inputs, statement.operands.len() - inputs];
        let counts = counts.map(|count| Attribute::Integer(count as i64));
        statement.attributes.push("operandSegmentSizes", Attribute::List(counts.into()));
        self.clause(statement)?;
        if self.cursor.eat_word("attributes") {
            self.dictionary(&mut statement.attributes)?;
        }
        statement.regions.push(self.generic_region()?);
        statement.result_types = self.signature(&statement.operands, 0)?;
        Ok(())
    }

    /// Reads `<"name">(operands) shardings (parameters) {...} : types`.
    fn computation(&mut self, statement: &mut Statement<'t>) -> Result<()> {
        self.sharding_clauses(statement)?;
        self.operands(&mut statement.operands)?;
        self.sharding_clauses(statement)?;
        let parameters = self.parameters()?;
        statement.regions.push(self.region(parameters)?);
        self.dictionary(&mut statement.attributes)?;
        statement.result_types = self.signature(&statement.operands, 0)?;
        Ok(())
    }
}
