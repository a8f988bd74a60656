"""StableHLO programs of any size, and values for them."""

import numpy as np

ELEMENTS = {
    "bool": "i1",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
}


def whole_numbers(*shape, dtype=np.float32):
    """Small enough that sums of products are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape, np.int8).astype(dtype)


def tensor(shape, element="f32"):
    return "tensor<" + "".join(f"{size}x" for size in shape) + element + ">"


def type_of(value):
    return tensor(value.shape, ELEMENTS[value.dtype.name])


def function(arguments, result, body):
    """The arguments are %a0, %a1 ..., and the body defines %result."""
    listed = ", ".join(f"%a{number}: {each}" for number, each in enumerate(arguments))
    return f"func.func @main({listed}) -> {result} {{\n{body}\nreturn %result : {result}\n}}\n"


def dot(left, right, result, dimensions):
    body = f"%result = stablehlo.dot_general %a0, %a1, {dimensions} : ({left}, {right}) -> {result}"
    return function([left, right], result, body)


def sum_along(operand, dimensions, result, element="f32"):
    """Its second argument is the initial value."""
    scalar = tensor([], element)
    body = f"""%result = stablehlo.reduce(%a0 init: %a1) applies stablehlo.add
        across dimensions = {dimensions} : ({operand}, {scalar}) -> {result}"""
    return function([operand, scalar], result, body)


def scatter(size, count, element, operation="add"):
    table, scalar = tensor([size], element), tensor([], element)
    arguments = [table, tensor([count, 1], "i32"), tensor([count], element)]
    body = f"""%result = "stablehlo.scatter"(%a0, %a1, %a2) <{{scatter_dimension_numbers =
        #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
        index_vector_dim = 1>}}> ({{
        ^bb0(%old: {scalar}, %update: {scalar}):
          %new = stablehlo.{operation} %old, %update : {scalar}
          stablehlo.return %new : {scalar}
        }}) : ({", ".join(arguments)}) -> {table}"""
    return function(arguments, table, body)


def first_maximum(rows, columns):
    """Where each row's largest value first stands."""
    values, places = tensor([rows, columns]), tensor([rows, columns], "i32")
    result = tensor([rows], "i32")
    body = f"""%places = stablehlo.iota dim = 1 : {places}
        %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %best, %result = stablehlo.reduce(%a0 init: %lowest), (%places init: %zero)
          across dimensions = [1]
          : ({values}, {places}, tensor<f32>, tensor<i32>) -> ({tensor([rows])}, {result})
          reducer(%x: tensor<f32>, %y: tensor<f32>) (%i: tensor<i32>, %j: tensor<i32>) {{
          %above = stablehlo.compare GT, %x, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
          %level = stablehlo.compare EQ, %x, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
          %before = stablehlo.compare LT, %i, %j : (tensor<i32>, tensor<i32>) -> tensor<i1>
          %tie = stablehlo.and %level, %before : tensor<i1>
          %wins = stablehlo.or %above, %tie : tensor<i1>
          %value = stablehlo.select %wins, %x, %y : tensor<i1>, tensor<f32>
          %place = stablehlo.select %wins, %i, %j : tensor<i1>, tensor<i32>
          stablehlo.return %value, %place : tensor<f32>, tensor<i32>
        }}"""
    return function([values], result, body)


def attention(heads, queries, keys, depth, channels, clears_nan):
    """Of queries, keys, values and a mask that is added to the scores."""
    q, k = tensor([heads, queries, depth]), tensor([heads, keys, depth])
    v, mask = tensor([heads, keys, channels]), tensor([queries, keys])
    scores, rows = tensor([heads, queries, keys]), tensor([heads, queries])
    result, flags = tensor([heads, queries, channels]), tensor([heads, queries, keys], "i1")
    reduced = f"across dimensions = [2] : ({scores}, tensor<f32>) -> {rows}"

    def spread(name, operand, dimensions):
        return f"""stablehlo.dynamic_broadcast_in_dim {name}, %shape, dims = {dimensions}
            : ({operand}, tensor<3xi32>) -> {scores}"""

    body = f"""%lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %raw = stablehlo.dot_general %a0, %a1, batching_dims = [0] x [0],
            contracting_dims = [2] x [2] : ({q}, {k}) -> {scores}
        %count = stablehlo.get_dimension_size %a1, dim = 1 : ({k}) -> tensor<i32>
        %last = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
        %first = stablehlo.constant dense<[{heads}, {queries}]> : tensor<2xi32>
        %shape = stablehlo.concatenate %first, %last, dim = 0
            : (tensor<2xi32>, tensor<1xi32>) -> tensor<3xi32>
        %mask = {spread("%a3", mask, [1, 2])}
        %scores = stablehlo.add %raw, %mask : {scores}
        %greatest = stablehlo.reduce(%scores init: %lowest) applies stablehlo.maximum {reduced}
        %levels = {spread("%greatest", rows, [0, 1])}
        %lowered = stablehlo.subtract %scores, %levels : {scores}
        %powers = stablehlo.exponential %lowered : {scores}
        %sums = stablehlo.reduce(%powers init: %zero) applies stablehlo.add {reduced}
        %totals = {spread("%sums", rows, [0, 1])}
        %shares = stablehlo.divide %powers, %totals : {scores}
        %zeros = {spread("%zero", "tensor<f32>", [])}
        %nan = stablehlo.compare NE, %shares, %shares : ({scores}, {scores}) -> {flags}
        %cleared = stablehlo.select %nan, %zeros, %shares : {flags}, {scores}
        %result = stablehlo.dot_general {"%cleared" if clears_nan else "%shares"}, %a2,
            batching_dims = [0] x [0],
            contracting_dims = [2] x [1] : ({scores}, {v}) -> {result}"""
    return function([q, k, v, mask], result, body)


def gated_layer(gate, up):
    """Scales a vector to length 1, and multiplies tanh(it @ gate) by it @ up."""
    vector, matrix, result = tensor(gate.shape[:1]), type_of(gate), tensor(gate.shape[1:])
    product = f"contracting_dims = [0] x [0] : ({vector}, {matrix}) -> {result}"
    body = f"""%gate = stablehlo.constant dense<"0x{gate.tobytes().hex()}"> : {matrix}
        %up = stablehlo.constant dense<"0x{up.tobytes().hex()}"> : {matrix}
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %squares = stablehlo.multiply %a0, %a0 : {vector}
        %sum = stablehlo.reduce(%squares init: %zero) applies stablehlo.add
            across dimensions = [0] : ({vector}, tensor<f32>) -> tensor<f32>
        %scale = stablehlo.rsqrt %sum : tensor<f32>
        %scales = stablehlo.broadcast_in_dim %scale, dims = [] : (tensor<f32>) -> {vector}
        %normed = stablehlo.multiply %a0, %scales : {vector}
        %gated = stablehlo.dot_general %normed, %gate, {product}
        %shares = stablehlo.tanh %gated : {result}
        %raised = stablehlo.dot_general %normed, %up, {product}
        %result = stablehlo.multiply %shares, %raised : {result}"""
    return function([vector], result, body)
