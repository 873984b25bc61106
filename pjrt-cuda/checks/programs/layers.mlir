// Pieces of whole images, with a shorter last one; of rows; and of single pixels.
// case convolution_in_images $T=f32 cuda_patch_limit=24000 | repeat
// case convolution_in_rows $T=bf16 cuda_patch_limit=2600 | repeat
// case convolution_in_pixels $T=f64 cuda_patch_limit=1 | repeat
func.func @main(%x: tensor<5x9x9x4x$T>, %w: tensor<3x3x4x20x$T>) -> tensor<5x9x9x20x$T> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {pad = [[1, 1], [1, 1]]}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<5x9x9x4x$T>, tensor<3x3x4x20x$T>) -> tensor<5x9x9x20x$T>
  return %0 : tensor<5x9x9x20x$T>
}

// -----

// The sum is cut, since it is over all pixels.
// case gradient_of_weights_in_pieces $T=f32 cuda_patch_limit=9000 | repeat
// case gradient_of_bf16_weights_in_pieces $T=bf16 cuda_patch_limit=13000 | repeat
func.func @main(%x: tensor<5x9x9x4x$T>, %slope: tensor<5x9x9x8x$T>) -> tensor<3x3x4x8x$T> {
  %0 = stablehlo.convolution(%x, %slope) dim_numbers = [f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f], window = {pad = [[1, 1], [1, 1]]}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<5x9x9x4x$T>, tensor<5x9x9x8x$T>) -> tensor<3x3x4x8x$T>
  return %0 : tensor<3x3x4x8x$T>
}

// -----

// case grouped_and_dilated_convolution_in_pieces $T=f32 $U=f32 cuda_patch_limit=3000 | repeat
// case convolution_of_bytes_in_pieces $T=i8 $U=i32 cuda_patch_limit=3000 | repeat
func.func @main(%x: tensor<2x6x15x15x$T>, %w: tensor<10x3x3x3x$T>) -> tensor<2x10x7x25x$U> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1],
    window = {stride = [2, 1], lhs_dilate = [1, 2], rhs_dilate = [1, 2], reverse = [true, false]}
    {batch_group_count = 1 : i64, feature_group_count = 2 : i64} : (tensor<2x6x15x15x$T>, tensor<10x3x3x3x$T>) -> tensor<2x10x7x25x$U>
  return %0 : tensor<2x10x7x25x$U>
}

// -----

// The sequences and the heads of a cache do not merge into one batch. An odd length leaves the scores unaligned.
// case scores_from_a_cache $T=bf16 $Q=2 $S=344 | u64 a, u64 b, u64 c | !kernel [
// case scores_from_a_cache_of_odd_length $T=f32 $Q=1 $S=345 | !matmul f32 | Vector<u32, 4>
// case many_scores_from_a_cache_of_odd_length $T=f32 $Q=17 $S=345 | matmul f32 | !u64 a,
func.func @main(%q: tensor<2x3x$Qx32x$T>, %keys: tensor<2x$Sx3x32x$T>) -> tensor<2x3x$Qx$Sxf32> {
  %0 = stablehlo.dot_general %q, %keys, batching_dims = [0, 1] x [0, 2], contracting_dims = [3] x [3]
    : (tensor<2x3x$Qx32x$T>, tensor<2x$Sx3x32x$T>) -> tensor<2x3x$Qx$Sxf32>
  return %0 : tensor<2x3x$Qx$Sxf32>
}

// -----

// case values_from_a_cache | u64 a, u64 b, u64 c | !kernel [
func.func @main(%values: tensor<2x344x3x32xbf16>, %p: tensor<2x2x3x344xbf16>) -> tensor<2x3x32x2xbf16> {
  %0 = stablehlo.dot_general %values, %p, batching_dims = [0, 2] x [1, 2], contracting_dims = [1] x [3]
    : (tensor<2x344x3x32xbf16>, tensor<2x2x3x344xbf16>) -> tensor<2x3x32x2xbf16>
  return %0 : tensor<2x3x32x2xbf16>
}

// -----

