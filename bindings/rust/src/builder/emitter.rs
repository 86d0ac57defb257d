//! What ops are written with: the IR's builder, and a way to put one computation inside another.

use ferrule_ir::limits::{MAX_OPS, check_type};
use ferrule_ir::{
    Builder, Diagnostic, Function, FunctionId, Id, IdMap, Literal, Location, Module, OpKind,
    Region, Type, ValueId, Values,
};

use super::{State, Value, XlaBuilder, XlaComputation, XlaOp, leaf_types};
use crate::Shape;

pub(super) type Outcome<T> = Result<T, Diagnostic>;

/// Returns this message as an invalid argument, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(ferrule_ir::Diagnostic::invalid(format!($($message)+)));
        }
    };
}

pub(super) use ensure;

/// The ops so far, and the functions that they call.
#[derive(Default)]
pub(super) struct Code {
    builder: Builder,
    functions: IdMap<FunctionId, Function>,
    pub files: Vec<String>,
    inlined_values: usize,
}

impl Code {
    pub fn locate(&mut self, file: &str, line: u32) -> Location {
        let position = self.files.iter().position(|known| known == file).unwrap_or_else(|| {
            self.files.push(file.into());
            self.files.len() - 1
        });
        Location { file: position as u32 + 1, line, column: 0 }
    }

    pub fn module(&self, name: &str, parameters: Values, results: Values, at: Location) -> Module {
        let (mut builder, mut functions) = (self.builder.clone(), self.functions.clone());
        let body = builder.close_region(Builder::default().open_region(), parameters, results);
        let entry = functions.push(builder.finish("main".into(), body, at));
        let (name, files) = (name.into(), self.files.clone());
        Module { name, functions, entry, num_replicas: None, num_partitions: None, files }
    }
}

/// A builder while it takes one op.
pub(super) struct Emitter<'a> {
    owner: &'a XlaBuilder,
    state: &'a mut State,
}

impl<'a> Emitter<'a> {
    pub fn new(owner: &'a XlaBuilder, state: &'a mut State, location: Location) -> Self {
        state.code.builder.location = location;
        Self { owner, state }
    }

    fn ir(&mut self) -> &mut Builder {
        &mut self.state.code.builder
    }

    pub fn type_of(&self, value: ValueId) -> &Type {
        self.state.code.builder.type_of(value)
    }

    pub fn shape(&self, array: ValueId) -> Shape {
        self.type_of(array).as_tensor().expect("`array` lets only tensors through").clone()
    }

