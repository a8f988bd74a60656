// run 2x1x2xi8=100,100,1,-2 2x2x1xi8=100,27,3,4 2xcomplex<f32>=1,2,3,4 1x4x2xf32=1,10,2,20,3,30,4,40 2x1x2xf32=1,2,3,4
// gives 2x1x1xi32=[[12700]][[-5]]
// gives complex<f32>=(-10,28)
// gives 1x2x2xf32=[[10 140][14 200]]
// gives 1x3x2xf32=[[5 80][9 140][13 200]]
// gives 1x3x2xf32=[[1 20][6 80][2 40]]
!input = tensor<1x4x2xf32>
!kernel = tensor<2x1x2xf32>
!c = tensor<2xcomplex<f32>>
func.func @main(%a: tensor<2x1x2xi8>, %b: tensor<2x2x1xi8>, %z: !c, %x: !input, %k: !kernel)
    -> (tensor<2x1x1xi32>, tensor<complex<f32>>, tensor<1x2x2xf32>, tensor<1x3x2xf32>, tensor<1x3x2xf32>) {
  %batched = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1],
      precision = [DEFAULT, HIGHEST] : (tensor<2x1x2xi8>, tensor<2x2x1xi8>) -> tensor<2x1x1xi32>
  %complex = stablehlo.dot %z, %z : (!c, !c) -> tensor<complex<f32>>
  %dilated = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
      window = {rhs_dilate = [2]} {batch_group_count = 1 : i64, feature_group_count = 2 : i64}
      : (!input, !kernel) -> tensor<1x2x2xf32>
  %reversed = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
      window = {reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 2 : i64}
      : (!input, !kernel) -> tensor<1x3x2xf32>
  %spread = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
      window = {stride = [1], pad = [[0, -3]], lhs_dilate = [2]}
      {batch_group_count = 1 : i64, feature_group_count = 2 : i64} : (!input, !kernel) -> tensor<1x3x2xf32>
  return %batched, %complex, %dilated, %reversed, %spread
      : tensor<2x1x1xi32>, tensor<complex<f32>>, tensor<1x2x2xf32>, tensor<1x3x2xf32>, tensor<1x3x2xf32>
}
