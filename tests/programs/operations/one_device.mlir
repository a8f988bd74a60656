// Shardings and collectives on one device, a branch within a map, and a tree of concatenations.
// run 2xf32=1,-2
// gives 2xf32=1 -2
// gives ui32=0
// gives 2xf32=1 4
// gives 16xf32=1 -2 1 -2 1 -2 1 -2 1 -2 1 -2 1 4 1 -2
!v = tensor<2xf32>
!f = tensor<f32>
module @sharded attributes {mhlo.num_partitions = 1 : i32} {
  sdy.mesh @mesh = <["data"=1]>
  func.func public @main(%x: !v {sdy.sharding = #sdy.sharding<@mesh, [{"data"}]>})
      -> (!v, tensor<ui32>, !v, tensor<16xf32>) {
    %0 = sdy.sharding_constraint %x <@mesh, [{?}]> : !v
    %1 = stablehlo.custom_call @Sharding(%0) {mhlo.sharding = "{replicated}"} : (!v) -> !v
    %2 = "stablehlo.all_reduce"(%1) <{replica_groups = dense<0> : tensor<1x1xi64>, use_global_device_ids}> ({
    ^bb0(%a: !f, %b: !f):
      %sum = stablehlo.add %a, %b : !f
      stablehlo.return %sum : !f
    }) : (!v) -> !v
    %id = stablehlo.replica_id : tensor<ui32>
    %zero = stablehlo.constant dense<0.0> : !f
    %3 = "stablehlo.map"(%x) ({
    ^bb0(%a: !f):
      %negative = stablehlo.compare LT, %a, %zero : (!f, !f) -> tensor<i1>
      %chosen = "stablehlo.if"(%negative) ({
        %square = stablehlo.multiply %a, %a : !f
        stablehlo.return %square : !f
      }, {
        stablehlo.return %a : !f
      }) : (tensor<i1>) -> !f
      stablehlo.return %chosen : !f
    }) {dimensions = array<i64: 0>} : (!v) -> !v
    %4 = stablehlo.concatenate %x, %x, %x, %x, %x, %x, %3, %x, dim = 0
        : (!v, !v, !v, !v, !v, !v, !v, !v) -> tensor<16xf32>
    return %2, %id, %3, %4 : !v, tensor<ui32>, !v, tensor<16xf32>
  }
}
