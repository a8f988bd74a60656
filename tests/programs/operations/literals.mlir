// run
// gives 3xf32=nan -inf 0.001
// gives 2xbf16=1 -2
// gives 3xi1=1 0 1
// gives 10xi1=1 0 0 0 0 0 0 1 0 1
// gives 2xi16=1 -2
// gives 2xcomplex<f32>=(1,2) (-3,0.5)
// gives 0x2xi32=
// gives 2xui64=18446744073709551615 16
"builtin.module"() ({
  "func.func"() <{sym_name = "main", function_type = () -> (tensor<3xf32>, tensor<2xbf16>, tensor<3xi1>,
      tensor<10xi1>, tensor<2xi16>, tensor<2xcomplex<f32>>, tensor<0x2xi32>, tensor<2xui64>)}> ({
    %0 = stablehlo.constant dense<[0x7FC00000, 0xFF800000, // a comment may hold a >
                                   1.0E-3]> : tensor<3xf32>
    %1 = stablehlo.constant dense<"0x803F00C0"> : tensor<2xbf16>
    %2 = stablehlo.constant dense<"0x010001"> : tensor<3xi1>
    %3 = mhlo.constant dense<"0x8102"> : tensor<10xi1>
    %4 = "stablehlo.constant"() <{value = dense_resource<pair> : tensor<2xi16>}> : () -> tensor<2xi16>
    %5 = arith.constant dense<[(1.0, 2.0), (-3.0, 0.5)]> : tensor<2xcomplex<f32>>
    %6 = stablehlo.constant dense<> : tensor<0x2xi32>
    %7 = stablehlo.constant dense<[18446744073709551615, 0x10]> : tensor<2xui64>
    "func.return"(%0, %1, %2, %3, %4, %5, %6, %7) : (tensor<3xf32>, tensor<2xbf16>, tensor<3xi1>,
        tensor<10xi1>, tensor<2xi16>, tensor<2xcomplex<f32>>, tensor<0x2xi32>, tensor<2xui64>) -> ()
  }) : () -> ()
}) : () -> ()
{-# dialect_resources: { builtin: { pair: "0x020000000100FEFF" } } #-}
