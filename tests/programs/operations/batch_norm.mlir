// run 2x2xf32=1,10,3,30 2xf32=2,1 2xf32=0,5 2x2xf32=1,0,0,0
// near 2x2xf32=[-1 4.01467][1 5.98533]
// near 2xf32=2 20
// near 2xf32=1 100
// near 2x2xf32=[-1 4.01467][1 5.98533]
// near 2x2xf32=[0.375 0][-0.375 0]
// near 2xf32=-0.5 0
// near 2xf32=1 0
!m = tensor<2x2xf32>
!v = tensor<2xf32>
func.func @main(%x: !m, %scale: !v, %offset: !v, %gradient: !m) -> (!m, !v, !v, !m, !m, !v, !v) {
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset)
      {epsilon = 3.0 : f32, feature_index = 1 : i64} : (!m, !v, !v) -> (!m, !v, !v)
  %again = "stablehlo.batch_norm_inference"(%x, %scale, %offset, %mean, %variance)
      {epsilon = 3.0 : f32, feature_index = 1 : i64} : (!m, !v, !v, !v, !v) -> !m
  %by:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %gradient)
      {epsilon = 3.0 : f32, feature_index = 1 : i64} : (!m, !v, !v, !v, !m) -> (!m, !v, !v)
  return %y, %mean, %variance, %again, %by#0, %by#1, %by#2 : !m, !v, !v, !m, !m, !v, !v
}
