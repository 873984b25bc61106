// A slice across two pieces, after an element-wise op.
// applies: cpu cuda
func.func @main(%arg0: tensor<400xf32>, %arg1: tensor<400xf32>) -> (tensor<30xf32>) {
  %0 = stablehlo.negate %arg1 : tensor<400xf32>
  %1 = stablehlo.multiply %arg0, %arg0 : tensor<400xf32>
  %2 = stablehlo.concatenate %arg0, %0, %1, dim = 0 : (tensor<400xf32>, tensor<400xf32>, tensor<400xf32>) -> tensor<1200xf32>
  %cst = stablehlo.constant dense<2.000000e+00> : tensor<f32>
  %3 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1200xf32>
  %4 = stablehlo.multiply %2, %3 : tensor<1200xf32>
  %5 = stablehlo.slice %4 [390:420] : (tensor<1200xf32>) -> tensor<30xf32>
  return %5 : tensor<30xf32>
}

// -----

// A few rows of a padded concatenation, at a position from the data.
// applies: cpu cuda
func.func @main(%arg0: tensor<100x8xf32>, %arg1: tensor<100x9xf32>, %arg2: tensor<i32>) -> (tensor<2x17xf32>) {
  %0 = stablehlo.concatenate %arg0, %arg1, dim = 1 : (tensor<100x8xf32>, tensor<100x9xf32>) -> tensor<100x17xf32>
  %cst = stablehlo.constant dense<7.000000e+00> : tensor<f32>
  %1 = stablehlo.pad %0, %cst, low = [3, 0], high = [0, 0], interior = [0, 0] : (tensor<100x17xf32>, tensor<f32>) -> tensor<103x17xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.dynamic_slice %1, %arg2, %c, sizes = [2, 17] : (tensor<103x17xf32>, tensor<i32>, tensor<i32>) -> tensor<2x17xf32>
  return %2 : tensor<2x17xf32>
}

// -----

// Most of it is read.
// applies: none
func.func @main(%arg0: tensor<400xf32>, %arg1: tensor<400xf32>) -> (tensor<1000xf32>) {
  %0 = stablehlo.negate %arg1 : tensor<400xf32>
  %1 = stablehlo.multiply %arg0, %arg0 : tensor<400xf32>
  %2 = stablehlo.concatenate %arg0, %0, %1, dim = 0 : (tensor<400xf32>, tensor<400xf32>, tensor<400xf32>) -> tensor<1200xf32>
  %3 = stablehlo.slice %2 [100:1100] : (tensor<1200xf32>) -> tensor<1000xf32>
  return %3 : tensor<1000xf32>
}
