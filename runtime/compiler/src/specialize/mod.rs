//! Turns a shape-polymorphic program into the static one for given arguments.
//!
//! The program is copied op by op. Each copy gets its types from those of its operands, and small
//! integer tensors are computed on the way, because that is how `jax.export` works out sizes. A
//! function is copied once for each set of types and known values that it is called with.

mod fold;
mod resolve;
#[cfg(test)]
mod tests;

use ferrule_ir::op::{BinaryOp, DynamicOp, SliceRange};
use ferrule_ir::{
    Builder, Diagnostic, Function, FunctionId, IdMap, Literal, Module, Op, OpKind, Region, Shape,
    Type, Types, ValueId, Values, Verified, verify,
};
use rustc_hash::FxHashMap;

type Result<T> = std::result::Result<T, Diagnostic>;

/// Gives every value of a program known sizes, or says which of its assertions fails.
///
/// `argument_shapes` has one entry for each tensor that the entry function takes: tuples are
/// flattened and tokens left out.
pub fn specialize(module: &Verified, argument_shapes: &[Shape]) -> Result<Verified> {
    let _span = ferrule_core::trace::span("compile", "specialize");
    let entry = &module.functions[module.entry];
    let mut shapes = argument_shapes.iter().enumerate();
    let parameters = entry
        .body
        .parameters
        .iter()
        .map(|&value| bind(&entry.types[value], &mut shapes).map(Fact::unknown));
    let parameters = parameters.collect::<Result<_>>()?;
    if let Some((count, _)) = shapes.next() {
        let given = argument_shapes.len();
        return Err(Diagnostic::invalid(format!(
            "the program takes {count} arguments, not {given}"
        )));
    }

    let mut copies =
        Copies { source: module, functions: IdMap::default(), made: FxHashMap::default() };
    let (copy, _) =
        copies.function(module.entry, parameters).map_err(|error| error.among(&module.files))?;
    copies.functions[copy].donations.clone_from(&entry.donations);
    verify(Module {
        name: module.name.clone(),
        functions: copies.functions,
        entry: copy,
        files: module.files.clone(),
        ..**module
    })
}

/// A parameter's type, with its tensors taken from the numbered arguments.
fn bind<'s>(
    parameter: &Type,
    shapes: &mut impl Iterator<Item = (usize, &'s Shape)>,
) -> Result<Type> {
    match parameter {
        Type::Tuple(members) => members
            .iter()
            .map(|member| bind(member, shapes))
            .collect::<Result<_>>()
            .map(Type::Tuple),
        Type::Tensor(_) => {
            let Some((position, shape)) = shapes.next() else {
                return Err(Diagnostic::invalid(format!("there is no argument for {parameter}")));
            };
            let argument = Type::from(shape.clone());
            if !shape.is_static() || !argument.is_compatible(parameter) {
                return Err(Diagnostic::invalid(format!(
                    "argument {position} must be {parameter}, not {shape}"
                )));
            }
            ferrule_ir::limits::check_shape(shape).map(|()| argument)
        }
        _ => Ok(Type::Token),
    }
}

/// What is known of a value before the program runs.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Fact {
    value_type: Type,
    literal: Option<Literal>,
}

impl Fact {
    fn unknown(value_type: Type) -> Self {
        Self { value_type, literal: None }
    }
}

/// The functions of the static program.
struct Copies<'m> {
    source: &'m Module,
    functions: IdMap<FunctionId, Function>,
    /// For a function and its parameters, the copy and its results.
    made: FxHashMap<(FunctionId, Vec<Fact>), (FunctionId, Vec<Fact>)>,
}

impl Copies<'_> {
    fn function(
        &mut self,
        id: FunctionId,
        parameters: Vec<Fact>,
    ) -> Result<(FunctionId, Vec<Fact>)> {
        let key = (id, parameters);
        if let Some(made) = self.made.get(&key) {
            return Ok(made.clone());
        }
        let source = &self.source.functions[id];
        let values = IdMap::filled(source.types.len(), None);
        let mut copier = Copier {
            copies: self,
            source,
            builder: Builder::default(),
            values,
            literals: FxHashMap::default(),
            sums: FxHashMap::default(),
        };
        let body =
            copier.region(&source.body, &key.1).map_err(|error| error.at(source.location))?;
        let results = copier.facts(&body.results);
        let mut function = copier.builder.finish(source.name.clone(), body, source.location);
        function.annotations.clone_from(&source.annotations);
        let made = (self.functions.push(function), results);
        self.made.insert(key, made.clone());
        Ok(made)
    }

    /// Copies a function whose arguments come from elsewhere than a call.
    fn function_as_declared(&mut self, id: FunctionId) -> Result<FunctionId> {
        let source = &self.source.functions[id];
        Ok(self.function(id, declared_parameters(source, &source.body))?.0)
    }
}

