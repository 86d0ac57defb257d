//! Checks a whole module, so that nothing after it has to.

use std::fmt;
use std::ops::Deref;

use smallvec::SmallVec;

use crate::diagnostic::{Result, bail, ensure};
use crate::infer::{Site, check_types, collective, infer, refine_results};
use crate::limits::{MAX_CALL_DEPTH, MAX_NESTING, MAX_OPS, check_type, too_deep, too_many_ops};
use crate::{
    Diagnostic, Donation, Function, FunctionId, Grid, IdMap, Module, Op, OpKind, Region, Type,
    ValueId,
};

/// A module that obeys StableHLO's constraints and our [`limits`](crate::limits).
///
/// Its calls do not recurse. It is stricter than the specification in one way: a reduction's or
/// scatter's operands have the element types of its results, and a product's two factors have one
/// element type, of the result's class. The reader adds the conversions that this takes.
#[derive(Clone, Debug, PartialEq)]
pub struct Verified {
    module: Module,
    is_static: bool,
    is_sharded: bool,
    has_collectives: bool,
}

impl Verified {
    /// Whether it has collectives. They were held to its grid only if it states both counts.
    pub fn has_collectives(&self) -> bool {
        self.has_collectives
    }

    /// The same program, for these devices.
    pub fn for_grid(&self, Grid { replicas, partitions }: Grid) -> Result<Self> {
        let (num_replicas, num_partitions) = (Some(replicas), Some(partitions));
        verify(Module { num_replicas, num_partitions, ..self.module.clone() })
    }

    /// Whether it says how tensors span its partitions. If so, it must be partitioned to run.
    pub fn is_sharded(&self) -> bool {
        self.is_sharded
    }

    /// Whether all sizes are known. If not, the program must be specialized before it can run.
    pub fn is_static(&self) -> bool {
        self.is_static
    }

    /// The module, to change.
    pub fn into_module(self) -> Module {
        self.module
    }
}

impl Deref for Verified {
    type Target = Module;

    fn deref(&self) -> &Module {
        &self.module
    }
}

impl fmt::Display for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.module.fmt(f)
    }
}

/// Checks a module, whether it was read or built.
pub fn verify(module: Module) -> Result<Verified> {
    match check(&module) {
        Ok((is_static, is_sharded, has_collectives)) => {
            Ok(Verified { module, is_static, is_sharded, has_collectives })
        }
        Err(error) => Err(error.among(&module.files)),
    }
}

/// Checks a module, and says whether it is static, is sharded and has collectives.
fn check(module: &Module) -> Result<(bool, bool, bool)> {
    ensure!(module.functions.get(module.entry).is_some(), "the entry function does not exist");
    ensure!(
        module.num_replicas != Some(0) && module.num_partitions != Some(0),
        "the numbers of replicas and partitions must be positive"
    );
    // Calls read other functions' signatures, so those come first.
    let mut is_sharded = false;
    for function in module.functions.values() {
        check_signature(function).map_err(|error| error.at(function.location))?;
        is_sharded |=
            check_annotations(function, module).map_err(|error| error.at(function.location))?;
    }
    let (mut is_static, mut has_collectives) = (true, false);
    for function in module.functions.values() {
        let values = IdMap::filled(function.types.len(), Visibility::NotYet);
        let mut checker = Checker {
            module,
            function,
            values,
            is_static: true,
            is_sharded: false,
            has_collectives: false,
        };
        checker.region(&function.body, 0).map_err(|error| error.at(function.location))?;
        is_static &= checker.is_static;
        is_sharded |= checker.is_sharded;
        has_collectives |= checker.has_collectives;
    }
    let mut graph =
        CallGraph { module, visits: IdMap::filled(module.functions.len(), Visit::NotYet) };
    for (id, function) in module.functions.iter() {
        graph.function(id, 0).map_err(|error| error.at(function.location))?;
    }
    Ok((is_static, is_sharded, has_collectives))
}

