//! Statements that become other ops than they name, so that back ends meet fewer cases.

use super::attribute::Attribute;
use super::{Statement, collective};
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{CustomCall, DynamicOp, RngAlgorithm, SliceRange, SpecialOp, UnaryOp};
use crate::{
    Builder, DYNAMIC, ElementClass, ElementType, FunctionId, Literal, OpKind, Shape, Type, ValueId,
    Values,
};

/// Adds a statement as one op, after converting any operands that the op would widen itself.
pub(super) fn push(kind: OpKind, mut op: Statement<'_>, builder: &mut Builder) -> Values {
    match &kind {
        OpKind::DotGeneral(_) | OpKind::Convolution(_) => unify_factors(&mut op, builder),
        OpKind::Dynamic(dynamic) if matches!(**dynamic, DynamicOp::Convolution(_)) => {
            unify_factors(&mut op, builder)
        }
        OpKind::Reduce { .. } | OpKind::ReduceWindow(_) => promote_inputs(&mut op, 0, builder),
        OpKind::Scatter { .. } => promote_inputs(&mut op, 1, builder),
        OpKind::SelectAndScatter(_) => promote_selected(&mut op, builder),
        _ => {}
    }
    builder.push(kind, &op.operands, op.regions, op.result_types)
}

/// Gives the two factors of a product one element type, of the result's class.
fn unify_factors(op: &mut Statement<'_>, builder: &mut Builder) {
    let element = |position| op.operand_shape(builder, position).map(Shape::element);
    let (Ok(lhs), Ok(rhs), Ok(result)) = (element(0), element(1), op.result_shape()) else {
        return;
    };
    let result = result.element();
    let level = |element: ElementType| match element.class() {
        ElementClass::Pred => 0,
        ElementClass::Signed | ElementClass::Unsigned => 1,
        ElementClass::Float => 2,
        ElementClass::Complex => 3,
    };
    if (lhs == rhs && lhs.class() == result.class()) || level(lhs).max(level(rhs)) > level(result) {
        return;
    }
    let common = match result.class() {
        ElementClass::Float if [lhs, rhs, result].contains(&ElementType::F64) => ElementType::F64,
        ElementClass::Float => ElementType::F32,
        _ => result,
    };
    for operand in &mut op.operands[..2] {
        *operand = builder.convert(*operand, common);
    }
}

/// Widens the operands of a reduction or scatter to the results' element types. They are two runs
/// of one for each result, with `gap` others between.
fn promote_inputs(op: &mut Statement<'_>, gap: usize, builder: &mut Builder) {
    let count = op.result_types.len();
    for (position, result) in op.result_types.iter().enumerate() {
        for position in [position, position + count + gap] {
            if let (Ok(operand), Type::Tensor(result)) =
                (op.operand_shape(builder, position), result)
                && is_promotable(operand.element(), result.element())
            {
                op.operands[position] = builder.convert(op.operands[position], result.element());
            }
        }
    }
}

pub(super) fn is_promotable(from: ElementType, to: ElementType) -> bool {
    let same_family = from.class() == to.class() || (from.is_integer() && to.is_integer());
    same_family && from.bits() <= to.bits()
}

/// Widens the operands of a `select_and_scatter` to its result's element type. The selector
/// narrows its pair again.
fn promote_selected(op: &mut Statement<'_>, builder: &mut Builder) {
    let element = |position| op.operand_shape(builder, position).map(Shape::element);
    let (Ok(from), Ok(to)) = (element(0), op.result_shape().map(Shape::element)) else { return };
    let narrow = Type::from(Shape::scalar(from));
    let takes_pair = op.regions.first().is_some_and(|selector| {
        selector.parameters.iter().map(|&value| builder.type_of(value)).eq([&narrow; 2])
    });
    let all_alike = (0..op.operands.len()).all(|position| element(position).ok() == Some(from));
    if from == to || !(is_promotable(from, to) && takes_pair && all_alike) {
        return;
    }
    op.operands.iter_mut().for_each(|operand| *operand = builder.convert(*operand, to));
    let open = builder.open_region();
    let pair = [(); 2].map(|()| builder.parameter(Shape::scalar(to).into()));
    let narrowed = pair.map(|value| builder.convert(value, from));
    let verdict = builder.inline(op.regions.remove(0), &narrowed);
    op.regions.insert(0, builder.close_region(open, Values::from_slice(&pair), verdict));
}

