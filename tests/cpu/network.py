"""Writes small neural networks as StableHLO, with their weights as constants."""

import dataclasses

import numpy as np

ELEMENTS = {"float32": "f32", "int8": "i8", "uint8": "ui8", "int16": "i16", "int32": "i32"}


@dataclasses.dataclass
class Value:
    name: str
    shape: tuple
    element: str = "f32"

    @property
    def type(self):
        return "tensor<" + "".join(f"{size}x" for size in self.shape) + self.element + ">"


class Network:
    def __init__(self):
        self.random = np.random.default_rng(0)
        self.lines, self.arguments, self.inputs = [], [], []

    def numbers(self, *shape, scale=1.0):
        return (self.random.standard_normal(shape) * scale).astype(np.float32)

    def input(self, array, shape=None):
        value = Value(f"%a{len(self.inputs)}", shape or array.shape, ELEMENTS[array.dtype.name])
        self.arguments.append(value)
        self.inputs.append(array)
        return value

    def emit(self, text, shape, element="f32"):
        """RESULT in the text stands for the result's type."""
        value = Value(f"%v{len(self.lines)}", tuple(shape), element)
        self.lines.append(f"{value.name} = stablehlo.{text.replace('RESULT', value.type)}")
        return value

    def operation(self, name, operands, attributes, shape, element="f32"):
        names, types = (", ".join(getattr(x, part) for x in operands) for part in ("name", "type"))
        return self.emit(f"{name} {names}{attributes} : ({types}) -> RESULT", shape, element)

    def weight(self, array):
        text = f'constant dense<"0x{array.tobytes().hex()}"> : RESULT'
        return self.emit(text, array.shape, ELEMENTS[array.dtype.name])

    def map(self, name, *operands):
        return self.operation(name, operands, "", operands[0].shape)

    def spread(self, x, dimensions, like):
        if "?" not in like.shape:
            return self.operation("broadcast_in_dim", [x], f", dims = {dimensions}", like.shape)
        sizes = []
        for axis in range(len(like.shape)):
            size = self.operation("get_dimension_size", [like], f", dim = {axis}", (), "i32")
            sizes.append(self.operation("reshape", [size], "", (1,), "i32"))
        shape = self.operation("concatenate", sizes, ", dim = 0", (len(sizes),), "i32")
        attributes = f", dims = {dimensions}"
        return self.operation("dynamic_broadcast_in_dim", [x, shape], attributes, like.shape)

    def reduce_rows(self, name, x, initial):
        """Folds the last axis, and spreads the result along it again."""
        start, last = self.weight(np.float32(initial)), len(x.shape) - 1
        text = f"""reduce({x.name} init: {start.name}) applies stablehlo.{name}
            across dimensions = [{last}] : ({x.type}, {start.type}) -> RESULT"""
        return self.spread(self.emit(text, x.shape[:-1]), list(range(last)), x)

    def softmax(self, x):
        powers = self.map("subtract", x, self.reduce_rows("maximum", x, -np.inf))
        powers = self.map("exponential", powers)
        return self.map("divide", powers, self.reduce_rows("add", powers, 0))

    def dot(self, left, right, dimensions, shape, element="f32"):
        return self.operation("dot_general", [left, right], f", {dimensions}", shape, element)

    def dense(self, x, width):
        weights = self.weight(self.numbers(x.shape[1], width, scale=x.shape[1] ** -0.5))
        return self.dot(x, weights, "contracting_dims = [1] x [0]", (x.shape[0], width))

    def convolution(self, x, features, size=3, groups=1, channel_axis=3, supply=None):
        depth = x.shape[channel_axis] // groups
        kernel = self.numbers(size, size, depth, features, scale=(size * size * depth) ** -0.5)
        kernel = kernel if channel_axis == 3 else kernel.transpose(3, 2, 0, 1).copy()
        kernel = (supply or self.weight)(kernel)
        pad, kernel_order = [size // 2] * 2, "[0, 1, i, o]" if channel_axis == 3 else "[o, i, 0, 1]"
        order = "[b, 0, 1, f]" if channel_axis == 3 else "[b, f, 0, 1]"
        text = f"""convolution({x.name}, {kernel.name})
            dim_numbers = {order}x{kernel_order}->{order}, window = {{pad = [{pad}, {pad}]}}
            {{batch_group_count = 1 : i64, feature_group_count = {groups} : i64}}
            : ({x.type}, {kernel.type}) -> RESULT"""
        shape = list(x.shape)
        shape[channel_axis] = features
        return self.emit(text, shape)

    def batch_norm(self, x, channel_axis=3):
        for name in ("subtract", "multiply", "multiply", "add"):
            weights = self.weight(self.numbers(x.shape[channel_axis]))
            x = self.map(name, x, self.spread(weights, [channel_axis], x))
        return x

    def text(self, result):
        listed = ", ".join(f"{each.name}: {each.type}" for each in self.arguments)
        body = "\n".join([*self.lines, f"return {result.name} : {result.type}"])
        return f"func.func @main({listed}) -> {result.type} {{\n{body}\n}}\n"
