// A recurrent layer that stacks its states, and adds the number of each row.
// applies: cpu
func.func @main(%arg0: tensor<144x144xf32>, %arg1: tensor<8x8x144xf32>, %arg2: tensor<8x144xf32>) -> (tensor<8x144xf32>, tensor<8x8x144xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<8x8x144xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1:5 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %arg1, %iterArg_1 = %c, %iterArg_2 = %arg2, %iterArg_3 = %0) : tensor<144x144xf32>, tensor<8x8x144xf32>, tensor<i32>, tensor<8x144xf32>, tensor<8x8x144xf32>
  cond {
    %c_4 = stablehlo.constant dense<8> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_4 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg_1, %c_4 : tensor<i32>
    %3 = stablehlo.dot_general %iterArg_2, %iterArg, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x144xf32>, tensor<144x144xf32>) -> tensor<8x144xf32>
    %4 = func.call @dynamic_index_in_dim(%iterArg_0, %iterArg_1) : (tensor<8x8x144xf32>, tensor<i32>) -> tensor<8x144xf32>
    %5 = stablehlo.add %3, %4 : tensor<8x144xf32>
    %cst_5 = stablehlo.constant dense<5.000000e+00> : tensor<f32>
    %6 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<8x144xf32>
    %7 = stablehlo.remainder %5, %6 : tensor<8x144xf32>
    %8 = stablehlo.iota dim = 0 : tensor<8x144xf32>
    %9 = stablehlo.add %7, %8 : tensor<8x144xf32>
    %10 = func.call @dynamic_update_index_in_dim(%iterArg_3, %9, %iterArg_1) : (tensor<8x8x144xf32>, tensor<8x144xf32>, tensor<i32>) -> tensor<8x8x144xf32>
    stablehlo.return %iterArg, %iterArg_0, %2, %9, %10 : tensor<144x144xf32>, tensor<8x8x144xf32>, tensor<i32>, tensor<8x144xf32>, tensor<8x8x144xf32>
  }
  return %1#3, %1#4 : tensor<8x144xf32>, tensor<8x8x144xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<8x8x144xf32>, %arg1: tensor<i32>) -> tensor<8x144xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 8, 144] : (tensor<8x8x144xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x8x144xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x8x144xf32>) -> tensor<8x144xf32>
  return %1 : tensor<8x144xf32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<8x8x144xf32>, %arg1: tensor<8x144xf32>, %arg2: tensor<i32>) -> tensor<8x8x144xf32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1, 2] : (tensor<8x144xf32>) -> tensor<1x8x144xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c, %c_0 : (tensor<8x8x144xf32>, tensor<1x8x144xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<8x8x144xf32>
  return %1 : tensor<8x8x144xf32>
}

// -----

// Each row takes the one before it.
// applies: none
func.func @main(%arg0: tensor<144x144xf32>, %arg1: tensor<8x8x144xf32>, %arg2: tensor<8x144xf32>) -> (tensor<8x144xf32>, tensor<8x8x144xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<8x8x144xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1:5 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %arg1, %iterArg_1 = %c, %iterArg_2 = %arg2, %iterArg_3 = %0) : tensor<144x144xf32>, tensor<8x8x144xf32>, tensor<i32>, tensor<8x144xf32>, tensor<8x8x144xf32>
  cond {
    %c_4 = stablehlo.constant dense<8> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_4 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg_1, %c_4 : tensor<i32>
    %3 = stablehlo.dot_general %iterArg_2, %iterArg, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x144xf32>, tensor<144x144xf32>) -> tensor<8x144xf32>
    %4 = func.call @dynamic_index_in_dim(%iterArg_0, %iterArg_1) : (tensor<8x8x144xf32>, tensor<i32>) -> tensor<8x144xf32>
    %5 = stablehlo.add %3, %4 : tensor<8x144xf32>
    %cst_5 = stablehlo.constant dense<5.000000e+00> : tensor<f32>
    %6 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<8x144xf32>
    %7 = stablehlo.remainder %5, %6 : tensor<8x144xf32>
    %8 = stablehlo.slice %7 [1:8, 0:144] : (tensor<8x144xf32>) -> tensor<7x144xf32>
    %9 = stablehlo.slice %7 [0:1, 0:144] : (tensor<8x144xf32>) -> tensor<1x144xf32>
    %10 = stablehlo.concatenate %8, %9, dim = 0 : (tensor<7x144xf32>, tensor<1x144xf32>) -> tensor<8x144xf32>
    %11 = func.call @dynamic_update_index_in_dim(%iterArg_3, %10, %iterArg_1) : (tensor<8x8x144xf32>, tensor<8x144xf32>, tensor<i32>) -> tensor<8x8x144xf32>
    stablehlo.return %iterArg, %iterArg_0, %2, %10, %11 : tensor<144x144xf32>, tensor<8x8x144xf32>, tensor<i32>, tensor<8x144xf32>, tensor<8x8x144xf32>
  }
  return %1#3, %1#4 : tensor<8x144xf32>, tensor<8x8x144xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<8x8x144xf32>, %arg1: tensor<i32>) -> tensor<8x144xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 8, 144] : (tensor<8x8x144xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x8x144xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x8x144xf32>) -> tensor<8x144xf32>
  return %1 : tensor<8x144xf32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<8x8x144xf32>, %arg1: tensor<8x144xf32>, %arg2: tensor<i32>) -> tensor<8x8x144xf32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1, 2] : (tensor<8x144xf32>) -> tensor<1x8x144xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c, %c_0 : (tensor<8x8x144xf32>, tensor<1x8x144xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<8x8x144xf32>
  return %1 : tensor<8x8x144xf32>
}