/// A tensor of `shape` whose elements all have these bits.
pub(super) fn splat(shape: &Shape, bits: u64, builder: &mut Builder) -> Result<ValueId> {
    ensure!(shape.is_static(), "the sizes of {shape} must be known");
    let element = u128::from(bits).to_le_bytes();
    let bytes = &element[..shape.element().size().min(shape.byte_size())];
    let constant = OpKind::Constant(Literal::new(shape.clone(), bytes));
    Ok(builder.push(constant, &[], Vec::new(), [shape.clone().into()])[0])
}

fn zeros(op: &Statement<'_>, builder: &mut Builder) -> Result<Values> {
    Ok(Values::from_slice(&[splat(op.result_shape()?, 0, builder)?]))
}

/// A portable artifact has CHLO's ops as composites. One with the types of our own op becomes that.
pub(super) fn composite(op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    let (name, decomposition) =
        (op.attributes.text("name")?, op.attributes.symbol("decomposition")?);
    let own = name.strip_prefix("chlo.").and_then(|name| match (name, op.result_types.first()?) {
        ("top_k", Type::Tensor(values)) => {
            values.dims().last().filter(|&&k| k != DYNAMIC).map(|&k| OpKind::TopK { k })
        }
        _ => SpecialOp::from_name(name).map(OpKind::Special),
    });
    if let Some(Ok(results)) =
        own.map(|kind| builder.add(kind, &op.operands, Vec::new(), &op.result_types))
    {
        return Ok(results);
    }
    // Any regions only describe it, since the decomposition is not given them.
    let kind = OpKind::Composite { name: name.into_owned(), decomposition };
    Ok(builder.push(kind, &op.operands, Vec::new(), op.result_types))
}

/// A named or asynchronous computation is just its body, and so is a manual one on one partition.
pub(super) fn computation(mut op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    let (Some(body), []) = (op.regions.pop(), &op.regions[..]) else {
        bail!("there must be one region")
    };
    ensure!(
        body.parameters.len() == op.operands.len(),
        "{} operands meet {} parameters",
        op.operands.len(),
        body.parameters.len()
    );
    for (&parameter, &operand) in body.parameters.iter().zip(&op.operands) {
        let (part, whole) = (builder.type_of(parameter), builder.type_of(operand));
        if part != whole {
            bail!("this splits {whole} into parts of {part}, but the program has one partition");
        }
    }
    Ok(builder.inline(body, &op.operands))
}

pub(super) fn custom_call(op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    let attributes = &op.attributes;
    let target = attributes.text("call_target_name")?;
    if let Some(results) = super::linalg::custom_call(&target, &op, builder)? {
        return Ok(results);
    }
    if let Some(read) = collective::asynchronous(&target, "-start") {
        return collective::start(read, op, builder);
    }
    let kind = match &*target {
        "Sharding"
        | "SPMDFullToShardShape"
        | "SPMDShardToFullShape"
        | "LayoutConstraint"
        | "annotate_device_placement"
        | "xla.sdy.FuncResultSharding"
        | "MoveToHost"
        | "MoveToDevice" => return Ok(op.operands),
        name if collective::asynchronous(name, "-done").is_some() => return Ok(op.operands),
        "dce_sink" => return Ok(Values::new()),
        "AllocateBuffer" => return zeros(&op, builder),
        "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => return approx_top_k(&op, builder),
        "mhlo.erf" => OpKind::Special(SpecialOp::Erf),
        "cpu_lgamma_ffi" | "cu_lgamma_ffi" | "hip_lgamma_ffi" => {
            return elementwise_call(SpecialOp::Lgamma, &op, builder);
        }
        "cpu_digamma_ffi" | "cu_digamma_ffi" | "hip_digamma_ffi" => {
            return elementwise_call(SpecialOp::Digamma, &op, builder);
        }
        "mhlo.tan" => OpKind::Unary(UnaryOp::Tan),
        "mhlo.topk" => OpKind::TopK { k: attributes.fields("mhlo.attributes")?.size("k")? },
        "stablehlo.dynamic_top_k" => DynamicOp::TopK.into(),
        "stablehlo.dynamic_reduce_window" => {
            DynamicOp::ReduceWindow { reducer: only_callee(&op)? }.into()
        }
        "stablehlo.dynamic_rng_bit_generator" => {
            DynamicOp::RngBitGenerator(attributes.choice("rng_algorithm", RngAlgorithm::from_name)?)
                .into()
        }
        "shape_assertion" => {
            DynamicOp::Assertion { message: attributes.text("error_message")?.into_owned() }.into()
        }
        _ => {
            // JAX puts a dictionary under another name, beside an empty string.
            let config = if attributes.has("mhlo.backend_config") {
                "mhlo.backend_config"
            } else {
                "backend_config"
            };
            OpKind::CustomCall(Box::new(CustomCall {
                target: target.into_owned(),
                has_side_effect: attributes.flag("has_side_effect")?,
                config: attributes.bytes(config)?.into_owned(),
                called: callees(&op)?,
            }))
        }
    };
    Ok(push(kind, op, builder))
}

