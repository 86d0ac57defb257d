// Shardy's ops and attributes, and the ops that a program of one device cannot show.
module @sharded attributes {mhlo.num_partitions = 8 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["x"=4, "y"=2]>
  sdy.mesh @third = <[], device_ids=[2]>
  func.func public @main(%a: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y", ?}p1]>}, %t: !stablehlo.token) -> (tensor<8x4xf32> {mhlo.memory_kind = "pinned_host", sdy.sharding = #sdy.sharding<@later, [{"i"}, {}]>}) {
    %0 = sdy.sharding_constraint %a <@mesh, [{"x":(2)2}, {}], replicated={"y"}> : tensor<8x4xf32> loc("model.py":12:8)
    %1:2 = sdy.manual_computation(%0, %t) in_shardings=[<@mesh, [{"x"}, {?}]>, <@mesh, []>] out_shardings=[<@mesh, [{}, {}], unreduced={"x"}>, <@mesh, []>] manual_axes={"x"} (%p: tensor<2x4xf32>, %u: !stablehlo.token) {
      %g = "stablehlo.all_gather"(%p) <{all_gather_dim = 0 : i64, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>, use_global_device_ids}> : (tensor<2x4xf32>) -> tensor<8x4xf32>
      %s = "stablehlo.reduce_scatter"(%g) <{channel_handle = #stablehlo.channel_handle<handle = 2, type = 1>, replica_groups = dense<[[0, 2, 4, 6], [1, 3, 5, 7]]> : tensor<2x4xi64>, scatter_dimension = 1 : i64, use_global_device_ids}> ({
      ^bb0(%l: tensor<f32>, %r: tensor<f32>):
        %m = stablehlo.maximum %l, %r : tensor<f32>
        stablehlo.return %m : tensor<f32>
      }) : (tensor<8x4xf32>) -> tensor<8x1xf32>
      %e = "stablehlo.all_to_all"(%g) <{channel_handle = #stablehlo.channel_handle<handle = 3, type = 1>, concat_dimension = 1 : i64, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>]>, split_count = 2 : i64, split_dimension = 0 : i64}> : (tensor<8x4xf32>) -> tensor<4x8xf32>
      %q = "stablehlo.collective_permute"(%g) <{channel_handle = #stablehlo.channel_handle<handle = 4, type = 1>, source_target_pairs = dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>}> : (tensor<8x4xf32>) -> tensor<8x4xf32>
      %b = "stablehlo.collective_broadcast"(%q) <{replica_groups = dense<0> : tensor<1x1xi64>}> : (tensor<8x4xf32>) -> tensor<8x4xf32>
      sdy.return %b, %u : tensor<8x4xf32>, !stablehlo.token
    } : (tensor<8x4xf32>, !stablehlo.token) -> (tensor<8x4xf32>, !stablehlo.token)
    %2 = sdy.all_reduce {"x"} %1#0 out_sharding=<@mesh, [{}, {}]> : tensor<8x4xf32>
    %3 = stablehlo.custom_call @notify(%2) {api_version = 4 : i32, backend_config = {flags = [true, 2 : ui8], "the name" = "a\22b"}, sdy.sharding = #sdy.sharding_per_value<[<@third, []>]>} : (tensor<8x4xf32>) -> tensor<8x4xf32> loc(callsite("call"(unknown) at "f"("model.py":14:2 to :9)))
    %4 = "stablehlo.send"(%3, %1#1) <{channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>, is_host_transfer = true}> : (tensor<8x4xf32>, !stablehlo.token) -> !stablehlo.token
    %5:2 = "stablehlo.recv"(%4) <{channel_handle = #stablehlo.channel_handle<handle = 6, type = 3>, is_host_transfer = true}> : (!stablehlo.token) -> (tensor<2xf8E4M3FN>, !stablehlo.token)
    %6 = sdy.reshard %5#0 <@mesh, [{"y"}]> : tensor<2xf8E4M3FN>
    stablehlo.custom_call @dce_sink(%6) {has_side_effect = true} : (tensor<2xf8E4M3FN>) -> ()
    %7 = stablehlo.custom_call @Sharding(%3) {mhlo.sharding = "{devices=[2,1,4]<=[4,2]T(1,0) last_tile_dim_replicate}"} : (tensor<8x4xf32>) -> tensor<8x4xf32>
    return %7 : tensor<8x4xf32>
  }
  sdy.mesh @later = <["i"=8], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>
}
