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

// Short rows of 16-bit floats.
// applies: cpu
func.func @main(%arg0: tensor<3x9xbf16>) -> (tensor<3x9xbf16>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<bf16>, %arg2: tensor<bf16>):
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<bf16>
    %1 = stablehlo.compare EQ, %arg1, %cst, FLOAT : (tensor<bf16>, tensor<bf16>) -> tensor<i1>
    %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<bf16>
    %2 = stablehlo.select %1, %cst_0, %arg1 : tensor<i1>, tensor<bf16>
    %3 = stablehlo.compare NE, %arg1, %arg1, FLOAT : (tensor<bf16>, tensor<bf16>) -> tensor<i1>
    %cst_1 = stablehlo.constant dense<0x7FC0> : tensor<bf16>
    %4 = stablehlo.select %3, %cst_1, %2 : tensor<i1>, tensor<bf16>
    %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<bf16>
    %5 = stablehlo.compare EQ, %arg2, %cst_2, FLOAT : (tensor<bf16>, tensor<bf16>) -> tensor<i1>
    %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<bf16>
    %6 = stablehlo.select %5, %cst_3, %arg2 : tensor<i1>, tensor<bf16>
    %7 = stablehlo.compare NE, %arg2, %arg2, FLOAT : (tensor<bf16>, tensor<bf16>) -> tensor<i1>
    %cst_4 = stablehlo.constant dense<0x7FC0> : tensor<bf16>
    %8 = stablehlo.select %7, %cst_4, %6 : tensor<i1>, tensor<bf16>
    %9 = stablehlo.compare LT, %4, %8, TOTALORDER : (tensor<bf16>, tensor<bf16>) -> tensor<i1>
    stablehlo.return %9 : tensor<i1>
  }) : (tensor<3x9xbf16>) -> tensor<3x9xbf16>
  return %0 : tensor<3x9xbf16>
}

// -----

// Wider keys are sorted by their positions.
// applies: none
func.func @main(%arg0: tensor<3x50xi32>) -> (tensor<3x50xi32>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
    %1 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  }) : (tensor<3x50xi32>) -> tensor<3x50xi32>
  return %0 : tensor<3x50xi32>
}
