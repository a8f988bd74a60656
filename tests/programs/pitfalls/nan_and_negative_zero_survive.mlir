// run 6xf32=0,-0,nan,-1,2,-0
// gives 6xf32=0 0 nan 0 2 0
// gives 6xf32=0 -0 nan -1 0 -0
// gives 6xf32=0 -0 nan -1 1 -0
// gives 6xf32=-1 -0 -0 0 2 nan
// gives 3xf32=0 nan 2
// gives i32=2
!v = tensor<6xf32>
!f = tensor<f32>
!i = tensor<i32>
func.func @main(%x: !v) -> (!v, !v, !v, !v, tensor<3xf32>, !i) {
  %zero = stablehlo.constant dense<0.0> : !v
  %low = stablehlo.constant dense<-1.0> : !f
  %high = stablehlo.constant dense<1.0> : !f
  %lowest = stablehlo.constant dense<0xFF800000> : !f
  %first = stablehlo.constant dense<0> : !i
  %relu = stablehlo.maximum %x, %zero : !v
  %minimum = stablehlo.minimum %x, %zero : !v
  %clamped = stablehlo.clamp %low, %x, %high : (!f, !v, !f) -> !v
  %sorted = "stablehlo.sort"(%x) ({
  ^bb0(%a: !f, %b: !f):
    %less = stablehlo.compare LT, %a, %b, TOTALORDER : (!f, !f) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = 0 : i64} : (!v) -> !v
  %pooled = "stablehlo.reduce_window"(%x, %lowest) ({
  ^bb0(%a: !f, %b: !f):
    %larger = stablehlo.maximum %a, %b : !f
    stablehlo.return %larger : !f
  }) {window_dimensions = array<i64: 2>, window_strides = array<i64: 2>} : (!v, !f) -> tensor<3xf32>
  %places = stablehlo.iota dim = 0 : tensor<6xi32>
  %best:2 = stablehlo.reduce(%x init: %lowest), (%places init: %first) across dimensions = [0]
      : (!v, tensor<6xi32>, !f, !i) -> (!f, !i)
    reducer(%a: !f, %b: !f) (%at: !i, %bt: !i) {
      %greater = stablehlo.compare GT, %a, %b : (!f, !f) -> tensor<i1>
      %is_nan = stablehlo.compare NE, %a, %a : (!f, !f) -> tensor<i1>
      %keep = stablehlo.or %greater, %is_nan : tensor<i1>
      %value = stablehlo.select %keep, %a, %b : tensor<i1>, !f
      %place = stablehlo.select %keep, %at, %bt : tensor<i1>, !i
      stablehlo.return %value, %place : !f, !i
    }
  return %relu, %minimum, %clamped, %sorted, %pooled, %best#1 : !v, !v, !v, !v, tensor<3xf32>, !i
}
