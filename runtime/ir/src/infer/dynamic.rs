//! Ops whose sizes are operands. Their full rules apply once they have become static ops.

use super::elementwise::INTEGERS;
use super::{Site, check_axes, check_scalar_of, control, indexing, layout, linear, reduction};
use crate::diagnostic::{Result, ensure};
use crate::op::DynamicOp;
use crate::{DYNAMIC, ElementType, Shape, Types};

/// Checks an operand that holds sizes.
pub(super) fn check_sizes(operand: &Shape, dims: &[usize]) -> Result<()> {
    INTEGERS.check(operand)?;
    ensure!(
        operand.dims() == dims,
        "sizes must be given as {}, not {operand}",
        operand.with_dims(dims)
    );
    Ok(())
}

fn with_unknown_sizes(shape: &Shape) -> Shape {
    shape.with_dims(&vec![DYNAMIC; shape.rank()])
}

pub(super) fn infer(op: &DynamicOp, site: &Site<'_>) -> Result<Types> {
    let shape = match op {
        DynamicOp::BroadcastInDim { axes } => {
            let ([operand, sizes], result) = (site.tensors()?, site.stated_shape()?);
            check_sizes(sizes, &[result.rank()])?;
            layout::broadcast_in_dim(axes, operand, result)?
        }
        DynamicOp::Convolution(convolution) => {
            let [input, kernel, padding] = site.tensors()?;
            check_sizes(padding, &[convolution.window.len(), 2])?;
            with_unknown_sizes(&linear::convolution(convolution, [input, kernel], site)?)
        }
        DynamicOp::Gather(axes) => {
            let [operand, indices, sizes] = site.tensors()?;
            check_sizes(sizes, &[operand.rank()])?;
            indexing::gather(axes, &vec![DYNAMIC; operand.rank()], operand, indices)?
        }
        DynamicOp::Iota { axis } => {
            let ([sizes], result) = (site.tensors()?, site.stated_shape()?);
            check_sizes(sizes, &[result.rank()])?;
            check_axes("the axis", [*axis], result.rank())?;
            result.clone()
        }
        DynamicOp::Pad => {
            let [operand, value, amounts @ ..] = site.tensors::<5>()?;
            check_scalar_of("the padding value", value, operand)?;
            amounts.iter().try_for_each(|amount| check_sizes(amount, &[operand.rank()]))?;
            with_unknown_sizes(operand)
        }
        DynamicOp::Reshape => {
            let ([operand, sizes], result) = (site.tensors()?, site.stated_shape()?);
            check_sizes(sizes, &[result.rank()])?;
            layout::reshape(operand, result)?
        }
        DynamicOp::Slice => {
            let [operand, bounds @ ..] = site.tensors::<4>()?;
            bounds.iter().try_for_each(|bound| check_sizes(bound, &[operand.rank()]))?;
            with_unknown_sizes(operand)
        }
        DynamicOp::ReduceWindow { .. } => {
            let operands = site.all_tensors()?;
            let (reduced, window) = operands.split_at(operands.len().saturating_sub(5));
            let inputs = reduction::reduced_inputs(reduced)?;
            let rank = inputs[0].rank();
            window[..4].iter().try_for_each(|sizes| check_sizes(sizes, &[rank]))?;
            check_sizes(window[4], &[rank, 2])?;
            return Ok(inputs.iter().map(|input| with_unknown_sizes(input).into()).collect());
        }
        DynamicOp::RngBitGenerator(algorithm) => {
            let [state, sizes] = site.tensors()?;
            let results = control::rng_bit_generator(*algorithm, state, site)?;
            check_sizes(sizes, &[results[1].as_tensor().map_or(0, Shape::rank)])?;
            return Ok(results);
        }
        DynamicOp::TopK => {
            let [operand, k] = site.tensors()?;
            check_sizes(k, &[])?;
            return reduction::top_k(DYNAMIC, operand);
        }
        DynamicOp::Assertion { .. } => {
            let operands = site.all_tensors()?;
            check_scalar_of("the condition", operands[0], &Shape::scalar(ElementType::Pred))?;
            operands[1..].iter().try_for_each(|value| check_sizes(value, &[]))?;
            return Ok(Types::new());
        }
    };
    Ok([shape.into()].into())
}
