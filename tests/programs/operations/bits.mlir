// The random words are the known answers that Salmon and others publish for a zero key and counter.
// run 2xui64=0 3xui64=0 2xf32=1.0,1.2
// gives 2xui64=0 1
// gives 2xui32=1797259609 2579123966
// gives 4xui32=1713891541 3781805453 3159862348 2600524760
// gives 2x4xui8=[0 0 128 63][154 153 153 63]
// gives 2xf32=1 1.25
func.func @main(%short: tensor<2xui64>, %long: tensor<3xui64>, %x: tensor<2xf32>)
    -> (tensor<2xui64>, tensor<2xui32>, tensor<4xui32>, tensor<2x4xui8>, tensor<2xf32>) {
  %next, %threefry = stablehlo.rng_bit_generator %short, algorithm = THREE_FRY
      : (tensor<2xui64>) -> (tensor<2xui64>, tensor<2xui32>)
  %philox:2 = stablehlo.rng_bit_generator %long, algorithm = PHILOX
      : (tensor<3xui64>) -> (tensor<3xui64>, tensor<4xui32>)
  %bytes = stablehlo.bitcast_convert %x : (tensor<2xf32>) -> tensor<2x4xui8>
  %rounded = stablehlo.reduce_precision %x, format = e5m2 : tensor<2xf32>
  return %next, %threefry, %philox#1, %bytes, %rounded
      : tensor<2xui64>, tensor<2xui32>, tensor<4xui32>, tensor<2x4xui8>, tensor<2xf32>
}
