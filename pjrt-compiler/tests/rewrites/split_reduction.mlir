// One long sum.
// applies: cpu
func.func @main(%arg0: tensor<131072xf32>) -> (tensor<f32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<131072xf32>, tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// Eight rows are enough for the threads.
// applies: none
func.func @main(%arg0: tensor<8x16384xf32>) -> (tensor<8xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<8x16384xf32>, tensor<f32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