    pub fn value<'o>(&self, op: &'o XlaOp) -> Outcome<&'o Value> {
        self.owner.own(op)
    }

    pub fn array(&self, op: &XlaOp) -> Outcome<ValueId> {
        op.array_shape()?;
        Ok(self.value(op)?.leaves[0])
    }

    pub fn arrays(&self, ops: &[&XlaOp]) -> Outcome<Values> {
        ops.iter().map(|op| self.array(op)).collect()
    }

    pub fn leaves(&self, ops: &[&XlaOp]) -> Outcome<Values> {
        let mut leaves = Values::new();
        for op in ops {
            leaves.extend_from_slice(&self.value(op)?.leaves);
        }
        Ok(leaves)
    }

    pub fn parameter(&mut self, number: usize, shape: Type) -> Outcome<Value> {
        ensure!(!self.state.parameters.contains_key(&number), "parameter {number} exists already");
        check_given(&shape)?;
        let value = Value { leaves: self.fresh(&leaf_types(&shape)), shape };
        self.state.parameters.insert(number, value.clone());
        Ok(value)
    }

    fn fresh(&mut self, types: &[Type]) -> Values {
        types.iter().map(|each| self.ir().parameter(each.clone())).collect()
    }

    pub fn add(
        &mut self,
        kind: OpKind,
        operands: &[ValueId],
        regions: Vec<Region>,
        stated: &[Type],
    ) -> Outcome<Values> {
        let results = self.ir().add(kind, operands, regions, stated)?;
        let known = results.iter().try_for_each(|&result| check_given(self.type_of(result)));
        known.inspect_err(|_| drop(self.ir().pop())).map(|()| results)
    }

    /// An op whose results follow from its operands.
    pub fn op(&mut self, kind: OpKind, operands: &[ValueId]) -> Outcome<Values> {
        self.add(kind, operands, Vec::new(), &[])
    }

    /// An op that must be told its result.
    pub fn op_as(&mut self, kind: OpKind, operands: &[ValueId], result: Shape) -> Outcome<Values> {
        self.add(kind, operands, Vec::new(), &[result.into()])
    }

    pub fn constant(&mut self, literal: Literal) -> Outcome<ValueId> {
        Ok(self.op(OpKind::Constant(literal), &[])?[0])
    }

    /// An array whose axes become `axes` of one with these sizes.
    pub fn spread(&mut self, array: ValueId, dims: &[usize], axes: &[usize]) -> Outcome<ValueId> {
        let shape = self.shape(array);
        if shape.dims() == dims && axes.iter().copied().eq(0..dims.len()) {
            return Ok(array);
        }
        let kind = OpKind::BroadcastInDim { axes: axes.into() };
        Ok(self.op_as(kind, &[array], shape.with_dims(dims))?[0])
    }

    /// A region with these parameters, and the results that `write` makes of them.
    pub fn region(
        &mut self,
        parameters: &[Type],
        write: impl FnOnce(&mut Self, &[ValueId]) -> Outcome<Values>,
    ) -> Outcome<Region> {
        let open = self.ir().open_region();
        let parameters = self.fresh(parameters);
        let results = write(self, &parameters);
        let region = self.ir().close_region(open, parameters, Values::new());
        Ok(Region { results: results?, ..region })
    }

    /// A region that does what a computation does.
    pub fn region_of(&mut self, computation: &XlaComputation) -> Outcome<Region> {
        let types: Vec<_> = computation.parameter_shapes().iter().flat_map(leaf_types).collect();
        self.region(&types, |emitter, parameters| emitter.inline(computation, parameters))
    }

    /// Copies a computation's ops to this place, and gives the leaves of its result.
    pub fn call(&mut self, computation: &XlaComputation, operands: &[&XlaOp]) -> Outcome<Values> {
        check_takes(computation, operands)?;
        self.inline(computation, &self.leaves(operands)?)
    }

    fn inline(&mut self, computation: &XlaComputation, leaves: &[ValueId]) -> Outcome<Values> {
        let (module, code) = (&computation.module, &mut self.state.code);
        ensure!(module.is_static(), "the sizes in {:?} must be known", computation.name());
        let entry = &module.functions[module.entry];
        code.inlined_values += entry.types.len();
        if code.inlined_values > MAX_OPS {
            return Err(Diagnostic::too_large(format!("it is past the limit of {MAX_OPS} ops")));
        }
        let files = module.files.iter().map(|file| code.locate(file, 0).file).collect();
        let (first, here) = (code.functions.len(), code.builder.location);
        let moves = Moves { first, entry: module.entry, files, here };
        for (_, function) in module.functions.iter().filter(|&(id, _)| id != module.entry) {
            let mut function = function.clone();
            function.location = moves.location(function.location);
            moves.region(&mut function.body);
            code.functions.push(function);
        }

        let builder = &mut code.builder;
        let copies = IdMap::filled(entry.types.len(), ValueId::new(0));
        let mut copier = Copier { from: entry, builder, copies, moves };
        let mut leaves = leaves.iter().copied();
        for &parameter in &entry.body.parameters {
            copier.copies[parameter] = copier.pack(&entry.types[parameter], &mut leaves);
        }
        let mut results = Values::new();
        for result in copier.ops(&entry.body) {
            copier.unpack(result, &mut results);
        }
        builder.location = here;
        Ok(results)
    }
}

