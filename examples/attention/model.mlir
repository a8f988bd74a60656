// One causal attention block of a transformer, in the plain ops that JAX exports: 128 tokens, and
// 4 heads of 64. The weights are arguments, so `--weights` can supply them.
func.func @attention(%x: tensor<128x256xf32>, %wq: tensor<256x4x64xf32>, %wk: tensor<256x4x64xf32>,
                     %wv: tensor<256x4x64xf32>, %wo: tensor<4x64x256xf32>) -> tensor<128x256xf32> {
  %q = stablehlo.dot_general %x, %wq, contracting_dims = [1] x [0]
      : (tensor<128x256xf32>, tensor<256x4x64xf32>) -> tensor<128x4x64xf32>
  %k = stablehlo.dot_general %x, %wk, contracting_dims = [1] x [0]
      : (tensor<128x256xf32>, tensor<256x4x64xf32>) -> tensor<128x4x64xf32>
  %v = stablehlo.dot_general %x, %wv, contracting_dims = [1] x [0]
      : (tensor<128x256xf32>, tensor<256x4x64xf32>) -> tensor<128x4x64xf32>

  %products = stablehlo.dot_general %q, %k, batching_dims = [1] x [1], contracting_dims = [2] x [2]
      : (tensor<128x4x64xf32>, tensor<128x4x64xf32>) -> tensor<4x128x128xf32>
  %scale = stablehlo.constant dense<0.125> : tensor<4x128x128xf32>
  %scaled = stablehlo.multiply %products, %scale : tensor<4x128x128xf32>
  %query = stablehlo.iota dim = 1 : tensor<4x128x128xi32>
  %key = stablehlo.iota dim = 2 : tensor<4x128x128xi32>
  %seen = stablehlo.compare LE, %key, %query
      : (tensor<4x128x128xi32>, tensor<4x128x128xi32>) -> tensor<4x128x128xi1>
  %masked = stablehlo.constant dense<0xFF800000> : tensor<4x128x128xf32>
  %scores = stablehlo.select %seen, %scaled, %masked : tensor<4x128x128xi1>, tensor<4x128x128xf32>

  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %max = stablehlo.reduce(%scores init: %lowest) applies stablehlo.maximum across dimensions = [2]
      : (tensor<4x128x128xf32>, tensor<f32>) -> tensor<4x128xf32>
  %maxima = stablehlo.broadcast_in_dim %max, dims = [0, 1]
      : (tensor<4x128xf32>) -> tensor<4x128x128xf32>
  %shifted = stablehlo.subtract %scores, %maxima : tensor<4x128x128xf32>
  %powers = stablehlo.exponential %shifted : tensor<4x128x128xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%powers init: %zero) applies stablehlo.add across dimensions = [2]
      : (tensor<4x128x128xf32>, tensor<f32>) -> tensor<4x128xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0, 1]
      : (tensor<4x128xf32>) -> tensor<4x128x128xf32>
  %softmax = stablehlo.divide %powers, %sums : tensor<4x128x128xf32>

  %heads = stablehlo.dot_general %softmax, %v, batching_dims = [0] x [1], contracting_dims = [2] x [0]
      : (tensor<4x128x128xf32>, tensor<128x4x64xf32>) -> tensor<4x128x64xf32>
  %out = stablehlo.dot_general %heads, %wo, contracting_dims = [0, 2] x [0, 1]
      : (tensor<4x128x64xf32>, tensor<4x64x256xf32>) -> tensor<128x256xf32>
  %result = stablehlo.add %x, %out : tensor<128x256xf32>
  return %result : tensor<128x256xf32>
}
