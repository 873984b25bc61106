// case sort_within_a_tile $S=5x300
// case sort_of_many_short_rows $S=400x5
// case sort_of_two_tiles $S=1x2049 | middle
// case sort_across_tiles $S=2x9001 | middle
func.func @main(%keys: tensor<$Sxf32>) -> (tensor<$Sxf32>, tensor<$Sxi32>) {
  %positions = stablehlo.iota dim = 1 : tensor<$Sxi32>
  %0:2 = "stablehlo.sort"(%keys, %positions) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>):
    %before = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %before : tensor<i1>
  }) {dimension = 1 : i64, is_stable = true} : (tensor<$Sxf32>, tensor<$Sxi32>) -> (tensor<$Sxf32>, tensor<$Sxi32>)
  return %0#0, %0#1 : tensor<$Sxf32>, tensor<$Sxi32>
}

// -----

// case sort_by_a_comparator_across_tiles | by comparator | u64 partner | !middle
func.func @main(%keys: tensor<4500xi32>) -> tensor<4500xi32> {
  %positions = stablehlo.iota dim = 0 : tensor<4500xi32>
  %0:2 = "stablehlo.sort"(%keys, %positions) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %i: tensor<i32>, %j: tensor<i32>):
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %difference = stablehlo.subtract %a, %b : tensor<i32>
    %before = stablehlo.compare LT, %difference, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %before : tensor<i1>
  }) {dimension = 0 : i64, is_stable = true} : (tensor<4500xi32>, tensor<4500xi32>) -> (tensor<4500xi32>, tensor<4500xi32>)
  return %0#1 : tensor<4500xi32>
}

// -----

// The products wrap, so the largest are spread over the row, and some of them tie.
// case top_one_of_short_rows $R=70 $N=21 $K=1 | in_head
// case top_k_within_a_tile $R=3 $N=700 $K=5 | in_head
// case top_k_across_tiles $R=2 $N=4107 $K=40 | in_head | !middle
// case top_k_in_three_rounds $R=1 $N=9000 $K=500 | in_head | !middle
// case top_k_of_most_of_a_row $R=1 $N=4200 $K=3000 | middle | !in_head
func.func @main(%x: tensor<$Rx$Nxi32>) -> (tensor<$Rx$Kxi32>, tensor<$Rx$Kxi32>) {
  %positions = stablehlo.iota dim = 1 : tensor<$Rx$Nxi32>
  %factor = stablehlo.constant dense<1640497152> : tensor<$Rx$Nxi32>
  %0 = stablehlo.multiply %positions, %factor : tensor<$Rx$Nxi32>
  %1 = stablehlo.multiply %0, %x : tensor<$Rx$Nxi32>
  %2:2 = chlo.top_k(%1, k = $K) : tensor<$Rx$Nxi32> -> (tensor<$Rx$Kxi32>, tensor<$Rx$Kxi32>)
  return %2#0, %2#1 : tensor<$Rx$Kxi32>, tensor<$Rx$Kxi32>
}

// -----

// case running_sum_within_a_tile $T=i32 $R=3 $N=301 $C=1 $BEFORE=300 | totals | !kernel_2
// case running_sum_across_tiles $T=i32 $R=1 $N=1800 $C=1 $BEFORE=1799 | totals | blockIdx.x - 1
// case running_sum_in_three_levels $T=i32 $R=1 $N=1100 $C=2 $BEFORE=1099 | chunks | !totals
// case running_sum_of_bytes $T=i8 $R=1 $N=1800 $C=1 $BEFORE=1799 | totals
func.func @main(%x: tensor<$Rx$Nx$Cx$T>) -> tensor<$Rx$Nx$Cx$T> {
  %zero = stablehlo.constant dense<0> : tensor<$T>
  %0 = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<$T>, %b: tensor<$T>):
    %sum = stablehlo.add %a, %b : tensor<$T>
    stablehlo.return %sum : tensor<$T>
  }) {window_dimensions = array<i64: 1, $N, 1>, padding = dense<[[0, 0], [$BEFORE, 0], [0, 0]]> : tensor<3x2xi64>} : (tensor<$Rx$Nx$Cx$T>, tensor<$T>) -> tensor<$Rx$Nx$Cx$T>
  return %0 : tensor<$Rx$Nx$Cx$T>
}

