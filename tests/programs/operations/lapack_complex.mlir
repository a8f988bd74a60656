// A wide matrix, whose second row is the pivot: i / 2 is its factor, and 1 - i / 2 * 2i is 2.
// run 2x3xcomplex<f32>=0,1,1,0,0,0,2,0,0,2,4,0
// near 2x3xcomplex<f32>=[(2,0) (0,2) (4,0)][(0,0.5) (2,0) (0,-2)]
// gives 2xi32=2 2
!m = tensor<2x3xcomplex<f32>>
func.func @main(%a: !m) -> (!m, tensor<2xi32>) {
  %lu:3 = stablehlo.custom_call @lapack_cgetrf_ffi(%a) : (!m) -> (!m, tensor<2xi32>, tensor<i32>)
  return %lu#0, %lu#1 : !m, tensor<2xi32>
}
