// refused 3:27 no data for the resource __elided__
func.func @main() -> tensor<4096xf32> {
  %0 = stablehlo.constant dense_resource<__elided__> : tensor<4096xf32>
  return %0 : tensor<4096xf32>
}
