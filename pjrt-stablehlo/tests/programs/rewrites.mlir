!m = tensor<2x3xi32>

func.func @chlo_broadcasts() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : !m
  %row = stablehlo.constant dense<[1, 5, 3]> : tensor<3xi32>
  %column = stablehlo.constant dense<[10, 20]> : tensor<2xi32>
  %0 = chlo.broadcast_subtract %row, %m : (tensor<3xi32>, !m) -> !m
  check.expect_eq_const %0, dense<[[0, 3, 0], [-3, 0, -3]]> : !m
  %1 = chlo.broadcast_add %m, %column {broadcast_dimensions = array<i64: 0>} : (!m, tensor<2xi32>) -> !m
  check.expect_eq_const %1, dense<[[11, 12, 13], [24, 25, 26]]> : !m
  %2 = chlo.broadcast_compare %m, %row {comparison_direction = #chlo<comparison_direction GT>} : (!m, tensor<3xi32>) -> tensor<2x3xi1>
  %3 = "chlo.constant_like"(%row) {value = -7 : i32} : (tensor<3xi32>) -> tensor<3xi32>
  %4 = chlo.broadcast_select %2, %3, %m : (tensor<2x3xi1>, tensor<3xi32>, !m) -> !m
  check.expect_eq_const %4, dense<[[1, 2, 3], [-7, 5, -7]]> : !m
  return
}

func.func @chlo_infinities() {
  %x = stablehlo.constant dense<[0x7C00, 0xFC00, 0x7E00, 1.0]> : tensor<4xf16>
  %0 = chlo.is_inf %x : tensor<4xf16> -> tensor<4xi1>
  check.expect_eq_const %0, dense<[true, true, false, false]> : tensor<4xi1>
  %1 = chlo.is_pos_inf %x : tensor<4xf16> -> tensor<4xi1>
  check.expect_eq_const %1, dense<[true, false, false, false]> : tensor<4xi1>
  %2 = chlo.is_neg_inf %x : tensor<4xf16> -> tensor<4xi1>
  check.expect_eq_const %2, dense<[false, true, false, false]> : tensor<4xi1>
  %largest = stablehlo.constant dense<6.0> : tensor<f4E2M1FN>
  %3 = chlo.is_inf %largest : tensor<f4E2M1FN> -> tensor<i1>
  check.expect_eq_const %3, dense<false> : tensor<i1>
  return
}

func.func @computed_shapes() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : !m
  %columns = stablehlo.get_dimension_size %m, dim = 1 : (!m) -> tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<1xi32>
  %0 = stablehlo.reshape %columns : (tensor<i32>) -> tensor<1xi32>
  %1 = stablehlo.subtract %0, %one : tensor<1xi32>
  %limit = stablehlo.concatenate %1, %0, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %ones = stablehlo.constant dense<1> : tensor<2xi32>
  %part = stablehlo.real_dynamic_slice %m, %ones, %limit, %ones : (!m, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x2xi32>
  check.expect_eq_const %part, dense<[[5, 6]]> : tensor<1x2xi32>
  return
}

func.func @a_gather_whose_sizes_are_not_constants() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : !m
  %starts = stablehlo.constant dense<[[1, 1], [0, 0]]> : tensor<2x2xi32>
  %0 = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %sizes = stablehlo.optimization_barrier %0 : tensor<2xi32>
  %1 = "stablehlo.dynamic_gather"(%m, %starts, %sizes) {
    dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0, 1], index_vector_dim = 1>
  } : (!m, tensor<2x2xi32>, tensor<2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const %1, dense<[[5, 6], [1, 2]]> : tensor<2x2xi32>
  return
}

