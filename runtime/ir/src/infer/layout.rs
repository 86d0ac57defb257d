//! Ops that move elements to places that their attributes fix.

use super::elementwise::NUMBERS;
use super::{
    Site, check_axes, check_one_per_axis, check_same_element, check_scalar_of, sizes_agree,
};
use crate::diagnostic::{Result, bail, ensure};
use crate::limits::{MAX_TENSOR_BYTES, check_shape};
use crate::op::{Padding, SliceRange};
use crate::shape::refine_dims;
use crate::{DYNAMIC, Diagnostic, Dims, Shape};

/// The result of an op that takes its sizes from there.
pub(super) fn known(result: &Shape) -> Result<&Shape> {
    ensure!(result.is_static(), "the sizes of the result, {result}, must be known");
    Ok(result)
}

pub(super) fn iota(axis: usize, site: &Site<'_>) -> Result<Shape> {
    site.tensors::<0>()?;
    let result = known(site.stated_shape()?)?;
    check_axes("the axis", [axis], result.rank())?;
    NUMBERS.check(result).map(|()| result.clone())
}

pub(super) fn broadcast_in_dim(axes: &[usize], operand: &Shape, result: &Shape) -> Result<Shape> {
    check_one_per_axis("dims", axes.len(), operand)?;
    check_axes("dims", axes.iter().copied(), result.rank())?;
    for (from, (&size, &to)) in operand.dims().iter().zip(axes).enumerate() {
        ensure!(
            size == 1 || sizes_agree(size, result.dims()[to]),
            "axis {from} of {operand} has size {size}, but becomes axis {to} of {result}"
        );
    }
    Ok(operand.with_dims(result.dims()))
}

pub(super) fn reshape(operand: &Shape, result: &Shape) -> Result<Shape> {
    let (from, to) = (operand.element_count(), result.element_count());
    ensure!(
        from == to || !operand.is_static() || !result.is_static(),
        "{operand} has {from} elements, but {result} has {to}"
    );
    Ok(operand.with_dims(result.dims()))
}

pub(super) fn transpose(permutation: &[usize], site: &Site<'_>) -> Result<Shape> {
    let [operand] = site.tensors()?;
    check_one_per_axis("dims", permutation.len(), operand)?;
    check_axes("dims", permutation.iter().copied(), operand.rank())?;
    Ok(operand.with_dims(&permutation.iter().map(|&axis| operand.dims()[axis]).collect::<Dims>()))
}

pub(super) fn reverse(axes: &[usize], site: &Site<'_>) -> Result<Shape> {
    let [operand] = site.tensors()?;
    check_axes("dims", axes.iter().copied(), operand.rank()).map(|_| operand.clone())
}

pub(super) fn slice(ranges: &[SliceRange], site: &Site<'_>) -> Result<Shape> {
    let [operand] = site.tensors()?;
    check_one_per_axis("ranges", ranges.len(), operand)?;
    let mut dims = Dims::new();
    for (axis, (&SliceRange { start, limit, stride }, &size)) in
        ranges.iter().zip(operand.dims()).enumerate()
    {
        ensure!(
            start <= limit && limit <= size,
            "the range {start}:{limit} does not fit axis {axis} of {operand}"
        );
        ensure!(
            (1..=MAX_TENSOR_BYTES).contains(&stride),
            "axis {axis} cannot have a stride of {stride}"
        );
        dims.push((limit - start).div_ceil(stride));
    }
    Ok(operand.with_dims(&dims))
}

/// The size of each axis after padding, which may be negative, or `None` where it is unknown.
///
/// Padding is held to the limit on tensors even where negative edges cut it off again, so that
/// kernels can compute with positions in it.
pub(super) fn padded_sizes(operand: &Shape, padding: &[Padding]) -> Result<Vec<Option<i64>>> {
    let (mut extents, mut sizes) = (Dims::new(), Vec::new());
    for (&Padding { low, high, interior }, &size) in padding.iter().zip(operand.dims()) {
        let known = if size == DYNAMIC { 0 } else { size as i128 };
        let spread = known + (known - 1).max(0) * interior as i128;
        let extent =
            (spread + i128::from(low).abs() + i128::from(high).abs()).max(interior as i128);
        if extent > MAX_TENSOR_BYTES as i128 {
            return Err(too_much_padding(operand));
        }
        extents.push((spread as i64 + low.max(0) + high.max(0)) as usize);
        sizes.push((size != DYNAMIC).then_some(spread as i64 + low + high));
    }
    check_shape(&operand.with_dims(&extents)).map_err(|_| too_much_padding(operand))?;
    Ok(sizes)
}

fn too_much_padding(operand: &Shape) -> Diagnostic {
    Diagnostic::too_large(format!("with its padding, {operand} is past the limit of 2^48 bytes"))
}

pub(super) fn pad(padding: &[Padding], site: &Site<'_>) -> Result<Shape> {
    let [operand, value] = site.tensors()?;
    check_scalar_of("the padding value", value, operand)?;
    check_one_per_axis("paddings", padding.len(), operand)?;
    let mut dims = Dims::new();
    for (axis, size) in padded_sizes(operand, padding)?.into_iter().enumerate() {
        dims.push(match size {
            Some(size @ ..0) => bail!("padding gives axis {axis} of {operand} a size of {size}"),
            Some(size) => size as usize,
            None => DYNAMIC,
        });
    }
    Ok(operand.with_dims(&dims))
}

pub(super) fn concatenate(axis: usize, site: &Site<'_>) -> Result<Shape> {
    let inputs = site.all_tensors()?;
    let first = inputs[0];
    check_axes("the axis", [axis], first.rank())?;
    let (mut dims, mut total) = (Dims::from_slice(first.dims()), 0_usize);
    for input in inputs {
        check_same_element(first, input)?;
        dims[axis] = DYNAMIC;
        let Some(refined) = refine_dims(&dims, input.dims()) else {
            bail!("{first} and {input} may differ only in axis {axis}");
        };
        dims = refined;
        total = match dims[axis] {
            size if size == DYNAMIC || total == DYNAMIC => DYNAMIC,
            size => (total + size).min(MAX_TENSOR_BYTES + 1),
        };
    }
    dims[axis] = total;
    Ok(first.with_dims(&dims))
}
