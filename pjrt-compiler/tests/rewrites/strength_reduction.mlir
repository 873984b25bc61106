// Divisions by powers of two.
// applies: cpu cuda
func.func @main(%arg0: tensor<40xf32>, %arg1: tensor<40xi32>) -> (tensor<40xf32>, tensor<40xi32>, tensor<40xi32>) {
  %cst = stablehlo.constant dense<4.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<40xf32>
  %1 = stablehlo.divide %arg0, %0 : tensor<40xf32>
  %c = stablehlo.constant dense<8> : tensor<i32>
  %2 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<40xi32>
  %3 = stablehlo.divide %arg1, %2 : tensor<40xi32>
  %c_0 = stablehlo.constant dense<8> : tensor<i32>
  %4 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<40xi32>
  %5 = stablehlo.remainder %arg1, %4 : tensor<40xi32>
  return %1, %3, %5 : tensor<40xf32>, tensor<40xi32>, tensor<40xi32>
}

// -----

// A square.
// applies: cpu cuda
// rounding: 3
func.func @main(%arg0: tensor<40xf32>) -> (tensor<40xf32>) {
  %cst = stablehlo.constant dense<2.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<40xf32>
  %1 = stablehlo.power %arg0, %0 : tensor<40xf32>
  return %1 : tensor<40xf32>
}

// -----

// Bytes wrap around once.
// applies: cpu cuda
func.func @main(%arg0: tensor<40xi8>, %arg1: tensor<40xi8>) -> (tensor<40xi8>) {
  %0 = stablehlo.multiply %arg0, %arg1 : tensor<40xi8>
  %1 = stablehlo.multiply %0, %arg1 : tensor<40xi8>
  %2 = stablehlo.multiply %1, %arg0 : tensor<40xi8>
  return %2 : tensor<40xi8>
}

// -----

// The largest power of two.
// applies: cpu cuda
func.func @main(%x: tensor<40xui64>) -> (tensor<40xui64>, tensor<40xui64>) {
  %top = stablehlo.constant dense<9223372036854775808> : tensor<40xui64>
  %0 = stablehlo.divide %x, %top : tensor<40xui64>
  %1 = stablehlo.remainder %x, %top : tensor<40xui64>
  return %0, %1 : tensor<40xui64>, tensor<40xui64>
}
