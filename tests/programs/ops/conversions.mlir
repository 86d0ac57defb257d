// Floats truncate and saturate, and NaN gives 0.
// types: i4 i8 i16 i32 i64
// run: [2.9, -2.9, 1e30, -1e30, inf, nan] == [2, -2, max, min, max, 0]
func.func @main(%x: tensor<6xf32>) -> tensor<6x$T> {
  %convert = stablehlo.convert %x : (tensor<6xf32>) -> tensor<6x$T>
  return %convert : tensor<6x$T>
}
// -----
// types: ui2 ui4 ui8 ui16 ui32 ui64
// run: [2.9, -0.9, -5, 1e30, nan] == [2, 0, 0, max, 0]
func.func @main(%x: tensor<5xf32>) -> tensor<5x$T> {
  %convert = stablehlo.convert %x : (tensor<5xf32>) -> tensor<5x$T>
  return %convert : tensor<5x$T>
}
// -----
// types: i4 i8 i16 i32 i64
// run: [2.9, -2.9, 1e30, -1e30, inf, nan] == [2, -2, max, min, max, 0]
func.func @main(%x: tensor<6xf64>) -> tensor<6x$T> {
  %convert = stablehlo.convert %x : (tensor<6xf64>) -> tensor<6x$T>
  return %convert : tensor<6x$T>
}
// -----
// types: ui2 ui4 ui8 ui16 ui32 ui64
// run: [2.9, -0.9, -5, 1e30, nan] == [2, 0, 0, max, 0]
func.func @main(%x: tensor<5xf64>) -> tensor<5x$T> {
  %convert = stablehlo.convert %x : (tensor<5xf64>) -> tensor<5x$T>
  return %convert : tensor<5x$T>
}
// -----
// run: [9223372036854775808, 18446742974197923840] == [9223372036854775808, 18446742974197923840]
func.func @main(%x: tensor<2xf32>) -> tensor<2xui64> {
  %convert = stablehlo.convert %x : (tensor<2xf32>) -> tensor<2xui64>
  return %convert : tensor<2xui64>
}
// -----
// types: f32 f64
// run: [max, 9223372036854775808] == [18446744073709551616, 9223372036854775808]
func.func @main(%x: tensor<2xui64>) -> tensor<2x$T> {
  %convert = stablehlo.convert %x : (tensor<2xui64>) -> tensor<2x$T>
  return %convert : tensor<2x$T>
}
// -----
// Integers wrap.
// run: [300, -129, -1] == [44, 127, -1]
func.func @main(%x: tensor<3xi32>) -> tensor<3xi8> {
  %convert = stablehlo.convert %x : (tensor<3xi32>) -> tensor<3xi8>
  return %convert : tensor<3xi8>
}
// -----
// types: ui4 ui8 ui16 ui32 ui64
// run: [-1, 5] == [max, 5]
func.func @main(%x: tensor<2xi8>) -> tensor<2x$T> {
  %convert = stablehlo.convert %x : (tensor<2xi8>) -> tensor<2x$T>
  return %convert : tensor<2x$T>
}
// -----
// types: f16 bf16 f32 f64
// run: [0, -0, 0.25, nan] == [0, 0, 1, 1]
func.func @main(%x: tensor<4x$T>) -> tensor<4xi1> {
  %convert = stablehlo.convert %x : (tensor<4x$T>) -> tensor<4xi1>
  return %convert : tensor<4xi1>
}
// -----
// types: i2 i32 ui64 bf16 f64
// run: [0, 1] == [0, 1]
func.func @main(%x: tensor<2xi1>) -> tensor<2x$T> {
  %convert = stablehlo.convert %x : (tensor<2xi1>) -> tensor<2x$T>
  return %convert : tensor<2x$T>
}
// -----
// Rounding by way of f32 would make these ties.
// run: [1.0004882812509095] == [0x3c01]
func.func @main(%x: tensor<1xf64>) -> tensor<1xf16> {
  %convert = stablehlo.convert %x : (tensor<1xf64>) -> tensor<1xf16>
  return %convert : tensor<1xf16>
}
// -----
// run: [1.0039062500009095] == [0x3f81]
func.func @main(%x: tensor<1xf64>) -> tensor<1xbf16> {
  %convert = stablehlo.convert %x : (tensor<1xf64>) -> tensor<1xbf16>
  return %convert : tensor<1xbf16>
}
// -----
// types: i32 ui32 i64
// run: [1077936129] == [0x4e81]
func.func @main(%x: tensor<1x$T>) -> tensor<1xbf16> {
  %convert = stablehlo.convert %x : (tensor<1x$T>) -> tensor<1xbf16>
  return %convert : tensor<1xbf16>
}
// -----
// types: i64 ui64
// run: [4611686293305294849] == [0x5e800001]
func.func @main(%x: tensor<1x$T>) -> tensor<1xf32> {
  %convert = stablehlo.convert %x : (tensor<1x$T>) -> tensor<1xf32>
  return %convert : tensor<1xf32>
}
// -----
// run: [448, 464, 465, inf, 0.0009765625, 0.001] == [448, 448, nan, nan, 0, 0x01]
func.func @main(%x: tensor<6xf32>) -> tensor<6xf8E4M3FN> {
  %convert = stablehlo.convert %x : (tensor<6xf32>) -> tensor<6xf8E4M3FN>
  return %convert : tensor<6xf8E4M3FN>
}
// -----
// run: [0.25, 0.75, 5, 100, -inf] == [0, 1, 4, 6, -6]
func.func @main(%x: tensor<5xf32>) -> tensor<5xf4E2M1FN> {
  %convert = stablehlo.convert %x : (tensor<5xf32>) -> tensor<5xf4E2M1FN>
  return %convert : tensor<5xf4E2M1FN>
}
// -----
// run: [1, 1.4, 1.5, 0, -1, inf] == [1, 1, 2, nan, nan, nan]
func.func @main(%x: tensor<6xf32>) -> tensor<6xf8E8M0FNU> {
  %convert = stablehlo.convert %x : (tensor<6xf32>) -> tensor<6xf8E8M0FNU>
  return %convert : tensor<6xf8E8M0FNU>
}
// -----
// types: complex<f32> complex<f64>
// run: [(1.5, 9), (-2, 9)] == [1, -2]
func.func @main(%x: tensor<2x$T>) -> tensor<2xi32> {
  %convert = stablehlo.convert %x : (tensor<2x$T>) -> tensor<2xi32>
  return %convert : tensor<2xi32>
}
// -----
// types: complex<f32> complex<f64>
// run: [3, -2] == [(3, 0), (-2, 0)]
func.func @main(%x: tensor<2xi32>) -> tensor<2x$T> {
  %convert = stablehlo.convert %x : (tensor<2xi32>) -> tensor<2x$T>
  return %convert : tensor<2x$T>
}
// -----
// A bitcast keeps a NaN's payload.
// run: [0x7f800001, -0] == [0x7f800001, min]
func.func @main(%x: tensor<2xf32>) -> tensor<2xi32> {
  %bitcast_convert = stablehlo.bitcast_convert %x : (tensor<2xf32>) -> tensor<2xi32>
  return %bitcast_convert : tensor<2xi32>
}
// -----
// The first narrow element has the lowest bits.
// run: [1, 0x04030201], [[0, 0, -128, 63], [1, 2, 3, 4]] == [[0, 0, -128, 63], [1, 2, 3, 4]],
//   [1, 0x04030201]
func.func @main(%wide: tensor<2xf32>, %narrow: tensor<2x4xi8>) -> (tensor<2x4xi8>, tensor<2xf32>) {
  %0 = stablehlo.bitcast_convert %wide : (tensor<2xf32>) -> tensor<2x4xi8>
  %1 = stablehlo.bitcast_convert %narrow : (tensor<2x4xi8>) -> tensor<2xf32>
  return %0, %1 : tensor<2x4xi8>, tensor<2xf32>
}
// -----
// run: [0xf3], [3, -1] == [3, -1], [0xf3]
func.func @main(%wide: tensor<ui8>, %narrow: tensor<2xi4>) -> (tensor<2xi4>, tensor<ui8>) {
  %0 = stablehlo.bitcast_convert %wide : (tensor<ui8>) -> tensor<2xi4>
  %1 = stablehlo.bitcast_convert %narrow : (tensor<2xi4>) -> tensor<ui8>
  return %0, %1 : tensor<2xi4>, tensor<ui8>
}
// -----
// run: [0x85], [1, 0, 1, 0, 0, 0, 0, 1] == [1, 0, 1, 0, 0, 0, 0, 1], [0x85]
func.func @main(%wide: tensor<ui8>, %narrow: tensor<8xi1>) -> (tensor<8xi1>, tensor<ui8>) {
  %0 = stablehlo.bitcast_convert %wide : (tensor<ui8>) -> tensor<8xi1>
  %1 = stablehlo.bitcast_convert %narrow : (tensor<8xi1>) -> tensor<ui8>
  return %0, %1 : tensor<8xi1>, tensor<ui8>
}
// -----
// run: [(2, 0x000000003f800000)], [(0, 2), (1, 0)] == [(0, 2), (1, 0)], [(2, 0x000000003f800000)]
func.func @main(%wide: tensor<complex<f64>>, %narrow: tensor<2xcomplex<f32>>)
    -> (tensor<2xcomplex<f32>>, tensor<complex<f64>>) {
  %0 = stablehlo.bitcast_convert %wide : (tensor<complex<f64>>) -> tensor<2xcomplex<f32>>
  %1 = stablehlo.bitcast_convert %narrow : (tensor<2xcomplex<f32>>) -> tensor<complex<f64>>
  return %0, %1 : tensor<2xcomplex<f32>>, tensor<complex<f64>>
}
