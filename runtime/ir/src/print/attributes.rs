//! Prints each op's attributes in the generic syntax.

use std::fmt::Display;

use super::literal::float;
use super::{Quoted, sharding};
use crate::diagnostic::Commas;
use crate::op::{
    Channel, Collective, CollectiveKind, Convolution, DotAxes, DynamicOp, GroupMode, IndexingAxes,
    RngAlgorithm, WindowAxis,
};
use crate::sharding::ShardingOp;
use crate::{ElementType, Function, FunctionId, IdMap, Op, OpKind, Shape};

/// `name = value, ...`
#[derive(Default)]
struct Entries(String);

impl Entries {
    fn add(mut self, name: &str, value: impl Display) -> Self {
        self.0 += &format!("{}{name} = {value}", if self.0.is_empty() { "" } else { ", " });
        self
    }

    fn integer(self, name: &str, value: usize) -> Self {
        self.add(name, format_args!("{value} : i64"))
    }

    fn array<T: Display>(self, name: &str, values: impl IntoIterator<Item = T>) -> Self {
        self.typed_array(name, "i64", values.into_iter().map(|value| value.to_string()).collect())
    }

    fn typed_array(self, name: &str, element: &str, values: Vec<String>) -> Self {
        let colon = if values.is_empty() { "" } else { ": " };
        self.add(name, format_args!("array<{element}{colon}{}>", values.join(", ")))
    }

    fn choice(self, name: &str, enumeration: &str, member: &str) -> Self {
        self.add(name, format_args!("#stablehlo<{enumeration} {member}>"))
    }

    /// A field of a structure, which is left out when it is empty.
    fn axes(self, name: &str, axes: &[usize]) -> Self {
        if axes.is_empty() { self } else { self.add(name, format_args!("{axes:?}")) }
    }

    fn structure(self, name: &str, kind: &str, fields: Self) -> Self {
        self.add(name, format_args!("#stablehlo.{kind}<{}>", fields.0))
    }

    fn indexing(self, name: &str, kind: &str, names: [&str; 5], axes: &IndexingAxes) -> Self {
        let lists = [
            &axes.window,
            &axes.collapsed,
            &axes.operand_batching,
            &axes.indices_batching,
            &axes.indexed,
        ];
        let fields = names
            .iter()
            .zip(lists)
            .fold(Self::default(), |fields, (name, list)| fields.axes(name, list));
        self.structure(name, kind, fields.add("index_vector_dim", axes.index_vector))
    }

    fn gather(self, axes: &IndexingAxes) -> Self {
        self.indexing("dimension_numbers", "gather", IndexingAxes::GATHER_NAMES, axes)
    }

    fn dot(self, axes: &DotAxes) -> Self {
        let fields = Self::default()
            .axes("lhs_batching_dimensions", &axes.lhs_batching)
            .axes("rhs_batching_dimensions", &axes.rhs_batching)
            .axes("lhs_contracting_dimensions", &axes.lhs_contracting)
            .axes("rhs_contracting_dimensions", &axes.rhs_contracting);
        self.structure("dot_dimension_numbers", "dot", fields)
    }

    /// A number for each axis of a window, which is left out when all are 1.
    fn steps(self, name: &str, window: &[WindowAxis], step: fn(&WindowAxis) -> usize) -> Self {
        if window.iter().all(|axis| step(axis) == 1) {
            self
        } else {
            self.array(name, window.iter().map(step))
        }
    }

    fn window(self, window: &[WindowAxis], dilations: [&str; 2]) -> Self {
        let mut entries = self
            .steps("window_strides", window, |axis| axis.stride)
            .steps(dilations[0], window, |axis| axis.base_dilation)
            .steps(dilations[1], window, |axis| axis.window_dilation);
        let padding: Vec<_> = window.iter().map(|axis| [axis.pad_low, axis.pad_high]).collect();
        if padding.iter().any(|edges| *edges != [0, 0]) {
            entries = entries.add(
                "padding",
                format_args!("dense<{padding:?}> : tensor<{}x2xi64>", window.len()),
            );
        }
        if window.iter().any(|axis| axis.reversed) {
            let reversed = window.iter().map(|axis| axis.reversed.to_string());
            entries = entries.typed_array("window_reversal", "i1", reversed.collect());
        }
        entries
    }

    fn convolution(self, op: &Convolution) -> Self {
        let labels = |lettered: [(usize, &str); 2], spatial: &[usize]| {
            let numbered =
                spatial.iter().enumerate().map(|(number, &axis)| (axis, number.to_string()));
            let mut labels: Vec<_> =
                numbered.chain(lettered.map(|(axis, letter)| (axis, letter.to_owned()))).collect();
            labels.sort_unstable();
            Commas(labels.iter().map(|(_, label)| label)).to_string()
        };
        let input = labels([(op.input_batch, "b"), (op.input_feature, "f")], &op.input_spatial);
        let kernel = labels(
            [(op.kernel_input_feature, "i"), (op.kernel_output_feature, "o")],
            &op.kernel_spatial,
        );
        let output = labels([(op.output_batch, "b"), (op.output_feature, "f")], &op.output_spatial);
        self.add(
            "dimension_numbers",
            format_args!("#stablehlo.conv<[{input}]x[{kernel}]->[{output}]>"),
        )
        .window(&op.window, ["lhs_dilation", "rhs_dilation"])
        .integer("feature_group_count", op.feature_groups)
        .integer("batch_group_count", op.batch_groups)
    }

