// run 4xf32=-inf,0,-inf,0 4xf32=1e30,-1e30,inf,-inf
// gives 4xf32=0 0.5 0 0.5
// gives 4xf32=1 -1 1 -1
// gives 4xf32=1 -1 1 -1
// gives 4xf32=inf 0 inf 0
// gives 4xf32=1 0 1 0
!v = tensor<4xf32>
!f = tensor<f32>
func.func @main(%row: !v, %x: !v) -> (!v, !v, !v, !v, !v) {
  %lowest = stablehlo.constant dense<0xFF800000> : !f
  %zero = stablehlo.constant dense<0.0> : !f
  %top = stablehlo.reduce(%row init: %lowest) applies stablehlo.maximum across dimensions = [0] : (!v, !f) -> !f
  %tops = stablehlo.broadcast_in_dim %top, dims = [] : (!f) -> !v
  %shifted = stablehlo.subtract %row, %tops : !v
  %weights = stablehlo.exponential %shifted : !v
  %sum = stablehlo.reduce(%weights init: %zero) applies stablehlo.add across dimensions = [0] : (!v, !f) -> !f
  %sums = stablehlo.broadcast_in_dim %sum, dims = [] : (!f) -> !v
  %softmax = stablehlo.divide %weights, %sums : !v
  %tanh = stablehlo.tanh %x : !v
  %erf = chlo.erf %x : !v -> !v
  %exp = stablehlo.exponential %x : !v
  %logistic = stablehlo.logistic %x : !v
  return %softmax, %tanh, %erf, %exp, %logistic : !v, !v, !v, !v, !v
}
