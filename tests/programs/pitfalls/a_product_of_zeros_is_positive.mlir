// A sum starts from +0, so it is never -0: not with no terms, and not if every term is -0.
// run 2x0xf32 0x40xf32
// gives 2x2xf32=[0 0][0 0]
// run 2x3xf32=-1 3x40xf32=0
// gives 2x2xf32=[0 0][0 0]
func.func @main(%a: tensor<2x?xf32>, %b: tensor<?x40xf32>) -> tensor<2x2xf32> {
  %sums = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
    : (tensor<2x?xf32>, tensor<?x40xf32>) -> tensor<2x40xf32>
  %kept = stablehlo.optimization_barrier %sums : tensor<2x40xf32>
  %corner = stablehlo.slice %kept [0:2, 0:2] : (tensor<2x40xf32>) -> tensor<2x2xf32>
  return %corner : tensor<2x2xf32>
}
