func.func public @main(%x: tensor<4xf32> loc("x")) -> tensor<4xf32> {
  %y = stablehlo.add %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func public @add(%total: tensor<?xi32> loc("total"), %x: tensor<?xi32> loc("x"))
    -> tensor<?xi32> {
  %y = stablehlo.add %total, %x : tensor<?xi32>
  return %y : tensor<?xi32>
}
func.func public @top(%x: tensor<?xf32>, %k: tensor<i32>) -> (tensor<?xf32>, tensor<?xi32>) {
  %top:2 = stablehlo.custom_call @stablehlo.dynamic_top_k(%x, %k)
      : (tensor<?xf32>, tensor<i32>) -> (tensor<?xf32>, tensor<?xi32>)
  return %top#0, %top#1 : tensor<?xf32>, tensor<?xi32>
}
func.func public @echo(%x: tensor<3xi8>, %h: tensor<2xbf16>, %b: tensor<i1>)
    -> (tensor<3xi8>, tensor<3xi8>, tensor<2xbf16>, tensor<i1>) {
  %not = stablehlo.not %b : tensor<i1>
  %twice = stablehlo.add %h, %h : tensor<2xbf16>
  return %x, %x, %twice, %not : tensor<3xi8>, tensor<3xi8>, tensor<2xbf16>, tensor<i1>
}
func.func public @count(%x: tensor<2xi32>, %steps: tensor<i32>) -> tensor<2xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %ones = stablehlo.constant dense<1> : tensor<2xi32>
  %end:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<2xi32>
  cond {
    %more = stablehlo.compare LT, %i, %steps : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %turned = stablehlo.reverse %y, dims = [0] : tensor<2xi32>
    %sum = stablehlo.add %turned, %ones : tensor<2xi32>
    stablehlo.return %next, %sum : tensor<i32>, tensor<2xi32>
  }
  return %end#1 : tensor<2xi32>
}
