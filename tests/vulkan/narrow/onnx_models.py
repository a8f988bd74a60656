"""Small ONNX models with narrow weights, and what they compute in f64."""

import os

import numpy as np
import pytest
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)

# Shapes of cooperative matrices, for f16 and for bytes, as the fixture `gpu` takes them.
LAVAPIPE = "8x8x8,8x8x8"
NVIDIA = "16x16x16,16x16x32,subgroup=32"
NARROW = "16x8x8,16x8x32"
INTEL = "8x16x16,8x16x32,subgroup=16"


def slow(*values):
    """A case whose matrices take lavapipe several seconds to compile."""
    skip = pytest.mark.skipif("CROFT_TEST_SLOW" not in os.environ, reason="set CROFT_TEST_SLOW")
    return pytest.param(*values, marks=skip)


def model(nodes, inputs, weights):
    """`inputs` gives each name a type and a shape. The result is "y"."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)
        for name, (kind, shape) in inputs.items()
    ]
    constants = [
        numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    ]
    graph = helper.make_graph(
        nodes, "main", ports, [helper.make_empty_tensor_value_info("y")], constants
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def packed(codes, bits):
    count = 8 // bits
    padded = np.pad(codes, [(0, 0), (0, -codes.shape[1] % count)]).astype(np.uint8)
    return sum(padded[:, i::count] << (bits * i) for i in range(count)).astype(np.uint8)


def nbits(bits, block, has_zeros, accuracy, inner, columns, rows="n", real=np.float32):
    """A MatMulNBits, and its weights as floats."""
    blocks = inner // block
    codes = RANDOM.integers(0, 1 << bits, (columns, inner))
    codes[0], codes[1] = (1 << bits) - 1, 0  # with the largest inputs, the largest sums
    scales = RANDOM.uniform(-0.1, 0.1, (columns, blocks)).astype(real)
    weights = {"codes": packed(codes, bits).reshape(columns, blocks, -1), "scales": scales}
    zeros = np.full(scales.shape, 1 << (bits - 1))
    if has_zeros:
        zeros = RANDOM.integers(0, 1 << bits, zeros.shape)
        weights["zeros"] = packed(zeros, bits)
    sizes = {"K": inner, "N": columns, "bits": bits, "block_size": block}
    node = helper.make_node(
        "MatMulNBits",
        ["x", *weights],
        ["y"],
        domain="com.microsoft",
        accuracy_level=accuracy,
        **sizes,
    )
    floats = (codes - zeros.repeat(block, 1)) * scales.astype(float).repeat(block, 1)
    return model([node], {"x": (real, [rows, inner])}, weights), floats.T


def as_int8(x, block):
    blocks = x.astype(np.float32).reshape(len(x), -1, block)
    peaks = np.abs(blocks).max(2, keepdims=True)
    codes = np.rint(blocks * (np.float32(127) / peaks))
    return (codes * (peaks / np.float32(127))).reshape(x.shape)


def assert_product(y, x, weights, tolerance=2e-6):
    x = x.astype(float)
    assert y.shape == (len(x), weights.shape[1])
    assert (np.abs(y - x @ weights) <= tolerance * (np.abs(x) @ np.abs(weights))).all()


def convolve(images, filters, stride, pad, groups=1):
    padded = np.pad(images, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, filters.shape[2:], (2, 3))
    windows = windows[:, :, ::stride, ::stride]
    windows = windows.reshape(len(images), groups, -1, *windows.shape[2:])
    filters = filters.reshape(groups, -1, *filters.shape[1:])
    sums = np.einsum("bgihwyx,goiyx->bgohw", windows, filters)
    return sums.reshape(len(images), -1, *sums.shape[3:])
