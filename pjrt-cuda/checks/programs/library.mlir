// case sort_within_a_tile $S=5x300
// case sort_across_tiles $S=2x9001
func.func @main(%keys: tensor<$Sxf32>) -> (tensor<$Sxf32>, tensor<$Sxi32>) {
  %positions = stablehlo.iota dim = 1 : tensor<$Sxi32>
  %0:2 = "stablehlo.sort"(%keys, %positions) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>):
    %before = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %before : tensor<i1>
  }) {dimension = 1 : i64, is_stable = true} : (tensor<$Sxf32>, tensor<$Sxi32>) -> (tensor<$Sxf32>, tensor<$Sxi32>)
  return %0#0, %0#1 : tensor<$Sxf32>, tensor<$Sxi32>
}

// -----

// case running_sum_in_three_levels | chunks
func.func @main(%x: tensor<1100xi32>) -> tensor<1100xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %sum = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
  }) {window_dimensions = array<i64: 1100>, padding = dense<[[1099, 0]]> : tensor<1x2xi64>} : (tensor<1100xi32>, tensor<i32>) -> tensor<1100xi32>
  return %0 : tensor<1100xi32>
}

// -----

// Associative but not commutative: the last element that is not zero.
// case reduction_by_a_function | chunks
func.func @main(%x: tensor<3x2000x5xi32>) -> tensor<3x5xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = "stablehlo.reduce"(%x, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %is_zero = stablehlo.compare EQ, %b, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %last = stablehlo.select %is_zero, %a, %b : tensor<i1>, tensor<i32>
    stablehlo.return %last : tensor<i32>
  }) {dimensions = array<i64: 1>} : (tensor<3x2000x5xi32>, tensor<i32>) -> tensor<3x5xi32>
  return %0 : tensor<3x5xi32>
}

// -----

// The update depends on its order, and some rows are out of range.
// case scatter_of_few_windows $N=20 | !must_swap
// case scatter_of_sorted_windows $N=2500 | must_swap
func.func @main(%target: tensor<4x6xi32>, %rows: tensor<$Nx1xi32>, %updates: tensor<$Nx6xi32>) -> tensor<4x6xi32> {
  %0 = "stablehlo.scatter"(%target, %rows, %updates) ({
  ^bb0(%old: tensor<i32>, %update: tensor<i32>):
    %new = stablehlo.subtract %update, %old : tensor<i32>
    stablehlo.return %new : tensor<i32>
  }) {
    scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
  } : (tensor<4x6xi32>, tensor<$Nx1xi32>, tensor<$Nx6xi32>) -> tensor<4x6xi32>
  return %0 : tensor<4x6xi32>
}
