// Three columns share one kernel.
// applies: cpu cuda
func.func @main(%arg0: tensor<300x1xi32>) -> (tensor<300x3xi32>) {
  %0 = stablehlo.add %arg0, %arg0 : tensor<300x1xi32>
  %1 = stablehlo.multiply %arg0, %arg0 : tensor<300x1xi32>
  %2 = stablehlo.negate %arg0 : tensor<300x1xi32>
  %3 = stablehlo.concatenate %0, %1, %2, dim = 1 : (tensor<300x1xi32>, tensor<300x1xi32>, tensor<300x1xi32>) -> tensor<300x3xi32>
  return %3 : tensor<300x3xi32>
}

// -----

// The pieces have different shapes.
// applies: none
func.func @main(%arg0: tensor<300x1xi32>, %arg1: tensor<300x2xi32>) -> (tensor<300x3xi32>) {
  %0 = stablehlo.add %arg0, %arg0 : tensor<300x1xi32>
  %1 = stablehlo.multiply %arg1, %arg1 : tensor<300x2xi32>
  %2 = stablehlo.concatenate %0, %1, dim = 1 : (tensor<300x1xi32>, tensor<300x2xi32>) -> tensor<300x3xi32>
  return %2 : tensor<300x3xi32>
}
