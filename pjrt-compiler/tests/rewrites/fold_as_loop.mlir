// Windows of 3 by 7 with a body of their own.
// applies: cpu cuda
func.func @main(%arg0: tensor<12x16xi32>) -> (tensor<10x10xi32>) {
  %c = stablehlo.constant dense<-9> : tensor<i32>
  %0 = "stablehlo.reduce_window"(%arg0, %c) <{base_dilations = array<i64: 1, 1>, padding = dense<0> : tensor<2x2xi64>, window_dilations = array<i64: 1, 1>, window_dimensions = array<i64: 3, 7>, window_strides = array<i64: 1, 1>}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
    %1 = stablehlo.compare GT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %2 = stablehlo.select %1, %arg1, %arg2 : tensor<i1>, tensor<i32>
    stablehlo.return %2 : tensor<i32>
  }) : (tensor<12x16xi32>, tensor<i32>) -> tensor<10x10xi32>
  return %0 : tensor<10x10xi32>
}

// -----

// Each result has a contiguous row of its own.
// applies: none
func.func @main(%arg0: tensor<64x20xi32>) -> (tensor<64xi32>) {
  %c = stablehlo.constant dense<-9> : tensor<i32>
  %0 = stablehlo.reduce(%arg0 init: %c) across dimensions = [1] : (tensor<64x20xi32>, tensor<i32>) -> tensor<64xi32>
   reducer(%arg1: tensor<i32>, %arg2: tensor<i32>)  {
    %1 = stablehlo.compare GT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %2 = stablehlo.select %1, %arg1, %arg2 : tensor<i1>, tensor<i32>
    stablehlo.return %2 : tensor<i32>
  }
  return %0 : tensor<64xi32>
}
