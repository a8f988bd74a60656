// As jax.export writes a function of the shape (2*n,), for several platforms.
// run 6xi32=1,2,3,4,5,6
// gives 3x2xi32=[1 3][3 5][5 7]
// gives 3xi32=4 5 6
// gives 7xi32=2 1 2 3 4 5 6
// run 5xi32=1
// fails the size 5 leaves a remainder of 1
!i = tensor<i32>
!s = tensor<1xi32>
!v = tensor<?xi32>
!m = tensor<?x2xi32>
func.func public @main(%platform: !i {jax.global_constant = "_platform_index"}, %x: !v) -> (!m, !v, !v) {
  %zero = stablehlo.constant dense<0> : !i
  %two = stablehlo.constant dense<2> : !i
  %none = stablehlo.constant dense<0> : !s
  %one = stablehlo.constant dense<1> : !s
  %pair = stablehlo.constant dense<2> : !s
  %size = stablehlo.get_dimension_size %x, dim = 0 : (!v) -> !i
  %rest = stablehlo.remainder %size, %two : !i
  %even = stablehlo.compare EQ, %rest, %zero, SIGNED : (!i, !i) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%even, %size, %rest)
      {error_message = "the size {0} leaves a remainder of {1}", has_side_effect = true} : (tensor<i1>, !i, !i) -> ()
  %n = stablehlo.divide %size, %two : !i
  %half = stablehlo.reshape %n : (!i) -> !s
  %whole = stablehlo.reshape %size : (!i) -> !s
  %shape = stablehlo.concatenate %half, %pair, dim = 0 : (!s, !s) -> tensor<2xi32>
  %rows = stablehlo.dynamic_reshape %x, %shape : (!v, tensor<2xi32>) -> !m
  %columns = stablehlo.dynamic_iota %shape, dim = 1 : (tensor<2xi32>) -> !m
  %0 = stablehlo.add %rows, %columns : !m
  %1 = stablehlo.real_dynamic_slice %x, %half, %whole, %one : (!v, !s, !s, !s) -> !v
  %2 = "stablehlo.case"(%platform) ({
    %padded = stablehlo.dynamic_pad %x, %two, %one, %none, %none : (!v, !i, !s, !s, !s) -> !v
    stablehlo.return %padded : !v
  }, {
    %other = stablehlo.custom_call @for_another_platform(%x) : (!v) -> !v
    stablehlo.return %other : !v
  }) : (!i) -> !v
  return %0, %1, %2 : !m, !v, !v
}
