"""Builds one function out of many small cases, so that a device compiles them all at once."""

import numpy as np

ELEMENTS = {"b": "i1", "i": "i{}", "u": "ui{}", "f": "f{}", "c": "complex<f32>"}


def element_of(array):
    return ELEMENTS[array.dtype.kind].format(8 * array.dtype.itemsize)


def type_of(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{element_of(array)}>"


class Program:
    def __init__(self):
        self.random = np.random.default_rng(1)
        self.inputs, self.lines, self.results, self.expected = [], [], [], {}

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def integers(self, kind, *shape):
        limits = np.iinfo(kind)
        return self.random.integers(limits.min, limits.max, shape, kind, endpoint=True)

    def input(self, array):
        """Return the name and the type of a new argument."""
        self.inputs.append(np.asarray(array))
        return f"%in{len(self.inputs) - 1}", type_of(self.inputs[-1])

    def value(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def result(self, name, text, expected):
        self.results.append(self.value(text))
        self.expected[f"{len(self.results)} {name}"] = np.asarray(expected)

    def check(self, croft, device):
        arguments = ", ".join(f"%in{i}: {type_of(x)}" for i, x in enumerate(self.inputs))
        types = ", ".join(map(type_of, self.expected.values()))
        body = "\n".join([*self.lines, f"return {', '.join(self.results)} : {types}"])
        text = f"func.func @main({arguments}) -> ({types}) {{\n{body}\n}}\n"
        croft.expect(text, device, self.inputs, self.expected)
