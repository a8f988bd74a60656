// Element N is (1234 N mod 3001) / 2, so values come in pairs. The results are positions: of a
// stable sort, of a sort on two keys that puts the later of a pair first, and of the largest values.
// run 3001xi32=1234
// gives 9xi32=0 1333 1112 2963 259 1592 1371 2704 518
// gives 9xi32=2483 815 1630 2445 2742 1074 1889 221 518
// gives 5xi32=518 1036 1554 2072 2590
// gives 5xi32=518 1892 2748 1639 2495
!v = tensor<3001xi32>
!i = tensor<i32>
!b = tensor<i1>
func.func @main(%factor: !v) -> (tensor<9xi32>, tensor<9xi32>, tensor<5xi32>, tensor<5xi32>) {
  %length = stablehlo.constant dense<3001> : !v
  %two = stablehlo.constant dense<2> : !v
  %places = stablehlo.iota dim = 0 : !v
  %products = stablehlo.multiply %places, %factor : !v
  %shuffled = stablehlo.remainder %products, %length : !v
  %x = stablehlo.divide %shuffled, %two : !v
  %one_key:2 = "stablehlo.sort"(%x, %places) ({
  ^bb0(%a: !i, %b: !i, %at: !i, %bt: !i):
    %less = stablehlo.compare LT, %a, %b : (!i, !i) -> !b
    stablehlo.return %less : !b
  }) {is_stable = true} : (!v, !v) -> (!v, !v)
  %two_keys:2 = "stablehlo.sort"(%x, %places) ({
  ^bb0(%a: !i, %b: !i, %at: !i, %bt: !i):
    %less = stablehlo.compare LT, %a, %b : (!i, !i) -> !b
    %same = stablehlo.compare EQ, %a, %b : (!i, !i) -> !b
    %later = stablehlo.compare GT, %at, %bt : (!i, !i) -> !b
    %before = stablehlo.select %same, %later, %less : !b, !b
    stablehlo.return %before : !b
  }) : (!v, !v) -> (!v, !v)
  %few:2 = chlo.top_k(%x, k = 5) : !v -> (tensor<5xi32>, tensor<5xi32>)
  %many:2 = chlo.top_k(%x, k = 200) : !v -> (tensor<200xi32>, tensor<200xi32>)
  %0 = stablehlo.slice %one_key#1 [0:3001:375] : (!v) -> tensor<9xi32>
  %1 = stablehlo.slice %two_keys#1 [0:3001:375] : (!v) -> tensor<9xi32>
  %2 = stablehlo.slice %many#1 [0:200:49] : (tensor<200xi32>) -> tensor<5xi32>
  return %0, %1, %few#1, %2 : tensor<9xi32>, tensor<9xi32>, tensor<5xi32>, tensor<5xi32>
}
