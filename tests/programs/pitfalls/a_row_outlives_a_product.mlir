// The largest of each row is found before the product that shares its kernel, and used after it.
// Row N of the input is all N, so it ends as 2N + 4.
// run 4x4xf32=1 240x4xf32=0
// gives 4x1xf32=[4][124][244][364]
// gives 4xf32=58320 58320 58320 58320
!rows = tensor<240x4xf32>
func.func @main(%weights: tensor<4x4xf32>, %zeros: !rows) -> (tensor<4x1xf32>, tensor<4xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %numbers = stablehlo.iota dim = 0 : !rows
  %x = stablehlo.add %numbers, %zeros : !rows
  %tops = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [1]
      : (!rows, tensor<f32>) -> tensor<240xf32>
  %top = stablehlo.broadcast_in_dim %tops, dims = [0] : (tensor<240xf32>) -> !rows
  %lowered = stablehlo.subtract %x, %top : !rows
  %powers = stablehlo.exponential %lowered : !rows
  %product = stablehlo.dot_general %powers, %weights, contracting_dims = [1] x [0]
      : (!rows, tensor<4x4xf32>) -> !rows
  %raised = stablehlo.add %product, %top : !rows
  %peaks = stablehlo.reduce(%raised init: %zero) applies stablehlo.maximum across dimensions = [1]
      : (!rows, tensor<f32>) -> tensor<240xf32>
  %peak = stablehlo.broadcast_in_dim %peaks, dims = [0] : (tensor<240xf32>) -> !rows
  %both = stablehlo.add %peak, %top : !rows
  %corner = stablehlo.slice %both [0:240:60, 0:1] : (!rows) -> tensor<4x1xf32>
  %sums = stablehlo.reduce(%both init: %zero) applies stablehlo.add across dimensions = [0]
      : (!rows, tensor<f32>) -> tensor<4xf32>
  return %corner, %sums : tensor<4x1xf32>, tensor<4xf32>
}
