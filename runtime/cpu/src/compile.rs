//! Gives each step of a plan its code.

use ferrule_compiler::plan::{Control, Dot, Opaque, Plan, Rows, Step, Strided};
use ferrule_core::{Cancel, Result};
use ferrule_cpu_base::{Kernel, Target};
use ferrule_ir::op::DotAxes;
use ferrule_ir::{Dims, Function, OpKind, ValueId};
use rustc_hash::FxHashMap;

use crate::effect::{self, Effect};
use crate::engine::Engines;
use crate::loops::Prepared;
use crate::places::Places;
use crate::rows::{Batched, Member, RowGroup};
use crate::work::{Launch, Work};

/// The bytes of its widest step that a group of rows has in hand, so that L1 holds a few such.
const BLOCK_BYTES: usize = 16 << 10;

pub struct Compiler<'p> {
    function: &'p Function,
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
        plan: &'p Plan<'p>,
        small_loops: FxHashMap<ValueId, Box<dyn Kernel>>,
        target: Target,
        cancel: &'p Cancel,
    ) -> Self {
        let (places, engines) = (Places::new(plan), Engines::new(target.isa));
        Self { function, target, cancel, small_loops, places, engines, scratch_bytes: 0 }
    }

    pub fn steps(&mut self, steps: &[Step<'_>]) -> Result<Vec<Work>> {
        steps.iter().map(|step| self.step(step)).collect()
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
            Step::Rows(rows) => Work::Rows(self.rows(rows)?),
            Step::Dot(dot) => {
                let [lhs, rhs, result] =
                    [&dot.lhs, &dot.rhs, &dot.result].map(|side| without(side, &[]));
                let kernel = ferrule_cpu_products::dot(dot.axes, lhs, rhs, result, self.target)?;
                self.reserve(kernel.scratch_bytes());
                let inputs =
                    [&dot.lhs, &dot.rhs].map(|side| self.places.pointer(&side.pointer)).into();
                Work::Launch(Launch {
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

    fn opaque(&mut self, Opaque { op, captures, inputs, outputs }: &Opaque<'_>) -> Result<Work> {
        let inputs: Vec<_> = inputs.iter().map(|input| self.places.pointer(input)).collect();
        let outputs: Vec<_> = outputs.iter().map(|&output| self.places.fixed(output)).collect();
        let shape = |value: &ValueId| self.function.shape(*value);
        if let Some(kind) = effect::Kind::of(&op.kind) {
            let operands = inputs.into_iter().zip(op.operands.iter().map(shape).cloned()).collect();
            let results = outputs.into_iter().zip(op.results.iter().map(shape).cloned()).collect();
            return Ok(Work::Effect(Effect { kind, operands, results }));
        }
        let kernel = match &op.kind {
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
                ferrule_cpu_kernels::plan(self.function, op, captures, self.target, &compile)?
            }
        };
        self.reserve(kernel.scratch_bytes());
        Ok(Work::Launch(Launch { kernel, inputs, outputs }))
    }

    fn rows(&mut self, Rows { count, steps, locals }: &Rows<'_>) -> Result<RowGroup> {
        let widest = steps.iter().map(Step::bytes).max().unwrap_or(0) / count;
        let block = match (BLOCK_BYTES / widest.max(1)).clamp(1, count.div_ceil(8)) {
            many @ 16.. => many / 16 * 16,
            few => few,
        };
        let mut local_bytes = 0;
        for &local in locals {
            let row_bytes = self.places.bytes(local) / count;
            self.places.make_local(local, local_bytes, row_bytes);
            local_bytes += (block * row_bytes).next_multiple_of(64);
        }
        let mut thread_bytes = local_bytes;
        let member = |step: &Step<'_>| match step {
            Step::Nest(nest) => {
                let (places, length) =
                    (self.places.of_nest(nest), nest.space.count() / count * block);
                Ok(Member::Loop(Box::new(Prepared::new(nest).compile(
                    places,
                    Some(length),
                    &mut self.engines,
                ))))
            }
            Step::Dot(dot) => {
                let product = self.batched(dot)?;
                thread_bytes = thread_bytes
                    .max(local_bytes + product.kernel.scratch_bytes().next_multiple_of(64));
                Ok(Member::Product(Box::new(product)))
            }
            _ => unreachable!("only nests and products are grouped"),
        };
        let members = steps.iter().map(member).collect::<Result<_>>()?;
        self.reserve(thread_bytes.saturating_mul(self.target.threads.min(count.div_ceil(block))));
        Ok(RowGroup { members, rows: *count, block, local_bytes, thread_bytes })
    }

    fn batched(&mut self, Dot { axes, lhs, rhs, result }: &Dot<'_>) -> Result<Batched> {
        let leading: Dims = (0..axes.lhs_batching.len()).collect();
        let sides = [(lhs, &axes.lhs_batching), (rhs, &axes.rhs_batching), (result, &leading)];
        let renumbered = |contracting: &Dims, batching: &Dims| {
            contracting
                .iter()
                .map(|&axis| axis - batching.iter().filter(|&&b| b < axis).count())
                .collect()
        };
        let entry_axes = DotAxes {
            lhs_contracting: renumbered(&axes.lhs_contracting, &axes.lhs_batching),
            rhs_contracting: renumbered(&axes.rhs_contracting, &axes.rhs_batching),
            ..DotAxes::default()
        };
        let [a, b, c] = sides.map(|(side, batching)| without(side, batching));
        let kernel =
            ferrule_cpu_products::dot(&entry_axes, a, b, c, Target { threads: 1, ..self.target })?;
        let tensors = sides.map(|(side, batching)| {
            let size = side.shape.element().size() as isize;
            (
                self.places.pointer(&side.pointer),
                batching.iter().map(|&axis| side.strides[axis] * size).collect(),
            )
        });
        Ok(Batched { kernel, batch: result.shape.dims()[..leading.len()].into(), tensors })
    }
}

/// One entry of a tensor along the axes `batching`.
fn without(tensor: &Strided, batching: &[usize]) -> ferrule_cpu_products::Strided {
    let kept = (0..tensor.shape.rank()).filter(|axis| !batching.contains(axis));
    let (dims, strides): (Dims, _) =
        kept.map(|axis| (tensor.shape.dims()[axis], tensor.strides[axis])).unzip();
    ferrule_cpu_products::Strided { shape: tensor.shape.with_dims(&dims), strides }
}