/// A function of one operand. In a polymorphic program a second repeats its sizes.
fn elementwise_call(
    function: SpecialOp,
    op: &Statement<'_>,
    builder: &mut Builder,
) -> Result<Values> {
    op.operand_shape(builder, 0)?;
    builder.add(OpKind::Special(function), &op.operands[..1], Vec::new(), &[])
}

fn callees(op: &Statement<'_>) -> Result<Vec<FunctionId>> {
    let symbol = |item: &Attribute<'_>| match *item {
        Attribute::Symbol(symbol) => Ok(symbol),
        _ => Err(op.attributes.wrong("called_computations", "a list of functions")),
    };
    op.attributes.items("called_computations")?.iter().map(symbol).collect()
}

pub(super) fn only_callee(op: &Statement<'_>) -> Result<FunctionId> {
    match callees(op)?[..] {
        [callee] => Ok(callee),
        _ => Err(op.attributes.wrong("called_computations", "one function")),
    }
}

/// Computes an approximate top-k exactly: sorts, and keeps as much as the results hold.
fn approx_top_k(op: &Statement<'_>, builder: &mut Builder) -> Result<Values> {
    let axis = op.attributes.fields("mhlo.backend_config")?.size("reduction_dim")?;
    let count = op.result_types.len();
    let mut scalars = Vec::new();
    for position in 0..count {
        let scalar = Type::from(Shape::scalar(op.operand_shape(builder, position)?.element()));
        scalars.extend([scalar.clone(), scalar]);
    }
    let verdict = Shape::scalar(ElementType::Pred).into();
    let comparator = builder.region_of(OpKind::Call(only_callee(op)?), &scalars, &[verdict]);
    let sorted =
        builder.add(OpKind::Sort { axis }, &op.operands[..count], vec![comparator], &[])?;

    let size_operands = op.attributes.axes("indices_of_shape_operands")?;
    let mut results = Values::new();
    for (position, result) in op.result_types.iter().enumerate() {
        let Type::Tensor(shape) = result else { bail!("result {position} is not a tensor") };
        let (kind, operands) = match size_operands.get(position) {
            Some(&sizes) => {
                let vector = op.operand_shape(builder, sizes)?.clone();
                let starts = splat(&vector, 0, builder)?;
                let strides = splat(&vector, 1, builder)?;
                (
                    DynamicOp::Slice.into(),
                    vec![sorted[position], starts, op.operands[sizes], strides],
                )
            }
            None => {
                let ranges = shape.dims().iter().map(|&size| SliceRange::new(0, size, 1));
                (OpKind::Slice(ranges.collect()), vec![sorted[position]])
            }
        };
        results.extend(builder.push(kind, &operands, Vec::new(), [result.clone()]));
    }
    Ok(results)
}
