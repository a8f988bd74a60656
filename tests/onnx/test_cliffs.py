"""Models that the hunt in bench/ found far behind a peer. Each has the kernels that keep it level,
and gives ONNX Runtime's results at lengths on both sides of a vector."""

import re

import cases
import numpy as np
import pytest

LENGTHS = "sizes: n=1; n=7; n=8; n=45; n=150"
MASKED_STORE = r"store memory\d+ \S+ \S+ \S+"
VECTOR_DIVISION = r"x\d+ = (divide|remainder)"

# The model, a stage, and what its dump must hold and must not.
MODELS = {
    "a dynamic transposition is turned in registers": (
        f"{LENGTHS}\n(float[19, n] x) => (y) {{ y = Transpose(x) }}",
        ("schedule", "transpose=yes", None),
    ),
    "the last vector of a row steps back, and needs no mask": (
        "(float16[9, 14] x, float16[14] b) => (y) { y = Add(x, b) }",
        ("loop", "x8 = load", MASKED_STORE),
    ),
    "short last axes are interleaved in registers": (
        """(float[50, 2] x, uint8[3, 50] z) => (y, w) <int64[2] twice = {1, 2}> {
        y = Tile(x, twice)  w = Transpose(z) }""",
        ("loop", "shuffle", MASKED_STORE),
    ),
    "the middle of a wrapped or reflected row is a plain copy": (
        """sizes: n=6; n=45
        (float[3, n] x) => (y, z) <int64[4] pads = {0, 5, 0, 2}> {
        y = Pad<mode = "wrap">(x, pads)  z = Pad<mode = "reflect">(x, pads) }""",
        ("schedule", "kind=concatenation", None),
    ),
    "a dynamic row is padded in parts": (
        f"{LENGTHS}\n(float[3, n] x) => (y) <int64[4] p = {{0, 9, 0, 2}}> {{ y = Pad(x, p) }}",
        ("schedule", "kind=concatenation", None),
    ),
    "windows along a dynamic width share their loads": (
        f"""{LENGTHS}; n=9
        (float[2, 20, 3, n] x, float[24, 20, 1, 1] w_a, float[24, 1, 5, 5] w_b,
        float[16, 24, 1, 1] w_c) => (y) {{
        a = Conv(x, w_a)  b = Conv<group = 24, pads = [2, 2, 2, 2]>(a, w_b)
        c = MaxPool<kernel_shape = [2, 2], pads = [0, 0, 1, 1]>(b)  y = Conv(c, w_c) }}""",
        ("schedule", r"_5x5.schedule\nschedule kind=nest .* row_axis=i", None),
    ),
    "the phases of a transposed convolution share their rows": (
        """sizes: n=1 m=1; n=2 m=3; n=9 m=1; n=3 m=13
        (float[m, 8, m, n] x, float[16, 8, 3, 3] w_a, float[16, 16, 2, 2] w_b,
        float[16, 16, 1, 1] w_c) => (y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w_a)  b = ConvTranspose<strides = [2, 2]>(a, w_b)
        y = Conv(b, w_c) }""",
        ("schedule", "rows_first=yes", None),
    ),
    "a pooling computes the convolution of one channel that it reads": (
        """sizes: n=2; n=7; n=16; n=45
        (float[2, 1, 5, n] x, float[24, 1, 3, 3] w_a, float[24] w_b, float[16, 24, 1, 1] w_c)
        => (y) { a = Conv<pads = [1, 1, 1, 1]>(x, w_a, w_b)  b = Relu(a)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)  y = Conv(c, w_c) }""",
        ("plan", "_2x2", "_3x3"),
    ),
    "a roll of bytes is copied in parts": (
        """(uint8[5, 20] x) => (y) <int64[1] a = {0}, int64[1] b = {17}, int64[1] c = {20},
        int64[1] last = {1}> {
        u = Slice(x, b, c, last)  v = Slice(x, a, b, last)  y = Concat<axis = 1>(u, v) }""",
        ("schedule", "kind=concatenation", None),
    ),
    "no vector is divided by a dynamic size": (
        f"""{LENGTHS}; n=3
        (float[2, n] x) => (y) <int64[2] times = {{1, 5}}, int64[1] one = {{1}},
        int64[1] far = {{100000}}> {{ t = Tile(x, times)  y = Slice(t, one, far, one) }}""",
        ("loop", "x8 = load", VECTOR_DIVISION),
    ),
    "a norm before a product divides no position along its rows": (
        f"""{LENGTHS}
        (float[4, 8, n, 16] x, float[8] w_s, float[8] w_b, float[16, 10] w_m) => (y)
        <int64[3] rows = {{0, 8, -1}}> {{
        r = Reshape(x, rows)  v = InstanceNormalization(r, w_s, w_b)
        s = Shape(x)  u = Reshape(v, s)  g = Gelu(u)  y = MatMul(g, w_m) }}""",
        ("group", " tile ", r"\* 16 \+ i2\) /"),
    ),
    "a long reduction is cut within its rows": (
        """tolerance: 1e-3
        (float[5, 9001] x, float[5, 1] z) => (y) { t = Mul(x, z)  a = Abs(t)  y = ReduceSum(a) }""",
        ("group", r"over \[(10|5, 2)\] steps", r"k0[^\]]*[/%] 9001"),
    ),
    "a reduction of a transposed view reads in order": (
        "(float[300, 2] x) => (y) { t = Transpose(x)  y = ReduceMax(t) }",
        ("group", r"steps \[600\]", None),
    ),
    "a gather's checked indices need no guard": (
        "x: -50 49\n(float[50] table, int64[40] x) => (y) { y = Gather(table, x) }",
        ("group", r"%0\[maximum", r"%0\[.*, and\("),
    ),
    "a transposed convolution keeps whole vectors of columns": (
        """(float[1, 8, 9, 10] x, float[8, 16, 2, 2] w_f) => (y) {
        y = ConvTranspose<strides = [2, 2]>(x, w_f) }""",
        ("group", r"(16|64)\] steps \[8\] tile", None),
    ),
    "a convolution with two outputs takes its vectors along the image": (
        """(float[1, 8, 9, 64] x, float[8, 2, 3, 3] w_f) => (y) {
        y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w_f) }""",
        ("group", " tile ", r", 2\] steps .* tile"),
    ),
    "a filter of sines is worked out once, and tiled whatever the length": (
        """sizes: n=400; n=3000
        (float[1, 1, n] x, float[160, 1, 1] w_phase, float[1, 1, 171] w_tap) => (y) {
        t = Add(w_phase, w_tap)  f = Sin(t)  y = Conv<strides = [147]>(x, f) }""",
        ("plan", r"(?s)pack_.*\nsteps.*contraction_nx160", r"(?s)\nsteps.*map_160x171"),
    ),
    "a top k takes no pass for each result": (
        "(float[1, 9000] x) => (v, i) <int64[1] k = {100}> { v, i = TopK(x, k) }",
        ("import", r"size 16\n", r"size 100\n"),
    ),
}


@pytest.mark.parametrize("title", MODELS)
def test_a_cliff_stays_mended(croft, tmp_path, title):
    text, (stage, wanted, unwanted) = MODELS[title]
    case = cases.parse(text)
    model, path = case.model(), case.save(tmp_path)
    dump = croft("dump", path, f"--after={stage}", "--target=x86-64-v3")
    assert re.search(wanted, dump), dump
    assert not (unwanted and re.search(unwanted, dump)), dump
    tolerance = float(case.settings.get("tolerance", 1e-4))
    for feed in case.feeds(model):
        expected = cases.onnx_runtime(model).run(None, feed)
        results = croft.run(path, feed, "--guard-pages", results=len(expected))
        for result, right in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, right, tolerance, tolerance, strict=True)
