// run 0xf32 0xf32
// gives 0xf32=
// gives f32=0
// run 1xf32=2 1xf32=3
// gives 1xf32=6
// gives f32=6
// run 7xf32=1,2,3,4,5,6,7 7xf32=2
// gives 7xf32=14 12 10 8 6 4 2
// gives f32=56
// run 17xf32=1 19xf32=1
// fails 17
// fails 19
!v = tensor<?xf32>
func.func @main(%a: !v, %b: !v) -> (!v, tensor<f32>) {
  %product = stablehlo.multiply %a, %b : !v
  %reversed = stablehlo.reverse %product, dims = [0] : !v
  %sum = stablehlo.dot_general %a, %b, contracting_dims = [0] x [0] : (!v, !v) -> tensor<f32>
  return %reversed, %sum : !v, tensor<f32>
}
