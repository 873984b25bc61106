// Nothing reads the counter.
// applies: cpu cuda
func.func @main(%arg0: tensor<500xi32>) -> (tensor<500xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<500xi32>
  cond {
    %c_1 = stablehlo.constant dense<9> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = stablehlo.add %iterArg_0, %iterArg_0 : tensor<500xi32>
    stablehlo.return %1, %2 : tensor<i32>, tensor<500xi32>
  }
  return %0#1 : tensor<500xi32>
}

// -----

// The counter feeds the result.
// applies: none
func.func @main(%arg0: tensor<500xi32>) -> (tensor<500xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<500xi32>
  cond {
    %c_1 = stablehlo.constant dense<9> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = stablehlo.convert %iterArg : tensor<i32>
    %3 = stablehlo.broadcast_in_dim %2, dims = [] : (tensor<i32>) -> tensor<500xi32>
    %4 = stablehlo.add %iterArg_0, %3 : tensor<500xi32>
    stablehlo.return %1, %4 : tensor<i32>, tensor<500xi32>
  }
  return %0#1 : tensor<500xi32>
}
