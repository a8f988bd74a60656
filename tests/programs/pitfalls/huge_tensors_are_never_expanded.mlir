// A splat of 16 GB, and a position past 2^31 in it and in a count.
// run i32=65535
// gives 1x2xf32=[1.5 1.5]
// only cpu
// run i32=65535 --function=count
// gives 1x2xi64=[4294901760 4294901761]
!i = tensor<i32>
func.func @main(%row: !i) -> tensor<1x2xf32> {
  %splat = stablehlo.constant dense<1.5> : tensor<65536x65536xf32>
  %corner = stablehlo.dynamic_slice %splat, %row, %row, sizes = [1, 2]
      : (tensor<65536x65536xf32>, !i, !i) -> tensor<1x2xf32>
  return %corner : tensor<1x2xf32>
}
func.func @count(%row: !i) -> tensor<1x2xi64> {
  %zero = stablehlo.constant dense<0> : !i
  %count = stablehlo.iota dim = 0 : tensor<4294967296xi64>
  %square = stablehlo.reshape %count : (tensor<4294967296xi64>) -> tensor<65536x65536xi64>
  %corner = stablehlo.dynamic_slice %square, %row, %zero, sizes = [1, 2]
      : (tensor<65536x65536xi64>, !i, !i) -> tensor<1x2xi64>
  return %corner : tensor<1x2xi64>
}
