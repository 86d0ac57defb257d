//! Ops that move elements to places known from the attributes.

use ferrule_core::Result;
use ferrule_ir::op::{Padding, SliceRange, WindowAxis};

use super::Context;
use crate::array::{Array, ArrayMut, for_each_index, place, position_of, zero_index};

/// Reads each element from the first operand, at the index that `source` fills in.
pub fn rearrange(op: &Context<'_>, source: impl Fn(&[usize], &mut [usize])) -> Result<Array> {
    let operand = op.operands[0];
    let mut from = zero_index(operand.shape.rank());
    op.build(|_, index| {
        source(index, &mut from);
        operand.at(&from)
    })
}

pub fn broadcast(op: &Context<'_>, axes: &[usize]) -> Result<Array> {
    let dims = op.operands[0].dims();
    rearrange(op, |index, from| {
        for axis in 0..dims.len() {
            from[axis] = if dims[axis] == 1 { 0 } else { index[axes[axis]] };
        }
    })
}

pub fn transpose(op: &Context<'_>, permutation: &[usize]) -> Result<Array> {
    rearrange(op, |index, from| place(from, permutation, index))
}

pub fn reverse(op: &Context<'_>, axes: &[usize]) -> Result<Array> {
    let dims = op.operands[0].dims();
    rearrange(op, |index, from| {
        from.copy_from_slice(index);
        axes.iter().for_each(|&axis| from[axis] = dims[axis] - 1 - index[axis]);
    })
}

pub fn slice(op: &Context<'_>, ranges: &[SliceRange]) -> Result<Array> {
    rearrange(op, |index, from| {
        for (axis, range) in ranges.iter().enumerate() {
            from[axis] = range.start + index[axis] * range.stride;
        }
    })
}

pub fn pad(op: &Context<'_>, padding: &[Padding]) -> Result<Array> {
    let (operand, filler) = (op.operands[0], op.operands[1].get(0));
    let mut from = zero_index(padding.len());
    op.build(|_, index| {
        for (axis, &Padding { low, interior, .. }) in padding.iter().enumerate() {
            match unpadded(index[axis], low, interior + 1, operand.dims()[axis]) {
                Some(source) => from[axis] = source,
                None => return filler,
            }
        }
        operand.at(&from)
    })
}

pub fn concatenate(op: &Context<'_>, axis: usize) -> Result<Array> {
    let (mut result, mut start) = (ArrayMut::zeros(op.results[0])?, 0);
    let mut to = zero_index(op.results[0].rank());
    for operand in &op.operands {
        for_each_index(operand.dims(), op.cancel, |position, index| {
            to.copy_from_slice(index);
            to[axis] += start;
            result.set(position_of(op.results[0].dims(), &to), operand.get(position));
            Ok(())
        })?;
        start += operand.dims()[axis];
    }
    Ok(result.finish())
}

/// Which of `size` elements, set `spacing` apart from `low` on, is at `place`.
fn unpadded(place: usize, low: i64, spacing: usize, size: usize) -> Option<usize> {
    let distance = usize::try_from(place as i128 - i128::from(low)).ok()?;
    (distance % spacing == 0 && distance / spacing < size).then_some(distance / spacing)
}

/// The element, of `size` on this axis, at `offset` in the window numbered `output`; or padding.
pub fn under_window(axis: &WindowAxis, output: usize, offset: usize, size: usize) -> Option<usize> {
    let place = output * axis.stride + offset * axis.window_dilation;
    unpadded(place, axis.pad_low, axis.base_dilation, size)
}
