// NaN wins, and -0 is below +0.
// types: f8E5M2 f8E4M3FN f16 bf16 f32 f64
// run: [nan, 1, 0, -0, -2], [1, nan, -0, 0, 3] == [nan, nan, -0, -0, -2], [nan, nan, 0, 0, 3]
func.func @main(%x: tensor<5x$T>, %y: tensor<5x$T>) -> (tensor<5x$T>, tensor<5x$T>) {
  %minimum = stablehlo.minimum %x, %y : tensor<5x$T>
  %maximum = stablehlo.maximum %x, %y : tensor<5x$T>
  return %minimum, %maximum : tensor<5x$T>, tensor<5x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-0, -0, inf, 1, 0, max], [-0, 0, inf, -0, inf, max] == [-0, 0, inf, 1, inf, inf],
//   [0, -0, nan, 1, -inf, 0], [0, -0, inf, -0, nan, inf], [nan, nan, nan, -inf, 0, 1]
func.func @main(%x: tensor<6x$T>, %y: tensor<6x$T>)
    -> (tensor<6x$T>, tensor<6x$T>, tensor<6x$T>, tensor<6x$T>) {
  %add = stablehlo.add %x, %y : tensor<6x$T>
  %subtract = stablehlo.subtract %x, %y : tensor<6x$T>
  %multiply = stablehlo.multiply %x, %y : tensor<6x$T>
  %divide = stablehlo.divide %x, %y : tensor<6x$T>
  return %add, %subtract, %multiply, %divide : tensor<6x$T>, tensor<6x$T>, tensor<6x$T>, tensor<6x$T>
}
// -----
// Subnormal numbers are not flushed.
// types: f16 bf16 f32 f64
// run: [tiny, -tiny, tiny], [1, 0.5, 0.75] == [tiny, -0, tiny]
func.func @main(%x: tensor<3x$T>, %y: tensor<3x$T>) -> tensor<3x$T> {
  %multiply = stablehlo.multiply %x, %y : tensor<3x$T>
  return %multiply : tensor<3x$T>
}
// -----
// Identities that hold for real numbers do not hold for floats.
// types: f16 bf16 f32 f64
// run: [-0, inf, nan, -1] == [0, inf, nan, -1], [-0, nan, nan, -0], [0, nan, nan, 0],
//   [nan, nan, nan, 1], [0, -inf, nan, 1], [1, 1, 0, 1]
func.func @main(%x: tensor<4x$T>)
    -> (tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4xi1>) {
  %zero = stablehlo.constant dense<0.0> : tensor<4x$T>
  %0 = stablehlo.add %x, %zero : tensor<4x$T>
  %1 = stablehlo.multiply %x, %zero : tensor<4x$T>
  %2 = stablehlo.subtract %x, %x : tensor<4x$T>
  %3 = stablehlo.divide %x, %x : tensor<4x$T>
  %4 = stablehlo.subtract %zero, %x : tensor<4x$T>
  %5 = stablehlo.compare EQ, %x, %x : (tensor<4x$T>, tensor<4x$T>) -> tensor<4xi1>
  return %0, %1, %2, %3, %4, %5 : tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4xi1>
}
// -----
// A narrow float is rounded after every op.
// run: [256], [1] == [0]
func.func @main(%x: tensor<bf16>, %y: tensor<bf16>) -> tensor<bf16> {
  %sum = stablehlo.add %x, %y : tensor<bf16>
  %0 = stablehlo.subtract %sum, %x : tensor<bf16>
  return %0 : tensor<bf16>
}
// -----
// types: f16 bf16 f32 f64
// run: [5.5, -5.5, -4, 1, inf, 3], [2, 2, 2, 0, 2, -inf] == [1.5, -1.5, -0, nan, nan, 3]
func.func @main(%x: tensor<6x$T>, %y: tensor<6x$T>) -> tensor<6x$T> {
  %remainder = stablehlo.remainder %x, %y : tensor<6x$T>
  return %remainder : tensor<6x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-0, 0, -inf, nan, -2] == [0, 0, inf, nan, 2], [0, -0, inf, nan, 2], [-0, 0, -1, nan, -1]
