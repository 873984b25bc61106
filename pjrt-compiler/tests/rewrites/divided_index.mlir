// One row of a reshaped transposition.
// applies: cpu cuda
func.func @main(%arg0: tensor<30x8x12xi32>, %arg1: tensor<i32>) -> (tensor<1x48xi32>) {
  %0 = stablehlo.transpose %arg0, dims = [2, 0, 1] : (tensor<30x8x12xi32>) -> tensor<12x30x8xi32>
  %1 = stablehlo.reshape %0 : (tensor<12x30x8xi32>) -> tensor<60x48xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.dynamic_slice %1, %arg1, %c, sizes = [1, 48] : (tensor<60x48xi32>, tensor<i32>, tensor<i32>) -> tensor<1x48xi32>
  return %2 : tensor<1x48xi32>
}

// -----

// Half of it is read.
// applies: none
func.func @main(%arg0: tensor<30x8x12xi32>, %arg1: tensor<i32>) -> (tensor<30x48xi32>) {
  %0 = stablehlo.transpose %arg0, dims = [2, 0, 1] : (tensor<30x8x12xi32>) -> tensor<12x30x8xi32>
  %1 = stablehlo.reshape %0 : (tensor<12x30x8xi32>) -> tensor<60x48xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.dynamic_slice %1, %arg1, %c, sizes = [30, 48] : (tensor<60x48xi32>, tensor<i32>, tensor<i32>) -> tensor<30x48xi32>
  return %2 : tensor<30x48xi32>
}

// -----

// Each row is repeated three times.
// applies: cpu cuda
func.func @main(%x: tensor<20x32xi32>, %y: tensor<60x32xi32>) -> tensor<60x32xi32> {
  %0 = stablehlo.broadcast_in_dim %x, dims = [0, 2] : (tensor<20x32xi32>) -> tensor<20x3x32xi32>
  %1 = stablehlo.reshape %0 : (tensor<20x3x32xi32>) -> tensor<60x32xi32>
  %2 = stablehlo.multiply %1, %y : tensor<60x32xi32>
  return %2 : tensor<60x32xi32>
}

// -----

// A vector starts again to fill a matrix, and so never in the middle of a row.
// applies: cpu cuda
func.func @main(%x: tensor<960xi32>, %y: tensor<41x24xi32>) -> tensor<41x24xi32> {
  %0 = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<960xi32>) -> tensor<2x960xi32>
  %1 = stablehlo.reshape %0 : (tensor<2x960xi32>) -> tensor<1920xi32>
  %2 = stablehlo.slice %1 [48:1032] : (tensor<1920xi32>) -> tensor<984xi32>
  %3 = stablehlo.reshape %2 : (tensor<984xi32>) -> tensor<41x24xi32>
  %4 = stablehlo.multiply %3, %y : tensor<41x24xi32>
  return %4 : tensor<41x24xi32>
}

// -----

// It starts again just before the end of a row.
// applies: none
func.func @main(%x: tensor<960xi32>, %y: tensor<41x24xi32>) -> tensor<41x24xi32> {
  %0 = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<960xi32>) -> tensor<2x960xi32>
  %1 = stablehlo.reshape %0 : (tensor<2x960xi32>) -> tensor<1920xi32>
  %2 = stablehlo.slice %1 [49:1033] : (tensor<1920xi32>) -> tensor<984xi32>
  %3 = stablehlo.reshape %2 : (tensor<984xi32>) -> tensor<41x24xi32>
  %4 = stablehlo.multiply %3, %y : tensor<41x24xi32>
  return %4 : tensor<41x24xi32>
}