// -----

// The rows lie along the last dimension, and the counter is a result.
// applies: cpu
func.func @main(%arg0: tensor<3x1500xi32>) -> (tensor<i32>, tensor<3x1500xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<3x1500xi32>
  cond {
    %c_1 = stablehlo.constant dense<50> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = stablehlo.reverse %iterArg_0, dims = [0] : tensor<3x1500xi32>
    %c_2 = stablehlo.constant dense<3> : tensor<i32>
    %3 = stablehlo.broadcast_in_dim %c_2, dims = [] : (tensor<i32>) -> tensor<3x1500xi32>
    %4 = stablehlo.multiply %2, %3 : tensor<3x1500xi32>
    %5 = stablehlo.convert %iterArg : tensor<i32>
    %6 = stablehlo.broadcast_in_dim %5, dims = [] : (tensor<i32>) -> tensor<3x1500xi32>
    %7 = stablehlo.add %4, %6 : tensor<3x1500xi32>
    %c_3 = stablehlo.constant dense<11> : tensor<i32>
    %8 = stablehlo.broadcast_in_dim %c_3, dims = [] : (tensor<i32>) -> tensor<3x1500xi32>
    %9 = stablehlo.remainder %7, %8 : tensor<3x1500xi32>
    stablehlo.return %1, %9 : tensor<i32>, tensor<3x1500xi32>
  }
  return %0#0, %0#1 : tensor<i32>, tensor<3x1500xi32>
}

// -----

// The first of tiling's two loops leaves the last tile of its output to the second, so its blocks would not be whole.
// applies: none
// tile_bytes: 4096
func.func @main(%x: tensor<3x464x50xf64>) -> tensor<3x50xf64> {
  %squares = stablehlo.multiply %x, %x : tensor<3x464x50xf64>
  %seven = stablehlo.constant dense<7.0> : tensor<3x464x50xf64>
  %rests = stablehlo.remainder %squares, %seven : tensor<3x464x50xf64>
  %both = stablehlo.concatenate %x, %rests, dim = 1 : (tensor<3x464x50xf64>, tensor<3x464x50xf64>) -> tensor<3x928x50xf64>
  %lowest = stablehlo.constant dense<0xFFF0000000000000> : tensor<f64>
  %0 = stablehlo.reduce(%both init: %lowest) applies stablehlo.maximum across dimensions = [1] : (tensor<3x928x50xf64>, tensor<f64>) -> tensor<3x50xf64>
  return %0 : tensor<3x50xf64>
}

// -----

