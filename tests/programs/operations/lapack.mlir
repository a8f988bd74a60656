// The first matrix has rows to exchange, and the second is singular and not positive definite.
// run 2x3x3xf32=1,2,0,2,8,4,0,4,8,1,2,3,2,4,6,1,1,1 2x3x1xf32=1,2,8,3,2,1
// near 2x3x3xf32=[[2 8 4][0 4 8][0.5 -0.5 2]][[2 4 6][0.5 -1 -2][0.5 0 0]]
// gives 2x3xi32=[2 3 3][2 3 3]
// gives 2xi32=0 3
// near 1x3x3xf32=[[1 2 0][2 2 4][0 2 2]]
// gives 2xi32=0 2
// near 2x3x1xf32=[[1][0][8]][[3][-4][2]]
// gives 2x3xi32=[1 2 0][1 2 0]
!m = tensor<2x3x3xf32>
!v = tensor<2x3x1xf32>
!p = tensor<2x3xi32>
!s = tensor<2xi32>
func.func @main(%a: !m, %b: !v) -> (!m, !p, !s, tensor<1x3x3xf32>, !s, !v, !p) {
  %lu:3 = stablehlo.custom_call @lapack_sgetrf_ffi(%a) : (!m) -> (!m, !p, !s)
  %l:2 = stablehlo.custom_call @lapack_spotrf_ffi(%a) {mhlo.backend_config = {uplo = 76 : ui8}}
      : (!m) -> (!m, !s)
  %first = stablehlo.slice %l#0 [0:1, 0:3, 0:3] : (!m) -> tensor<1x3x3xf32>
  %x = stablehlo.custom_call @lapack_strsm_ffi(%a, %b) {mhlo.backend_config =
      {diag = 85 : ui8, side = 76 : ui8, trans_x = 78 : ui8, uplo = 76 : ui8}} : (!m, !v) -> !v
  %xla:3 = stablehlo.custom_call @LuDecomposition(%a) : (!m) -> (!m, !p, !p)
  return %lu#0, %lu#1, %lu#2, %first, %l#1, %x, %xla#2
      : !m, !p, !s, tensor<1x3x3xf32>, !s, !v, !p
}
