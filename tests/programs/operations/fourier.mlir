// Length 12 takes two passes, and the prime 131 a convolution. The values are those of NumPy.
// run 12xf32=1,2,0,-1,3,1,0,0,2,-2,1,4
// near 7xcomplex<f32>=(11,0) (3.330127,-0.5) (4.5,4.330127) (5,2) (-8.5,0.8660254) (-5.330127,-0.5) (3,0)
// near 12xf32=1 2 0 -1 3 1 0 0 2 -2 1 4
// near 4xcomplex<f32>=(11,-1.776357e-15) (-4.424626,-11.30316) (0.5845354,3.686906) (3.389662,0.6077481)
!v = tensor<12xf32>
!half = tensor<7xcomplex<f32>>
!long = tensor<131xcomplex<f32>>
func.func @main(%x: !v) -> (!half, !v, tensor<4xcomplex<f32>>) {
  %spectrum = stablehlo.fft %x, type = RFFT, length = [12] : (!v) -> !half
  %back = stablehlo.fft %spectrum, type = IRFFT, length = [12] : (!half) -> !v
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %padded = stablehlo.pad %x, %zero, low = [0], high = [119], interior = [0] : (!v, tensor<f32>) -> tensor<131xf32>
  %complex = stablehlo.convert %padded : (tensor<131xf32>) -> !long
  %prime = stablehlo.fft %complex, type = FFT, length = [131] : (!long) -> !long
  %some = stablehlo.slice %prime [0:131:40] : (!long) -> tensor<4xcomplex<f32>>
  return %spectrum, %back, %some : !half, !v, tensor<4xcomplex<f32>>
}
