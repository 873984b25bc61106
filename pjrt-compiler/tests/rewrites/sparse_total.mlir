// The gradient of a lookup. Some rows repeat, and some do not exist.
// applies: cpu
func.func @main(%arg0: tensor<6x4x1xi32>, %arg1: tensor<6x4x6xf32>) -> (tensor<200x6xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1:4 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %arg1, %iterArg_1 = %c, %iterArg_2 = %0) : tensor<6x4x1xi32>, tensor<6x4x6xf32>, tensor<i32>, tensor<200x6xf32>
  cond {
    %c_3 = stablehlo.constant dense<6> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %cst_4 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %3 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
    %4 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_1) : (tensor<6x4x1xi32>, tensor<i32>) -> tensor<4x1xi32>
    %5 = func.call @dynamic_index_in_dim_0(%iterArg_0, %iterArg_1) : (tensor<6x4x6xf32>, tensor<i32>) -> tensor<4x6xf32>
    %6 = "stablehlo.scatter"(%3, %4, %5) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, unique_indices = false}> ({
    ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
      %8 = stablehlo.add %arg2, %arg3 : tensor<f32>
      stablehlo.return %8 : tensor<f32>
    }) : (tensor<200x6xf32>, tensor<4x1xi32>, tensor<4x6xf32>) -> tensor<200x6xf32>
    %7 = stablehlo.add %iterArg_2, %6 : tensor<200x6xf32>
    stablehlo.return %iterArg, %iterArg_0, %2, %7 : tensor<6x4x1xi32>, tensor<6x4x6xf32>, tensor<i32>, tensor<200x6xf32>
  }
  return %1#3 : tensor<200x6xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<6x4x1xi32>, %arg1: tensor<i32>) -> tensor<4x1xi32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 4, 1] : (tensor<6x4x1xi32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x4x1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1x4x1xi32>) -> tensor<4x1xi32>
  return %1 : tensor<4x1xi32>
}
func.func private @dynamic_index_in_dim_0(%arg0: tensor<6x4x6xf32>, %arg1: tensor<i32>) -> tensor<4x6xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 4, 6] : (tensor<6x4x6xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x4x6xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x4x6xf32>) -> tensor<4x6xf32>
  return %1 : tensor<4x6xf32>
}

// -----

// One row in each iteration.
// applies: cpu
func.func @main(%arg0: tensor<6xi32>, %arg1: tensor<6x6xf32>) -> (tensor<200x6xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1:4 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %arg1, %iterArg_1 = %c, %iterArg_2 = %0) : tensor<6xi32>, tensor<6x6xf32>, tensor<i32>, tensor<200x6xf32>
  cond {
    %c_3 = stablehlo.constant dense<6> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %cst_4 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %3 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
    %4 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_1) : (tensor<6xi32>, tensor<i32>) -> tensor<i32>
    %5 = func.call @dynamic_index_in_dim_0(%iterArg_0, %iterArg_1) : (tensor<6x6xf32>, tensor<i32>) -> tensor<6xf32>
    %6 = func.call @dynamic_update_index_in_dim(%3, %5, %4) : (tensor<200x6xf32>, tensor<6xf32>, tensor<i32>) -> tensor<200x6xf32>
    %7 = stablehlo.add %iterArg_2, %6 : tensor<200x6xf32>
    stablehlo.return %iterArg, %iterArg_0, %2, %7 : tensor<6xi32>, tensor<6x6xf32>, tensor<i32>, tensor<200x6xf32>
  }
  return %1#3 : tensor<200x6xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<6xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<6xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @dynamic_index_in_dim_0(%arg0: tensor<6x6xf32>, %arg1: tensor<i32>) -> tensor<6xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, sizes = [1, 6] : (tensor<6x6xf32>, tensor<i32>, tensor<i32>) -> tensor<1x6xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x6xf32>) -> tensor<6xf32>
  return %1 : tensor<6xf32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<200x6xf32>, %arg1: tensor<6xf32>, %arg2: tensor<i32>) -> tensor<200x6xf32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<6xf32>) -> tensor<1x6xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<200x6xf32>, tensor<1x6xf32>, tensor<i32>, tensor<i32>) -> tensor<200x6xf32>
  return %1 : tensor<200x6xf32>
}

// -----

// A total that starts at -0 is changed by the zeros too.
// applies: cpu
func.func @main(%arg0: tensor<6xi32>, %arg1: tensor<6x6xf32>) -> (tensor<200x6xf32>) {
  %cst = stablehlo.constant dense<-0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1:4 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %arg1, %iterArg_1 = %c, %iterArg_2 = %0) : tensor<6xi32>, tensor<6x6xf32>, tensor<i32>, tensor<200x6xf32>
  cond {
    %c_3 = stablehlo.constant dense<6> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %2 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %cst_4 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %3 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
    %4 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_1) : (tensor<6xi32>, tensor<i32>) -> tensor<i32>
    %5 = func.call @dynamic_index_in_dim_0(%iterArg_0, %iterArg_1) : (tensor<6x6xf32>, tensor<i32>) -> tensor<6xf32>
    %6 = func.call @dynamic_update_index_in_dim(%3, %5, %4) : (tensor<200x6xf32>, tensor<6xf32>, tensor<i32>) -> tensor<200x6xf32>
    %7 = stablehlo.add %iterArg_2, %6 : tensor<200x6xf32>
    stablehlo.return %iterArg, %iterArg_0, %2, %7 : tensor<6xi32>, tensor<6x6xf32>, tensor<i32>, tensor<200x6xf32>
  }
  return %1#3 : tensor<200x6xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<6xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<6xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @dynamic_index_in_dim_0(%arg0: tensor<6x6xf32>, %arg1: tensor<i32>) -> tensor<6xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, sizes = [1, 6] : (tensor<6x6xf32>, tensor<i32>, tensor<i32>) -> tensor<1x6xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x6xf32>) -> tensor<6xf32>
  return %1 : tensor<6xf32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<200x6xf32>, %arg1: tensor<6xf32>, %arg2: tensor<i32>) -> tensor<200x6xf32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<6xf32>) -> tensor<1x6xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<200x6xf32>, tensor<1x6xf32>, tensor<i32>, tensor<i32>) -> tensor<200x6xf32>
  return %1 : tensor<200x6xf32>
}

