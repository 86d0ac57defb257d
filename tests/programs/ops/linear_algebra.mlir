// types: i8 ui16 i32 i64 f16 bf16 f32 f64
// run: [[1, 2], [3, 4]], [[5, 6], [7, 8]] == [[19, 22], [43, 50]]
func.func @main(%x: tensor<2x2x$T>, %y: tensor<2x2x$T>) -> tensor<2x2x$T> {
  %0 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0]
    : (tensor<2x2x$T>, tensor<2x2x$T>) -> tensor<2x2x$T>
  return %0 : tensor<2x2x$T>
}
// -----
// An empty sum is 0.
// types: i32 f32
// run: [], [] == [0]
func.func @main(%x: tensor<2x0x$T>, %y: tensor<0x3x$T>) -> tensor<2x3x$T> {
  %0 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0]
    : (tensor<2x0x$T>, tensor<0x3x$T>) -> tensor<2x3x$T>
  return %0 : tensor<2x3x$T>
}
// -----
// A zero does not hide an infinity.
// types: f16 bf16 f32 f64
// run: [[0, 1], [1, 1]], [inf, 1] == [nan, inf]
func.func @main(%x: tensor<2x2x$T>, %y: tensor<2x$T>) -> tensor<2x$T> {
  %0 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0]
    : (tensor<2x2x$T>, tensor<2x$T>) -> tensor<2x$T>
  return %0 : tensor<2x$T>
}
// -----
// Narrow floats are summed in f32.
// types: bf16 f16 f8E5M2
// run: [1], [1] == [4096]
func.func @main(%x: tensor<1x4096x$T>, %y: tensor<4096x$T>) -> tensor<1x$T> {
  %0 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0]
    : (tensor<1x4096x$T>, tensor<4096x$T>) -> tensor<1x$T>
  return %0 : tensor<1x$T>
}
// -----
// Operands are widened first.
// run: [-128, -128], [-128, 127] == [128]
func.func @main(%x: tensor<1x2xi8>, %y: tensor<2xi8>) -> tensor<1xi32> {
  %0 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0]
    : (tensor<1x2xi8>, tensor<2xi8>) -> tensor<1xi32>
  return %0 : tensor<1xi32>
}
// -----
// run: [[1, 1], [1, 0], [0, 0]], [1, 1] == [1, 1, 0]
func.func @main(%x: tensor<3x2xi1>, %y: tensor<2xi1>) -> tensor<3xi1> {
  %0 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0]
    : (tensor<3x2xi1>, tensor<2xi1>) -> tensor<3xi1>
  return %0 : tensor<3xi1>
}
// -----
// types: i32 f32
// run: [1, 2, 3], [1, 10] == [1, 10, 2, 20, 3]
func.func @main(%x: tensor<1x1x3x$T>, %kernel: tensor<1x1x2x$T>) -> tensor<1x1x5x$T> {
  %0 = stablehlo.convolution(%x, %kernel) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
    window = {pad = [[1, 0]], lhs_dilate = [2], reverse = [true]}
    {feature_group_count = 1 : i64, batch_group_count = 1 : i64}
    : (tensor<1x1x3x$T>, tensor<1x1x2x$T>) -> tensor<1x1x5x$T>
  return %0 : tensor<1x1x5x$T>
}
// -----
// types: i32 f32
// run: [1, 2, 3, 4, 5, 6], [1, 10] == [42, 64]
func.func @main(%x: tensor<1x1x6x$T>, %kernel: tensor<1x1x2x$T>) -> tensor<1x1x2x$T> {
  %0 = stablehlo.convolution(%x, %kernel) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
    window = {stride = [2], pad = [[-1, 0]], rhs_dilate = [2]}
    {feature_group_count = 1 : i64, batch_group_count = 1 : i64}
    : (tensor<1x1x6x$T>, tensor<1x1x2x$T>) -> tensor<1x1x2x$T>
  return %0 : tensor<1x1x2x$T>
}
// -----
// types: i32 f32
// run: [1, 2], [1, 10, 100, 1000] == [1, 10, 200, 2000]
func.func @main(%x: tensor<1x2x1x$T>, %kernel: tensor<4x1x1x$T>) -> tensor<1x4x1x$T> {
  %0 = stablehlo.convolution(%x, %kernel) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
    window = {stride = [1]}
    {feature_group_count = 2 : i64, batch_group_count = 1 : i64}
    : (tensor<1x2x1x$T>, tensor<4x1x1x$T>) -> tensor<1x4x1x$T>
  return %0 : tensor<1x4x1x$T>
}
// -----
// types: i32 f32
// run: [1, 2, 3, 4], [1, 10] == [[1, 30], [2, 40]]
func.func @main(%x: tensor<4x1x1x$T>, %kernel: tensor<2x1x1x$T>) -> tensor<2x2x1x$T> {
  %0 = stablehlo.convolution(%x, %kernel) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
    window = {stride = [1]}
    {feature_group_count = 1 : i64, batch_group_count = 2 : i64}
    : (tensor<4x1x1x$T>, tensor<2x1x1x$T>) -> tensor<2x2x1x$T>
  return %0 : tensor<2x2x1x$T>
}
// -----
// Only one triangle is read. A matrix that is not positive definite gives NaN.
// types: f32 f64
// run: [[[4, 99], [2, 10]], [[1, 99], [2, 1]]] == [[[2, 0], [1, 3]], [[nan, 0], [nan, nan]]]
func.func @main(%x: tensor<2x2x2x$T>) -> tensor<2x2x2x$T> {
  %0 = stablehlo.cholesky %x, lower = true : tensor<2x2x2x$T>
  return %0 : tensor<2x2x2x$T>
}
// -----
// types: complex<f32> complex<f64>
// run: [[(4, 0), (2, 4)], [(99, 0), (9, 0)]] == [[(2, 0), (1, 2)], [(0, 0), (2, 0)]]
func.func @main(%x: tensor<2x2x$T>) -> tensor<2x2x$T> {
  %0 = stablehlo.cholesky %x, lower = false : tensor<2x2x$T>
  return %0 : tensor<2x2x$T>
}
// -----
// types: f32 f64
// run: [[2, 99], [1, 4]], [[2, 4], [5, 10]] == [[1, 2], [1, 2]], [[0.5, 1], [1.25, 2.5]],
//   [[-3, -6], [5, 10]]
func.func @main(%a: tensor<2x2x$T>, %b: tensor<2x2x$T>)
    -> (tensor<2x2x$T>, tensor<2x2x$T>, tensor<2x2x$T>) {
  %0 = "stablehlo.triangular_solve"(%a, %b) {left_side = true, lower = true,
    unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>
  } : (tensor<2x2x$T>, tensor<2x2x$T>) -> tensor<2x2x$T>
  %1 = "stablehlo.triangular_solve"(%a, %b) {left_side = false, lower = true,
    unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>
  } : (tensor<2x2x$T>, tensor<2x2x$T>) -> tensor<2x2x$T>
  %2 = "stablehlo.triangular_solve"(%a, %b) {left_side = true, lower = true,
    unit_diagonal = true, transpose_a = #stablehlo<transpose TRANSPOSE>
  } : (tensor<2x2x$T>, tensor<2x2x$T>) -> tensor<2x2x$T>
  return %0, %1, %2 : tensor<2x2x$T>, tensor<2x2x$T>, tensor<2x2x$T>
}
// -----
// types: f32 f64
// run: [1, 2, 4, 9] ~= [16, -3, -6], [0, 7, 0], [1, 2, 4, 9]
func.func @main(%x: tensor<4x$T>) -> (tensor<3x$T>, tensor<3x$T>, tensor<4x$T>) {
  %spectrum = stablehlo.fft %x, type = RFFT, length = [4] : (tensor<4x$T>) -> tensor<3xcomplex<$T>>
  %real = stablehlo.real %spectrum : (tensor<3xcomplex<$T>>) -> tensor<3x$T>
  %imag = stablehlo.imag %spectrum : (tensor<3xcomplex<$T>>) -> tensor<3x$T>
  %0 = stablehlo.abs %imag : tensor<3x$T>
  %1 = stablehlo.fft %spectrum, type = IRFFT, length = [4] : (tensor<3xcomplex<$T>>) -> tensor<4x$T>
  return %real, %0, %1 : tensor<3x$T>, tensor<3x$T>, tensor<4x$T>
}
