//! `map`, as elementwise ops on whole tensors or else as a loop.

use ferrule_ir::{ElementType, Literal, Op, OpKind, Region, Shape, ValueId, Values};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::emitter::{Emitter, Expr};

pub fn expand<'a>(
    emitter: &'a Emitter,
    inputs: &[Expr<'a>],
    body: Region,
    shape: &Shape,
) -> Expr<'a> {
    if shape.element_count() == 0 {
        emitter.constant(Literal::from_integer(shape.clone(), 0))
    } else if body.ops.iter().all(|op| is_scalar_arithmetic(emitter, op)) {
        vectorize(emitter, inputs, body, shape.dims())
    } else {
        each_in_turn(emitter, inputs, body, shape)
    }
}

fn is_scalar_arithmetic(emitter: &Emitter, op: &Op) -> bool {
    use OpKind::*;
    matches!(
        op.kind,
        Constant(_)
            | Unary(_)
            | Binary(_)
            | Compare { .. }
            | Select
            | Clamp
            | Fma
            | Convert
            | BitcastConvert
            | ReducePrecision { .. }
            | Special(_)
    ) && emitter.shape(op.results[0]).rank() == 0
}

fn vectorize<'a>(
    emitter: &'a Emitter,
    inputs: &[Expr<'a>],
    body: Region,
    dims: &[usize],
) -> Expr<'a> {
    let mut whole: FxHashMap<_, _> =
        body.parameters.iter().copied().zip(inputs.iter().copied()).collect();
    // A value that the body does not define is a scalar from outside it.
    let find = |whole: &FxHashMap<ValueId, Expr<'a>>, scalar| {
        whole.get(&scalar).copied().unwrap_or_else(|| emitter.expr(scalar).broadcast(dims, &[]))
    };
    for op in body.ops {
        let operands: Values = op.operands.iter().map(|&scalar| find(&whole, scalar).id).collect();
        let result = match op.kind {
            OpKind::Constant(literal) => emitter.constant(literal).broadcast(dims, &[]),
            kind => emitter.simple(kind, &operands, emitter.shape(op.results[0]).with_dims(dims)),
        };
        whole.insert(op.results[0], result);
    }
    find(&whole, body.results[0])
}

fn each_in_turn<'a>(
    emitter: &'a Emitter,
    inputs: &[Expr<'a>],
    body: Region,
    shape: &Shape,
) -> Expr<'a> {
    let count = shape.element_count();
    let inputs: Vec<_> = inputs.iter().map(|input| input.reshape(&[count])).collect();
    let state = [Shape::scalar(ElementType::S64), shape.with_dims(&[count])];
    let zeros = state.clone().map(|shape| emitter.constant(Literal::from_integer(shape, 0)).id);
    let condition =
        emitter.region(&state, |state| smallvec![emitter.expr(state[0]).lt(count as f64).id]);
    let step = emitter.region(&state, |carried| {
        let (position, output) = (carried[0], carried[1]);
        let element = |input: &Expr<'_>| {
            let shape = input.shape().with_dims(&[1]);
            emitter.simple(OpKind::DynamicSlice, &[input.id, position], shape).id
        };
        let elements: Values = inputs.iter().map(element).collect();
        let mapped = emitter.expr(emitter.splice(body, &elements)[0]).reshape(&[1]);
        let operands = [output, mapped.id, position];
        let output = emitter.simple(OpKind::DynamicUpdateSlice, &operands, state[1].clone());
        smallvec![(emitter.expr(position) + 1.0).id, output.id]
    });
    let results = emitter.op(OpKind::While, &zeros, &state, vec![condition, step]);
    emitter.expr(results[1]).reshape(shape.dims())
}