fn declared_parameters(function: &Function, region: &Region) -> Vec<Fact> {
    region.parameters.iter().map(|&value| Fact::unknown(function.types[value].clone())).collect()
}

/// An op on its way into the copy.
struct Draft {
    kind: OpKind,
    operands: Values,
    regions: Vec<Region>,
    result_types: Types,
}

/// Copies one function.
struct Copier<'c, 'm> {
    copies: &'c mut Copies<'m>,
    source: &'m Function,
    builder: Builder,
    /// The copy of each value of the source.
    values: IdMap<ValueId, Option<ValueId>>,
    /// The values of the copy that are known.
    literals: FxHashMap<ValueId, Literal>,
    /// The values of the copy that are sums, and their terms.
    sums: FxHashMap<ValueId, [ValueId; 2]>,
}

impl Copier<'_, '_> {
    fn copies_of(&self, values: &[ValueId]) -> Values {
        values
            .iter()
            .map(|&value| self.values[value].expect("verified values are defined before use"))
            .collect()
    }

    fn facts(&self, values: &[ValueId]) -> Vec<Fact> {
        let fact = |value: &ValueId| Fact {
            value_type: self.builder.type_of(*value).clone(),
            literal: self.literals.get(value).cloned(),
        };
        values.iter().map(fact).collect()
    }

    /// Records the copy of a value. One that is known becomes a constant.
    fn define(&mut self, original: ValueId, copy: ValueId, literal: Option<Literal>) -> Result<()> {
        let value_type = self.builder.type_of(copy);
        if !value_type.is_static() {
            return Err(Diagnostic::unsupported(format!(
                "the sizes of {value_type} do not follow from those of the arguments"
            )));
        }
        self.values[original] = Some(literal.map_or(copy, |literal| self.constant(literal)));
        Ok(())
    }

    fn constant(&mut self, literal: Literal) -> ValueId {
        let value_type = literal.shape().clone().into();
        let value =
            self.builder.push(OpKind::Constant(literal.clone()), &[], Vec::new(), [value_type])[0];
        self.literals.insert(value, literal);
        value
    }

    fn region(&mut self, region: &Region, parameters: &[Fact]) -> Result<Region> {
        let (open, mut copies) = (self.builder.open_region(), Values::new());
        for (&original, fact) in region.parameters.iter().zip(parameters) {
            let declared = &self.source.types[original];
            if !fact.value_type.is_compatible(declared) {
                return Err(Diagnostic::invalid(format!(
                    "a parameter of {declared} gets {}",
                    fact.value_type
                )));
            }
            let copy = self.builder.parameter(fact.value_type.clone());
            self.define(original, copy, fact.literal.clone())?;
            copies.push(copy);
        }
        for op in &region.ops {
            self.op(op).map_err(|error| error.in_op(op.kind.name(), op.location))?;
        }
        let results = self.copies_of(&region.results);
        Ok(self.builder.close_region(open, copies, results))
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        self.builder.location = op.location;
        let mut draft = Draft {
            kind: op.kind.clone(),
            operands: self.copies_of(&op.operands),
            regions: Vec::new(),
            result_types: op
                .results
                .iter()
                .map(|&value| self.source.types[value].clone())
                .collect(),
        };
        if let OpKind::Dynamic(dynamic) = &op.kind {
            if let DynamicOp::Assertion { message } = &**dynamic {
                return resolve::assertion(message, &self.facts(&draft.operands));
            }
            self.make_static(dynamic, &mut draft)?;
        }
        if matches!(op.kind, OpKind::Rng(_)) && !draft.result_types[0].is_static() {
            resolve::take_result_sizes(
                &mut self.facts(&draft.operands),
                &mut draft.result_types[0],
            )?;
        }
        let mut literals = self.copy_code(op, &mut draft)?;

        let Draft { kind, operands, regions, result_types } = draft;
        self.builder.location = op.location;
        let results = self.builder.add(kind.clone(), &operands, regions, &result_types)?;
        if let [result] = results[..]
            && let Type::Tensor(shape) = self.builder.type_of(result)
        {
            match (fold::fold(&kind, &self.facts(&operands), shape)?, &kind) {
                (Some(literal), _) => {
                    self.builder.pop();
                    literals = vec![Some(literal)];
                }
                (None, OpKind::Binary(BinaryOp::Add)) => {
                    self.sums.insert(result, [operands[0], operands[1]]);
                }
                (None, _) => {}
            }
        }
        literals.resize(results.len(), None);
        let mut results = op.results.iter().zip(results).zip(literals);
        results.try_for_each(|((&original, copy), literal)| self.define(original, copy, literal))
    }

