// Written by examples/demo/export_step.py.
module @jit_step attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<10085xf32> {tf.aliasing_output = 0 : i32}, %arg1: tensor<10085xf32> {tf.aliasing_output = 1 : i32}, %arg2: tensor<10085xf32> {tf.aliasing_output = 2 : i32}, %arg3: tensor<10085xf32>, %arg4: tensor<256x2xf32>, %arg5: tensor<256xi32>) -> (tensor<10085xf32> {jax.result_info = "result[0]"}, tensor<10085xf32> {jax.result_info = "result[1]"}, tensor<10085xf32> {jax.result_info = "result[2]"}, tensor<10085xf32> {jax.result_info = "result[3]"}, tensor<f32> {jax.result_info = "result[4]"}, tensor<f32> {jax.result_info = "result[5]"}) {
    %cst = stablehlo.constant dense<0.899999976> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<10085xf32>
    %1 = stablehlo.multiply %0, %arg1 : tensor<10085xf32>
    %cst_0 = stablehlo.constant dense<1.000000e-01> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<10085xf32>
    %3 = stablehlo.multiply %2, %arg3 : tensor<10085xf32>
    %4 = stablehlo.add %1, %3 : tensor<10085xf32>
    %cst_1 = stablehlo.constant dense<9.900000e-01> : tensor<f32>
    %5 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<10085xf32>
    %6 = stablehlo.multiply %5, %arg2 : tensor<10085xf32>
    %7 = stablehlo.multiply %arg3, %arg3 : tensor<10085xf32>
    %cst_2 = stablehlo.constant dense<0.00999999977> : tensor<f32>
    %8 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<10085xf32>
    %9 = stablehlo.multiply %8, %7 : tensor<10085xf32>
    %10 = stablehlo.add %6, %9 : tensor<10085xf32>
    %cst_3 = stablehlo.constant dense<2.000000e-03> : tensor<f32>
    %11 = stablehlo.broadcast_in_dim %cst_3, dims = [] : (tensor<f32>) -> tensor<10085xf32>
    %12 = stablehlo.multiply %11, %4 : tensor<10085xf32>
    %13 = stablehlo.sqrt %10 : tensor<10085xf32>
    %cst_4 = stablehlo.constant dense<9.99999993E-9> : tensor<f32>
    %14 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<10085xf32>
    %15 = stablehlo.add %13, %14 : tensor<10085xf32>
    %16 = stablehlo.divide %12, %15 : tensor<10085xf32>
    %17 = stablehlo.subtract %arg0, %16 : tensor<10085xf32>
    %18 = stablehlo.slice %17 [0:288] : (tensor<10085xf32>) -> tensor<288xf32>
    %19 = stablehlo.reshape %18 : (tensor<288xf32>) -> tensor<3x96xf32>
    %20 = stablehlo.slice %19 [0:2, 0:96] : (tensor<3x96xf32>) -> tensor<2x96xf32>
    %21 = stablehlo.dot_general %arg4, %20, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x2xf32>, tensor<2x96xf32>) -> tensor<256x96xf32>
    %cst_5 = stablehlo.constant dense<0.707106769> : tensor<f32>
    %22 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %23 = stablehlo.multiply %21, %22 : tensor<256x96xf32>
    %24 = stablehlo.slice %19 [2:3, 0:96] : (tensor<3x96xf32>) -> tensor<1x96xf32>
    %25 = stablehlo.reshape %24 : (tensor<1x96xf32>) -> tensor<96xf32>
    %26 = stablehlo.broadcast_in_dim %25, dims = [1] : (tensor<96xf32>) -> tensor<1x96xf32>
    %27 = stablehlo.broadcast_in_dim %26, dims = [0, 1] : (tensor<1x96xf32>) -> tensor<256x96xf32>
    %28 = stablehlo.add %23, %27 : tensor<256x96xf32>
    %29 = stablehlo.slice %17 [288:9600] : (tensor<10085xf32>) -> tensor<9312xf32>
    %30 = stablehlo.reshape %29 : (tensor<9312xf32>) -> tensor<97x96xf32>
    %31 = stablehlo.multiply %28, %28 : tensor<256x96xf32>
    %32 = stablehlo.multiply %31, %28 : tensor<256x96xf32>
    %33 = stablehlo.multiply %28, %28 : tensor<256x96xf32>
    %cst_6 = stablehlo.constant dense<3.000000e+00> : tensor<f32>
    %34 = stablehlo.broadcast_in_dim %cst_6, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %35 = stablehlo.multiply %34, %33 : tensor<256x96xf32>
    %cst_7 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
    %36 = stablehlo.broadcast_in_dim %cst_7, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %37 = stablehlo.multiply %36, %32 : tensor<256x96xf32>
    %38 = stablehlo.add %28, %37 : tensor<256x96xf32>
    %cst_8 = stablehlo.constant dense<0.797884583> : tensor<f32>
    %39 = stablehlo.broadcast_in_dim %cst_8, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %40 = stablehlo.multiply %39, %38 : tensor<256x96xf32>
    %41 = stablehlo.tanh %40 : tensor<256x96xf32>
    %cst_9 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %42 = stablehlo.broadcast_in_dim %cst_9, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %43 = stablehlo.subtract %42, %41 : tensor<256x96xf32>
    %cst_10 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %44 = stablehlo.broadcast_in_dim %cst_10, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %45 = stablehlo.add %44, %41 : tensor<256x96xf32>
    %cst_11 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %46 = stablehlo.broadcast_in_dim %cst_11, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %47 = stablehlo.multiply %46, %45 : tensor<256x96xf32>
    %48 = stablehlo.multiply %28, %47 : tensor<256x96xf32>
    %49 = stablehlo.slice %30 [0:96, 0:96] : (tensor<97x96xf32>) -> tensor<96x96xf32>
    %50 = stablehlo.dot_general %48, %49, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<96x96xf32>) -> tensor<256x96xf32>
    %cst_12 = stablehlo.constant dense<0.102062076> : tensor<f32>
    %51 = stablehlo.broadcast_in_dim %cst_12, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %52 = stablehlo.multiply %50, %51 : tensor<256x96xf32>
    %53 = stablehlo.slice %30 [96:97, 0:96] : (tensor<97x96xf32>) -> tensor<1x96xf32>
    %54 = stablehlo.reshape %53 : (tensor<1x96xf32>) -> tensor<96xf32>
    %55 = stablehlo.broadcast_in_dim %54, dims = [1] : (tensor<96xf32>) -> tensor<1x96xf32>
    %56 = stablehlo.broadcast_in_dim %55, dims = [0, 1] : (tensor<1x96xf32>) -> tensor<256x96xf32>
    %57 = stablehlo.add %52, %56 : tensor<256x96xf32>
    %58 = stablehlo.slice %17 [9600:10085] : (tensor<10085xf32>) -> tensor<485xf32>
    %59 = stablehlo.reshape %58 : (tensor<485xf32>) -> tensor<97x5xf32>
    %60 = stablehlo.multiply %57, %57 : tensor<256x96xf32>
    %61 = stablehlo.multiply %60, %57 : tensor<256x96xf32>
    %62 = stablehlo.multiply %57, %57 : tensor<256x96xf32>
    %cst_13 = stablehlo.constant dense<3.000000e+00> : tensor<f32>
    %63 = stablehlo.broadcast_in_dim %cst_13, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %64 = stablehlo.multiply %63, %62 : tensor<256x96xf32>
    %cst_14 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
    %65 = stablehlo.broadcast_in_dim %cst_14, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %66 = stablehlo.multiply %65, %61 : tensor<256x96xf32>
    %67 = stablehlo.add %57, %66 : tensor<256x96xf32>
    %cst_15 = stablehlo.constant dense<0.797884583> : tensor<f32>
    %68 = stablehlo.broadcast_in_dim %cst_15, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %69 = stablehlo.multiply %68, %67 : tensor<256x96xf32>
    %70 = stablehlo.tanh %69 : tensor<256x96xf32>
    %cst_16 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %71 = stablehlo.broadcast_in_dim %cst_16, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %72 = stablehlo.subtract %71, %70 : tensor<256x96xf32>
    %cst_17 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %73 = stablehlo.broadcast_in_dim %cst_17, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %74 = stablehlo.add %73, %70 : tensor<256x96xf32>
    %cst_18 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %75 = stablehlo.broadcast_in_dim %cst_18, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %76 = stablehlo.multiply %75, %74 : tensor<256x96xf32>
    %77 = stablehlo.multiply %57, %76 : tensor<256x96xf32>
    %78 = stablehlo.slice %59 [0:96, 0:5] : (tensor<97x5xf32>) -> tensor<96x5xf32>
    %79 = stablehlo.dot_general %77, %78, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<96x5xf32>) -> tensor<256x5xf32>
    %cst_19 = stablehlo.constant dense<0.102062076> : tensor<f32>
    %80 = stablehlo.broadcast_in_dim %cst_19, dims = [] : (tensor<f32>) -> tensor<256x5xf32>
    %81 = stablehlo.multiply %79, %80 : tensor<256x5xf32>
    %82 = stablehlo.slice %59 [96:97, 0:5] : (tensor<97x5xf32>) -> tensor<1x5xf32>
    %83 = stablehlo.reshape %82 : (tensor<1x5xf32>) -> tensor<5xf32>
    %84 = stablehlo.broadcast_in_dim %83, dims = [1] : (tensor<5xf32>) -> tensor<1x5xf32>
    %85 = stablehlo.broadcast_in_dim %84, dims = [0, 1] : (tensor<1x5xf32>) -> tensor<256x5xf32>
    %86 = stablehlo.add %81, %85 : tensor<256x5xf32>
    %87:3 = call @log_softmax(%86) : (tensor<256x5xf32>) -> (tensor<256x5xf32>, tensor<256x5xf32>, tensor<256x1xf32>)
    %88 = stablehlo.broadcast_in_dim %arg5, dims = [0] : (tensor<256xi32>) -> tensor<256x1xi32>
    %89:2 = call @take_along_axis(%87#0, %88) : (tensor<256x5xf32>, tensor<256x1xi32>) -> (tensor<256x1xf32>, tensor<256x1x1xi32>)
    %cst_20 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %90 = stablehlo.reduce(%89#0 init: %cst_20) applies stablehlo.add across dimensions = [0, 1] : (tensor<256x1xf32>, tensor<f32>) -> tensor<f32>
    %cst_21 = stablehlo.constant dense<2.560000e+02> : tensor<f32>
    %91 = stablehlo.divide %90, %cst_21 : tensor<f32>
    %92 = stablehlo.negate %91 : tensor<f32>
    %93 = call @argmax(%87#0) : (tensor<256x5xf32>) -> tensor<256xi32>
    %94 = stablehlo.compare EQ, %93, %arg5, SIGNED : (tensor<256xi32>, tensor<256xi32>) -> tensor<256xi1>
    %95 = stablehlo.convert %94 : (tensor<256xi1>) -> tensor<256xi32>
    %96 = stablehlo.convert %95 : (tensor<256xi32>) -> tensor<256xf32>
    %cst_22 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %97 = stablehlo.reduce(%96 init: %cst_22) applies stablehlo.add across dimensions = [0] : (tensor<256xf32>, tensor<f32>) -> tensor<f32>
    %cst_23 = stablehlo.constant dense<2.560000e+02> : tensor<f32>
    %98 = stablehlo.divide %97, %cst_23 : tensor<f32>
    %cst_24 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %99 = stablehlo.negate %cst_24 : tensor<f32>
    %cst_25 = stablehlo.constant dense<2.560000e+02> : tensor<f32>
    %100 = stablehlo.divide %99, %cst_25 : tensor<f32>
    %101 = stablehlo.broadcast_in_dim %100, dims = [] : (tensor<f32>) -> tensor<256x1xf32>
    %102 = call @take_along_axis_0(%89#1, %101) : (tensor<256x1x1xi32>, tensor<256x1xf32>) -> tensor<256x5xf32>
    %103 = call @log_softmax_1(%87#1, %87#2, %102) : (tensor<256x5xf32>, tensor<256x1xf32>, tensor<256x5xf32>) -> tensor<256x5xf32>
    %cst_26 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %104 = stablehlo.reduce(%103 init: %cst_26) applies stablehlo.add across dimensions = [0] : (tensor<256x5xf32>, tensor<f32>) -> tensor<5xf32>
    %105 = stablehlo.reshape %104 : (tensor<5xf32>) -> tensor<1x5xf32>
    %cst_27 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %106 = stablehlo.reduce(%105 init: %cst_27) applies stablehlo.add across dimensions = [0] : (tensor<1x5xf32>, tensor<f32>) -> tensor<5xf32>
    %107 = stablehlo.broadcast_in_dim %106, dims = [1] : (tensor<5xf32>) -> tensor<1x5xf32>
    %cst_28 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %108 = stablehlo.pad %107, %cst_28, low = [96, 0], high = [0, 0], interior = [0, 0] : (tensor<1x5xf32>, tensor<f32>) -> tensor<97x5xf32>
    %cst_29 = stablehlo.constant dense<0.102062076> : tensor<f32>
    %109 = stablehlo.broadcast_in_dim %cst_29, dims = [] : (tensor<f32>) -> tensor<256x5xf32>
    %110 = stablehlo.multiply %103, %109 : tensor<256x5xf32>
    %111 = stablehlo.dot_general %110, %77, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x5xf32>, tensor<256x96xf32>) -> tensor<5x96xf32>
    %112 = stablehlo.transpose %111, dims = [1, 0] : (tensor<5x96xf32>) -> tensor<96x5xf32>
    %113 = stablehlo.dot_general %110, %78, contracting_dims = [1] x [1], precision = [DEFAULT, DEFAULT] : (tensor<256x5xf32>, tensor<96x5xf32>) -> tensor<256x96xf32>
    %cst_30 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %114 = stablehlo.pad %112, %cst_30, low = [0, 0], high = [1, 0], interior = [0, 0] : (tensor<96x5xf32>, tensor<f32>) -> tensor<97x5xf32>
    %115 = stablehlo.add %108, %114 : tensor<97x5xf32>
    %116 = stablehlo.multiply %57, %113 : tensor<256x96xf32>
    %117 = stablehlo.multiply %113, %76 : tensor<256x96xf32>
    %cst_31 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %118 = stablehlo.broadcast_in_dim %cst_31, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %119 = stablehlo.multiply %118, %116 : tensor<256x96xf32>
    %120 = stablehlo.multiply %119, %72 : tensor<256x96xf32>
    %121 = stablehlo.multiply %120, %70 : tensor<256x96xf32>
    %122 = stablehlo.add %120, %121 : tensor<256x96xf32>
    %cst_32 = stablehlo.constant dense<0.797884583> : tensor<f32>
    %123 = stablehlo.broadcast_in_dim %cst_32, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %124 = stablehlo.multiply %123, %122 : tensor<256x96xf32>
    %125 = stablehlo.add %117, %124 : tensor<256x96xf32>
    %cst_33 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
    %126 = stablehlo.broadcast_in_dim %cst_33, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %127 = stablehlo.multiply %126, %124 : tensor<256x96xf32>
    %128 = stablehlo.multiply %127, %64 : tensor<256x96xf32>
    %129 = stablehlo.add %125, %128 : tensor<256x96xf32>
    %130 = stablehlo.reshape %115 : (tensor<97x5xf32>) -> tensor<485xf32>
    %cst_34 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %131 = stablehlo.pad %130, %cst_34, low = [9600], high = [0], interior = [0] : (tensor<485xf32>, tensor<f32>) -> tensor<10085xf32>
    %cst_35 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %132 = stablehlo.reduce(%129 init: %cst_35) applies stablehlo.add across dimensions = [0] : (tensor<256x96xf32>, tensor<f32>) -> tensor<96xf32>
    %133 = stablehlo.reshape %132 : (tensor<96xf32>) -> tensor<1x96xf32>
    %cst_36 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %134 = stablehlo.reduce(%133 init: %cst_36) applies stablehlo.add across dimensions = [0] : (tensor<1x96xf32>, tensor<f32>) -> tensor<96xf32>
    %135 = stablehlo.broadcast_in_dim %134, dims = [1] : (tensor<96xf32>) -> tensor<1x96xf32>
    %cst_37 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %136 = stablehlo.pad %135, %cst_37, low = [96, 0], high = [0, 0], interior = [0, 0] : (tensor<1x96xf32>, tensor<f32>) -> tensor<97x96xf32>
    %cst_38 = stablehlo.constant dense<0.102062076> : tensor<f32>
    %137 = stablehlo.broadcast_in_dim %cst_38, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %138 = stablehlo.multiply %129, %137 : tensor<256x96xf32>
    %139 = stablehlo.dot_general %138, %48, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<256x96xf32>) -> tensor<96x96xf32>
    %140 = stablehlo.transpose %139, dims = [1, 0] : (tensor<96x96xf32>) -> tensor<96x96xf32>
    %141 = stablehlo.dot_general %138, %49, contracting_dims = [1] x [1], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<96x96xf32>) -> tensor<256x96xf32>
    %cst_39 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %142 = stablehlo.pad %140, %cst_39, low = [0, 0], high = [1, 0], interior = [0, 0] : (tensor<96x96xf32>, tensor<f32>) -> tensor<97x96xf32>
    %143 = stablehlo.add %136, %142 : tensor<97x96xf32>
    %144 = stablehlo.multiply %28, %141 : tensor<256x96xf32>
    %145 = stablehlo.multiply %141, %47 : tensor<256x96xf32>
    %cst_40 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %146 = stablehlo.broadcast_in_dim %cst_40, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %147 = stablehlo.multiply %146, %144 : tensor<256x96xf32>
    %148 = stablehlo.multiply %147, %43 : tensor<256x96xf32>
    %149 = stablehlo.multiply %148, %41 : tensor<256x96xf32>
    %150 = stablehlo.add %148, %149 : tensor<256x96xf32>
    %cst_41 = stablehlo.constant dense<0.797884583> : tensor<f32>
    %151 = stablehlo.broadcast_in_dim %cst_41, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %152 = stablehlo.multiply %151, %150 : tensor<256x96xf32>
    %153 = stablehlo.add %145, %152 : tensor<256x96xf32>
    %cst_42 = stablehlo.constant dense<4.471500e-02> : tensor<f32>
    %154 = stablehlo.broadcast_in_dim %cst_42, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %155 = stablehlo.multiply %154, %152 : tensor<256x96xf32>
    %156 = stablehlo.multiply %155, %35 : tensor<256x96xf32>
    %157 = stablehlo.add %153, %156 : tensor<256x96xf32>
    %158 = stablehlo.reshape %143 : (tensor<97x96xf32>) -> tensor<9312xf32>
    %cst_43 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %159 = stablehlo.pad %158, %cst_43, low = [288], high = [485], interior = [0] : (tensor<9312xf32>, tensor<f32>) -> tensor<10085xf32>
    %160 = stablehlo.add %131, %159 : tensor<10085xf32>
    %cst_44 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %161 = stablehlo.reduce(%157 init: %cst_44) applies stablehlo.add across dimensions = [0] : (tensor<256x96xf32>, tensor<f32>) -> tensor<96xf32>
    %162 = stablehlo.reshape %161 : (tensor<96xf32>) -> tensor<1x96xf32>
    %cst_45 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %163 = stablehlo.reduce(%162 init: %cst_45) applies stablehlo.add across dimensions = [0] : (tensor<1x96xf32>, tensor<f32>) -> tensor<96xf32>
    %164 = stablehlo.broadcast_in_dim %163, dims = [1] : (tensor<96xf32>) -> tensor<1x96xf32>
    %cst_46 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %165 = stablehlo.pad %164, %cst_46, low = [2, 0], high = [0, 0], interior = [0, 0] : (tensor<1x96xf32>, tensor<f32>) -> tensor<3x96xf32>
    %cst_47 = stablehlo.constant dense<0.707106769> : tensor<f32>
    %166 = stablehlo.broadcast_in_dim %cst_47, dims = [] : (tensor<f32>) -> tensor<256x96xf32>
    %167 = stablehlo.multiply %157, %166 : tensor<256x96xf32>
    %168 = stablehlo.dot_general %167, %arg4, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x96xf32>, tensor<256x2xf32>) -> tensor<96x2xf32>
    %169 = stablehlo.transpose %168, dims = [1, 0] : (tensor<96x2xf32>) -> tensor<2x96xf32>
    %cst_48 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %170 = stablehlo.pad %169, %cst_48, low = [0, 0], high = [1, 0], interior = [0, 0] : (tensor<2x96xf32>, tensor<f32>) -> tensor<3x96xf32>
    %171 = stablehlo.add %165, %170 : tensor<3x96xf32>
    %172 = stablehlo.reshape %171 : (tensor<3x96xf32>) -> tensor<288xf32>
    %cst_49 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %173 = stablehlo.pad %172, %cst_49, low = [0], high = [9797], interior = [0] : (tensor<288xf32>, tensor<f32>) -> tensor<10085xf32>
    %174 = stablehlo.add %160, %173 : tensor<10085xf32>
    return %17, %4, %10, %174, %92, %98 : tensor<10085xf32>, tensor<10085xf32>, tensor<10085xf32>, tensor<10085xf32>, tensor<f32>, tensor<f32>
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
