//! Turns a program whose tensors span its partitions into the one that each partition runs.
//!
//! The program is copied op by op, with its calls inlined. Each value gets a sharding from those of
//! its operands, and a manual computation's body runs on the pieces as it stands. Any other op
//! runs on pieces along the axes where [`rules`] knows that it can. Along the rest it gathers its
//! operands and computes everything, and each partition then slices out what it needs.

mod choice;
mod control;
mod movement;
mod rules;

use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_core::{Cancel, Result};
use ferrule_ir::sharding::{Manual, MeshAxes, Sharding, ShardingOp, Shardings};
use ferrule_ir::{
    Builder, Diagnostic, Donation, Function, FunctionId, IdMap, Module, Op, OpKind, Region, Type,
    ValueId, Values, Verified, verify,
};
use rustc_hash::FxHashMap;

use self::choice::{settle, with_manual_axes};
use self::movement::{Pieces, TensorId, Tensors};
use self::rules::Rule;

/// Gives the program of one partition, and says how its arguments and results are sharded.
///
/// The module must be static. A parameter with no sharding gets the one that its first use asks
/// for, and a result with none stays as it was computed.
pub fn partition(module: &Verified, cancel: &Cancel) -> Result<(Verified, Shardings)> {
    let _span = ferrule_core::trace::span("compile", "partition");
    let mut copies = Copies {
        module,
        cancel,
        functions: IdMap::default(),
        made: FxHashMap::default(),
        repeated: None,
    };
    let (entry, shardings) = copies.function(module.entry, true)?;
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if let Some(op) = copies.repeated
        && !HAS_WARNED.swap(true, Ordering::Relaxed)
    {
        let warning = Diagnostic::unsupported(format!(
            "this {} is not split among the devices: each gathers its operands and repeats the \
             work. The results are right, and shard_map can split the work. This is said only once",
            op.kind.name()
        ));
        tracing::warn!("{}", warning.at(op.location).among(&module.files));
    }
    let (name, files) = (module.name.clone(), module.files.clone());
    let partitioned = Module { name, files, functions: copies.functions, entry, ..**module };
    Ok((verify(partitioned)?, shardings))
}

/// The functions of the new program: the entry, and those that custom calls name.
struct Copies<'m> {
    module: &'m Module,
    cancel: &'m Cancel,
    functions: IdMap<FunctionId, Function>,
    made: FxHashMap<FunctionId, FunctionId>,
    /// The first op whose work partitions repeat although its operands are sharded.
    repeated: Option<&'m Op>,
}

impl<'m> Copies<'m> {
    /// Copies a function. Only the entry takes and gives pieces.
    fn function(&mut self, id: FunctionId, is_entry: bool) -> Result<(FunctionId, Shardings)> {
        let (module, source) = (self.module, &self.module.functions[id]);
        let refuse = |error: Diagnostic| error.at(source.location).among(&module.files);
        let pieces = Pieces::new(module.grid());
        let whole = pieces.whole.clone();
        let mut copier = Copier { copies: self, pieces, manual: MeshAxes::new(), is_trial: false };

        let parameters = match is_entry {
            true => choice::of_parameters(source).map_err(refuse)?,
            false => vec![whole.clone(); source.body.parameters.len()],
        };
        let open = copier.pieces.open_region();
        let (values, arguments) = copier.parameters(source, &source.body, &parameters);
        let returned = copier.call(id, arguments)?;
        let results = match is_entry {
            true => returned.iter().map(|&tensor| copier.pieces.sharding(tensor).clone()).collect(),
            false => vec![whole; returned.len()],
        };
        if is_entry {
            choice::check_even(source, &source.body.results, &source.annotations.result_shardings)
                .map_err(refuse)?;
        }
        let returned = copier.pieces.get_all(&returned, &results);
        let body = copier.pieces.close_region(open, values, returned);

        let mut function = copier.pieces.builder.finish(source.name.clone(), body, source.location);
        function.donations = donations(source, &function);
        function
            .annotations
            .result_memory_kinds
            .clone_from(&source.annotations.result_memory_kinds);
        let shardings = Shardings {
            parameters: per_tensor(source, &source.body.parameters, &parameters),
            results: per_tensor(source, &source.body.results, &results),
        };
        Ok((self.functions.push(function), shardings))
    }

