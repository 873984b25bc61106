// Two keys share one pass.
// applies: cpu cuda
func.func @main(%arg0: tensor<3x30xi32>, %arg1: tensor<3x30xi32>) -> (tensor<3x30xi32>, tensor<3x30xi32>) {
  %0:2 = "stablehlo.sort"(%arg0, %arg1) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%arg2: tensor<i32>, %arg3: tensor<i32>, %arg4: tensor<i32>, %arg5: tensor<i32>):
    %1 = stablehlo.compare LT, %arg4, %arg5, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %2 = stablehlo.compare LT, %arg2, %arg3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %3 = stablehlo.compare EQ, %arg2, %arg3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %4 = stablehlo.and %3, %1 : tensor<i1>
    %5 = stablehlo.or %2, %4 : tensor<i1>
    stablehlo.return %5 : tensor<i1>
  }) : (tensor<3x30xi32>, tensor<3x30xi32>) -> (tensor<3x30xi32>, tensor<3x30xi32>)
  return %0#0, %0#1 : tensor<3x30xi32>, tensor<3x30xi32>
}
