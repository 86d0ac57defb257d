//! What each op's name means.

use super::decode::HOW_TO_EXPORT;
use super::{
    Statement, algorithm, collective, legacy, op_attributes as read, ragged, rewrite, scan, types,
};
use crate::diagnostic::{Result, bail};
use crate::infer::refine_results;
use crate::op::{
    BatchNormKind, BinaryOp, DynamicOp, FftKind, RngAlgorithm, RngDistribution, SpecialOp, UnaryOp,
};
use crate::{Builder, Diagnostic, OpKind, Values};

type Rewrite = fn(Statement<'_>, &mut Builder) -> Result<Values>;

#[derive(Clone)]
pub(super) enum Meaning {
    /// An op without attributes.
    Op(OpKind),
    /// An op whose attributes a function reads.
    Read(fn(&Statement<'_>, &Builder) -> Result<OpKind>),
    /// Any number of other ops.
    Rewrite(Rewrite),
    /// A binary op whose operands are broadcast first.
    Broadcasting(OpKind),
    BatchNorm(BatchNormKind),
    /// Gives its operand a sharding.
    Constraint,
    ManualComputation,
    Collective(collective::ReadKind),
    CustomCall,
    DotGeneral,
    Return,
}

impl Meaning {
    /// Adds the ops that a statement stands for, and gives its results.
    pub fn emit(self, statement: Statement<'_>, builder: &mut Builder) -> Result<Values> {
        let kind = match self {
            Self::Op(kind) => kind,
            Self::Read(read) => read(&statement, builder)?,
            Self::BatchNorm(kind) => read::batch_norm(kind, &statement)?,
            Self::Rewrite(rewrite) => {
                return checked(rewrite, statement, builder);
            }
            Self::Constraint => return checked(|op, _| Ok(op.operands), statement, builder),
            Self::ManualComputation => return checked(rewrite::computation, statement, builder),
            Self::Collective(read) => return collective::op(read, statement, builder),
            Self::CustomCall => return checked(rewrite::custom_call, statement, builder),
            Self::DotGeneral => return algorithm::dot_general(statement, builder),
            Self::Broadcasting(kind) => return legacy::broadcasting(kind, statement, builder),
            Self::Return => bail!("a return has no results"),
        };
        Ok(rewrite::push(kind, statement, builder))
    }
}

/// Runs a rewrite, and holds its results to the types that the text gives them.
pub(super) fn checked(
    rewrite: Rewrite,
    statement: Statement<'_>,
    builder: &mut Builder,
) -> Result<Values> {
    let stated = statement.result_types.clone();
    let results = rewrite(statement, builder)?;
    let types = results.iter().map(|&value| builder.type_of(value).clone()).collect();
    refine_results(types, &stated.iter().collect::<Vec<_>>())?;
    Ok(results)
}

pub(super) fn meaning(name: &str) -> Result<Meaning> {
    let known = match name.strip_prefix("stablehlo.") {
        Some(op) => stablehlo(op),
        None => other_dialect(name),
    };
    known.ok_or_else(|| refusal(name))
}

fn stablehlo(name: &str) -> Option<Meaning> {
    use Meaning::{Op, Read, Rewrite};
    if let Some(op) = BinaryOp::from_name(name) {
        return Some(Op(OpKind::Binary(op)));
    }
    if let Some(op) = UnaryOp::from_name(name) {
        return Some(Op(OpKind::Unary(op)));
    }
    if let Some(read) = collective::named(name) {
        return Some(Meaning::Collective(read));
    }
    Some(match name {
        "constant" => Read(read::constant),
        "iota" => {
            Read(|op, _| Ok(OpKind::Iota { axis: op.attributes.size("iota_dimension|dim")? }))
        }
        "compare" => Read(read::compare),
        "select" => Op(OpKind::Select),
        "clamp" => Op(OpKind::Clamp),
        "fma" => Op(OpKind::Fma),
        "convert" => Op(OpKind::Convert),
        "bitcast_convert" => Op(OpKind::BitcastConvert),
        "reduce_precision" => Read(read::reduce_precision),
        "map" => Op(OpKind::Map),

        "broadcast_in_dim" => Read(|op, _| {
            Ok(OpKind::BroadcastInDim { axes: op.attributes.sizes("broadcast_dimensions|dims")? })
        }),
        "reshape" => Op(OpKind::Reshape),
        "transpose" => Read(|op, _| {
            Ok(OpKind::Transpose { permutation: op.attributes.sizes("permutation|dims")? })
        }),
        "reverse" => {
            Read(|op, _| Ok(OpKind::Reverse { axes: op.attributes.sizes("dimensions|dims")? }))
        }
        "slice" => Read(read::slice),
        "pad" => Read(read::pad),
        "concatenate" => {
            Read(|op, _| Ok(OpKind::Concatenate { axis: op.attributes.size("dimension|dim")? }))
        }
        "dynamic_slice" => Read(read::dynamic_slice),
        "dynamic_update_slice" => Op(OpKind::DynamicUpdateSlice),
        "gather" => Read(|op, _| {
            let slice_sizes = op.attributes.sizes("slice_sizes")?;
            Ok(OpKind::Gather { axes: Box::new(read::gather_axes(op)?), slice_sizes })
        }),
        "scatter" => Read(read::scatter),

        "dot_general" => Meaning::DotGeneral,
        "convolution" => {
            Read(|op, builder| Ok(OpKind::Convolution(Box::new(read::convolution(op, builder)?))))
        }
        "reduce" => Read(|op, _| Ok(OpKind::Reduce { axes: op.attributes.sizes("dimensions")? })),
        "reduce_window" => {
            Read(|op, builder| read::pooling_window(op, builder).map(OpKind::ReduceWindow))
        }
        "select_and_scatter" => {
            Read(|op, builder| read::pooling_window(op, builder).map(OpKind::SelectAndScatter))
        }
        "sort" => Read(read::sort),
        "fft" => Read(|op, _| {
            let kind = op.attributes.choice("fft_type|type", FftKind::from_name)?;
            Ok(OpKind::Fft { kind, lengths: op.attributes.sizes("fft_length|length")? })
        }),
        "cholesky" => Read(|op, _| Ok(OpKind::Cholesky { lower: op.attributes.flag("lower")? })),
        "triangular_solve" => Read(read::triangular_solve),
        "rng_bit_generator" => Read(|op, _| {
            op.attributes
                .choice("rng_algorithm|algorithm", RngAlgorithm::from_name)
                .map(OpKind::RngBitGenerator)
        }),
        "rng" => Read(|op, _| {
            op.attributes
                .choice("rng_distribution|distribution", RngDistribution::from_name)
                .map(OpKind::Rng)
        }),

        "while" => Op(OpKind::While),
        "if" => Op(OpKind::If),
        "case" => Op(OpKind::Case),
        "return" => Meaning::Return,
        "composite" => Rewrite(rewrite::composite),
        "tuple" => Op(OpKind::Tuple),
        "get_tuple_element" => {
            Read(|op, _| Ok(OpKind::GetTupleElement { index: op.attributes.size("index")? }))
        }
        "optimization_barrier" => Op(OpKind::OptimizationBarrier),

        "after_all" | "create_token" => Op(OpKind::AfterAll),
        "infeed" => Op(OpKind::Infeed),
        "outfeed" => Op(OpKind::Outfeed),
        "send" => Read(|op, _| read::channel(op).map(OpKind::Send)),
        "recv" => Read(|op, _| read::channel(op).map(OpKind::Recv)),
        "custom_call" => Meaning::CustomCall,
        "replica_id" => Op(OpKind::ReplicaId),
        "partition_id" => Op(OpKind::PartitionId),
        "cross-replica-sum" => Rewrite(collective::cross_replica_sum),
        "async_start" => Rewrite(rewrite::computation),
        "async_done" => Rewrite(|op, _| Ok(op.operands)),

        "get_dimension_size" => Read(|op, _| {
            Ok(OpKind::GetDimensionSize { axis: op.attributes.size("dimension|dim")? })
        }),
        "dynamic_broadcast_in_dim" => Read(|op, _| {
            Ok(DynamicOp::BroadcastInDim {
                axes: op.attributes.sizes("broadcast_dimensions|dims")?,
            }
            .into())
        }),
        "dynamic_conv" => {
            Read(|op, builder| Ok(DynamicOp::Convolution(read::convolution(op, builder)?).into()))
        }
        "dynamic_gather" => Read(|op, _| Ok(DynamicOp::Gather(read::gather_axes(op)?).into())),
        "dynamic_iota" => Read(|op, _| {
            Ok(DynamicOp::Iota { axis: op.attributes.size("iota_dimension|dim")? }.into())
        }),
        "dynamic_pad" => Op(DynamicOp::Pad.into()),
        "dynamic_reshape" => Op(DynamicOp::Reshape.into()),
        "real_dynamic_slice" => Op(DynamicOp::Slice.into()),

        "broadcast" => Read(legacy::broadcast),
        "dot" => Read(legacy::dot),
        "einsum" | "unary_einsum" => Rewrite(legacy::einsum),
        "torch_index_select" => Read(legacy::torch_index_select),
        _ => Meaning::BatchNorm(BatchNormKind::from_name(name)?),
    })
}

fn other_dialect(name: &str) -> Option<Meaning> {
    use Meaning::{Broadcasting, Op, Read, Rewrite};
    Some(match name {
        "return" | "func.return" | "sdy.return" => Meaning::Return,
        "call" | "func.call" => Read(|op, _| op.attributes.symbol("callee").map(OpKind::Call)),
        "arith.constant" | "chlo.constant" | "sdy.constant" => Read(read::constant),

        "chlo.constant_like" => Rewrite(legacy::constant_like),
        "chlo.ragged_dot" => Rewrite(ragged::ragged_dot),
        "chlo.scan" => Rewrite(scan::scan),
        "chlo.tan" => Op(OpKind::Unary(UnaryOp::Tan)),
        "chlo.top_k" => Read(|op, _| Ok(OpKind::TopK { k: op.attributes.size("k")? })),
        "chlo.broadcast_select" => Broadcasting(OpKind::Select),
        "chlo.broadcast_compare" => {
            Rewrite(|op, builder| legacy::broadcasting(read::compare(&op, builder)?, op, builder))
        }

        "builtin.unrealized_conversion_cast"
        | "unrealized_conversion_cast"
        | "sdy.propagation_barrier"
        | "sdy.func_data_flow_edge" => Rewrite(|op, _| Ok(op.operands)),
        "sdy.sharding_group" => Rewrite(|_, _| Ok(Values::new())),
        "sdy.named_computation" => Rewrite(rewrite::computation),
        "sdy.manual_computation" => Meaning::ManualComputation,
        // Shardy's collectives take and give whole tensors, and change only their shardings.
        "sdy.sharding_constraint"
        | "sdy.reshard"
        | "sdy.data_flow_edge"
        | "sdy.all_gather"
        | "sdy.all_reduce"
        | "sdy.all_slice"
        | "sdy.all_to_all"
        | "sdy.collective_permute"
        | "sdy.reduce_scatter"
        | "sdy.replicated_to_unreduced"
        | "sdy.sharded_to_unreduced" => Meaning::Constraint,

        _ => match name.strip_prefix("chlo.broadcast_") {
            Some(op) => Broadcasting(
                BinaryOp::from_name(op)
                    .map(OpKind::Binary)
                    .or(SpecialOp::from_name(op).map(OpKind::Special))?,
            ),
            None => Op(OpKind::Special(SpecialOp::from_name(name.strip_prefix("chlo.")?)?)),
        },
    })
}

fn refusal(name: &str) -> Diagnostic {
    let reason = match name {
        "stablehlo.uniform_quantize" | "stablehlo.uniform_dequantize" => {
            return types::quantized(name);
        }
        "stablehlo.set_dimension_size" => "sizes that depend on data are not supported",
        _ if name.starts_with("mhlo.") => {
            return Diagnostic::unsupported(format!(
                "`{name}` is MHLO, not StableHLO; {HOW_TO_EXPORT}"
            ));
        }
        _ if name.starts_with("stablehlo.") || !name.contains('.') => {
            return Diagnostic::invalid(format!("unknown op `{name}`"));
        }
        _ => "this op is not part of StableHLO",
    };
    Diagnostic::unsupported(format!("{name}: {reason}"))
}
