// Overflow wraps.
// types: i2 i4 i8 i16 i32 i64
// run: [max, min, min, max], [1, -1, min, max] == [min, max, 0, -2], [max, min, 0, 1]
func.func @main(%x: tensor<4x$T>, %y: tensor<4x$T>) -> (tensor<4x$T>, tensor<4x$T>) {
  %add = stablehlo.add %x, %y : tensor<4x$T>
  %multiply = stablehlo.multiply %x, %y : tensor<4x$T>
  return %add, %multiply : tensor<4x$T>, tensor<4x$T>
}
// -----
// types: i2 i4 i8 i16 i32 i64
// run: [min, max, 0], [1, -1, min] == [max, min, min]
func.func @main(%x: tensor<3x$T>, %y: tensor<3x$T>) -> tensor<3x$T> {
  %subtract = stablehlo.subtract %x, %y : tensor<3x$T>
  return %subtract : tensor<3x$T>
}
// -----
// types: ui2 ui4 ui8 ui16 ui32 ui64
// run: [max, 0, max], [1, 1, max] == [0, 1, -2], [-2, max, 0], [max, 0, 1]
func.func @main(%x: tensor<3x$T>, %y: tensor<3x$T>) -> (tensor<3x$T>, tensor<3x$T>, tensor<3x$T>) {
  %add = stablehlo.add %x, %y : tensor<3x$T>
  %subtract = stablehlo.subtract %x, %y : tensor<3x$T>
  %multiply = stablehlo.multiply %x, %y : tensor<3x$T>
  return %add, %subtract, %multiply : tensor<3x$T>, tensor<3x$T>, tensor<3x$T>
}
// -----
// Division truncates, and never traps.
// types: i4 i8 i16 i32 i64
// run: [7, -7, 7, -7, 5, -5, 0, min], [2, 2, -2, -2, 0, 0, 0, -1]
//   == [3, -3, -3, 3, -1, -1, -1, min], [1, -1, 1, -1, 5, -5, 0, 0]
func.func @main(%x: tensor<8x$T>, %y: tensor<8x$T>) -> (tensor<8x$T>, tensor<8x$T>) {
  %divide = stablehlo.divide %x, %y : tensor<8x$T>
  %remainder = stablehlo.remainder %x, %y : tensor<8x$T>
  return %divide, %remainder : tensor<8x$T>, tensor<8x$T>
}
// -----
// types: ui4 ui8 ui16 ui32 ui64
// run: [7, 5, max, 1], [2, 0, max, max] == [3, max, 1, 0], [1, 5, 0, 1]
func.func @main(%x: tensor<4x$T>, %y: tensor<4x$T>) -> (tensor<4x$T>, tensor<4x$T>) {
  %divide = stablehlo.divide %x, %y : tensor<4x$T>
  %remainder = stablehlo.remainder %x, %y : tensor<4x$T>
  return %divide, %remainder : tensor<4x$T>, tensor<4x$T>
}
// -----
// A constant divisor follows the same rules.
// types: i4 i8 i16 i32 i64
// run: [7, -7, min] == [-1], [7, -7, min], [-7, 7, min], [0], [1, -1, 0]
func.func @main(%x: tensor<3x$T>)
    -> (tensor<3x$T>, tensor<3x$T>, tensor<3x$T>, tensor<3x$T>, tensor<3x$T>) {
  %zero = stablehlo.constant dense<0> : tensor<3x$T>
  %minus_one = stablehlo.constant dense<-1> : tensor<3x$T>
  %two = stablehlo.constant dense<2> : tensor<3x$T>
  %0 = stablehlo.divide %x, %zero : tensor<3x$T>
  %1 = stablehlo.remainder %x, %zero : tensor<3x$T>
  %2 = stablehlo.divide %x, %minus_one : tensor<3x$T>
  %3 = stablehlo.remainder %x, %minus_one : tensor<3x$T>
  %4 = stablehlo.remainder %x, %two : tensor<3x$T>
  return %0, %1, %2, %3, %4 : tensor<3x$T>, tensor<3x$T>, tensor<3x$T>, tensor<3x$T>, tensor<3x$T>
}
// -----
// A count at the width or past it shifts everything out. A negative count is a large one.
// types: i4 i8 i16 i32 i64
// run: [3, -2, -2, 5, -2, -2], [1, 1, bits, bits, -1, max] == [6, -4, 0, 0, 0, 0],
//   [1, max, 0, 0, 0, 0], [1, -1, -1, 0, -1, -1]
func.func @main(%x: tensor<6x$T>, %y: tensor<6x$T>) -> (tensor<6x$T>, tensor<6x$T>, tensor<6x$T>) {
  %shift_left = stablehlo.shift_left %x, %y : tensor<6x$T>
  %shift_right_logical = stablehlo.shift_right_logical %x, %y : tensor<6x$T>
  %shift_right_arithmetic = stablehlo.shift_right_arithmetic %x, %y : tensor<6x$T>
  return %shift_left, %shift_right_logical, %shift_right_arithmetic : tensor<6x$T>, tensor<6x$T>, tensor<6x$T>
}
// -----
// An arithmetic shift copies the top bit of an unsigned integer too.
// types: ui4 ui8 ui16 ui32 ui64
// run: [max, max, 6, 6], [1, bits, 1, bits] == [max, max, 3, 0]
func.func @main(%x: tensor<4x$T>, %y: tensor<4x$T>) -> tensor<4x$T> {
  %shift_right_arithmetic = stablehlo.shift_right_arithmetic %x, %y : tensor<4x$T>
  return %shift_right_arithmetic : tensor<4x$T>
}
// -----
// types: i2 i4 i8 i16 i32 i64
// run: [min, -1, 0, 1] == [min, 1, 0, 1], [min, 1, 0, -1], [-1, -1, 0, 1], [max, 0, -1, -2]
func.func @main(%x: tensor<4x$T>) -> (tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>) {
  %abs = stablehlo.abs %x : tensor<4x$T>
  %negate = stablehlo.negate %x : tensor<4x$T>
  %sign = stablehlo.sign %x : tensor<4x$T>
  %not = stablehlo.not %x : tensor<4x$T>
  return %abs, %negate, %sign, %not : tensor<4x$T>, tensor<4x$T>, tensor<4x$T>, tensor<4x$T>
}
// -----
// types: i2 i4 i8 i16 i32 i64
// run: [0, -1, min] == [bits, 0, 0], [0, bits, 1]
func.func @main(%x: tensor<3x$T>) -> (tensor<3x$T>, tensor<3x$T>) {
  %count_leading_zeros = stablehlo.count_leading_zeros %x : tensor<3x$T>
  %popcnt = stablehlo.popcnt %x : tensor<3x$T>
  return %count_leading_zeros, %popcnt : tensor<3x$T>, tensor<3x$T>
}
// -----
// A negative power is 0 unless the base is 1 or -1.
// types: i4 i8 i16 i32 i64
// run: [2, -2, 0, 2, 0, 1, -1, -1, 2], [2, 3, 0, -1, -1, -3, -3, -2, bits]
//   == [4, -8, 1, 0, 0, 1, -1, 1, 0]
func.func @main(%x: tensor<9x$T>, %y: tensor<9x$T>) -> tensor<9x$T> {
  %power = stablehlo.power %x, %y : tensor<9x$T>
  return %power : tensor<9x$T>
}
// -----
// types: ui2 ui4 ui8 ui16 ui32 ui64
// run: [max, 0], [1, max] == [1, 0], [max, max]
func.func @main(%x: tensor<2x$T>, %y: tensor<2x$T>) -> (tensor<2x$T>, tensor<2x$T>) {
  %minimum = stablehlo.minimum %x, %y : tensor<2x$T>
  %maximum = stablehlo.maximum %x, %y : tensor<2x$T>
  return %minimum, %maximum : tensor<2x$T>, tensor<2x$T>
}
// -----
// types: ui2 ui4 ui8 ui16 ui32 ui64
// run: [max, 0, 1], [1, max, 1] == [0, 1, 0], [1, 0, 1]
func.func @main(%x: tensor<3x$T>, %y: tensor<3x$T>) -> (tensor<3xi1>, tensor<3xi1>) {
  %lt = stablehlo.compare LT, %x, %y : (tensor<3x$T>, tensor<3x$T>) -> tensor<3xi1>
  %ge = stablehlo.compare GE, %x, %y : (tensor<3x$T>, tensor<3x$T>) -> tensor<3xi1>
  return %lt, %ge : tensor<3xi1>, tensor<3xi1>
}
// -----
// types: i2 i4 i8 i16 i32 i64
// run: [min, 1, -1], [max, -1, -1] == [1, 0, 0], [0, 1, 1]
func.func @main(%x: tensor<3x$T>, %y: tensor<3x$T>) -> (tensor<3xi1>, tensor<3xi1>) {
  %lt = stablehlo.compare LT, %x, %y : (tensor<3x$T>, tensor<3x$T>) -> tensor<3xi1>
  %ge = stablehlo.compare GE, %x, %y : (tensor<3x$T>, tensor<3x$T>) -> tensor<3xi1>
  return %lt, %ge : tensor<3xi1>, tensor<3xi1>
}
// -----
// On predicates, a sum is `or` and a product is `and`.
// run: [0, 0, 1, 1], [0, 1, 0, 1] == [0, 1, 1, 1], [0, 0, 0, 1], [0, 1, 1, 0]
func.func @main(%x: tensor<4xi1>, %y: tensor<4xi1>) -> (tensor<4xi1>, tensor<4xi1>, tensor<4xi1>) {
  %add = stablehlo.add %x, %y : tensor<4xi1>
  %multiply = stablehlo.multiply %x, %y : tensor<4xi1>
  %xor = stablehlo.xor %x, %y : tensor<4xi1>
  return %add, %multiply, %xor : tensor<4xi1>, tensor<4xi1>, tensor<4xi1>
}
// -----
// Any byte but 0 is true.
// run: [0x00, 0x01, 0x02, 0xff] == [1, 0, 0, 0]
func.func @main(%x: tensor<4xi1>) -> tensor<4xi1> {
  %not = stablehlo.not %x : tensor<4xi1>
  return %not : tensor<4xi1>
}
// -----
// The bits above a narrow integer are ignored.
// types: i4 ui4
// run: [0xf1, 0x5f], [0x21, 0x00] == [2, -1]
func.func @main(%x: tensor<2x$T>, %y: tensor<2x$T>) -> tensor<2x$T> {
  %add = stablehlo.add %x, %y : tensor<2x$T>
  return %add : tensor<2x$T>
}
// -----
// types: i8 i16 i32 i64
// run: [-1, min, min, max, 3], [1, 2, -2, 4, 5] == [-1, -1, 1, 1, 0]
func.func @main(%x: tensor<5x$T>, %y: tensor<5x$T>) -> tensor<5x$T> {
  %mulhi = chlo.mulhi %x, %y : tensor<5x$T>, tensor<5x$T> -> tensor<5x$T>
  return %mulhi : tensor<5x$T>
}
// -----
// types: ui8 ui16 ui32 ui64
// run: [max, max, 3], [max, 2, 5] == [-2, 1, 0]
func.func @main(%x: tensor<3x$T>, %y: tensor<3x$T>) -> tensor<3x$T> {
  %mulhi = chlo.mulhi %x, %y : tensor<3x$T>, tensor<3x$T> -> tensor<3x$T>
  return %mulhi : tensor<3x$T>
}