func.func @dropped_ops() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : !m
  %v = stablehlo.constant dense<[2, 0, 1]> : tensor<3xi32>
  %0 = stablehlo.dot %m, %v : (!m, tensor<3xi32>) -> tensor<2xi32>
  check.expect_eq_const %0, dense<[5, 14]> : tensor<2xi32>
  %1 = stablehlo.broadcast %v, sizes = [2] : (tensor<3xi32>) -> !m
  check.expect_eq_const %1, dense<[[2, 0, 1], [2, 0, 1]]> : !m
  %2 = stablehlo.einsum %m, %v, config = "ab,c->ca" : (!m, tensor<3xi32>) -> tensor<3x2xi32>
  check.expect_eq_const %2, dense<[[12, 30], [0, 0], [6, 15]]> : tensor<3x2xi32>
  %3 = "stablehlo.torch_index_select"(%m, %v) {dim = 1 : i64, batch_dims = 0 : i64} : (!m, tensor<3xi32>) -> !m
  check.expect_eq_const %3, dense<[[3, 1, 2], [6, 4, 5]]> : !m
  return
}

func.func @a_reduction_in_a_wider_type() {
  %x = stablehlo.constant dense<100> : tensor<3xi8>
  %zero = stablehlo.constant dense<0> : tensor<i8>
  %0 = stablehlo.reduce(%x init: %zero) across dimensions = [0] : (tensor<3xi8>, tensor<i8>) -> tensor<i32>
  reducer(%a: tensor<i32>, %b: tensor<i32>) {
    %sum = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %sum : tensor<i32>
  }
  check.expect_eq_const %0, dense<300> : tensor<i32>
  return
}

func.func @a_manual_computation_on_one_device() {
  %x = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"i"}]>] out_shardings=[<@mesh, [{"i"}]>] manual_axes={"i"} (%shard: tensor<2xi32>) {
    %negated = stablehlo.negate %shard : tensor<2xi32>
    sdy.return %negated : tensor<2xi32>
  } : (tensor<2xi32>) -> tensor<2xi32>
  check.expect_eq_const %0, dense<[-1, -2]> : tensor<2xi32>
  return
}

func.func @scans() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : !m
  %first = stablehlo.constant dense<[10, 20]> : tensor<2xi32>
  %0:2 = chlo.scan(%m) inits (%first) dimension=1 attributes {is_reverse = true} {
  ^bb0(%column: tensor<2xi32>, %carry: tensor<2xi32>):
    %next = stablehlo.subtract %carry, %column : tensor<2xi32>
    stablehlo.return %carry, %next : tensor<2xi32>, tensor<2xi32>
  } : (!m, tensor<2xi32>) -> (!m, tensor<2xi32>)
  check.expect_eq_const %0#0, dense<[[5, 7, 10], [9, 14, 20]]> : !m
  check.expect_eq_const %0#1, dense<[4, 5]> : tensor<2xi32>
  %1:2 = "chlo.scan"(%first) <{dimension = 0 : i64, scan_dim_size = 3 : i64, operandSegmentSizes = array<i32: 0, 1>, resultSegmentSizes = array<i32: 1, 1>}> ({
  ^bb0(%carry: tensor<2xi32>):
    %next = stablehlo.add %carry, %first : tensor<2xi32>
    stablehlo.return %next, %next : tensor<2xi32>, tensor<2xi32>
  }) : (tensor<2xi32>) -> (tensor<3x2xi32>, tensor<2xi32>)
  check.expect_eq_const %1#0, dense<[[20, 40], [30, 60], [40, 80]]> : tensor<3x2xi32>
  %none = stablehlo.constant dense<> : tensor<0x2xi32>
  %2:2 = chlo.scan(%none) inits (%first) dimension=0 {
  ^bb0(%row: tensor<2xi32>, %carry: tensor<2xi32>):
    stablehlo.return %row, %row : tensor<2xi32>, tensor<2xi32>
  } : (tensor<0x2xi32>, tensor<2xi32>) -> (tensor<0x2xi32>, tensor<2xi32>)
  check.expect_eq %2#1, %first : tensor<2xi32>
  return
}

