//! Comparators and combiners, written out wherever a kernel calls them.

use ferrule_compiler::scalar::is_elementwise;
use ferrule_ir::op::BinaryOp;
use ferrule_ir::{Diagnostic, ElementType, Function, Op, OpKind, Region, ValueId};
use rustc_hash::FxHashMap;

use super::{Code, Value, emit, open};
use crate::compile::no_kernel;
use crate::memory::{Places, Tensor};

/// A region that one thread can run: scalar ops, loops and branches, and look-ups in tables.
pub struct Callable<'f> {
    function: &'f Function,
    region: &'f Region,
    /// The values that are in memory: captures, and constants of more than one element.
    tables: FxHashMap<ValueId, Tensor>,
}

type Scalars = FxHashMap<ValueId, Value>;

impl<'f> Callable<'f> {
    /// `region` is one of those of `owner`.
    pub fn new(
        function: &'f Function,
        owner: &Op,
        region: &'f Region,
        captures: impl IntoIterator<Item = (ValueId, Tensor)>,
        places: &mut Places<'_>,
    ) -> Result<Self, Diagnostic> {
        let mut callable = Self { function, region, tables: captures.into_iter().collect() };
        callable.admit(owner, region, places)?;
        Ok(callable)
    }

    fn admit(
        &mut self,
        owner: &Op,
        region: &Region,
        places: &mut Places<'_>,
    ) -> Result<(), Diagnostic> {
        let function = self.function;
        let is_scalar = |value: &ValueId| function.shape(*value).element_count() == 1;
        for op in &region.ops {
            let is_supported = match &op.kind {
                OpKind::Constant(literal) if !is_scalar(&op.results[0]) => {
                    self.tables.insert(op.results[0], places.constant(literal));
                    continue;
                }
                OpKind::Slice(_) | OpKind::DynamicSlice => true,
                OpKind::Constant(_) | OpKind::While | OpKind::Case => {
                    op.operands.iter().all(is_scalar)
                }
                kind => {
                    (is_elementwise(kind) || only_reshapes(kind))
                        && op.operands.iter().all(is_scalar)
                }
            };
            if !is_supported || !op.results.iter().all(is_scalar) {
                let place = format!(" on tensors within a region of {}", owner.kind.name());
                return Err(no_kernel(op, &place));
            }
            op.regions.iter().try_for_each(|inner| self.admit(owner, inner, places))?;
        }
        Ok(())
    }

    /// The region's operator, if all that it does is to apply one to its two parameters.
    pub fn operator(&self) -> Option<BinaryOp> {
        let (Region { parameters, results, .. }, [op]) = (self.region, &self.region.ops[..]) else {
            return None;
        };
        let OpKind::Binary(operator) = op.kind else { return None };
        let takes_both =
            parameters.len() == 2 && parameters.iter().all(|x| op.operands.contains(x));
        (takes_both && *results == op.results).then_some(operator)
    }

    /// Whether the region looks at the parameter at this position.
    pub fn reads(&self, parameter: usize) -> bool {
        fn uses(region: &Region, value: ValueId) -> bool {
            let within = |op: &Op| op.regions.iter().any(|inner| uses(inner, value));
            region.results.contains(&value)
                || region.ops.iter().any(|op| op.operands.contains(&value) || within(op))
        }
        uses(self.region, self.region.parameters[parameter])
    }

    /// The results, in variables of their own.
    pub fn call(&self, code: &mut Code, arguments: &[Value]) -> Vec<Value> {
        self.inline(code, self.region, arguments, &mut Scalars::default())
    }

    fn inline(
        &self,
        code: &mut Code,
        region: &Region,
        arguments: &[Value],
        scalars: &mut Scalars,
    ) -> Vec<Value> {
        scalars.extend(region.parameters.iter().copied().zip(arguments.iter().cloned()));
        for op in &region.ops {
            if op.results.first().is_none_or(|result| !self.tables.contains_key(result)) {
                let results = self.op(code, op, scalars);
                scalars.extend(op.results.iter().copied().zip(results));
            }
        }
        let results = self.read(code, &region.results, scalars);
        code.variables(&results)
    }

    /// The first element of each value.
    fn read(&self, code: &mut Code, values: &[ValueId], scalars: &Scalars) -> Vec<Value> {
        let read = |value| match self.tables.get(value) {
            Some(table) => code.array(table).at(0),
            None => scalars[value].clone(),
        };
        values.iter().map(read).collect()
    }

    fn op(&self, code: &mut Code, op: &Op, scalars: &mut Scalars) -> Vec<Value> {
        let element = |value: &ValueId| self.function.shape(*value).element();
        let mut operands = self.read(code, &op.operands, scalars);
        let table = op.operands.first().and_then(|first| self.tables.get(first));
        match (&op.kind, table) {
            (OpKind::Constant(literal), _) => {
                vec![Value::constant(literal.shape().element(), literal.bytes())]
            }
            (OpKind::Slice(ranges), Some(table)) => {
                let steps = ranges.iter().zip(table.shape.strides());
                let index: usize = steps.map(|(range, stride)| range.start * stride).sum();
                vec![code.array(table).at(index)]
            }
            (OpKind::DynamicSlice, Some(table)) => {
                let mut index = String::from("0");
                for (axis, stride) in table.shape.strides().into_iter().enumerate() {
                    let start = code.clamped(&operands[1 + axis], table.dims()[axis] - 1);
                    index += &format!(" + {start} * {stride}");
                }
                vec![code.array(table).at(index)]
            }
            (OpKind::While, _) => {
                let state = code.variables(&operands);
                open!(code, "for (;;)");
                let goes_on = self.inline(code, &op.regions[0], &state, scalars);
                emit!(code, "if (!{}) break;", goes_on[0].real());
                let next = self.inline(code, &op.regions[1], &state, scalars);
                code.assign_each(&state, &next);
                code.close();
                state
            }
            (OpKind::Case, _) => {
                let zeros: Vec<_> = op.results.iter().map(element).map(Value::zero).collect();
                let results = code.variables(&zeros);
                let index = code.convert(&operands[0], ElementType::U32);
                for (number, branch) in op.regions.iter().enumerate() {
                    let test = if number + 1 < op.regions.len() { "==" } else { ">=" };
                    open!(code, "if ({} {test} {number})", index.real());
                    let chosen = self.inline(code, branch, &[], scalars);
                    code.assign_each(&results, &chosen);
                    code.close();
                }
                results
            }
            (kind, _) if is_elementwise(kind) => {
                let operands: Vec<_> = operands.iter().collect();
                vec![code.apply(kind, &operands, element(&op.results[0]))]
            }
            _ => vec![operands.swap_remove(0)],
        }
    }
}

/// Whether an op that takes and gives one element leaves it as it is.
fn only_reshapes(kind: &OpKind) -> bool {
    use OpKind::{BroadcastInDim, Concatenate, OptimizationBarrier, Reshape, Reverse, Transpose};
    matches!(
        kind,
        BroadcastInDim { .. }
            | Concatenate { .. }
            | OptimizationBarrier
            | Reshape
            | Reverse { .. }
            | Transpose { .. }
    )
}
