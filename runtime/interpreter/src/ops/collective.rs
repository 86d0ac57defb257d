//! The ops that devices run together. Each member gathers all of its group's operands, and then
//! works out its own results as the specification describes them.

use ferrule_core::collective::{Exchange, Pattern};
use ferrule_core::host::Effects;
use ferrule_core::{Error, Result};
use ferrule_ir::op::{Collective, CollectiveKind};
use ferrule_ir::{Dims, Grid};

use super::{Arrays, Context, Regions};
use crate::array::{Array, filled};

pub fn collective(
    op: &Context<'_>,
    collective: &Collective,
    grid: Grid,
    effects: Option<&dyn Effects>,
    regions: &mut dyn Regions,
) -> Result<Arrays> {
    let (groups, rank) = (collective.ranks(grid), effects.map_or(0, Effects::rank));
    let zeros = |at: usize| Array::splat(op.results[at], 0);
    if collective.kind == CollectiveKind::Permute {
        let moved = |at| match grid {
            Grid::SINGLE if groups.is_empty() => Ok(zeros(at)),
            _ => Ok(exchange(Pattern::Permute, &groups, op.operands[at], grid, effects)?.remove(0)),
        };
        return (0..op.results.len()).map(moved).collect();
    }
    let Some(group) = groups.iter().find(|group| group.contains(&rank)) else {
        return Ok((0..op.results.len()).map(zeros).collect());
    };
    let own = group.iter().position(|&member| member == rank).expect("found just above");

    let result = |at: usize| {
        let (operand, groups) = (op.operands[at], std::slice::from_ref(group));
        let all = exchange(Pattern::AllGather, groups, operand, grid, effects)?;
        let root = match collective.kind.has_dynamic_root() {
            true => op.operands[op.results.len()].get(at) as i32,
            false => 0,
        };
        let mut combined = |index: &[usize]| {
            let mut elements = all.iter().map(|array| array.at(index));
            let first = elements.next().expect("a group is not empty");
            elements.try_fold(first, |total, next| Ok(regions.apply(0, &[total, next])?[0]))
        };
        Array::build(op.results[at], op.cancel, |_, index| {
            let mut from = Dims::from_slice(index);
            match collective.kind {
                CollectiveKind::AllReduce => combined(index),
                CollectiveKind::ReduceScatter { axis } => {
                    from[axis] += own * op.results[at].dims()[axis];
                    combined(&from)
                }
                CollectiveKind::AllGather { axis } => {
                    from[axis] %= operand.dims()[axis];
                    Ok(all[index[axis] / operand.dims()[axis]].at(&from))
                }
                CollectiveKind::AllToAll { split_axis, concat_axis, count } => {
                    let mut part = Dims::from_slice(operand.dims());
                    part[split_axis] /= count;
                    from[concat_axis] %= part[concat_axis];
                    from[split_axis] += own * part[split_axis];
                    Ok(all[index[concat_axis] / part[concat_axis]].at(&from))
                }
                CollectiveKind::Broadcast { .. } => {
                    Ok(all[(root.max(0) as usize).min(all.len() - 1)].at(index))
                }
                CollectiveKind::Reduce { .. } if own as i32 == root || all.len() == 1 => {
                    combined(index)
                }
                CollectiveKind::Reduce { .. } | CollectiveKind::Permute => Ok(0),
            }
        })
    };
    (0..op.results.len()).map(result).collect()
}

/// What a permute gives this device, or each member's operand.
fn exchange(
    pattern: Pattern,
    groups: &[Vec<usize>],
    operand: &Array,
    grid: Grid,
    effects: Option<&dyn Effects>,
) -> Result<Vec<Array>> {
    let shape = &operand.shape;
    if grid == Grid::SINGLE || shape.element_count() == 0 {
        return Ok(vec![operand.clone()]);
    }
    let effects = effects
        .ok_or_else(|| Error::failed_precondition("a program with collectives needs devices"))?;
    let exchange = Exchange::new(pattern, groups.to_vec(), vec![shape.clone()]);
    let (input, mut output) = (operand.copy()?, filled(exchange.result_bytes(0), 0_u8)?);
    // SAFETY: both are this call's own, and have the sizes that the exchange says.
    unsafe { effects.exchange(&exchange, &[input.bytes.as_ptr()], &[output.as_mut_ptr()])? };
    output.chunks(shape.byte_size()).map(|bytes| Array::from_bytes(shape, bytes)).collect()
}
