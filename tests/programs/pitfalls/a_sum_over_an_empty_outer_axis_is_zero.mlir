// A CPU takes such a sum in blocks of steps, each within one position of the dynamic axis.
// run 0x15xf32 15x0x96xf32 --guard-pages
// gives 2xf32=0 0
// run 2x15xf32=1 15x2x96xf32=2 --guard-pages
// gives 2xf32=60 60
func.func @main(%a: tensor<?x15xf32>, %b: tensor<15x?x96xf32>) -> tensor<2xf32> {
  %sums = stablehlo.dot_general %a, %b, contracting_dims = [1, 0] x [0, 1]
    : (tensor<?x15xf32>, tensor<15x?x96xf32>) -> tensor<96xf32>
  %kept = stablehlo.optimization_barrier %sums : tensor<96xf32>
  %rows = stablehlo.reshape %kept : (tensor<96xf32>) -> tensor<2x48xf32>
  %least = stablehlo.constant dense<-1.0> : tensor<f32>
  %most = stablehlo.reduce(%rows init: %least) applies stablehlo.maximum across dimensions = [1]
    : (tensor<2x48xf32>, tensor<f32>) -> tensor<2xf32>
  return %most : tensor<2xf32>
}
