// case vectors_of_f32 $T=f32 $N=20000 | Vector<u32, 4>
// case vectors_of_bf16 $T=bf16 $N=20000 | Vector<u16, 8>
// case vectors_of_f16_with_a_tail $T=f16 $N=20007 | Vector<u16, 8> | j < 7
// case vectors_of_i8 $T=i8 $N=20000 | Vector<u8, 16>
// case vectors_of_i64 $T=i64 $N=20000 | Vector<u64, 2>
// case vectors_of_f32_with_a_tail $T=f32 $N=20001 | Vector<u32, 4> | j < 1
func.func @main(%a: tensor<$Nx$T> {tf.aliasing_output = 0 : i32}, %b: tensor<$Nx$T>) -> (tensor<$Nx$T>, tensor<$Nxi1>) {
  %0 = stablehlo.multiply %a, %b : tensor<$Nx$T>
  %1 = stablehlo.reverse %b, dims = [0] : tensor<$Nx$T>
  %2 = stablehlo.subtract %0, %1 : tensor<$Nx$T>
  %3 = stablehlo.compare LT, %2, %b : (tensor<$Nx$T>, tensor<$Nx$T>) -> tensor<$Nxi1>
  return %2, %3 : tensor<$Nx$T>, tensor<$Nxi1>
}

// -----

// case vectors_beside_misaligned_and_broadcast_loads | Vector<u32, 4>
func.func @main(%a: tensor<130x132xf32>, %row: tensor<128xf32>, %column: tensor<128xf32>) -> tensor<128x128xf32> {
  %0 = stablehlo.slice %a [1:129, 4:132] : (tensor<130x132xf32>) -> tensor<128x128xf32>
  %1 = stablehlo.slice %a [2:130, 1:129] : (tensor<130x132xf32>) -> tensor<128x128xf32>
  %2 = stablehlo.broadcast_in_dim %row, dims = [1] : (tensor<128xf32>) -> tensor<128x128xf32>
  %3 = stablehlo.broadcast_in_dim %column, dims = [0] : (tensor<128xf32>) -> tensor<128x128xf32>
  %4 = stablehlo.iota dim = 1 : tensor<128x128xf32>
  %5 = stablehlo.multiply %0, %2 : tensor<128x128xf32>
  %6 = stablehlo.multiply %1, %3 : tensor<128x128xf32>
  %7 = stablehlo.add %5, %6 : tensor<128x128xf32>
  %8 = stablehlo.add %7, %4 : tensor<128x128xf32>
  return %8 : tensor<128x128xf32>
}

// -----

// case vectors_with_a_tail_in_each_row $N=300 | Vector<u32, 4> | j < 3
// case no_vectors_for_rows_that_are_not_aligned $N=299 | !Vector<u
func.func @main(%a: tensor<60x$Nxf32>, %row: tensor<299xf32>, %b: tensor<60x$Nxf32>) -> tensor<60x$Nxf32> {
  %0 = stablehlo.slice %a [0:60, 0:299] : (tensor<60x$Nxf32>) -> tensor<60x299xf32>
  %1 = stablehlo.broadcast_in_dim %row, dims = [1] : (tensor<299xf32>) -> tensor<60x299xf32>
  %2 = stablehlo.multiply %0, %1 : tensor<60x299xf32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %3 = stablehlo.dynamic_update_slice %b, %2, %zero, %zero : (tensor<60x$Nxf32>, tensor<60x299xf32>, tensor<i32>, tensor<i32>) -> tensor<60x$Nxf32>
  return %3 : tensor<60x$Nxf32>
}

// -----

// case vectors_of_gathered_rows | const Vector<u32, 4> in
func.func @main(%table: tensor<7x64xf32>, %rows: tensor<300x1xui32>) -> tensor<300x64xf32> {
  %0 = "stablehlo.gather"(%table, %rows) {
    dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
    slice_sizes = array<i64: 1, 64>
  } : (tensor<7x64xf32>, tensor<300x1xui32>) -> tensor<300x64xf32>
  return %0 : tensor<300x64xf32>
}

// -----

// case transpose_with_ragged_tiles $T=f32 $A=67 $B=100 | [lane][line]
// case transpose_of_bytes $T=i8 $A=128 $B=64 | [lane][line]
// case transpose_of_f64 $T=f64 $A=17 $B=400 | [lane][line]
func.func @main(%a: tensor<$Ax3x$Bx$T>, %b: tensor<$Bx3x$Ax$T>) -> tensor<$Bx3x$Ax$T> {
  %0 = stablehlo.transpose %a, dims = [2, 1, 0] : (tensor<$Ax3x$Bx$T>) -> tensor<$Bx3x$Ax$T>
  %1 = stablehlo.subtract %0, %b : tensor<$Bx3x$Ax$T>
  return %1 : tensor<$Bx3x$Ax$T>
}

// -----

// case copy_of_words $N=20000
// case copy_of_bytes $N=20001
// case copy_of_one_byte $N=1
func.func @main(%a: tensor<$Nxi8>) -> (tensor<$Nxi8>, tensor<$Nxi8>) {
  return %a, %a : tensor<$Nxi8>, tensor<$Nxi8>
}
