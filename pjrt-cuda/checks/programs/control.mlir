// Each step reads what other threads wrote in the step before. `$END` is a constant, or depends on the data.
// case small_loop_in_one_kernel $N=300 $END=%constant | left-- | !kernel_1
// case small_while_in_one_kernel $N=300 $END=%computed | goes_on | !kernel_1
// case large_loop_from_the_host $N=17000 $END=%constant | !left--
// case large_while_from_the_host $N=17000 $END=%computed | !goes_on
func.func @main(%x: tensor<$Nxi32>, %extra: tensor<i32>) -> tensor<$Nxi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %constant = stablehlo.constant dense<7> : tensor<i32>
  %computed = stablehlo.add %constant, %extra : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<$Nxi32>
  cond {
    %more = stablehlo.compare LT, %i, $END : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %total = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<$Nxi32>, tensor<i32>) -> tensor<i32>
    %totals = stablehlo.broadcast_in_dim %total, dims = [] : (tensor<i32>) -> tensor<$Nxi32>
    %mirror = stablehlo.reverse %y, dims = [0] : tensor<$Nxi32>
    %mixed = stablehlo.xor %mirror, %totals : tensor<$Nxi32>
    %sum = stablehlo.add %mixed, %y : tensor<$Nxi32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %sum : tensor<i32>, tensor<$Nxi32>
  }
  return %0#1 : tensor<$Nxi32>
}

// -----

// The selector goes from -1 to 3, so it is out of range at both ends.
// case small_case_in_one_kernel $N=100 | switch | !kernel_1
// case large_case_from_the_host $N=17000 | !switch
func.func @main(%x: tensor<$Nxi32>) -> tensor<$Nxi32> {
  %first = stablehlo.constant dense<-1> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %end = stablehlo.constant dense<4> : tensor<i32>
  %0:2 = stablehlo.while(%i = %first, %y = %x) : tensor<i32>, tensor<$Nxi32>
  cond {
    %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %chosen = "stablehlo.case"(%i) ({
      %mirror = stablehlo.reverse %y, dims = [0] : tensor<$Nxi32>
      stablehlo.return %mirror : tensor<$Nxi32>
    }, {
      %square = stablehlo.multiply %y, %y : tensor<$Nxi32>
      stablehlo.return %square : tensor<$Nxi32>
    }, {
      %sum = stablehlo.add %y, %x : tensor<$Nxi32>
      stablehlo.return %sum : tensor<$Nxi32>
    }) : (tensor<i32>) -> tensor<$Nxi32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %chosen : tensor<i32>, tensor<$Nxi32>
  }
  return %0#1 : tensor<$Nxi32>
}
