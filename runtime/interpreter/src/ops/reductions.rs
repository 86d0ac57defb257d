//! Ops that fold elements with a region, in row-major order.

use ferrule_core::Result;
use ferrule_ir::op::{BinaryOp, WindowAxis};
use ferrule_ir::{Dims, OpKind};

use super::movement::under_window;
use super::{Arrays, Context, Regions, Scalars, finish};
use crate::array::{Array, for_each_index, other_axes, pick, place, position_of, zero_index};
use crate::scalar::binary;

/// Folds a box of `extent` into each result element. `source` maps the element's index and an
/// offset in the box to a position in the inputs, or to nothing for padding, which is skipped.
fn fold(
    op: &Context<'_>,
    regions: &mut dyn Regions,
    extent: &[usize],
    mut source: impl FnMut(&[usize], &[usize]) -> Option<usize>,
) -> Result<Arrays> {
    let (inputs, initial) = op.operands.split_at(op.results.len());
    let element = op.results[0].element();
    // Sums and products may be taken in any order, so the reference is the one rounded only once.
    let unrounded = match regions.sole_op() {
        Some(&OpKind::Binary(combiner @ (BinaryOp::Add | BinaryOp::Multiply))) => Some(combiner),
        _ => None,
    };

    let mut results = op.zeroed_results()?;
    for_each_index(op.results[0].dims(), op.cancel, |position, index| {
        if let Some(combiner) = unrounded.filter(|_| element.real_part().is_float()) {
            let mut total = initial[0].number(0);
            for_each_index(extent, op.cancel, |_, offset| {
                let Some(from) = source(index, offset) else { return Ok(()) };
                total = binary(combiner, element, total, inputs[0].number(from));
                Ok(())
            })?;
            results[0].set(position, total.encode(element));
            return Ok(());
        }
        let mut totals: Scalars = initial.iter().map(|value| value.get(0)).collect();
        for_each_index(extent, op.cancel, |_, offset| {
            let Some(from) = source(index, offset) else { return Ok(()) };
            totals.extend(inputs.iter().map(|input| input.get(from)));
            totals = regions.apply(0, &totals)?;
            Ok(())
        })?;
        results.iter_mut().zip(totals).for_each(|(result, total)| result.set(position, total));
        Ok(())
    })?;
    Ok(finish(results))
}

pub fn reduce(op: &Context<'_>, axes: &[usize], regions: &mut dyn Regions) -> Result<Arrays> {
    let dims = op.operands[0].dims();
    let kept = other_axes(dims.len(), &[axes]);
    let reduced = other_axes(dims.len(), &[&kept]);
    let mut from = zero_index(dims.len());
    fold(op, regions, &pick(dims, &reduced), |index, offset| {
        place(&mut from, &kept, index);
        place(&mut from, &reduced, offset);
        Some(position_of(dims, &from))
    })
}

pub fn reduce_window(
    op: &Context<'_>,
    window: &[WindowAxis],
    regions: &mut dyn Regions,
) -> Result<Arrays> {
    let input = op.operands[0];
    fold(op, regions, &sizes(window), |index, offset| in_window(input, window, index, offset))
}

/// Padding is never selected.
pub fn select_and_scatter(
    op: &Context<'_>,
    window: &[WindowAxis],
    regions: &mut dyn Regions,
) -> Result<Arrays> {
    const SELECT: usize = 0;
    const SCATTER: usize = 1;
    let (operand, source, initial) = (op.operands[0], op.operands[1], op.operands[2]);
    let mut result = Array::splat(op.results[0], initial.get(0)).copy()?;
    let extent = sizes(window);
    for_each_index(source.dims(), op.cancel, |position, index| {
        let mut selected = None;
        for_each_index(&extent, op.cancel, |_, offset| {
            let Some(next) = in_window(operand, window, index, offset) else { return Ok(()) };
            let stays = match selected {
                Some(at) => regions.apply(SELECT, &[operand.get(at), operand.get(next)])?[0] != 0,
                None => false,
            };
            selected = if stays { selected } else { Some(next) };
            Ok(())
        })?;
        if let Some(at) = selected {
            result.set(at, regions.apply(SCATTER, &[result.get(at), source.get(position)])?[0]);
        }
        Ok(())
    })?;
    Ok(finish(vec![result]))
}

fn sizes(window: &[WindowAxis]) -> Dims {
    window.iter().map(|axis| axis.size).collect()
}

/// The position of the element at `offset` in the window at `index`, or nothing for padding.
fn in_window(
    input: &Array,
    window: &[WindowAxis],
    index: &[usize],
    offset: &[usize],
) -> Option<usize> {
    input.dims().iter().enumerate().try_fold(0, |position, (n, &size)| {
        Some(position * size + under_window(&window[n], index[n], offset[n], size)?)
    })
}
