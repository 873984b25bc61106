// Three rotations share one copy, and the last reads its corners.
// applies: cpu
func.func @main(%arg0: tensor<80x90xi32>) -> (tensor<80x90xi32>) {
  %0 = stablehlo.slice %arg0 [79:80, 0:90] : (tensor<80x90xi32>) -> tensor<1x90xi32>
  %1 = stablehlo.slice %arg0 [0:79, 0:90] : (tensor<80x90xi32>) -> tensor<79x90xi32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<1x90xi32>, tensor<79x90xi32>) -> tensor<80x90xi32>
  %3 = stablehlo.slice %arg0 [0:80, 1:90] : (tensor<80x90xi32>) -> tensor<80x89xi32>
  %4 = stablehlo.slice %arg0 [0:80, 0:1] : (tensor<80x90xi32>) -> tensor<80x1xi32>
  %5 = stablehlo.concatenate %3, %4, dim = 1 : (tensor<80x89xi32>, tensor<80x1xi32>) -> tensor<80x90xi32>
  %6 = stablehlo.add %2, %5 : tensor<80x90xi32>
  %7 = stablehlo.slice %arg0 [1:80, 0:90] : (tensor<80x90xi32>) -> tensor<79x90xi32>
  %8 = stablehlo.slice %arg0 [0:1, 0:90] : (tensor<80x90xi32>) -> tensor<1x90xi32>
  %9 = stablehlo.concatenate %7, %8, dim = 0 : (tensor<79x90xi32>, tensor<1x90xi32>) -> tensor<80x90xi32>
  %10 = stablehlo.slice %9 [0:80, 89:90] : (tensor<80x90xi32>) -> tensor<80x1xi32>
  %11 = stablehlo.slice %9 [0:80, 0:89] : (tensor<80x90xi32>) -> tensor<80x89xi32>
  %12 = stablehlo.concatenate %10, %11, dim = 1 : (tensor<80x1xi32>, tensor<80x89xi32>) -> tensor<80x90xi32>
  %13 = stablehlo.add %6, %12 : tensor<80x90xi32>
  return %13 : tensor<80x90xi32>
}

// -----

// A rotation by 3 is wider than any halo.
// applies: none
func.func @main(%arg0: tensor<80x90xi32>) -> (tensor<80x90xi32>) {
  %0 = stablehlo.slice %arg0 [77:80, 0:90] : (tensor<80x90xi32>) -> tensor<3x90xi32>
  %1 = stablehlo.slice %arg0 [0:77, 0:90] : (tensor<80x90xi32>) -> tensor<77x90xi32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<3x90xi32>, tensor<77x90xi32>) -> tensor<80x90xi32>
  %3 = stablehlo.add %2, %arg0 : tensor<80x90xi32>
  return %3 : tensor<80x90xi32>
}

// -----

// The grid is too small.
// applies: none
func.func @main(%arg0: tensor<20x20xi32>) -> (tensor<20x20xi32>) {
  %0 = stablehlo.slice %arg0 [19:20, 0:20] : (tensor<20x20xi32>) -> tensor<1x20xi32>
  %1 = stablehlo.slice %arg0 [0:19, 0:20] : (tensor<20x20xi32>) -> tensor<19x20xi32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<1x20xi32>, tensor<19x20xi32>) -> tensor<20x20xi32>
  %3 = stablehlo.add %2, %arg0 : tensor<20x20xi32>
  return %3 : tensor<20x20xi32>
}