    fn callee(&mut self, id: FunctionId) -> Result<FunctionId> {
        if !self.made.contains_key(&id) {
            let (copy, _) = self.function(id, false)?;
            self.made.insert(id, copy);
        }
        Ok(self.made[&id])
    }
}

/// A parameter whose piece differs in size from that of its result may serve any other.
fn donations(source: &Function, copy: &Function) -> Vec<(usize, Donation)> {
    let size = |value: ValueId| copy.types[value].as_tensor().map(|shape| shape.byte_size());
    let fitted = |&(parameter, donation): &(usize, Donation)| match donation {
        Donation::ToResult(result)
            if size(copy.body.parameters[parameter]) != size(copy.body.results[result]) =>
        {
            (parameter, Donation::Anywhere)
        }
        _ => (parameter, donation),
    };
    source.donations.iter().map(fitted).collect()
}

/// The shardings of values, with tuples flattened and tokens left out.
fn per_tensor(
    function: &Function,
    values: &[ValueId],
    shardings: &[Rc<Sharding>],
) -> Vec<Sharding> {
    let mut flat = Vec::new();
    for (value, sharding) in values.iter().zip(shardings) {
        let shapes = crate::expand::leaf_shapes(function, std::slice::from_ref(value));
        flat.extend(shapes.map(|shape| match sharding.is_replicated() {
            true => Sharding::replicated(shape.rank()),
            false => Sharding::clone(sharding),
        }));
    }
    flat
}

/// Writes one function of the new program.
struct Copier<'c, 'm> {
    copies: &'c mut Copies<'m>,
    pieces: Pieces,
    /// The axes of the manual computations that we are in. No sharding in them has these.
    manual: MeshAxes,
    /// Whether this is a loop's body that is only copied to see which shardings come out.
    is_trial: bool,
}

/// One inlined call: the tensor that stands for each of the function's values.
struct Scope<'m> {
    function: &'m Function,
    tensors: IdMap<ValueId, Option<TensorId>>,
}

impl Scope<'_> {
    fn read(&self, values: &[ValueId]) -> Tensors {
        values.iter().map(|&value| self.tensors[value].expect("verified to be defined")).collect()
    }

    fn define(&mut self, values: &[ValueId], tensors: &[TensorId]) {
        for (&value, &tensor) in values.iter().zip(tensors) {
            self.tensors[value] = Some(tensor);
        }
    }

    fn dims(&self, value: ValueId) -> &[usize] {
        dims(&self.function.types[value])
    }
}

/// Tokens and tuples count as scalars, and so are never cut.
fn dims(value_type: &Type) -> &[usize] {
    value_type.as_tensor().map_or(&[], |shape| shape.dims())
}

fn piece_type(whole: &Type, sharding: &Sharding) -> Type {
    whole.as_tensor().map_or_else(|| whole.clone(), |shape| sharding.piece(shape).into())
}

