// The gradient of a max pool.
// applies: cpu cuda
func.func @main(%arg0: tensor<10xf32>, %arg1: tensor<20xf32>) -> (tensor<20xf32>) {
  %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.pad %arg1, %cst, low = [0], high = [0], interior = [0] : (tensor<20xf32>, tensor<f32>) -> tensor<20xf32>
  %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = "stablehlo.select_and_scatter"(%0, %arg0, %cst_0) <{padding = dense<0> : tensor<1x2xi64>, window_dimensions = array<i64: 2>, window_strides = array<i64: 2>}> ({
  ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
    %3 = stablehlo.compare GE, %arg2, %arg3, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %3 : tensor<i1>
  }, {
  ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
    %3 = stablehlo.add %arg2, %arg3 : tensor<f32>
    stablehlo.return %3 : tensor<f32>
  }) : (tensor<20xf32>, tensor<10xf32>, tensor<f32>) -> tensor<20xf32>
  %2 = stablehlo.slice %1 [0:20] : (tensor<20xf32>) -> tensor<20xf32>
  return %2 : tensor<20xf32>
}

// -----

// These windows overlap.
// applies: none
func.func @main(%arg0: tensor<10xf32>, %arg1: tensor<21xf32>) -> (tensor<21xf32>) {
  %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.pad %arg1, %cst, low = [0], high = [0], interior = [0] : (tensor<21xf32>, tensor<f32>) -> tensor<21xf32>
  %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = "stablehlo.select_and_scatter"(%0, %arg0, %cst_0) <{padding = dense<0> : tensor<1x2xi64>, window_dimensions = array<i64: 3>, window_strides = array<i64: 2>}> ({
  ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
    %3 = stablehlo.compare GE, %arg2, %arg3, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %3 : tensor<i1>
  }, {
  ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
    %3 = stablehlo.add %arg2, %arg3 : tensor<f32>
    stablehlo.return %3 : tensor<f32>
  }) : (tensor<21xf32>, tensor<10xf32>, tensor<f32>) -> tensor<21xf32>
  %2 = stablehlo.slice %1 [0:21] : (tensor<21xf32>) -> tensor<21xf32>
  return %2 : tensor<21xf32>
}
