// One branch updates a temporary, and the other gives it back.
// applies: cpu cuda
func.func @main(%arg0: tensor<i1>, %arg1: tensor<100xi32>) -> (tensor<100xi32>) {
  %0 = stablehlo.add %arg1, %arg1 : tensor<100xi32>
  %1 = stablehlo.convert %arg0 : (tensor<i1>) -> tensor<i32>
  %2 = "stablehlo.case"(%1) ({
    stablehlo.return %0 : tensor<100xi32>
  }, {
    %3 = stablehlo.slice %0 [9:10] : (tensor<100xi32>) -> tensor<1xi32>
    %4 = stablehlo.reshape %3 : (tensor<1xi32>) -> tensor<i32>
    %c = stablehlo.constant dense<3> : tensor<i32>
    %5 = func.call @dynamic_update_index_in_dim(%0, %4, %c) : (tensor<100xi32>, tensor<i32>, tensor<i32>) -> tensor<100xi32>
    stablehlo.return %5 : tensor<100xi32>
  }) : (tensor<i32>) -> tensor<100xi32>
  return %2 : tensor<100xi32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<100xi32>, %arg1: tensor<i32>, %arg2: tensor<i32>) -> tensor<100xi32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2 : (tensor<100xi32>, tensor<1xi32>, tensor<i32>) -> tensor<100xi32>
  return %1 : tensor<100xi32>
}

// -----

// An argument may not be written, so only the branch that gives it back copies it.
// applies: none
func.func @main(%arg0: tensor<i1>, %arg1: tensor<100xi32>) -> (tensor<100xi32>) {
  %0 = stablehlo.convert %arg0 : (tensor<i1>) -> tensor<i32>
  %1 = "stablehlo.case"(%0) ({
    stablehlo.return %arg1 : tensor<100xi32>
  }, {
    %2 = stablehlo.add %arg1, %arg1 : tensor<100xi32>
    stablehlo.return %2 : tensor<100xi32>
  }) : (tensor<i32>) -> tensor<100xi32>
  return %1 : tensor<100xi32>
}

// -----

// In a loop, the carried array is never copied.
// applies: cpu cuda
func.func @main(%arg0: tensor<100xi32>) -> (tensor<100xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<100xi32>
  cond {
    %c_1 = stablehlo.constant dense<9> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = func.call @dynamic_index_in_dim(%iterArg_0, %iterArg) : (tensor<100xi32>, tensor<i32>) -> tensor<i32>
    %c_2 = stablehlo.constant dense<0> : tensor<i32>
    %3 = stablehlo.compare GT, %2, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %4 = stablehlo.convert %3 : (tensor<i1>) -> tensor<i32>
    %5 = "stablehlo.case"(%4) ({
      stablehlo.return %iterArg_0 : tensor<100xi32>
    }, {
      %c_3 = stablehlo.constant dense<1> : tensor<i32>
      %6 = stablehlo.add %iterArg, %c_3 : tensor<i32>
      %7 = func.call @dynamic_update_index_in_dim(%iterArg_0, %iterArg, %6) : (tensor<100xi32>, tensor<i32>, tensor<i32>) -> tensor<100xi32>
      stablehlo.return %7 : tensor<100xi32>
    }) : (tensor<i32>) -> tensor<100xi32>
    stablehlo.return %1, %5 : tensor<i32>, tensor<100xi32>
  }
  return %0#1 : tensor<100xi32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<100xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<100xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<100xi32>, %arg1: tensor<i32>, %arg2: tensor<i32>) -> tensor<100xi32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2 : (tensor<100xi32>, tensor<1xi32>, tensor<i32>) -> tensor<100xi32>
  return %1 : tensor<100xi32>
}

// -----

