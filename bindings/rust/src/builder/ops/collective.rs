//! Ops that several devices run together. Each also takes a tuple of arrays, and then gives one.

use ferrule_ir::op::{BinaryOp, Collective, CollectiveKind, GroupMode};
use ferrule_ir::{OpKind, Type, Values};

use crate::builder::emitter::ensure;
use crate::builder::{Value, XlaBuilder, XlaComputation, XlaOp};
use crate::{Result, Shape};

/// The devices that a collective joins. The default is one group of all replicas.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    /// The ids in each group, or a permute's pairs of source and target.
    pub ids: Vec<Vec<usize>>,
    /// Whether the op has a channel, and so reaches across partitions.
    pub has_channel: bool,
    /// Whether the ids count devices, as `replica * partitions + partition`. It needs a channel.
    pub use_global_device_ids: bool,
}

/// The number of the replica that runs this, as a `u32`.
#[track_caller]
pub fn replica_id(builder: &XlaBuilder) -> Result<XlaOp> {
    builder.emit("replica_id", |e| e.op(OpKind::ReplicaId, &[]))
}

/// The number of the partition that runs this, as a `u32`.
#[track_caller]
pub fn partition_id(builder: &XlaBuilder) -> Result<XlaOp> {
    builder.emit("partition_id", |e| e.op(OpKind::PartitionId, &[]))
}

/// The group's operands, combined.
#[track_caller]
pub fn all_reduce(operand: &XlaOp, combiner: &XlaComputation, groups: &Groups) -> Result<XlaOp> {
    collective(CollectiveKind::AllReduce, operand, Some(combiner), 1, groups)
}

/// The sum of the group's operands.
#[track_caller]
pub fn cross_replica_sum(operand: &XlaOp, groups: &Groups) -> Result<XlaOp> {
    collective(CollectiveKind::AllReduce, operand, None, 1, groups)
}

/// The group's operands, of which there are `shard_count`, joined along an axis.
#[track_caller]
pub fn all_gather(
    operand: &XlaOp,
    dimension: usize,
    shard_count: usize,
    groups: &Groups,
) -> Result<XlaOp> {
    collective(CollectiveKind::AllGather { axis: dimension }, operand, None, shard_count, groups)
}

/// This device's part, along an axis, of the group's operands combined.
#[track_caller]
pub fn reduce_scatter(
    operand: &XlaOp,
    combiner: &XlaComputation,
    dimension: usize,
    shard_count: usize,
    groups: &Groups,
) -> Result<XlaOp> {
    let kind = CollectiveKind::ReduceScatter { axis: dimension };
    collective(kind, operand, Some(combiner), shard_count, groups)
}

/// Splits along one axis, sends a part to each device, and joins what comes along another.
#[track_caller]
pub fn all_to_all(
    operand: &XlaOp,
    split_axis: usize,
    concat_axis: usize,
    count: usize,
    groups: &Groups,
) -> Result<XlaOp> {
    let kind = CollectiveKind::AllToAll { split_axis, concat_axis, count };
    collective(kind, operand, None, count, groups)
}

/// The operand of the device that has this one as its target, or else zeros.
#[track_caller]
pub fn collective_permute(operand: &XlaOp, source_target_pairs: &Groups) -> Result<XlaOp> {
    collective(CollectiveKind::Permute, operand, None, 1, source_target_pairs)
}

/// The operand of the group's first device.
#[track_caller]
pub fn collective_broadcast(operand: &XlaOp, groups: &Groups) -> Result<XlaOp> {
    collective(CollectiveKind::Broadcast { dynamic_root: false }, operand, None, 1, groups)
}

/// On the group's first device, the group's operands combined.
#[track_caller]
pub fn collective_reduce(
    operand: &XlaOp,
    combiner: &XlaComputation,
    groups: &Groups,
) -> Result<XlaOp> {
    collective(CollectiveKind::Reduce { dynamic_root: false }, operand, Some(combiner), 1, groups)
}

/// An op that reduces and has no combiner adds.
#[track_caller]
fn collective(
    kind: CollectiveKind,
    operand: &XlaOp,
    combiner: Option<&XlaComputation>,
    shards: usize,
    groups: &Groups,
) -> Result<XlaOp> {
    operand.builder.emit_value(kind.name(), |e| {
        ensure!(shards > 0, "there must be at least one shard");
        let mode = match (groups.has_channel, groups.use_global_device_ids) {
            (false, global) => {
                ensure!(!global, "use_global_device_ids needs a channel");
                GroupMode::Replicas
            }
            (true, true) => GroupMode::Flattened,
            (true, false) if kind.takes_global_ids() => GroupMode::ReplicasAndPartitions,
            (true, false) => GroupMode::Partitions,
        };
        let mut leaves = Values::new();
        for &leaf in &operand.value.leaves {
            ensure!(*e.type_of(leaf) != Type::Token, "a token cannot be an operand");
            let (shape, mut regions) = (e.shape(leaf), Vec::new());
            if let Some(combiner) = combiner {
                regions.push(e.region_of(combiner)?);
            } else if kind.reduces() {
                let pair = [(); 2].map(|()| Shape::scalar(shape.element()).into());
                regions.push(e.region(&pair, |e, pair| e.op(OpKind::Binary(BinaryOp::Add), pair))?);
            }
            // The size of a group is not known yet, so the count of shards stands in for it.
            let (mut dims, mut stated) = (shape.dims().to_vec(), Vec::new());
            if let CollectiveKind::AllGather { axis } | CollectiveKind::ReduceScatter { axis } =
                kind
                && let Some(size) = dims.get_mut(axis)
            {
                let is_even = !kind.reduces() || size.is_multiple_of(shards);
                ensure!(is_even, "axis {axis} of {shape} does not split into {shards} shards");
                *size = if kind.reduces() { *size / shards } else { size.saturating_mul(shards) };
                stated.push(shape.with_dims(&dims).into());
            }
            let op = Collective { kind, mode, groups: groups.ids.clone() };
            leaves.extend(e.add(op.into(), &[leaf], regions, &stated)?);
        }
        let shape = with_leaves(operand.shape(), &mut leaves.iter().map(|&leaf| e.type_of(leaf)));
        Ok(Value { shape, leaves })
    })
}

/// The same tuples around other leaves.
fn with_leaves(shape: &Type, leaves: &mut dyn Iterator<Item = &Type>) -> Type {
    match shape {
        Type::Tuple(members) => {
            Type::Tuple(members.iter().map(|member| with_leaves(member, leaves)).collect())
        }
        _ => leaves.next().expect("there is a result for each leaf").clone(),
    }
}
