!matrix = tensor<4x6xf32>
module @sample attributes {mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["x"=1]>
  func.func public @main(%x: !matrix {tf.aliasing_output = 0 : i32}, %i: tensor<i32>) -> (!matrix {jax.result_info = "y"}) {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %same = sdy.sharding_constraint %x <@mesh, [{"x"}, {}]> : tensor<4x6xf32>
    %sum = stablehlo.reduce(%same init: %zero) applies stablehlo.add across dimensions = [1] : (!matrix, tensor<f32>) -> tensor<4xf32>
    %wide = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<4xf32>) -> tensor<4x6xf32>
    %less = stablehlo.compare LT, %x, %wide, TOTALORDER : (!matrix, !matrix) -> tensor<4x6xi1>
    %least = stablehlo.select %less, %x, %wide : tensor<4x6xi1>, tensor<4x6xf32>
    %square = stablehlo.dot_general %x, %least, contracting_dims = [1] x [1], precision = [HIGH, DEFAULT] : (!matrix, !matrix) -> tensor<4x4xf32>
    %part = stablehlo.slice %square [0:4:2, 1:3] : (tensor<4x4xf32>) -> tensor<2x2xf32>
    %padded = stablehlo.pad %part, %zero, low = [0, -1], high = [1, 0], interior = [1, 2] : (tensor<2x2xf32>, tensor<f32>) -> tensor<4x3xf32>
    %joined = stablehlo.concatenate %padded, %padded, dim = 1 : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x6xf32>
    %image = stablehlo.reshape %joined : (!matrix) -> tensor<1x4x6xf32>
    %kernel = stablehlo.iota dim = 0 : tensor<2x6x3xf32>
    %filtered = stablehlo.convolution(%image, %kernel) dim_numbers = [b, 0, f]x[0, i, o]->[b, f, 0], window = {stride = [2], pad = [[1, 0]], rhs_dilate = [2], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x4x6xf32>, tensor<2x6x3xf32>) -> tensor<1x3x2xf32>
    %spectrum = stablehlo.fft %x, type = RFFT, length = [6] : (!matrix) -> tensor<4x4xcomplex<f32>>
    %rough = stablehlo.reduce_precision %x, format = e5m10 : tensor<4x6xf32>
    %block = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 2] : (!matrix, tensor<i32>, tensor<i32>) -> tensor<1x2xf32>
    %values, %places = chlo.top_k(%x, k = 2) : tensor<4x6xf32> -> (tensor<4x2xf32>, tensor<4x2xi32>)
    %pair = stablehlo.tuple %i, %zero : tuple<tensor<i32>, tensor<f32>>
    %first = stablehlo.get_tuple_element %pair[0] : (tuple<tensor<i32>, tensor<f32>>) -> tensor<i32>
    %loop:2 = stablehlo.while(%n = %first, %y = %rough) : tensor<i32>, tensor<4x6xf32>
    cond {
      %go = stablehlo.compare NE, %n, %i, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    } do {
      %next = func.call @step(%y) : (!matrix) -> tensor<4x6xf32>
      stablehlo.return %i, %next : tensor<i32>, tensor<4x6xf32>
    }
    %named = stablehlo.composite "my.step" %loop#1 {decomposition = @step, composite_attributes = {n = 2}} : (!matrix) -> tensor<4x6xf32>
    check.expect_close %named, %x, max_ulp_difference = 18446744073709551615 : tensor<4x6xf32>, tensor<4x6xf32>
    return %named : tensor<4x6xf32>
  }
  func.func private @step(%x: !matrix) -> !matrix {
    %e = chlo.erf %x : tensor<4x6xf32> -> tensor<4x6xf32>
    %f = stablehlo.fma %e, %x, %x : tensor<4x6xf32>
    %g = stablehlo.exp2 %f : tensor<4x6xf32>
    return %g : tensor<4x6xf32>
  }
}
