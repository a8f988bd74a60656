// refused 4:47 dot has no field lhs_contracting_dims
func.func @main(%a: tensor<3xf32>) -> tensor<3x3xf32> {
  %0 = "stablehlo.dot_general"(%a, %a)
      {dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dims = [0]>}
      : (tensor<3xf32>, tensor<3xf32>) -> tensor<3x3xf32>
  return %0 : tensor<3x3xf32>
}
