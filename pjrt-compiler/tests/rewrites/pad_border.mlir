// Only the rim is filled.
// applies: cpu
func.func @main(%arg0: tensor<130x130xi32>) -> (tensor<132x134xi32>) {
  %c = stablehlo.constant dense<7> : tensor<i32>
  %0 = stablehlo.pad %arg0, %c, low = [2, 1], high = [0, 3], interior = [0, 0] : (tensor<130x130xi32>, tensor<i32>) -> tensor<132x134xi32>
  return %0 : tensor<132x134xi32>
}

// -----

// Interior padding leaves no box to skip.
// applies: none
func.func @main(%arg0: tensor<130x130xi32>) -> (tensor<261x134xi32>) {
  %c = stablehlo.constant dense<7> : tensor<i32>
  %0 = stablehlo.pad %arg0, %c, low = [2, 1], high = [0, 3], interior = [1, 0] : (tensor<130x130xi32>, tensor<i32>) -> tensor<261x134xi32>
  return %0 : tensor<261x134xi32>
}
