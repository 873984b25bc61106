// The nearest of all pairs, spelt with broadcasts. One tile is longer than the others.
// applies: cpu cuda
// tile_bytes: 2048
func.func @main(%arg0: tensor<67x5xf32>, %arg1: tensor<50x5xf32>) -> (tensor<67xf32>) {
  %0 = stablehlo.broadcast_in_dim %arg0, dims = [0, 2] : (tensor<67x5xf32>) -> tensor<67x1x5xf32>
  %1 = stablehlo.broadcast_in_dim %arg1, dims = [1, 2] : (tensor<50x5xf32>) -> tensor<1x50x5xf32>
  %2 = stablehlo.broadcast_in_dim %0, dims = [0, 1, 2] : (tensor<67x1x5xf32>) -> tensor<67x50x5xf32>
  %3 = stablehlo.broadcast_in_dim %1, dims = [0, 1, 2] : (tensor<1x50x5xf32>) -> tensor<67x50x5xf32>
  %4 = stablehlo.subtract %2, %3 : tensor<67x50x5xf32>
  %5 = stablehlo.abs %4 : tensor<67x50x5xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %6 = stablehlo.reduce(%5 init: %cst) applies stablehlo.add across dimensions = [2] : (tensor<67x50x5xf32>, tensor<f32>) -> tensor<67x50xf32>
  %cst_0 = stablehlo.constant dense<0x7F800000> : tensor<f32>
  %7 = stablehlo.reduce(%6 init: %cst_0) applies stablehlo.minimum across dimensions = [1] : (tensor<67x50xf32>, tensor<f32>) -> tensor<67xf32>
  return %7 : tensor<67xf32>
}

// -----

// A matmul whose rows are reduced twice, and whose columns are added up.
// applies: cpu cuda
// tile_bytes: 2048
func.func @main(%arg0: tensor<128x13xf32>, %arg1: tensor<13x64xf32>) -> (tensor<128xf32>, tensor<64xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<128x13xf32>, tensor<13x64xf32>) -> tensor<128x64xf32>
  %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<128x64xf32>, tensor<f32>) -> tensor<128xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<128xf32>) -> tensor<128x1xf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<128x1xf32>) -> tensor<128x64xf32>
  %4 = stablehlo.subtract %0, %3 : tensor<128x64xf32>
  %cst_0 = stablehlo.constant dense<0x7F800000> : tensor<f32>
  %5 = stablehlo.reduce(%4 init: %cst_0) applies stablehlo.minimum across dimensions = [1] : (tensor<128x64xf32>, tensor<f32>) -> tensor<128xf32>
  %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %6 = stablehlo.reduce(%0 init: %cst_1) applies stablehlo.add across dimensions = [0] : (tensor<128x64xf32>, tensor<f32>) -> tensor<64xf32>
  return %5, %6 : tensor<128xf32>, tensor<64xf32>
}

// -----

// The patches of a convolution, which only cuBLAS needs stored.
// applies: cuda
// tile_bytes: 2048
func.func @main(%arg0: tensor<1x18x18x4xf32>, %arg1: tensor<3x3x4x4xf32>) -> (tensor<1x16x16x4xf32>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [1, 1], pad = [[0, 0], [0, 0]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x18x18x4xf32>, tensor<3x3x4x4xf32>) -> tensor<1x16x16x4xf32>
  return %0 : tensor<1x16x16x4xf32>
}

// -----

// An array that is far too large is computed twice, since its rows need the totals of its columns.
// applies: cpu cuda
// tile_bytes: 256
func.func @main(%arg0: tensor<128x5xf32>, %arg1: tensor<5x128xf32>) -> (tensor<128xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<128x5xf32>, tensor<5x128xf32>) -> tensor<128x128xf32>
  %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.maximum across dimensions = [0] : (tensor<128x128xf32>, tensor<f32>) -> tensor<128xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [1] : (tensor<128xf32>) -> tensor<1x128xf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<1x128xf32>) -> tensor<128x128xf32>
  %4 = stablehlo.subtract %0, %3 : tensor<128x128xf32>
  %cst_0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %5 = stablehlo.reduce(%4 init: %cst_0) applies stablehlo.maximum across dimensions = [1] : (tensor<128x128xf32>, tensor<f32>) -> tensor<128xf32>
  %cst_1 = stablehlo.constant dense<0x7F800000> : tensor<f32>
  %6 = stablehlo.reduce(%0 init: %cst_1) applies stablehlo.minimum across dimensions = [1] : (tensor<128x128xf32>, tensor<f32>) -> tensor<128xf32>
  %7 = stablehlo.subtract %5, %6 : tensor<128xf32>
  %cst_2 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %8 = stablehlo.reduce(%0 init: %cst_2) applies stablehlo.maximum across dimensions = [1] : (tensor<128x128xf32>, tensor<f32>) -> tensor<128xf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0] : (tensor<128xf32>) -> tensor<128x1xf32>
  %10 = stablehlo.broadcast_in_dim %9, dims = [0, 1] : (tensor<128x1xf32>) -> tensor<128x128xf32>
  %11 = stablehlo.subtract %0, %10 : tensor<128x128xf32>
  %cst_3 = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %12 = stablehlo.reduce(%11 init: %cst_3) applies stablehlo.maximum across dimensions = [0] : (tensor<128x128xf32>, tensor<f32>) -> tensor<128xf32>
  %13 = stablehlo.add %7, %12 : tensor<128xf32>
  return %13 : tensor<128xf32>
}

// -----

