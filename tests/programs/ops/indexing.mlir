// Start indices are clamped.
// types: i8 ui8 i32 ui32 i64 ui64
// run: [1, 2, 3, 4], [1, min, 3, max] == [[2, 3], [1, 2], [3, 4], [3, 4]]
func.func @main(%x: tensor<4xf32>, %i: tensor<4x$T>) -> tensor<4x2xf32> {
  %0 = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 2>, dimension_numbers =
    #stablehlo.gather<offset_dims = [1], start_index_map = [0], index_vector_dim = 1>
  } : (tensor<4xf32>, tensor<4x$T>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}
// -----
// Each row has its own indices.
// run: [[1, 2, 3], [4, 5, 6]], [[2, 0], [1, 1]] == [[3, 4], [2, 5]]
func.func @main(%x: tensor<2x3xi32>, %i: tensor<1x2x2xi32>) -> tensor<2x2xi32> {
  %0 = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 1>, dimension_numbers =
    #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0],
      start_indices_batching_dims = [2], start_index_map = [1], index_vector_dim = 0>
  } : (tensor<2x3xi32>, tensor<1x2x2xi32>) -> tensor<2x2xi32>
  return %0 : tensor<2x2xi32>
}
// -----
// Repeated indices add up, and those out of bounds are dropped.
// types: i8 i32 i64
// run: [1, 2, 3], [1, -1, 1, 3, min, max], [10, 20, 30, 40, 50, 60] == [1, 42, 3]
func.func @main(%x: tensor<3xf32>, %i: tensor<6x$T>, %updates: tensor<6xf32>) -> tensor<3xf32> {
  %0 = "stablehlo.scatter"(%x, %i, %updates) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {scatter_dimension_numbers =
    #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
      index_vector_dim = 1>
  } : (tensor<3xf32>, tensor<6x$T>, tensor<6xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}
// -----
// Later windows overwrite earlier ones. One that is partly out of bounds is dropped whole.
// run: [0], [0, 1, 3, -1], [[1, 3, 5, 7], [2, 4, 6, 8]] == [1, 3, 4, 0]
func.func @main(%x: tensor<4xi32>, %i: tensor<4xi32>, %updates: tensor<2x4xi32>) -> tensor<4xi32> {
  %0 = "stablehlo.scatter"(%x, %i, %updates) ({
  ^bb0(%old: tensor<i32>, %new: tensor<i32>):
    stablehlo.return %new : tensor<i32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0],
    scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
  } : (tensor<4xi32>, tensor<4xi32>, tensor<2x4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}
// -----
// A combiner may be wider than its operands.
// run: [100], [0, 0], [100, 100] == [300]
func.func @main(%x: tensor<1xi8>, %i: tensor<2xi32>, %updates: tensor<2xi8>) -> tensor<1xi32> {
  %0 = "stablehlo.scatter"(%x, %i, %updates) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {scatter_dimension_numbers =
    #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
      index_vector_dim = 1>
  } : (tensor<1xi8>, tensor<2xi32>, tensor<2xi8>) -> tensor<1xi32>
  return %0 : tensor<1xi32>
}
// -----
// One window at a constant place: inside, by each order of a combiner's operands, and partly outside.
// run: [[1, 2, 3], [4, 5, 6]], [10, 20] == [[1, 2, 3], [4, 10, 20]], [[1, 2, 3], [4, 5, 14]], [[1, 2, 3], [4, -5, -14]], [[1, 2, 3], [4, 5, 6]]
func.func @main(%x: tensor<2x3xi32>, %u: tensor<2xi32>)
    -> (tensor<2x3xi32>, tensor<2x3xi32>, tensor<2x3xi32>, tensor<2x3xi32>) {
  %one = stablehlo.constant dense<1> : tensor<1xi32>
  %inside = stablehlo.concatenate %one, %one, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %outside = stablehlo.constant dense<[0, 2]> : tensor<2xi32>
  %0 = "stablehlo.scatter"(%x, %inside, %u) <{scatter_dimension_numbers = #stablehlo.scatter<
    update_window_dims = [0], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0, 1]>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    stablehlo.return %b : tensor<i32>
  }) : (tensor<2x3xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x3xi32>
  %1 = "stablehlo.scatter"(%x, %inside, %u) <{scatter_dimension_numbers = #stablehlo.scatter<
    update_window_dims = [0], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0, 1]>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.subtract %b, %a : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<2x3xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x3xi32>
  %2 = "stablehlo.scatter"(%x, %inside, %u) <{scatter_dimension_numbers = #stablehlo.scatter<
    update_window_dims = [0], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0, 1]>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.subtract %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) : (tensor<2x3xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x3xi32>
  %3 = "stablehlo.scatter"(%x, %outside, %u) <{scatter_dimension_numbers = #stablehlo.scatter<
    update_window_dims = [0], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0, 1]>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    stablehlo.return %b : tensor<i32>
  }) : (tensor<2x3xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<2x3xi32>
  return %0, %1, %2, %3 : tensor<2x3xi32>, tensor<2x3xi32>, tensor<2x3xi32>, tensor<2x3xi32>
}
