// A tiny matmul fuses with its consumer.
// applies: cpu cuda
func.func @main(%arg0: tensor<5x6xf32>, %arg1: tensor<6x7xf32>) -> (tensor<5x7xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<5x6xf32>, tensor<6x7xf32>) -> tensor<5x7xf32>
  %1 = stablehlo.abs %0 : tensor<5x7xf32>
  return %1 : tensor<5x7xf32>
}

// -----

// Points are rotated.
// applies: cpu
func.func @main(%arg0: tensor<999x3xf32>, %arg1: tensor<3x3xf32>) -> (tensor<999x3xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<999x3xf32>, tensor<3x3xf32>) -> tensor<999x3xf32>
  return %0 : tensor<999x3xf32>
}

// -----

// A vector times a bf16 matrix, which is never stored as f32.
// applies: cpu
func.func @main(%arg0: tensor<1x300xbf16>, %arg1: tensor<300x200xbf16>) -> (tensor<1x200xbf16>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<1x300xbf16>, tensor<300x200xbf16>) -> tensor<1x200xbf16>
  return %0 : tensor<1x200xbf16>
}
