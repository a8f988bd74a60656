// run 1x3x1xf32=0,1,2 3x1x1xf32=1
// gives 1x7x1xf32=[[-5][10][-5][11][-5][12][-5]]
// gives 1x3x1xf32=[[21][33][23]]
!v = tensor<1x3x1xf32>
func.func @main(%x: !v, %kernel: tensor<3x1x1xf32>) -> (tensor<1x7x1xf32>, !v) {
  %ten = stablehlo.constant dense<10.0> : !v
  %border = stablehlo.constant dense<-5.0> : tensor<f32>
  %raised = stablehlo.add %x, %ten : !v
  %padded = stablehlo.pad %raised, %border, low = [0, 1, 0], high = [0, 1, 0], interior = [0, 1, 0]
      : (!v, tensor<f32>) -> tensor<1x7x1xf32>
  %sums = stablehlo.convolution(%raised, %kernel) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
      window = {pad = [[1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (!v, tensor<3x1x1xf32>) -> !v
  return %padded, %sums : tensor<1x7x1xf32>, !v
}
