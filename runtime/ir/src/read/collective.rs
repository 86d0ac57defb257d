//! Collectives: as ops, and as the custom calls with which JAX starts them asynchronously.

use super::attribute::{Attribute, Attributes};
use super::cursor::Cursor;
use super::rewrite::{is_promotable, only_callee};
use super::{Reader, Statement};
use crate::diagnostic::{Result, bail, ensure};
use crate::op::{BinaryOp, Collective, CollectiveKind, GroupMode};
use crate::{Builder, OpKind, Region, Shape, Type, Values};

/// Reads the attributes that say what a collective does within a group.
pub(super) type ReadKind = fn(&Attributes<'_>) -> Result<CollectiveKind>;

/// How to read the collective with this name in StableHLO.
pub(super) fn named(name: &str) -> Option<ReadKind> {
    use CollectiveKind::*;
    Some(match name {
        "all_reduce" => |_| Ok(AllReduce),
        "reduce_scatter" => |it| Ok(ReduceScatter { axis: it.size("scatter_dimension")? }),
        "all_gather" => {
            |it| Ok(AllGather { axis: it.size("all_gather_dim|all_gather_dimension")? })
        }
        "all_to_all" => |it| {
            Ok(AllToAll {
                split_axis: it.size("split_dimension")?,
                concat_axis: it.size("concat_dimension")?,
                count: it.size("split_count")?,
            })
        },
        "collective_permute" => |_| Ok(Permute),
        "collective_broadcast" => |it| Ok(Broadcast { dynamic_root: it.flag("has_dynamic_root")? }),
        "collective_reduce" => |it| Ok(Reduce { dynamic_root: it.flag("has_dynamic_root")? }),
        _ => return None,
    })
}

pub(super) fn op(read: ReadKind, op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    Ok(push(collective(read, &op.attributes)?, op, builder))
}

/// The old op that is an `all_reduce` by addition.
pub(super) fn cross_replica_sum(mut op: Statement<'_>, builder: &mut Builder) -> Result<Values> {
    op.regions = vec![combiner(OpKind::Binary(BinaryOp::Add), &op, builder)?];
    self::op(|_| Ok(CollectiveKind::AllReduce), op, builder)
}

/// How to read the collective that a custom call's target starts or ends, if it is one.
pub(super) fn asynchronous(target: &str, stage: &str) -> Option<ReadKind> {
    named(&target.strip_suffix(stage)?.replace('-', "_"))
}

/// An asynchronous collective runs where it starts, and its end passes the result on.
pub(super) fn start(
    read: ReadKind,
    mut op: Statement<'_>,
    builder: &mut Builder,
) -> Result<Values> {
    let json = op.attributes.fields("mhlo.frontend_attributes")?.text("async_collective_config")?;
    // It holds only numbers, booleans and lists, so it differs from a dictionary in one character.
    let (text, mut config) = (json.replace(':', "="), Attributes::default());
    Reader { cursor: Cursor::new(&text), ..Reader::default() }
        .dictionary(&mut config)
        .or_else(|error| bail!("`async_collective_config` cannot be read: {}", error.message))?;
    let collective = collective(read, &config)?;
    if collective.kind.reduces() {
        op.regions = vec![combiner(OpKind::Call(only_callee(&op)?), &op, builder)?];
    }
    Ok(push(collective, op, builder))
}

fn combiner(kind: OpKind, op: &Statement<'_>, builder: &mut Builder) -> Result<Region> {
    let scalar = Type::from(Shape::scalar(op.result_shape()?.element()));
    Ok(builder.region_of(kind, &[scalar.clone(), scalar.clone()], &[scalar]))
}

/// Adds a collective, after widening the operands of one that reduces in a wider type.
fn push(collective: Collective, mut op: Statement<'_>, builder: &mut Builder) -> Values {
    for (operand, result) in op.operands.iter_mut().zip(&op.result_types) {
        if let (Type::Tensor(from), Type::Tensor(to)) = (builder.type_of(*operand), result)
            && collective.kind.reduces()
            && is_promotable(from.element(), to.element())
        {
            *operand = builder.convert(*operand, to.element());
        }
    }
    builder.push(collective.into(), &op.operands, op.regions, op.result_types)
}

fn collective(read: ReadKind, attributes: &Attributes<'_>) -> Result<Collective> {
    let kind = read(attributes)?;
    let channel = match attributes.has("channel_handle") {
        true => attributes.fields("channel_handle")?.integer_or("handle", 0)?,
        false => attributes.integer_or("channel_id", 0)?,
    };
    let uses_global_ids = kind.takes_global_ids() && attributes.flag("use_global_device_ids")?;
    let mode = match (channel > 0, uses_global_ids) {
        (false, false) => GroupMode::Replicas,
        (false, true) => bail!("`use_global_device_ids` needs a channel with a positive id"),
        (true, true) => GroupMode::Flattened,
        (true, false) if kind.takes_global_ids() => GroupMode::ReplicasAndPartitions,
        (true, false) => GroupMode::Partitions,
    };
    let name = match kind {
        CollectiveKind::Permute => "source_target_pairs|permutation",
        _ => "replica_groups",
    };
    // Groups of different sizes are padded with -1.
    let ids = |row: Vec<i64>| row.into_iter().filter(|&id| id != -1).map(usize::try_from).collect();
    let groups =
        table(attributes, name)?.into_iter().map(ids).collect::<std::result::Result<_, _>>();
    let groups = groups.map_err(|_| attributes.wrong(name, "free of negative numbers but -1"))?;
    Ok(Collective { kind, mode, groups })
}

/// The rows of a constant of two axes, or of a list of lists.
fn table(attributes: &Attributes<'_>, name: &str) -> Result<Vec<Vec<i64>>> {
    let wrong = || attributes.wrong(name, "a table of integers");
    match attributes.find(name) {
        Some(Attribute::Dense(literal)) => match *literal.shape().dims() {
            _ if literal.shape().element_count() == 0 => Ok(Vec::new()),
            [rows, columns] if literal.shape().element().is_integer() => {
                // This also keeps a short text from standing for a huge table.
                ensure!(
                    !literal.is_splat() || rows * columns <= 2,
                    "{} appears twice in the groups",
                    literal.integer_at(0)
                );
                let entry = |position| literal.integer_at(position) as i64;
                let row = |row: usize| (row * columns..(row + 1) * columns).map(entry).collect();
                Ok((0..rows).map(row).collect())
            }
            _ => Err(wrong()),
        },
        Some(Attribute::List(rows)) => {
            let entry = |item: &Attribute<'_>| match *item {
                Attribute::Integer(id) => Ok(id),
                _ => Err(wrong()),
            };
            let row = |row: &Attribute<'_>| match row {
                Attribute::List(items) => items.iter().map(entry).collect(),
                _ => Err(wrong()),
            };
            rows.iter().map(row).collect()
        }
        _ => Err(wrong()),
    }
}
