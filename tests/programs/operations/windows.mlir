// Running sums of 0, 1, 2 ... from each end, at every 250th place; and the gradient of a pool whose
// windows overlap.
// run 5xf32=1,5,2,0,3 2xf32=10,20
// gives 5xi32=0 31375 125250 281625 500500
// gives 5xi32=500500 469375 375750 219625 1000
// gives 5xf32=0 10 0 0 20
// run 5xf32=1,2,7,7,3 2xf32=10,20
// gives 5xi32=0 31375 125250 281625 500500
// gives 5xi32=500500 469375 375750 219625 1000
// gives 5xf32=0 0 30 0 0
!v = tensor<1001xi32>
!i = tensor<i32>
!f = tensor<f32>
func.func @main(%x: tensor<5xf32>, %gradient: tensor<2xf32>) -> (tensor<5xi32>, tensor<5xi32>, tensor<5xf32>) {
  %count = stablehlo.iota dim = 0 : !v
  %zero = stablehlo.constant dense<0> : !i
  %forward = "stablehlo.reduce_window"(%count, %zero) ({
  ^bb0(%a: !i, %b: !i):
    %sum = stablehlo.add %a, %b : !i
    stablehlo.return %sum : !i
  }) {window_dimensions = array<i64: 1001>, padding = dense<[[1000, 0]]> : tensor<1x2xi64>} : (!v, !i) -> !v
  %backward = "stablehlo.reduce_window"(%count, %zero) ({
  ^bb0(%a: !i, %b: !i):
    %sum = stablehlo.add %a, %b : !i
    stablehlo.return %sum : !i
  }) {window_dimensions = array<i64: 1001>, padding = dense<[[0, 1000]]> : tensor<1x2xi64>} : (!v, !i) -> !v
  %0 = stablehlo.slice %forward [0:1001:250] : (!v) -> tensor<5xi32>
  %1 = stablehlo.slice %backward [0:1001:250] : (!v) -> tensor<5xi32>
  %nothing = stablehlo.constant dense<0.0> : !f
  %2 = "stablehlo.select_and_scatter"(%x, %gradient, %nothing) ({
  ^bb0(%a: !f, %b: !f):
    %keep = stablehlo.compare GE, %a, %b : (!f, !f) -> tensor<i1>
    stablehlo.return %keep : tensor<i1>
  }, {
  ^bb0(%a: !f, %b: !f):
    %sum = stablehlo.add %a, %b : !f
    stablehlo.return %sum : !f
  }) {window_dimensions = array<i64: 3>, window_strides = array<i64: 2>}
      : (tensor<5xf32>, tensor<2xf32>, !f) -> tensor<5xf32>
  return %0, %1, %2 : tensor<5xi32>, tensor<5xi32>, tensor<5xf32>
}
