// The parts of the matrix join the sum.
// applies: cpu cuda
// rounding: 8
func.func @main(%arg0: tensor<140x130xcomplex<f32>>, %arg1: tensor<130xcomplex<f32>>) -> tensor<140xcomplex<f32>> {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<140x130xcomplex<f32>>, tensor<130xcomplex<f32>>) -> tensor<140xcomplex<f32>>
  return %0 : tensor<140xcomplex<f32>>
}

// -----

// The parts of a batch of matrices become columns.
// applies: cpu cuda
// rounding: 8
func.func @main(%arg0: tensor<2x3x90xcomplex<f64>>, %arg1: tensor<2x90x101xcomplex<f64>>) -> tensor<2x3x101xcomplex<f64>> {
  %0 = stablehlo.dot_general %arg0, %arg1, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<2x3x90xcomplex<f64>>, tensor<2x90x101xcomplex<f64>>) -> tensor<2x3x101xcomplex<f64>>
  return %0 : tensor<2x3x101xcomplex<f64>>
}

// -----

// Small square matrices are bound by arithmetic.
// applies: none
// rounding: 8
func.func @main(%arg0: tensor<12x12xcomplex<f32>>, %arg1: tensor<12x12xcomplex<f32>>) -> tensor<12x12xcomplex<f32>> {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0] : (tensor<12x12xcomplex<f32>>, tensor<12x12xcomplex<f32>>) -> tensor<12x12xcomplex<f32>>
  return %0 : tensor<12x12xcomplex<f32>>
}
