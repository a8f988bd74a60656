"""A maker is a function that adds a node to a graph, or a few that go together.

What makers leave out is what docs/onnx.md lists: ONNX Runtime departs from the specification there,
or the specification leaves the result open.
"""

import numpy as np

from .graph import EXACT, ROUNDS, DiscardError

MS = "com.microsoft."
NUMBERS = "fdilbB"
ALL = NUMBERS + "?"
SOME = range(1, 5)
WILD = 0.15  # how often an index lies outside its range
GROUPS = {"plain": {}, "f32": {}, "quantised": {}}


def maker(weight=1, group="plain"):
    def register(function):
        GROUPS[group][function] = weight
        return function

    return register


def since(g, opset, value=None):
    """The value, if the graph's opset has it. With no value, it discards the node otherwise."""
    if value is None and g.opset < opset:
        raise DiscardError
    return value if g.opset >= opset else None


def maybe(g, value):
    return value if g.flag() else None


def rounding(x):
    return ROUNDS if x.dtype.kind == "f" else EXACT


def is_half(g):
    """An op that jumps must not see f16's rounding, which is as large as the shaking."""
    return g.real == np.float16


def with_axes(g, op, x, axes, opset, **attributes):
    """The axes are an attribute before this opset."""
    if g.opset < opset:
        return g.op(op, x, axes=axes or None, **attributes)
    return g.op(op, x, g.weight(axes, np.int64) if axes else None, **attributes)
