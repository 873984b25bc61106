// Nothing reads the counter.
// applies: cpu cuda
func.func @main(%arg0: tensor<500xi32>) -> (tensor<500xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<500xi32>
  cond {
    %c_1 = stablehlo.constant dense<9> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = stablehlo.add %iterArg_0, %iterArg_0 : tensor<500xi32>
    stablehlo.return %1, %2 : tensor<i32>, tensor<500xi32>
  }
  return %0#1 : tensor<500xi32>
}

// -----

// The counter feeds the result.
// applies: none
func.func @main(%arg0: tensor<500xi32>) -> (tensor<500xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<500xi32>
  cond {
    %c_1 = stablehlo.constant dense<9> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %2 = stablehlo.convert %iterArg : tensor<i32>
    %3 = stablehlo.broadcast_in_dim %2, dims = [] : (tensor<i32>) -> tensor<500xi32>
    %4 = stablehlo.add %iterArg_0, %3 : tensor<500xi32>
    stablehlo.return %1, %4 : tensor<i32>, tensor<500xi32>
  }
  return %0#1 : tensor<500xi32>
}

// -----

// Nothing reads the first array, or the argument that only it captures. The condition reads the counter.
// applies: cpu cuda
func.func @main(%limit: tensor<i32>, %x: tensor<50xi32>, %y: tensor<50xi32>) -> tensor<50xi32> {
  %start = stablehlo.constant dense<-6> : tensor<i32>
  %0:3 = stablehlo.while(%unused = %x, %i = %start, %total = %y) : tensor<50xi32>, tensor<i32>, tensor<50xi32>
  cond {
    %more = stablehlo.compare LT, %i, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %product = stablehlo.multiply %unused, %x : tensor<50xi32>
    %sum = stablehlo.add %total, %y : tensor<50xi32>
    stablehlo.return %product, %next, %sum : tensor<50xi32>, tensor<i32>, tensor<50xi32>
  }
  return %0#2 : tensor<50xi32>
}
