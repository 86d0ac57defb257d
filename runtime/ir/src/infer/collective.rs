//! The ops that groups of devices run together.

use super::{Site, check_axes, sizes_agree};
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{Collective, CollectiveKind};
use crate::{DYNAMIC, Dims, ElementType, Grid, Shape, Types};

/// Without a grid, a size that depends on it is left to the stated type.
pub(crate) fn infer(op: &Collective, grid: Option<Grid>, site: &Site<'_>) -> Result<Types> {
    op.check_groups(grid)?;
    let mut operands = site.all_tensors()?;
    if op.kind.has_dynamic_root() {
        let roots = operands.pop().expect("there is at least one operand");
        let expected = Shape::new(ElementType::S32, &[operands.len()]);
        ensure!(!operands.is_empty(), "there must be an operand before the roots");
        ensure!(*roots == expected, "the roots must be {expected}, not {roots}");
    }
    let group_size = op.group_size(grid).unwrap_or(DYNAMIC);
    let result = |operand: &Shape| {
        if op.kind.reduces() {
            site.check_combiner(0, &[operand])?;
        }
        let mut dims = Dims::from_slice(operand.dims());
        match op.kind {
            CollectiveKind::ReduceScatter { axis } => split(&mut dims, axis, group_size)?,
            CollectiveKind::AllGather { axis } => join(&mut dims, axis, group_size)?,
            CollectiveKind::AllToAll { split_axis, concat_axis, count } => {
                ensure!(
                    count > 0 && sizes_agree(count, group_size),
                    "`split_count` is {count}, but must be the number of devices in a group"
                );
                split(&mut dims, split_axis, count)?;
                join(&mut dims, concat_axis, count)?;
            }
            _ => {}
        }
        Ok(operand.with_dims(&dims).into())
    };
    operands.into_iter().map(result).collect()
}

fn split(dims: &mut Dims, axis: usize, parts: usize) -> Result<()> {
    check_axes("the axis to split", [axis], dims.len())?;
    dims[axis] = match (dims[axis], parts) {
        (DYNAMIC, _) | (_, DYNAMIC) => DYNAMIC,
        (size, _) if size.is_multiple_of(parts) => size / parts,
        (size, _) => {
            bail!("axis {axis} has size {size}, which {parts} devices cannot share evenly")
        }
    };
    Ok(())
}

fn join(dims: &mut Dims, axis: usize, parts: usize) -> Result<()> {
    check_axes("the axis to join", [axis], dims.len())?;
    dims[axis] = match (dims[axis], parts) {
        (DYNAMIC, _) | (_, DYNAMIC) => DYNAMIC,
        // Too large a size must not wrap, nor pass for an unknown one.
        (size, _) => size.saturating_mul(parts).min(DYNAMIC - 1),
    };
    Ok(())
}