    /// `host_type` is StableHLO's number for this direction of a transfer with the host.
    fn channel(self, channel: Channel, host_type: u8) -> Self {
        let channel_type = if channel.is_host_transfer { host_type } else { 1 };
        let fields = Self::default().add("handle", channel.id).add("type", channel_type);
        self.structure("channel_handle", "channel_handle", fields)
            .add("is_host_transfer", channel.is_host_transfer)
    }

    fn collective(self, Collective { kind, mode, groups }: &Collective) -> Self {
        let mut entries = match *kind {
            CollectiveKind::ReduceScatter { axis } => self.integer("scatter_dimension", axis),
            CollectiveKind::AllGather { axis } => self.integer("all_gather_dim", axis),
            CollectiveKind::AllToAll { split_axis, concat_axis, count } => self
                .integer("split_dimension", split_axis)
                .integer("concat_dimension", concat_axis)
                .integer("split_count", count),
            _ if kind.has_dynamic_root() => self.add("has_dynamic_root", "unit"),
            _ => self,
        };
        if *mode != GroupMode::Replicas {
            let fields = Self::default().add("handle", 1).add("type", 1);
            entries = entries.structure("channel_handle", "channel_handle", fields);
        }
        if *mode == GroupMode::Flattened {
            entries = entries.add("use_global_device_ids", "unit");
        }
        let (name, width) = match kind {
            CollectiveKind::Permute => ("source_target_pairs", 2),
            _ => ("replica_groups", groups.iter().map(Vec::len).max().unwrap_or(0)),
        };
        let padded = |group: &Vec<usize>| {
            Vec::from_iter((0..width).map(|at| group.get(at).map_or(-1, |&id| id as i64)))
        };
        let rows = Vec::from_iter(groups.iter().map(padded));
        let table = if rows.is_empty() { String::new() } else { format!("{rows:?}") };
        entries.add(name, format_args!("dense<{table}> : tensor<{}x{width}xi64>", rows.len()))
    }

    fn algorithm(self, algorithm: RngAlgorithm) -> Self {
        self.choice("rng_algorithm", "rng_algorithm", algorithm.name())
    }

    fn target(self, name: &str) -> Self {
        self.add("call_target_name", Quoted(name.as_bytes()))
    }
}

pub(super) fn of(op: &Op, function: &Function, symbols: &IdMap<FunctionId, String>) -> String {
    entries(&op.kind, op, function, symbols).0
}

