// JAX's argmax, along rows that are long enough to be found in two passes. The rows have equal
// maxima, two NaNs, and nothing but minus infinity.
// run 3x4xf32=[1,7,7,2][9,nan,3,nan][-inf,-inf,-inf,-inf]
// gives 3xf32=7 nan -inf
// gives 3xi32=10 10 0
!f = tensor<f32>
!i = tensor<i32>
!b = tensor<i1>
func.func @main(%few: tensor<3x4xf32>) -> (tensor<3xf32>, tensor<3xi32>) {
  %tens = stablehlo.broadcast_in_dim %few, dims = [0, 1] : (tensor<3x4xf32>) -> tensor<3x4x10xf32>
  %x = stablehlo.reshape %tens : (tensor<3x4x10xf32>) -> tensor<3x40xf32>
  %places = stablehlo.iota dim = 1 : tensor<3x40xi32>
  %lowest = stablehlo.constant dense<0xFF800000> : !f
  %zero = stablehlo.constant dense<0> : !i
  %r:2 = stablehlo.reduce(%x init: %lowest), (%places init: %zero) across dimensions = [1]
      : (tensor<3x40xf32>, tensor<3x40xi32>, !f, !i) -> (tensor<3xf32>, tensor<3xi32>)
  reducer(%kept: !f, %met: !f) (%kept_at: !i, %met_at: !i) {
    %better = stablehlo.compare GT, %kept, %met, FLOAT : (!f, !f) -> !b
    %nan = stablehlo.compare NE, %kept, %kept, FLOAT : (!f, !f) -> !b
    %stays = stablehlo.or %better, %nan : !b
    %same = stablehlo.compare EQ, %kept, %met, FLOAT : (!f, !f) -> !b
    %before = stablehlo.compare LT, %kept_at, %met_at, SIGNED : (!i, !i) -> !b
    %earlier = stablehlo.and %same, %before : !b
    %either = stablehlo.or %stays, %earlier : !b
    %value = stablehlo.select %stays, %kept, %met : !b, !f
    %place = stablehlo.select %either, %kept_at, %met_at : !b, !i
    stablehlo.return %value, %place : !f, !i
  }
  return %r#0, %r#1 : tensor<3xf32>, tensor<3xi32>
}
