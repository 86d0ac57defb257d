//! Calls, regions and control flow.

use std::cell::Cell;

use ferrule_core::host::Effects;
use ferrule_core::{Cancel, Error, Result};
use ferrule_ir::{Function, FunctionId, IdMap, Module, Op, OpKind, Region, ValueId};
use smallvec::{SmallVec, smallvec};

use crate::array::Array;
use crate::effects;
use crate::ops::{self, Context, Regions, Scalars};
use crate::scalar::Bits;
use crate::value::{Value, arrays_in, shapes_in};

type Values = SmallVec<[Value; 4]>;

/// One run of a module.
pub struct Machine<'a> {
    module: &'a Module,
    cancel: &'a Cancel,
    effects: Option<&'a dyn Effects>,
    rng_counter: Cell<u64>,
}

impl<'a> Machine<'a> {
    pub fn new(module: &'a Module, cancel: &'a Cancel, effects: Option<&'a dyn Effects>) -> Self {
        Self { module, cancel, effects, rng_counter: Cell::new(0) }
    }

    pub fn call(&self, function: FunctionId, arguments: Values) -> Result<Values> {
        let function = &self.module.functions[function];
        let values = IdMap::filled(function.types.len(), Value::Token);
        Activation { machine: self, function, values }.region(&function.body, arguments)
    }
}

/// One call of a function.
struct Activation<'a> {
    machine: &'a Machine<'a>,
    function: &'a Function,
    /// The latest definition of each value.
    values: IdMap<ValueId, Value>,
}

impl Activation<'_> {
    fn region(&mut self, region: &Region, arguments: Values) -> Result<Values> {
        self.machine.cancel.check()?;
        self.define(&region.parameters, arguments);
        for op in &region.ops {
            let results = self.op(op, self.read(&op.operands))?;
            self.define(&op.results, results);
        }
        Ok(self.read(&region.results))
    }

    fn read(&self, ids: &[ValueId]) -> Values {
        ids.iter().map(|&id| self.values[id].clone()).collect()
    }

    fn define(&mut self, ids: &[ValueId], values: Values) {
        ids.iter().zip(values).for_each(|(&id, value)| self.values[id] = value);
    }

    fn op(&mut self, op: &Op, operands: Values) -> Result<Values> {
        match op.kind {
            OpKind::While => self.repeat(&op.regions[0], &op.regions[1], operands),
            OpKind::If | OpKind::Case => self.region(branch(op, &operands[0]), Values::new()),
            OpKind::Call(callee) | OpKind::Composite { decomposition: callee, .. } => {
                self.machine.call(callee, operands)
            }
            OpKind::Tuple
            | OpKind::GetTupleElement { .. }
            | OpKind::OptimizationBarrier
            | OpKind::AfterAll => Ok(regroup(&op.kind, operands)),
            OpKind::Infeed
            | OpKind::Outfeed
            | OpKind::Send(_)
            | OpKind::Recv(_)
            | OpKind::CustomCall(_) => self.effect(op, &operands),
            OpKind::ReplicaId | OpKind::PartitionId => {
                let Machine { module, effects, .. } = self.machine;
                let (replica, partition) = module.grid().place(effects.map_or(0, Effects::rank));
                let id = if op.kind == OpKind::ReplicaId { replica } else { partition };
                let shape = self.function.shape(op.results[0]);
                Ok(smallvec![Value::Tensor(Array::splat(shape, id as Bits))])
            }
            _ => self.compute(op, &operands),
        }
    }

    fn repeat(&mut self, condition: &Region, body: &Region, mut state: Values) -> Result<Values> {
        while self.region(condition, state.clone())?[0].array().get(0) != 0 {
            state = self.region(body, state)?;
        }
        Ok(state)
    }

    fn effect(&self, op: &Op, operands: &[Value]) -> Result<Values> {
        let Some(effects) = self.machine.effects else {
            return Err(Error::failed_precondition("a program with effects needs a device"));
        };
        let types = op.results.iter().map(|&id| &self.function.types[id]);
        let shapes: Vec<_> = types.clone().flat_map(shapes_in).collect();
        let results = effects::perform(effects, &op.kind, &arrays_in(operands), &shapes)?;
        let mut results = results.into_iter();
        Ok(types.map(|kind| Value::assemble(kind, &mut results)).collect())
    }

    fn compute(&mut self, op: &Op, operands: &[Value]) -> Result<Values> {
        let (function, machine) = (self.function, self.machine);
        let context = Context {
            operands: operands.iter().map(Value::array).collect(),
            results: op.results.iter().map(|&id| function.shape(id)).collect(),
            cancel: machine.cancel,
            rng_counter: &machine.rng_counter,
        };
        let mut regions = ScalarRegions { activation: self, regions: &op.regions };
        let results = match &op.kind {
            OpKind::Collective(collective) => {
                let grid = machine.module.grid();
                ops::collective(&context, collective, grid, machine.effects, &mut regions)?
            }
            kind => ops::compute(kind, &context, &mut regions)?,
        };
        Ok(results.into_iter().map(Value::Tensor).collect())
    }
}

/// The region that an `if` or a `case` takes.
fn branch<'a>(op: &'a Op, selector: &Value) -> &'a Region {
    let selector = selector.array().get(0) as usize;
    let index = if op.kind == OpKind::If { 1 - selector } else { selector };
    // The bits of a negative index are a large number, so that it too takes the last branch.
    &op.regions[index.min(op.regions.len() - 1)]
}

fn regroup(kind: &OpKind, operands: Values) -> Values {
    match (kind, &operands[..]) {
        (OpKind::Tuple, _) => smallvec![Value::Tuple(operands.into_vec())],
        (OpKind::GetTupleElement { index }, [Value::Tuple(members)]) => {
            smallvec![members[*index].clone()]
        }
        (OpKind::AfterAll, _) => smallvec![Value::Token],
        _ => operands,
    }
}

/// The regions of an op that applies them to elements.
struct ScalarRegions<'a, 'b> {
    activation: &'a mut Activation<'b>,
    regions: &'a [Region],
}

impl Regions for ScalarRegions<'_, '_> {
    fn apply(&mut self, region: usize, arguments: &[Bits]) -> Result<Scalars> {
        let (region, function) = (&self.regions[region], self.activation.function);
        let arguments = region.parameters.iter().zip(arguments);
        let arguments = arguments.map(|(&id, &bits)| Array::splat(function.shape(id), bits));
        let results = self.activation.region(region, arguments.map(Value::Tensor).collect())?;
        Ok(results.iter().map(|result| result.array().get(0)).collect())
    }

    fn sole_op(&self) -> Option<&OpKind> {
        let Region { parameters, ops, results } = &self.regions[0];
        let [op] = &ops[..] else { return None };
        let reads_all = parameters.iter().all(|parameter| op.operands.contains(parameter));
        (reads_all && op.results == *results).then_some(&op.kind)
    }
}
