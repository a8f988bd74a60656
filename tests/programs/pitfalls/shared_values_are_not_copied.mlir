// Each level uses the one below twice, and there are 64 levels.
// run 2xf32=1,-2
// gives 2xf32=1.8446744e+19 -3.689349e+19
!v = tensor<2xf32>
func.func @main(%x: !v) -> !v {
  %0 = call @sixteen_levels(%x) : (!v) -> !v
  %1 = call @sixteen_levels(%0) : (!v) -> !v
  %2 = call @sixteen_levels(%1) : (!v) -> !v
  %3 = call @sixteen_levels(%2) : (!v) -> !v
  return %3 : !v
}
func.func private @sixteen_levels(%x: !v) -> !v {
  %0 = call @four_levels(%x) : (!v) -> !v
  %1 = call @four_levels(%0) : (!v) -> !v
  %2 = call @four_levels(%1) : (!v) -> !v
  %3 = call @four_levels(%2) : (!v) -> !v
  return %3 : !v
}
func.func private @four_levels(%x: !v) -> !v {
  %0 = stablehlo.add %x, %x : !v
  %1 = stablehlo.add %0, %0 : !v
  %2 = stablehlo.add %1, %1 : !v
  %3 = stablehlo.add %2, %2 : !v
  return %3 : !v
}
