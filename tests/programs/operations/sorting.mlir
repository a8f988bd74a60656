// Equal elements keep their order.
// run 11xi32=3,1,4,1,5,9,2,6,5,3,5
// gives 11xi32=1 1 2 3 3 4 5 5 5 6 9
// gives 11xi32=1 3 6 0 9 2 4 8 10 7 5
// gives 4xi32=9 6 5 5
// gives 4xi32=5 7 4 8
// gives 10xi32=5 7 4 8 10 2 0 9 6 1
!v = tensor<11xi32>
!i = tensor<i32>
func.func @main(%x: !v) -> (!v, !v, tensor<4xi32>, tensor<4xi32>, tensor<10xi32>) {
  %places = stablehlo.iota dim = 0 : !v
  %sorted:2 = "stablehlo.sort"(%x, %places) ({
  ^bb0(%a: !i, %b: !i, %at: !i, %bt: !i):
    %less = stablehlo.compare LT, %a, %b : (!i, !i) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = -1 : i64, is_stable = true} : (!v, !v) -> (!v, !v)
  %values, %few = chlo.top_k(%x, k = 4) : !v -> (tensor<4xi32>, tensor<4xi32>)
  %most:2 = chlo.top_k(%x, k = 10) : !v -> (tensor<10xi32>, tensor<10xi32>)
  return %sorted#0, %sorted#1, %values, %few, %most#1 : !v, !v, tensor<4xi32>, tensor<4xi32>, tensor<10xi32>
}
