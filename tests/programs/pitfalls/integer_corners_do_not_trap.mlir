// run 5xi32=7,-2147483648,-7,1,-8 5xi32=0,-1,2,32,33 5xf32=1e20,-1e20,nan,-2.9,inf
// gives 5xi32=-1 -2147483648 -3 0 0
// gives 5xi32=7 0 -1 1 -8
// gives 5xi32=7 0 -28 0 0
// gives 5xi32=7 -1 -2 0 -1
// gives 5xi32=7 0 1073741822 0 0
// gives 5xi32=2147483647 -2147483648 0 -2 2147483647
// gives 5xui8=255 0 0 0 255
// gives 5xi32=1 0 49 1 0
!i = tensor<5xi32>
func.func @main(%a: !i, %b: !i, %x: tensor<5xf32>) -> (!i, !i, !i, !i, !i, !i, tensor<5xui8>, !i) {
  %0 = stablehlo.divide %a, %b : !i
  %1 = stablehlo.remainder %a, %b : !i
  %2 = stablehlo.shift_left %a, %b : !i
  %3 = stablehlo.shift_right_arithmetic %a, %b : !i
  %4 = stablehlo.shift_right_logical %a, %b : !i
  %5 = stablehlo.convert %x : (tensor<5xf32>) -> !i
  %6 = stablehlo.convert %x : (tensor<5xf32>) -> tensor<5xui8>
  %7 = stablehlo.power %a, %b : !i
  return %0, %1, %2, %3, %4, %5, %6, %7 : !i, !i, !i, !i, !i, !i, tensor<5xui8>, !i
}
