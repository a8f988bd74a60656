"""Quantised ops."""

import math

import numpy as np

from .graph import (
    APPROXIMATES,
    BLENDS,
    EXACT,
    ORDERED,
    ROUNDS,
    TAME,
)
from .maker import MS, SOME, WILD, maker, maybe, since
from .windows import kernel_shape, window


def scale_and_zero(g, dtype, shape=(), size=0.05):
    scale = g.either(g.numbers.uniform(0.3, 2, shape) * size, np.float32)
    g.inputs.update({scale: list(shape)} if scale in g.inputs else {})
    middle = 0 if np.dtype(dtype).kind == "i" else 128
    return scale, g.weight(g.numbers.integers(-20, 20, shape) * g.flag() + middle, dtype)


def small_weights(g, shape, dtype):
    """Of 7 bits: without VNNI, ONNX Runtime saturates the sums of pairs of larger products."""
    return g.weight(g.numbers.integers(-64, 64, shape) + (0 if dtype == np.int8 else 128), dtype)


@maker(4, "quantised")
def quantize(g):
    x = g.pick(SOME, level=ORDERED)
    dtype = g.choice([np.uint8, np.int8, since(g, 21, np.int16) or np.uint8])
    shape, attributes = (), {}
    if g.opset >= 13 and g.flag() and x.array.size:
        axis = attributes["axis"] = g.axis(x.rank)
        shape = [x.shape[axis]]
        if g.opset >= 21 and g.flag() and x.shape[axis] > 4:
            shape, attributes["block_size"] = x.shape, g.choice([2, 4])
            shape[axis] = math.ceil(shape[axis] / attributes["block_size"])
    scale, zero = scale_and_zero(g, dtype, shape)
    ties = g.chance(0.3)
    scale = g.weight(np.full(shape, 1.0), np.float32) if ties else scale
    integers = g.op("QuantizeLinear", x, scale, zero, kind=EXACT if ties else ROUNDS, **attributes)
    if g.chance(0.7):
        g.op("DequantizeLinear", integers, scale, zero, kind=ROUNDS, **attributes)


@maker(3, "quantised")
def dequantized_product(g):
    since(g, 13)
    x = g.pick([2, 3, 4], "Bb", exact=True, least=1)
    real = g.op("DequantizeLinear", x, *scale_and_zero(g, x.dtype), kind=ROUNDS)
    attributes = window(g, x.shape[2:]) if x.rank == 4 else {}
    shape = kernel_shape(g, x, attributes) if attributes else [x.shape[-1], g.size(1)]
    axis, dtype = 0 if attributes else g.flag(), g.choice([np.int8, np.uint8])
    form = scale_and_zero(g, dtype, g.choice([(), [shape[axis]]]))
    weights = g.op("DequantizeLinear", g.fresh(shape, dtype), *form, axis=axis, kind=ROUNDS)
    g.op("Conv" if attributes else "MatMul", real, weights, kind=ROUNDS, **attributes)


@maker(4, "quantised")
def integer_product(g):
    x = g.pick([2, 3, 4], "B", exact=True, least=1)
    attributes = window(g, x.shape[2:]) if x.rank > 2 and g.flag() else {}
    shape = kernel_shape(g, x, attributes) if attributes else [x.shape[-1], g.size(1)]
    dtype = g.choice([np.int8, np.uint8])
    weights, own, other = (
        small_weights(g, shape, dtype),
        scale_and_zero(g, x.dtype),
        scale_and_zero(g, dtype),
    )
    if g.flag():
        op = "ConvInteger" if attributes else "MatMulInteger"
        g.op(op, x, weights, maybe(g, own[1]), maybe(g, other[1]), **attributes)
        return
    bias = (
        maybe(g, g.weight(g.numbers.integers(-999, 999, shape[0]), np.int32))
        if attributes
        else None
    )
    inputs = [x, *own, weights, *other, *scale_and_zero(g, x.dtype, size=0.5), bias]
    g.op("QLinearConv" if attributes else "QLinearMatMul", *inputs, kind=ROUNDS, **attributes)


@maker(2, "quantised")
def dynamic_quantize(g):
    x = g.pick([2, 3], level=TAME, exact=True, least=1)
    if g.flag():
        g.op("DynamicQuantizeLinear", x, outputs=3, kind=ROUNDS)
        return
    columns = g.size(1)
    weights = small_weights(g, [x.shape[-1], columns], np.int8)
    form = scale_and_zero(g, np.int8, g.choice([(), [columns]]))
    g.op(
        MS + "DynamicQuantizeMatMul",
        x,
        weights,
        *form,
        maybe(g, g.fresh([columns])),
        kind=APPROXIMATES,
    )


