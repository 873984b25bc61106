// Each row less its maximum, squared, less the row's sum of that; and the sum itself.
// case rows_kept_in_registers $T=f32 $R=24 $N=768 | [trip | Vector<u32, 4> | parts
// case rows_of_odd_length $T=f32 $R=19 $N=1001 | [trip | !Vector<u
// case rows_too_long_for_registers $T=f32 $R=3 $N=9000 | ![trip | Vector<u32, 4>
// case rows_cut_into_pieces $T=i32 $R=2 $N=17001 | piece != 0 | kernel_2
// case row_with_a_tail $T=i32 $R=1 $N=17003 | Vector<u32, 4> | j < 3
// case rows_that_share_a_warp $T=i32 $R=301 $N=21 | __shfl | !parts
// case rows_of_one_thread $T=i64 $R=1000 $N=3 | !__shfl
// case rows_of_f64 $T=f64 $R=130 $N=130 | Vector<u64, 2>
func.func @main(%x: tensor<$Rx$Nx$T>, %start: tensor<$T>) -> (tensor<$Rx$Nx$T>, tensor<$Rx$T>) {
  %0 = stablehlo.reduce(%x init: %start) applies stablehlo.maximum across dimensions = [1] : (tensor<$Rx$Nx$T>, tensor<$T>) -> tensor<$Rx$T>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<$Rx$T>) -> tensor<$Rx$Nx$T>
  %2 = stablehlo.subtract %x, %1 : tensor<$Rx$Nx$T>
  %3 = stablehlo.multiply %2, %2 : tensor<$Rx$Nx$T>
  %zero = stablehlo.subtract %start, %start : tensor<$T>
  %4 = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<$Rx$Nx$T>, tensor<$T>) -> tensor<$Rx$T>
  %5 = stablehlo.broadcast_in_dim %4, dims = [0] : (tensor<$Rx$T>) -> tensor<$Rx$Nx$T>
  %6 = stablehlo.subtract %3, %5 : tensor<$Rx$Nx$T>
  return %6, %4 : tensor<$Rx$Nx$T>, tensor<$Rx$T>
}

// -----

// case columns $IN=300x70 $DIMS=0 $OUT=70x | parts
// case few_long_columns $IN=3000x3 $DIMS=0 $OUT=3x | __shfl
// case middle_axis $IN=5x200x33 $DIMS=1 $OUT=5x33x
// case outer_and_inner_axes $IN=30x5x128 $DIMS=0,2 $OUT=5x | Vector<u32, 4>
// case columns_cut_into_pieces $IN=601x40 $DIMS=0 $OUT=40x | piece
// case whole_array_with_a_tail $IN=70001 $DIMS=0 $OUT= | piece | Vector<u32, 4> | j < 1
// case whole_array_of_vectors $IN=66000 $DIMS=0 $OUT= | piece | Vector<u32, 4>
func.func @main(%x: tensor<$INxf32>) -> tensor<$OUTf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [$DIMS] : (tensor<$INxf32>, tensor<f32>) -> tensor<$OUTf32>
  return %0 : tensor<$OUTf32>
}

// -----

// The sum of the products of each column and a factor, times that factor; and the column's maximum.
// case vectors_of_columns $T=f32 $B=1 $R=530 $C=500 | totals | Vector<u32, 4> | !kernel_1
// case vectors_of_columns_in_pieces $T=i32 $B=1 $R=6001 $C=44 | totals | Vector<u32, 4> | kernel_1
// case vectors_of_short_columns $T=i16 $B=3 $R=9 $C=10008 | totals | Vector<u16, 8>
// case vectors_of_wide_columns $T=f64 $B=5 $R=301 $C=178 | totals | Vector<u64, 2>
// case no_vectors_of_columns_that_are_not_aligned $T=f32 $B=1 $R=530 $C=501 | !totals
func.func @main(%x: tensor<$Bx$Rx$Cx$T>, %factor: tensor<$Bx$Cx$T>, %start: tensor<$T>) -> (tensor<$Bx$Cx$T>, tensor<$Bx$Cx$T>) {
  %0 = stablehlo.broadcast_in_dim %factor, dims = [0, 2] : (tensor<$Bx$Cx$T>) -> tensor<$Bx$Rx$Cx$T>
  %1 = stablehlo.multiply %x, %0 : tensor<$Bx$Rx$Cx$T>
  %2 = stablehlo.reduce(%1 init: %start) applies stablehlo.add across dimensions = [1] : (tensor<$Bx$Rx$Cx$T>, tensor<$T>) -> tensor<$Bx$Cx$T>
  %3 = stablehlo.multiply %2, %factor : tensor<$Bx$Cx$T>
  %4 = stablehlo.reduce(%x init: %start) applies stablehlo.maximum across dimensions = [1] : (tensor<$Bx$Rx$Cx$T>, tensor<$T>) -> tensor<$Bx$Cx$T>
  %5 = stablehlo.subtract %3, %4 : tensor<$Bx$Cx$T>
  return %5, %4 : tensor<$Bx$Cx$T>, tensor<$Bx$Cx$T>
}

// -----

// case parity_of_predicates | __shfl
func.func @main(%x: tensor<40x600xi1>) -> tensor<40xi1> {
  %false = stablehlo.constant dense<false> : tensor<i1>
  %0 = stablehlo.reduce(%x init: %false) applies stablehlo.xor across dimensions = [1] : (tensor<40x600xi1>, tensor<i1>) -> tensor<40xi1>
  return %0 : tensor<40xi1>
}
