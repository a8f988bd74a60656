"""Products with weights that are quantised in blocks, against numpy and ONNX Runtime."""

import re

import cases
import numpy as np
import onnx
import pytest
from croft_command import CPU
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)


def packed(codes, bits):
    count = 8 // bits
    padded = np.pad(codes, [(0, 0), (0, -codes.shape[1] % count)]).astype(np.uint8)
    return sum(padded[:, i::count] << (bits * i) for i in range(count)).astype(np.uint8)


def save(folder, node, weights, inner, rows, real=np.float32):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(real))
    graph = helper.make_graph(
        node,
        "product",
        [helper.make_tensor_value_info("x", kind, [rows, inner])],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def nbits(folder, bits, block, zero, accuracy, inner, columns, rows="n", real=np.float32):
    """Writes a MatMulNBits, and returns its path and its weights as floats."""
    blocks = -(-inner // block)
    codes = RANDOM.integers(0, 1 << bits, (columns, blocks * block))
    codes[0] = (1 << bits) - 1  # with the row of largest inputs, the largest sums that there are
    scales = RANDOM.uniform(-0.1, 0.1, (columns, blocks)).astype(real)
    weights = {"codes": packed(codes, bits).reshape(columns, blocks, -1), "scales": scales}
    zeros = np.full((columns, blocks), 1 << (bits - 1))
    if zero == "packed":
        zeros = RANDOM.integers(0, 1 << bits, zeros.shape)
        weights["zeros"] = packed(zeros, bits)
    elif zero == "float":
        weights["zeros"] = zeros = RANDOM.uniform(0, 1 << bits, zeros.shape).astype(real)
    attributes = {"K": inner, "N": columns, "bits": bits, "block_size": block}
    node = helper.make_node(
        "MatMulNBits",
        ["x", *weights],
        ["y"],
        domain="com.microsoft",
        accuracy_level=accuracy,
        **attributes,
    )
    floats = (codes - zeros.astype(float).repeat(block, 1)) * scales.repeat(block, 1)
    return save(folder, [node], weights, inner, rows, real), floats[:, :inner].T


def activations(rows, inner, real=np.float32):
    x = RANDOM.standard_normal((rows, inner)).astype(real)
    x[:1] = -3
    x[1:2, : inner // 2] = 0
    return x


def as_int8(x, block):
    padded = np.pad(x.astype(np.float32), [(0, 0), (0, -x.shape[1] % block)])
    padded = padded.reshape(len(x), -1, block)
    peaks = np.abs(padded).max(2, keepdims=True)
    codes = np.rint(padded * (np.float32(127) / np.where(peaks, peaks, np.float32(1))))
    return (codes * (peaks / np.float32(127))).reshape(len(x), -1)[:, : x.shape[1]]


def check(croft, path, x, exact, weights, *flags, tolerance=2e-6):
    (y,) = croft.run(path, {"x": x}, *flags)
    bound = np.abs(exact).astype(float) @ np.abs(weights)
    assert y.shape == bound.shape
    assert (np.abs(y - exact.astype(float) @ weights) <= tolerance * bound).all()


SHAPES = [
    # bits, block, zero point, K, N
    (4, 32, None, 256, 136),
    (4, 32, "packed", 160, 251),
    (4, 16, "float", 200, 101),
    (4, 128, "packed", 384, 70),
    (4, 256, None, 256, 90),
    (2, 32, None, 192, 130),
    (2, 16, "packed", 176, 120),
    (8, 32, None, 128, 150),
    (8, 64, "packed", 200, 100),
    (4, 32, None, 8192, 3),
]


@pytest.mark.parametrize("accuracy", [0, 4])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_packed_weights_give_the_exact_sums(croft, tmp_path, shape, accuracy):
    bits, block, zero, inner, columns = shape
    path, weights = nbits(tmp_path, bits, block, zero, accuracy, inner, columns)
    for rows in (1, 7, 150):
        x = activations(rows, inner)
        check(croft, path, x, as_int8(x, block) if accuracy else x, weights)


@pytest.mark.parametrize("flag", [CPU, "--device=vulkan", "--device=reference"])
@pytest.mark.parametrize("rows", [1, 5])
def test_every_device_quantises_activations_alike(croft, tmp_path, flag, rows):
    path, weights = nbits(tmp_path, 4, 32, "packed", 4, 256, 72, rows)
    x = activations(rows, 256)
    check(croft, path, x, as_int8(x, 32), weights, flag)


@pytest.mark.parametrize("accuracy", [0, 4])
def test_f16_scales_and_activations(croft, tmp_path, accuracy):
    path, weights = nbits(tmp_path, 4, 32, None, accuracy, 256, 80, real=np.float16)
    x = activations(9, 256, np.float16)
    check(croft, path, x, as_int8(x, 32) if accuracy else x, weights, tolerance=2**-11)


def test_int8_activations_are_as_accurate_as_onnx_runtime_s(croft, tmp_path):
    path, weights = nbits(tmp_path, 4, 32, None, 4, 512, 96)
    x = activations(20, 512)
    (theirs,) = cases.onnx_runtime(onnx.load(path)).run(None, {"x": x})
    (ours,) = croft.run(path, {"x": x})
    exact = x @ weights
    assert 0 < np.linalg.norm(ours - exact) <= 1.01 * np.linalg.norm(theirs - exact)


def test_a_long_sum_that_threads_share_unevenly(croft, tmp_path):
    codes = RANDOM.integers(-127, 128, (70001, 2)).astype(np.int8)
    nodes = [
        helper.make_node("DequantizeLinear", ["codes", "scales"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    weights = {"codes": codes, "scales": np.float32([0.5, 2])}
    x = RANDOM.standard_normal((1, 70001)).astype(np.float32)
    check(croft, save(tmp_path, nodes, weights, 70001, 1), x, x, codes * weights["scales"])


def test_what_is_not_finite_reaches_its_row_alone(croft, tmp_path):
    path, _ = nbits(tmp_path, 4, 32, None, 4, 256, 80)
    x = activations(5, 256)
    x[2, 40], x[3, 7] = np.nan, np.inf
    (y,) = croft.run(path, {"x": x})
    assert np.isfinite(y).all(1).tolist() == [True, True, False, False, True]
    assert not np.isfinite(y[2:4]).any()


@pytest.mark.parametrize("block", [0, 32])
def test_dequantize_linear_keeps_signed_nibbles_packed(croft, tmp_path, block):
    codes = RANDOM.integers(-8, 8, (256, 96))
    scales = RANDOM.uniform(0.01, 0.1, (8, 96) if block else 96).astype(np.float32)
    nibbles = codes.astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    nodes = [
        helper.make_node(
            "DequantizeLinear", ["q", "s"], ["w"], axis=int(not block), block_size=block
        ),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    path = save(tmp_path, nodes, {"q": nibbles, "s": scales}, 256, "n")
    x = activations(11, 256)
    check(croft, path, x, x, codes * (scales.repeat(block, 0) if block else scales).astype(float))
    assert "i32[2, 6, 8, 4, 8] = compute" in croft(
        "dump", path, "--after=pack", "--target=x86-64-v3"
    )


@pytest.mark.parametrize(
    ("target", "bits", "instruction"),
    [
        ("x86-64-v3", 4, "vpmaddubsw"),
        ("x86-64-v3", 8, "vpmaddwd"),
        ("x86-64-v3+avxvnni", 4, "vpdpbusd"),
        ("x86-64-v4+avx512vnni", 8, "vpdpbusd"),
        ("aarch64", 4, "smull"),
        ("aarch64+dotprod", 4, "sdot"),
        ("aarch64+dotprod", 8, "sdot"),
        ("aarch64+dotprod+i8mm", 4, "smmla"),
        ("aarch64+dotprod+i8mm", 8, "smmla"),
    ],
)
def test_each_target_takes_its_best_instruction(croft, tmp_path, target, bits, instruction):
    path, _ = nbits(tmp_path, bits, 32, None, 4, 256, 128, 8)
    code = croft("dump", path, "--after=assembly", f"--target={target}")
    used = re.findall(r"\b(vpmaddubsw|vpmaddwd|vpdpbusd|smull|sdot|smmla)\b", code)
    assert max(set(used), key=used.count) == instruction