func.func @ragged_products() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : !m
  %sizes = stablehlo.constant dense<[1, 0, 1]> : tensor<3xi32>
  %weights = stablehlo.constant dense<[[1, 10], [7, 7], [100, 1000]]> : tensor<3x2xi32>
  %0 = "chlo.ragged_dot"(%m, %weights, %sizes) <{
    ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [1], rhs_group_dimensions = [0]>,
    precision_config = [#chlo<precision HIGH>, #chlo<precision DEFAULT>]
  }> : (!m, tensor<3x2xi32>, tensor<3xi32>) -> tensor<3xi32>
  check.expect_eq_const %0, dense<[41, 5200, 0]> : tensor<3xi32>
  %per_row = stablehlo.constant dense<[[2, 1], [0, 2]]> : tensor<2x2xi32>
  %1 = "chlo.ragged_dot"(%m, %weights, %per_row) <{
    ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [1], lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]>
  }> : (!m, tensor<3x2xi32>, tensor<2x2xi32>) -> tensor<2x2xi32>
  check.expect_eq_const %1, dense<[[15, 0], [300, 75]]> : tensor<2x2xi32>
  %2 = "chlo.ragged_dot"(%m, %m, %sizes) <{
    ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0]>
  }> : (!m, !m, tensor<3xi32>) -> tensor<2xi32>
  check.expect_eq_const %2, dense<[14, 77]> : tensor<2xi32>
  return
}

func.func @a_dimension_set_to_its_own_size() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : !m
  %three = stablehlo.constant dense<3> : tensor<i32>
  %0 = stablehlo.set_dimension_size %m, %three, dim = 1 : (!m, tensor<i32>) -> !m
  check.expect_eq %0, %m : !m
  return
}

func.func @paddings_and_starts_that_are_not_constants() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : !m
  %nine = stablehlo.constant dense<9> : tensor<i32>
  %0 = stablehlo.constant dense<[1, -1]> : tensor<2xi8>
  %1 = stablehlo.constant dense<[0, 1]> : tensor<2xi8>
  %2 = stablehlo.constant dense<[[-1, 2]]> : tensor<1x2xi64>
  %low, %some, %padding = stablehlo.optimization_barrier %0, %1, %2 : tensor<2xi8>, tensor<2xi8>, tensor<1x2xi64>
  %padded = stablehlo.dynamic_pad %m, %nine, %low, %some, %some : (!m, tensor<i32>, tensor<2xi8>, tensor<2xi8>, tensor<2xi8>) -> tensor<3x5xi32>
  check.expect_eq_const %padded, dense<[[9, 9, 9, 9, 9], [9, 2, 9, 3, 9], [9, 5, 9, 6, 9]]> : tensor<3x5xi32>
  %limit = stablehlo.constant dense<[3, 5]> : tensor<2xi8>
  %strides = stablehlo.constant dense<[1, 2]> : tensor<2xi8>
  %part = stablehlo.real_dynamic_slice %padded, %some, %limit, %strides : (tensor<3x5xi32>, tensor<2xi8>, tensor<2xi8>, tensor<2xi8>) -> tensor<3x2xi32>
  check.expect_eq_const %part, dense<[[9, 9], [2, 3], [5, 6]]> : tensor<3x2xi32>
  %signal = stablehlo.reshape %m : (!m) -> tensor<2x3x1xi32>
  %taps = stablehlo.constant dense<[[[1]], [[10]]]> : tensor<2x1x1xi32>
  %filtered = "stablehlo.dynamic_conv"(%signal, %taps, %padding) {
    dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, lhs_dilation = array<i64: 2>,
    batch_group_count = 1 : i64, feature_group_count = 1 : i64
  } : (tensor<2x3x1xi32>, tensor<2x1x1xi32>, tensor<1x2xi64>) -> tensor<2x5x1xi32>
  check.expect_eq_const %filtered, dense<[[[20], [2], [30], [3], [0]], [[50], [5], [60], [6], [0]]]> : tensor<2x5x1xi32>
  return
}