// -----

// Associative but not commutative: composing the maps `x * a + b`, whose factors are odd and so never lose a bit.
// case reduction_by_a_function $S=2x1100x3 $OUT=2x3 | chunks | !totals
// case reduction_by_a_function_in_tiles $S=2x3700x1 $OUT=2x1 | totals
func.func @main(%x: tensor<$Sxi32>, %y: tensor<$Sxi32>) -> tensor<$OUTxi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %ones = stablehlo.constant dense<1> : tensor<$Sxi32>
  %odd = stablehlo.or %x, %ones : tensor<$Sxi32>
  %0:2 = "stablehlo.reduce"(%odd, %y, %one, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %c: tensor<i32>, %d: tensor<i32>):
    %factor = stablehlo.multiply %a, %c : tensor<i32>
    %scaled = stablehlo.multiply %b, %c : tensor<i32>
    %term = stablehlo.add %scaled, %d : tensor<i32>
    stablehlo.return %factor, %term : tensor<i32>, tensor<i32>
  }) {dimensions = array<i64: 1>} : (tensor<$Sxi32>, tensor<$Sxi32>, tensor<i32>, tensor<i32>) -> (tensor<$OUTxi32>, tensor<$OUTxi32>)
  return %0#1 : tensor<$OUTxi32>
}

// -----

// Some rows are out of range. A difference and an assignment depend on their order.
// case scatter_of_few_windows $R=4 $N=20 $T=i32 $OP=subtract $KEPT=%combined | !must_swap | !atomic
// case scatter_of_sorted_windows $R=4 $N=2500 $T=i32 $OP=subtract $KEPT=%combined | must_swap | !atomic
// case scatter_of_the_last_claims $R=4 $N=300 $T=f16 $OP=add $KEPT=%update | claim | !must_swap
// case scatter_into_too_many_rows_to_claim $R=2700 $N=40 $T=i8 $OP=add $KEPT=%update | !claim | must_swap
// case scatter_of_sums $R=4 $N=300 $T=f32 $OP=add $KEPT=%combined | atomicAdd | !must_swap
// case scatter_of_f64_sums $R=4 $N=300 $T=f64 $OP=add $KEPT=%combined | atomicAdd
// case scatter_of_bf16_sums $R=4 $N=300 $T=bf16 $OP=add $KEPT=%combined | atomic_add_bf16 | !must_swap
// case scatter_of_f16_sums $R=4 $N=300 $T=f16 $OP=add $KEPT=%combined | atomic_add_f16 | !must_swap
// case scatter_of_f16_sums_in_order $R=4 $N=300 $T=f16 $OP=add $KEPT=%combined cuda_deterministic=1 | !atomic | must_swap
// case scatter_of_i64_sums $R=4 $N=300 $T=i64 $OP=add $KEPT=%combined | atomicAdd
// case scatter_of_signed_minima $R=4 $N=40 $T=i64 $OP=minimum $KEPT=%combined | atomicMin
// case scatter_of_unsigned_maxima $R=4 $N=40 $T=ui32 $OP=maximum $KEPT=%combined | atomicMax
// case scatter_of_parities $R=4 $N=300 $T=i32 $OP=xor $KEPT=%combined | atomicXor
// case scatter_of_float_maxima $R=4 $N=40 $T=f32 $OP=maximum $KEPT=%combined | atomicCAS
// case scatter_of_narrow_sums $R=4 $N=300 $T=i16 $OP=add $KEPT=%combined | must_swap | !atomic
func.func @main(%target: tensor<$Rx6x$T>, %rows: tensor<$Nx1xi32>, %updates: tensor<$Nx6x$T>) -> tensor<$Rx6x$T> {
  %0 = "stablehlo.scatter"(%target, %rows, %updates) ({
  ^bb0(%old: tensor<$T>, %update: tensor<$T>):
    %combined = stablehlo.$OP %update, %old : tensor<$T>
    stablehlo.return $KEPT : tensor<$T>
  }) {
    scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
  } : (tensor<$Rx6x$T>, tensor<$Nx1xi32>, tensor<$Nx6x$T>) -> tensor<$Rx6x$T>
  return %0 : tensor<$Rx6x$T>
}
