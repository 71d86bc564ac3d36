module {
func.func @main(%arg0: tensor<3xf32>, %arg1: tensor<i64>, %arg2: tensor<?xi64>, %arg3: tensor<?xf32>) -> (tensor<?xf32>, tensor<i64>, tensor<i64>, tensor<?xf32>, tensor<i1>) {
  %4 = "stablehlo.get_dimension_size"(%arg3) {dimension = 0 : i64} : (tensor<?xf32>) -> (tensor<i32>)
  %5 = "stablehlo.convert"(%4) : (tensor<i32>) -> (tensor<i64>)
  %6 = stablehlo.constant dense<2> : tensor<i64>
  %7 = "stablehlo.get_dimension_size"(%arg2) {dimension = 0 : i64} : (tensor<?xi64>) -> (tensor<i32>)
  %8 = "stablehlo.convert"(%7) : (tensor<i32>) -> (tensor<i64>)
  %9 = "stablehlo.multiply"(%6, %8) : (tensor<i64>, tensor<i64>) -> (tensor<i64>)
  %10 = "stablehlo.compare"(%5, %9) {comparison_direction = #stablehlo<comparison_direction EQ>} : (tensor<i64>, tensor<i64>) -> (tensor<i1>)
  "stablehlo.custom_call"(%10) {call_target_name = "shape_assertion", error_message = "The program was exported for args\5B1\5D.shape\5B0\5D == 2*args\5B0\5D.shape\5B0\5D.", has_side_effect = true} : (tensor<i1>) -> ()
  %11 = "stablehlo.compare"(%8, %6) {comparison_direction = #stablehlo<comparison_direction GE>} : (tensor<i64>, tensor<i64>) -> (tensor<i1>)
  "stablehlo.custom_call"(%11) {call_target_name = "shape_assertion", error_message = "The program was exported for args\5B0\5D.shape\5B0\5D >= 2.", has_side_effect = true} : (tensor<i1>) -> ()
  %12 = stablehlo.constant dense<6> : tensor<i64>
  %13 = "stablehlo.compare"(%8, %12) {comparison_direction = #stablehlo<comparison_direction LE>} : (tensor<i64>, tensor<i64>) -> (tensor<i1>)
  "stablehlo.custom_call"(%13) {call_target_name = "shape_assertion", error_message = "The program was exported for args\5B0\5D.shape\5B0\5D <= 6.", has_side_effect = true} : (tensor<i1>) -> ()
  %14 = "stablehlo.remainder"(%9, %6) : (tensor<i64>, tensor<i64>) -> (tensor<i64>)
  %15 = "stablehlo.add"(%14, %6) : (tensor<i64>, tensor<i64>) -> (tensor<i64>)
  %16 = "stablehlo.remainder"(%15, %6) : (tensor<i64>, tensor<i64>) -> (tensor<i64>)
  %17 = stablehlo.constant dense<0> : tensor<i64>
  %18 = "stablehlo.compare"(%16, %17) {comparison_direction = #stablehlo<comparison_direction EQ>} : (tensor<i64>, tensor<i64>) -> (tensor<i1>)
  "stablehlo.custom_call"(%18) {call_target_name = "shape_assertion", error_message = "The program was exported for ((2*args\5B0\5D.shape\5B0\5D) \25 2) == 0.", has_side_effect = true} : (tensor<i1>) -> ()
  %19 = "stablehlo.reshape"(%9) : (tensor<i64>) -> (tensor<1xi64>)
  %20 = "stablehlo.reshape"(%8) : (tensor<i64>) -> (tensor<1xi64>)
  %21 = stablehlo.constant dense<1> : tensor<i64>
  %22 = "stablehlo.reshape"(%21) : (tensor<i64>) -> (tensor<1xi64>)
  %23 = "stablehlo.concatenate"(%20, %22) {dimension = 0 : i64} : (tensor<1xi64>, tensor<1xi64>) -> (tensor<2xi64>)
  %24 = "stablehlo.reshape"(%6) : (tensor<i64>) -> (tensor<1xi64>)
  %25 = "stablehlo.concatenate"(%20, %24) {dimension = 0 : i64} : (tensor<1xi64>, tensor<1xi64>) -> (tensor<2xi64>)
  %26 = "stablehlo.convert"(%8) : (tensor<i64>) -> (tensor<i64>)
  %27 = "stablehlo.add"(%arg1, %26) : (tensor<i64>, tensor<i64>) -> (tensor<i64>)
  %28 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
  %29 = "stablehlo.dynamic_broadcast_in_dim"(%28, %19) {broadcast_dimensions = array<i64>} : (tensor<f32>, tensor<1xi64>) -> (tensor<?xf32>)
  %30 = "stablehlo.multiply"(%arg3, %29) : (tensor<?xf32>, tensor<?xf32>) -> (tensor<?xf32>)
  %31 = stablehlo.constant dense<3> : tensor<i64>
  %32 = "stablehlo.dynamic_broadcast_in_dim"(%31, %20) {broadcast_dimensions = array<i64>} : (tensor<i64>, tensor<1xi64>) -> (tensor<?xi64>)
  %33 = "stablehlo.add"(%arg2, %32) : (tensor<?xi64>, tensor<?xi64>) -> (tensor<?xi64>)
  %34 = stablehlo.constant dense<0> : tensor<i64>
  %35 = "stablehlo.dynamic_broadcast_in_dim"(%34, %20) {broadcast_dimensions = array<i64>} : (tensor<i64>, tensor<1xi64>) -> (tensor<?xi64>)
  %36 = "stablehlo.compare"(%arg2, %35) {comparison_direction = #stablehlo<comparison_direction LT>, compare_type = #stablehlo<comparison_type SIGNED>} : (tensor<?xi64>, tensor<?xi64>) -> (tensor<?xi1>)
  %37 = "stablehlo.select"(%36, %33, %arg2) : (tensor<?xi1>, tensor<?xi64>, tensor<?xi64>) -> (tensor<?xi64>)
  %38 = stablehlo.constant dense<3> : tensor<i64>
  %39 = "stablehlo.dynamic_broadcast_in_dim"(%38, %20) {broadcast_dimensions = array<i64>} : (tensor<i64>, tensor<1xi64>) -> (tensor<?xi64>)
  %40 = "stablehlo.compare"(%37, %39) {comparison_direction = #stablehlo<comparison_direction LT>, compare_type = #stablehlo<comparison_type SIGNED>} : (tensor<?xi64>, tensor<?xi64>) -> (tensor<?xi1>)
  %41 = stablehlo.constant dense<0> : tensor<i64>
  %42 = "stablehlo.dynamic_broadcast_in_dim"(%41, %20) {broadcast_dimensions = array<i64>} : (tensor<i64>, tensor<1xi64>) -> (tensor<?xi64>)
  %43 = "stablehlo.compare"(%37, %42) {comparison_direction = #stablehlo<comparison_direction GE>, compare_type = #stablehlo<comparison_type SIGNED>} : (tensor<?xi64>, tensor<?xi64>) -> (tensor<?xi1>)
  %44 = "stablehlo.and"(%43, %40) : (tensor<?xi1>, tensor<?xi1>) -> (tensor<?xi1>)
  %45 = stablehlo.constant dense<true> : tensor<i1>
  %46 = "stablehlo.reduce"(%44, %45) ({
  ^bb0(%47: tensor<i1>, %48: tensor<i1>):
  %49 = "stablehlo.and"(%47, %48) : (tensor<i1>, tensor<i1>) -> (tensor<i1>)
  "stablehlo.return"(%49) : (tensor<i1>) -> ()
  }) {dimensions = array<i64: 0>} : (tensor<?xi1>, tensor<i1>) -> (tensor<i1>)
  %50 = "stablehlo.dynamic_reshape"(%37, %23) : (tensor<?xi64>, tensor<2xi64>) -> (tensor<?x1xi64>)
  %51 = "stablehlo.gather"(%arg0, %50) {dimension_numbers = #stablehlo.gather<offset_dims = [], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>} : (tensor<3xf32>, tensor<?x1xi64>) -> (tensor<?xf32>)
  %52 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %53 = "stablehlo.reduce"(%51, %52) ({
  ^bb0(%54: tensor<f32>, %55: tensor<f32>):
  %56 = "stablehlo.add"(%54, %55) : (tensor<f32>, tensor<f32>) -> (tensor<f32>)
  "stablehlo.return"(%56) : (tensor<f32>) -> ()
  }) {dimensions = array<i64: 0>} : (tensor<?xf32>, tensor<f32>) -> (tensor<f32>)
  %57 = "stablehlo.reshape"(%53) : (tensor<f32>) -> (tensor<1xf32>)
  %58 = "stablehlo.convert"(%8) : (tensor<i64>) -> (tensor<f32>)
  %59 = "stablehlo.compare"(%57, %57) {comparison_direction = #stablehlo<comparison_direction NE>} : (tensor<1xf32>, tensor<1xf32>) -> (tensor<1xi1>)
  %60 = "stablehlo.broadcast_in_dim"(%58) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> (tensor<1xf32>)
  %61 = "stablehlo.select"(%59, %57, %60) : (tensor<1xi1>, tensor<1xf32>, tensor<1xf32>) -> (tensor<1xf32>)
  %62 = "stablehlo.divide"(%57, %61) : (tensor<1xf32>, tensor<1xf32>) -> (tensor<1xf32>)
  %63 = "stablehlo.reshape"(%62) : (tensor<1xf32>) -> (tensor<f32>)
  %64 = "stablehlo.dynamic_reshape"(%30, %25) : (tensor<?xf32>, tensor<2xi64>) -> (tensor<?x2xf32>)
  %65 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %66 = "stablehlo.reduce"(%64, %65) ({
  ^bb0(%67: tensor<f32>, %68: tensor<f32>):
  %69 = "stablehlo.add"(%67, %68) : (tensor<f32>, tensor<f32>) -> (tensor<f32>)
  "stablehlo.return"(%69) : (tensor<f32>) -> ()
  }) {dimensions = array<i64: 1>} : (tensor<?x2xf32>, tensor<f32>) -> (tensor<?xf32>)
  %70 = "stablehlo.dynamic_broadcast_in_dim"(%63, %20) {broadcast_dimensions = array<i64>} : (tensor<f32>, tensor<1xi64>) -> (tensor<?xf32>)
  %71 = "stablehlo.add"(%70, %66) : (tensor<?xf32>, tensor<?xf32>) -> (tensor<?xf32>)
  %72 = stablehlo.constant dense<0> : tensor<i64>
  %73 = "stablehlo.add"(%27, %72) : (tensor<i64>, tensor<i64>) -> (tensor<i64>)
  "func.return"(%71, %73, %27, %30, %46) : (tensor<?xf32>, tensor<i64>, tensor<i64>, tensor<?xf32>, tensor<i1>) -> ()
}
}
