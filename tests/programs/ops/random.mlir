// Random123's known answer for a key and a counter of zero.
// run: [0, 0] == [0, 1], [0x6b200159, 0x99ba4efe]
func.func @main(%state: tensor<2xui64>) -> (tensor<2xui64>, tensor<2xui32>) {
  %next, %bits = stablehlo.rng_bit_generator %state, algorithm = THREE_FRY
    : (tensor<2xui64>) -> (tensor<2xui64>, tensor<2xui32>)
  return %next, %bits : tensor<2xui64>, tensor<2xui32>
}
// -----
// Likewise for all zeros and for all ones, where the counter wraps.
// run: [0] == [0, 1, 0], [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]
// run: [max] == [max, 0, 0], [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]
func.func @main(%state: tensor<3xui64>) -> (tensor<3xui64>, tensor<4xui32>) {
  %next, %bits = stablehlo.rng_bit_generator %state, algorithm = PHILOX
    : (tensor<3xui64>) -> (tensor<3xui64>, tensor<4xui32>)
  return %next, %bits : tensor<3xui64>, tensor<4xui32>
}
// -----
// Uniform draws include the lower bound and exclude the upper.
// types: i8 ui64 bf16 f8E5M2
// run: [2], [5] == [2], [1]
func.func @main(%a: tensor<$T>, %b: tensor<$T>) -> (tensor<$T>, tensor<i1>) {
  %shape = stablehlo.constant dense<[2000]> : tensor<1xi64>
  %x = stablehlo.rng %a, %b, %shape, distribution = UNIFORM
    : (tensor<$T>, tensor<$T>, tensor<1xi64>) -> tensor<2000x$T>
  %least = stablehlo.reduce(%x init: %b) applies stablehlo.minimum across dimensions = [0]
    : (tensor<2000x$T>, tensor<$T>) -> tensor<$T>
  %most = stablehlo.reduce(%x init: %a) applies stablehlo.maximum across dimensions = [0]
    : (tensor<2000x$T>, tensor<$T>) -> tensor<$T>
  %0 = stablehlo.compare LT, %most, %b : (tensor<$T>, tensor<$T>) -> tensor<i1>
  return %least, %0 : tensor<$T>, tensor<i1>
}
// -----
// Each trip of a loop draws anew: 400 normal draws average to their mean.
// run: [10], [3] == [10]
func.func @main(%mean: tensor<f32>, %deviation: tensor<f32>) -> tensor<f32> {
  %shape = stablehlo.constant dense<> : tensor<0xi64>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %trips = stablehlo.constant dense<400.0> : tensor<f32>
  %end:2 = stablehlo.while(%n = %zero, %sum = %zero) : tensor<f32>, tensor<f32> cond {
    %more = stablehlo.compare LT, %n, %trips : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %x = stablehlo.rng %mean, %deviation, %shape, distribution = NORMAL
      : (tensor<f32>, tensor<f32>, tensor<0xi64>) -> tensor<f32>
    %next = stablehlo.add %n, %one : tensor<f32>
    %total = stablehlo.add %sum, %x : tensor<f32>
    stablehlo.return %next, %total : tensor<f32>, tensor<f32>
  }
  %average = stablehlo.divide %end#1, %trips : tensor<f32>
  %0 = stablehlo.round_nearest_even %average : tensor<f32>
  return %0 : tensor<f32>
}