/// Checks what a function states of its parameters and results, and says whether any is sharded.
fn check_annotations(function: &Function, module: &Module) -> Result<bool> {
    let Function { name, types, body, annotations, .. } = function;
    let mut is_sharded = false;
    for (values, shardings) in [
        (&body.parameters, &annotations.parameter_shardings),
        (&body.results, &annotations.result_shardings),
    ] {
        for (position, sharding) in shardings {
            let Some(&value) = values.get(*position) else {
                bail!("@{name} has too many shardings")
            };
            sharding.check(&types[value])?;
            sharding.check_size(module.num_partitions.unwrap_or(1))?;
            is_sharded |= !sharding.is_replicated();
        }
    }
    let mut kinds = annotations.result_memory_kinds.iter();
    ensure!(
        kinds.all(|(position, _)| *position < body.results.len()),
        "@{name} has too many memory kinds"
    );
    Ok(is_sharded)
}

fn check_signature(function: &Function) -> Result<()> {
    let Function { name, types, body, donations, .. } = function;
    for &value in body.parameters.iter().chain(&body.results) {
        let Some(value_type) = types.get(value) else { bail!("@{name} uses a value with no type") };
        check_type(value_type, 0)?;
    }
    let (mut donated, mut aliased) =
        (vec![false; body.parameters.len()], vec![false; body.results.len()]);
    for &(position, donation) in donations {
        ensure!(
            donated.get(position) == Some(&false),
            "@{name} cannot donate parameter {position}"
        );
        donated[position] = true;
        let Donation::ToResult(result) = donation else { continue };
        match aliased.get_mut(result) {
            Some(taken @ false) => *taken = true,
            Some(true) => bail!("@{name} donates two parameters to result {result}"),
            None => bail!(
                "@{name} donates parameter {position} to result {result}, but has {} results",
                aliased.len()
            ),
        }
        let (from, to) = (&types[body.parameters[position]], &types[body.results[result]]);
        let same_size = from
            .as_tensor()
            .zip(to.as_tensor())
            .is_some_and(|(a, b)| a.byte_size() == b.byte_size());
        ensure!(
            same_size || from.is_compatible(to),
            "@{name} donates parameter {position}, {from}, to result {result}, {to}"
        );
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Visibility {
    NotYet,
    Visible,
    NoLonger,
}

/// Checks the values and ops of one function.
struct Checker<'m> {
    module: &'m Module,
    function: &'m Function,
    values: IdMap<ValueId, Visibility>,
    is_static: bool,
    is_sharded: bool,
    has_collectives: bool,
}

impl Checker<'_> {
    fn define(&mut self, values: &[ValueId]) -> Result<()> {
        for &value in values {
            ensure!(
                self.values.get(value) == Some(&Visibility::NotYet),
                "{value:?} has no type or is defined twice"
            );
            self.values[value] = Visibility::Visible;
            check_type(&self.function.types[value], 0)?;
            self.is_static &= self.function.types[value].is_static();
        }
        Ok(())
    }

    fn check_visible(&self, values: &[ValueId]) -> Result<()> {
        match values.iter().find(|&&value| self.values.get(value) != Some(&Visibility::Visible)) {
            Some(value) => bail!("{value:?} is not defined where it is used"),
            None => Ok(()),
        }
    }

    fn region(&mut self, region: &Region, depth: usize) -> Result<()> {
        if depth >= MAX_NESTING {
            return Err(too_deep());
        }
        self.define(&region.parameters)?;
        for op in &region.ops {
            self.op(op, depth).map_err(|error| error.in_op(op.kind.name(), op.location))?;
        }
        self.check_visible(&region.results)?;
        for &value in region.ops.iter().flat_map(|op| &op.results).chain(&region.parameters) {
            self.values[value] = Visibility::NoLonger;
        }
        Ok(())
    }

    fn op(&mut self, op: &Op, depth: usize) -> Result<()> {
        self.check_visible(&op.operands)?;
        op.regions.iter().try_for_each(|region| self.region(region, depth + 1))?;
        self.define(&op.results)?;
        self.is_static &= !matches!(op.kind, OpKind::Dynamic(_));
        if let OpKind::Sharding(op) = &op.kind {
            self.is_sharded = true;
            op.check_size(self.module.num_partitions.unwrap_or(1))?;
        }
        self.has_collectives |= matches!(op.kind, OpKind::Collective(_));
        self.check_types(op)
    }

    fn check_types(&self, op: &Op) -> Result<()> {
        let types = &self.function.types;
        let stated: SmallVec<[&Type; 2]> = op.results.iter().map(|&value| &types[value]).collect();
        let site = Site { types, operands: &op.operands, regions: &op.regions, stated: &stated };
        refine_results(infer(&op.kind, &site)?, &stated)?;
        if let OpKind::Collective(op) = &op.kind
            && self.module.num_replicas.and(self.module.num_partitions).is_some()
        {
            refine_results(collective::infer(op, Some(self.module.grid()), &site)?, &stated)?;
        }

        for &callee in op.kind.callees() {
            let Some(callee) = self.module.functions.get(callee) else {
                bail!("the callee does not exist")
            };
            if matches!(op.kind, OpKind::Call(_) | OpKind::Composite { .. }) {
                let Region { parameters, results, .. } = &callee.body;
                let (own, its) =
                    (|value: &ValueId| &types[*value], |value: &ValueId| &callee.types[*value]);
                check_types("arguments", op.operands.iter().map(own), parameters.iter().map(its))
                    .and_then(|()| {
                        check_types("results", op.results.iter().map(own), results.iter().map(its))
                    })
                    .or_else(|error| bail!("for @{}, the {}", callee.name, error.message))?;
            }
        }
        Ok(())
    }
}

