// The updates must not change values that are still needed, and their start is clamped.
// run 3xi32=1,2,3 i32=9
// gives 3xi32=1 2 3
// gives 3xi32=4 5 6
// gives 3xi32=2 4 6
// gives 3xi32=2 4 6
// gives 3xi32=2 4 0
// gives 3xi32=1 2 0
// gives 3xi32=4 5 0
!v = tensor<3xi32>
func.func @main(%x: !v, %at: tensor<i32>) -> (!v, !v, !v, !v, !v, !v, !v) {
  %constant = stablehlo.constant dense<[4, 5, 6]> : !v
  %zero = stablehlo.constant dense<0> : tensor<1xi32>
  %twice = stablehlo.add %x, %x : !v
  %0 = stablehlo.dynamic_update_slice %twice, %zero, %at : (!v, tensor<1xi32>, tensor<i32>) -> !v
  %1 = stablehlo.dynamic_update_slice %x, %zero, %at : (!v, tensor<1xi32>, tensor<i32>) -> !v
  %2 = stablehlo.dynamic_update_slice %constant, %zero, %at : (!v, tensor<1xi32>, tensor<i32>) -> !v
  return %x, %constant, %twice, %twice, %0, %1, %2 : !v, !v, !v, !v, !v, !v, !v
}
