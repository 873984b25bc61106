// The square of the weights is computed once.
// applies: cpu cuda
// rounding: 8
func.func @main(%arg0: tensor<20x20xf32>, %arg1: tensor<20x20xf32>) -> (tensor<20x20xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<20x20xf32>, tensor<i32>, tensor<20x20xf32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.dot_general %iterArg, %iterArg, contracting_dims = [1] x [0] : (tensor<20x20xf32>, tensor<20x20xf32>) -> tensor<20x20xf32>
    %3 = stablehlo.dot_general %iterArg_1, %2, contracting_dims = [1] x [0] : (tensor<20x20xf32>, tensor<20x20xf32>) -> tensor<20x20xf32>
    stablehlo.return %iterArg, %1, %3 : tensor<20x20xf32>, tensor<i32>, tensor<20x20xf32>
  }
  return %0#2 : tensor<20x20xf32>
}

// -----

// An outer sum would be far larger than its operands.
// applies: none
func.func @main(%arg0: tensor<50xi32>, %arg1: tensor<50x50xi32>) -> (tensor<50x50xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<50xi32>, tensor<i32>, tensor<50x50xi32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.broadcast_in_dim %iterArg, dims = [0] : (tensor<50xi32>) -> tensor<50x1xi32>
    %3 = stablehlo.broadcast_in_dim %iterArg, dims = [1] : (tensor<50xi32>) -> tensor<1x50xi32>
    %4 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<50x1xi32>) -> tensor<50x50xi32>
    %5 = stablehlo.broadcast_in_dim %3, dims = [0, 1] : (tensor<1x50xi32>) -> tensor<50x50xi32>
    %6 = stablehlo.add %4, %5 : tensor<50x50xi32>
    %7 = stablehlo.add %iterArg_1, %6 : tensor<50x50xi32>
    stablehlo.return %iterArg, %1, %7 : tensor<50xi32>, tensor<i32>, tensor<50x50xi32>
  }
  return %0#2 : tensor<50x50xi32>
}
