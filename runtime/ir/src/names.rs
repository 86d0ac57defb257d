//! The names that ops have in the text, and the functions that they name.

use crate::op::DynamicOp;
use crate::sharding::ShardingOp;
use crate::{FunctionId, OpKind};

impl OpKind {
    /// The name in the text, with a dialect only if it is Shardy.
    /// An op written as a custom call has its target's.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::Clamp => "clamp",
            Self::Fma => "fma",
            Self::Convert => "convert",
            Self::BitcastConvert => "bitcast_convert",
            Self::ReducePrecision { .. } => "reduce_precision",
            Self::Special(op) => op.name(),
            Self::Map => "map",
            Self::BroadcastInDim { .. } => "broadcast_in_dim",
            Self::Reshape => "reshape",
            Self::Transpose { .. } => "transpose",
            Self::Reverse { .. } => "reverse",
            Self::Slice(_) => "slice",
            Self::Pad(_) => "pad",
            Self::Concatenate { .. } => "concatenate",
            Self::DynamicSlice => "dynamic_slice",
            Self::DynamicUpdateSlice => "dynamic_update_slice",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::DotGeneral(_) => "dot_general",
            Self::Convolution(_) => "convolution",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow(_) => "reduce_window",
            Self::SelectAndScatter(_) => "select_and_scatter",
            Self::Sort { .. } => "sort",
            Self::TopK { .. } => "top_k",
            Self::Fft { .. } => "fft",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular_solve",
            Self::Linalg(routine) => routine.name(),
            Self::RngBitGenerator(_) => "rng_bit_generator",
            Self::Rng(_) => "rng",
            Self::BatchNorm { kind, .. } => kind.name(),
            Self::While => "while",
            Self::If => "if",
            Self::Case => "case",
            Self::Call(_) => "call",
            Self::Composite { .. } => "composite",
            Self::Tuple => "tuple",
            Self::GetTupleElement { .. } => "get_tuple_element",
            Self::OptimizationBarrier => "optimization_barrier",
            Self::AfterAll => "after_all",
            Self::Infeed => "infeed",
            Self::Outfeed => "outfeed",
            Self::Send(_) => "send",
            Self::Recv(_) => "recv",
            Self::CustomCall(_) => "custom_call",
            Self::ReplicaId => "replica_id",
            Self::PartitionId => "partition_id",
            Self::Collective(collective) => collective.kind.name(),
            Self::GetDimensionSize { .. } => "get_dimension_size",
            Self::Dynamic(op) => match **op {
                DynamicOp::BroadcastInDim { .. } => "dynamic_broadcast_in_dim",
                DynamicOp::Convolution(_) => "dynamic_conv",
                DynamicOp::Gather(_) => "dynamic_gather",
                DynamicOp::Iota { .. } => "dynamic_iota",
                DynamicOp::Pad => "dynamic_pad",
                DynamicOp::Reshape => "dynamic_reshape",
                DynamicOp::Slice => "real_dynamic_slice",
                DynamicOp::ReduceWindow { .. } => "dynamic_reduce_window",
                DynamicOp::RngBitGenerator(_) => "dynamic_rng_bit_generator",
                DynamicOp::TopK => "dynamic_top_k",
                DynamicOp::Assertion { .. } => "shape_assertion",
            },
            Self::Sharding(op) => match &**op {
                ShardingOp::Constraint(_) => "sdy.sharding_constraint",
                ShardingOp::Manual(_) => "sdy.manual_computation",
                ShardingOp::ToPiece => "SPMDFullToShardShape",
                ShardingOp::FromPieces(_) => "SPMDShardToFullShape",
                ShardingOp::OnPartition { op, .. } => op.name(),
            },
        }
    }

    /// The functions that the op may call.
    pub fn callees(&self) -> &[FunctionId] {
        match self {
            Self::Call(callee) | Self::Composite { decomposition: callee, .. } => {
                std::slice::from_ref(callee)
            }
            Self::CustomCall(call) => &call.called,
            Self::Sharding(op) => match &**op {
                ShardingOp::OnPartition { op, .. } => op.callees(),
                _ => &[],
            },
            Self::Dynamic(op) => match &**op {
                DynamicOp::ReduceWindow { reducer } => std::slice::from_ref(reducer),
                _ => &[],
            },
            _ => &[],
        }
    }

    /// The functions that the op may call, to change.
    pub fn callees_mut(&mut self) -> &mut [FunctionId] {
        match self {
            Self::Call(callee) | Self::Composite { decomposition: callee, .. } => {
                std::slice::from_mut(callee)
            }
            Self::CustomCall(call) => &mut call.called,
            Self::Sharding(op) => match &mut **op {
                ShardingOp::OnPartition { op, .. } => op.callees_mut(),
                _ => &mut [],
            },
            Self::Dynamic(op) => match &mut **op {
                DynamicOp::ReduceWindow { reducer } => std::slice::from_mut(reducer),
                _ => &mut [],
            },
            _ => &mut [],
        }
    }
}

impl From<DynamicOp> for OpKind {
    fn from(op: DynamicOp) -> Self {
        Self::Dynamic(Box::new(op))
    }
}
