// refused 8:8 unsupported custom call @lapack_ssyevd_ffi: compute this
// refused 17:3 unsupported custom call @xla_ffi_python_cpu_callback: it calls Python
// refused 18:8 unsupported recursion
// refused 11:8 unsupported type f8E4M3FN
// refused 13:8 unsupported operation other.thing
!m = tensor<2x2xf32>
func.func @main(%x: !m) -> !m {
  %0 = stablehlo.custom_call @lapack_ssyevd_ffi(%x) : (!m) -> !m
  %1 = call @inner(%0) : (!m) -> !m
  %2 = call @inner(%1) : (!m) -> !m
  %3 = stablehlo.convert %2 : (!m) -> tensor<2x2xf8E4M3FN>
  %4 = stablehlo.convert %3 : (tensor<2x2xf8E4M3FN>) -> !m
  %5 = "other.thing"(%4) : (!m) -> !m
  return %5 : !m
}
func.func private @inner(%x: !m) -> !m {
  stablehlo.custom_call @xla_ffi_python_cpu_callback(%x) {has_side_effect = true} : (!m) -> ()
  %0 = call @inner(%x) : (!m) -> !m
  return %0 : !m
}
