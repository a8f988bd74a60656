// run 3x2xf32=1,2,3,4,5,6 4xi64=-1,9223372036854775807,-9223372036854775808,1 ui32=4294967295 --guard-pages
// gives 4x2xf32=[1 2][5 6][1 2][3 4]
// gives 2x1xf32=[4][6]
!m = tensor<3x2xf32>
func.func @main(%table: !m, %rows: tensor<4xi64>, %at: tensor<ui32>) -> (tensor<4x2xf32>, tensor<2x1xf32>) {
  %0 = "stablehlo.gather"(%table, %rows) <{slice_sizes = array<i64: 1, 2>,
      dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
        start_index_map = [0], index_vector_dim = 1>}> : (!m, tensor<4xi64>) -> tensor<4x2xf32>
  %1 = stablehlo.dynamic_slice %table, %at, %at, sizes = [2, 1]
      : (!m, tensor<ui32>, tensor<ui32>) -> tensor<2x1xf32>
  return %0, %1 : tensor<4x2xf32>, tensor<2x1xf32>
}
