// An index out of range takes the last branch.
// run: [0], [3] == [3]
// run: [1], [3] == [-3]
// run: [2], [3] == [-3]
// run: [-1], [3] == [-3]
func.func @main(%i: tensor<i32>, %x: tensor<f32>) -> tensor<f32> {
  %0 = "stablehlo.case"(%i) ({
    stablehlo.return %x : tensor<f32>
  }, {
    %y = stablehlo.negate %x : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }) : (tensor<i32>) -> tensor<f32>
  return %0 : tensor<f32>
}
// -----
// run: [1], [3], [4] == [3]
// run: [0], [3], [4] == [4]
func.func @main(%p: tensor<i1>, %x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %0 = "stablehlo.if"(%p) ({
    stablehlo.return %x : tensor<f32>
  }, {
    stablehlo.return %y : tensor<f32>
  }) : (tensor<i1>) -> tensor<f32>
  return %0 : tensor<f32>
}
// -----
// All of a loop's state changes at once.
// run: [0], [1], [2] == [1], [2]
// run: [1], [1], [2] == [2], [3]
// run: [5], [1], [2] == [13], [21]
func.func @main(%trips: tensor<i32>, %x: tensor<2xi32>, %y: tensor<2xi32>)
    -> (tensor<2xi32>, tensor<2xi32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %0:3 = stablehlo.while(%n = %zero, %a = %x, %b = %y)
    : tensor<i32>, tensor<2xi32>, tensor<2xi32> cond {
    %more = stablehlo.compare LT, %n, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %n, %one : tensor<i32>
    %sum = stablehlo.add %a, %b : tensor<2xi32>
    stablehlo.return %next, %b, %sum : tensor<i32>, tensor<2xi32>, tensor<2xi32>
  }
  return %0#1, %0#2 : tensor<2xi32>, tensor<2xi32>
}
// -----
// run: [0], [1], [2] == [1], [2]
// run: [1], [1], [2] == [2], [3]
// run: [5], [1], [2] == [13], [21]
func.func @main(%trips: tensor<i32>, %x: tensor<5000xi32>, %y: tensor<5000xi32>)
    -> (tensor<5000xi32>, tensor<5000xi32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %0:3 = stablehlo.while(%n = %zero, %a = %x, %b = %y)
    : tensor<i32>, tensor<5000xi32>, tensor<5000xi32> cond {
    %more = stablehlo.compare LT, %n, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %n, %one : tensor<i32>
    %sum = stablehlo.add %a, %b : tensor<5000xi32>
    stablehlo.return %next, %b, %sum : tensor<i32>, tensor<5000xi32>, tensor<5000xi32>
  }
  return %0#1, %0#2 : tensor<5000xi32>, tensor<5000xi32>
}
// -----
// Tuples are flattened in the signature, and tokens are left out.
// run: [1], [2, 3], [4] == [4], [2, 3], [4]
func.func @main(%x: tuple<tensor<i32>, tuple<tensor<2xf32>, !stablehlo.token, tensor<i32>>>)
    -> tuple<tensor<i32>, tuple<tensor<2xf32>, !stablehlo.token, tensor<i32>>> {
  %inner = stablehlo.get_tuple_element %x[1]
    : (tuple<tensor<i32>, tuple<tensor<2xf32>, !stablehlo.token, tensor<i32>>>) -> tuple<tensor<2xf32>, !stablehlo.token, tensor<i32>>
  %last = call @last(%inner) : (tuple<tensor<2xf32>, !stablehlo.token, tensor<i32>>) -> tensor<i32>
  %kept = stablehlo.optimization_barrier %last : tensor<i32>
  %0 = stablehlo.tuple %kept, %inner
    : tuple<tensor<i32>, tuple<tensor<2xf32>, !stablehlo.token, tensor<i32>>>
  return %0 : tuple<tensor<i32>, tuple<tensor<2xf32>, !stablehlo.token, tensor<i32>>>
}
func.func private @last(%x: tuple<tensor<2xf32>, !stablehlo.token, tensor<i32>>) -> tensor<i32> {
  %0 = stablehlo.get_tuple_element %x[2]
    : (tuple<tensor<2xf32>, !stablehlo.token, tensor<i32>>) -> tensor<i32>
  return %0 : tensor<i32>
}
// -----
// A composite is its decomposition, unless it has both the name and the types of one of our ops.
// run: [1, 2] == [-1, -2], [-1, -2], [0], [0]
func.func @main(%x: tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>, tensor<ui32>, tensor<ui32>) {
  %0 = stablehlo.composite "my.flip" %x {decomposition = @flip} : (tensor<2xi32>) -> tensor<2xi32>
  %1 = stablehlo.composite "chlo.erf" %x {decomposition = @flip} : (tensor<2xi32>) -> tensor<2xi32>
  %2 = stablehlo.replica_id : tensor<ui32>
  %3 = stablehlo.partition_id : tensor<ui32>
  return %0, %1, %2, %3 : tensor<2xi32>, tensor<2xi32>, tensor<ui32>, tensor<ui32>
}
func.func private @flip(%x: tensor<2xi32>) -> tensor<2xi32> {
  %0 = stablehlo.negate %x : tensor<2xi32>
  return %0 : tensor<2xi32>
}
// -----
// A map may use values from outside, and need not be elementwise within.
// run: [[2, 0], [1, 9]], [10, 20, 30], [5] == [[9, 7], [8, 16]], [[30, 10], [20, 30]]
func.func @main(%x: tensor<2x2xi32>, %table: tensor<3xi32>, %offset: tensor<i32>)
    -> (tensor<2x2xi32>, tensor<2x2xi32>) {
  %0 = "stablehlo.map"(%x) ({
  ^bb0(%a: tensor<i32>):
    %two = stablehlo.constant dense<2> : tensor<i32>
    %b = stablehlo.add %a, %two : tensor<i32>
    %c = stablehlo.add %b, %offset : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<2x2xi32>) -> tensor<2x2xi32>
  %1 = "stablehlo.map"(%x) ({
  ^bb0(%a: tensor<i32>):
    %b = stablehlo.dynamic_slice %table, %a, sizes = [1] : (tensor<3xi32>, tensor<i32>) -> tensor<1xi32>
    %c = stablehlo.reshape %b : (tensor<1xi32>) -> tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<2x2xi32>) -> tensor<2x2xi32>
  return %0, %1 : tensor<2x2xi32>, tensor<2x2xi32>
}
// -----
// Effects happen in order, even those whose results are unused. What goes out comes back in.
// run: [1, 2], [3, 4] == [3, 4], [1, 2]
func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %t0 = stablehlo.after_all : !stablehlo.token
  %t1 = "stablehlo.outfeed"(%x, %t0) : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
  %t2 = "stablehlo.send"(%y, %t1) {is_host_transfer = true,
    channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>
  } : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
  %t3 = "stablehlo.outfeed"(%x, %t2) : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
  %unused, %t4 = "stablehlo.infeed"(%t3) : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
  %0, %t5 = "stablehlo.infeed"(%t4) : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
  %1, %t6 = "stablehlo.recv"(%t5) {is_host_transfer = true,
    channel_handle = #stablehlo.channel_handle<handle = 2, type = 3>
  } : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
  return %0, %1 : tensor<2xf32>, tensor<2xf32>
}
