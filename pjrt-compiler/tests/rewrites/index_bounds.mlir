// The counter stays inside the array.
// applies: cpu cuda
func.func @main(%arg0: tensor<20xi32>) -> (tensor<20xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<20xi32>
  cond {
    %c_1 = stablehlo.constant dense<20> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = func.call @dynamic_index_in_dim(%iterArg_0, %iterArg) : (tensor<20xi32>, tensor<i32>) -> tensor<i32>
    %3 = stablehlo.convert %iterArg : tensor<i32>
    %4 = stablehlo.add %2, %3 : tensor<i32>
    %5 = func.call @dynamic_update_index_in_dim(%iterArg_0, %4, %iterArg) : (tensor<20xi32>, tensor<i32>, tensor<i32>) -> tensor<20xi32>
    stablehlo.return %1, %5 : tensor<i32>, tensor<20xi32>
  }
  return %0#1 : tensor<20xi32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<20xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<20xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<20xi32>, %arg1: tensor<i32>, %arg2: tensor<i32>) -> tensor<20xi32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2 : (tensor<20xi32>, tensor<1xi32>, tensor<i32>) -> tensor<20xi32>
  return %1 : tensor<20xi32>
}

// -----

// One iteration more, and the upper clamp must stay.
// applies: cpu cuda
func.func @main(%arg0: tensor<20xi32>) -> (tensor<20xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<20xi32>
  cond {
    %c_1 = stablehlo.constant dense<21> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = func.call @dynamic_index_in_dim(%iterArg_0, %iterArg) : (tensor<20xi32>, tensor<i32>) -> tensor<i32>
    %3 = stablehlo.convert %iterArg : tensor<i32>
    %4 = stablehlo.add %2, %3 : tensor<i32>
    %5 = func.call @dynamic_update_index_in_dim(%iterArg_0, %4, %iterArg) : (tensor<20xi32>, tensor<i32>, tensor<i32>) -> tensor<20xi32>
    stablehlo.return %1, %5 : tensor<i32>, tensor<20xi32>
  }
  return %0#1 : tensor<20xi32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<20xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<20xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<20xi32>, %arg1: tensor<i32>, %arg2: tensor<i32>) -> tensor<20xi32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2 : (tensor<20xi32>, tensor<1xi32>, tensor<i32>) -> tensor<20xi32>
  return %1 : tensor<20xi32>
}

// -----

// An index that comes from the data keeps both clamps.
// applies: none
func.func @main(%arg0: tensor<20xi32>, %arg1: tensor<i32>) -> (tensor<i32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<20xi32>, tensor<i32>, tensor<i32>
  cond {
    %c_2 = stablehlo.constant dense<5> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_1) : (tensor<20xi32>, tensor<i32>) -> tensor<i32>
    stablehlo.return %iterArg, %1, %2 : tensor<20xi32>, tensor<i32>, tensor<i32>
  }
  return %0#2 : tensor<i32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<20xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<20xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}
