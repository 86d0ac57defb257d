//! The attributes that belong to an op. A file gives only their values, in the order of their names.

use super::Decoder;
use super::bytes::Bytes;
use crate::diagnostic::Result;
use crate::read::attribute::{Attribute, Attributes};

/// The names of an op's attributes, up to the last that we read, in alphabetical order.
///
/// A `-` marks one that we pass over, and a `?` one that may be absent.
pub(super) fn names(dialect: &str, op: &str) -> &'static [&'static str] {
    match (dialect, op) {
        ("vhlo", _) => vhlo(op),
        ("builtin", "module") => &["?sym_name"],
        ("sdy", "mesh") => &["mesh", "sym_name"],
        ("sdy", "constant") => &["value"],
        ("sdy", "manual_computation") => &["in_shardings", "manual_axes", "out_shardings"],
        ("sdy", "sharding_constraint" | "reshard") => &["sharding"],
        ("sdy", "data_flow_edge") => &["?sharding"],
        ("sdy", "all_gather") => &["-gathering_axes", "out_sharding"],
        ("sdy", "replicated_to_unreduced" | "sharded_to_unreduced") => &["-axes", "out_sharding"],
        (
            "sdy",
            "all_reduce" | "all_slice" | "all_to_all" | "collective_permute" | "reduce_scatter",
        ) => &["out_sharding"],
        _ => &[],
    }
}

#[rustfmt::skip]
fn vhlo(op: &str) -> &'static [&'static str] {
    match op {
        "all_gather_v1" | "all_gather_v2" => &["all_gather_dim", "channel_id", "replica_groups", "use_global_device_ids"],
        "all_reduce_v1" | "all_reduce_v2" => &["channel_id", "replica_groups", "use_global_device_ids"],
        "all_to_all_v1" | "all_to_all_v2" => &["channel_id", "concat_dimension", "replica_groups", "split_count", "split_dimension"],
        "batch_norm_grad_v1" | "batch_norm_inference_v1" | "batch_norm_training_v1" => &["epsilon", "feature_index"],
        "broadcast_in_dim_v1" | "dynamic_broadcast_in_dim_v1" => &["broadcast_dimensions"],
        "broadcast_v1" => &["broadcast_sizes"],
        "call_v1" => &["callee"],
        "cholesky_v1" => &["lower"],
        "collective_broadcast_v1" => &["channel_id", "replica_groups"],
        "collective_broadcast_v2" => &["channel_id", "has_dynamic_root", "replica_groups"],
        "collective_permute_v1" => &["channel_id", "source_target_pairs"],
        "collective_reduce_v1" => &["channel_id", "has_dynamic_root", "replica_groups", "use_global_device_ids"],
        "compare_v1" => &["compare_type", "comparison_direction"],
        "composite_v1" | "composite_v2" => &["-composite_attributes", "decomposition", "name"],
        "concatenate_v1" | "get_dimension_size_v1" | "sort_v1" => &["dimension"],
        "constant_v1" => &["value"],
        "convolution_v1" => &[
            "batch_group_count", "feature_group_count",
            "input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions",
            "kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions",
            "lhs_dilation",
            "output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions",
            "padding", "-precision_config", "rhs_dilation", "window_reversal", "window_strides",
        ],
        "cross-replica-sum_v1" => &["replica_groups"],
        "custom_call_v1" | "custom_call_v2" => &["-api_version", "backend_config", "call_target_name", "called_computations", "has_side_effect", "operand_layouts", "-output_operand_aliases", "result_layouts"],
        "dot_general_v1" => &[
            "lhs_batching_dimensions", "lhs_contracting_dimensions", "-precision_config",
            "rhs_batching_dimensions", "rhs_contracting_dimensions",
        ],
        "dot_general_v2" => &[
            "accumulation_type", "-allow_imprecise_accumulation",
            "lhs_batching_dimensions", "-lhs_component_count", "lhs_contracting_dimensions", "lhs_precision_type",
            "num_primitive_operations", "-precision_config",
            "rhs_batching_dimensions", "-rhs_component_count", "rhs_contracting_dimensions", "rhs_precision_type",
        ],
        "dynamic_conv_v2" => &[
            "batch_group_count", "feature_group_count",
            "input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions",
            "kernel_input_feature_dimension", "kernel_output_feature_dimension", "kernel_spatial_dimensions",
            "lhs_dilation",
            "output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions",
            "-precision_config", "rhs_dilation", "window_reversal", "window_strides",
        ],
        "dynamic_gather_v1" => &["collapsed_slice_dims", "index_vector_dim", "-indices_are_sorted", "offset_dims", "start_index_map"],
        "dynamic_gather_v2" => &[
            "collapsed_slice_dims", "index_vector_dim", "-indices_are_sorted", "offset_dims",
            "operand_batching_dims", "start_index_map", "start_indices_batching_dims",
        ],
        "dynamic_iota_v1" | "iota_v1" => &["iota_dimension"],
        "dynamic_slice_v1" => &["slice_sizes"],
        "einsum_v1" | "unary_einsum_v1" => &["einsum_config"],
        "fft_v1" => &["fft_length", "fft_type"],
        "func_v1" => &["arg_attrs", "function_type", "res_attrs", "sym_name", "sym_visibility"],
        "gather_v1" => &["collapsed_slice_dims", "index_vector_dim", "-indices_are_sorted", "offset_dims", "slice_sizes", "start_index_map"],
        "gather_v2" => &[
            "collapsed_slice_dims", "index_vector_dim", "-indices_are_sorted", "offset_dims",
            "operand_batching_dims", "slice_sizes", "start_index_map", "start_indices_batching_dims",
        ],
        "get_tuple_element_v1" => &["index"],
        "pad_v1" => &["edge_padding_high", "edge_padding_low", "interior_padding"],
        "recv_v1" | "recv_v2" | "send_v1" | "send_v2" => &["channel_id", "-channel_type", "is_host_transfer"],
        "reduce_precision_v1" => &["exponent_bits", "mantissa_bits"],
        "reduce_scatter_v1" => &["channel_id", "replica_groups", "scatter_dimension", "use_global_device_ids"],
        "reduce_v1" | "reverse_v1" => &["dimensions"],
        "reduce_window_v1" => &["base_dilations", "padding", "window_dilations", "window_dimensions", "window_strides"],
        "rng_bit_generator_v1" => &["rng_algorithm"],
        "rng_v1" => &["rng_distribution"],
        "scatter_v1" => &[
            "index_vector_dim", "-indices_are_sorted", "inserted_window_dims",
            "scatter_dims_to_operand_dims", "-unique_indices", "update_window_dims",
        ],
        "scatter_v2" => &[
            "index_vector_dim", "-indices_are_sorted", "input_batching_dims", "inserted_window_dims",
            "scatter_dims_to_operand_dims", "scatter_indices_batching_dims", "-unique_indices", "update_window_dims",
        ],
        "select_and_scatter_v1" => &["padding", "window_dimensions", "window_strides"],
        "slice_v1" => &["limit_indices", "start_indices", "strides"],
        "torch_index_select_v1" => &["batch_dims", "dim"],
        "transpose_v1" => &["permutation"],
        "triangular_solve_v1" => &["left_side", "lower", "transpose_a", "unit_diagonal"],
        _ => &[],
    }
}

