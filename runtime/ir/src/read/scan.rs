//! `chlo.scan`, read as a loop.

use super::Statement;
use super::rewrite::splat;
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{BinaryOp, Direction};
use crate::{Builder, Diagnostic, Dims, ElementType, OpKind, Shape, Type, ValueId, Values};

/// The body takes a slice of each input and the carries, and gives a slice of each output and the
/// next carries. The loop's state is a counter, the outputs and the carries.
pub(super) fn scan(mut op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    let (Some(body), []) = (op.regions.pop(), &op.regions[..]) else {
        bail!("there must be one region")
    };
    let (axis, is_reverse) = (op.attributes.size("dimension")?, op.attributes.flag("is_reverse")?);
    let [input_count, carry_count] = op.attributes.sizes("operandSegmentSizes")?[..] else {
        return Err(op.attributes.wrong("operandSegmentSizes", "two sizes"));
    };
    ensure!(
        input_count + carry_count == op.operands.len()
            && body.parameters.len() == op.operands.len()
            && body.results.len() == op.result_types.len()
            && carry_count <= body.results.len(),
        "the body must take a value for each operand, and give one for each output and carry"
    );
    let (inputs, carries) = op.operands.split_at(input_count);
    let output_count = body.results.len() - carry_count;
    let input_types = inputs.iter().map(|&input| builder.type_of(input));
    let shapes =
        input_types.chain(&op.result_types[..output_count]).map(|item| scanned(item, axis));
    let shapes = shapes.collect::<Result<Vec<_>>>()?;
    let Some(length) = shapes.first().map(|shape| shape.dims()[axis]) else {
        bail!("there must be an input or an output")
    };
    for shape in &shapes {
        ensure!(shape.dims()[axis] == length, "axis {axis} of {shape} is not {length} long");
    }
    let (input_shapes, output_shapes) = shapes.split_at(input_count);

    let mut state = Values::from_slice(&[number(0, builder)?]);
    for shape in output_shapes {
        state.push(splat(shape, 0, builder)?);
    }
    state.extend_from_slice(carries);
    if length == 0 {
        return Ok(Values::from_slice(&state[1..]));
    }

    let (open, now) = (builder.open_region(), parameters_like(&state, builder));
    let operands = [now[0], number(length, builder)?];
    let less = OpKind::Compare { direction: Direction::Lt, total_order: false };
    let goes_on = builder.add(less, &operands, Vec::new(), &[])?;
    let condition = builder.close_region(open, now, goes_on);

    let (open, now) = (builder.open_region(), parameters_like(&state, builder));
    let position = match is_reverse {
        true => binary(BinaryOp::Subtract, number(length - 1, builder)?, now[0], builder)?,
        false => now[0],
    };
    let zero = number(0, builder)?;
    let starts =
        |shape: &Shape| (0..shape.rank()).map(|at| if at == axis { position } else { zero });
    let mut arguments = Values::new();
    for (&input, shape) in inputs.iter().zip(input_shapes) {
        let operands: Values = [input].into_iter().chain(starts(shape)).collect();
        let [thin, flat] = slices(shape, axis);
        let slice = builder.add(OpKind::DynamicSlice, &operands, Vec::new(), &[thin])?;
        arguments.extend(builder.add(OpKind::Reshape, &slice, Vec::new(), &[flat])?);
    }
    arguments.extend_from_slice(&now[1 + output_count..]);
    for (&parameter, &argument) in body.parameters.iter().zip(&arguments) {
        let (parameter, argument) = (builder.type_of(parameter), builder.type_of(argument));
        ensure!(parameter == argument, "the body's parameter of {parameter} gets {argument}");
    }
    let results = builder.inline(body, &arguments);

    let mut next =
        Values::from_slice(&[binary(BinaryOp::Add, now[0], number(1, builder)?, builder)?]);
    for ((&output, &result), shape) in now[1..].iter().zip(&results).zip(output_shapes) {
        let ([thin, flat], given) = (slices(shape, axis), builder.type_of(result));
        ensure!(*given == flat, "the body gives {given} for a slice of {shape}");
        let slice = builder.add(OpKind::Reshape, &[result], Vec::new(), &[thin])?[0];
        let operands: Values = [output, slice].into_iter().chain(starts(shape)).collect();
        next.extend(builder.add(OpKind::DynamicUpdateSlice, &operands, Vec::new(), &[])?);
    }
    next.extend_from_slice(&results[output_count..]);
    let turn = builder.close_region(open, now, next);
    Ok(Values::from_slice(&builder.add(OpKind::While, &state, vec![condition, turn], &[])?[1..]))
}

fn scanned(value_type: &Type, axis: usize) -> Result<Shape> {
    match value_type.as_tensor().filter(|shape| axis < shape.rank()) {
        Some(shape) if shape.is_static() => Ok(shape.clone()),
        Some(shape) => Err(Diagnostic::unsupported(format!("the sizes of {shape} must be known"))),
        None => bail!("{value_type} has no axis {axis}"),
    }
}

/// The type of one slice along `axis`, with that axis and without it.
fn slices(shape: &Shape, axis: usize) -> [Type; 2] {
    let (mut thin, mut flat) = (Dims::from_slice(shape.dims()), Dims::from_slice(shape.dims()));
    thin[axis] = 1;
    flat.remove(axis);
    [thin, flat].map(|dims| shape.with_dims(&dims).into())
}

fn parameters_like(values: &[ValueId], builder: &mut Builder) -> Values {
    values.iter().map(|&value| builder.parameter(builder.type_of(value).clone())).collect()
}

fn number(value: usize, builder: &mut Builder) -> Result<ValueId> {
    splat(&Shape::scalar(ElementType::S64), value as u64, builder)
}

fn binary(op: BinaryOp, lhs: ValueId, rhs: ValueId, builder: &mut Builder) -> Result<ValueId> {
    Ok(builder.add(OpKind::Binary(op), &[lhs, rhs], Vec::new(), &[])?[0])
}
