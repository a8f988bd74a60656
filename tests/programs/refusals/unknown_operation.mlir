// refused 3:8 unknown operation stablehlo.frobnicate
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.frobnicate %x : tensor<f32>
  return %0 : tensor<f32>
}
