// Update N goes to N % 6 - 1, so a third of them fall outside.
// run 90000xi32=1 --threads=2
// gives 4xi32=15000 15000 15000 15000
!v = tensor<90000xi32>
!i = tensor<i32>
func.func @main(%updates: !v) -> tensor<4xi32> {
  %six = stablehlo.constant dense<6> : !v
  %zeros = stablehlo.constant dense<0> : tensor<4xi32>
  %numbers = stablehlo.iota dim = 0 : !v
  %cycle = stablehlo.remainder %numbers, %six : !v
  %places = stablehlo.subtract %cycle, %updates : !v
  %counts = "stablehlo.scatter"(%zeros, %places, %updates) ({
  ^bb0(%a: !i, %b: !i):
    %sum = stablehlo.add %a, %b : !i
    stablehlo.return %sum : !i
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
        scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
      : (tensor<4xi32>, !v, !v) -> tensor<4xi32>
  return %counts : tensor<4xi32>
}
