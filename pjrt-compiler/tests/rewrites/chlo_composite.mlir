// top_k does not sort the whole row, as its decomposition does.
// applies: cpu cuda
func.func @main(%x: tensor<5x30xi32>) -> (tensor<5x3xi32>, tensor<5x3xi32>) {
  %0:2 = stablehlo.composite "chlo.top_k" %x {composite_attributes = {k = 3 : i64}, decomposition = @top_k} : (tensor<5x30xi32>) -> (tensor<5x3xi32>, tensor<5x3xi32>)
  return %0#0, %0#1 : tensor<5x3xi32>, tensor<5x3xi32>
}
func.func private @top_k(%x: tensor<5x30xi32>) -> (tensor<5x3xi32>, tensor<5x3xi32>) {
  %positions = stablehlo.iota dim = 1 : tensor<5x30xi32>
  %0:2 = "stablehlo.sort"(%x, %positions) <{dimension = 1 : i64, is_stable = true}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %i: tensor<i32>, %j: tensor<i32>):
    %greater = stablehlo.compare GT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %greater : tensor<i1>
  }) : (tensor<5x30xi32>, tensor<5x30xi32>) -> (tensor<5x30xi32>, tensor<5x30xi32>)
  %values = stablehlo.slice %0#0 [0:5, 0:3] : (tensor<5x30xi32>) -> tensor<5x3xi32>
  %indices = stablehlo.slice %0#1 [0:5, 0:3] : (tensor<5x30xi32>) -> tensor<5x3xi32>
  return %values, %indices : tensor<5x3xi32>, tensor<5x3xi32>
}
