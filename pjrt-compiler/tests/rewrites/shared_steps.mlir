// Two sorts of one array.
// applies: cpu cuda
func.func @main(%arg0: tensor<20xi32>) -> (tensor<2xi32>, tensor<15xi32>) {
  %0 = "stablehlo.sort"(%arg0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
    %4 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %4 : tensor<i1>
  }) : (tensor<20xi32>) -> tensor<20xi32>
  %1 = stablehlo.slice %0 [0:2] : (tensor<20xi32>) -> tensor<2xi32>
  %2 = "stablehlo.sort"(%arg0) <{dimension = 0 : i64, is_stable = true}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
    %4 = stablehlo.compare LT, %arg1, %arg2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %4 : tensor<i1>
  }) : (tensor<20xi32>) -> tensor<20xi32>
  %3 = stablehlo.slice %2 [5:20] : (tensor<20xi32>) -> tensor<15xi32>
  return %1, %3 : tensor<2xi32>, tensor<15xi32>
}

// -----

// Two equal loops, each from its own zeros.
// applies: cpu cuda
func.func @main(%arg0: tensor<8xi32>) -> (tensor<8xi32>, tensor<8xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<8xi32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1:3 = stablehlo.while(%iterArg = %arg0, %iterArg_5 = %c_0, %iterArg_6 = %0) : tensor<8xi32>, tensor<i32>, tensor<8xi32>
  cond {
    %c_7 = stablehlo.constant dense<3> : tensor<i32>
    %8 = stablehlo.compare LT, %iterArg_5, %c_7, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %8 : tensor<i1>
  } do {
    %c_7 = stablehlo.constant dense<1> : tensor<i32>
    %8 = stablehlo.add %iterArg_5, %c_7 : tensor<i32>
    %c_8 = stablehlo.constant dense<2> : tensor<i32>
    %9 = stablehlo.broadcast_in_dim %c_8, dims = [] : (tensor<i32>) -> tensor<8xi32>
    %10 = stablehlo.multiply %iterArg_6, %9 : tensor<8xi32>
    %11 = stablehlo.add %10, %iterArg : tensor<8xi32>
    stablehlo.return %iterArg, %8, %11 : tensor<8xi32>, tensor<i32>, tensor<8xi32>
  }
  %c_1 = stablehlo.constant dense<2> : tensor<i32>
  %2 = stablehlo.broadcast_in_dim %c_1, dims = [] : (tensor<i32>) -> tensor<8xi32>
  %3 = stablehlo.multiply %1#2, %2 : tensor<8xi32>
  %c_2 = stablehlo.constant dense<0> : tensor<i32>
  %4 = stablehlo.broadcast_in_dim %c_2, dims = [] : (tensor<i32>) -> tensor<8xi32>
  %c_3 = stablehlo.constant dense<0> : tensor<i32>
  %5:3 = stablehlo.while(%iterArg = %arg0, %iterArg_5 = %c_3, %iterArg_6 = %4) : tensor<8xi32>, tensor<i32>, tensor<8xi32>
  cond {
    %c_7 = stablehlo.constant dense<3> : tensor<i32>
    %8 = stablehlo.compare LT, %iterArg_5, %c_7, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %8 : tensor<i1>
  } do {
    %c_7 = stablehlo.constant dense<1> : tensor<i32>
    %8 = stablehlo.add %iterArg_5, %c_7 : tensor<i32>
    %c_8 = stablehlo.constant dense<2> : tensor<i32>
    %9 = stablehlo.broadcast_in_dim %c_8, dims = [] : (tensor<i32>) -> tensor<8xi32>
    %10 = stablehlo.multiply %iterArg_6, %9 : tensor<8xi32>
    %11 = stablehlo.add %10, %iterArg : tensor<8xi32>
    stablehlo.return %iterArg, %8, %11 : tensor<8xi32>, tensor<i32>, tensor<8xi32>
  }
  %c_4 = stablehlo.constant dense<3> : tensor<i32>
  %6 = stablehlo.broadcast_in_dim %c_4, dims = [] : (tensor<i32>) -> tensor<8xi32>
  %7 = stablehlo.multiply %5#2, %6 : tensor<8xi32>
  return %3, %7 : tensor<8xi32>, tensor<8xi32>
}

// -----

// Loops that differ in one constant.
// applies: none
func.func @main(%arg0: tensor<8xi32>) -> (tensor<8xi32>, tensor<8xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c, %iterArg_2 = %arg0) : tensor<8xi32>, tensor<i32>, tensor<8xi32>
  cond {
    %c_3 = stablehlo.constant dense<3> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %c_4 = stablehlo.constant dense<2> : tensor<i32>
    %3 = stablehlo.broadcast_in_dim %c_4, dims = [] : (tensor<i32>) -> tensor<8xi32>
    %4 = stablehlo.multiply %iterArg_2, %3 : tensor<8xi32>
    %5 = stablehlo.add %4, %iterArg : tensor<8xi32>
    stablehlo.return %iterArg, %2, %5 : tensor<8xi32>, tensor<i32>, tensor<8xi32>
  }
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1:3 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c_0, %iterArg_2 = %arg0) : tensor<8xi32>, tensor<i32>, tensor<8xi32>
  cond {
    %c_3 = stablehlo.constant dense<3> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %c_4 = stablehlo.constant dense<3> : tensor<i32>
    %3 = stablehlo.broadcast_in_dim %c_4, dims = [] : (tensor<i32>) -> tensor<8xi32>
    %4 = stablehlo.multiply %iterArg_2, %3 : tensor<8xi32>
    %5 = stablehlo.add %4, %iterArg : tensor<8xi32>
    stablehlo.return %iterArg, %2, %5 : tensor<8xi32>, tensor<i32>, tensor<8xi32>
  }
  return %0#2, %1#2 : tensor<8xi32>, tensor<8xi32>
}
