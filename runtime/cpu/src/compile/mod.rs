//! Gives each step of a plan its code.

mod group;

use ferrule_compiler::plan::{Control, Labeller, Opaque, Plan, Step, Strided};
use ferrule_core::{Cancel, Result};
use ferrule_cpu_base::{Kernel, Target};
use ferrule_cpu_kernels::plan_scatter_of_gather;
use ferrule_ir::{Dims, Function, Grid, Op, OpKind, ValueId};
use rustc_hash::FxHashMap;

use crate::effect::{self, Collective, Effect};
use crate::engine::Engines;
use crate::loops::Prepared;
use crate::places::Places;
use crate::work::{Labelled, Launch, Work};

pub struct Compiler<'p> {
    function: &'p Function,
    labeller: Labeller<'p>,
    grid: Grid,
    target: Target,
    cancel: &'p Cancel,
    /// The loops that are already machine code, by their first result.
    small_loops: FxHashMap<ValueId, Box<dyn Kernel>>,
    pub places: Places<'p>,
    pub engines: Engines,
    /// The most that any step needs.
    pub scratch_bytes: usize,
}

impl<'p> Compiler<'p> {
    pub fn new(
        function: &'p Function,
        grid: Grid,
        plan: &'p Plan<'p>,
        small_loops: FxHashMap<ValueId, Box<dyn Kernel>>,
        target: Target,
        cancel: &'p Cancel,
    ) -> Self {
        let (places, engines) = (Places::new(plan), Engines::new(target.isa));
        let labeller = Labeller::new(function);
        Self {
            function,
            labeller,
            grid,
            target,
            cancel,
            small_loops,
            places,
            engines,
            scratch_bytes: 0,
        }
    }

    pub fn steps(&mut self, steps: &[Step<'_>]) -> Result<Vec<Labelled>> {
        let labelled = |step| {
            Ok(Labelled { work: self.step(step)?, label: Box::new(self.labeller.label(step)) })
        };
        steps.iter().map(labelled).collect()
    }

    fn step(&mut self, step: &Step<'_>) -> Result<Work> {
        self.cancel.check()?;
        Ok(match step {
            Step::Nest(nest) => {
                let nest =
                    Prepared::new(nest).compile(self.places.of_nest(nest), None, &mut self.engines);
                self.reserve(nest.scratch_bytes());
                Work::Loop(Box::new(nest))
            }
            Step::Rows(rows) => Work::Rows(self.group(rows)?),
            Step::Dot(dot) => {
                let [lhs, rhs, result] =
                    [&dot.lhs, &dot.rhs, &dot.result].map(|side| without(side, &[]));
                let kernel = ferrule_cpu_products::dot(dot.axes, lhs, rhs, result, self.target)?;
                self.reserve(kernel.scratch_bytes());
                let inputs =
                    [&dot.lhs, &dot.rhs].map(|side| self.places.pointer(&side.pointer)).into();
                Work::Launch(Launch {
                    cost: Some(kernel.cost()),
                    kernel,
                    inputs,
                    outputs: vec![self.places.fixed(dot.result.pointer.address)],
                })
            }
            &Step::Copy { from, to } => Work::Copy {
                from: self.places.fixed(from),
                to: self.places.fixed(to),
                bytes: self.places.bytes(to),
            },
            Step::Op(opaque) => self.opaque(opaque)?,
            Step::Control(Control::While { condition, predicate, body, trips }, _) => Work::While {
                condition: self.steps(condition)?,
                predicate: self.places.fixed(*predicate),
                body: self.steps(body)?,
                trips: *trips,
            },
            Step::Control(Control::Case { index, branches }, _) => Work::Case {
                index: self.places.fixed(*index),
                branches: branches
                    .iter()
                    .map(|branch| self.steps(branch))
                    .collect::<Result<_>>()?,
            },
        })
    }

    fn reserve(&mut self, scratch_bytes: usize) {
        self.scratch_bytes = self.scratch_bytes.max(scratch_bytes);
    }

    fn opaque(&mut self, opaque: &Opaque<'_>) -> Result<Work> {
        let Opaque { op, gather, trips, captures, inputs, outputs } = opaque;
        let inputs: Vec<_> = inputs.iter().map(|input| self.places.pointer(input)).collect();
        let outputs: Vec<_> = outputs.iter().map(|&output| self.places.fixed(output)).collect();
        let shape = |value: &ValueId| self.function.shape(*value);
        if let Some(kind) = effect::Kind::of(&op.kind) {
            let operands = inputs.into_iter().zip(op.operands.iter().map(shape).cloned()).collect();
            let results = outputs.into_iter().zip(op.results.iter().map(shape).cloned()).collect();
            return Ok(Work::Effect(Effect { kind, operands, results }));
        }
        if let Some(exchange) = ferrule_compiler::exchange(self.function, op) {
            return Ok(Work::Collective(Box::new(Collective { exchange, inputs, outputs })));
        }
        let kernel = match &op.kind {
            OpKind::ReplicaId | OpKind::PartitionId => {
                let is_replica = op.kind == OpKind::ReplicaId;
                return Ok(Work::Id { is_replica, grid: self.grid, to: outputs[0] });
            }
            OpKind::While => {
                self.small_loops.remove(&op.results[0]).expect("planning asked for it")
            }
            OpKind::Convolution(convolution) => {
                let [lhs, rhs, result] =
                    [&op.operands[0], &op.operands[1], &op.results[0]].map(shape);
                ferrule_cpu_products::convolution(convolution, lhs, rhs, result, self.target)?
            }
            _ => {
                let compile = |region: &_| crate::element::compile(self.function, region, captures);
                let (function, target) = (self.function, self.target);
                match gather {
                    Some(gather) => {
                        plan_scatter_of_gather(function, op, gather, captures, target, &compile)?
                    }
                    None => ferrule_cpu_kernels::plan(function, op, captures, target, &compile)?,
                }
            }
        };
        self.reserve(kernel.scratch_bytes());
        let cost = match op.kind {
            OpKind::While => trips
                .zip(scalar_nanos(self.function, op))
                .map(|(trips, each)| trips.saturating_mul(each)),
            _ => scalar_nanos(self.function, op).map(|_| kernel.cost()),
        };
        Ok(Work::Launch(Launch { kernel, cost, inputs, outputs }))
    }
}

/// Roughly what one pass through an op's regions takes as scalar code, unless they hold a loop.
fn scalar_nanos(function: &Function, op: &Op) -> Option<u64> {
    const LARGEST_COMPUTED: usize = 64;
    op.regions.iter().flat_map(|region| &region.ops).try_fold(0, |sum, inner| {
        // Larger results are updates in place.
        let elements = inner
            .results
            .iter()
            .map(|&result| function.shape(result).element_count().min(LARGEST_COMPUTED));
        let within = scalar_nanos(function, inner).filter(|_| inner.kind != OpKind::While)?;
        Some(sum + within + elements.sum::<usize>().div_ceil(2) as u64)
    })
}

/// One entry of a tensor along the axes `batching`.
fn without(tensor: &Strided, batching: &[usize]) -> ferrule_cpu_products::Strided {
    let kept = (0..tensor.shape.rank()).filter(|axis| !batching.contains(axis));
    let (dims, strides): (Dims, _) =
        kept.map(|axis| (tensor.shape.dims()[axis], tensor.strides[axis])).unzip();
    ferrule_cpu_products::Strided { shape: tensor.shape.with_dims(&dims), strides }
}
