"""Networks of bytes: their results are exact, and only bytes lie between their layers."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

TARGETS = ["x86-64-v2", "x86-64-v3", "x86-64-v3+avxvnni", "x86-64-v4+avx512vnni", "aarch64"]


class Graph:
    """Its scales are powers of two, so every way to work it out gives the same bytes."""

    def __init__(self, dtype=np.uint8):
        self.dtype, self.nodes, self.weights = dtype, [], []
        self.random = np.random.default_rng(0)

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, kind, *inputs, results=1, **attributes):
        names = [f"v{len(self.nodes)}.{i}" for i in range(results)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names if results > 1 else names[0]

    def rounded(self, x, zero=127, scale=2**-5):
        form = (
            self.weight(np.float32(scale)),
            self.weight(self.dtype(zero + np.iinfo(self.dtype).min)),
        )
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *form), *form)

    def layer(self, kind, *inputs, **attributes):
        return self.rounded(self.node(kind, *inputs, **attributes))

    def convolve(self, x, before, after, size=1, stride=1, groups=1, zero=127):
        codes = self.random.integers(-128, 128, (after, before // groups, size, size), np.int8)
        scales = 2.0 ** (self.random.integers(-7, -5, after) - int(np.log2(codes[0].size) / 2))
        kernel, bias = (
            self.node("DequantizeLinear", self.weight(array), self.weight(np.float32(s)), axis=0)
            for array, s in [(codes, scales), (codes[:, 0, 0, 0] * np.int32(9), scales / 32)]
        )
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": groups}
        return self.rounded(self.node("Conv", x, kernel, bias, **window), zero)

    def save(self, folder, x, shape, result):
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        ports = (
            [helper.make_tensor_value_info("x", kind, shape)],
            [onnx.ValueInfoProto(name=result)],
        )
        graph = helper.make_graph(self.nodes, "network", *ports, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
        onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
        return folder / "model.onnx"


def blocks_of_vision(graph):
    """A stem, and a block each of ResNet, MobileNet, YOLO and ResNeXt."""
    x = graph.convolve(graph.rounded("x"), 3, 32, 7, 2, zero=0)
    x = graph.layer("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    body = graph.convolve(graph.convolve(x, 32, 40, 3, 2, zero=0), 40, 48)
    x = graph.rounded(graph.node("Add", body, graph.convolve(x, 32, 48, 1, 2)), zero=0)
    x = graph.convolve(graph.convolve(x, 48, 48, 3, groups=48, zero=3), 48, 64)
    x = graph.layer("Mul", x, graph.rounded(graph.node("Sigmoid", x), 0, 2**-8))
    halves = [
        graph.rounded(half) for half in graph.node("Split", x, results=2, axis=1, num_outputs=2)
    ]
    added = graph.layer("Add", halves[1], graph.convolve(halves[1], 32, 32, 5, groups=32))
    x = graph.rounded(graph.node("Concat", *halves, added, axis=1), 100, 2**-4)
    return graph.convolve(graph.convolve(x, 96, 24), 24, 24, 3, groups=3)


def activation_types(text):
    """Activations are the tensors that have the batch, but for the input and the result."""
    return re.findall(r"%\d+: (\w+)\[[^]]*\bn0\b", text)[1:-1]


def by_onnx_runtime(path, x):
    """Unoptimised, it works in floats, and so no sum saturates."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_qdq_network_is_exact_and_stays_in_bytes(croft, tmp_path, dtype):
    graph = Graph(dtype)
    x = 2 * graph.random.standard_normal((2, 3, 70, 60), np.float32)
    path = graph.save(tmp_path, x, ["n", *x.shape[1:]], blocks_of_vision(graph))
    expected = by_onnx_runtime(path, x)
    assert len(np.unique(expected)) > 150
    np.testing.assert_array_equal(croft.run(path, {"x": x}, "--guard-pages")[0], expected)
    for target in TARGETS:
        text = croft("dump", path, f"--target={target}", "--after=group")
        assert set(activation_types(text)) <= {"ui8", "i8"}, target
        assert len(re.findall(r"\bexp\(", text)) == 1
        assert re.search(r"\[256\] = compute over \[256\].*\n.*exp\(", text)


