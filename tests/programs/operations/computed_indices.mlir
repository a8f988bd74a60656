// Indices that come from no tensor may be any i32, which a GPU's 32 bits still hold.
// run 4xf32=1,2,3,4
// gives 6xf32=1 1 2 3 3 4
func.func @main(%x: tensor<4xf32>) -> tensor<6xf32> {
  %counts = stablehlo.iota dim = 0 : tensor<6x1xf32>
  %scale = stablehlo.constant dense<1.4> : tensor<6x1xf32>
  %places = stablehlo.divide %counts, %scale : tensor<6x1xf32>
  %indices = stablehlo.convert %places : (tensor<6x1xf32>) -> tensor<6x1xi32>
  %y = "stablehlo.gather"(%x, %indices) <{
    dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
    slice_sizes = array<i64: 1>
  }> : (tensor<4xf32>, tensor<6x1xi32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}
