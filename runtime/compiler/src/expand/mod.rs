//! Turns a module into one function that uses a smaller part of the op set.

mod batch_norm;
mod bitcast;
mod collective;
mod emitter;
mod map;
mod random;
mod special;

use ferrule_core::{Cancel, Error, Result};
use ferrule_ir::{
    ElementType, Function, FunctionId, IdMap, Literal, Module, Op, OpKind, Region, Shape, Type,
    ValueId, Values,
};
use smallvec::smallvec;

pub use collective::exchange;
use collective::{Expansion, Place};
use emitter::{Emitter, Expr};

/// The most values that an expanded program may have. Tuples and formulas multiply them.
const MAX_VALUES: usize = 1 << 23;

/// Rewrites a verified module with static shapes as one function, in time linear in its size.
///
/// - Calls and composites are inlined.
/// - Every value is a tensor. Tuples are flattened, in signatures too, and tokens are dropped:
///   effects stay in program order.
/// - `Tuple`, `GetTupleElement`, `AfterAll`, `If`, `Map`, `BatchNorm`, `Rng` and `GetDimensionSize`
///   are gone. So is every `Special` but `Erf`, and every `BitcastConvert` between sizes.
/// - `ReplicaId` and `PartitionId` stand only at the top, and only if there is more than one.
/// - Each `Collective` that is left involves other devices, and is an [`exchange`].
/// - An `OptimizationBarrier` has one operand.
/// - All operands of `Select` and `Clamp` have the result's sizes.
///
/// The function lists no donations, since their positions count tuples and tokens.
pub fn expand(module: &Module, cancel: &Cancel) -> Result<Function> {
    let _span = ferrule_core::trace::span("compile", "expand");
    let (entry, emitter) = (&module.functions[module.entry], Emitter::default());
    let parameters: Vec<_> = leaf_shapes(entry, &entry.body.parameters).cloned().collect();
    let body = emitter.try_region(&parameters, |arguments| {
        let place = Place::new(&emitter, module.grid());
        let mut expander = Expander { module, cancel, emitter: &emitter, place, rng_state: None };
        if module.functions.values().any(|function| random::draws(&function.body)) {
            expander.rng_state = Some(random::initial_state(&emitter));
        }
        expander.call(module.entry, arguments)
    })?;
    let (name, location) = (entry.name.clone(), entry.location);
    Ok(Function { name, types: emitter.into_types(), body, location, ..Function::default() })
}

struct Expander<'a> {
    module: &'a Module,
    cancel: &'a Cancel,
    emitter: &'a Emitter,
    place: Place,
    /// The generator behind `rng`, if the module has any. Loops and branches pass it along.
    rng_state: Option<ValueId>,
}

/// One inlined call: the tensors that stand for each of the function's values.
struct Scope<'a> {
    function: &'a Function,
    leaves: IdMap<ValueId, Values>,
}

impl Scope<'_> {
    fn read(&self, values: &[ValueId]) -> Values {
        values.iter().flat_map(|&value| self.leaves[value].iter().copied()).collect()
    }

    fn define(&mut self, values: &[ValueId], leaves: &[ValueId]) {
        let mut leaves = leaves.iter().copied();
        for &value in values {
            let count = leaf_count(&self.function.types[value]);
            self.leaves[value] = leaves.by_ref().take(count).collect();
        }
    }

    fn shapes(&self, values: &[ValueId]) -> Vec<Shape> {
        leaf_shapes(self.function, values).cloned().collect()
    }
}

