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


def scatter_add(size, count, element):
    table, scalar = tensor([size], element), tensor([], element)
    arguments = [table, tensor([count, 1], "i32"), tensor([count], element)]
    body = f"""%result = "stablehlo.scatter"(%a0, %a1, %a2) <{{scatter_dimension_numbers =
        #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
        index_vector_dim = 1>}}> ({{
        ^bb0(%old: {scalar}, %update: {scalar}):
          %sum = stablehlo.add %old, %update : {scalar}
          stablehlo.return %sum : {scalar}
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
