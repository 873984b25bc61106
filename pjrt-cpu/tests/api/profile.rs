//! The times of kernels.

use pjrt_core::{ExecuteOptions, Profile};

const POWER: &str = "func.func @main(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %end:2 = stablehlo.while(%i = %zero, %p = %x) : tensor<i32>, tensor<64x64xf32>
  cond {
    %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %q = stablehlo.dot_general %p, %x, contracting_dims = [1] x [0]
      : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
    stablehlo.return %next, %q : tensor<i32>, tensor<64x64xf32>
  }
  return %end#1 : tensor<64x64xf32>
}";

#[test]
fn a_product_in_a_loop_is_counted_once_per_trip() {
    let (client, profile) = (crate::client(), Profile::new());
    let (power, ones) = (client.compile_mlir(POWER).unwrap(), client.upload(&[1f32; 64 * 64], [64, 64]).unwrap());
    for _ in 0..2 {
        let outputs = power.execute(&[&[&ones]], &ExecuteOptions::default().with_profile(&profile)).unwrap();
        assert_eq!(outputs[0].buffers[0].to_vec::<f32>().wait().unwrap(), [64f32 * 64. * 64.; 64 * 64]);
    }
    let kernels = profile.kernels();
    let product = kernels.iter().find(|seen| seen.kernel.ops.contains("dot_general")).unwrap();
    assert_eq!((product.runs, product.kernel.cost.flops), (6, 2 * 64 * 64 * 64));
    assert!(!product.time.is_zero());
}