/// Checks a type that the user gave, or one that follows from theirs.
pub(super) fn check_given(shape: &Type) -> Outcome<()> {
    check_type(shape, 0)?;
    ensure!(shape.is_static(), "the sizes of {shape} must be known");
    Ok(())
}

pub(super) fn check_takes(computation: &XlaComputation, operands: &[&XlaOp]) -> Outcome<()> {
    let given = Type::Tuple(operands.iter().map(|op| op.shape().clone()).collect());
    let wanted = Type::Tuple(computation.parameter_shapes().to_vec());
    ensure!(
        given == wanted,
        "the parameters of {:?} are {wanted}, not {given}",
        computation.name()
    );
    Ok(())
}

/// The numbers that another module's functions and files get in this one.
struct Moves {
    first: usize,
    /// Nothing calls it, so the other functions close up over its place.
    entry: FunctionId,
    files: Vec<u32>,
    /// The place of ops that came from text, whose own lines would mislead.
    here: Location,
}

impl Moves {
    fn location(&self, old: Location) -> Location {
        let file = (old.file as usize).checked_sub(1).and_then(|at| self.files.get(at));
        file.map_or(self.here, |&file| Location { file, ..old })
    }

    fn callees(&self, kind: &mut OpKind) {
        for id in kind.callees_mut() {
            *id = FunctionId::new(self.first + id.index() - usize::from(*id > self.entry));
        }
    }

    fn region(&self, region: &mut Region) {
        for op in &mut region.ops {
            op.location = self.location(op.location);
            self.callees(&mut op.kind);
            op.regions.iter_mut().for_each(|inner| self.region(inner));
        }
    }
}

/// Copies the ops of a verified function into a builder.
struct Copier<'a> {
    from: &'a Function,
    builder: &'a mut Builder,
    copies: IdMap<ValueId, ValueId>,
    moves: Moves,
}

impl Copier<'_> {
    fn ops(&mut self, region: &Region) -> Values {
        for op in &region.ops {
            let regions = op.regions.iter().map(|inner| self.region(inner)).collect();
            let mut kind = op.kind.clone();
            self.moves.callees(&mut kind);
            let operands = self.copies_of(&op.operands);
            let types = op.results.iter().map(|&result| self.from.types[result].clone());
            self.builder.location = self.moves.location(op.location);
            let results = self.builder.push(kind, &operands, regions, types);
            op.results.iter().zip(results).for_each(|(&old, new)| self.copies[old] = new);
        }
        self.copies_of(&region.results)
    }

    fn copies_of(&self, values: &[ValueId]) -> Values {
        values.iter().map(|&value| self.copies[value]).collect()
    }

    fn region(&mut self, region: &Region) -> Region {
        let open = self.builder.open_region();
        for &parameter in &region.parameters {
            self.copies[parameter] = self.builder.parameter(self.from.types[parameter].clone());
        }
        let (parameters, results) = (self.copies_of(&region.parameters), self.ops(region));
        self.builder.close_region(open, parameters, results)
    }

    /// A program that was read from text may have tuples in its signature.
    fn pack(&mut self, shape: &Type, leaves: &mut dyn Iterator<Item = ValueId>) -> ValueId {
        let Type::Tuple(members) = shape else {
            return leaves.next().expect("the operands have the parameters' types");
        };
        let members: Values = members.iter().map(|member| self.pack(member, leaves)).collect();
        self.builder.push(OpKind::Tuple, &members, Vec::new(), [shape.clone()])[0]
    }

    fn unpack(&mut self, value: ValueId, leaves: &mut Values) {
        let Type::Tuple(members) = self.builder.type_of(value).clone() else {
            return leaves.push(value);
        };
        for (index, member) in members.into_iter().enumerate() {
            let kind = OpKind::GetTupleElement { index };
            let member = self.builder.push(kind, &[value], Vec::new(), [member])[0];
            self.unpack(member, leaves);
        }
    }
}
