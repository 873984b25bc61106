// case product $A=50x40 $B=40x30 $KA=1 $KB=0 $C=50x30 $T=f32 $U=f32 | !__global__
// case product_of_transposed_lhs $A=40x50 $B=40x30 $KA=0 $KB=0 $C=50x30 $T=f32 $U=f32 | !__global__
// case product_of_transposed_rhs $A=50x40 $B=30x40 $KA=1 $KB=1 $C=50x30 $T=f64 $U=f64 | !__global__
// case product_of_bf16 $A=41x51 $B=31x41 $KA=0 $KB=1 $C=51x31 $T=bf16 $U=f32 | !__global__
// case product_of_f16 $A=50x40 $B=40x30 $KA=1 $KB=0 $C=50x30 $T=f16 $U=f32 | !__global__
// case product_to_bf16 $A=60x12 $B=12x50 $KA=1 $KB=0 $C=60x50 $T=bf16 $U=bf16 | !__global__
// case product_to_f16 $A=50x40 $B=40x30 $KA=1 $KB=0 $C=50x30 $T=f16 $U=f16 | !__global__
// case small_product_to_f16 $A=5x40 $B=40x3 $KA=1 $KB=0 $C=5x3 $T=f16 $U=f16 | !kernel [
// case matrix_times_vector $A=200x180 $B=180 $KA=1 $KB=0 $C=200 $T=f32 $U=f32
// case vector_times_matrix $A=200 $B=200x180 $KA=0 $KB=0 $C=180 $T=f32 $U=f32
// case small_product_as_a_kernel $A=20x30 $B=30x10 $KA=1 $KB=0 $C=20x10 $T=f32 $U=f32 | __global__
// case product_of_integers $A=50x40 $B=40x30 $KA=1 $KB=0 $C=50x30 $T=i16 $U=i32 | __global__
// case product_of_bytes $A=48x64 $B=32x64 $KA=1 $KB=1 $C=48x32 $T=i8 $U=i32 | !__global__
// case product_of_transposed_bytes $A=64x48 $B=64x32 $KA=0 $KB=0 $C=48x32 $T=i8 $U=i32 | matmul i8
// case product_of_bytes_of_odd_sizes $A=50x41 $B=41x30 $KA=1 $KB=0 $C=50x30 $T=i8 $U=i32 | matmul i8
// case product_of_8_bit_floats $A=50x40 $B=40x30 $KA=1 $KB=0 $C=50x30 $T=f8E5M2 $U=f32 | matmul bf16
func.func @main(%a: tensor<$Ax$T>, %b: tensor<$Bx$T>) -> tensor<$Cx$U> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [$KA] x [$KB] : (tensor<$Ax$T>, tensor<$Bx$T>) -> tensor<$Cx$U>
  return %0 : tensor<$Cx$U>
}

// -----

// case batch_inside_sliced_matrices
func.func @main(%a: tensor<20x3x41xf32>, %b: tensor<30x3x24xf32>) -> tensor<3x20x30xf32> {
  %0 = stablehlo.slice %a [0:20, 0:3, 17:41] : (tensor<20x3x41xf32>) -> tensor<20x3x24xf32>
  %1 = stablehlo.dot_general %0, %b, batching_dims = [1] x [1], contracting_dims = [2] x [2] : (tensor<20x3x24xf32>, tensor<30x3x24xf32>) -> tensor<3x20x30xf32>
  return %1 : tensor<3x20x30xf32>
}

// -----

// case convolution
func.func @main(%x: tensor<2x9x9x4xf32>, %w: tensor<3x3x4x8xf32>) -> tensor<2x9x9x8xf32> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {pad = [[1, 1], [1, 1]]}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x9x9x4xf32>, tensor<3x3x4x8xf32>) -> tensor<2x9x9x8xf32>
  return %0 : tensor<2x9x9x8xf32>
}

// -----

// case product_with_a_bias $M=50 $FROM=0 $END=40 $T=f32
// case misaligned_product_of_f16_with_a_bias $M=50 $FROM=1 $END=41 $T=f16
func.func @main(%a: tensor<$Mx48x$T>, %b: tensor<30x40x$T>, %bias: tensor<30xf32>) -> tensor<$Mx30xf32> {
  %0 = stablehlo.slice %a [0:$M, $FROM:$END] : (tensor<$Mx48x$T>) -> tensor<$Mx40x$T>
  %1 = stablehlo.dot_general %0, %b, contracting_dims = [1] x [1] : (tensor<$Mx40x$T>, tensor<30x40x$T>) -> tensor<$Mx30xf32>
  %2 = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<30xf32>) -> tensor<$Mx30xf32>
  %3 = stablehlo.add %2, %1 : tensor<$Mx30xf32>
  return %3 : tensor<$Mx30xf32>
}

// -----

// case narrow_sum_is_rounded_before_its_bias $M=50 $T=f16 | kernel [ | !u32*
func.func @main(%a: tensor<$Mx40x$T>, %b: tensor<40x40x$T>, %bias: tensor<40x$T>) -> tensor<$Mx40x$T> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<$Mx40x$T>, tensor<40x40x$T>) -> tensor<$Mx40x$T>
  %1 = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<40x$T>) -> tensor<$Mx40x$T>
  %2 = stablehlo.add %0, %1 : tensor<$Mx40x$T>
  %zero = stablehlo.constant dense<0.0> : tensor<$Mx40x$T>
  %3 = stablehlo.maximum %zero, %2 : tensor<$Mx40x$T>
  return %3 : tensor<$Mx40x$T>
}