fn entries(
    kind: &OpKind,
    op: &Op,
    function: &Function,
    symbols: &IdMap<FunctionId, String>,
) -> Entries {
    let result = op.results.first().and_then(|&value| function.types[value].as_tensor());
    let result_dims = result.map_or(&[][..], Shape::dims);
    let none = Entries::default();
    match kind {
        OpKind::Iota { axis } => none.integer("iota_dimension", *axis),
        OpKind::Compare { direction, total_order } => {
            let entries =
                none.choice("comparison_direction", "comparison_direction", direction.name());
            if *total_order {
                entries.choice("compare_type", "comparison_type", "TOTALORDER")
            } else {
                entries
            }
        }
        OpKind::ReducePrecision { exponent_bits, mantissa_bits } => none
            .add("exponent_bits", format_args!("{exponent_bits} : i32"))
            .add("mantissa_bits", format_args!("{mantissa_bits} : i32")),
        OpKind::Map => none.array("dimensions", 0..result_dims.len()),

        OpKind::BroadcastInDim { axes } => none.array("broadcast_dimensions", axes),
        OpKind::Transpose { permutation } => none.array("permutation", permutation),
        OpKind::Reverse { axes } | OpKind::Reduce { axes } => none.array("dimensions", axes),
        OpKind::Slice(ranges) => none
            .array("start_indices", ranges.iter().map(|range| range.start))
            .array("limit_indices", ranges.iter().map(|range| range.limit))
            .array("strides", ranges.iter().map(|range| range.stride)),
        OpKind::Pad(padding) => none
            .array("edge_padding_low", padding.iter().map(|axis| axis.low))
            .array("edge_padding_high", padding.iter().map(|axis| axis.high))
            .array("interior_padding", padding.iter().map(|axis| axis.interior)),
        OpKind::Concatenate { axis } | OpKind::GetDimensionSize { axis } => {
            none.integer("dimension", *axis)
        }
        OpKind::DynamicSlice => none.array("slice_sizes", result_dims),
        OpKind::Gather { axes, slice_sizes } => none.gather(axes).array("slice_sizes", slice_sizes),
        OpKind::Scatter { axes } => {
            none.indexing("scatter_dimension_numbers", "scatter", IndexingAxes::SCATTER_NAMES, axes)
        }

        OpKind::DotGeneral(axes) => none.dot(axes),
        OpKind::Convolution(convolution) => none.convolution(convolution),
        OpKind::ReduceWindow(window) | OpKind::SelectAndScatter(window) => none
            .array("window_dimensions", window.iter().map(|axis| axis.size))
            .window(window, ["base_dilations", "window_dilations"]),
        OpKind::Sort { axis } => none.integer("dimension", *axis).add("is_stable", true),
        OpKind::TopK { k } => none.integer("k", *k),
        OpKind::Fft { kind, lengths } => {
            none.choice("fft_type", "fft_type", kind.name()).array("fft_length", lengths)
        }
        OpKind::Cholesky { lower } => none.add("lower", lower),
        OpKind::TriangularSolve(solve) => none
            .add("left_side", solve.left_side)
            .add("lower", solve.lower)
            .add("unit_diagonal", solve.unit_diagonal)
            .choice("transpose_a", "transpose", solve.transposition.name()),
        OpKind::Linalg(routine) => none.target(routine.name()),
        OpKind::RngBitGenerator(algorithm) => none.algorithm(*algorithm),
        OpKind::Rng(distribution) => {
            none.choice("rng_distribution", "rng_distribution", distribution.name())
        }
        OpKind::BatchNorm { epsilon_bits, feature_axis, .. } => none
            .add("epsilon", float(ElementType::F32, (*epsilon_bits).into()) + " : f32")
            .integer("feature_index", *feature_axis),

        OpKind::Composite { name, decomposition } => {
            none.add("name", Quoted(name.as_bytes())).add("decomposition", &symbols[*decomposition])
        }
        OpKind::GetTupleElement { index } => none.add("index", format_args!("{index} : i32")),
        OpKind::Send(channel) => none.channel(*channel, 2),
        OpKind::Recv(channel) => none.channel(*channel, 3),
        OpKind::Collective(collective) => none.collective(collective),
        OpKind::CustomCall(call) => none
            .target(&call.target)
            .add("has_side_effect", call.has_side_effect)
            .add("backend_config", Quoted(&call.config))
            .add(
                "called_computations",
                format_args!("[{}]", Commas(call.called.iter().map(|&id| &symbols[id]))),
            ),
        OpKind::Dynamic(dynamic) => match &**dynamic {
            DynamicOp::BroadcastInDim { axes } => none.array("broadcast_dimensions", axes),
            DynamicOp::Convolution(convolution) => none.convolution(convolution),
            DynamicOp::Gather(axes) => none.gather(axes),
            DynamicOp::Iota { axis } => none.integer("iota_dimension", *axis),
            DynamicOp::Pad | DynamicOp::Reshape | DynamicOp::Slice => none,
            DynamicOp::ReduceWindow { reducer } => none
                .target("stablehlo.dynamic_reduce_window")
                .add("called_computations", format_args!("[{}]", symbols[*reducer])),
            DynamicOp::RngBitGenerator(algorithm) => {
                none.target("stablehlo.dynamic_rng_bit_generator").algorithm(*algorithm)
            }
            DynamicOp::TopK => none.target("stablehlo.dynamic_top_k"),
            DynamicOp::Assertion { message } => none
                .target("shape_assertion")
                .add("has_side_effect", true)
                .add("error_message", Quoted(message.as_bytes())),
        },
        OpKind::Sharding(sharding) => match &**sharding {
            ShardingOp::Constraint(wanted) => {
                none.add("sharding", format_args!("#sdy.sharding{wanted}"))
            }
            ShardingOp::Manual(manual) => none
                .add("in_shardings", sharding::per_value(manual.operands.iter()))
                .add("manual_axes", sharding::manual_axes(manual))
                .add("out_shardings", sharding::per_value(manual.results.iter())),
            ShardingOp::ToPiece => none.target(kind.name()),
            ShardingOp::FromPieces(whole) => {
                none.target(kind.name()).add("sdy.sharding", sharding::per_value([whole].iter()))
            }
            ShardingOp::OnPartition { partition, op: inner } => {
                entries(inner, op, function, symbols)
                    .add("sdy.sharding", sharding::on_partition(*partition, op.results.len()))
            }
        },

        OpKind::Constant(_)
        | OpKind::Unary(_)
        | OpKind::Binary(_)
        | OpKind::Select
        | OpKind::Clamp
        | OpKind::Fma
        | OpKind::Convert
        | OpKind::BitcastConvert
        | OpKind::Special(_)
        | OpKind::Reshape
        | OpKind::DynamicUpdateSlice
        | OpKind::While
        | OpKind::If
        | OpKind::Case
        | OpKind::Call(_)
        | OpKind::Tuple
        | OpKind::OptimizationBarrier
        | OpKind::AfterAll
        | OpKind::Infeed
        | OpKind::Outfeed
        | OpKind::ReplicaId
        | OpKind::PartitionId => none,
    }
}