@maker(2, "quantised")
def linear_operator(g):
    op = g.choice("Add Mul Sigmoid LeakyRelu GlobalAveragePool".split())
    x = g.pick(4 if "Pool" in op else SOME, "Bb", exact=True, least=1)
    inputs = [x, *scale_and_zero(g, x.dtype)]
    if op in ("Add", "Mul"):
        inputs += [g.partner(x, exact=True), *scale_and_zero(g, x.dtype)]
    g.op(f"{MS}QLinear{op}", *inputs, *scale_and_zero(g, x.dtype), kind=ROUNDS)


@maker(2, "quantised")
def packed_product(g):
    x = g.pick([2, 3], level=TAME, least=1)
    inner, columns, block, bits = x.shape[-1], g.size(1), g.choice([16, 32]), g.choice([4, 4, 8, 2])
    blocks = math.ceil(inner / block)
    weights = g.weight(g.draw([columns, blocks, block * bits // 8], np.uint8, TAME))
    scales = g.weight(g.numbers.uniform(0.01, 0.1, [columns, blocks]), np.float32)
    zeros = maybe(g, g.weight(g.draw([columns, math.ceil(blocks * bits / 8)], np.uint8, TAME)))
    attributes = {"K": inner, "N": columns, "bits": bits, "block_size": block, "kind": BLENDS}
    g.op(
        MS + "MatMulNBits",
        x,
        weights,
        scales,
        zeros,
        None,
        maybe(g, g.fresh([columns])),
        **attributes,
    )


@maker(2, "quantised")
def packed_weights(g):
    since(g, 21)
    x, columns = g.pick([2, 3], level=TAME, least=1), g.size(1)
    block, rows = g.choice([2, 16]), x.shape[-1]
    dtype = g.choice([np.int8, np.uint8])
    form = scale_and_zero(g, dtype, [math.ceil(rows / block), columns])
    integers = g.weight(g.draw([rows, columns], dtype, TAME))
    weights = g.op("DequantizeLinear", integers, *form, axis=0, block_size=block, kind=ROUNDS)
    g.op("MatMul", x, weights, kind=ROUNDS)


@maker(2, "quantised")
def fused_integer_product(g):
    x, columns = g.pick(2, "B", exact=True, least=1), g.size(1)
    own, other = scale_and_zero(g, x.dtype), scale_and_zero(g, np.int8, g.choice([(), [columns]]))
    if g.flag():
        weights, bias = (
            small_weights(g, [x.shape[1], columns], np.int8),
            maybe(g, g.fresh([columns])),
        )
        g.op(
            MS + "MatMulIntegerToFloat",
            x,
            weights,
            own[0],
            other[0],
            own[1],
            other[1],
            bias,
            kind=APPROXIMATES,
        )
        return
    flips = g.flag()
    weights = small_weights(g, [x.shape[1], columns][:: 1 - 2 * flips], np.int8)
    bias = maybe(g, g.weight(g.numbers.integers(-999, 999, columns), np.int32))
    result = scale_and_zero(g, x.dtype, size=0.5) * g.flag()
    g.op(
        MS + "QGemm",
        x,
        *own,
        weights,
        *other,
        bias,
        *result,
        transB=flips,
        alpha=maybe(g, 0.5),
        kind=APPROXIMATES,
    )


@maker(1, "quantised")
def linear_movement(g):
    x = g.pick(4, "Bb", exact=True, least=1)
    own, result = (scale_and_zero(g, x.dtype) for _ in "xy")
    if g.flag():
        other = [g.like(x.shape, x.dtype, exact=True), *scale_and_zero(g, x.dtype)]
        g.op(MS + "QLinearConcat", *result, x, *own, *other, axis=g.axis(4), kind=ROUNDS)
    else:
        attributes = window(g, x.shape[2:], False) | {"count_include_pad": g.flag()}
        g.op(MS + "QLinearAveragePool", x, *own, *result, kind=ROUNDS, **attributes)


@maker(1, "quantised")
def packed_gather(g):
    rows, blocks = g.size(1), g.randint(1, 3)
    table = g.weight(g.draw([rows, blocks * 8], np.uint8, TAME))
    scales = g.weight(g.numbers.uniform(0.01, 0.1, [rows, blocks]), np.float32)
    indices = g.indices(g.shape(g.randint(1, 2), 1), rows, wild=WILD)
    outside = ((indices.array < -rows) | (indices.array >= rows)).any()
    g.op(
        MS + "GatherBlockQuantized",
        table,
        indices,
        scales,
        block_size=16,
        kind=ROUNDS,
        invalid=outside,
    )
