// Signed bytes, with their positions.
// applies: cpu
func.func @main(%arg0: tensor<3x50xi8>) -> (tensor<3x50xi8>, tensor<3x50xi32>) {
  %0 = stablehlo.iota dim = 1 : tensor<3x50xi32>
  %1:2 = "stablehlo.sort"(%arg0, %0) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i8>, %arg2: tensor<i8>, %arg3: tensor<i32>, %arg4: tensor<i32>):
    %2 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i8>, tensor<i8>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }) : (tensor<3x50xi8>, tensor<3x50xi32>) -> (tensor<3x50xi8>, tensor<3x50xi32>)
  return %1#0, %1#1 : tensor<3x50xi8>, tensor<3x50xi32>
}

// -----

// Short rows are sorted as any others.
// applies: none
func.func @main(%arg0: tensor<3x9xi8>) -> (tensor<3x9xi8>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i8>, %arg2: tensor<i8>):
    %1 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i8>, tensor<i8>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  }) : (tensor<3x9xi8>) -> tensor<3x9xi8>
  return %0 : tensor<3x9xi8>
}
