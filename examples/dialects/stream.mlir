// Takes two items from the infeed, and puts their sum on the outfeed.
!item = tensor<2xf32>
!token = !stablehlo.token
func.func @main() {
  %start = stablehlo.create_token : !token
  %first:2 = "stablehlo.infeed"(%start) : (!token) -> (!item, !token)
  %second:2 = "stablehlo.infeed"(%first#1) : (!token) -> (!item, !token)
  %sum = stablehlo.add %first#0, %second#0 : !item
  %end = "stablehlo.outfeed"(%sum, %second#1) : (!item, !token) -> !token
  return
}