func.func @main(%x: tensor<5x$T>) -> (tensor<5x$T>, tensor<5x$T>, tensor<5x$T>) {
  %abs = stablehlo.abs %x : tensor<5x$T>
  %negate = stablehlo.negate %x : tensor<5x$T>
  %sign = stablehlo.sign %x : tensor<5x$T>
  return %abs, %negate, %sign : tensor<5x$T>, tensor<5x$T>, tensor<5x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-0.5, 0.5, 1.5, 2.5, -0.25, max, -inf, nan] == [-1, 0, 1, 2, -1, max, -inf, nan],
//   [-0, 1, 2, 3, -0, max, -inf, nan], [-0, 0, 2, 2, -0, max, -inf, nan],
//   [-1, 1, 2, 3, -0, max, -inf, nan]
func.func @main(%x: tensor<8x$T>) -> (tensor<8x$T>, tensor<8x$T>, tensor<8x$T>, tensor<8x$T>) {
  %floor = stablehlo.floor %x : tensor<8x$T>
  %ceil = stablehlo.ceil %x : tensor<8x$T>
  %round_nearest_even = stablehlo.round_nearest_even %x : tensor<8x$T>
  %round_nearest_afz = stablehlo.round_nearest_afz %x : tensor<8x$T>
  return %floor, %ceil, %round_nearest_even, %round_nearest_afz : tensor<8x$T>, tensor<8x$T>, tensor<8x$T>, tensor<8x$T>
}
// -----
// Adding a half and truncating would round these up.
// run: [0.49999997, 8388609] == [0, 8388609]
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %round_nearest_afz = stablehlo.round_nearest_afz %x : tensor<2xf32>
  return %round_nearest_afz : tensor<2xf32>
}
// -----
// types: f16 bf16 f32 f64
// run: [max, inf, -inf, nan, -0] == [1, 0, 0, 0, 1]
func.func @main(%x: tensor<5x$T>) -> tensor<5xi1> {
  %is_finite = stablehlo.is_finite %x : (tensor<5x$T>) -> tensor<5xi1>
  return %is_finite : tensor<5xi1>
}
// -----
// Only NE holds with a NaN, and the zeros are equal.
// types: f8E5M2 f16 bf16 f32 f64
// run: [nan, 1, -0, -inf], [nan, nan, 0, 1] == [0, 0, 1, 0], [1, 1, 0, 1], [0, 0, 0, 1],
//   [0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 1, 0]
func.func @main(%x: tensor<4x$T>, %y: tensor<4x$T>)
    -> (tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>) {
  %eq = stablehlo.compare EQ, %x, %y : (tensor<4x$T>, tensor<4x$T>) -> tensor<4xi1>
  %ne = stablehlo.compare NE, %x, %y : (tensor<4x$T>, tensor<4x$T>) -> tensor<4xi1>
  %lt = stablehlo.compare LT, %x, %y : (tensor<4x$T>, tensor<4x$T>) -> tensor<4xi1>
  %le = stablehlo.compare LE, %x, %y : (tensor<4x$T>, tensor<4x$T>) -> tensor<4xi1>
  %gt = stablehlo.compare GT, %x, %y : (tensor<4x$T>, tensor<4x$T>) -> tensor<4xi1>
  %ge = stablehlo.compare GE, %x, %y : (tensor<4x$T>, tensor<4x$T>) -> tensor<4xi1>
  return %eq, %ne, %lt, %le, %gt, %ge : tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>, tensor<4xi1>
}
// -----
// types: f8E5M2 f16 bf16 f32 f64
// run: [nan, -nan, -0, inf, -2, 1], [nan, -inf, 0, nan, -1, -1] == [1, 0, 0, 0, 0, 0],
//   [0, 1, 1, 1, 1, 0]
func.func @main(%x: tensor<6x$T>, %y: tensor<6x$T>) -> (tensor<6xi1>, tensor<6xi1>) {
  %eq = stablehlo.compare EQ, %x, %y, TOTALORDER : (tensor<6x$T>, tensor<6x$T>) -> tensor<6xi1>
  %lt = stablehlo.compare LT, %x, %y, TOTALORDER : (tensor<6x$T>, tensor<6x$T>) -> tensor<6xi1>
  return %eq, %lt : tensor<6xi1>, tensor<6xi1>
}
// -----
// The upper bound wins when the bounds cross.
// types: f16 bf16 f32 f64
// run: [0], [-1, 0.5, 2, nan], [1] == [0, 0.5, 1, nan]
// run: [2], [-1, 0.5, 3, nan], [1] == [1, 1, 1, nan]
// run: [nan], [0], [1] == [nan]
func.func @main(%low: tensor<$T>, %x: tensor<4x$T>, %high: tensor<$T>) -> tensor<4x$T> {
  %0 = stablehlo.clamp %low, %x, %high : (tensor<$T>, tensor<4x$T>, tensor<$T>) -> tensor<4x$T>
  return %0 : tensor<4x$T>
}
// -----
// One rounding: the product alone would lose its last bit.
// run: [4097], [4097], [-16785408] == [1]
func.func @main(%x: tensor<f32>, %y: tensor<f32>, %z: tensor<f32>) -> tensor<f32> {
  %0 = "stablehlo.fma"(%x, %y, %z) : (tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
// -----
// The format of f16, without its subnormal numbers.
// types: f32 f64
// run: [2049, 2051, 65519, 65520, 0.00005, -0.00005, nan, -inf]
//   == [2048, 2052, 65504, inf, 0, -0, nan, -inf]
func.func @main(%x: tensor<8x$T>) -> tensor<8x$T> {
  %0 = stablehlo.reduce_precision %x, format = e5m10 : tensor<8x$T>
  return %0 : tensor<8x$T>
}
// -----
// Each format overflows in its own way.
// types: f8E3M4 f8E4M3 f8E5M2
// run: [max, -max], [max, -max] == [inf, -inf]
func.func @main(%x: tensor<2x$T>, %y: tensor<2x$T>) -> tensor<2x$T> {
  %add = stablehlo.add %x, %y : tensor<2x$T>
  return %add : tensor<2x$T>
}
// -----
// types: f8E4M3FN f8E4M3FNUZ f8E4M3B11FNUZ f8E5M2FNUZ f8E8M0FNU
// run: [max, 1], [max, 1] == [nan, 2]
func.func @main(%x: tensor<2x$T>, %y: tensor<2x$T>) -> tensor<2x$T> {
  %add = stablehlo.add %x, %y : tensor<2x$T>
  return %add : tensor<2x$T>
}
// -----
// types: f4E2M1FN f6E2M3FN f6E3M2FN
// run: [max, -max], [max, -max] == [max, -max]
func.func @main(%x: tensor<2x$T>, %y: tensor<2x$T>) -> tensor<2x$T> {
  %add = stablehlo.add %x, %y : tensor<2x$T>
  return %add : tensor<2x$T>
}
// -----
// The bits of -0 would be NaN.
// types: f8E4M3FNUZ f8E4M3B11FNUZ f8E5M2FNUZ
// run: [0, nan, 1] == [0x00, nan, -1], [0x00, nan, 1]
func.func @main(%x: tensor<3x$T>) -> (tensor<3x$T>, tensor<3x$T>) {
  %negate = stablehlo.negate %x : tensor<3x$T>
  %abs = stablehlo.abs %x : tensor<3x$T>
  return %negate, %abs : tensor<3x$T>, tensor<3x$T>
}