/// VHLO spreads a structure's fields among the op's other attributes. This is the name under
/// which the text has them.
pub(super) fn structure(op: &str) -> Option<&'static str> {
    match op {
        "convolution" | "dynamic_conv" | "gather" | "dynamic_gather" => Some("dimension_numbers"),
        "scatter" => Some("scatter_dimension_numbers"),
        "dot_general" => Some("algorithm"),
        _ => None,
    }
}

impl<'t> Decoder<'_, 't> {
    /// Adds the attributes of these names, as the op's text would have them.
    pub(super) fn properties(
        &mut self,
        mut values: Bytes<'t>,
        names: &[&'static str],
        structure: Option<&'static str>,
        attributes: &mut Attributes<'t>,
    ) -> Result<()> {
        for &name in names {
            match name.as_bytes()[0] {
                b'-' => drop(values.index()?),
                b'?' => {
                    if let Some(index) = values.optional()? {
                        attributes.push(&name[1..], self.attribute_at(index, &values)?);
                    }
                }
                // VHLO leaves nothing out: it writes a default, or the type `none`.
                _ => match (self.named(name, &mut values)?, name) {
                    (Attribute::Opaque, _) => {}
                    (Attribute::Integer(0), "has_dynamic_root" | "use_global_device_ids") => {}
                    (id, "channel_id") => {
                        attributes.push("channel_handle", Attribute::structure([("handle", id)]));
                    }
                    (value, _) => attributes.push(name, value),
                },
            }
        }
        if let Some(name) = structure
            && (name != "algorithm" || attributes.has("accumulation_type"))
        {
            attributes.push(name, attributes.clone().into());
        }
        Ok(())
    }
}
