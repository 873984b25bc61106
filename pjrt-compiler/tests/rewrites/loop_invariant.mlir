// The square of the weights is computed once.
// applies: cpu cuda
// rounding: 8
func.func @main(%arg0: tensor<20x20xf32>, %arg1: tensor<20x20xf32>) -> (tensor<20x20xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<20x20xf32>, tensor<i32>, tensor<20x20xf32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.dot_general %iterArg, %iterArg, contracting_dims = [1] x [0] : (tensor<20x20xf32>, tensor<20x20xf32>) -> tensor<20x20xf32>
    %3 = stablehlo.dot_general %iterArg_1, %2, contracting_dims = [1] x [0] : (tensor<20x20xf32>, tensor<20x20xf32>) -> tensor<20x20xf32>
    stablehlo.return %iterArg, %1, %3 : tensor<20x20xf32>, tensor<i32>, tensor<20x20xf32>
  }
  return %0#2 : tensor<20x20xf32>
}

// -----

// An outer sum would be far larger than its operands.
// applies: none
func.func @main(%arg0: tensor<50xi32>, %arg1: tensor<50x50xi32>) -> (tensor<50x50xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<50xi32>, tensor<i32>, tensor<50x50xi32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.broadcast_in_dim %iterArg, dims = [0] : (tensor<50xi32>) -> tensor<50x1xi32>
    %3 = stablehlo.broadcast_in_dim %iterArg, dims = [1] : (tensor<50xi32>) -> tensor<1x50xi32>
    %4 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<50x1xi32>) -> tensor<50x50xi32>
    %5 = stablehlo.broadcast_in_dim %3, dims = [0, 1] : (tensor<1x50xi32>) -> tensor<50x50xi32>
    %6 = stablehlo.add %4, %5 : tensor<50x50xi32>
    %7 = stablehlo.add %iterArg_1, %6 : tensor<50x50xi32>
    stablehlo.return %iterArg, %1, %7 : tensor<50xi32>, tensor<i32>, tensor<50x50xi32>
  }
  return %0#2 : tensor<50x50xi32>
}

// -----

// A concatenation and a scan of it move out.
// applies: cpu cuda
func.func @main(%arg0: tensor<20xi32>) -> (tensor<i32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c, %iterArg_2 = %c_0) : tensor<20xi32>, tensor<i32>, tensor<i32>
  cond {
    %c_3 = stablehlo.constant dense<5> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %2 = stablehlo.negate %iterArg : tensor<20xi32>
    %3 = stablehlo.concatenate %iterArg, %2, dim = 0 : (tensor<20xi32>, tensor<20xi32>) -> tensor<40xi32>
    %4 = func.call @cumsum(%3) : (tensor<40xi32>) -> tensor<40xi32>
    %5 = func.call @dynamic_index_in_dim(%4, %iterArg_1) : (tensor<40xi32>, tensor<i32>) -> tensor<i32>
    %6 = stablehlo.add %iterArg_2, %5 : tensor<i32>
    stablehlo.return %iterArg, %1, %6 : tensor<20xi32>, tensor<i32>, tensor<i32>
  }
  return %0#2 : tensor<i32>
}
func.func private @cumsum(%arg0: tensor<40xi32>) -> tensor<40xi32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<i32>
  %1 = "stablehlo.reduce_window"(%arg0, %0) <{base_dilations = array<i64: 1>, padding = dense<[[39, 0]]> : tensor<1x2xi64>, window_dilations = array<i64: 1>, window_dimensions = array<i64: 40>, window_strides = array<i64: 1>}> ({
  ^bb0(%arg1: tensor<i32>, %arg2: tensor<i32>):
    %2 = stablehlo.add %arg1, %arg2 : tensor<i32>
    stablehlo.return %2 : tensor<i32>
  }) : (tensor<40xi32>, tensor<i32>) -> tensor<40xi32>
  return %1 : tensor<40xi32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<40xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<40xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}

// -----

// A sort runs only if the loop does.
// applies: cpu cuda
func.func @main(%arg0: tensor<20xi32>, %arg1: tensor<i32>) -> (tensor<i32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0:4 = stablehlo.while(%iterArg = %arg1, %iterArg_1 = %arg0, %iterArg_2 = %c, %iterArg_3 = %c_0) : tensor<i32>, tensor<20xi32>, tensor<i32>, tensor<i32>
  cond {
    %1 = stablehlo.convert %iterArg_2 : tensor<i32>
    %2 = stablehlo.compare LT, %1, %iterArg, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_4 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_2, %c_4 : tensor<i32>
    %2 = "stablehlo.sort"(%iterArg_1) <{dimension = 0 : i64, is_stable = true}> ({
    ^bb0(%arg2: tensor<i32>, %arg3: tensor<i32>):
      %5 = stablehlo.compare LT, %arg2, %arg3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %5 : tensor<i1>
    }) : (tensor<20xi32>) -> tensor<20xi32>
    %3 = func.call @dynamic_index_in_dim(%2, %iterArg_2) : (tensor<20xi32>, tensor<i32>) -> tensor<i32>
    %4 = stablehlo.add %iterArg_3, %3 : tensor<i32>
    stablehlo.return %iterArg, %iterArg_1, %1, %4 : tensor<i32>, tensor<20xi32>, tensor<i32>, tensor<i32>
  }
  return %0#3 : tensor<i32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<20xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<20xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}

// -----

// An array that each iteration goes on to update would only be copied instead.
// applies: none
func.func @main(%arg0: tensor<20xi32>) -> (tensor<20xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg0) : tensor<20xi32>, tensor<i32>, tensor<20xi32>
  cond {
    %c_2 = stablehlo.constant dense<5> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.concatenate %iterArg, %iterArg_1, dim = 0 : (tensor<20xi32>, tensor<20xi32>) -> tensor<40xi32>
    %3 = stablehlo.slice %2 [0:40:2] : (tensor<40xi32>) -> tensor<20xi32>
    stablehlo.return %iterArg, %1, %3 : tensor<20xi32>, tensor<i32>, tensor<20xi32>
  }
  return %0#2 : tensor<20xi32>
}

// -----

// A few lookups take less than the whole function would.
// applies: none
func.func @main(%arg0: tensor<2000xi32>) -> (tensor<i32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c, %iterArg_2 = %c_0) : tensor<2000xi32>, tensor<i32>, tensor<i32>
  cond {
    %c_3 = stablehlo.constant dense<3> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %2 = stablehlo.multiply %iterArg, %iterArg : tensor<2000xi32>
    %3 = func.call @dynamic_index_in_dim(%2, %iterArg_1) : (tensor<2000xi32>, tensor<i32>) -> tensor<i32>
    %4 = stablehlo.add %iterArg_2, %3 : tensor<i32>
    stablehlo.return %iterArg, %1, %4 : tensor<2000xi32>, tensor<i32>, tensor<i32>
  }
  return %0#2 : tensor<i32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<2000xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<2000xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}