/// The size of some code once its calls are inlined.
#[derive(Clone, Copy, Default)]
struct Extent {
    ops: usize,
    depth: usize,
}

#[derive(Clone, Copy)]
enum Visit {
    NotYet,
    Started,
    Done(Extent),
}

/// Refuses recursion, and calls that would take too much stack or memory.
struct CallGraph<'m> {
    module: &'m Module,
    visits: IdMap<FunctionId, Visit>,
}

impl CallGraph<'_> {
    fn function(&mut self, id: FunctionId, depth: usize) -> Result<Extent> {
        let function = &self.module.functions[id];
        match self.visits[id] {
            Visit::Done(extent) => Ok(extent),
            Visit::Started => Err(Diagnostic::unsupported(format!(
                "@{} calls itself; write recursion as a `while`",
                function.name
            ))),
            Visit::NotYet => {
                self.visits[id] = Visit::Started;
                let extent = self.region(&function.body, depth)?;
                self.visits[id] = Visit::Done(extent);
                Ok(extent)
            }
        }
    }

    fn region(&mut self, region: &Region, depth: usize) -> Result<Extent> {
        let mut extent = Extent { ops: region.ops.len(), depth: 1 };
        extent.check(depth)?;
        for op in &region.ops {
            self.add_op(op, depth, &mut extent)
                .map_err(|error| error.in_op(op.kind.name(), op.location))?;
        }
        Ok(extent)
    }

    fn add_op(&mut self, op: &Op, depth: usize, extent: &mut Extent) -> Result<()> {
        let mut add = |inner: Extent| {
            *extent =
                Extent { ops: extent.ops + inner.ops, depth: extent.depth.max(inner.depth + 1) };
            extent.check(depth)
        };
        op.regions.iter().try_for_each(|region| add(self.region(region, depth + 1)?))?;
        op.kind.callees().iter().try_for_each(|&callee| add(self.function(callee, depth + 1)?))
    }
}

impl Extent {
    /// Checks code that starts `depth` levels down.
    fn check(self, depth: usize) -> Result<()> {
        if depth + self.depth > MAX_CALL_DEPTH {
            return Err(Diagnostic::too_large(format!(
                "calls and regions nest past the limit of {MAX_CALL_DEPTH} levels"
            )));
        }
        if self.ops > MAX_OPS { Err(too_many_ops()) } else { Ok(()) }
    }
}
