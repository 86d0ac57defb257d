//! Stable sorts.

use ferrule_core::Result;
use ferrule_ir::Dims;
use ferrule_ir::op::Direction;

use super::{Arrays, Context, Regions, Scalars, finish};
use crate::array::{filled, for_each_index, position_of};
use crate::scalar::{Bits, compare};

pub fn sort(op: &Context<'_>, axis: usize, regions: &mut dyn Regions) -> Result<Arrays> {
    let (shape, mut results) = (&op.operands[0].shape, op.zeroed_results()?);
    let (len, stride) = (shape.dims()[axis], shape.strides()[axis]);
    let mut lines = Dims::from_slice(shape.dims());
    lines[axis] = len.min(1);
    for_each_index(&lines, op.cancel, |_, index| {
        let start = position_of(shape.dims(), index);
        let position = |i| start + i * stride;
        let order = sorted_order(len, |a, b| {
            let pairs = op.operands.iter().flat_map(|x| [x.get(position(a)), x.get(position(b))]);
            Ok(regions.apply(0, &pairs.collect::<Scalars>())?[0] != 0)
        })?;
        for (result, operand) in results.iter_mut().zip(&op.operands) {
            for (to, &from) in order.iter().enumerate() {
                result.set(position(to), operand.get(position(from)));
            }
        }
        Ok(())
    })?;
    Ok(finish(results))
}

/// Floats are in the total order, in which a NaN is beyond the infinity of its sign.
pub fn top_k(op: &Context<'_>, k: usize) -> Result<Arrays> {
    let (operand, mut results) = (op.operands[0], op.zeroed_results()?);
    let len = operand.dims()[operand.shape.rank() - 1];
    for row in 0..op.results[0].element_count() / k.max(1) {
        let value = |i| operand.get(row * len + i);
        let order = sorted_order(len, |a, b| {
            op.cancel.check()?;
            Ok(compare(Direction::Gt, true, operand.element(), value(a), value(b)))
        })?;
        for (rank, &from) in order[..k].iter().enumerate() {
            results[0].set(row * k + rank, value(from));
            results[1].set(row * k + rank, from as Bits);
        }
    }
    Ok(finish(results))
}

/// A merge sort of `0..len`. The standard library's cannot stop at an error, and may panic when
/// a program's comparator is not an order.
fn sorted_order(
    len: usize,
    mut precedes: impl FnMut(usize, usize) -> Result<bool>,
) -> Result<Vec<usize>> {
    let (mut order, mut merged) = (filled(len, 0)?, filled(len, 0)?);
    order.iter_mut().enumerate().for_each(|(i, slot)| *slot = i);
    let mut run = 1;
    while run < len {
        for (pair, merged) in order.chunks(2 * run).zip(merged.chunks_mut(2 * run)) {
            let (mut left, mut right) = pair.split_at(run.min(pair.len()));
            for slot in merged {
                let from_right =
                    left.is_empty() || !right.is_empty() && precedes(right[0], left[0])?;
                let side = if from_right { &mut right } else { &mut left };
                (*slot, *side) = (side[0], &side[1..]);
            }
        }
        std::mem::swap(&mut order, &mut merged);
        run *= 2;
    }
    Ok(order)
}
