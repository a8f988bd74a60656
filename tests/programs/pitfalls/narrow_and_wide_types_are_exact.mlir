// run 3xi1=1,0,1 5xi8=127,-128,1,2,3 3xbf16=1,256,3 2xi64=9007199254740993,-4611686018427387904 2xf64=1.0000000000000002,1e300
// gives 3xi1=0 1 0
// gives 5xi8=-2 0 2 4 6
// gives bf16=260
// gives 2xi64=18014398509481986 -9223372036854775808
// gives 2xf64=2.0000000000000004 2e+300
func.func @main(%flags: tensor<3xi1>, %bytes: tensor<5xi8>, %halves: tensor<3xbf16>,
                %longs: tensor<2xi64>, %doubles: tensor<2xf64>)
    -> (tensor<3xi1>, tensor<5xi8>, tensor<bf16>, tensor<2xi64>, tensor<2xf64>) {
  %zero = stablehlo.constant dense<0.0> : tensor<bf16>
  %0 = stablehlo.not %flags : tensor<3xi1>
  %1 = stablehlo.add %bytes, %bytes : tensor<5xi8>
  %2 = stablehlo.reduce(%halves init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<3xbf16>, tensor<bf16>) -> tensor<bf16>
  %3 = stablehlo.add %longs, %longs : tensor<2xi64>
  %4 = stablehlo.add %doubles, %doubles : tensor<2xf64>
  return %0, %1, %2, %3, %4 : tensor<3xi1>, tensor<5xi8>, tensor<bf16>, tensor<2xi64>, tensor<2xf64>
}
