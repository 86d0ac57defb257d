//! Ops that combine or order the elements along axes or in windows.

use super::elementwise::FLOATS;
use super::layout::padded_sizes;
use super::{
    Site, check_axes, check_one_per_axis, check_scalar_of, common_dims, common_shape, fits, scalar,
};
use crate::diagnostic::{Result, bail, ensure};
use crate::limits::{MAX_TENSOR_BYTES, MAX_WINDOW_STEP};
use crate::op::{BatchNormKind, Padding, WindowAxis};
use crate::{DYNAMIC, Diagnostic, Dims, ElementType, Shape, Type, Types};

/// Checks inputs that are followed by their initial values, and gives the inputs.
pub(super) fn reduced_inputs<'s>(operands: &'s [&'s Shape]) -> Result<&'s [&'s Shape]> {
    ensure!(
        !operands.is_empty() && operands.len().is_multiple_of(2),
        "expected inputs and as many initial values, found {} operands",
        operands.len()
    );
    let (inputs, initial_values) = operands.split_at(operands.len() / 2);
    for (input, initial) in inputs.iter().zip(initial_values) {
        check_scalar_of("the initial value", initial, input)?;
    }
    Ok(inputs)
}

fn each_with_dims(inputs: &[&Shape], dims: &[usize]) -> Types {
    inputs.iter().map(|input| input.with_dims(dims).into()).collect()
}

pub(super) fn reduce(axes: &[usize], site: &Site<'_>) -> Result<Types> {
    let operands = site.all_tensors()?;
    let inputs = reduced_inputs(&operands)?;
    let dims = common_dims(inputs)?;
    let reduced = check_axes("dimensions", axes.iter().copied(), dims.len())?;
    site.check_combiner(0, inputs)?;
    Ok(each_with_dims(inputs, &reduced.others(&dims).collect::<Dims>()))
}

/// How many windows fit along each axis.
pub(super) fn window_counts(window: &[WindowAxis], input: &Shape) -> Result<Dims> {
    check_one_per_axis("window sizes", window.len(), input)?;
    let (mut padding, mut elements) = (Vec::new(), 1_usize);
    for axis in window {
        let steps = [axis.stride, axis.base_dilation, axis.window_dilation];
        ensure!(!steps.contains(&0), "strides and dilations must be positive");
        let size = if axis.size == DYNAMIC { 1 } else { axis.size.max(1) };
        elements = elements.saturating_mul(size.saturating_mul(axis.window_dilation));
        if steps.iter().any(|&step| step > MAX_WINDOW_STEP) || elements > MAX_TENSOR_BYTES {
            return Err(Diagnostic::too_large(
                "the window is past the limit of 2^48 elements, or of 2^31 for a stride or dilation",
            ));
        }
        padding.push(Padding {
            low: axis.pad_low,
            high: axis.pad_high,
            interior: axis.base_dilation - 1,
        });
    }
    let count = |(axis, padded): (&WindowAxis, Option<i64>)| match padded {
        Some(padded) if axis.size != DYNAMIC => {
            let span = ((axis.size as i64 - 1) * axis.window_dilation as i64 + 1).max(0);
            if padded <= 0 || span > padded {
                0
            } else {
                (padded - span) as usize / axis.stride + 1
            }
        }
        _ => DYNAMIC,
    };
    Ok(window.iter().zip(padded_sizes(input, &padding)?).map(count).collect())
}

fn pooled_dims(window: &[WindowAxis], input: &Shape) -> Result<Dims> {
    for axis in window {
        ensure!(axis.size > 0 && axis.size != DYNAMIC, "window sizes must be positive");
        ensure!(!axis.reversed, "only a convolution's window can be reversed");
    }
    window_counts(window, input)
}

pub(super) fn reduce_window(window: &[WindowAxis], site: &Site<'_>) -> Result<Types> {
    let operands = site.all_tensors()?;
    let inputs = reduced_inputs(&operands)?;
    let dims = pooled_dims(window, &inputs[0].with_dims(&common_dims(inputs)?))?;
    site.check_combiner(0, inputs)?;
    Ok(each_with_dims(inputs, &dims))
}

pub(super) fn select_and_scatter(window: &[WindowAxis], site: &Site<'_>) -> Result<Shape> {
    let [operand, source, initial] = site.tensors()?;
    check_scalar_of("the initial value", initial, operand)?;
    ensure!(
        window.iter().all(|axis| axis.base_dilation == 1 && axis.window_dilation == 1),
        "the window cannot be dilated"
    );
    let expected = operand.with_dims(&pooled_dims(window, operand)?);
    ensure!(
        common_shape(&[source, &expected]).is_ok(),
        "the source must be {expected}, with an element for each window, not {source}"
    );
    let pair = [scalar(operand.element()), scalar(operand.element())];
    site.check_region(0, "selector", &pair, &[scalar(ElementType::Pred)])?;
    site.check_combiner(1, &[operand])?;
    Ok(operand.clone())
}

pub(super) fn sort(axis: usize, site: &Site<'_>) -> Result<Types> {
    let inputs = site.all_tensors()?;
    let dims = common_dims(&inputs)?;
    check_axes("the axis", [axis], dims.len())?;
    let pairs: Vec<_> = inputs.iter().flat_map(|input| [input.element(); 2]).map(scalar).collect();
    site.check_region(0, "comparator", &pairs, &[scalar(ElementType::Pred)])?;
    Ok(each_with_dims(&inputs, &dims))
}

pub(super) fn top_k(k: usize, operand: &Shape) -> Result<Types> {
    ensure!(!operand.element().is_complex(), "complex numbers have no order");
    let mut dims = Dims::from_slice(operand.dims());
    match dims.last_mut() {
        Some(&mut last) if last != DYNAMIC && last > i32::MAX as usize => {
            bail!("the last axis of {operand} is too long for indices of i32")
        }
        Some(last) if fits(k, *last) => *last = k,
        _ => bail!("the last axis of {operand} has fewer than {k} elements"),
    }
    Ok([operand.element(), ElementType::S32]
        .iter()
        .map(|&element| Shape::new(element, &dims).into())
        .collect())
}

pub(super) fn batch_norm(
    kind: BatchNormKind,
    feature_axis: usize,
    site: &Site<'_>,
) -> Result<Types> {
    let (operand, statistics) = match kind {
        BatchNormKind::Inference => {
            site.tensors::<5>().map(|all| (all[0].clone(), all[1..].to_vec()))?
        }
        BatchNormKind::Training => {
            site.tensors::<3>().map(|all| (all[0].clone(), all[1..].to_vec()))?
        }
        BatchNormKind::Grad => {
            let [operand, scale, mean, variance, gradient] = site.tensors()?;
            (common_shape(&[operand, gradient])?, vec![scale, mean, variance])
        }
    };
    FLOATS.check(&operand)?;
    check_axes("feature_index", [feature_axis], operand.rank())?;
    let features = operand.with_dims(&[operand.dims()[feature_axis]]);
    let features = Type::from(common_shape(&[&[&features], &statistics[..]].concat())?);
    let count = if kind == BatchNormKind::Inference { 1 } else { 3 };
    Ok([operand.into(), features.clone(), features].into_iter().take(count).collect())
}
