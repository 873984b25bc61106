// The gradient of a convolution with a stride of 2.
// applies: cpu cuda
func.func @main(%arg0: tensor<1x30x8xf32>, %arg1: tensor<3x8x16xf32>) -> (tensor<1x60x16xf32>) {
  %0 = stablehlo.convolution(%arg0, %arg1) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [1], pad = [[2, 1]], lhs_dilate = [2], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<1x30x8xf32>, tensor<3x8x16xf32>) -> tensor<1x60x16xf32>
  return %0 : tensor<1x60x16xf32>
}
