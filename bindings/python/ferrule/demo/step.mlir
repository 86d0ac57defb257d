// Written by examples/demo/export_step.py.
module @jit_step attributes {mhlo.num_partitions = 2 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["workers"=2]> {stablehlo.mesh = {axes = [{name = "workers", size = 2 : i64}]}}
  func.func public @main(%arg0: tensor<10085xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>, tf.aliasing_output = 0 : i32}, %arg1: tensor<10085xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>, tf.aliasing_output = 1 : i32}, %arg2: tensor<10085xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>, tf.aliasing_output = 2 : i32}, %arg3: tensor<512x2xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"workers"}, {}]>}, %arg4: tensor<512xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"workers"}]>}) -> (tensor<10085xf32> {jax.result_info = "result[0]", sdy.sharding = #sdy.sharding<@mesh, [{}]>}, tensor<10085xf32> {jax.result_info = "result[1]", sdy.sharding = #sdy.sharding<@mesh, [{}]>}, tensor<10085xf32> {jax.result_info = "result[2]", sdy.sharding = #sdy.sharding<@mesh, [{}]>}, tensor<f32> {jax.result_info = "result[3]", sdy.sharding = #sdy.sharding<@mesh, []>}, tensor<f32> {jax.result_info = "result[4]", sdy.sharding = #sdy.sharding<@mesh, []>}) {
    %0:5 = sdy.manual_computation(%arg0, %arg1, %arg2, %arg3, %arg4) in_shardings=[<@mesh, [{}]>, <@mesh, [{}]>, <@mesh, [{}]>, <@mesh, [{"workers"}, {}]>, <@mesh, [{"workers"}]>] out_shardings=[<@mesh, [{}]>, <@mesh, [{}]>, <@mesh, [{}]>, <@mesh, []>, <@mesh, []>] manual_axes={"workers"} (%arg5: tensor<10085xf32>, %arg6: tensor<10085xf32>, %arg7: tensor<10085xf32>, %arg8: tensor<256x2xf32>, %arg9: tensor<256xi32>) {
      %1 = stablehlo.slice %arg5 [0:288] : (tensor<10085xf32>) -> tensor<288xf32>
      %2 = stablehlo.reshape %1 : (tensor<288xf32>) -> tensor<3x96xf32>
      %3 = stablehlo.slice %2 [0:2, 0:96] : (tensor<3x96xf32>) -> tensor<2x96xf32>
      %4 = stablehlo.dot_general %arg8, %3, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x2xf32>, tensor<2x96xf32>) -> tensor<256x96xf32>
      %cst = stablehlo.constant dense<0.707106769> : tensor<f32>
      %5 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %6 = stablehlo.multiply %4, %5 : tensor<256x96xf32>
      %7 = stablehlo.slice %2 [2:3, 0:96] : (tensor<3x96xf32>) -> tensor<1x96xf32>
      %8 = stablehlo.reshape %7 : (tensor<1x96xf32>) -> tensor<96xf32>
      %9 = stablehlo.broadcast_in_dim %8, dims = [1] : (tensor<96xf32>) -> tensor<1x96xf32>
      %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<1x96xf32>) -> tensor<256x96xf32>
      %11 = stablehlo.add %6, %10 : tensor<256x96xf32>
      %12 = stablehlo.slice %arg5 [288:9600] : (tensor<10085xf32>) -> tensor<9312xf32>
      %13 = stablehlo.reshape %12 : (tensor<9312xf32>) -> tensor<97x96xf32>
      %14 = stablehlo.multiply %11, %11 : tensor<256x96xf32>
      %15 = stablehlo.multiply %14, %11 : tensor<256x96xf32>
      %16 = stablehlo.multiply %11, %11 : tensor<256x96xf32>
      %cst_0 = stablehlo.constant dense<3.000000e+00> : tensor<f32>
      %17 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %18 = stablehlo.multiply %17, %16 : tensor<256x96xf32>
      %cst_1 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
      %19 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %20 = stablehlo.multiply %19, %15 : tensor<256x96xf32>
      %21 = stablehlo.add %11, %20 : tensor<256x96xf32>
      %cst_2 = stablehlo.constant dense<0.797884583> : tensor<f32>
      %22 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %23 = stablehlo.multiply %22, %21 : tensor<256x96xf32>
      %24 = stablehlo.tanh %23 : tensor<256x96xf32>
      %cst_3 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %25 = stablehlo.broadcast_in_dim %cst_3, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %26 = stablehlo.subtract %25, %24 : tensor<256x96xf32>
      %cst_4 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %27 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %28 = stablehlo.add %27, %24 : tensor<256x96xf32>
      %cst_5 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
      %29 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %30 = stablehlo.multiply %29, %28 : tensor<256x96xf32>
      %31 = stablehlo.multiply %11, %30 : tensor<256x96xf32>
      %32 = stablehlo.slice %13 [0:96, 0:96] : (tensor<97x96xf32>) -> tensor<96x96xf32>
      %33 = stablehlo.dot_general %31, %32, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<96x96xf32>) -> tensor<256x96xf32>
      %cst_6 = stablehlo.constant dense<0.102062076> : tensor<f32>
      %34 = stablehlo.broadcast_in_dim %cst_6, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %35 = stablehlo.multiply %33, %34 : tensor<256x96xf32>
      %36 = stablehlo.slice %13 [96:97, 0:96] : (tensor<97x96xf32>) -> tensor<1x96xf32>
      %37 = stablehlo.reshape %36 : (tensor<1x96xf32>) -> tensor<96xf32>
      %38 = stablehlo.broadcast_in_dim %37, dims = [1] : (tensor<96xf32>) -> tensor<1x96xf32>
      %39 = stablehlo.broadcast_in_dim %38, dims = [0, 1] : (tensor<1x96xf32>) -> tensor<256x96xf32>
      %40 = stablehlo.add %35, %39 : tensor<256x96xf32>
      %41 = stablehlo.slice %arg5 [9600:10085] : (tensor<10085xf32>) -> tensor<485xf32>
      %42 = stablehlo.reshape %41 : (tensor<485xf32>) -> tensor<97x5xf32>
      %43 = stablehlo.multiply %40, %40 : tensor<256x96xf32>
      %44 = stablehlo.multiply %43, %40 : tensor<256x96xf32>
      %45 = stablehlo.multiply %40, %40 : tensor<256x96xf32>
      %cst_7 = stablehlo.constant dense<3.000000e+00> : tensor<f32>
      %46 = stablehlo.broadcast_in_dim %cst_7, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %47 = stablehlo.multiply %46, %45 : tensor<256x96xf32>
      %cst_8 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
      %48 = stablehlo.broadcast_in_dim %cst_8, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %49 = stablehlo.multiply %48, %44 : tensor<256x96xf32>
      %50 = stablehlo.add %40, %49 : tensor<256x96xf32>
      %cst_9 = stablehlo.constant dense<0.797884583> : tensor<f32>
      %51 = stablehlo.broadcast_in_dim %cst_9, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %52 = stablehlo.multiply %51, %50 : tensor<256x96xf32>
      %53 = stablehlo.tanh %52 : tensor<256x96xf32>
      %cst_10 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %54 = stablehlo.broadcast_in_dim %cst_10, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %55 = stablehlo.subtract %54, %53 : tensor<256x96xf32>
      %cst_11 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %56 = stablehlo.broadcast_in_dim %cst_11, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %57 = stablehlo.add %56, %53 : tensor<256x96xf32>
      %cst_12 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
      %58 = stablehlo.broadcast_in_dim %cst_12, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %59 = stablehlo.multiply %58, %57 : tensor<256x96xf32>
      %60 = stablehlo.multiply %40, %59 : tensor<256x96xf32>
      %61 = stablehlo.slice %42 [0:96, 0:5] : (tensor<97x5xf32>) -> tensor<96x5xf32>
      %62 = stablehlo.dot_general %60, %61, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<96x5xf32>) -> tensor<256x5xf32>
      %cst_13 = stablehlo.constant dense<0.102062076> : tensor<f32>
      %63 = stablehlo.broadcast_in_dim %cst_13, dims = [] : (tensor<f32>) -> tensor<256x5xf32>
      %64 = stablehlo.multiply %62, %63 : tensor<256x5xf32>
      %65 = stablehlo.slice %42 [96:97, 0:5] : (tensor<97x5xf32>) -> tensor<1x5xf32>
      %66 = stablehlo.reshape %65 : (tensor<1x5xf32>) -> tensor<5xf32>
      %67 = stablehlo.broadcast_in_dim %66, dims = [1] : (tensor<5xf32>) -> tensor<1x5xf32>
      %68 = stablehlo.broadcast_in_dim %67, dims = [0, 1] : (tensor<1x5xf32>) -> tensor<256x5xf32>
      %69 = stablehlo.add %64, %68 : tensor<256x5xf32>
      %70:3 = func.call @log_softmax(%69) : (tensor<256x5xf32>) -> (tensor<256x5xf32>, tensor<256x5xf32>, tensor<256x1xf32>)
      %71 = stablehlo.broadcast_in_dim %arg9, dims = [0] : (tensor<256xi32>) -> tensor<256x1xi32>
      %72:2 = func.call @take_along_axis(%70#0, %71) : (tensor<256x5xf32>, tensor<256x1xi32>) -> (tensor<256x1xf32>, tensor<256x1x1xi32>)
      %cst_14 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %73 = stablehlo.reduce(%72#0 init: %cst_14) applies stablehlo.add across dimensions = [0, 1] : (tensor<256x1xf32>, tensor<f32>) -> tensor<f32>
      %cst_15 = stablehlo.constant dense<2.560000e+02> : tensor<f32>
      %74 = stablehlo.divide %73, %cst_15 : tensor<f32>
      %75 = stablehlo.negate %74 : tensor<f32>
      %76 = func.call @argmax(%70#0) : (tensor<256x5xf32>) -> tensor<256xi32>
      %77 = stablehlo.compare EQ, %76, %arg9, SIGNED : (tensor<256xi32>, tensor<256xi32>) -> tensor<256xi1>
      %78 = stablehlo.convert %77 : (tensor<256xi1>) -> tensor<256xi32>
      %79 = stablehlo.convert %78 : (tensor<256xi32>) -> tensor<256xf32>
      %cst_16 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %80 = stablehlo.reduce(%79 init: %cst_16) applies stablehlo.add across dimensions = [0] : (tensor<256xf32>, tensor<f32>) -> tensor<f32>
      %cst_17 = stablehlo.constant dense<2.560000e+02> : tensor<f32>
      %81 = stablehlo.divide %80, %cst_17 : tensor<f32>
      %cst_18 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %82 = stablehlo.negate %cst_18 : tensor<f32>
      %cst_19 = stablehlo.constant dense<2.560000e+02> : tensor<f32>
      %83 = stablehlo.divide %82, %cst_19 : tensor<f32>
      %84 = stablehlo.broadcast_in_dim %83, dims = [] : (tensor<f32>) -> tensor<256x1xf32>
      %85 = func.call @take_along_axis_0(%72#1, %84) : (tensor<256x1x1xi32>, tensor<256x1xf32>) -> tensor<256x5xf32>
      %86 = func.call @log_softmax_1(%70#1, %70#2, %85) : (tensor<256x5xf32>, tensor<256x1xf32>, tensor<256x5xf32>) -> tensor<256x5xf32>
      %cst_20 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %87 = stablehlo.reduce(%86 init: %cst_20) applies stablehlo.add across dimensions = [0] : (tensor<256x5xf32>, tensor<f32>) -> tensor<5xf32>
      %88 = stablehlo.reshape %87 : (tensor<5xf32>) -> tensor<1x5xf32>
      %cst_21 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %89 = stablehlo.reduce(%88 init: %cst_21) applies stablehlo.add across dimensions = [0] : (tensor<1x5xf32>, tensor<f32>) -> tensor<5xf32>
      %90 = stablehlo.broadcast_in_dim %89, dims = [1] : (tensor<5xf32>) -> tensor<1x5xf32>
      %cst_22 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %91 = stablehlo.pad %90, %cst_22, low = [96, 0], high = [0, 0], interior = [0, 0] : (tensor<1x5xf32>, tensor<f32>) -> tensor<97x5xf32>
      %cst_23 = stablehlo.constant dense<0.102062076> : tensor<f32>
      %92 = stablehlo.broadcast_in_dim %cst_23, dims = [] : (tensor<f32>) -> tensor<256x5xf32>
      %93 = stablehlo.multiply %86, %92 : tensor<256x5xf32>
      %94 = stablehlo.dot_general %93, %60, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x5xf32>, tensor<256x96xf32>) -> tensor<5x96xf32>
      %95 = stablehlo.transpose %94, dims = [1, 0] : (tensor<5x96xf32>) -> tensor<96x5xf32>
      %96 = stablehlo.dot_general %93, %61, contracting_dims = [1] x [1], precision = [DEFAULT, DEFAULT] : (tensor<256x5xf32>, tensor<96x5xf32>) -> tensor<256x96xf32>
      %cst_24 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %97 = stablehlo.pad %95, %cst_24, low = [0, 0], high = [1, 0], interior = [0, 0] : (tensor<96x5xf32>, tensor<f32>) -> tensor<97x5xf32>
      %98 = stablehlo.add %91, %97 : tensor<97x5xf32>
      %99 = stablehlo.multiply %40, %96 : tensor<256x96xf32>
      %100 = stablehlo.multiply %96, %59 : tensor<256x96xf32>
      %cst_25 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
      %101 = stablehlo.broadcast_in_dim %cst_25, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %102 = stablehlo.multiply %101, %99 : tensor<256x96xf32>
      %103 = stablehlo.multiply %102, %55 : tensor<256x96xf32>
      %104 = stablehlo.multiply %103, %53 : tensor<256x96xf32>
      %105 = stablehlo.add %103, %104 : tensor<256x96xf32>
      %cst_26 = stablehlo.constant dense<0.797884583> : tensor<f32>
      %106 = stablehlo.broadcast_in_dim %cst_26, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %107 = stablehlo.multiply %106, %105 : tensor<256x96xf32>
      %108 = stablehlo.add %100, %107 : tensor<256x96xf32>
      %cst_27 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
      %109 = stablehlo.broadcast_in_dim %cst_27, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %110 = stablehlo.multiply %109, %107 : tensor<256x96xf32>
      %111 = stablehlo.multiply %110, %47 : tensor<256x96xf32>
      %112 = stablehlo.add %108, %111 : tensor<256x96xf32>
      %113 = stablehlo.reshape %98 : (tensor<97x5xf32>) -> tensor<485xf32>
      %cst_28 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %114 = stablehlo.pad %113, %cst_28, low = [9600], high = [0], interior = [0] : (tensor<485xf32>, tensor<f32>) -> tensor<10085xf32>
      %cst_29 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %115 = stablehlo.reduce(%112 init: %cst_29) applies stablehlo.add across dimensions = [0] : (tensor<256x96xf32>, tensor<f32>) -> tensor<96xf32>
      %116 = stablehlo.reshape %115 : (tensor<96xf32>) -> tensor<1x96xf32>
      %cst_30 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %117 = stablehlo.reduce(%116 init: %cst_30) applies stablehlo.add across dimensions = [0] : (tensor<1x96xf32>, tensor<f32>) -> tensor<96xf32>
      %118 = stablehlo.broadcast_in_dim %117, dims = [1] : (tensor<96xf32>) -> tensor<1x96xf32>
      %cst_31 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %119 = stablehlo.pad %118, %cst_31, low = [96, 0], high = [0, 0], interior = [0, 0] : (tensor<1x96xf32>, tensor<f32>) -> tensor<97x96xf32>
      %cst_32 = stablehlo.constant dense<0.102062076> : tensor<f32>
      %120 = stablehlo.broadcast_in_dim %cst_32, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %121 = stablehlo.multiply %112, %120 : tensor<256x96xf32>
      %122 = stablehlo.dot_general %121, %31, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<256x96xf32>) -> tensor<96x96xf32>
      %123 = stablehlo.transpose %122, dims = [1, 0] : (tensor<96x96xf32>) -> tensor<96x96xf32>
      %124 = stablehlo.dot_general %121, %32, contracting_dims = [1] x [1], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<96x96xf32>) -> tensor<256x96xf32>
      %cst_33 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %125 = stablehlo.pad %123, %cst_33, low = [0, 0], high = [1, 0], interior = [0, 0] : (tensor<96x96xf32>, tensor<f32>) -> tensor<97x96xf32>
      %126 = stablehlo.add %119, %125 : tensor<97x96xf32>
      %127 = stablehlo.multiply %11, %124 : tensor<256x96xf32>
      %128 = stablehlo.multiply %124, %30 : tensor<256x96xf32>
      %cst_34 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
      %129 = stablehlo.broadcast_in_dim %cst_34, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %130 = stablehlo.multiply %129, %127 : tensor<256x96xf32>
      %131 = stablehlo.multiply %130, %26 : tensor<256x96xf32>
      %132 = stablehlo.multiply %131, %24 : tensor<256x96xf32>
      %133 = stablehlo.add %131, %132 : tensor<256x96xf32>
      %cst_35 = stablehlo.constant dense<0.797884583> : tensor<f32>
      %134 = stablehlo.broadcast_in_dim %cst_35, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %135 = stablehlo.multiply %134, %133 : tensor<256x96xf32>
      %136 = stablehlo.add %128, %135 : tensor<256x96xf32>
      %cst_36 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
      %137 = stablehlo.broadcast_in_dim %cst_36, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %138 = stablehlo.multiply %137, %135 : tensor<256x96xf32>
      %139 = stablehlo.multiply %138, %18 : tensor<256x96xf32>
      %140 = stablehlo.add %136, %139 : tensor<256x96xf32>
      %141 = stablehlo.reshape %126 : (tensor<97x96xf32>) -> tensor<9312xf32>
      %cst_37 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %142 = stablehlo.pad %141, %cst_37, low = [288], high = [485], interior = [0] : (tensor<9312xf32>, tensor<f32>) -> tensor<10085xf32>
      %143 = stablehlo.add %114, %142 : tensor<10085xf32>
      %cst_38 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %144 = stablehlo.reduce(%140 init: %cst_38) applies stablehlo.add across dimensions = [0] : (tensor<256x96xf32>, tensor<f32>) -> tensor<96xf32>
      %145 = stablehlo.reshape %144 : (tensor<96xf32>) -> tensor<1x96xf32>
      %cst_39 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %146 = stablehlo.reduce(%145 init: %cst_39) applies stablehlo.add across dimensions = [0] : (tensor<1x96xf32>, tensor<f32>) -> tensor<96xf32>
      %147 = stablehlo.broadcast_in_dim %146, dims = [1] : (tensor<96xf32>) -> tensor<1x96xf32>
      %cst_40 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %148 = stablehlo.pad %147, %cst_40, low = [2, 0], high = [0, 0], interior = [0, 0] : (tensor<1x96xf32>, tensor<f32>) -> tensor<3x96xf32>
      %cst_41 = stablehlo.constant dense<0.707106769> : tensor<f32>
      %149 = stablehlo.broadcast_in_dim %cst_41, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
      %150 = stablehlo.multiply %140, %149 : tensor<256x96xf32>
      %151 = stablehlo.dot_general %150, %arg8, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<256x2xf32>) -> tensor<96x2xf32>
      %152 = stablehlo.transpose %151, dims = [1, 0] : (tensor<96x2xf32>) -> tensor<2x96xf32>
      %cst_42 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %153 = stablehlo.pad %152, %cst_42, low = [0, 0], high = [1, 0], interior = [0, 0] : (tensor<2x96xf32>, tensor<f32>) -> tensor<3x96xf32>
      %154 = stablehlo.add %148, %153 : tensor<3x96xf32>
      %155 = stablehlo.reshape %154 : (tensor<3x96xf32>) -> tensor<288xf32>
      %cst_43 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %156 = stablehlo.pad %155, %cst_43, low = [0], high = [9797], interior = [0] : (tensor<288xf32>, tensor<f32>) -> tensor<10085xf32>
      %157 = stablehlo.add %143, %156 : tensor<10085xf32>
      %158 = "stablehlo.all_reduce"(%75) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, use_global_device_ids}> ({
      ^bb0(%arg10: tensor<f32>, %arg11: tensor<f32>):
        %183 = stablehlo.add %arg10, %arg11 : tensor<f32>
        stablehlo.return %183 : tensor<f32>
      }) : (tensor<f32>) -> tensor<f32>
      %159 = "stablehlo.all_reduce"(%81) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, use_global_device_ids}> ({
      ^bb0(%arg10: tensor<f32>, %arg11: tensor<f32>):
        %183 = stablehlo.add %arg10, %arg11 : tensor<f32>
        stablehlo.return %183 : tensor<f32>
      }) : (tensor<f32>) -> tensor<f32>
      %160 = "stablehlo.all_reduce"(%157) <{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, use_global_device_ids}> ({
      ^bb0(%arg10: tensor<f32>, %arg11: tensor<f32>):
        %183 = stablehlo.add %arg10, %arg11 : tensor<f32>
        stablehlo.return %183 : tensor<f32>
      }) : (tensor<10085xf32>) -> tensor<10085xf32>
      %cst_44 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
      %161 = stablehlo.divide %158, %cst_44 : tensor<f32>
      %cst_45 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
      %162 = stablehlo.divide %159, %cst_45 : tensor<f32>
      %cst_46 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
      %163 = stablehlo.broadcast_in_dim %cst_46, dims = [] : (tensor<f32>) -> tensor<10085xf32>
      %164 = stablehlo.divide %160, %163 : tensor<10085xf32>
      %cst_47 = stablehlo.constant dense<0.899999976> : tensor<f32>
      %165 = stablehlo.broadcast_in_dim %cst_47, dims = [] : (tensor<f32>) -> tensor<10085xf32>
      %166 = stablehlo.multiply %165, %arg6 : tensor<10085xf32>
      %cst_48 = stablehlo.constant dense<1.000000e-01> : tensor<f32>
      %167 = stablehlo.broadcast_in_dim %cst_48, dims = [] : (tensor<f32>) -> tensor<10085xf32>
      %168 = stablehlo.multiply %167, %164 : tensor<10085xf32>
      %169 = stablehlo.add %166, %168 : tensor<10085xf32>
      %cst_49 = stablehlo.constant dense<9.900000e-01> : tensor<f32>
      %170 = stablehlo.broadcast_in_dim %cst_49, dims = [] : (tensor<f32>) -> tensor<10085xf32>
      %171 = stablehlo.multiply %170, %arg7 : tensor<10085xf32>
      %172 = stablehlo.multiply %164, %164 : tensor<10085xf32>
      %cst_50 = stablehlo.constant dense<0.00999999977> : tensor<f32>
      %173 = stablehlo.broadcast_in_dim %cst_50, dims = [] : (tensor<f32>) -> tensor<10085xf32>
      %174 = stablehlo.multiply %173, %172 : tensor<10085xf32>
      %175 = stablehlo.add %171, %174 : tensor<10085xf32>
      %cst_51 = stablehlo.constant dense<2.000000e-03> : tensor<f32>
      %176 = stablehlo.broadcast_in_dim %cst_51, dims = [] : (tensor<f32>) -> tensor<10085xf32>
      %177 = stablehlo.multiply %176, %169 : tensor<10085xf32>
      %178 = stablehlo.sqrt %175 : tensor<10085xf32>
      %cst_52 = stablehlo.constant dense<9.99999993E-9> : tensor<f32>
      %179 = stablehlo.broadcast_in_dim %cst_52, dims = [] : (tensor<f32>) -> tensor<10085xf32>
      %180 = stablehlo.add %178, %179 : tensor<10085xf32>
      %181 = stablehlo.divide %177, %180 : tensor<10085xf32>
      %182 = stablehlo.subtract %arg5, %181 : tensor<10085xf32>
      sdy.return %182, %169, %175, %161, %162 : tensor<10085xf32>, tensor<10085xf32>, tensor<10085xf32>, tensor<f32>, tensor<f32>
    } : (tensor<10085xf32>, tensor<10085xf32>, tensor<10085xf32>, tensor<512x2xf32>, tensor<512xi32>) -> (tensor<10085xf32>, tensor<10085xf32>, tensor<10085xf32>, tensor<f32>, tensor<f32>)
    return %0#0, %0#1, %0#2, %0#3, %0#4 : tensor<10085xf32>, tensor<10085xf32>, tensor<10085xf32>, tensor<f32>, tensor<f32>
  }
  func.func private @log_softmax(%arg0: tensor<256x5xf32>) -> (tensor<256x5xf32>, tensor<256x5xf32>, tensor<256x1xf32>) {
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %0 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<256x5xf32>, tensor<f32>) -> tensor<256xf32>
    %cst_0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<256xf32>
    %2 = stablehlo.maximum %1, %0 : tensor<256xf32>
    %3 = stablehlo.broadcast_in_dim %2, dims = [0] : (tensor<256xf32>) -> tensor<256x1xf32>
    %4 = stablehlo.broadcast_in_dim %3, dims = [0, 1] : (tensor<256x1xf32>) -> tensor<256x5xf32>
    %5 = stablehlo.subtract %arg0, %4 : tensor<256x5xf32>
    %6 = stablehlo.exponential %5 : tensor<256x5xf32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %7 = stablehlo.reduce(%6 init: %cst_1) applies stablehlo.add across dimensions = [1] : (tensor<256x5xf32>, tensor<f32>) -> tensor<256xf32>
    %8 = stablehlo.broadcast_in_dim %7, dims = [0] : (tensor<256xf32>) -> tensor<256x1xf32>
    %9 = stablehlo.log %8 : tensor<256x1xf32>
    %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<256x1xf32>) -> tensor<256x5xf32>
    %11 = stablehlo.subtract %5, %10 : tensor<256x5xf32>
    return %11, %6, %8 : tensor<256x5xf32>, tensor<256x5xf32>, tensor<256x1xf32>
  }
  func.func private @take_along_axis(%arg0: tensor<256x5xf32>, %arg1: tensor<256x1xi32>) -> (tensor<256x1xf32>, tensor<256x1x1xi32>) {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<256x1xi32>
    %1 = stablehlo.compare LT, %arg1, %0, SIGNED : (tensor<256x1xi32>, tensor<256x1xi32>) -> tensor<256x1xi1>
    %c_0 = stablehlo.constant dense<5> : tensor<i32>
    %2 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<256x1xi32>
    %3 = stablehlo.add %arg1, %2 : tensor<256x1xi32>
    %4 = stablehlo.select %1, %3, %arg1 : tensor<256x1xi1>, tensor<256x1xi32>
    %5 = stablehlo.reshape %4 : (tensor<256x1xi32>) -> tensor<256x1x1xi32>
    %c_1 = stablehlo.constant dense<4> : tensor<1xi32>
    %c_2 = stablehlo.constant dense<0> : tensor<i32>
    %6 = stablehlo.broadcast_in_dim %c_2, dims = [] : (tensor<i32>) -> tensor<256x1x1xi32>
    %7 = stablehlo.compare GE, %5, %6, SIGNED : (tensor<256x1x1xi32>, tensor<256x1x1xi32>) -> tensor<256x1x1xi1>
    %8 = stablehlo.broadcast_in_dim %c_1, dims = [2] : (tensor<1xi32>) -> tensor<1x1x1xi32>
    %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1, 2] : (tensor<1x1x1xi32>) -> tensor<256x1x1xi32>
    %10 = stablehlo.compare LE, %5, %9, SIGNED : (tensor<256x1x1xi32>, tensor<256x1x1xi32>) -> tensor<256x1x1xi1>
    %11 = stablehlo.and %7, %10 : tensor<256x1x1xi1>
    %c_3 = stablehlo.constant dense<true> : tensor<i1>
    %12 = stablehlo.reduce(%11 init: %c_3) applies stablehlo.and across dimensions = [2] : (tensor<256x1x1xi1>, tensor<i1>) -> tensor<256x1xi1>
    %13 = "stablehlo.gather"(%arg0, %5) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 2>, indices_are_sorted = false, slice_sizes = array<i64: 1, 1>}> : (tensor<256x5xf32>, tensor<256x1x1xi32>) -> tensor<256x1xf32>
    %cst = stablehlo.constant dense<0x7FC00000> : tensor<f32>
    %14 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<256x1xf32>
    %15 = stablehlo.select %12, %13, %14 : tensor<256x1xi1>, tensor<256x1xf32>
    return %15, %5 : tensor<256x1xf32>, tensor<256x1x1xi32>
  }
  func.func private @argmax(%arg0: tensor<256x5xf32>) -> tensor<256xi32> {
    %0 = stablehlo.iota dim = 1 : tensor<256x5xi32>
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1:2 = stablehlo.reduce(%arg0 init: %cst), (%0 init: %c) across dimensions = [1] : (tensor<256x5xf32>, tensor<256x5xi32>, tensor<f32>, tensor<i32>) -> (tensor<256xf32>, tensor<256xi32>)
     reducer(%arg1: tensor<f32>, %arg3: tensor<f32>) (%arg2: tensor<i32>, %arg4: tensor<i32>)  {
      %2 = stablehlo.compare GT, %arg1, %arg3, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %3 = stablehlo.compare NE, %arg1, %arg1, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %4 = stablehlo.or %2, %3 : tensor<i1>
      %5 = stablehlo.compare EQ, %arg1, %arg3, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %6 = stablehlo.compare LT, %arg2, %arg4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %7 = stablehlo.and %5, %6 : tensor<i1>
      %8 = stablehlo.or %4, %7 : tensor<i1>
      %9 = stablehlo.select %4, %arg1, %arg3 : tensor<i1>, tensor<f32>
      %10 = stablehlo.select %8, %arg2, %arg4 : tensor<i1>, tensor<i32>
      stablehlo.return %9, %10 : tensor<f32>, tensor<i32>
    }
    return %1#1 : tensor<256xi32>
  }
  func.func private @take_along_axis_0(%arg0: tensor<256x1x1xi32>, %arg1: tensor<256x1xf32>) -> tensor<256x5xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<256x5xf32>
    %1 = "stablehlo.scatter"(%0, %arg0, %arg1) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], index_vector_dim = 2>, unique_indices = false}> ({
    ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
      %2 = stablehlo.add %arg2, %arg3 : tensor<f32>
      stablehlo.return %2 : tensor<f32>
    }) : (tensor<256x5xf32>, tensor<256x1x1xi32>, tensor<256x1xf32>) -> tensor<256x5xf32>
    return %1 : tensor<256x5xf32>
  }
  func.func private @log_softmax_1(%arg0: tensor<256x5xf32>, %arg1: tensor<256x1xf32>, %arg2: tensor<256x5xf32>) -> tensor<256x5xf32> {
    %0 = stablehlo.negate %arg2 : tensor<256x5xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<256x5xf32>, tensor<f32>) -> tensor<256xf32>
    %2 = stablehlo.reshape %1 : (tensor<256xf32>) -> tensor<256x1xf32>
    %3 = stablehlo.divide %2, %arg1 : tensor<256x1xf32>
    %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %4 = stablehlo.reduce(%3 init: %cst_0) applies stablehlo.add across dimensions = [1] : (tensor<256x1xf32>, tensor<f32>) -> tensor<256xf32>
    %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<256xf32>) -> tensor<256x5xf32>
    %6 = stablehlo.multiply %5, %arg0 : tensor<256x5xf32>
    %7 = stablehlo.add %arg2, %6 : tensor<256x5xf32>
    return %7 : tensor<256x5xf32>
  }
}
