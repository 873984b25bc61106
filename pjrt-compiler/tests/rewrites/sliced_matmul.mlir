// A loop over layers.
// applies: cpu
func.func @main(%arg0: tensor<2x40x40xf32>, %arg1: tensor<20x40xf32>) -> (tensor<20x40xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<2x40x40xf32>, tensor<i32>, tensor<20x40xf32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_0) : (tensor<2x40x40xf32>, tensor<i32>) -> tensor<40x40xf32>
    %3 = stablehlo.dot_general %iterArg_1, %2, contracting_dims = [1] x [0] : (tensor<20x40xf32>, tensor<40x40xf32>) -> tensor<20x40xf32>
    stablehlo.return %iterArg, %1, %3 : tensor<2x40x40xf32>, tensor<i32>, tensor<20x40xf32>
  }
  return %0#2 : tensor<20x40xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<2x40x40xf32>, %arg1: tensor<i32>) -> tensor<40x40xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 40, 40] : (tensor<2x40x40xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x40x40xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x40x40xf32>) -> tensor<40x40xf32>
  return %1 : tensor<40x40xf32>
}

// -----

// A layer of a cache that was just updated.
// applies: cpu
func.func @main(%arg0: tensor<8x30xf32>, %arg1: tensor<2x30x30xf32>) -> (tensor<8x30xf32>, tensor<2x30x30xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0, %iterArg_1 = %arg1) : tensor<i32>, tensor<8x30xf32>, tensor<2x30x30xf32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_2 : tensor<i32>
    %2 = stablehlo.slice %iterArg_0 [0:1, 0:30] : (tensor<8x30xf32>) -> tensor<1x30xf32>
    %3 = stablehlo.broadcast_in_dim %2, dims = [1, 2] : (tensor<1x30xf32>) -> tensor<1x1x30xf32>
    %c_3 = stablehlo.constant dense<0> : tensor<i32>
    %4 = stablehlo.dynamic_update_slice %iterArg_1, %3, %iterArg, %iterArg, %c_3 : (tensor<2x30x30xf32>, tensor<1x1x30xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<2x30x30xf32>
    %5 = func.call @dynamic_index_in_dim(%4, %iterArg) : (tensor<2x30x30xf32>, tensor<i32>) -> tensor<30x30xf32>
    %6 = stablehlo.dot_general %iterArg_0, %5, contracting_dims = [1] x [0] : (tensor<8x30xf32>, tensor<30x30xf32>) -> tensor<8x30xf32>
    stablehlo.return %1, %6, %4 : tensor<i32>, tensor<8x30xf32>, tensor<2x30x30xf32>
  }
  return %0#1, %0#2 : tensor<8x30xf32>, tensor<2x30x30xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<2x30x30xf32>, %arg1: tensor<i32>) -> tensor<30x30xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 30, 30] : (tensor<2x30x30xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x30x30xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x30x30xf32>) -> tensor<30x30xf32>
  return %1 : tensor<30x30xf32>
}
