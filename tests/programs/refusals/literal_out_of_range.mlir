// refused 3:37 not a value of type i8
func.func @main() -> tensor<2xi8> {
  %0 = stablehlo.constant dense<[1, 256]> : tensor<2xi8>
  return %0 : tensor<2xi8>
}