impl Expander<'_> {
    fn call(&mut self, function: FunctionId, arguments: &[ValueId]) -> Result<Values> {
        let function = &self.module.functions[function];
        self.cancel.check()?;
        let leaves = IdMap::filled(function.types.len(), Values::new());
        self.inline(&mut Scope { function, leaves }, &function.body, arguments)
    }

    fn check_limits(&self) -> Result<()> {
        if self.emitter.value_count() > MAX_VALUES {
            return Err(Error::resource_exhausted(format!(
                "the program has more than {MAX_VALUES} values once it is expanded"
            )));
        }
        self.cancel.check()
    }

    /// Emits a region's ops in place.
    fn inline(
        &mut self,
        scope: &mut Scope<'_>,
        region: &Region,
        arguments: &[ValueId],
    ) -> Result<Values> {
        scope.define(&region.parameters, arguments);
        for op in &region.ops {
            self.check_limits()?;
            self.emitter.set_location(op.location);
            let results = self.op(scope, op)?;
            scope.define(&op.results, &results);
        }
        Ok(scope.read(&region.results))
    }

    fn op(&mut self, scope: &mut Scope<'_>, op: &Op) -> Result<Values> {
        let (operands, shapes) = (scope.read(&op.operands), scope.shapes(&op.results));
        match &op.kind {
            OpKind::Call(callee) | OpKind::Composite { decomposition: callee, .. } => {
                self.call(*callee, &operands)
            }
            OpKind::Tuple | OpKind::AfterAll => Ok(operands),
            OpKind::OptimizationBarrier => {
                let barrier = |&value| {
                    self.emitter.simple(op.kind.clone(), &[value], self.emitter.shape(value)).id
                };
                Ok(operands.iter().map(barrier).collect())
            }
            OpKind::GetTupleElement { index } => {
                let Type::Tuple(members) = &scope.function.types[op.operands[0]] else {
                    unreachable!("verified to be a tuple")
                };
                let start: usize = members[..*index].iter().map(leaf_count).sum();
                Ok(Values::from_slice(&operands[start..start + shapes.len()]))
            }
            OpKind::While | OpKind::If | OpKind::Case => self.control(scope, op, operands, shapes),
            OpKind::ReplicaId => Ok(smallvec![self.place.replica]),
            OpKind::PartitionId => Ok(smallvec![self.place.partition]),
            OpKind::Collective(collective) => {
                let (emitter, grid, place) = (self.emitter, self.module.grid(), self.place);
                let combiner = &mut || {
                    let body = self.region(scope, &op.regions[0], false, false);
                    emitter.set_location(op.location);
                    body
                };
                Expansion { emitter, grid, place, combiner }.run(collective, &operands, &shapes)
            }
            OpKind::Rng(distribution) => {
                let state = self.rng_state.as_mut().expect("the module was seen to draw");
                let [a, b] = [0, 1].map(|n| self.emitter.expr(operands[n]));
                Ok(smallvec![random::draw(*distribution, state, a, b, &shapes[0]).id])
            }
            _ => {
                let regions =
                    op.regions.iter().map(|region| self.region(scope, region, false, false));
                let regions = regions.collect::<Result<_>>()?;
                self.emitter.set_location(op.location);
                rewrite(self.emitter, &op.kind, operands, &shapes, regions)
            }
        }
    }

    /// Expands a nested region, which may take and may return the generator's state, last.
    fn region(
        &mut self,
        scope: &mut Scope<'_>,
        region: &Region,
        takes_state: bool,
        returns_state: bool,
    ) -> Result<Region> {
        let (emitter, outer_state) = (self.emitter, self.rng_state);
        let taken = outer_state.filter(|_| takes_state);
        let mut parameters = scope.shapes(&region.parameters);
        parameters.extend(taken.map(|state| emitter.shape(state)));
        let expanded = emitter.try_region(&parameters, |arguments| {
            if taken.is_some() {
                self.rng_state = arguments.last().copied();
            }
            let mut results = self.inline(scope, region, arguments)?;
            results.extend(self.rng_state.filter(|_| returns_state));
            Ok(results)
        });
        self.rng_state = outer_state;
        expanded
    }

    fn control(
        &mut self,
        scope: &mut Scope<'_>,
        op: &Op,
        mut operands: Values,
        mut shapes: Vec<Shape>,
    ) -> Result<Values> {
        let is_loop = op.kind == OpKind::While;
        let mut regions = Vec::with_capacity(op.regions.len());
        for (n, region) in op.regions.iter().enumerate() {
            let is_condition = is_loop && n == 0;
            regions.push(self.region(scope, region, is_loop, !is_condition)?);
        }
        self.emitter.set_location(op.location);
        if op.kind == OpKind::If {
            operands[0] = self.emitter.expr(operands[0]).convert(ElementType::S32).id;
            regions.reverse();
        }
        operands.extend(self.rng_state.filter(|_| is_loop));
        shapes.extend(self.rng_state.map(|state| self.emitter.shape(state)));
        let kind = if is_loop { OpKind::While } else { OpKind::Case };
        let mut results = self.emitter.op(kind, &operands, &shapes, regions);
        self.rng_state = self.rng_state.and_then(|_| results.pop());
        Ok(results)
    }
}

/// Emits an op whose operands and regions are expanded already, or what stands for it.
fn rewrite(
    emitter: &Emitter,
    kind: &OpKind,
    mut operands: Values,
    shapes: &[Shape],
    mut regions: Vec<Region>,
) -> Result<Values> {
    let exprs = || operands.iter().map(|&id| emitter.expr(id)).collect::<Vec<_>>();
    let one = |expr: Expr<'_>| Ok(smallvec![expr.id]);
    let constant = |value| one(emitter.constant(Literal::from_integer(shapes[0].clone(), value)));
    match *kind {
        OpKind::GetDimensionSize { axis } => {
            return constant(exprs()[0].shape().dims()[axis] as i128);
        }
        OpKind::Special(function) => return one(special::expand(function, &exprs())?),
        OpKind::BitcastConvert => return one(bitcast::expand(exprs()[0], &shapes[0])?),
        OpKind::Map => return one(map::expand(emitter, &exprs(), regions.remove(0), &shapes[0])),
        OpKind::BatchNorm { kind, epsilon_bits, feature_axis } => {
            let epsilon = f32::from_bits(epsilon_bits).into();
            return Ok(batch_norm::expand(kind, &exprs(), epsilon, feature_axis));
        }
        OpKind::Select | OpKind::Clamp => {
            operands = exprs().iter().map(|x| x.broadcast(shapes[0].dims(), &[]).id).collect();
        }
        _ => {}
    }
    Ok(emitter.op(kind.clone(), &operands, shapes, regions))
}

fn leaf_count(kind: &Type) -> usize {
    match kind {
        Type::Tensor(_) => 1,
        Type::Tuple(members) => members.iter().map(leaf_count).sum(),
        _ => 0,
    }
}

/// The shapes of the tensors in `values`, with tuples flattened and tokens left out.
pub fn leaf_shapes<'a>(
    function: &'a Function,
    values: &[ValueId],
) -> impl Iterator<Item = &'a Shape> {
    let mut pending: smallvec::SmallVec<[&Type; 4]> =
        values.iter().rev().map(|&value| &function.types[value]).collect();
    std::iter::from_fn(move || {
        loop {
            match pending.pop()? {
                Type::Tensor(shape) => return Some(shape),
                Type::Tuple(members) => pending.extend(members.iter().rev()),
                _ => {}
            }
        }
    })
}
