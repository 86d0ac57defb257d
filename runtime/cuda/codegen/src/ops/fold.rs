//! Reductions by any combiner, which need only be associative: elements stay in their order.

use ferrule_ir::ElementType;
use ferrule_ir::op::BinaryOp;

use crate::c::{BUSY_THREADS, Callable, Code, Value, emit, open, position};
use crate::compile::Compiler;
use crate::memory::Tensor;

/// The elements that one thread folds, where a reduction is shared among threads.
const CHUNK: usize = 16;

/// The longest reduction that is never shared.
const LONGEST_UNSHARED: usize = 64;

/// A combiner, and the types in which its totals are held.
pub struct Fold<'c> {
    combiner: &'c Callable<'c>,
    /// The operator, if it is a sum or a product of narrow floats, which is taken in f32.
    widened: Option<BinaryOp>,
    pub held: Vec<ElementType>,
}

impl<'c> Fold<'c> {
    pub fn new(combiner: &'c Callable<'c>, results: &[Tensor]) -> Self {
        let element = results[0].element();
        let widened = combiner.operator().filter(|op| {
            matches!(op, BinaryOp::Add | BinaryOp::Multiply)
                && element.is_float()
                && element.bits() < 32
        });
        let held = |result: &Tensor| widened.map_or(result.element(), |_| ElementType::F32);
        Self { combiner, widened, held: results.iter().map(held).collect() }
    }

    /// The elements at one position, as totals.
    pub fn load(&self, code: &mut Code, tensors: &[Tensor], position: &str) -> Vec<Value> {
        let values = code.each_at(tensors, position);
        let convert = |(value, &held)| code.convert(value, held);
        let totals: Vec<_> = values.iter().zip(&self.held).map(convert).collect();
        code.variables(&totals)
    }

    pub fn store(&self, code: &mut Code, tensors: &[Tensor], position: &str, totals: &[Value]) {
        for (to, total) in code.each_at(tensors, position).iter().zip(totals) {
            let total = code.convert(total, to.element);
            code.assign(to, &total);
        }
    }

    /// Assigns `first ⊕ second` to `totals`.
    pub fn combine(&self, code: &mut Code, totals: &[Value], first: &[Value], second: &[Value]) {
        let combined = match self.widened {
            Some(op) => vec![code.binary(op, &first[0], &second[0])],
            None => self.combiner.call(code, &[first, second].concat()),
        };
        code.assign_each(totals, &combined);
    }
}

impl Compiler<'_> {
    pub fn reduce(
        &mut self,
        axes: &[usize],
        operands: &[Tensor],
        results: &[Tensor],
        combiner: &Callable<'_>,
    ) {
        let (fold, outputs) = (Fold::new(combiner, results), results[0].count());
        let (inputs, initial) = operands.split_at(results.len());
        let all = inputs[0].dims().iter().copied().zip(inputs[0].strides()).enumerate();
        let pick = |reduced: bool| {
            let chosen = all.clone().filter(|(axis, _)| axes.contains(axis) == reduced);
            chosen.map(|(_, axis)| axis).collect::<Vec<_>>()
        };
        let (mut inputs, mut kept, mut reduced) = (inputs.to_vec(), pick(false), pick(true));
        loop {
            let length: usize = reduced.iter().map(|&(extent, _)| extent).product();
            let fold_from =
                |code: &mut Code, totals: &[Value], out: &str, first: &str, end: &str| {
                    code.unroll(4);
                    open!(code, "for (I r = {first}; r < {end}; ++r)");
                    let at =
                        [position(out, kept.clone()), position("r", reduced.clone())].join(" + ");
                    let next = fold.load(code, &inputs, &at);
                    fold.combine(code, totals, totals, &next);
                    code.close();
                };
            if length <= LONGEST_UNSHARED || outputs >= BUSY_THREADS {
                return self.for_each(outputs, |code, out| {
                    let totals = fold.load(code, initial, "0");
                    fold_from(code, &totals, out, "0", &length.to_string());
                    fold.store(code, results, out, &totals);
                });
            }
            let chunks = length.div_ceil(CHUNK);
            let partials =
                fold.held.iter().map(|&held| self.places.scratch(held, &[chunks, outputs]));
            let partials: Vec<_> = partials.collect();
            self.for_each(chunks * outputs, |code, i| {
                emit!(code, "const I out = {i} % {outputs}, first = {i} / {outputs} * {CHUNK};");
                emit!(
                    code,
                    "const I end = first + {CHUNK} < {length} ? first + {CHUNK} : {length};"
                );
                let at = [position("out", kept.clone()), position("first", reduced.clone())];
                let totals = fold.load(code, &inputs, &at.join(" + "));
                fold_from(code, &totals, "out", "first + 1", "end");
                fold.store(code, &partials, i, &totals);
            });
            (inputs, kept, reduced) =
                (partials, vec![(outputs, 1)], vec![(chunks, outputs as isize)]);
        }
    }
}
