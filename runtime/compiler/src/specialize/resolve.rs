//! The static form of each op whose sizes are operands.

use ferrule_ir::limits::check_shape;
use ferrule_ir::op::{DynamicOp, Padding, SliceRange, WindowAxis};
use ferrule_ir::{Diagnostic, Dims, OpKind, Shape, Type};

use super::{Fact, Result};

pub(super) fn shape(fact: &Fact) -> &Shape {
    fact.value_type.as_tensor().expect("the verifier checked that this is a tensor")
}

/// Gives a stated type the sizes that have been worked out for it.
pub(super) fn refine(stated: &mut Type, actual: &Type) -> Result<()> {
    let refined = stated.refine(actual);
    *stated = refined
        .ok_or_else(|| Diagnostic::invalid(format!("the result is {actual}, not {stated}")))?;
    Ok(())
}

fn integers(fact: &Fact) -> Result<Vec<i64>> {
    let Some(literal) = &fact.literal else {
        return Err(Diagnostic::unsupported(
            "sizes must be integer arithmetic on the sizes of the arguments, and cannot depend on data",
        ));
    };
    let positions = 0..literal.shape().element_count();
    Ok(positions
        .map(|position| literal.integer_at(position).try_into().unwrap_or(i64::MAX))
        .collect())
}

pub(super) fn sizes(fact: &Fact) -> Result<Dims> {
    let values = integers(fact)?;
    let sizes: Option<Dims> = values.iter().map(|&value| value.try_into().ok()).collect();
    sizes
        .ok_or_else(|| Diagnostic::invalid(format!("sizes cannot be negative, but are {values:?}")))
}

/// Removes the last `N` operands.
fn take<const N: usize>(operands: &mut Vec<Fact>) -> [Fact; N] {
    let mut last = operands.drain(operands.len() - N..);
    std::array::from_fn(|_| last.next().expect("there are N"))
}

/// Removes the last operand, and gives `result` the sizes that it holds.
pub(super) fn take_result_sizes(operands: &mut Vec<Fact>, result: &mut Type) -> Result<()> {
    let [given] = take(operands);
    let stated = result.as_tensor().expect("the verifier checked that this is a tensor");
    let shape = stated.with_dims(&sizes(&given)?);
    check_shape(&shape)?;
    refine(result, &shape.into())
}

/// Turns the operands that hold sizes, which come last, into attributes or into result types.
pub(super) fn static_op(
    op: &DynamicOp,
    operands: &mut Vec<Fact>,
    results: &mut [Type],
) -> Result<OpKind> {
    Ok(match op {
        DynamicOp::BroadcastInDim { axes } => {
            take_result_sizes(operands, &mut results[0])?;
            OpKind::BroadcastInDim { axes: axes.clone() }
        }
        DynamicOp::Iota { axis } => {
            take_result_sizes(operands, &mut results[0])?;
            OpKind::Iota { axis: *axis }
        }
        DynamicOp::Reshape => {
            take_result_sizes(operands, &mut results[0])?;
            OpKind::Reshape
        }
        DynamicOp::RngBitGenerator(algorithm) => {
            take_result_sizes(operands, &mut results[1])?;
            OpKind::RngBitGenerator(*algorithm)
        }
        DynamicOp::Convolution(convolution) => {
            let ([padding], mut convolution) = (take(operands), convolution.clone());
            for (axis, edges) in convolution.window.iter_mut().zip(integers(&padding)?.chunks(2)) {
                (axis.pad_low, axis.pad_high) = (edges[0], edges[1]);
            }
            OpKind::Convolution(Box::new(convolution))
        }
        DynamicOp::Gather(axes) => {
            let [slice_sizes] = take(operands);
            OpKind::Gather { axes: Box::new(axes.clone()), slice_sizes: sizes(&slice_sizes)? }
        }
        DynamicOp::Pad => {
            let [low, high, interior] = take(operands);
            let (low, high, interior) = (integers(&low)?, integers(&high)?, sizes(&interior)?);
            let padding = |axis: usize| Padding {
                low: low[axis],
                high: high[axis],
                interior: interior[axis],
            };
            OpKind::Pad((0..low.len()).map(padding).collect())
        }
        DynamicOp::Slice => {
            let [starts, limits, strides] = take(operands);
            let (starts, limits, strides) = (sizes(&starts)?, sizes(&limits)?, sizes(&strides)?);
            let range = |axis: usize| SliceRange::new(starts[axis], limits[axis], strides[axis]);
            OpKind::Slice((0..starts.len()).map(range).collect())
        }
        DynamicOp::ReduceWindow { .. } => {
            let [lengths, strides, base_dilations, window_dilations, padding] = take(operands);
            let (lengths, strides, padding) =
                (sizes(&lengths)?, sizes(&strides)?, integers(&padding)?);
            let (base_dilations, window_dilations) =
                (sizes(&base_dilations)?, sizes(&window_dilations)?);
            let window_axis = |axis: usize| WindowAxis {
                size: lengths[axis],
                stride: strides[axis],
                pad_low: padding[2 * axis],
                pad_high: padding[2 * axis + 1],
                base_dilation: base_dilations[axis],
                window_dilation: window_dilations[axis],
                reversed: false,
            };
            OpKind::ReduceWindow((0..lengths.len()).map(window_axis).collect())
        }
        DynamicOp::TopK => {
            let [k] = take(operands);
            OpKind::TopK { k: sizes(&k)?[0] }
        }
        DynamicOp::Assertion { .. } => unreachable!("an assertion is checked, not copied"),
    })
}

/// Fails with `message`, its `{0}`, `{1}` and so on filled in, unless the first operand is true.
pub(super) fn assertion(message: &str, operands: &[Fact]) -> Result<()> {
    if integers(&operands[0])? != [0] {
        return Ok(());
    }
    let mut pieces = message.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let placeholder = piece.split_once('}').and_then(|(number, rest)| {
            let operand = operands[1..].get(number.parse::<usize>().ok()?)?;
            Some(format!("{}{rest}", operand.literal.as_ref()?.integer_at(0)))
        });
        filled += &placeholder.unwrap_or_else(|| format!("{{{piece}"));
    }
    Err(Diagnostic::invalid(filled))
}
