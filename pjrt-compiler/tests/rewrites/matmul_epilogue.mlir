// A bias and a ReLU.
// applies: none
func.func @main(%arg0: tensor<30x40xf32>, %arg1: tensor<40x20xf32>, %arg2: tensor<20xf32>) -> (tensor<30x20xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<30x40xf32>, tensor<40x20xf32>) -> tensor<30x20xf32>
  %1 = stablehlo.broadcast_in_dim %arg2, dims = [1] : (tensor<20xf32>) -> tensor<1x20xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x20xf32>) -> tensor<30x20xf32>
  %3 = stablehlo.add %0, %2 : tensor<30x20xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %4 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<30x20xf32>
  %5 = stablehlo.maximum %3, %4 : tensor<30x20xf32>
  return %5 : tensor<30x20xf32>
}

// -----

// The sum is rounded to the type of its operands.
// applies: cuda
func.func @main(%arg0: tensor<30x40xbf16>, %arg1: tensor<40x20xbf16>) -> (tensor<30x20xbf16>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<30x40xbf16>, tensor<40x20xbf16>) -> tensor<30x20xbf16>
  return %0 : tensor<30x20xbf16>
}

// -----

// A total that a loop carries, as the gradient of a recurrent network does.
// applies: cpu
func.func @main(%arg0: tensor<3x30x9xf32>, %arg1: tensor<9x20xf32>, %arg2: tensor<30x20xf32>) -> (tensor<30x20xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:4 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %arg1, %iterArg_1 = %c, %iterArg_2 = %arg2) : tensor<3x30x9xf32>, tensor<9x20xf32>, tensor<i32>, tensor<30x20xf32>
  cond {
    %c_3 = stablehlo.constant dense<3> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %2 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_1) : (tensor<3x30x9xf32>, tensor<i32>) -> tensor<30x9xf32>
    %3 = stablehlo.dot_general %2, %iterArg_0, contracting_dims = [1] x [0] : (tensor<30x9xf32>, tensor<9x20xf32>) -> tensor<30x20xf32>
    %4 = stablehlo.add %iterArg_2, %3 : tensor<30x20xf32>
    stablehlo.return %iterArg, %iterArg_0, %1, %4 : tensor<3x30x9xf32>, tensor<9x20xf32>, tensor<i32>, tensor<30x20xf32>
  }
  return %0#3 : tensor<30x20xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<3x30x9xf32>, %arg1: tensor<i32>) -> tensor<30x9xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 30, 9] : (tensor<3x30x9xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x30x9xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x30x9xf32>) -> tensor<30x9xf32>
  return %1 : tensor<30x9xf32>
}

// -----

// An argument may not be overwritten.
// applies: none
func.func @main(%arg0: tensor<30x9xf32>, %arg1: tensor<9x20xf32>, %arg2: tensor<30x20xf32>) -> (tensor<30x20xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<30x9xf32>, tensor<9x20xf32>) -> tensor<30x20xf32>
  %1 = stablehlo.add %arg2, %0 : tensor<30x20xf32>
  return %1 : tensor<30x20xf32>
}

// -----

// The sums are a result too.
// applies: none
func.func @main(%arg0: tensor<30x40xf32>, %arg1: tensor<40x20xf32>, %arg2: tensor<20xf32>) -> (tensor<30x20xf32>, tensor<30x20xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<30x40xf32>, tensor<40x20xf32>) -> tensor<30x20xf32>
  %1 = stablehlo.broadcast_in_dim %arg2, dims = [1] : (tensor<20xf32>) -> tensor<1x20xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x20xf32>) -> tensor<30x20xf32>
  %3 = stablehlo.add %0, %2 : tensor<30x20xf32>
  return %0, %3 : tensor<30x20xf32>, tensor<30x20xf32>
}

// -----

// A larger matmul takes any element-wise work, and stores its results inside a padded array.
// applies: cpu
func.func @main(%arg0: tensor<70x20xf32>, %arg1: tensor<20x60xf32>, %arg2: tensor<60xf32>, %arg3: tensor<70x60xf32>) -> (tensor<72x62xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<70x20xf32>, tensor<20x60xf32>) -> tensor<70x60xf32>
  %1 = stablehlo.broadcast_in_dim %arg2, dims = [1] : (tensor<60xf32>) -> tensor<1x60xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x60xf32>) -> tensor<70x60xf32>
  %3 = stablehlo.multiply %0, %2 : tensor<70x60xf32>
  %4 = stablehlo.add %3, %arg3 : tensor<70x60xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %5 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<70x60xf32>
  %6 = stablehlo.maximum %4, %5 : tensor<70x60xf32>
  %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %7 = stablehlo.pad %6, %cst_0, low = [1, 2], high = [1, 0], interior = [0, 0] : (tensor<70x60xf32>, tensor<f32>) -> tensor<72x62xf32>
  return %7 : tensor<72x62xf32>
}

// -----

// A residual that nothing else reads is overwritten.
// applies: cpu
func.func @main(%arg0: tensor<70x20xf32>, %arg1: tensor<20x60xf32>, %arg2: tensor<70x60xf32>) -> (tensor<70x60xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<70x20xf32>, tensor<20x60xf32>) -> tensor<70x60xf32>
  %1 = stablehlo.slice %arg2 [0:60, 0:60] : (tensor<70x60xf32>) -> tensor<60x60xf32>
  %2 = stablehlo.dot_general %arg2, %1, contracting_dims = [1] x [0] : (tensor<70x60xf32>, tensor<60x60xf32>) -> tensor<70x60xf32>
  %3 = stablehlo.subtract %0, %2 : tensor<70x60xf32>
  %4 = stablehlo.abs %3 : tensor<70x60xf32>
  return %4 : tensor<70x60xf32>
}
