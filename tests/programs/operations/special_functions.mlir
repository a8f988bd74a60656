// The expected values are those of SciPy.
// run 4xf32=-2.5,0.25,3.5,30 4xf32=-0.9,-0.001,0.5,0.99609375 4xf32=1.5,2,3.25,40 4xf32=1,0,2,3
// near 4xf32=-0.05624372 1.288023 1.200974 71.25704
// near 4xf32=1.103157 -4.227454 1.103157 3.384438
// near 4xf32=-0.2065846 0.09811263 0.1874 0.07191633
// near 4xf32=-6.050204 0.2526123 16.54263 5.343237e+12
// near 4xf32=6.132289 1.031413 16.57282 5.343237e+12
// near 4xf32=-1.647231 0.2474665 1.96572 4.094622
// near 4xf32=-1.19029 0.2449787 1.292497 1.537475
// near 4xf32=-3 0 4 30
// near 4xf32=-1.163087 -0.0008862272 0.4769363 2.040452
// near 4xf32=-1.11977 -0.001 0.5235988 1.482379
// near 4xf32=2.690566 1.571796 1.047198 0.08841715
// near 4xf32=-1.472219 -0.001 0.5493061 3.118185
// near 4xf32=0.9624237 1.316958 1.847246 4.38187
// near 4xf32=1.948111 0.6449341 0.04393652 1.32971e-64
// near 4xf32=0.9348022 0.4227843 -0.1281569 3.24414e-05
!v = tensor<4xf32>
func.func @main(%x: !v, %unit: !v, %p: !v, %n: !v)
    -> (!v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v) {
  %0 = chlo.lgamma %x : !v
  %1 = chlo.digamma %x : !v
  %2 = chlo.bessel_i1e %x : !v
  %3 = chlo.sinh %x : !v
  %4 = chlo.cosh %x : !v
  %5 = chlo.asinh %x : !v
  %6 = chlo.atan %x : !v
  %7 = stablehlo.round_nearest_afz %x : !v
  %8 = chlo.erf_inv %unit : !v
  %9 = chlo.asin %unit : !v
  %10 = chlo.acos %unit : !v
  %11 = chlo.atanh %unit : !v
  %12 = chlo.acosh %p : !v
  %13 = chlo.zeta %p, %p : !v
  %14 = chlo.polygamma %n, %p : !v
  return %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14
      : !v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v, !v
}