// -----

// Two rows that may coincide are summed first, and scaled.
// applies: cpu
func.func @main(%arg0: tensor<200x6xf32>, %arg1: tensor<6xi32>, %arg2: tensor<6xf32>) -> (tensor<200x6xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:4 = stablehlo.while(%iterArg = %arg1, %iterArg_0 = %arg2, %iterArg_1 = %c, %iterArg_2 = %arg0) : tensor<6xi32>, tensor<6xf32>, tensor<i32>, tensor<200x6xf32>
  cond {
    %c_3 = stablehlo.constant dense<6> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
    %3 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_1) : (tensor<6xi32>, tensor<i32>) -> tensor<i32>
    %4 = func.call @dynamic_update_index_in_dim(%2, %iterArg_0, %3) : (tensor<200x6xf32>, tensor<6xf32>, tensor<i32>) -> tensor<200x6xf32>
    %cst_4 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %5 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
    %6 = stablehlo.multiply %iterArg_0, %iterArg_0 : tensor<6xf32>
    %7 = func.call @dynamic_update_index_in_dim_0(%5, %6, %iterArg_1) : (tensor<200x6xf32>, tensor<6xf32>, tensor<i32>) -> tensor<200x6xf32>
    %8 = stablehlo.add %4, %7 : tensor<200x6xf32>
    %cst_5 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
    %9 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
    %10 = stablehlo.multiply %9, %8 : tensor<200x6xf32>
    %11 = stablehlo.subtract %iterArg_2, %10 : tensor<200x6xf32>
    stablehlo.return %iterArg, %iterArg_0, %1, %11 : tensor<6xi32>, tensor<6xf32>, tensor<i32>, tensor<200x6xf32>
  }
  return %0#3 : tensor<200x6xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<6xi32>, %arg1: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.dynamic_slice %arg0, %arg1, sizes = [1] : (tensor<6xi32>, tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.reshape %0 : (tensor<1xi32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<200x6xf32>, %arg1: tensor<6xf32>, %arg2: tensor<i32>) -> tensor<200x6xf32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<6xf32>) -> tensor<1x6xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<200x6xf32>, tensor<1x6xf32>, tensor<i32>, tensor<i32>) -> tensor<200x6xf32>
  return %1 : tensor<200x6xf32>
}
func.func private @dynamic_update_index_in_dim_0(%arg0: tensor<200x6xf32>, %arg1: tensor<6xf32>, %arg2: tensor<i32>) -> tensor<200x6xf32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<6xf32>) -> tensor<1x6xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<200x6xf32>, tensor<1x6xf32>, tensor<i32>, tensor<i32>) -> tensor<200x6xf32>
  return %1 : tensor<200x6xf32>
}

// -----

// The gradient of slices is one array, and not one for each.
// applies: cpu
func.func @main(%arg0: tensor<200xi32>, %arg1: tensor<200xi32>, %arg2: tensor<200xi32>) -> (tensor<1000xi32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.pad %arg0, %c, low = [0], high = [800], interior = [0] : (tensor<200xi32>, tensor<i32>) -> tensor<1000xi32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.pad %arg1, %c_0, low = [150], high = [650], interior = [0] : (tensor<200xi32>, tensor<i32>) -> tensor<1000xi32>
  %2 = stablehlo.add %0, %1 : tensor<1000xi32>
  %c_1 = stablehlo.constant dense<0> : tensor<i32>
  %3 = stablehlo.pad %arg2, %c_1, low = [800], high = [0], interior = [0] : (tensor<200xi32>, tensor<i32>) -> tensor<1000xi32>
  %4 = stablehlo.add %2, %3 : tensor<1000xi32>
  return %4 : tensor<1000xi32>
}

// -----

// A factor that is not known could turn the zeros into NaNs.
// applies: none
func.func @main(%arg0: tensor<200x6xf32>, %arg1: tensor<6xf32>, %arg2: tensor<i32>, %arg3: tensor<f32>) -> (tensor<200x6xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
  %1 = call @dynamic_update_index_in_dim(%0, %arg1, %arg2) : (tensor<200x6xf32>, tensor<6xf32>, tensor<i32>) -> tensor<200x6xf32>
  %2 = stablehlo.broadcast_in_dim %arg3, dims = [] : (tensor<f32>) -> tensor<200x6xf32>
  %3 = stablehlo.multiply %2, %1 : tensor<200x6xf32>
  %4 = stablehlo.add %arg0, %3 : tensor<200x6xf32>
  return %4 : tensor<200x6xf32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<200x6xf32>, %arg1: tensor<6xf32>, %arg2: tensor<i32>) -> tensor<200x6xf32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<6xf32>) -> tensor<1x6xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<200x6xf32>, tensor<1x6xf32>, tensor<i32>, tensor<i32>) -> tensor<200x6xf32>
  return %1 : tensor<200x6xf32>
}
