// run 5xf32=3,9,1,7,5 i32=2
// gives 2xf32=9 7
// gives 2xi32=1 3
// run 5xf32=3,9,1,7,5 i32=6
// fails k is 6, but the axis has only 5
// run 5xf32=3,9,1,7,5 i32=-1
// fails the negative size -1
func.func @main(%x: tensor<?xf32>, %k: tensor<i32>) -> (tensor<?xf32>, tensor<?xi32>) {
  %top:2 = stablehlo.custom_call @stablehlo.dynamic_top_k(%x, %k)
      : (tensor<?xf32>, tensor<i32>) -> (tensor<?xf32>, tensor<?xi32>)
  return %top#0, %top#1 : tensor<?xf32>, tensor<?xi32>
}
