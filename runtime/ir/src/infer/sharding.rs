//! The ops that say how tensors are spread over partitions.

use super::{Site, infer};
use crate::diagnostic::{Result, bail, ensure};
use crate::sharding::{Manual, MeshAxis, Sharding, ShardingOp, piece_count};
use crate::{DYNAMIC, Dims, OpKind, Type, Types};

pub(super) fn infer_op(op: &ShardingOp, site: &Site<'_>) -> Result<Types> {
    match op {
        ShardingOp::Constraint(sharding) => {
            site.tensors::<1>()?;
            let types = site.operand_types();
            sharding.check(&types[0]).map(|()| types)
        }
        ShardingOp::Manual(manual) => manual_computation(manual, site),
        ShardingOp::ToPiece => {
            let ([whole], piece) = (site.tensors()?, site.stated_shape()?);
            Ok([piece.with_element(whole.element()).into()].into())
        }
        ShardingOp::FromPieces(sharding) => {
            let ([piece], whole) = (site.tensors()?, Type::from(site.stated_shape()?.clone()));
            let expected = piece_type(&whole, sharding, |along| along.len())?;
            ensure!(
                expected.as_tensor() == Some(piece),
                "the pieces must be {expected}, not {piece}"
            );
            Ok([whole].into())
        }
        ShardingOp::OnPartition { op, .. } => {
            ensure!(op.reaches_outside(), "{} cannot be given to one partition", op.name());
            infer(op, site)
        }
    }
}

impl OpKind {
    /// Whether this is a custom call or an exchange with the host.
    pub(crate) fn reaches_outside(&self) -> bool {
        use OpKind::*;
        matches!(self, CustomCall(_) | Send(_) | Recv(_) | Infeed | Outfeed)
    }
}

fn manual_computation(manual: &Manual, site: &Site<'_>) -> Result<Types> {
    let inner_types = |what: &str, types: &[Type], shardings: &[Sharding]| {
        let (count, given) = (types.len(), shardings.len());
        ensure!(count == given, "{count} {what} have {given} shardings");
        let inner_type = |(outer, sharding): (&Type, &Sharding)| {
            ensure!(
                sharding.is_replicated() || manual.mesh() == Some(&sharding.mesh),
                "all shardings must have one mesh"
            );
            for cut in &sharding.cuts {
                ensure!(
                    cut.along.is_sorted_by_key(|&axis| !manual.binds(axis)),
                    "manual axes must come before the others in a sharding"
                );
            }
            piece_type(outer, sharding, |along| along.partition_point(|&axis| manual.binds(axis)))
        };
        types.iter().zip(shardings).map(inner_type).collect::<Result<Types>>()
    };
    match manual.mesh() {
        Some(mesh) => mesh.check_axes(manual.axes.iter().copied())?,
        None => {
            ensure!(manual.axes.is_empty(), "there are manual axes, but no mesh");
        }
    }
    let results = site.stated_types();
    site.check_region(
        0,
        "body",
        &inner_types("operands", &site.operand_types(), &manual.operands)?,
        &inner_types("results", &results, &manual.results)?,
    )?;
    Ok(results)
}

/// The type of a piece of `whole`, when each axis is cut along the first `count` of its mesh axes.
fn piece_type(
    whole: &Type,
    sharding: &Sharding,
    count: impl Fn(&[MeshAxis]) -> usize,
) -> Result<Type> {
    sharding.check(whole)?;
    let Type::Tensor(shape) = whole else { return Ok(whole.clone()) };
    let mut dims = Dims::from_slice(shape.dims());
    for (axis, (size, cut)) in dims.iter_mut().zip(&sharding.cuts).enumerate() {
        match piece_count(&cut.along[..count(&cut.along)]) {
            _ if *size == DYNAMIC => {}
            pieces if size.is_multiple_of(pieces) => *size /= pieces,
            pieces => bail!("axis {axis} of {shape} does not split into {pieces} equal pieces"),
        }
    }
    Ok(shape.with_dims(&dims).into())
}