// A scan over layers. With 257 by 259 elements the second layer is not aligned.
// case weights_of_a_scanned_layer $T=f32 $K=256 $N=260 | u64 a, u64 b, u64 c
// case misaligned_weights_of_a_scanned_layer $T=f32 $K=257 $N=259 | !matmul f32
// case bytes_of_a_scanned_layer $T=i8 $K=1024 $N=272 | !matmul f32 | Vector<u8, 16>
func.func @main(%x: tensor<4x$Kxf32>, %layers: tensor<3x$Kx$Nx$T>, %total: tensor<4x$Nxf32>) -> tensor<4x$Nxf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %end = stablehlo.constant dense<3> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %sum = %total) : tensor<i32>, tensor<4x$Nxf32>
  cond {
    %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %slice = stablehlo.dynamic_slice %layers, %i, %zero, %zero, sizes = [1, $K, $N]
      : (tensor<3x$Kx$Nx$T>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x$Kx$Nx$T>
    %layer = stablehlo.reshape %slice : (tensor<1x$Kx$Nx$T>) -> tensor<$Kx$Nx$T>
    %w = stablehlo.convert %layer : (tensor<$Kx$Nx$T>) -> tensor<$Kx$Nxf32>
    %y = stablehlo.dot %x, %w : (tensor<4x$Kxf32>, tensor<$Kx$Nxf32>) -> tensor<4x$Nxf32>
    %new = stablehlo.add %sum, %y : tensor<4x$Nxf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %new : tensor<i32>, tensor<4x$Nxf32>
  }
  return %0#1 : tensor<4x$Nxf32>
}

// -----

// Each group of rows has its scales. `$C` is the dimension of the weights that is summed.
// case weights_of_8_bits $T=i8 $M=3 $S=512 $G=1 $R=512 $C=0 | !matmul bf16 | totals | Vector<u8, 16>
// case transposed_weights_of_8_bits $T=i8 $M=2 $S=512 $G=1 $R=512 $C=1 | !matmul bf16 | __shfl | Vector<u8, 16>
// case weights_of_8_bit_floats $T=f8E4M3FN $M=2 $S=512 $G=1 $R=512 $C=0 | !matmul bf16 | Vector<u8, 16>
// case grouped_weights_of_4_bits $T=i4 $M=2 $S=768 $G=8 $R=96 $C=0 | !matmul bf16 | totals | Vector<u8, 16>
// case transposed_weights_of_4_bits $T=i4 $M=1 $S=512 $G=1 $R=512 $C=1 | !matmul bf16 | Vector<u8, 16>
func.func @main(%x: tensor<$Mx$Sxbf16>, %w: tensor<$Gx$Rx$Sx$T>, %scales: tensor<$Gx$Sxbf16>) -> tensor<$Mx$Sxbf16> {
  %0 = stablehlo.convert %w : (tensor<$Gx$Rx$Sx$T>) -> tensor<$Gx$Rx$Sxbf16>
  %1 = stablehlo.broadcast_in_dim %scales, dims = [0, 2] : (tensor<$Gx$Sxbf16>) -> tensor<$Gx$Rx$Sxbf16>
  %2 = stablehlo.multiply %0, %1 : tensor<$Gx$Rx$Sxbf16>
  %3 = stablehlo.reshape %2 : (tensor<$Gx$Rx$Sxbf16>) -> tensor<$Sx$Sxbf16>
  %4 = stablehlo.dot_general %x, %3, contracting_dims = [1] x [$C] : (tensor<$Mx$Sxbf16>, tensor<$Sx$Sxbf16>) -> tensor<$Mx$Sxbf16>
  return %4 : tensor<$Mx$Sxbf16>
}

// -----

// Two heads of queries share each head of the cache, which the program repeats.
// case scores_from_a_repeated_cache | !matmul f32
func.func @main(%q: tensor<2x6x32xf32>, %keys: tensor<2x344x3x32xf32>) -> tensor<2x6x344xf32> {
  %0 = stablehlo.broadcast_in_dim %keys, dims = [0, 1, 2, 4] : (tensor<2x344x3x32xf32>) -> tensor<2x344x3x2x32xf32>
  %1 = stablehlo.reshape %0 : (tensor<2x344x3x2x32xf32>) -> tensor<2x344x6x32xf32>
  %2 = stablehlo.dot_general %q, %1, batching_dims = [0, 1] x [0, 2], contracting_dims = [2] x [3]
    : (tensor<2x6x32xf32>, tensor<2x344x6x32xf32>) -> tensor<2x6x344xf32>
  return %2 : tensor<2x6x344xf32>
}
