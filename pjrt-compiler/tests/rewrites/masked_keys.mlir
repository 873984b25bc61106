// A mask that is added.
// applies: cpu
// rounding: 16
func.func @main(%q: tensor<4x256x4xf32>, %k: tensor<4x256x4xf32>, %v: tensor<4x256x4xf32>) -> tensor<4x256x4xf32> {
  %qk = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (tensor<4x256x4xf32>, tensor<4x256x4xf32>) -> tensor<4x256x256xf32>
  %query = stablehlo.iota dim = 1 : tensor<4x256x256xi32>
  %key = stablehlo.iota dim = 2 : tensor<4x256x256xi32>
  %sees = stablehlo.compare GE, %query, %key, SIGNED : (tensor<4x256x256xi32>, tensor<4x256x256xi32>) -> tensor<4x256x256xi1>
  %low = stablehlo.constant dense<-1.0e9> : tensor<4x256x256xf32>
  %none = stablehlo.constant dense<0.0> : tensor<4x256x256xf32>
  %mask = stablehlo.select %sees, %none, %low : tensor<4x256x256xi1>, tensor<4x256x256xf32>
  %s = stablehlo.add %qk, %mask : tensor<4x256x256xf32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %max = stablehlo.reduce(%s init: %least) applies stablehlo.maximum across dimensions = [2] : (tensor<4x256x256xf32>, tensor<f32>) -> tensor<4x256xf32>
  %maxima = stablehlo.broadcast_in_dim %max, dims = [0, 1] : (tensor<4x256xf32>) -> tensor<4x256x256xf32>
  %shifted = stablehlo.subtract %s, %maxima : tensor<4x256x256xf32>
  %e = stablehlo.exponential %shifted : tensor<4x256x256xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<4x256x256xf32>, tensor<f32>) -> tensor<4x256xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (tensor<4x256xf32>) -> tensor<4x256x256xf32>
  %p = stablehlo.divide %e, %sums : tensor<4x256x256xf32>
  %o = stablehlo.dot_general %p, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<4x256x256xf32>, tensor<4x256x4xf32>) -> tensor<4x256x4xf32>
  return %o : tensor<4x256x4xf32>
}

// -----

// Too few keys to skip any.
// applies: none
// rounding: 16
func.func @main(%q: tensor<4x32x4xf32>, %k: tensor<4x32x4xf32>, %v: tensor<4x32x4xf32>) -> tensor<4x32x4xf32> {
  %qk = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (tensor<4x32x4xf32>, tensor<4x32x4xf32>) -> tensor<4x32x32xf32>
  %query = stablehlo.iota dim = 1 : tensor<4x32x32xi32>
  %key = stablehlo.iota dim = 2 : tensor<4x32x32xi32>
  %sees = stablehlo.compare GE, %query, %key, SIGNED : (tensor<4x32x32xi32>, tensor<4x32x32xi32>) -> tensor<4x32x32xi1>
  %low = stablehlo.constant dense<-1.0e30> : tensor<4x32x32xf32>
  %s = stablehlo.select %sees, %qk, %low : tensor<4x32x32xi1>, tensor<4x32x32xf32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %max = stablehlo.reduce(%s init: %least) applies stablehlo.maximum across dimensions = [2] : (tensor<4x32x32xf32>, tensor<f32>) -> tensor<4x32xf32>
  %maxima = stablehlo.broadcast_in_dim %max, dims = [0, 1] : (tensor<4x32xf32>) -> tensor<4x32x32xf32>
  %shifted = stablehlo.subtract %s, %maxima : tensor<4x32x32xf32>
  %e = stablehlo.exponential %shifted : tensor<4x32x32xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<4x32x32xf32>, tensor<f32>) -> tensor<4x32xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1] : (tensor<4x32xf32>) -> tensor<4x32x32xf32>
  %p = stablehlo.divide %e, %sums : tensor<4x32x32xf32>
  %o = stablehlo.dot_general %p, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<4x32x32xf32>, tensor<4x32x4xf32>) -> tensor<4x32x4xf32>
  return %o : tensor<4x32x4xf32>
}
