// Whole numbers stay exact, since the method only adds and halves them.
// applies: cpu
func.func @main(%arg0: tensor<1x19x18x16xf32>, %arg1: tensor<3x3x16x16xf32>) -> (tensor<1x17x16x16xf32>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [1, 1], pad = [[0, 0], [0, 0]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x19x18x16xf32>, tensor<3x3x16x16xf32>) -> tensor<1x17x16x16xf32>
  return %0 : tensor<1x17x16x16xf32>
}

// -----

// The highest precision.
// applies: none
func.func @main(%arg0: tensor<1x19x18x16xf32>, %arg1: tensor<3x3x16x16xf32>) -> (tensor<1x17x16x16xf32>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [1, 1], pad = [[0, 0], [0, 0]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]} : (tensor<1x19x18x16xf32>, tensor<3x3x16x16xf32>) -> tensor<1x17x16x16xf32>
  return %0 : tensor<1x17x16x16xf32>
}

// -----

// Windows with a stride share too few inputs.
// applies: none
func.func @main(%arg0: tensor<1x35x35x16xf32>, %arg1: tensor<3x3x16x16xf32>) -> (tensor<1x17x17x16xf32>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {stride = [2, 2], pad = [[0, 0], [0, 0]], lhs_dilate = [1, 1], rhs_dilate = [1, 1], reverse = [false, false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x35x35x16xf32>, tensor<3x3x16x16xf32>) -> tensor<1x17x17x16xf32>
  return %0 : tensor<1x17x17x16xf32>
}
