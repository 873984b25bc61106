// Sums of 1,024 products of signed bytes fit an f32.
// applies: cpu cuda
func.func @main(%arg0: tensor<9x1024xi8>, %arg1: tensor<1024x11xi8>) -> (tensor<9x11xi32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<9x1024xi8>, tensor<1024x11xi8>) -> tensor<9x11xi32>
  return %0 : tensor<9x11xi32>
}

// -----

// Longer ones need an f64.
// applies: cpu cuda
func.func @main(%arg0: tensor<9x1100xi8>, %arg1: tensor<1100x11xi8>) -> (tensor<9x11xi32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<9x1100xi8>, tensor<1100x11xi8>) -> tensor<9x11xi32>
  return %0 : tensor<9x11xi32>
}

// -----

// No float holds products of 32-bit integers.
// applies: none
func.func @main(%arg0: tensor<9x40xi32>, %arg1: tensor<40x11xi32>) -> (tensor<9x11xi32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<9x40xi32>, tensor<40x11xi32>) -> tensor<9x11xi32>
  return %0 : tensor<9x11xi32>
}
