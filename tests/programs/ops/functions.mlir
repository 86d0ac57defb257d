// types: f16 bf16 f32 f64
// run: [-inf, inf, nan, -0, 20000, -20000] == [0, inf, nan, 1, inf, 0],
//   [-1, inf, nan, -0, inf, -1], [0, inf, nan, 1, inf, 0]
func.func @main(%x: tensor<6x$T>) -> (tensor<6x$T>, tensor<6x$T>, tensor<6x$T>) {
  %exponential = stablehlo.exponential %x : tensor<6x$T>
  %exponential_minus_one = stablehlo.exponential_minus_one %x : tensor<6x$T>
  %exp2 = stablehlo.exp2 %x : tensor<6x$T>
  return %exponential, %exponential_minus_one, %exp2 : tensor<6x$T>, tensor<6x$T>, tensor<6x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [0, -0, -1, inf, nan, 1] == [-inf, -inf, nan, inf, nan, 0], [-inf, -inf, nan, inf, nan, 0],
//   [0, -0, nan, inf, nan, 1], [inf, -inf, nan, 0, nan, 1]
func.func @main(%x: tensor<6x$T>) -> (tensor<6x$T>, tensor<6x$T>, tensor<6x$T>, tensor<6x$T>) {
  %log = stablehlo.log %x : tensor<6x$T>
  %log2 = stablehlo.log2 %x : tensor<6x$T>
  %sqrt = stablehlo.sqrt %x : tensor<6x$T>
  %rsqrt = stablehlo.rsqrt %x : tensor<6x$T>
  return %log, %log2, %sqrt, %rsqrt : tensor<6x$T>, tensor<6x$T>, tensor<6x$T>, tensor<6x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-1, -2, -0, inf, tiny] == [-inf, nan, -0, inf, tiny]
func.func @main(%x: tensor<5x$T>) -> tensor<5x$T> {
  %log_plus_one = stablehlo.log_plus_one %x : tensor<5x$T>
  return %log_plus_one : tensor<5x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-0, inf, nan] == [-0, nan, nan], [1, nan, nan], [-0, nan, nan]
func.func @main(%x: tensor<3x$T>) -> (tensor<3x$T>, tensor<3x$T>, tensor<3x$T>) {
  %sine = stablehlo.sine %x : tensor<3x$T>
  %cosine = stablehlo.cosine %x : tensor<3x$T>
  %tan = stablehlo.tan %x : tensor<3x$T>
  return %sine, %cosine, %tan : tensor<3x$T>, tensor<3x$T>, tensor<3x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-0, inf, -inf, max, -max, nan] ~= [-0, 1, -1, 1, -1, nan], [0.5, 1, 0, 1, 0, nan],
//   [-0, 1, -1, 1, -1, nan], [1, 0, 2, 0, 2, nan]
func.func @main(%x: tensor<6x$T>) -> (tensor<6x$T>, tensor<6x$T>, tensor<6x$T>, tensor<6x$T>) {
  %tanh = stablehlo.tanh %x : tensor<6x$T>
  %logistic = stablehlo.logistic %x : tensor<6x$T>
  %erf = chlo.erf %x : tensor<6x$T> -> tensor<6x$T>
  %erfc = chlo.erfc %x : tensor<6x$T> -> tensor<6x$T>
  return %tanh, %logistic, %erf, %erfc : tensor<6x$T>, tensor<6x$T>, tensor<6x$T>, tensor<6x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-8, -0, inf, nan] == [-2, -0, inf, nan]
func.func @main(%x: tensor<4x$T>) -> tensor<4x$T> {
  %cbrt = stablehlo.cbrt %x : tensor<4x$T>
  return %cbrt : tensor<4x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [nan, 1, -2, -2, -0, -0, -1, 0.5, -inf], [0, nan, 3, 0.5, -1, 3, inf, inf, 0.5]
//   == [1, 1, -8, nan, -inf, -0, 1, 0, inf]
func.func @main(%x: tensor<9x$T>, %y: tensor<9x$T>) -> tensor<9x$T> {
  %power = stablehlo.power %x, %y : tensor<9x$T>
  return %power : tensor<9x$T>
}
// -----
// A constant exponent follows the same rules.
// types: f16 bf16 f32 f64
// run: [-0, -inf, 4] == [0, inf, 2]
func.func @main(%x: tensor<3x$T>) -> tensor<3x$T> {
  %half = stablehlo.constant dense<0.5> : tensor<3x$T>
  %0 = stablehlo.power %x, %half : tensor<3x$T>
  return %0 : tensor<3x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [0, -0, -0, 1, inf, nan], [-0, -1, 0, 0, -inf, 1]
//   ~= [3.141592653589793, -3.141592653589793, -0, 1.5707963267948966, 2.356194490192345, nan]
func.func @main(%x: tensor<6x$T>, %y: tensor<6x$T>) -> tensor<6x$T> {
  %atan2 = stablehlo.atan2 %x, %y : tensor<6x$T>
  return %atan2 : tensor<6x$T>
}
// -----
// Large arguments are reduced exactly.
// types: f32 f64
// run: [1267650600228229401496703205376] ~= [-0.8721836054182673], [0.48917865697472146]
func.func @main(%x: tensor<1x$T>) -> (tensor<1x$T>, tensor<1x$T>) {
  %sine = stablehlo.sine %x : tensor<1x$T>
  %cosine = stablehlo.cosine %x : tensor<1x$T>
  return %sine, %cosine : tensor<1x$T>, tensor<1x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-0, 1, -1, 2, 0.5]
//   ~= [-0, 1.5707963267948966, -1.5707963267948966, nan, 0.5235987755982989],
//   [1.5707963267948966, 0, 3.141592653589793, nan, 1.0471975511965979],
//   [-0, inf, -inf, nan, 0.5493061443340549], [-0, inf, -inf, nan, 0.4769362762044699]
func.func @main(%x: tensor<5x$T>) -> (tensor<5x$T>, tensor<5x$T>, tensor<5x$T>, tensor<5x$T>) {
  %asin = chlo.asin %x : tensor<5x$T> -> tensor<5x$T>
  %acos = chlo.acos %x : tensor<5x$T> -> tensor<5x$T>
  %atanh = chlo.atanh %x : tensor<5x$T> -> tensor<5x$T>
  %erf_inv = chlo.erf_inv %x : tensor<5x$T> -> tensor<5x$T>
  return %asin, %acos, %atanh, %erf_inv : tensor<5x$T>, tensor<5x$T>, tensor<5x$T>, tensor<5x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-0, 1, -inf, inf] ~= [-0, 1.1752011936438014, -inf, inf],
//   [1, 1.5430806348152437, inf, inf], [-0, 0.881373587019543, -inf, inf], [nan, 0, nan, inf],
//   [-0, 0.7853981633974483, -1.5707963267948966, 1.5707963267948966]
func.func @main(%x: tensor<4x$T>)
    -> (tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>) {
  %sinh = chlo.sinh %x : tensor<4x$T> -> tensor<4x$T>
  %cosh = chlo.cosh %x : tensor<4x$T> -> tensor<4x$T>
  %asinh = chlo.asinh %x : tensor<4x$T> -> tensor<4x$T>
  %acosh = chlo.acosh %x : tensor<4x$T> -> tensor<4x$T>
  %atan = chlo.atan %x : tensor<4x$T> -> tensor<4x$T>
  return %sinh, %cosh, %asinh, %acosh, %atan : tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [1, 2, 0, -3, 0.5, -1.5, 100, inf]
//   ~= [0, 0, inf, inf, 0.5723649429247001, 0.860047015376481, 359.1342053695754, inf],
//   [-0.5772156649015329, 0.42278433509846713, nan, nan, -1.9635100260214235, 0.7031566406452432, 4.600161852738087, inf]
func.func @main(%x: tensor<8x$T>) -> (tensor<8x$T>, tensor<8x$T>) {
  %lgamma = chlo.lgamma %x : tensor<8x$T> -> tensor<8x$T>
  %digamma = chlo.digamma %x : tensor<8x$T> -> tensor<8x$T>
  return %lgamma, %digamma : tensor<8x$T>, tensor<8x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [-0, 1, -30, inf] ~= [-0, 0.20791041534970844, -0.07191633059864755, 0]
func.func @main(%x: tensor<4x$T>) -> tensor<4x$T> {
  %bessel_i1e = chlo.bessel_i1e %x : tensor<4x$T> -> tensor<4x$T>
  return %bessel_i1e : tensor<4x$T>
}
// -----
// types: f32 f64
// run: [2, 3, 2, 1, 0.5, 2, 3, 2.5], [1, 0.25, -12.5, 1, 1, -1, -1, -0.5]
//   ~= [1.6449340668482264, 64.66386996876847, 9.79271917648778, inf, nan, inf, nan, nan]
func.func @main(%x: tensor<8x$T>, %y: tensor<8x$T>) -> tensor<8x$T> {
  %zeta = chlo.zeta %x, %y : tensor<8x$T>, tensor<8x$T> -> tensor<8x$T>
  return %zeta : tensor<8x$T>
}
// -----
// types: f32 f64
// run: [0, 1, 2, 1.5, -1], [3, 1, 0.5, 1, 1]
//   ~= [0.9227843350984671, 1.6449340668482264, -16.82879664423432, nan, nan]
func.func @main(%x: tensor<5x$T>, %y: tensor<5x$T>) -> tensor<5x$T> {
  %polygamma = chlo.polygamma %x, %y : tensor<5x$T>, tensor<5x$T> -> tensor<5x$T>
  return %polygamma : tensor<5x$T>
}
// -----
// types: f8E5M2 f16 bf16 f32 f64
// run: [0, 0, -tiny, max, inf, 0, nan, 1], [1, -1, 1, inf, 0, -0, 1, nan]
//   == [tiny, -tiny, -0, inf, max, -0, nan, nan]
func.func @main(%x: tensor<8x$T>, %y: tensor<8x$T>) -> tensor<8x$T> {
  %next_after = chlo.next_after %x, %y : tensor<8x$T>, tensor<8x$T> -> tensor<8x$T>
  return %next_after : tensor<8x$T>
}
// -----
// types: f8E4M3FNUZ f4E2M1FN
// run: [0, -tiny, tiny], [-1, 1, -1] == [-tiny, -0, 0]
func.func @main(%x: tensor<3x$T>, %y: tensor<3x$T>) -> tensor<3x$T> {
  %next_after = chlo.next_after %x, %y : tensor<3x$T>, tensor<3x$T> -> tensor<3x$T>
  return %next_after : tensor<3x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [inf, -inf, max, nan] == [1, 1, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]
func.func @main(%x: tensor<4x$T>) -> (tensor<4xi1>, tensor<4xi1>, tensor<4xi1>) {
  %is_inf = chlo.is_inf %x : tensor<4x$T> -> tensor<4xi1>
  %is_neg_inf = chlo.is_neg_inf %x : tensor<4x$T> -> tensor<4xi1>
  %is_pos_inf = chlo.is_pos_inf %x : tensor<4x$T> -> tensor<4xi1>
  return %is_inf, %is_neg_inf, %is_pos_inf : tensor<4xi1>, tensor<4xi1>, tensor<4xi1>
}
