// The matrix is L L' for L = [2 0 0][1 3 0][-1 2 1]. The triangle that is not read holds 99.
// run 3x3xf32=4,99,99,2,10,99,-2,5,6 1x3xf32=2,7,6
// near 3x3xf32=[2 0 0][1 3 0][-1 2 1]
// near 1x3xf32=[1 2 3]
!m = tensor<3x3xf32>
func.func @main(%matrix: !m, %b: tensor<1x3xf32>) -> (!m, tensor<1x3xf32>) {
  %factor = stablehlo.cholesky %matrix, lower = true : !m
  %x = "stablehlo.triangular_solve"(%factor, %b) {left_side = false, lower = true,
      unit_diagonal = false, transpose_a = #stablehlo<transpose TRANSPOSE>} : (!m, tensor<1x3xf32>) -> tensor<1x3xf32>
  return %factor, %x : !m, tensor<1x3xf32>
}
