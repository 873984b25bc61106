// A transposition cannot overwrite its operand. The count is odd.
// applies: cpu cuda
func.func @main(%arg0: tensor<70x70xi32>) -> (tensor<70x70xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<70x70xi32>
  cond {
    %c_1 = stablehlo.constant dense<5> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = stablehlo.transpose %iterArg_0, dims = [1, 0] : (tensor<70x70xi32>) -> tensor<70x70xi32>
    %3 = stablehlo.add %2, %iterArg_0 : tensor<70x70xi32>
    stablehlo.return %1, %3 : tensor<i32>, tensor<70x70xi32>
  }
  return %0#1 : tensor<70x70xi32>
}

// -----

// This body works in place as it is.
// applies: none
func.func @main(%arg0: tensor<70x70xi32>) -> (tensor<70x70xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<70x70xi32>
  cond {
    %c_1 = stablehlo.constant dense<5> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = stablehlo.add %iterArg_0, %iterArg_0 : tensor<70x70xi32>
    stablehlo.return %1, %2 : tensor<i32>, tensor<70x70xi32>
  }
  return %0#1 : tensor<70x70xi32>
}

// -----

// One row is set aside before it overwrites another, so the grid is not copied.
// applies: none
func.func @main(%arg0: tensor<70x70xi32>) -> (tensor<70x70xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<70x70xi32>
  cond {
    %c_1 = stablehlo.constant dense<5> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = stablehlo.add %iterArg_0, %iterArg_0 : tensor<70x70xi32>
    %3 = stablehlo.add %iterArg_0, %iterArg_0 : tensor<70x70xi32>
    %4 = stablehlo.slice %3 [68:69, 0:70] : (tensor<70x70xi32>) -> tensor<1x70xi32>
    %5 = stablehlo.reshape %4 : (tensor<1x70xi32>) -> tensor<70xi32>
    %c_2 = stablehlo.constant dense<0> : tensor<i32>
    %6 = func.call @dynamic_update_index_in_dim(%2, %5, %c_2) : (tensor<70x70xi32>, tensor<70xi32>, tensor<i32>) -> tensor<70x70xi32>
    stablehlo.return %1, %6 : tensor<i32>, tensor<70x70xi32>
  }
  return %0#1 : tensor<70x70xi32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<70x70xi32>, %arg1: tensor<70xi32>, %arg2: tensor<i32>) -> tensor<70x70xi32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<70xi32>) -> tensor<1x70xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<70x70xi32>, tensor<1x70xi32>, tensor<i32>, tensor<i32>) -> tensor<70x70xi32>
  return %1 : tensor<70x70xi32>
}