impl<'m> Copier<'_, 'm> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.pieces.builder
    }

    /// New parameters that are pieces of a region's, and the tensors that they make up.
    fn parameters(
        &mut self,
        function: &Function,
        region: &Region,
        shardings: &[Rc<Sharding>],
    ) -> (Values, Tensors) {
        let parameter = |(&value, sharding): (&ValueId, &Rc<Sharding>)| {
            let piece = self.builder().parameter(piece_type(&function.types[value], sharding));
            (piece, self.pieces.add(piece, sharding))
        };
        region.parameters.iter().zip(shardings).map(parameter).unzip()
    }

    fn call(&mut self, id: FunctionId, mut arguments: Tensors) -> Result<Tensors> {
        let function = &self.copies.module.functions[id];
        let Function { body, annotations, .. } = function;
        let mut scope = Scope { function, tensors: IdMap::filled(function.types.len(), None) };
        for (position, stated) in &annotations.parameter_shardings {
            let dims = scope.dims(body.parameters[*position]);
            arguments[*position] = self.constrain(arguments[*position], stated, dims);
        }
        let mut results = self.inline(&mut scope, body, &arguments)?;
        for (position, stated) in &annotations.result_shardings {
            let dims = scope.dims(body.results[*position]);
            results[*position] = self.constrain(results[*position], stated, dims);
        }
        Ok(results)
    }

    fn constrain(&mut self, tensor: TensorId, stated: &Sharding, dims: &[usize]) -> TensorId {
        let wanted = settle(stated, dims, self.pieces.sharding(tensor), &self.manual);
        self.pieces.resharded(tensor, &wanted)
    }

    /// Copies a region's ops in place.
    fn inline(
        &mut self,
        scope: &mut Scope<'m>,
        region: &'m Region,
        arguments: &[TensorId],
    ) -> Result<Tensors> {
        scope.define(&region.parameters, arguments);
        for op in &region.ops {
            self.copies.cancel.check()?;
            self.builder().location = op.location;
            let results = self.op(scope, op)?;
            scope.define(&op.results, &results);
            self.pieces.check_limits().map_err(|error| self.blame(op, error))?;
        }
        Ok(scope.read(&region.results))
    }

    fn blame(&self, op: &Op, error: Diagnostic) -> Diagnostic {
        error.in_op(op.kind.name(), op.location).among(&self.copies.module.files)
    }

    fn op(&mut self, scope: &mut Scope<'m>, op: &'m Op) -> Result<Tensors> {
        let operands = scope.read(&op.operands);
        match &op.kind {
            OpKind::Call(callee) | OpKind::Composite { decomposition: callee, .. } => {
                self.call(*callee, operands)
            }
            OpKind::While => self.while_loop(scope, op, &operands),
            OpKind::If | OpKind::Case => self.branches(scope, op, operands[0]),
            OpKind::OptimizationBarrier => {
                let shardings = self.pieces.shardings(&operands);
                let values = self.pieces.get_all(&operands, &shardings);
                Ok(self.emit(scope, op, op.kind.clone(), &values, Vec::new(), &shardings))
            }
            OpKind::Sharding(sharding) => match &**sharding {
                ShardingOp::Constraint(stated) => {
                    Ok([self.constrain(operands[0], stated, scope.dims(op.results[0]))]
                        .into_iter()
                        .collect())
                }
                ShardingOp::Manual(manual) => self.manual_computation(scope, op, manual, &operands),
                ShardingOp::ToPiece => self.take_piece(scope, op, operands[0]),
                ShardingOp::FromPieces(sharding) => {
                    let piece = self.pieces.get_whole(operands[0]);
                    Ok([self.pieces.add(piece, &Rc::new(sharding.clone()))].into_iter().collect())
                }
                ShardingOp::OnPartition { partition, op: kind } => {
                    self.on_partition(scope, op, kind, *partition, &operands)
                }
            },
            _ => self.compute(scope, op, &operands),
        }
    }

    /// Adds an op whose results are pieces, sharded like this, of those of `op`.
    fn emit(
        &mut self,
        scope: &Scope<'m>,
        op: &Op,
        kind: OpKind,
        operands: &[ValueId],
        regions: Vec<Region>,
        shardings: &[Rc<Sharding>],
    ) -> Tensors {
        let wholes = op.results.iter().map(|&value| &scope.function.types[value]);
        let types = wholes.zip(shardings).map(|(whole, sharding)| piece_type(whole, sharding));
        self.builder().location = op.location;
        let results = self.builder().push(kind, operands, regions, types);
        results
            .iter()
            .zip(shardings)
            .map(|(&piece, sharding)| self.pieces.add(piece, sharding))
            .collect()
    }

    /// An op's kind, with the functions that it names copied.
    fn copy_kind(&mut self, kind: &OpKind) -> Result<OpKind> {
        let mut kind = kind.clone();
        for callee in kind.callees_mut() {
            *callee = self.copies.callee(*callee)?;
        }
        Ok(kind)
    }

    /// Copies an op that knows nothing of shardings.
    fn compute(
        &mut self,
        scope: &mut Scope<'m>,
        op: &'m Op,
        operands: &[TensorId],
    ) -> Result<Tensors> {
        let mut kind = self.copy_kind(&op.kind)?;
        let (whole, given) = (self.pieces.whole.clone(), self.pieces.shardings(operands));
        let split = match given.iter().all(|sharding| sharding.is_replicated()) {
            true => choice::Split::none(operands.len(), &whole),
            false => {
                let starts_at_zero = operands.last().is_some_and(|&last| self.pieces.is_zero(last));
                choice::split(&Rule::of(scope.function, op, starts_at_zero), &given, &self.manual)
            }
        };
        if split.repeats_work {
            self.copies.repeated.get_or_insert(op);
        }
        let values = self.pieces.get_all(operands, &split.operands);
        rules::fit_attributes(&mut kind, &split.computed);

        let mut regions = Vec::new();
        for region in &op.regions {
            let wholes = |values: &Values| vec![whole.clone(); values.len()];
            regions.push(
                self.region(scope, region, &wholes(&region.parameters), &wholes(&region.results))?
                    .0,
            );
        }
        let computed = vec![split.computed; op.results.len()];
        let results = self.emit(scope, op, kind, &values, regions, &computed);
        for &result in &results {
            self.pieces.prefer(result, &split.result);
        }
        if matches!(&op.kind, OpKind::Constant(literal) if literal.is_splat() && literal.bits_at(0) == 0)
        {
            self.pieces.mark_zero(results[0]);
        }
        Ok(results)
    }

    /// The body takes each partition's pieces along the manual axes for whole tensors.
    fn manual_computation(
        &mut self,
        scope: &mut Scope<'m>,
        op: &'m Op,
        manual: &Manual,
        operands: &[TensorId],
    ) -> Result<Tensors> {
        let (body, outer) = (&op.regions[0], self.manual.len());
        let is_bound = |axis: &&_| self.manual.iter().any(|bound| bound.overlaps(**axis));
        let newly: MeshAxes = manual.axes.iter().filter(|axis| !is_bound(axis)).copied().collect();
        self.manual.extend_from_slice(&newly);

        let mut arguments = Tensors::new();
        for ((&operand, stated), &parameter) in
            operands.iter().zip(&manual.operands).zip(&body.parameters)
        {
            let inner =
                settle(stated, scope.dims(parameter), self.pieces.sharding(operand), &self.manual);
            let piece = self.pieces.get(operand, &with_manual_axes(&inner, stated, &newly));
            arguments.push(self.pieces.add(piece, &inner));
        }
        let mut results = self.inline(scope, body, &arguments)?;
        for ((result, stated), &returned) in
            results.iter_mut().zip(&manual.results).zip(&body.results)
        {
            let inner =
                settle(stated, scope.dims(returned), self.pieces.sharding(*result), &self.manual);
            let piece = self.pieces.get(*result, &inner);
            *result = self.pieces.add(piece, &with_manual_axes(&inner, stated, &newly));
        }
        self.manual.truncate(outer);
        Ok(results)
    }

    fn take_piece(&mut self, scope: &Scope<'m>, op: &Op, operand: TensorId) -> Result<Tensors> {
        let [from, to] = [op.operands[0], op.results[0]].map(|value| &scope.function.types[value]);
        let whole = self.pieces.whole.clone();
        let sharding =
            if from == to { whole.clone() } else { self.pieces.sharding(operand).clone() };
        if piece_type(from, &sharding) != *to {
            let message = format!("the sharding of {from} does not give pieces of {to}");
            return Err(self.blame(op, Diagnostic::invalid(message)).into());
        }
        let piece = self.pieces.get(operand, &sharding);
        Ok([self.pieces.add(piece, &whole)].into_iter().collect())
    }
}
