// Each row is read 50 times on average.
// applies: cpu cuda
// rounding: 3
func.func @main(%arg0: tensor<10x7xf32>, %arg1: tensor<500x1xi32>) -> (tensor<500x7xf32>) {
  %0 = "stablehlo.gather"(%arg0, %arg1) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, indices_are_sorted = false, slice_sizes = array<i64: 1, 7>}> : (tensor<10x7xf32>, tensor<500x1xi32>) -> tensor<500x7xf32>
  %1 = stablehlo.tanh %0 : tensor<500x7xf32>
  return %1 : tensor<500x7xf32>
}

// -----

// Most rows are not read at all.
// applies: none
// rounding: 3
func.func @main(%arg0: tensor<50x7xf32>, %arg1: tensor<5x1xi32>) -> (tensor<5x7xf32>) {
  %0 = "stablehlo.gather"(%arg0, %arg1) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, indices_are_sorted = false, slice_sizes = array<i64: 1, 7>}> : (tensor<50x7xf32>, tensor<5x1xi32>) -> tensor<5x7xf32>
  %1 = stablehlo.tanh %0 : tensor<5x7xf32>
  return %1 : tensor<5x7xf32>
}
