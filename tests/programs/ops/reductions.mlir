// types: f16 bf16 f32 f64
// run: [[1, nan, 2], [-0, 0, -0], [-0, -0, -inf]], [-inf] == [nan, 0, -0], [1, nan, 2]
func.func @main(%x: tensor<3x3x$T>, %init: tensor<$T>) -> (tensor<3x$T>, tensor<3x$T>) {
  %0 = stablehlo.reduce(%x init: %init) applies stablehlo.maximum across dimensions = [1]
    : (tensor<3x3x$T>, tensor<$T>) -> tensor<3x$T>
  %1 = stablehlo.reduce(%x init: %init) applies stablehlo.maximum across dimensions = [0]
    : (tensor<3x3x$T>, tensor<$T>) -> tensor<3x$T>
  return %0, %1 : tensor<3x$T>, tensor<3x$T>
}
// -----
// Reducing nothing gives the initial value.
// types: i32 f32
// run: [], [7] == [7, 7], []
func.func @main(%x: tensor<2x0x$T>, %init: tensor<$T>) -> (tensor<2x$T>, tensor<0x$T>) {
  %0 = stablehlo.reduce(%x init: %init) applies stablehlo.maximum across dimensions = [1]
    : (tensor<2x0x$T>, tensor<$T>) -> tensor<2x$T>
  %1 = stablehlo.reduce(%x init: %init) applies stablehlo.add across dimensions = [0]
    : (tensor<2x0x$T>, tensor<$T>) -> tensor<0x$T>
  return %0, %1 : tensor<2x$T>, tensor<0x$T>
}
// -----
// The initial value counts once.
// types: i32 f32
// run: [1], [5] == [100005]
func.func @main(%x: tensor<100000x$T>, %init: tensor<$T>) -> tensor<$T> {
  %0 = stablehlo.reduce(%x init: %init) applies stablehlo.add across dimensions = [0]
    : (tensor<100000x$T>, tensor<$T>) -> tensor<$T>
  return %0 : tensor<$T>
}
// -----
// Narrow floats are summed in f32.
// types: bf16 f16 f8E5M2
// run: [1], [0] == [4096]
func.func @main(%x: tensor<4096x$T>, %init: tensor<$T>) -> tensor<$T> {
  %0 = stablehlo.reduce(%x init: %init) applies stablehlo.add across dimensions = [0]
    : (tensor<4096x$T>, tensor<$T>) -> tensor<$T>
  return %0 : tensor<$T>
}
// -----
// A combiner may be wider than its operands.
// run: [100], [0] == [300]
func.func @main(%x: tensor<3xi8>, %init: tensor<i8>) -> tensor<i32> {
  %0 = "stablehlo.reduce"(%x, %init) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {dimensions = array<i64: 0>} : (tensor<3xi8>, tensor<i8>) -> tensor<i32>
  return %0 : tensor<i32>
}
// -----
// Argmax as JAX writes it: a NaN wins, and a tie goes to the lowest index.
// types: f16 bf16 f32 f64
// run: [[1, 3, 3, 2], [1, inf, nan, 2], [-inf, -inf, -inf, -inf]], [-inf] == [1, 2, 0]
func.func @main(%x: tensor<3x4x$T>, %lowest: tensor<$T>) -> tensor<3xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %places = stablehlo.iota dim = 1 : tensor<3x4xi32>
  %0:2 = stablehlo.reduce(%x init: %lowest), (%places init: %zero) across dimensions = [1]
    : (tensor<3x4x$T>, tensor<3x4xi32>, tensor<$T>, tensor<i32>) -> (tensor<3x$T>, tensor<3xi32>)
  reducer(%a: tensor<$T>, %b: tensor<$T>) (%i: tensor<i32>, %j: tensor<i32>) {
    %greater = stablehlo.compare GT, %a, %b : (tensor<$T>, tensor<$T>) -> tensor<i1>
    %nan = stablehlo.compare NE, %a, %a : (tensor<$T>, tensor<$T>) -> tensor<i1>
    %wins = stablehlo.or %greater, %nan : tensor<i1>
    %tied = stablehlo.compare EQ, %a, %b : (tensor<$T>, tensor<$T>) -> tensor<i1>
    %earlier = stablehlo.compare LT, %i, %j : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %wins_tie = stablehlo.and %tied, %earlier : tensor<i1>
    %keeps = stablehlo.or %wins, %wins_tie : tensor<i1>
    %value = stablehlo.select %wins, %a, %b : tensor<i1>, tensor<$T>
    %index = stablehlo.select %keeps, %i, %j : tensor<i1>, tensor<i32>
    stablehlo.return %value, %index : tensor<$T>, tensor<i32>
  }
  return %0#1 : tensor<3xi32>
}
// -----
// Padding is skipped.
// types: i32 f32
// run: [1, 2, 3, 4], [100] == [101, 103, 106, 109, 107, 104]
func.func @main(%x: tensor<4x$T>, %init: tensor<$T>) -> tensor<6x$T> {
  %0 = "stablehlo.reduce_window"(%x, %init) ({
  ^bb0(%a: tensor<$T>, %b: tensor<$T>):
    %c = stablehlo.add %a, %b : tensor<$T>
    stablehlo.return %c : tensor<$T>
  }) {window_dimensions = array<i64: 3>, padding = dense<2> : tensor<1x2xi64>
  } : (tensor<4x$T>, tensor<$T>) -> tensor<6x$T>
  return %0 : tensor<6x$T>
}
// -----
// run: [1, 2, 4, 8], [0] == [1, 4, 2, 8]
func.func @main(%x: tensor<4xi32>, %init: tensor<i32>) -> tensor<4xi32> {
  %0 = "stablehlo.reduce_window"(%x, %init) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {window_dimensions = array<i64: 2>, window_strides = array<i64: 1>,
    base_dilations = array<i64: 2>, window_dilations = array<i64: 3>
  } : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}
