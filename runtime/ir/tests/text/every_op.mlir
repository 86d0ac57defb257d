// Each op at least once, in its pretty syntax where it has one.
#place = loc("model.py":1:2)
module @every_op attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["x"=1]>
  func.func public @main(%x: tensor<2x3xf32> {tf.aliasing_output = 0 : i32} loc("x"), %i: tensor<i32> {jax.buffer_donor = true}) -> (tensor<2x3xf32> {jax.result_info = "r\22é"}) {
    %0:2 = call @control(%x, %i) : (tensor<2x3xf32>, tensor<i32>) -> (tensor<2x3xf32>, tensor<i32>) loc(#place)
    %1 = stablehlo.composite "my.op" %0#0 {composite_attributes = {k = 2.0 : f64}, decomposition = @"element wise"} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    stablehlo.custom_call @apply() {called_computations = [@control]} : () -> ()
    return %1 : tensor<2x3xf32> loc(callsite("f" at #place))
  }
  func.func private @"element wise"(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
    %c = stablehlo.constant dense<[[1.5, -0.0, 0x7FC00001], [1.0e-40, 3.0e+38, 0xFF800000]]> : tensor<2x3xf32>
    %s = stablehlo.constant dense<"0x0000803F"> : tensor<f32>
    %0 = stablehlo.add %x, %c : tensor<2x3xf32>
    %1 = stablehlo.exponential %0 {result_accuracy = #stablehlo.result_accuracy<mode = #stablehlo.result_accuracy_mode<HIGHEST>>} : tensor<2x3xf32>
    %2 = stablehlo.compare LT, %0, %1, TOTALORDER : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xi1>
    %3 = stablehlo.select %2, %0, %1 : tensor<2x3xi1>, tensor<2x3xf32>
    %4 = stablehlo.clamp %s, %3, %c : (tensor<f32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
    %5 = stablehlo.complex %4, %x : tensor<2x3xcomplex<f32>>
    %6 = stablehlo.abs %5 : (tensor<2x3xcomplex<f32>>) -> tensor<2x3xf32>
    %7 = stablehlo.convert %6 : (tensor<2x3xf32>) -> tensor<2x3xf8E4M3FN>
    %8 = stablehlo.bitcast_convert %6 : (tensor<2x3xf32>) -> tensor<2x3x8xui4>
    %9 = stablehlo.reduce_precision %6, format = e5m10 : tensor<2x3xf32>
    %10 = chlo.zeta %9, %x : tensor<2x3xf32>, tensor<2x3xf32> -> tensor<2x3xf32>
    %11 = "stablehlo.map"(%10) <{dimensions = array<i64: 0, 1>}> ({
    ^bb0(%a: tensor<f32>):
      %b = stablehlo.multiply %a, %s : tensor<f32>
      stablehlo.return %b : tensor<f32>
    }) : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %12 = sdy.sharding_constraint %11 <@mesh, [{"x"}, {}]> : tensor<2x3xf32>
    %13 = sdy.manual_computation(%12) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{"x"}, {}]>] manual_axes={"x"} (%part: tensor<2x3xf32>) {
      %all = "stablehlo.all_gather"(%part) <{all_gather_dim = 0 : i64, replica_groups = dense<0> : tensor<1x1xi64>}> : (tensor<2x3xf32>) -> tensor<2x3xf32>
      %minus = stablehlo.negate %all : tensor<2x3xf32>
      sdy.return %minus : tensor<2x3xf32>
    } : (tensor<2x3xf32>) -> tensor<2x3xf32>
    return %13 : tensor<2x3xf32>
  }
  func.func private @moves(%x: tensor<2x3xf32>, %s: tensor<f32>, %i: tensor<i32>, %at: tensor<2x4x1xi32>) {
    %0 = stablehlo.iota dim = 1 : tensor<2x3xi64>
    %1 = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (tensor<2x3xf32>) -> tensor<3x4x2xf32>
    %2 = stablehlo.reshape %1 : (tensor<3x4x2xf32>) -> tensor<6x4xf32>
    %3 = stablehlo.transpose %2, dims = [1, 0] : (tensor<6x4xf32>) -> tensor<4x6xf32>
    %4 = stablehlo.reverse %3, dims = [1] : tensor<4x6xf32>
    %5 = stablehlo.slice %4 [1:3, 0:6:2] : (tensor<4x6xf32>) -> tensor<2x3xf32>
    %6 = stablehlo.pad %5, %s, low = [1, -1], high = [0, 2], interior = [0, 1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<3x6xf32>
    %7 = stablehlo.concatenate %6, %4, dim = 0 : (tensor<3x6xf32>, tensor<4x6xf32>) -> tensor<7x6xf32>
    %8 = stablehlo.dynamic_slice %7, %i, %i, sizes = [2, 2] : (tensor<7x6xf32>, tensor<i32>, tensor<i32>) -> tensor<2x2xf32>
    %9 = stablehlo.dynamic_update_slice %x, %8, %i, %i : (tensor<2x3xf32>, tensor<2x2xf32>, tensor<i32>, tensor<i32>) -> tensor<2x3xf32>
    %10 = "stablehlo.gather"(%x, %at) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2>, slice_sizes = array<i64: 1, 1>}> : (tensor<2x3xf32>, tensor<2x4x1xi32>) -> tensor<2x4xf32>
    %11 = "stablehlo.scatter"(%x, %at, %10) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], index_vector_dim = 2>}> ({
    ^bb0(%old: tensor<f32>, %new: tensor<f32>):
      stablehlo.return %new : tensor<f32>
    }) : (tensor<2x3xf32>, tensor<2x4x1xi32>, tensor<2x4xf32>) -> tensor<2x3xf32>
    %12 = stablehlo.broadcast %x, sizes = [5] : (tensor<2x3xf32>) -> tensor<5x2x3xf32>
    return
  }
  func.func private @algebra(%a: tensor<2x3x3xf32>, %image: tensor<1x8x4xf32>, %kernel: tensor<3x2x6xf32>, %f: tensor<4xf32>) {
    %0 = stablehlo.dot_general %a, %a, batching_dims = [0] x [0], contracting_dims = [2] x [1], precision = [HIGHEST, DEFAULT] : (tensor<2x3x3xf32>, tensor<2x3x3xf32>) -> tensor<2x3x3xf64>
    %1 = stablehlo.convolution(%image, %kernel) dim_numbers = [b, 0, f]x[0, i, o]->[b, f, 0], window = {stride = [2], pad = [[1, -1]], lhs_dilate = [2], rhs_dilate = [3], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 2 : i64} : (tensor<1x8x4xf32>, tensor<3x2x6xf32>) -> tensor<1x6x5xf32>
    %2 = stablehlo.fft %image, type = RFFT, length = [8, 4] : (tensor<1x8x4xf32>) -> tensor<1x8x3xcomplex<f32>>
    %3 = stablehlo.cholesky %a, lower = true : tensor<2x3x3xf32>
    %4 = "stablehlo.triangular_solve"(%3, %a) <{left_side = true, lower = true, transpose_a = #stablehlo<transpose ADJOINT>, unit_diagonal = false}> : (tensor<2x3x3xf32>, tensor<2x3x3xf32>) -> tensor<2x3x3xf32>
    %5:3 = "stablehlo.batch_norm_training"(%image, %f, %f) <{epsilon = 1.0e-05 : f32, feature_index = 2 : i64}> : (tensor<1x8x4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<1x8x4xf32>, tensor<4xf32>, tensor<4xf32>)
    %6 = stablehlo.dot %f, %5#1 : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    %7 = stablehlo.einsum %a, %kernel, config = "abc,cad->db" : (tensor<2x3x3xf32>, tensor<3x2x6xf32>) -> tensor<6x3xf32>
    return
  }
  func.func private @reductions(%x: tensor<4x6xf32>, %n: tensor<4x6xi32>, %s: tensor<f32>, %i: tensor<i32>) {
    %0 = stablehlo.reduce(%x init: %s) applies stablehlo.maximum across dimensions = [1] : (tensor<4x6xf32>, tensor<f32>) -> tensor<4xf32>
    %1:2 = stablehlo.reduce(%x init: %s), (%n init: %i) across dimensions = [0] : (tensor<4x6xf32>, tensor<4x6xi32>, tensor<f32>, tensor<i32>) -> (tensor<6xf32>, tensor<6xi32>)
     reducer(%a: tensor<f32>, %b: tensor<f32>) (%c: tensor<i32>, %d: tensor<i32>) {
      stablehlo.return %b, %c : tensor<f32>, tensor<i32>
    }
    %2 = "stablehlo.reduce_window"(%x, %s) <{padding = dense<[[1, 1], [0, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 2, 3>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      stablehlo.return %a : tensor<f32>
    }) : (tensor<4x6xf32>, tensor<f32>) -> tensor<3x2xf32>
    %3 = "stablehlo.select_and_scatter"(%x, %2, %s) <{window_dimensions = array<i64: 2, 5>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %p = stablehlo.compare GE, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %p : tensor<i1>
    }, {
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      stablehlo.return %b : tensor<f32>
    }) : (tensor<4x6xf32>, tensor<3x2xf32>, tensor<f32>) -> tensor<4x6xf32>
    %4 = "stablehlo.sort"(%n) <{dimension = -1 : i64}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %p = stablehlo.compare LT, %a, %b, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %p : tensor<i1>
    }) : (tensor<4x6xi32>) -> tensor<4x6xi32>
    %values, %indices = chlo.top_k(%x, k = 2) : tensor<4x6xf32> -> (tensor<4x2xf32>, tensor<4x2xi32>)
    return
  }
  func.func private @control(%x: tensor<2x3xf32>, %i: tensor<i32>) -> (tensor<2x3xf32>, tensor<i32>) {
    %0:2 = stablehlo.while(%y = %x, %j = %i) : tensor<2x3xf32>, tensor<i32>
    cond {
      %p = stablehlo.compare GT, %j, %i : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %p : tensor<i1>
    } do {
      %z = "stablehlo.case"(%j) ({
        stablehlo.return %x : tensor<2x3xf32>
      }, {
        stablehlo.return %y : tensor<2x3xf32>
      }) : (tensor<i32>) -> tensor<2x3xf32>
      stablehlo.return %z, %j : tensor<2x3xf32>, tensor<i32>
    }
    %yes = stablehlo.constant dense<true> : tensor<i1>
    %1 = "stablehlo.if"(%yes) ({
      stablehlo.return %i : tensor<i32>
    }, {
      stablehlo.return %0#1 : tensor<i32>
    }) : (tensor<i1>) -> tensor<i32>
    %2 = stablehlo.tuple %0#0, %1 : tuple<tensor<2x3xf32>, tensor<i32>>
    %3 = stablehlo.get_tuple_element %2[1] : (tuple<tensor<2x3xf32>, tensor<i32>>) -> tensor<i32>
    %4:2 = stablehlo.optimization_barrier %x, %3 : tensor<2x3xf32>, tensor<i32>
    return %4#0, %4#1 : tensor<2x3xf32>, tensor<i32>
  }
  func.func private @effects(%state: tensor<2xui64>, %s: tensor<f32>) {
    %0 = stablehlo.create_token : !stablehlo.token
    %1:2 = "stablehlo.infeed"(%0) : (!stablehlo.token) -> (tensor<3xf32>, !stablehlo.token)
    %2 = "stablehlo.outfeed"(%1#0, %1#1) : (tensor<3xf32>, !stablehlo.token) -> !stablehlo.token
    %3 = "stablehlo.send"(%s, %2) <{channel_handle = #stablehlo.channel_handle<handle = 4, type = 2>, is_host_transfer = true}> : (tensor<f32>, !stablehlo.token) -> !stablehlo.token
    %4:2 = "stablehlo.recv"(%3) <{channel_handle = #stablehlo.channel_handle<handle = 5, type = 3>, is_host_transfer = true}> : (!stablehlo.token) -> (tensor<f32>, !stablehlo.token)
    %5 = stablehlo.after_all %3, %4#1 : !stablehlo.token
    stablehlo.custom_call @"log it"(%s) {backend_config = "\00\FF", has_side_effect = true} : (tensor<f32>) -> ()
    %6 = stablehlo.replica_id : tensor<ui32>
    %7:2 = stablehlo.rng_bit_generator %state, algorithm = PHILOX : (tensor<2xui64>) -> (tensor<2xui64>, tensor<5xui32>)
    %size = stablehlo.constant dense<3> : tensor<1xi64>
    %8 = stablehlo.rng %s, %s, %size, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<3xf32>
    return
  }
  func.func private @polymorphic(%x: tensor<?xf32>, %s: tensor<f32>, %yes: tensor<i1>) {
    %0 = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
    stablehlo.custom_call @shape_assertion(%yes, %0) {error_message = "size {0}", has_side_effect = true} : (tensor<i1>, tensor<i32>) -> ()
    %n = stablehlo.reshape %0 : (tensor<i32>) -> tensor<1xi32>
    %1 = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
    %2 = stablehlo.dynamic_broadcast_in_dim %s, %n, dims = [] : (tensor<f32>, tensor<1xi32>) -> tensor<?xf32>
    %3 = stablehlo.dynamic_reshape %x, %n : (tensor<?xf32>, tensor<1xi32>) -> tensor<?xf32>
    %4 = stablehlo.dynamic_pad %x, %s, %n, %n, %n : (tensor<?xf32>, tensor<f32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
    %5 = stablehlo.real_dynamic_slice %x, %n, %n, %n : (tensor<?xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
    %6 = "stablehlo.dynamic_gather"(%x, %n, %n) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0]>}> : (tensor<?xf32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
    %7:2 = stablehlo.custom_call @stablehlo.dynamic_top_k(%x, %0) : (tensor<?xf32>, tensor<i32>) -> (tensor<?xf32>, tensor<?xi32>)
    return
  }
}
