// Each replica gets the sum of all replicas' inputs.
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %total = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
  }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<2xf32>) -> tensor<2xf32>
  return %total : tensor<2xf32>
}