// The array is a result.
// applies: none
// tile_bytes: 2048
func.func @main(%arg0: tensor<128x13xf32>, %arg1: tensor<13x64xf32>) -> (tensor<128x64xf32>, tensor<128xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<128x13xf32>, tensor<13x64xf32>) -> tensor<128x64xf32>
  %cst = stablehlo.constant dense<0x7F800000> : tensor<f32>
  %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.minimum across dimensions = [1] : (tensor<128x64xf32>, tensor<f32>) -> tensor<128xf32>
  return %0, %1 : tensor<128x64xf32>, tensor<128xf32>
}

// -----

// A scan runs along the dimension that would be cut, and its input is as large as the product.
// applies: none
// tile_bytes: 2048
func.func @main(%arg0: tensor<128x13xf32>, %arg1: tensor<13x64xf32>, %arg2: tensor<128x64xf32>) -> (tensor<128xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<128x13xf32>, tensor<13x64xf32>) -> tensor<128x64xf32>
  %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %1 = "stablehlo.reduce_window"(%arg2, %cst) <{padding = dense<[[127, 0], [0, 0]]> : tensor<2x2xi64>, window_dimensions = array<i64: 128, 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %larger = stablehlo.maximum %a, %b : tensor<f32>
    stablehlo.return %larger : tensor<f32>
  }) : (tensor<128x64xf32>, tensor<f32>) -> tensor<128x64xf32>
  %2 = stablehlo.multiply %0, %1 : tensor<128x64xf32>
  %3 = stablehlo.reduce(%2 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<128x64xf32>, tensor<f32>) -> tensor<128xf32>
  return %3 : tensor<128xf32>
}

// -----

// The spectra of a product, of which only the peaks are kept.
// applies: cpu cuda
// tile_bytes: 2048
// rounding: 16
func.func @main(%arg0: tensor<128xf32>, %arg1: tensor<32xf32>) -> (tensor<128xf32>) {
  %0 = stablehlo.broadcast_in_dim %arg0, dims = [0] : (tensor<128xf32>) -> tensor<128x32xf32>
  %1 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<32xf32>) -> tensor<128x32xf32>
  %2 = stablehlo.maximum %0, %1 : tensor<128x32xf32>
  %3 = stablehlo.fft %2, type = RFFT, length = [32] : (tensor<128x32xf32>) -> tensor<128x17xcomplex<f32>>
  %4 = stablehlo.real %3 : (tensor<128x17xcomplex<f32>>) -> tensor<128x17xf32>
  %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %5 = stablehlo.reduce(%4 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<128x17xf32>, tensor<f32>) -> tensor<128xf32>
  return %5 : tensor<128xf32>
}

// -----

// A table of counts, of which only the largest in each row is kept.
// applies: cpu cuda
// tile_bytes: 2048
func.func @main(%arg0: tensor<40x2xi32>, %arg1: tensor<40xi32>) -> (tensor<128xi32>) {
  %spacing = stablehlo.constant dense<31> : tensor<40x2xi32>
  %0 = stablehlo.multiply %arg0, %spacing : tensor<40x2xi32>
  %zeros = stablehlo.constant dense<0> : tensor<128x64xi32>
  %1 = "stablehlo.scatter"(%zeros, %0, %arg1) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %sum = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
  }) : (tensor<128x64xi32>, tensor<40x2xi32>, tensor<40xi32>) -> tensor<128x64xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.reduce(%1 init: %c) applies stablehlo.maximum across dimensions = [1] : (tensor<128x64xi32>, tensor<i32>) -> tensor<128xi32>
  return %2 : tensor<128xi32>
}

// -----

// The matmul reads its slice of the concatenation in place, so the concatenation must be whole.
// applies: none
// tile_bytes: 2048
func.func @main(%arg0: tensor<32x96xf32>, %arg1: tensor<i32>) -> (tensor<96x8xf32>) {
  %0 = stablehlo.negate %arg0 : tensor<32x96xf32>
  %1 = stablehlo.add %arg0, %arg0 : tensor<32x96xf32>
  %2 = stablehlo.abs %arg0 : tensor<32x96xf32>
  %3 = stablehlo.concatenate %0, %1, %2, %0, %2, %1, %0, dim = 0 : (tensor<32x96xf32>, tensor<32x96xf32>, tensor<32x96xf32>, tensor<32x96xf32>, tensor<32x96xf32>, tensor<32x96xf32>, tensor<32x96xf32>) -> tensor<224x96xf32>
  %middle = stablehlo.constant dense<90> : tensor<i32>
  %start = stablehlo.add %arg1, %middle : tensor<i32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %4 = stablehlo.dynamic_slice %3, %start, %c, sizes = [14, 96] : (tensor<224x96xf32>, tensor<i32>, tensor<i32>) -> tensor<14x96xf32>
  %5 = stablehlo.transpose %4, dims = [1, 0] : (tensor<14x96xf32>) -> tensor<96x14xf32>
  %6 = stablehlo.reshape %5 : (tensor<96x14xf32>) -> tensor<1344xf32>
  %7 = stablehlo.slice %6 [0:112] : (tensor<1344xf32>) -> tensor<112xf32>
  %8 = stablehlo.reshape %7 : (tensor<112xf32>) -> tensor<14x8xf32>
  %9 = stablehlo.dot_general %5, %8, contracting_dims = [1] x [0] : (tensor<96x14xf32>, tensor<14x8xf32>) -> tensor<96x8xf32>
  return %9 : tensor<96x8xf32>
}
