// A few rows times a large bf16 matrix.
// applies: cpu cuda
func.func @main(%arg0: tensor<3x400xbf16>, %arg1: tensor<400x400xbf16>) -> (tensor<3x400xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<3x400xbf16>, tensor<400x400xbf16>) -> tensor<3x400xf32>
  return %0 : tensor<3x400xf32>
}

// -----

// The matrix is converted from bytes.
// applies: cpu
func.func @main(%arg0: tensor<3x400xf32>, %arg1: tensor<400x400xi8>) -> (tensor<3x400xf32>) {
  %0 = stablehlo.convert %arg1 : (tensor<400x400xi8>) -> tensor<400x400xf32>
  %1 = stablehlo.dot_general %arg0, %0, contracting_dims = [1] x [0] : (tensor<3x400xf32>, tensor<400x400xf32>) -> tensor<3x400xf32>
  return %1 : tensor<3x400xf32>
}

// -----

// The way through u32 changes negative bytes, so it is taken.
// applies: none
// rounding: 32
func.func @main(%arg0: tensor<9x400xf32>, %arg1: tensor<400x400xi8>) -> (tensor<9x400xf32>) {
  %0 = stablehlo.convert %arg1 : (tensor<400x400xi8>) -> tensor<400x400xui32>
  %1 = stablehlo.convert %0 : (tensor<400x400xui32>) -> tensor<400x400xf32>
  %2 = stablehlo.dot_general %arg0, %1, contracting_dims = [1] x [0] : (tensor<9x400xf32>, tensor<400x400xf32>) -> tensor<9x400xf32>
  return %2 : tensor<9x400xf32>
}