def test_a_qoperator_network_is_exact_and_stays_in_bytes(croft, tmp_path):
    """YOLO's bottleneck, where each op has scales and zero points of its own."""
    graph = Graph()

    def form(scale=2**-5, zero=128, dtype=np.uint8):
        return graph.weight(np.float32(scale)), graph.weight(dtype(zero))

    def contributed(kind, *inputs):
        return graph.node(f"QLinear{kind}", *inputs, domain="com.microsoft")

    x = y = graph.node("QuantizeLinear", "x", *form())
    for _ in range(2):
        # Of 7 bits, so that ONNX Runtime's own sums do not saturate.
        codes = graph.weight(graph.random.integers(-64, 64, (32, 32, 3, 3), np.int8))
        bias = graph.weight(graph.random.integers(-999, 999, 32, np.int32))
        kernel = codes, *form(2**-9, 0, np.int8)
        y = graph.node("QLinearConv", y, *form(), *kernel, *form(), bias, pads=[1] * 4)
        gate = contributed("Sigmoid", y, *form(), *form(2**-8, 0))
        y = contributed("Mul", y, *form(), gate, *form(2**-8, 0), *form())
    y = contributed("Add", x, *form(), y, *form(), *form(2**-4))
    result = graph.node("DequantizeLinear", graph.node("MaxPool", y, kernel_shape=[2, 2]), *form())
    x = graph.random.standard_normal((2, 32, 20, 20), np.float32)
    path = graph.save(tmp_path, x, ["n", *x.shape[1:]], result)
    np.testing.assert_array_equal(croft.run(path, {"x": x})[0], by_onnx_runtime(path, x))
    types = activation_types(croft("dump", path, "--target=x86-64-v3+avxvnni", "--after=group"))
    assert set(types) == {"ui8"}


def spread_bytes(random, dtype, rows, length, zero):
    """Rows at each end of the range, at both in turn, all over it, and near the zero point."""
    x = np.clip(random.normal(zero, 30, (rows, length)).round(), 0, 255)
    patterns = [[255], [0], [255, 255, 0, 0], [255, 0], random.integers(0, 256, length)]
    for row, pattern in zip(x[::-1], patterns, strict=False):
        row[:] = np.resize(pattern, length)
    return (x + np.iinfo(dtype).min).astype(dtype)


@pytest.mark.parametrize("rows", [1, 3, 7, 203])
@pytest.mark.parametrize(
    ("dtype", "weight_dtype", "zero", "length", "columns"),
    [
        (np.uint8, np.int8, 0, 64, 48),
        (np.uint8, np.int8, 255, 1030, 37),
        (np.int8, np.int8, 131, 161, 130),
        (np.uint8, np.uint8, 90, 96, 64),
        (np.int8, np.uint8, 7, 13, 20),
    ],
)
def test_no_sum_of_bytes_saturates(
    croft, tmp_path, dtype, weight_dtype, zero, length, columns, rows
):
    graph = Graph()
    weights = spread_bytes(graph.random, weight_dtype, columns, length, 128).T
    point = dtype(zero + np.iinfo(dtype).min)
    result = graph.node("MatMulInteger", "x", graph.weight(weights), graph.weight(point))
    path = graph.save(tmp_path, point, ["n", length], result)
    x = spread_bytes(graph.random, dtype, rows, length, zero)
    found = croft.run(path, {"x": x}, "--guard-pages", "--threads=3")[0]
    np.testing.assert_array_equal(found, (x.astype(np.int64) - point) @ weights)


@pytest.mark.parametrize("share", [0.002, 0.02, 0.05])
@pytest.mark.parametrize("rows", [1, 50])
def test_a_few_outliers_among_bytes_are_exact(croft, tmp_path, share, rows):
    """Extremes lie side by side, at the ends of rows, and under the largest weights."""
    graph = Graph()
    weights = graph.random.choice(np.int8([-128, 127, 126]), (1000, 72))
    result = graph.node("MatMulInteger", "x", graph.weight(weights), graph.weight(np.uint8(128)))
    path = graph.save(tmp_path, np.uint8(0), ["n", 1000], result)
    pairs = graph.random.integers(100, 156, (rows, 500, 2), np.uint8)
    chosen = graph.random.random(pairs.shape[:2]) < share
    chosen[::3, [0, -1]] = True
    edges = np.uint8([0, 63, 64, 65, 191, 192, 193, 255])
    pairs[chosen] = graph.random.choice(edges, (chosen.sum(), 2))
    x = pairs.reshape(rows, -1)
    found = croft.run(path, {"x": x}, "--guard-pages", "--threads=3")[0]
    np.testing.assert_array_equal(found, (x.astype(np.int64) - 128) @ weights)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("aarch64", "smull"), ("aarch64+dotprod", "sdot"), ("aarch64+dotprod+i8mm", "usmmla")],
)
def test_each_arm_target_takes_its_best_instruction(croft, tmp_path, target, instruction):
    graph = Graph()
    weights = graph.weight(graph.random.integers(-128, 128, (64, 48), np.int8))
    path = graph.save(tmp_path, np.uint8(0), [24, 64], graph.node("MatMulInteger", "x", weights))
    code = croft("dump", path, "--after=assembly", f"--target={target}")
    used = re.findall(r"\b(smull|\w+dot|\w+mmla)\b", code)
    assert max(set(used), key=used.count) == instruction