// Both passes of a gradient. The second reads the blocks of the first, and adds up two totals.
// applies: cpu
func.func @main(%w: tensor<96x96xf32>, %b: tensor<96xf32>, %xs: tensor<8x16x96xf32>, %first: tensor<16x96xf32>) -> (tensor<96x96xf32>, tensor<96xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %count = stablehlo.constant dense<8> : tensor<i32>
  %nothing = stablehlo.constant dense<0.0> : tensor<f32>
  %five = stablehlo.constant dense<5.0> : tensor<16x96xf32>
  %blank = stablehlo.constant dense<0.0> : tensor<8x16x96xf32>
  %forward:3 = stablehlo.while(%i = %zero, %h = %first, %hs = %blank) : tensor<i32>, tensor<16x96xf32>, tensor<8x16x96xf32>
  cond {
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %slice = stablehlo.dynamic_slice %xs, %i, %zero, %zero, sizes = [1, 16, 96] : (tensor<8x16x96xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x16x96xf32>
    %x = stablehlo.reshape %slice : (tensor<1x16x96xf32>) -> tensor<16x96xf32>
    %inputs = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<16x96xf32>, tensor<96x96xf32>) -> tensor<16x96xf32>
    %sum = stablehlo.add %inputs, %h : tensor<16x96xf32>
    %next_h = stablehlo.remainder %sum, %five : tensor<16x96xf32>
    %piece = stablehlo.reshape %next_h : (tensor<16x96xf32>) -> tensor<1x16x96xf32>
    %next_hs = stablehlo.dynamic_update_slice %hs, %piece, %i, %zero, %zero : (tensor<8x16x96xf32>, tensor<1x16x96xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<8x16x96xf32>
    stablehlo.return %next, %next_h, %next_hs : tensor<i32>, tensor<16x96xf32>, tensor<8x16x96xf32>
  }
  %backward:4 = stablehlo.while(%i = %zero, %g = %first, %dw = %w, %db = %b) : tensor<i32>, tensor<16x96xf32>, tensor<96x96xf32>, tensor<96xf32>
  cond {
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %slice = stablehlo.dynamic_slice %forward#2, %i, %zero, %zero, sizes = [1, 16, 96] : (tensor<8x16x96xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x16x96xf32>
    %x = stablehlo.reshape %slice : (tensor<1x16x96xf32>) -> tensor<16x96xf32>
    %outer = stablehlo.dot_general %g, %x, contracting_dims = [0] x [0] : (tensor<16x96xf32>, tensor<16x96xf32>) -> tensor<96x96xf32>
    %turned = stablehlo.transpose %outer, dims = [1, 0] : (tensor<96x96xf32>) -> tensor<96x96xf32>
    %next_dw = stablehlo.add %dw, %turned : tensor<96x96xf32>
    %sums = stablehlo.reduce(%g init: %nothing) applies stablehlo.add across dimensions = [0] : (tensor<16x96xf32>, tensor<f32>) -> tensor<96xf32>
    %next_db = stablehlo.add %db, %sums : tensor<96xf32>
    %product = stablehlo.dot_general %g, %w, contracting_dims = [1] x [0] : (tensor<16x96xf32>, tensor<96x96xf32>) -> tensor<16x96xf32>
    %next_g = stablehlo.remainder %product, %five : tensor<16x96xf32>
    stablehlo.return %next, %next_g, %next_dw, %next_db : tensor<i32>, tensor<16x96xf32>, tensor<96x96xf32>, tensor<96xf32>
  }
  return %backward#2, %backward#3 : tensor<96x96xf32>, tensor<96xf32>
}

// -----

// The rows read a total.
// applies: none
func.func @main(%w: tensor<96x96xf32>, %b: tensor<96xf32>, %xs: tensor<8x16x96xf32>, %first: tensor<16x96xf32>) -> (tensor<96x96xf32>, tensor<96xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %count = stablehlo.constant dense<8> : tensor<i32>
  %nothing = stablehlo.constant dense<0.0> : tensor<f32>
  %five = stablehlo.constant dense<5.0> : tensor<16x96xf32>
  %backward:4 = stablehlo.while(%i = %zero, %g = %first, %dw = %w, %db = %b) : tensor<i32>, tensor<16x96xf32>, tensor<96x96xf32>, tensor<96xf32>
  cond {
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %slice = stablehlo.dynamic_slice %xs, %i, %zero, %zero, sizes = [1, 16, 96] : (tensor<8x16x96xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x16x96xf32>
    %x = stablehlo.reshape %slice : (tensor<1x16x96xf32>) -> tensor<16x96xf32>
    %outer = stablehlo.dot_general %g, %x, contracting_dims = [0] x [0] : (tensor<16x96xf32>, tensor<16x96xf32>) -> tensor<96x96xf32>
    %turned = stablehlo.transpose %outer, dims = [1, 0] : (tensor<96x96xf32>) -> tensor<96x96xf32>
    %next_dw = stablehlo.add %dw, %turned : tensor<96x96xf32>
    %sums = stablehlo.reduce(%g init: %nothing) applies stablehlo.add across dimensions = [0] : (tensor<16x96xf32>, tensor<f32>) -> tensor<96xf32>
    %next_db = stablehlo.add %db, %sums : tensor<96xf32>
    %product = stablehlo.dot_general %g, %dw, contracting_dims = [1] x [0] : (tensor<16x96xf32>, tensor<96x96xf32>) -> tensor<16x96xf32>
    %next_g = stablehlo.remainder %product, %five : tensor<16x96xf32>
    stablehlo.return %next, %next_g, %next_dw, %next_db : tensor<i32>, tensor<16x96xf32>, tensor<96x96xf32>, tensor<96xf32>
  }
  return %backward#2, %backward#3 : tensor<96x96xf32>, tensor<96xf32>
}
