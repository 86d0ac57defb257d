//! From ops on small tensors to steps on their elements.

mod control;
mod index;
mod indexing;
mod linear;
mod memory;
mod movement;
mod reductions;

use std::fmt;
use std::rc::Rc;

use ferrule_compiler::scalar::{Body, Element, Lane, ScalarId, is_elementwise};
use ferrule_ir::op::BinaryOp;
use ferrule_ir::{ElementType, Function, Literal, Op, OpKind, Region, Shape, ValueId};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::program::{Block, Program, Statement, fresh};
use memory::{Access, Buffer, View};

/// The most elements that a tensor may have, unless it stays in memory.
pub const MOST_ELEMENTS: usize = 512;

/// Why code cannot become scalars.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    TooLarge,
    UnsupportedOp,
    /// An array is read after control flow has updated it in place.
    Overwritten,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge => {
                write!(f, "is too long, or computes a tensor of over {MOST_ELEMENTS} elements")
            }
            Self::UnsupportedOp => f.write_str(
                "has an effect, a custom call, a convolution, an FFT or another op that only \
                 runs on whole arrays",
            ),
            Self::Overwritten => f.write_str("reads an array that a loop or branch has updated"),
        }
    }
}

pub type Lowered<T> = Result<T, Refusal>;

/// A value of the region.
#[derive(Clone)]
struct Tensor {
    element: ElementType,
    count: usize,
    data: Data,
}

#[derive(Clone)]
enum Data {
    /// In row-major order.
    Scalars(Rc<[Element]>),
    Memory(View),
}

impl Tensor {
    fn new(element: ElementType, elements: impl Into<Rc<[Element]>>) -> Self {
        let elements = elements.into();
        Self { element, count: elements.len(), data: Data::Scalars(elements) }
    }
}

/// A program in the making.
pub struct Lowering<'a> {
    function: &'a Function,
    body: Body,
    bases: [ScalarId; 3],
    /// Loads of what never changes, which come before everything else.
    prologue: Vec<Statement>,
    /// Those of the block that is being lowered.
    statements: Vec<Statement>,
    values: FxHashMap<ValueId, Tensor>,
    buffers: Vec<Buffer>,
    /// The elements that the prologue loads, by buffer and position.
    preloaded: FxHashMap<(usize, usize), Element>,
    epochs: usize,
    scratch_bytes: usize,
    /// The ops so far, but for those that are applied to each element of another.
    ops: usize,
    /// The elements that have been handled, whether or not that took steps.
    effort: usize,
    budget: usize,
}

impl<'a> Lowering<'a> {
    /// `budget` is the most steps to make before giving up.
    pub fn new(function: &'a Function, budget: usize) -> Self {
        let mut body = Body::default();
        let bases = [(); 3].map(|()| fresh(&mut body, Lane::I64));
        Self {
            function,
            body,
            bases,
            prologue: Vec::new(),
            statements: Vec::new(),
            values: FxHashMap::default(),
            buffers: Vec::new(),
            preloaded: FxHashMap::default(),
            epochs: 0,
            scratch_bytes: 0,
            ops: 0,
            effort: 0,
            budget,
        }
    }

    /// Makes those of `captures` that are small constants fold, instead of being loaded.
    pub fn with_outer_constants(mut self, captures: &[ValueId]) -> Self {
        let mut wanted: FxHashSet<ValueId> = captures.iter().copied().collect();
        let mut regions = vec![&self.function.body];
        while let Some(region) = regions.pop().filter(|_| !wanted.is_empty()) {
            for op in &region.ops {
                regions.extend(&op.regions);
                if let OpKind::Constant(literal) = &op.kind
                    && wanted.remove(&op.results[0])
                    && literal.shape().element_count() <= MOST_ELEMENTS
                {
                    let tensor = self.literal(literal);
                    self.values.insert(op.results[0], tensor);
                }
            }
        }
        self
    }

