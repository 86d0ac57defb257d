//! Products, transforms and solvers.

use super::elementwise::{INEXACT, complex_of};
use super::reduction::window_counts;
use super::{Site, check_axes, check_one_per_axis, check_same_element, sizes_agree};
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{Convolution, DotAxes, FftKind, WindowAxis};
use crate::shape::{refine_dims, refine_size};
use crate::{DYNAMIC, Dims, ElementType, Shape};

/// A product's element type may be wider or narrower than that of its factors.
fn product_element(lhs: &Shape, rhs: &Shape, site: &Site<'_>) -> Result<ElementType> {
    check_same_element(lhs, rhs)?;
    let element =
        if site.stated.is_empty() { lhs.element() } else { site.stated_shape()?.element() };
    ensure!(
        element.class() == lhs.element().class(),
        "a product of {} cannot be of {element}",
        lhs.element()
    );
    Ok(element)
}

pub(super) fn dot_general(axes: &DotAxes, site: &Site<'_>) -> Result<Shape> {
    let [lhs, rhs] = site.tensors()?;
    let paired = |what, batching: &Dims, contracting: &Dims, side: &Shape| {
        check_axes(what, batching.iter().chain(contracting).copied(), side.rank())
    };
    let lhs_paired = paired("the axes of lhs", &axes.lhs_batching, &axes.lhs_contracting, lhs)?;
    let rhs_paired = paired("the axes of rhs", &axes.rhs_batching, &axes.rhs_contracting, rhs)?;
    let shared_sizes = |what: &str, left: &Dims, right: &Dims| {
        ensure!(
            left.len() == right.len(),
            "lhs has {} {what} axes, but rhs has {}",
            left.len(),
            right.len()
        );
        let size = |(&left, &right): (&usize, &usize)| {
            let (a, b) = (lhs.dims()[left], rhs.dims()[right]);
            let Some(size) = refine_size(a, b) else {
                bail!("{what} sizes differ: lhs has {a}, rhs has {b}")
            };
            Ok(size)
        };
        left.iter().zip(right).map(size).collect::<Result<Dims>>()
    };
    shared_sizes("contracting", &axes.lhs_contracting, &axes.rhs_contracting)?;
    let mut dims = shared_sizes("batching", &axes.lhs_batching, &axes.rhs_batching)?;
    dims.extend(lhs_paired.others(lhs.dims()).chain(rhs_paired.others(rhs.dims())));
    Ok(Shape::new(product_element(lhs, rhs, site)?, &dims))
}

pub(super) fn convolution(
    op: &Convolution,
    [input, kernel]: [&Shape; 2],
    site: &Site<'_>,
) -> Result<Shape> {
    let rank = input.rank();
    ensure!(kernel.rank() == rank, "ranks differ: the input is {input}, the kernel {kernel}");
    for (what, first, second, spatial) in [
        ("input labels", op.input_batch, op.input_feature, &op.input_spatial),
        ("kernel labels", op.kernel_input_feature, op.kernel_output_feature, &op.kernel_spatial),
        ("output labels", op.output_batch, op.output_feature, &op.output_spatial),
    ] {
        check_one_per_axis(what, spatial.len() + 2, input)?;
        check_axes(what, spatial.iter().copied().chain([first, second]), rank)?;
    }
    ensure!(
        op.window.len() == rank - 2,
        "the window has {} axes, not {}",
        op.window.len(),
        rank - 2
    );

    let Convolution { feature_groups, batch_groups, .. } = *op;
    ensure!(
        feature_groups.min(batch_groups) == 1,
        "of feature_group_count, {feature_groups}, and batch_group_count, {batch_groups}, one must be 1 and the other positive"
    );
    let per_group = |what: &str, size: usize, groups: usize| {
        ensure!(
            size == DYNAMIC || size.is_multiple_of(groups),
            "{size} {what} do not split into {groups} groups"
        );
        Ok(if size == DYNAMIC { DYNAMIC } else { size / groups })
    };
    let batch = per_group("batch entries", input.dims()[op.input_batch], batch_groups)?;
    let features = per_group("input features", input.dims()[op.input_feature], feature_groups)?;
    let (kernel_features, outputs) =
        (kernel.dims()[op.kernel_input_feature], kernel.dims()[op.kernel_output_feature]);
    per_group("output features", outputs, feature_groups.max(batch_groups))?;
    ensure!(
        sizes_agree(features, kernel_features),
        "features differ: the input has {features} in each group, the kernel takes {kernel_features}"
    );

    let mut window = vec![WindowAxis::UNIT; rank];
    for (spatial, axis) in op.window.iter().enumerate() {
        let size = kernel.dims()[op.kernel_spatial[spatial]];
        ensure!(
            axis.size == size,
            "window axis {spatial} has size {}, but the kernel has {size}",
            axis.size
        );
        window[op.input_spatial[spatial]] = *axis;
    }
    let counts = window_counts(&window, input)?;
    let mut dims = Dims::from_elem(batch, rank);
    dims[op.output_feature] = outputs;
    for (&from, &to) in op.input_spatial.iter().zip(&op.output_spatial) {
        dims[to] = counts[from];
    }
    Ok(Shape::new(product_element(input, kernel, site)?, &dims))
}

pub(super) fn fft(kind: FftKind, lengths: &[usize], site: &Site<'_>) -> Result<Shape> {
    let [operand] = site.tensors()?;
    ensure!(
        (1..=operand.rank().min(3)).contains(&lengths.len()),
        "cannot transform {} axes of {operand}; from 1 to 3 are allowed",
        lengths.len()
    );
    ensure!(
        kind == FftKind::Rfft || operand.element().is_complex(),
        "{} takes complex numbers, not {operand}",
        kind.name()
    );
    let whole = [&operand.dims()[..operand.rank() - lengths.len()], lengths].concat();
    let mut half = whole.clone();
    if let Some(last @ 1..) = half.last_mut() {
        *last = *last / 2 + 1;
    }
    let (expected, result) = match kind {
        FftKind::Fft | FftKind::Ifft => (&whole, operand.with_dims(&whole)),
        FftKind::Rfft => (&whole, complex_of(&operand.with_dims(&half))?),
        FftKind::Irfft => (&half, Shape::new(operand.element().real_part(), &whole)),
    };
    ensure!(
        refine_dims(operand.dims(), expected).is_some(),
        "with lengths {lengths:?}, {} takes {}, not {operand}",
        kind.name(),
        operand.with_dims(expected)
    );
    Ok(result)
}

/// The batch sizes and the order of square matrices.
fn square(matrices: &Shape) -> Result<(&[usize], usize)> {
    INEXACT.check(matrices)?;
    match matrices.dims() {
        [batch @ .., rows, columns] if sizes_agree(*rows, *columns) => {
            Ok((batch, *rows.min(columns)))
        }
        _ => bail!("expected square matrices, found {matrices}"),
    }
}

pub(super) fn cholesky(site: &Site<'_>) -> Result<Shape> {
    let [matrices] = site.tensors()?;
    square(matrices).map(|_| matrices.clone())
}

pub(super) fn triangular_solve(left_side: bool, site: &Site<'_>) -> Result<Shape> {
    let [a, b] = site.tensors()?;
    check_same_element(a, b)?;
    let (batch, order) = square(a)?;
    let expected = [batch, &if left_side { [order, DYNAMIC] } else { [DYNAMIC, order] }].concat();
    match refine_dims(b.dims(), &expected) {
        Some(dims) => Ok(b.with_dims(&dims)),
        None => bail!("with a of {a}, b must be {}, not {b}", b.with_dims(&expected)),
    }
}
