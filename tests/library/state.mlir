// Functions with state, for test_state.py and test_donation.c. JAX writes the aliasing attributes.
module attributes {
  mhlo.input_output_alias = [{
    alias = {kind = "may_alias", parameter_index = array<i64>, parameter_number = 0 : i64},
    output_index = array<i64: 1>
  }]
} {
  func.func public @append(%cache: tensor<2x?x3xi32> {jax.buffer_donor = true},
                           %new: tensor<2x?x3xi32>) -> (tensor<2x?x3xi32>, tensor<i32>) {
    %longer = stablehlo.concatenate %cache, %new, dim = 1
        : (tensor<2x?x3xi32>, tensor<2x?x3xi32>) -> tensor<2x?x3xi32>
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %sum = stablehlo.reduce(%longer init: %zero) applies stablehlo.add across dimensions = [0, 1, 2]
        : (tensor<2x?x3xi32>, tensor<i32>) -> tensor<i32>
    return %longer, %sum : tensor<2x?x3xi32>, tensor<i32>
  }

  func.func public @negate(%x: tensor<2x?x3xi32>) -> tensor<2x?x3xi32> {
    %y = stablehlo.negate %x : tensor<2x?x3xi32>
    return %y : tensor<2x?x3xi32>
  }

  func.func public @keep(%x: tensor<2x?x3xi32> {tf.aliasing_output = 0 : i32})
      -> tensor<2x?x3xi32> {
    return %x : tensor<2x?x3xi32>
  }

  func.func private @put(%cache: tensor<2x64x3xi32>, %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> tensor<2x64x3xi32> {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %put = stablehlo.dynamic_update_slice %cache, %new, %zero, %at, %zero
        : (tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>, tensor<i32>, tensor<i32>)
        -> tensor<2x64x3xi32>
    return %put : tensor<2x64x3xi32>
  }

  func.func private @sum(%cache: tensor<2x64x3xi32>) -> tensor<i32> {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %sum = stablehlo.reduce(%cache init: %zero) applies stablehlo.add across dimensions = [0, 1, 2]
        : (tensor<2x64x3xi32>, tensor<i32>) -> tensor<i32>
    return %sum : tensor<i32>
  }

  // The rest give the cache with `new` at position `at`, and a sum.
  func.func public @slice(%cache: tensor<2x64x3xi32> {tf.aliasing_output = 0 : i32},
                          %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> (tensor<2x64x3xi32>, tensor<i32>) {
    %put = call @put(%cache, %new, %at)
        : (tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>) -> tensor<2x64x3xi32>
    %sum = call @sum(%put) : (tensor<2x64x3xi32>) -> tensor<i32>
    return %put, %sum : tensor<2x64x3xi32>, tensor<i32>
  }

  func.func public @scatter(%cache: tensor<2x64x3xi32> {tf.aliasing_output = 0 : i32},
                            %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> (tensor<2x64x3xi32>, tensor<i32>) {
    %index = stablehlo.reshape %at : (tensor<i32>) -> tensor<1xi32>
    %put = "stablehlo.scatter"(%cache, %index, %new) <{
      scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 1, 2],
                                                     scatter_dims_to_operand_dims = [1]>}> ({
    ^bb0(%old: tensor<i32>, %update: tensor<i32>):
      stablehlo.return %update : tensor<i32>
    }) : (tensor<2x64x3xi32>, tensor<1xi32>, tensor<2x1x3xi32>) -> tensor<2x64x3xi32>
    %sum = call @sum(%put) : (tensor<2x64x3xi32>) -> tensor<i32>
    return %put, %sum : tensor<2x64x3xi32>, tensor<i32>
  }

  // It writes every position from 0 to `at`.
  func.func public @loop(%cache: tensor<2x64x3xi32> {tf.aliasing_output = 0 : i32},
                         %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> (tensor<2x64x3xi32>, tensor<i32>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %end:2 = stablehlo.while(%i = %zero, %held = %cache) : tensor<i32>, tensor<2x64x3xi32>
    cond {
      %more = stablehlo.compare LE, %i, %at : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %put = func.call @put(%held, %new, %i)
          : (tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>) -> tensor<2x64x3xi32>
      %next = stablehlo.add %i, %one : tensor<i32>
      stablehlo.return %next, %put : tensor<i32>, tensor<2x64x3xi32>
    }
    %sum = call @sum(%end#1) : (tensor<2x64x3xi32>) -> tensor<i32>
    return %end#1, %sum : tensor<2x64x3xi32>, tensor<i32>
  }

  func.func private @put_layer(%from: tensor<2x64x3xi32>, %to: tensor<2x64x3xi32>,
                               %new: tensor<2x1x3xi32>, %layer: tensor<i32>, %at: tensor<i32>)
      -> tensor<2x64x3xi32> {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %old = stablehlo.dynamic_slice %from, %layer, %zero, %zero, sizes = [1, 64, 3]
        : (tensor<2x64x3xi32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x64x3xi32>
    %token = stablehlo.dynamic_slice %new, %layer, %zero, %zero, sizes = [1, 1, 3]
        : (tensor<2x1x3xi32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x1x3xi32>
    %put = stablehlo.dynamic_update_slice %old, %token, %zero, %at, %zero
        : (tensor<1x64x3xi32>, tensor<1x1x3xi32>, tensor<i32>, tensor<i32>, tensor<i32>)
        -> tensor<1x64x3xi32>
    %back = stablehlo.dynamic_update_slice %to, %put, %layer, %zero, %zero
        : (tensor<2x64x3xi32>, tensor<1x64x3xi32>, tensor<i32>, tensor<i32>, tensor<i32>)
        -> tensor<2x64x3xi32>
    return %back : tensor<2x64x3xi32>
  }

  // It takes each of two layers out, and writes it back.
  func.func public @layers(%cache: tensor<2x64x3xi32> {tf.aliasing_output = 0 : i32},
                           %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> (tensor<2x64x3xi32>, tensor<i32>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %half = call @put_layer(%cache, %cache, %new, %zero, %at)
        : (tensor<2x64x3xi32>, tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>, tensor<i32>)
        -> tensor<2x64x3xi32>
    %put = call @put_layer(%half, %half, %new, %one, %at)
        : (tensor<2x64x3xi32>, tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>, tensor<i32>)
        -> tensor<2x64x3xi32>
    %sum = call @sum(%put) : (tensor<2x64x3xi32>) -> tensor<i32>
    return %put, %sum : tensor<2x64x3xi32>, tensor<i32>
  }

  // The same as jax.lax.scan does it, into a new tensor.
  func.func public @scan(%cache: tensor<2x64x3xi32> {tf.aliasing_output = 0 : i32},
                         %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> (tensor<2x64x3xi32>, tensor<i32>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %two = stablehlo.constant dense<2> : tensor<i32>
    %zeros = stablehlo.constant dense<0> : tensor<2x64x3xi32>
    %end:2 = stablehlo.while(%i = %zero, %held = %zeros) : tensor<i32>, tensor<2x64x3xi32>
    cond {
      %more = stablehlo.compare LT, %i, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %put = func.call @put_layer(%cache, %held, %new, %i, %at)
          : (tensor<2x64x3xi32>, tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>, tensor<i32>)
          -> tensor<2x64x3xi32>
      %next = stablehlo.add %i, %one : tensor<i32>
      stablehlo.return %next, %put : tensor<i32>, tensor<2x64x3xi32>
    }
    %sum = call @sum(%end#1) : (tensor<2x64x3xi32>) -> tensor<i32>
    return %end#1, %sum : tensor<2x64x3xi32>, tensor<i32>
  }

  // It writes nothing at position 1.
  func.func public @branch(%cache: tensor<2x64x3xi32> {tf.aliasing_output = 0 : i32},
                           %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> (tensor<2x64x3xi32>, tensor<i32>) {
    %chosen = "stablehlo.case"(%at) ({
      %put = func.call @put(%cache, %new, %at)
          : (tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>) -> tensor<2x64x3xi32>
      stablehlo.return %put : tensor<2x64x3xi32>
    }, {
      stablehlo.return %cache : tensor<2x64x3xi32>
    }, {
      %put = func.call @put(%cache, %new, %at)
          : (tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>) -> tensor<2x64x3xi32>
      stablehlo.return %put : tensor<2x64x3xi32>
    }) : (tensor<i32>) -> tensor<2x64x3xi32>
    %sum = call @sum(%chosen) : (tensor<2x64x3xi32>) -> tensor<i32>
    return %chosen, %sum : tensor<2x64x3xi32>, tensor<i32>
  }

  // It adds `new` to what was there.
  func.func public @accumulate(%cache: tensor<2x64x3xi32> {tf.aliasing_output = 0 : i32},
                               %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> (tensor<2x64x3xi32>, tensor<i32>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %old = stablehlo.dynamic_slice %cache, %zero, %at, %zero, sizes = [2, 1, 3]
        : (tensor<2x64x3xi32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<2x1x3xi32>
    %both = stablehlo.add %old, %new : tensor<2x1x3xi32>
    %put = call @put(%cache, %both, %at)
        : (tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>) -> tensor<2x64x3xi32>
    %sum = call @sum(%put) : (tensor<2x64x3xi32>) -> tensor<i32>
    return %put, %sum : tensor<2x64x3xi32>, tensor<i32>
  }

  // Its sum is that of the cache as it was.
  func.func public @sum_before(%cache: tensor<2x64x3xi32> {tf.aliasing_output = 0 : i32},
                               %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> (tensor<2x64x3xi32>, tensor<i32>) {
    %put = call @put(%cache, %new, %at)
        : (tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>) -> tensor<2x64x3xi32>
    %sum = call @sum(%cache) : (tensor<2x64x3xi32>) -> tensor<i32>
    return %put, %sum : tensor<2x64x3xi32>, tensor<i32>
  }

  // Its sum is that of the changes, which takes the old cache and the new one at once.
  func.func public @sum_changes(%cache: tensor<2x64x3xi32> {tf.aliasing_output = 0 : i32},
                                %new: tensor<2x1x3xi32>, %at: tensor<i32>)
      -> (tensor<2x64x3xi32>, tensor<i32>) {
    %put = call @put(%cache, %new, %at)
        : (tensor<2x64x3xi32>, tensor<2x1x3xi32>, tensor<i32>) -> tensor<2x64x3xi32>
    %changes = stablehlo.subtract %put, %cache : tensor<2x64x3xi32>
    %sum = call @sum(%changes) : (tensor<2x64x3xi32>) -> tensor<i32>
    return %put, %sum : tensor<2x64x3xi32>, tensor<i32>
  }
}
