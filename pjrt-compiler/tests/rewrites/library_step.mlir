// The CPU has an FFT, and CUDA expands it into a matmul.
// applies: cpu
// rounding: 8
func.func @main(%arg0: tensor<3x12xcomplex<f32>>) -> (tensor<3x12xcomplex<f32>>) {
  %0 = call @fft(%arg0) : (tensor<3x12xcomplex<f32>>) -> tensor<3x12xcomplex<f32>>
  return %0 : tensor<3x12xcomplex<f32>>
}
func.func private @fft(%arg0: tensor<3x12xcomplex<f32>>) -> tensor<3x12xcomplex<f32>> {
  %0 = stablehlo.fft %arg0, type = FFT, length = [12] : (tensor<3x12xcomplex<f32>>) -> tensor<3x12xcomplex<f32>>
  return %0 : tensor<3x12xcomplex<f32>>
}

// -----

// A real transform is one step too.
// applies: cpu
// rounding: 8
func.func @main(%arg0: tensor<3x12xf32>) -> (tensor<3x7xcomplex<f32>>) {
  %0 = call @fft(%arg0) : (tensor<3x12xf32>) -> tensor<3x7xcomplex<f32>>
  return %0 : tensor<3x7xcomplex<f32>>
}
func.func private @fft(%arg0: tensor<3x12xf32>) -> tensor<3x7xcomplex<f32>> {
  %0 = stablehlo.fft %arg0, type = RFFT, length = [12] : (tensor<3x12xf32>) -> tensor<3x7xcomplex<f32>>
  return %0 : tensor<3x7xcomplex<f32>>
}

// -----

// The CPU declines a factor of 11.
// applies: none
// rounding: 8
func.func @main(%arg0: tensor<3x11xcomplex<f32>>) -> (tensor<3x11xcomplex<f32>>) {
  %0 = call @fft(%arg0) : (tensor<3x11xcomplex<f32>>) -> tensor<3x11xcomplex<f32>>
  return %0 : tensor<3x11xcomplex<f32>>
}
func.func private @fft(%arg0: tensor<3x11xcomplex<f32>>) -> tensor<3x11xcomplex<f32>> {
  %0 = stablehlo.fft %arg0, type = FFT, length = [11] : (tensor<3x11xcomplex<f32>>) -> tensor<3x11xcomplex<f32>>
  return %0 : tensor<3x11xcomplex<f32>>
}
