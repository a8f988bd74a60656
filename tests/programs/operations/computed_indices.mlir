// Indices that come from no tensor may be any integer, and a GPU's positions have 32 bits.
// run 4xf32=1,2,3,4
// gives 6xf32=1 1 2 3 3 4
// gives 6xf32=1 1 2 3 3 4
// gives 6xi32=0 1 2 2147483647 2147483647 2147483647
#rows = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>
func.func @main(%x: tensor<4xf32>) -> (tensor<6xf32>, tensor<6xf32>, tensor<6xi32>) {
  %counts = stablehlo.iota dim = 0 : tensor<6xf32>
  %scale = stablehlo.constant dense<1.4> : tensor<6xf32>
  %places = stablehlo.divide %counts, %scale : tensor<6xf32>
  %narrow = stablehlo.convert %places : (tensor<6xf32>) -> tensor<6xi32>
  %wide = stablehlo.convert %places : (tensor<6xf32>) -> tensor<6xi64>
  %a = "stablehlo.gather"(%x, %narrow) <{dimension_numbers = #rows, slice_sizes = array<i64: 1>}>
    : (tensor<4xf32>, tensor<6xi32>) -> tensor<6xf32>
  %b = "stablehlo.gather"(%x, %wide) <{dimension_numbers = #rows, slice_sizes = array<i64: 1>}>
    : (tensor<4xf32>, tensor<6xi64>) -> tensor<6xf32>
  %first = stablehlo.iota dim = 0 : tensor<3xi32>
  %none = stablehlo.constant dense<2147483647> : tensor<i32>
  %padded = stablehlo.pad %first, %none, low = [0], high = [3], interior = [0]
    : (tensor<3xi32>, tensor<i32>) -> tensor<6xi32>
  return %a, %b, %padded : tensor<6xf32>, tensor<6xf32>, tensor<6xi32>
}
