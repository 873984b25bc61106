// The result is wanted transposed.
// applies: cpu
func.func @main(%arg0: tensor<30x40xf32>, %arg1: tensor<40x20xf32>) -> (tensor<20x30xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<30x40xf32>, tensor<40x20xf32>) -> tensor<30x20xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<30x20xf32>) -> tensor<20x30xf32>
  return %1 : tensor<20x30xf32>
}

// -----

// It is wanted both ways.
// applies: none
func.func @main(%arg0: tensor<30x40xf32>, %arg1: tensor<40x20xf32>) -> (tensor<30x20xf32>, tensor<20x30xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<30x40xf32>, tensor<40x20xf32>) -> tensor<30x20xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<30x20xf32>) -> tensor<20x30xf32>
  return %0, %1 : tensor<30x20xf32>, tensor<20x30xf32>
}
