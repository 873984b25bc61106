!m = tensor<4x6xf32>
!f = tensor<f32>
!i = tensor<i32>
#rows = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1]>
"builtin.module"() <{sym_name = "sample"}> ({
  "func.func"() <{sym_name = "main", function_type = (!m, !i) -> !m, arg_attrs = [{tf.aliasing_output = 0 : i32}, {}], res_attrs = [{jax.result_info = "y"}]}> ({
  ^bb0(%arg0: !m, %arg1: !i):
    %0 = "stablehlo.constant"() <{value = dense<"0x00000000"> : !f}> : () -> !f
    %1 = "stablehlo.reduce"(%arg0, %0) <{dimensions = array<i64: 1>}> ({
    ^bb0(%a: !f, %b: !f):
      %c = "stablehlo.add"(%a, %b) : (!f, !f) -> !f
      "stablehlo.return"(%c) : (!f) -> ()
    }) : (!m, !f) -> tensor<4xf32>
    %2 = "stablehlo.broadcast_in_dim"(%1) {broadcast_dimensions = dense<0> : tensor<1xi64>} : (tensor<4xf32>) -> !m
    %3 = "stablehlo.compare"(%arg0, %2) {comparison_direction = #stablehlo<comparison_direction LT>, compare_type = #stablehlo<comparison_type TOTALORDER>} : (!m, !m) -> tensor<4x6xi1>
    %4 = "stablehlo.select"(%3, %arg0, %2) : (tensor<4x6xi1>, !m, !m) -> !m
    %5 = "stablehlo.dot_general"(%arg0, %4) {dot_dimension_numbers = #rows, precision_config = [#stablehlo<precision HIGH>, #stablehlo<precision DEFAULT>]} : (!m, !m) -> tensor<4x4xf32>
    %6 = "stablehlo.slice"(%5) {start_indices = array<i64: 0, 1>, limit_indices = array<i64: 4, 3>, strides = array<i64: 2, 1>} : (tensor<4x4xf32>) -> tensor<2x2xf32>
    %7 = "stablehlo.pad"(%6, %0) {edge_padding_low = array<i64: 0, -1>, edge_padding_high = array<i64: 1, 0>, interior_padding = array<i64: 1, 2>} : (tensor<2x2xf32>, !f) -> tensor<4x3xf32>
    %8 = "stablehlo.concatenate"(%7, %7) {dimension = 1 : i64} : (tensor<4x3xf32>, tensor<4x3xf32>) -> !m
    %9 = "stablehlo.reshape"(%8) : (!m) -> tensor<1x4x6xf32>
    %10 = "stablehlo.iota"() {iota_dimension = 0 : i64} : () -> tensor<2x6x3xf32>
    %11 = "stablehlo.convolution"(%9, %10) {
      dimension_numbers = #stablehlo.conv<raw
        input_batch_dimension = 0, input_feature_dimension = 2, input_spatial_dimensions = [1],
        kernel_input_feature_dimension = 1, kernel_output_feature_dimension = 2, kernel_spatial_dimensions = [0],
        output_batch_dimension = 0, output_feature_dimension = 1, output_spatial_dimensions = [2]>,
      window_strides = array<i64: 2>, padding = dense<[[1, 0]]> : tensor<1x2xi64>, rhs_dilation = array<i64: 2>,
      window_reversal = array<i1: true>, batch_group_count = 1 : i64, feature_group_count = 1 : i64
    } : (tensor<1x4x6xf32>, tensor<2x6x3xf32>) -> tensor<1x3x2xf32>
    %12 = "stablehlo.fft"(%arg0) {fft_type = #stablehlo<fft_type RFFT>, fft_length = array<i64: 6>} : (!m) -> tensor<4x4xcomplex<f32>>
    %13 = "stablehlo.reduce_precision"(%arg0) {exponent_bits = 5 : i32, mantissa_bits = 10 : i32} : (!m) -> !m
    %14 = "stablehlo.dynamic_slice"(%arg0, %arg1, %arg1) {slice_sizes = array<i64: 1, 2>} : (!m, !i, !i) -> tensor<1x2xf32>
    %15:2 = "chlo.top_k"(%arg0) {k = 2 : i64} : (!m) -> (tensor<4x2xf32>, tensor<4x2xi32>)
    %16 = "stablehlo.tuple"(%arg1, %0) : (!i, !f) -> tuple<!i, !f>
    %17 = "stablehlo.get_tuple_element"(%16) {index = 0 : i32} : (tuple<!i, !f>) -> !i
    %18, %19 = "stablehlo.while"(%17, %13) ({
    ^bb0(%a: !i, %b: !m):
      %c = "stablehlo.compare"(%a, %arg1) {comparison_direction = #stablehlo<comparison_direction NE>} : (!i, !i) -> tensor<i1>
      "stablehlo.return"(%c) : (tensor<i1>) -> ()
    }, {
    ^bb0(%a: !i, %b: !m):
      %c = "func.call"(%b) {callee = @step} : (!m) -> !m
      "stablehlo.return"(%arg1, %c) : (!i, !m) -> ()
    }) : (!i, !m) -> (!i, !m)
    %20 = "stablehlo.composite"(%19) {name = "my.step", decomposition = @step, composite_attributes = {n = 2 : i64}} : (!m) -> !m
    "check.expect_close"(%20, %arg0) {max_ulp_difference = 18446744073709551615 : ui64} : (!m, !m) -> ()
    "func.return"(%20) : (!m) -> ()
  }) : () -> ()
  "func.func"() ({
  ^bb0(%arg0: !m):
    %0 = "chlo.erf"(%arg0) : (!m) -> !m
    %1 = "stablehlo.fma"(%0, %arg0, %arg0) : (!m, !m, !m) -> !m
    %2 = "stablehlo.exp2"(%1) : (!m) -> !m
    "func.return"(%2) : (!m) -> ()
  }) {sym_name = "step", sym_visibility = "private", function_type = (!m) -> !m} : () -> ()
}) {mhlo.num_replicas = 1 : i32} : () -> ()
