// Each row is written once.
// applies: cpu cuda
func.func @main(%arg0: tensor<50xi32>) -> (tensor<30x50xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<30x50xi32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1:3 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c_0, %iterArg_2 = %0) : tensor<50xi32>, tensor<i32>, tensor<30x50xi32>
  cond {
    %c_3 = stablehlo.constant dense<30> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %3 = stablehlo.convert %iterArg_1 : tensor<i32>
    %4 = stablehlo.broadcast_in_dim %3, dims = [] : (tensor<i32>) -> tensor<50xi32>
    %5 = stablehlo.add %iterArg, %4 : tensor<50xi32>
    %6 = func.call @dynamic_update_index_in_dim(%iterArg_2, %5, %iterArg_1) : (tensor<30x50xi32>, tensor<50xi32>, tensor<i32>) -> tensor<30x50xi32>
    stablehlo.return %iterArg, %2, %6 : tensor<50xi32>, tensor<i32>, tensor<30x50xi32>
  }
  return %1#2 : tensor<30x50xi32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<30x50xi32>, %arg1: tensor<50xi32>, %arg2: tensor<i32>) -> tensor<30x50xi32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<50xi32>) -> tensor<1x50xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<30x50xi32>, tensor<1x50xi32>, tensor<i32>, tensor<i32>) -> tensor<30x50xi32>
  return %1 : tensor<30x50xi32>
}

// -----

// The last row keeps its zeros.
// applies: none
func.func @main(%arg0: tensor<50xi32>) -> (tensor<30x50xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<30x50xi32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1:3 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c_0, %iterArg_2 = %0) : tensor<50xi32>, tensor<i32>, tensor<30x50xi32>
  cond {
    %c_3 = stablehlo.constant dense<29> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %3 = stablehlo.convert %iterArg_1 : tensor<i32>
    %4 = stablehlo.broadcast_in_dim %3, dims = [] : (tensor<i32>) -> tensor<50xi32>
    %5 = stablehlo.add %iterArg, %4 : tensor<50xi32>
    %6 = func.call @dynamic_update_index_in_dim(%iterArg_2, %5, %iterArg_1) : (tensor<30x50xi32>, tensor<50xi32>, tensor<i32>) -> tensor<30x50xi32>
    stablehlo.return %iterArg, %2, %6 : tensor<50xi32>, tensor<i32>, tensor<30x50xi32>
  }
  return %1#2 : tensor<30x50xi32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<30x50xi32>, %arg1: tensor<50xi32>, %arg2: tensor<i32>) -> tensor<30x50xi32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<50xi32>) -> tensor<1x50xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<30x50xi32>, tensor<1x50xi32>, tensor<i32>, tensor<i32>) -> tensor<30x50xi32>
  return %1 : tensor<30x50xi32>
}
