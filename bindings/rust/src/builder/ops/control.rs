//! Tuples, calls, loops and branches.

use ferrule_ir::OpKind;

use crate::Result;
use crate::builder::emitter::{Emitter, Outcome, check_given, check_takes, ensure};
use crate::builder::{Type, Value, XlaBuilder, XlaComputation, XlaOp, member};

/// Several values as one.
#[track_caller]
pub fn tuple(builder: &XlaBuilder, elements: &[&XlaOp]) -> Result<XlaOp> {
    builder.emit_value("tuple", |e| {
        let shape = Type::Tuple(elements.iter().map(|element| element.shape().clone()).collect());
        check_given(&shape)?;
        Ok(Value { shape, leaves: e.leaves(elements)? })
    })
}

/// One element of a tuple.
#[track_caller]
pub fn get_tuple_element(tuple: &XlaOp, index: usize) -> Result<XlaOp> {
    tuple.builder.emit_value("get_tuple_element", |_| {
        let (shape, leaves) = member(tuple.shape(), &[index])?;
        Ok(Value { shape: shape.clone(), leaves: tuple.value.leaves[leaves].into() })
    })
}

/// The result of a computation on these operands.
#[track_caller]
pub fn call(builder: &XlaBuilder, callee: &XlaComputation, operands: &[&XlaOp]) -> Result<XlaOp> {
    builder.emit_value("call", |e| {
        Ok(Value { leaves: e.call(callee, operands)?, shape: callee.result_shape().clone() })
    })
}

/// Replaces a state by `body` of it, for as long as `condition` of it holds.
#[track_caller]
pub fn while_loop(
    condition: &XlaComputation,
    body: &XlaComputation,
    init: &XlaOp,
) -> Result<XlaOp> {
    init.builder.emit_value("while", |e| {
        check_takes(condition, &[init])?;
        check_takes(body, &[init])?;
        let (shape, next) = (init.shape().clone(), body.result_shape());
        ensure!(*next == shape, "the state is {shape}, but the body returns {next}");
        let regions = vec![e.region_of(condition)?, e.region_of(body)?];
        Ok(Value { leaves: e.add(OpKind::While, &init.value.leaves, regions, &[])?, shape })
    })
}

/// Runs one of two computations, on its own operand.
#[track_caller]
pub fn conditional(
    predicate: &XlaOp,
    on_true: (&XlaComputation, &XlaOp),
    on_false: (&XlaComputation, &XlaOp),
) -> Result<XlaOp> {
    predicate.builder.emit_value("if", |e| choose(e, OpKind::If, predicate, &[on_true, on_false]))
}

/// Runs the computation that an `i32` names, or else the last, on its own operand.
#[track_caller]
pub fn case(index: &XlaOp, branches: &[(&XlaComputation, &XlaOp)]) -> Result<XlaOp> {
    index.builder.emit_value("case", |e| choose(e, OpKind::Case, index, branches))
}

fn choose(
    e: &mut Emitter<'_>,
    kind: OpKind,
    selector: &XlaOp,
    branches: &[(&XlaComputation, &XlaOp)],
) -> Outcome<Value> {
    ensure!(!branches.is_empty(), "there must be a branch");
    let (shape, mut regions) = (branches[0].0.result_shape().clone(), Vec::new());
    for &(branch, operand) in branches {
        let found = branch.result_shape();
        ensure!(*found == shape, "one branch returns {shape}, and another {found}");
        regions.push(e.region(&[], |e, _| e.call(branch, &[operand]))?);
    }
    Ok(Value { leaves: e.add(kind, &[e.array(selector)?], regions, &[])?, shape })
}

/// The operand, which a compiler may not look through.
#[track_caller]
pub fn optimization_barrier(operand: &XlaOp) -> Result<XlaOp> {
    operand.builder.emit_value("optimization_barrier", |e| {
        let leaves = e.op(OpKind::OptimizationBarrier, &operand.value.leaves)?;
        Ok(Value { leaves, shape: operand.shape().clone() })
    })
}