// An element that is read before the branch and used after it forces no copy.
// applies: cpu cuda
func.func @main(%arg0: tensor<100xi32>) -> (tensor<100xi32>, tensor<i32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %c, %iterArg_1 = %arg0, %iterArg_2 = %c_0) : tensor<i32>, tensor<100xi32>, tensor<i32>
  cond {
    %c_3 = stablehlo.constant dense<9> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_3 : tensor<i32>
    %c_4 = stablehlo.constant dense<0> : tensor<i32>
    %2 = stablehlo.compare GT, %iterArg_2, %c_4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %3 = stablehlo.convert %2 : (tensor<i1>) -> tensor<i32>
    %4 = "stablehlo.case"(%3) ({
      %c_7 = stablehlo.constant dense<2> : tensor<i32>
      %12 = stablehlo.add %iterArg, %c_7 : tensor<i32>
      %13 = func.call @dynamic_index_in_dim(%iterArg_1, %12) : (tensor<100xi32>, tensor<i32>) -> tensor<i32>
      %14 = stablehlo.convert %iterArg_2 : tensor<i32>
      %15 = stablehlo.add %14, %13 : tensor<i32>
      stablehlo.return %15 : tensor<i32>
    }, {
      %c_7 = stablehlo.constant dense<1> : tensor<i32>
      %12 = stablehlo.add %iterArg, %c_7 : tensor<i32>
      %13 = func.call @dynamic_index_in_dim(%iterArg_1, %12) : (tensor<100xi32>, tensor<i32>) -> tensor<i32>
      %14 = stablehlo.convert %iterArg_2 : tensor<i32>
      %15 = stablehlo.subtract %14, %13 : tensor<i32>
      stablehlo.return %15 : tensor<i32>
    }) : (tensor<i32>) -> tensor<i32>
    %5 = func.call @dynamic_index_in_dim(%iterArg_1, %iterArg) : (tensor<100xi32>, tensor<i32>) -> tensor<i32>
    %c_5 = stablehlo.constant dense<2> : tensor<i32>
    %6 = stablehlo.compare GT, %4, %c_5, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %7 = stablehlo.convert %6 : (tensor<i1>) -> tensor<i32>
    %8 = "stablehlo.case"(%7) ({
      stablehlo.return %iterArg_1 : tensor<100xi32>
    }, {
      %12 = func.call @dynamic_update_index_in_dim(%iterArg_1, %4, %iterArg) : (tensor<100xi32>, tensor<i32>, tensor<i32>) -> tensor<100xi32>
      stablehlo.return %12 : tensor<100xi32>
    }) : (tensor<i32>) -> tensor<100xi32>
    %c_6 = stablehlo.constant dense<1> : tensor<i32>
    %9 = stablehlo.add %iterArg, %c_6 : tensor<i32>
    %10 = func.call @dynamic_update_index_in_dim(%8, %5, %9) : (tensor<100xi32>, tensor<i32>, tensor<i32>) -> tensor<100xi32>
    %11 = stablehlo.add %4, %5 : tensor<i32>
    stablehlo.return %1, %10, %11 : tensor<i32>, tensor<100xi32>, tensor<i32>
  }
  return %0#1, %0#2 : tensor<100xi32>, tensor<i32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<100xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<100xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<100xi32>, %arg1: tensor<i32>, %arg2: tensor<i32>) -> tensor<100xi32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [] : (tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2 : (tensor<100xi32>, tensor<1xi32>, tensor<i32>) -> tensor<100xi32>
  return %1 : tensor<100xi32>
}

// -----

// The old array is read after the branch, so only the branch that gives it back copies it.
// applies: none
func.func @main(%flag: tensor<i1>, %x: tensor<100xi32>) -> tensor<100xi32> {
  %old = stablehlo.add %x, %x : tensor<100xi32>
  %selector = stablehlo.convert %flag : (tensor<i1>) -> tensor<i32>
  %new = "stablehlo.case"(%selector) ({
    stablehlo.return %old : tensor<100xi32>
  }, {
    %reversed = stablehlo.reverse %old, dims = [0] : tensor<100xi32>
    stablehlo.return %reversed : tensor<100xi32>
  }) : (tensor<i32>) -> tensor<100xi32>
  %product = stablehlo.multiply %old, %new : tensor<100xi32>
  return %product : tensor<100xi32>
}
