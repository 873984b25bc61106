// Groups of rows.
// applies: cpu
func.func @main(%x: tensor<4x48xf32>, %w: tensor<3x48x48xf32>, %sizes: tensor<3xi32>) -> tensor<4x48xf32> {
  %y = "chlo.ragged_dot"(%x, %w, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
    lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>} : (tensor<4x48xf32>, tensor<3x48x48xf32>, tensor<3xi32>) -> tensor<4x48xf32>
  return %y : tensor<4x48xf32>
}

// -----

// Groups of the summed dimension.
// applies: cpu
func.func @main(%x: tensor<4x48xf32>, %w: tensor<4x48xf32>, %sizes: tensor<3xi32>) -> tensor<3x48x48xf32> {
  %y = "chlo.ragged_dot"(%x, %w, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
    lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0]>} : (tensor<4x48xf32>, tensor<4x48xf32>, tensor<3xi32>) -> tensor<3x48x48xf32>
  return %y : tensor<3x48x48xf32>
}

// -----

// Too little work for a loop.
// applies: none
func.func @main(%x: tensor<6x4xf32>, %w: tensor<3x4x5xf32>, %sizes: tensor<3xi32>) -> tensor<6x5xf32> {
  %y = "chlo.ragged_dot"(%x, %w, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
    lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>} : (tensor<6x4xf32>, tensor<3x4x5xf32>, tensor<3xi32>) -> tensor<6x5xf32>
  return %y : tensor<6x5xf32>
}
