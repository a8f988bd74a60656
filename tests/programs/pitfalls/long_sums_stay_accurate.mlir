// The sum of 20 million values near 1, and the variance of values that are 1 from 10,000.
// run 20000000xf32=1.1 1000x2xf32=10000
// near f32=22000000.5
// near f32=1
!f = tensor<f32>
!m = tensor<1000x2xf32>
func.func @main(%x: tensor<20000000xf32>, %base: !m) -> (!f, !f) {
  %zero = stablehlo.constant dense<0.0> : !f
  %count = stablehlo.constant dense<2000.0> : !f
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<20000000xf32>, !f) -> !f
  %pair = stablehlo.constant dense<[-1.0, 1.0]> : tensor<2xf32>
  %offsets = stablehlo.broadcast_in_dim %pair, dims = [1] : (tensor<2xf32>) -> !m
  %values = stablehlo.add %base, %offsets : !m
  %total = stablehlo.reduce(%values init: %zero) applies stablehlo.add across dimensions = [0, 1] : (!m, !f) -> !f
  %mean = stablehlo.divide %total, %count : !f
  %means = stablehlo.broadcast_in_dim %mean, dims = [] : (!f) -> !m
  %centred = stablehlo.subtract %values, %means : !m
  %squares = chlo.square %centred : !m -> !m
  %spread = stablehlo.reduce(%squares init: %zero) applies stablehlo.add across dimensions = [0, 1] : (!m, !f) -> !f
  %variance = stablehlo.divide %spread, %count : !f
  return %sum, %variance : !f, !f
}
