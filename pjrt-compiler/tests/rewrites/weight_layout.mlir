// The weights are transposed once.
// applies: cpu
func.func @main(%arg0: tensor<40x40xf32>, %arg1: tensor<20x40xf32>) -> (tensor<20x40xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<40x40xf32>, tensor<i32>, tensor<20x40xf32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.transpose %iterArg, dims = [1, 0] : (tensor<40x40xf32>) -> tensor<40x40xf32>
    %3 = stablehlo.dot_general %iterArg_1, %2, contracting_dims = [1] x [0] : (tensor<20x40xf32>, tensor<40x40xf32>) -> tensor<20x40xf32>
    stablehlo.return %iterArg, %1, %3 : tensor<40x40xf32>, tensor<i32>, tensor<20x40xf32>
  }
  return %0#2 : tensor<20x40xf32>
}

// -----

// Two rows read them well as they lie.
// applies: none
func.func @main(%arg0: tensor<40x40xf32>, %arg1: tensor<2x40xf32>) -> (tensor<2x40xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<40x40xf32>, tensor<i32>, tensor<2x40xf32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.transpose %iterArg, dims = [1, 0] : (tensor<40x40xf32>) -> tensor<40x40xf32>
    %3 = stablehlo.dot_general %iterArg_1, %2, contracting_dims = [1] x [0] : (tensor<2x40xf32>, tensor<40x40xf32>) -> tensor<2x40xf32>
    stablehlo.return %iterArg, %1, %3 : tensor<40x40xf32>, tensor<i32>, tensor<2x40xf32>
  }
  return %0#2 : tensor<2x40xf32>
}

// -----

// A matrix-vector product gets a result in each lane.
// applies: cpu
func.func @main(%arg0: tensor<20x20xf32>, %arg1: tensor<20xf32>) -> (tensor<20xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<20x20xf32>, tensor<i32>, tensor<20xf32>
  cond {
    %c_2 = stablehlo.constant dense<2> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.dot_general %iterArg, %iterArg_1, contracting_dims = [1] x [0] : (tensor<20x20xf32>, tensor<20xf32>) -> tensor<20xf32>
    stablehlo.return %iterArg, %1, %2 : tensor<20x20xf32>, tensor<i32>, tensor<20xf32>
  }
  return %0#2 : tensor<20xf32>
}
