// Negative edges cut, after the interior is padded.
// types: i32 bf16
// run: [1, 2, 3], [9] == [9, 2, 9, 3, 9, 9], [9, 9]
func.func @main(%x: tensor<3x$T>, %fill: tensor<$T>) -> (tensor<6x$T>, tensor<2x$T>) {
  %0 = stablehlo.pad %x, %fill, low = [-1], high = [2], interior = [1]
    : (tensor<3x$T>, tensor<$T>) -> tensor<6x$T>
  %1 = stablehlo.pad %x, %fill, low = [2], high = [-3], interior = [0]
    : (tensor<3x$T>, tensor<$T>) -> tensor<2x$T>
  return %0, %1 : tensor<6x$T>, tensor<2x$T>
}
// -----
// run: [[1, 2, 3], [4, 5, 6]] == [[1, 4], [2, 5], [3, 6]], [[3, 2, 1], [6, 5, 4]], [4, 6],
//   [[[1, 4], [1, 4]], [[2, 5], [2, 5]], [[3, 6], [3, 6]]]
func.func @main(%x: tensor<2x3xi32>)
    -> (tensor<3x2xi32>, tensor<2x3xi32>, tensor<1x2xi32>, tensor<3x2x2xi32>) {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xi32>) -> tensor<3x2xi32>
  %1 = stablehlo.reverse %x, dims = [1] : tensor<2x3xi32>
  %2 = stablehlo.slice %x [1:2, 0:3:2] : (tensor<2x3xi32>) -> tensor<1x2xi32>
  %3 = stablehlo.broadcast_in_dim %x, dims = [2, 0] : (tensor<2x3xi32>) -> tensor<3x2x2xi32>
  return %0, %1, %2, %3 : tensor<3x2xi32>, tensor<2x3xi32>, tensor<1x2xi32>, tensor<3x2x2xi32>
}
// -----
// Empty tensors.
// run: [], [7] == [7, 7], [7, 7], [], []
func.func @main(%empty: tensor<0xf32>, %fill: tensor<f32>)
    -> (tensor<2xf32>, tensor<2xf32>, tensor<2x0xf32>, tensor<0xf32>) {
  %0 = stablehlo.pad %empty, %fill, low = [1], high = [1], interior = [3]
    : (tensor<0xf32>, tensor<f32>) -> tensor<2xf32>
  %1 = stablehlo.concatenate %empty, %0, %empty, dim = 0
    : (tensor<0xf32>, tensor<2xf32>, tensor<0xf32>) -> tensor<2xf32>
  %2 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<2xf32>) -> tensor<2x0xf32>
  %3 = stablehlo.exponential %empty : tensor<0xf32>
  return %0, %1, %2, %3 : tensor<2xf32>, tensor<2xf32>, tensor<2x0xf32>, tensor<0xf32>
}
// -----
// An iota wraps like any integer.
// run: == [0, 1, 2, 3, 0, 1], [(0, 0), (1, 0)], [6]
func.func @main() -> (tensor<6xui2>, tensor<2xcomplex<f32>>, tensor<i32>) {
  %0 = stablehlo.iota dim = 0 : tensor<6xui2>
  %1 = stablehlo.iota dim = 0 : tensor<2xcomplex<f32>>
  %2 = stablehlo.get_dimension_size %0, dim = 0 : (tensor<6xui2>) -> tensor<i32>
  return %0, %1, %2 : tensor<6xui2>, tensor<2xcomplex<f32>>, tensor<i32>
}
// -----
// Start indices are clamped.
// types: i8 ui8 i32 ui32 i64 ui64
// run: [1, 2, 3, 4], [8, 9], [1] == [2, 3], [1, 8, 9, 4]
// run: [1, 2, 3, 4], [8, 9], [min] == [1, 2], [8, 9, 3, 4]
// run: [1, 2, 3, 4], [8, 9], [max] == [3, 4], [1, 2, 8, 9]
func.func @main(%x: tensor<4xf32>, %update: tensor<2xf32>, %i: tensor<$T>)
    -> (tensor<2xf32>, tensor<4xf32>) {
  %0 = stablehlo.dynamic_slice %x, %i, sizes = [2] : (tensor<4xf32>, tensor<$T>) -> tensor<2xf32>
  %1 = stablehlo.dynamic_update_slice %x, %update, %i
    : (tensor<4xf32>, tensor<2xf32>, tensor<$T>) -> tensor<4xf32>
  return %0, %1 : tensor<2xf32>, tensor<4xf32>
}
// -----
// A view of a constant, which nothing else reads.
// run: == [[3, 0], [-3, 6]]
func.func @main() -> tensor<2x2xi32> {
  %0 = stablehlo.constant dense<[[3, -3], [0, 6]]> : tensor<2x2xi32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<2x2xi32>) -> tensor<2x2xi32>
  return %1 : tensor<2x2xi32>
}
