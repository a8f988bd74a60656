// refused 3:34 more than hex digits
func.func @main() -> tensor<5xi8> {
  %0 = stablehlo.constant dense<"0x0123abEF9G"> : tensor<5xi8>
  return %0 : tensor<5xi8>
}
