// Four-bit weights with a scale for each 32 rows.
// applies: cpu
func.func @main(%arg0: tensor<1x256xf32>, %arg1: tensor<8x32x512xi4>, %arg2: tensor<8x1x512xf32>) -> (tensor<1x512xf32>) {
  %0 = stablehlo.convert %arg1 : (tensor<8x32x512xi4>) -> tensor<8x32x512xf32>
  %1 = stablehlo.broadcast_in_dim %arg2, dims = [0, 1, 2] : (tensor<8x1x512xf32>) -> tensor<8x32x512xf32>
  %2 = stablehlo.multiply %0, %1 : tensor<8x32x512xf32>
  %3 = stablehlo.reshape %2 : (tensor<8x32x512xf32>) -> tensor<256x512xf32>
  %4 = stablehlo.dot_general %arg0, %3, contracting_dims = [1] x [0] : (tensor<1x256xf32>, tensor<256x512xf32>) -> tensor<1x512xf32>
  return %4 : tensor<1x512xf32>
}

// -----

// Transposed bytes with zero points, which are contiguous along the sum.
// applies: cpu
func.func @main(%arg0: tensor<1x256xf32>, %arg1: tensor<512x8x32xi8>, %arg2: tensor<512x8x1xf32>, %arg3: tensor<512x8x1xf32>) -> (tensor<1x512xf32>) {
  %0 = stablehlo.convert %arg1 : (tensor<512x8x32xi8>) -> tensor<512x8x32xf32>
  %1 = stablehlo.broadcast_in_dim %arg3, dims = [0, 1, 2] : (tensor<512x8x1xf32>) -> tensor<512x8x32xf32>
  %2 = stablehlo.subtract %0, %1 : tensor<512x8x32xf32>
  %3 = stablehlo.broadcast_in_dim %arg2, dims = [0, 1, 2] : (tensor<512x8x1xf32>) -> tensor<512x8x32xf32>
  %4 = stablehlo.multiply %2, %3 : tensor<512x8x32xf32>
  %5 = stablehlo.reshape %4 : (tensor<512x8x32xf32>) -> tensor<512x256xf32>
  %6 = stablehlo.transpose %5, dims = [1, 0] : (tensor<512x256xf32>) -> tensor<256x512xf32>
  %7 = stablehlo.dot_general %arg0, %6, contracting_dims = [1] x [0] : (tensor<1x256xf32>, tensor<256x512xf32>) -> tensor<1x512xf32>
  return %7 : tensor<1x512xf32>
}

// -----

// Weights that are floats already.
// applies: none
func.func @main(%arg0: tensor<1x256xf32>, %arg1: tensor<8x32x512xf32>, %arg2: tensor<8x1x512xf32>) -> (tensor<1x512xf32>) {
  %0 = stablehlo.broadcast_in_dim %arg2, dims = [0, 1, 2] : (tensor<8x1x512xf32>) -> tensor<8x32x512xf32>
  %1 = stablehlo.multiply %arg1, %0 : tensor<8x32x512xf32>
  %2 = stablehlo.reshape %1 : (tensor<8x32x512xf32>) -> tensor<256x512xf32>
  %3 = stablehlo.dot_general %arg0, %2, contracting_dims = [1] x [0] : (tensor<1x256xf32>, tensor<256x512xf32>) -> tensor<1x512xf32>
  return %3 : tensor<1x512xf32>
}