    fn make_static(&mut self, op: &DynamicOp, draft: &mut Draft) -> Result<()> {
        match *op {
            DynamicOp::Slice if self.slice_at_unknown_start(draft)? => return Ok(()),
            DynamicOp::ReduceWindow { reducer } => draft.regions.push(self.calling(reducer)?),
            _ => {}
        }
        let mut operands = self.facts(&draft.operands);
        draft.kind = resolve::static_op(op, &mut operands, &mut draft.result_types)?;
        draft.operands.truncate(operands.len());
        Ok(())
    }

    /// Turns a slice from `start` to `start + known` into a `dynamic_slice`, if this is one.
    fn slice_at_unknown_start(&mut self, draft: &mut Draft) -> Result<bool> {
        let [operand, start, limit, strides] = draft.operands[..] else { return Ok(false) };
        let sizes = match self.sums.get(&limit) {
            Some(&[base, sizes] | &[sizes, base]) if base == start => sizes,
            _ => return Ok(false),
        };
        let mut facts = self.facts(&[start, strides, sizes]);
        if resolve::sizes(&facts[1])?.iter().any(|&stride| stride != 1) {
            return Ok(false);
        }
        resolve::take_result_sizes(&mut facts, &mut draft.result_types[0])?;
        let starts = resolve::shape(&facts[0]);
        (draft.kind, draft.operands) = (OpKind::DynamicSlice, Values::from_slice(&[operand]));
        for axis in 0..starts.element_count() {
            let pick = OpKind::Slice(vec![SliceRange::new(axis, axis + 1, 1)]);
            let picked = self.builder.add(pick, &[start], Vec::new(), &[])?;
            let scalar = starts.with_dims(&[]).into();
            draft.operands.extend(self.builder.add(
                OpKind::Reshape,
                &picked,
                Vec::new(),
                &[scalar],
            )?);
        }
        Ok(true)
    }

    /// Copies an op's regions and callees, and gives the values that they show its results to have.
    fn copy_code(&mut self, op: &Op, draft: &mut Draft) -> Result<Vec<Option<Literal>>> {
        let mut operands = self.facts(&draft.operands);
        match &mut draft.kind {
            OpKind::Call(callee) | OpKind::Composite { decomposition: callee, .. } => {
                let results;
                (*callee, results) = self.copies.function(*callee, operands)?;
                let pairs = draft.result_types.iter_mut().zip(results);
                return pairs
                    .map(|(stated, fact)| {
                        resolve::refine(stated, &fact.value_type).map(|()| fact.literal)
                    })
                    .collect();
            }
            OpKind::While => {
                // Only what the body passes on unchanged stays known.
                let Region { parameters, results, .. } = &op.regions[1];
                for (position, fact) in operands.iter_mut().enumerate() {
                    fact.literal.take_if(|_| parameters[position] != results[position]);
                }
                for region in &op.regions {
                    draft.regions.push(self.region(region, &operands)?);
                }
                return Ok(operands.into_iter().map(|fact| fact.literal).collect());
            }
            kind @ (OpKind::CustomCall(_) | OpKind::Sharding(_)) => {
                for callee in kind.callees_mut() {
                    *callee = self.copies.function_as_declared(*callee)?;
                }
            }
            OpKind::Convolution(convolution) => {
                let kernel = resolve::shape(&operands[1]).dims();
                for (window, &axis) in
                    convolution.window.iter_mut().zip(&convolution.kernel_spatial)
                {
                    window.size = kernel[axis];
                }
            }
            _ => {}
        }
        for region in &op.regions {
            draft.regions.push(self.region(region, &declared_parameters(self.source, region))?);
        }
        Ok(Vec::new())
    }

    /// A region that passes its parameters to a function of scalars.
    fn calling(&mut self, callee: FunctionId) -> Result<Region> {
        let copy = self.copies.function_as_declared(callee)?;
        let Function { types, body, .. } = &self.copies.functions[copy];
        let types_of =
            |values: &Values| values.iter().map(|&value| types[value].clone()).collect::<Types>();
        Ok(self.builder.region_of(
            OpKind::Call(copy),
            &types_of(&body.parameters),
            &types_of(&body.results),
        ))
    }
}