// -----
// A cumulative sum, in which an infinity must not spoil what comes before it.
// types: f16 bf16 f32 f64
// run: [1, 2, inf, -inf], [0] == [1, 3, inf, nan]
func.func @main(%x: tensor<4x$T>, %init: tensor<$T>) -> tensor<4x$T> {
  %0 = "stablehlo.reduce_window"(%x, %init) ({
  ^bb0(%a: tensor<$T>, %b: tensor<$T>):
    %c = stablehlo.add %a, %b : tensor<$T>
    stablehlo.return %c : tensor<$T>
  }) {window_dimensions = array<i64: 4>, padding = dense<[[3, 0]]> : tensor<1x2xi64>
  } : (tensor<4x$T>, tensor<$T>) -> tensor<4x$T>
  return %0 : tensor<4x$T>
}
// -----
// The first of equals is selected, and padding never is.
// types: i32 bf16 f32
// run: [-3, -1, -1, -2], [1, 2, 4, 8, 16], [0] == [1, 6, 8, 16]
func.func @main(%x: tensor<4x$T>, %source: tensor<5x$T>, %init: tensor<$T>) -> tensor<4x$T> {
  %0 = "stablehlo.select_and_scatter"(%x, %source, %init) ({
  ^bb0(%a: tensor<$T>, %b: tensor<$T>):
    %c = stablehlo.compare GE, %a, %b : (tensor<$T>, tensor<$T>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }, {
  ^bb0(%a: tensor<$T>, %b: tensor<$T>):
    %c = stablehlo.add %a, %b : tensor<$T>
    stablehlo.return %c : tensor<$T>
  }) {window_dimensions = array<i64: 2>, padding = dense<1> : tensor<1x2xi64>
  } : (tensor<4x$T>, tensor<5x$T>, tensor<$T>) -> tensor<4x$T>
  return %0 : tensor<4x$T>
}
// -----
// Sorting is stable, and the zeros are equal.
// types: f16 bf16 f32 f64
// run: [2, 0, -0, 2, 0, -1] == [-1, 0, -0, 0, 2, 2], [5, 1, 2, 4, 0, 3]
func.func @main(%x: tensor<6x$T>) -> (tensor<6x$T>, tensor<6xi32>) {
  %places = stablehlo.iota dim = 0 : tensor<6xi32>
  %0:2 = "stablehlo.sort"(%x, %places) ({
  ^bb0(%a: tensor<$T>, %b: tensor<$T>, %i: tensor<i32>, %j: tensor<i32>):
    %c = stablehlo.compare LT, %a, %b : (tensor<$T>, tensor<$T>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<6x$T>, tensor<6xi32>) -> (tensor<6x$T>, tensor<6xi32>)
  return %0#0, %0#1 : tensor<6x$T>, tensor<6xi32>
}
// -----
// types: f16 bf16 f32 f64
// run: [nan, 0, -0, inf, -nan, -inf] == [nan, -inf, -0, 0, inf, nan], [4, 5, 2, 1, 3, 0]
func.func @main(%x: tensor<6x$T>) -> (tensor<6x$T>, tensor<6xi32>) {
  %places = stablehlo.iota dim = 0 : tensor<6xi32>
  %0:2 = "stablehlo.sort"(%x, %places) ({
  ^bb0(%a: tensor<$T>, %b: tensor<$T>, %i: tensor<i32>, %j: tensor<i32>):
    %c = stablehlo.compare LT, %a, %b, TOTALORDER : (tensor<$T>, tensor<$T>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<6x$T>, tensor<6xi32>) -> (tensor<6x$T>, tensor<6xi32>)
  return %0#0, %0#1 : tensor<6x$T>, tensor<6xi32>
}
// -----
// Ties go to the lowest index.
// types: f16 bf16 f32 f64
// run: [[1, 3, 3, 1], [-0, nan, 0, -inf]] == [[3, 3, 1], [nan, 0, -0]], [[1, 2, 0], [1, 2, 0]]
func.func @main(%x: tensor<2x4x$T>) -> (tensor<2x3x$T>, tensor<2x3xi32>) {
  %values, %indices = chlo.top_k(%x, k = 3) : tensor<2x4x$T> -> (tensor<2x3x$T>, tensor<2x3xi32>)
  return %values, %indices : tensor<2x3x$T>, tensor<2x3xi32>
}
// -----
// types: bf16 f32 f64
// run: [[1, 10], [3, 12]], [2, 4], [0, 1] ~= [[-1, -1], [1, 3]], [2, 11], [1, 1], [[-1, -1],
//   [1, 3]], [[-0.75, -1.5], [0.75, 1.5]], [1, 1], [4, 22]
func.func @main(%x: tensor<2x2x$T>, %scale: tensor<2x$T>, %offset: tensor<2x$T>)
    -> (tensor<2x2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x2x$T>, tensor<2x2x$T>, tensor<2x$T>, tensor<2x$T>) {
  %0, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset)
    {epsilon = 3.0 : f32, feature_index = 1 : i64}
    : (tensor<2x2x$T>, tensor<2x$T>, tensor<2x$T>) -> (tensor<2x2x$T>, tensor<2x$T>, tensor<2x$T>)
  %1 = "stablehlo.batch_norm_inference"(%x, %scale, %offset, %mean, %variance)
    {epsilon = 3.0 : f32, feature_index = 1 : i64}
    : (tensor<2x2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>) -> tensor<2x2x$T>
  %2:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %x)
    {epsilon = 3.0 : f32, feature_index = 1 : i64}
    : (tensor<2x2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x2x$T>)
    -> (tensor<2x2x$T>, tensor<2x$T>, tensor<2x$T>)
  return %0, %mean, %variance, %1, %2#0, %2#1, %2#2 : tensor<2x2x$T>, tensor<2x$T>, tensor<2x$T>, tensor<2x2x$T>, tensor<2x2x$T>, tensor<2x$T>, tensor<2x$T>
}