    /// The program for a region, and the number of ops that it stands for.
    pub fn whole_region(
        mut self,
        region: &Region,
        captures: &[ValueId],
    ) -> Lowered<(Program, usize)> {
        self.bind_inputs(region.parameters.iter().chain(captures))?;
        let results = self.region(region, Vec::new())?;
        let outputs = self.outputs(&region.results)?;
        self.assign(&outputs, &results)?;
        Ok(self.into_program())
    }

    /// As [`whole_region`](Self::whole_region), for a `while` that works in place on the outputs.
    pub fn whole_loop(mut self, op: &Op, captures: &[ValueId]) -> Lowered<(Program, usize)> {
        self.bind_inputs(captures.iter())?;
        let outputs = self.outputs(&op.results)?;
        let results = self.rolled_loop(op, outputs.clone())?;
        self.assign(&outputs, &results)?;
        Ok(self.into_program())
    }

    fn bind_inputs<'v>(&mut self, inputs: impl Iterator<Item = &'v ValueId>) -> Lowered<()> {
        for (slot, &value) in inputs.enumerate() {
            let tensor = self.argument(self.bases[0], slot, value, Access::Input)?;
            self.values.entry(value).or_insert(tensor);
        }
        Ok(())
    }

    fn outputs(&mut self, values: &[ValueId]) -> Lowered<Vec<Tensor>> {
        let output = |(slot, &value)| self.argument(self.bases[1], slot, value, Access::Writable);
        values.iter().enumerate().map(output).collect()
    }

    fn into_program(mut self) -> (Program, usize) {
        self.prologue.append(&mut self.statements);
        let mut program = Program {
            body: self.body,
            code: Block { statements: self.prologue, results: Vec::new() },
            bases: self.bases,
            scratch_bytes: self.scratch_bytes,
            literals: self.buffers.into_iter().filter_map(Buffer::into_literal).collect(),
        };
        program.finish();
        (program, self.ops)
    }

    fn shape(&self, value: ValueId) -> Lowered<&'a Shape> {
        self.function.types[value].as_tensor().ok_or(Refusal::UnsupportedOp)
    }

    /// Accounts for work on so many elements, before it is done.
    fn spend(&mut self, elements: usize) -> Lowered<()> {
        self.effort = self.effort.saturating_add(elements);
        let fits = self.body.steps().len() <= self.budget && self.effort <= 4 * self.budget;
        if fits { Ok(()) } else { Err(Refusal::TooLarge) }
    }

    fn tensors(&self, values: &[ValueId]) -> Lowered<Vec<Tensor>> {
        values.iter().map(|x| self.values.get(x).cloned().ok_or(Refusal::UnsupportedOp)).collect()
    }

    fn region(&mut self, region: &Region, arguments: Vec<Tensor>) -> Lowered<Vec<Tensor>> {
        self.values.extend(region.parameters.iter().copied().zip(arguments));
        for op in &region.ops {
            self.spend(1)?;
            self.ops += 1;
            let results = self.op(op, self.tensors(&op.operands)?)?;
            self.values.extend(op.results.iter().copied().zip(results));
        }
        self.tensors(&region.results)
    }

    /// Applies a region of scalars to elements.
    fn call(&mut self, region: &Region, arguments: &[Typed]) -> Lowered<Vec<Element>> {
        let tensors = arguments.iter().map(|&(x, element)| Tensor::new(element, [x])).collect();
        let ops = self.ops;
        let results = self.region(region, tensors)?;
        self.ops = ops;
        results.iter().map(|result| self.read(result, 0)).collect()
    }

    fn op(&mut self, op: &Op, operands: Vec<Tensor>) -> Lowered<Vec<Tensor>> {
        let single = match &op.kind {
            OpKind::While => return self.while_loop(op, operands),
            OpKind::If | OpKind::Case => return self.switch(op, &operands[0]),
            OpKind::Scatter { axes } => return self.scatter(op, axes, operands),
            OpKind::Reduce { axes } => return self.reduce(op, axes, &operands),
            OpKind::ReduceWindow(window) => return self.reduce_window(op, window, &operands),
            OpKind::Sort { axis } => return self.sort(op, *axis, &operands),
            OpKind::OptimizationBarrier => return Ok(operands),
            OpKind::Reshape => operands[0].clone(),
            OpKind::Constant(literal) if literal.is_splat() => {
                let value = self.body.constant(literal.shape().element(), literal.bytes());
                self.build(literal.shape(), |_, _, _| Ok(value))?
            }
            OpKind::Constant(literal) => self.literal(literal),
            OpKind::DynamicSlice => self.dynamic_slice(op, &operands)?,
            OpKind::DynamicUpdateSlice => self.dynamic_update_slice(op, &operands)?,
            OpKind::Gather { axes, slice_sizes } => {
                self.gather(op, axes, slice_sizes, &operands)?
            }
            OpKind::DotGeneral(axes) => self.dot_general(op, axes, &operands)?,
            OpKind::Cholesky { lower } => self.cholesky(op, *lower, &operands[0])?,
            OpKind::TriangularSolve(solve) => self.triangular_solve(op, solve, &operands)?,
            OpKind::BitcastConvert => self.bitcast(op, &operands[0])?,
            kind if is_elementwise(kind) || *kind == OpKind::Map => {
                self.elementwise(op, &operands)?
            }
            _ => self.movement(op, &operands)?,
        };
        Ok(vec![single])
    }

    /// A tensor whose elements `element` gives, from their position and their index.
    fn build(
        &mut self,
        shape: &Shape,
        mut element: impl FnMut(&mut Self, usize, &[usize]) -> Lowered<Element>,
    ) -> Lowered<Tensor> {
        let mut elements = Vec::new();
        for (position, index) in index::all(shape.dims())?.enumerate() {
            self.spend(1)?;
            elements.push(element(self, position, &index)?);
        }
        Ok(Tensor::new(shape.element(), elements))
    }

    fn elementwise(&mut self, op: &Op, operands: &[Tensor]) -> Lowered<Tensor> {
        let shape = self.shape(op.results[0])?;
        self.build(shape, |this, position, _| {
            // The predicate of a `select`, or a bound of a `clamp`, may be a scalar.
            let read = |x: &Tensor| this.read_typed(x, position.min(x.count - 1));
            let arguments: SmallVec<[_; 3]> = operands.iter().map(read).collect::<Lowered<_>>()?;
            match op.regions.first() {
                Some(region) => Ok(this.call(region, &arguments)?[0]),
                None => Ok(this.body.apply(&op.kind, &arguments, shape.element())),
            }
        })
    }

    fn convert(&mut self, value: Typed, to: ElementType) -> Element {
        if value.1 == to { value.0 } else { self.body.apply(&OpKind::Convert, &[value], to) }
    }

    fn binary(&mut self, op: BinaryOp, element: ElementType, a: Element, b: Element) -> Element {
        self.body.apply(&OpKind::Binary(op), &[(a, element), (b, element)], element)
    }

    fn select(
        &mut self,
        element: ElementType,
        condition: ScalarId,
        [yes, no]: [Element; 2],
    ) -> Element {
        let condition = (Element::Real(condition), ElementType::Pred);
        self.body.apply(&OpKind::Select, &[condition, (yes, element), (no, element)], element)
    }

    fn number(&mut self, element: ElementType, value: f64) -> Element {
        self.body.constant(element, Literal::from_f64(Shape::scalar(element), value).bytes())
    }
}

/// An element with its type.
type Typed = (Element, ElementType);

/// The type in which sums and products of an `element` accumulate.
fn accumulator(element: ElementType) -> ElementType {
    if element.is_float() && element.bits() < 32 { ElementType::F32 } else { element }
}
