"""--quantize, against the gguf package, numpy and ONNX Runtime's quantize_dynamic."""

import json
import re
import zipfile

import cases
import gguf
import numpy as np
import onnx
import pytest
from croft_command import CPU
from onnx import numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

RANDOM = np.random.default_rng(0)
GGML = {name: gguf.GGMLQuantizationType[name.upper()] for name in ("q8_0", "q4_0", "q4_k")}
FORMATS = ["int8", *GGML]


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def save(folder, text, **weights):
    model = cases.parse(text).model()
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def product(folder, w, rows="n"):
    real = "float16" if w.dtype == np.float16 else "float"
    ports = f"({real}[{rows}, {w.shape[0]}] x) => ({real}[{rows}, {w.shape[1]}] y)"
    return save(folder, ports + "{ y = MatMul(x, w) }", w=w)


def stored(croft, path, name):
    """Submits the model as m, and returns the weights that its bundle holds."""
    croft("submit", path, "--name=m", f"--quantize={name}", CPU)
    croft("pull", "m", "-o", croft.scratch / "m.zip", CPU)
    arrays = {}
    with zipfile.ZipFile(croft.scratch / "m.zip") as bundle:
        for weight in json.loads(bundle.read("manifest").split(b"\n", 1)[1])["weights"]:
            if weight["name"].startswith("#file/"):
                continue
            *shape, element = weight["type"].split("x")
            data = b"".join(bundle.read(f"blobs/{chunk}") for chunk in weight["chunks"])
            kind = {"ui8": np.uint8, "i8": np.int8, "f32": np.float32}[element]
            arrays[weight["name"]] = np.frombuffer(data, kind).reshape([*map(int, shape)])
    return arrays


def kept(croft, path, name, *flags):
    """The types of the weights that a model keeps."""
    text = croft("dump", path, f"--quantize={name}", "--after=import", *flags)
    return sorted(re.findall(r": (\w+\[.*\]) = weight", text))


def distance(ours, exact):
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact)


def awkward(inner, columns):
    w = normal(inner, columns) * RANDOM.uniform(0.01, 2, (inner // 32, columns)).repeat(32, 0)
    w[:, 0], w[:, 1], w[:, 2], w[:, 3] = 0, 3, np.abs(w[:, 2]) + 1, -np.abs(w[:, 3]) - 1
    w[:32, 4], w[40, 5] = 0, 50
    return w.astype(np.float32)


@pytest.mark.parametrize("name", GGML)
def test_blocks_mean_what_they_mean_to_gguf(croft, tmp_path, name):
    w = awkward(512, 41)
    path = product(tmp_path, w)
    (blocks,) = stored(croft, path, name).values()
    theirs = gguf.dequantize(blocks, GGML[name]).T
    if name != "q4_k":  # which gguf only reads
        assert (blocks == gguf.quantize(w.T.copy(), GGML[name])).all()
    x = np.eye(512, dtype=np.float32)
    assert (croft.run("m", {"x": x}, CPU)[0] == theirs).all()
    assert (croft.run("m", {"x": x[:2]}, "--device=reference")[0] == theirs[:2]).all()
    for rows in 1, 3, 512:
        (y,) = croft.run(path, {"x": x[-rows:]}, f"--quantize={name}")
        assert (y == theirs[-rows:]).all()
    for flag in "--device=vulkan", "--device=reference":
        for rows in slice(300, 301), slice(0, 512, 7):
            (y,) = croft.run(path, {"x": x[rows]}, f"--quantize={name}", flag)
            assert (y == theirs[rows]).all()


def test_q4_k_is_closer_than_q4_0_at_the_same_size(croft, tmp_path):
    w = normal(512, 64) * 0.02
    (blocks,) = stored(croft, product(tmp_path, w, 1), "q4_k").values()
    plain = gguf.quantize(w.T.copy(), GGML["q4_0"])
    assert blocks.size == plain.size
    error = distance(gguf.dequantize(blocks, GGML["q4_k"]).T, w)
    assert error < 0.87 * distance(gguf.dequantize(plain, GGML["q4_0"]).T, w)


@pytest.mark.parametrize("flag", [CPU, "--device=cpu", "--device=vulkan", "--device=reference"])
def test_int8_sums_are_exact(croft, tmp_path, flag):
    """Integers that span each row's range are their own codes."""
    w = RANDOM.integers(-127, 128, (301, 50)).astype(np.float32)
    w[0], w[:, 0], w[:, 1] = 127, 127, -127
    x = RANDOM.integers(-54, 201, (9, 301)).astype(np.float32)
    x[:, 0], x[:, 1], x[0, 2:] = -54, 200, 200
    x[1], x[2], x[3] = 254, -254, 0
    powers = np.float32(2) ** RANDOM.integers(-9, 9, 50).astype(np.float32)
    path = product(tmp_path, w * powers)
    for rows in 1, 9:
        (y,) = croft.run(path, {"x": x[:rows]}, "--quantize=int8", flag)
        np.testing.assert_allclose(y, x[:rows].astype(float) @ (w * powers), rtol=1e-6)


NETWORKS = {
    "linear layers": """(float[n, 5, 64] x, float[64, 96] w_a, float[96] w_b, float[40, 96] w_c)
        => (float[?, 40] y) <int64[2] s = {-1, 96}> { a = MatMul(x, w_a) b = Add(a, w_b)
        r = Relu(b) f = Reshape(r, s) y = Gemm<transB = 1>(f, w_c) }""",
    "convolutions": """(float[n, 32, 9, 11] x, float[64, 32, 3, 3] w_a, float[24, 64, 1, 1] w_b)
        => (float[n, 24, ?, ?] y) { a = Conv<pads = [1, 1, 1, 1]>(x, w_a) r = Relu(a)
        y = Conv<strides = [2, 2]>(r, w_b) }""",
    "a strided and dilated convolution": """(float[n, 32, 40] x, float[20, 32, 3] w_a)
        => (float[n, 20, ?] y)
        { y = Conv<pads = [3, 0], strides = [2], dilations = [2]>(x, w_a) }""",
    "a batch of weights": """(float[3, n, 64] x, float[3, 64, 20] w_a) => (float[3, n, 20] y)
        { y = MatMul(x, w_a) }""",
    "weights on the left": """(float[64, n] x, float[30, 64] w_a) => (float[30, n] y)
        { y = MatMul(w_a, x) }""",
    "parts of a weight": """(float[n, 32] x, float[64, 40] w_a) => (float[n, 40] y)
        { a, b = Split<num_outputs = 2>(w_a) p = MatMul(x, a) t = Tanh(x) q = MatMul(t, b)
        y = Add(p, q) }""",
    "a recurrent layer": """(float[20, n, 32] x, float[1, 96, 32] w_a, float[1, 96, 32] w_b)
        => (float[20, 1, n, 32] y) { y = GRU<hidden_size = 32>(x, w_a, w_b) }
        w_a: -0.2 0.2
        w_b: -0.2 0.2""",
}


@pytest.mark.parametrize("name", ["int8", "q8_0"])
@pytest.mark.parametrize("title", NETWORKS)
def test_each_kind_of_product_is_quantised(croft, tmp_path, title, name):
    case = cases.parse("sizes: n=1; n=6\n" + NETWORKS[title])
    path = case.save(tmp_path)
    assert not [kind for kind in kept(croft, path, name) if re.match(r"f32\[.*,", kind)]
    for feed in case.feeds(case.model()):
        (exact,) = cases.onnx_runtime(case.model()).run(None, feed)
        (y,) = croft.run(path, feed, f"--quantize={name}")
        assert 1e-4 < distance(y, exact) < 0.015


@pytest.mark.parametrize("title", ["linear layers", "convolutions"])
def test_int8_is_as_accurate_as_quantize_dynamic(croft, tmp_path, title):
    case = cases.parse("sizes: n=8\n" + NETWORKS[title])
    (feed,) = case.feeds(case.model())
    (exact,) = cases.onnx_runtime(case.model()).run(None, feed)
    # Its unsigned weights, since its sums of signed ones saturate on some processors.
    quantize_dynamic(case.save(tmp_path), tmp_path / "theirs.onnx", weight_type=QuantType.QUInt8)
    (theirs,) = cases.onnx_runtime(onnx.load(tmp_path / "theirs.onnx")).run(None, feed)
    (ours,) = croft.run(case.save(tmp_path), feed, "--quantize=int8")
    assert distance(ours, exact) <= 1.1 * distance(theirs, exact)


@pytest.mark.parametrize("name", ["int8", "q4_k"])
def test_f16_models(croft, tmp_path, name):
    w, x = normal(256, 40).astype(np.float16), normal(9, 256).astype(np.float16)
    (y,) = croft.run(product(tmp_path, w), {"x": x}, f"--quantize={name}")
    assert y.dtype == np.float16
    assert 2e-3 < distance(y, x.astype(float) @ w) < {"int8": 0.015, "q4_k": 0.08}[name]


def test_activations_that_are_not_finite_reach_their_rows_alone(croft, tmp_path):
    w, x = normal(64, 40), normal(8, 64)
    x[1, 40], x[2, 7], x[3, 0], x[4, 9] = np.nan, np.inf, -np.inf, -np.nan
    x[5] *= 1e30
    x[6] *= 1e-30
    (y,) = croft.run(product(tmp_path, w), {"x": x}, "--quantize=int8")
    assert not np.isfinite(y[1:5]).any()
    assert all(distance(y[row], x[row].astype(float) @ w) < 0.02 for row in (0, 5, 6, 7))


@pytest.mark.parametrize(
    ("name", "factor", "odd", "reason"),
    [
        ("int8", 1, np.nan, "NaN or infinity"),
        ("q4_k", 1, -np.inf, "NaN or infinity"),
        ("q4_0", 1, 1e7, "too large"),
        ("q8_0", 1e-7, 0, "too small"),
    ],
)
def test_a_weight_that_the_format_cannot_hold_stays(croft, tmp_path, name, factor, odd, reason):
    w, x = normal(256, 8) * np.float32(factor), normal(2, 256)
    w[3, 2] = odd
    done, (y,) = croft.attempt_run(product(tmp_path, w, 2), {"x": x}, f"--quantize={name}")
    assert re.search(f"the weight w is not quantized: .*{reason}", done.stderr)
    np.testing.assert_allclose(y, x @ w, rtol=1e-4, atol=1e-4 * factor)


def test_a_row_that_the_block_does_not_divide_gets_a_wider_format(croft, tmp_path):
    assert kept(croft, product(tmp_path, normal(512, 8)), "q4_k") == ["ui8[8, 288]"]
    assert kept(croft, product(tmp_path, normal(96, 8)), "q4_k") == ["ui8[8, 102]"]
    path = product(tmp_path, normal(100, 8))
    assert kept(croft, path, "q4_k") == kept(croft, path, "q4_0") == ["f32[100, 8]"]
    assert "nothing was quantized" in croft.attempt("check", path, "--quantize=q4_0").stderr


@pytest.mark.parametrize("name", FORMATS)
def test_a_tied_embedding_is_stored_once_and_never_widened(croft, tmp_path, name):
    text = """(int64[n] i) => (float[n, 256] e, float[n, 300] y)
        { e = Gather(w, i) t = Transpose(w) y = MatMul(e, t) }"""
    w, i = normal(300, 256), np.array([299, 0, 7, -1])
    path = save(tmp_path, text, w=w)
    arrays = stored(croft, path, name)
    if name == "int8":
        table = arrays.pop("w") * arrays.pop("w#scales")[:, None]
    else:
        table = gguf.dequantize(arrays.pop("w"), GGML[name])
    assert not arrays and distance(table, w) < 0.1
    e, y = croft.run("m", {"i": i}, CPU, results=2)
    assert (e == table[i]).all()
    assert (croft.run("m", {"i": i}, "--device=reference", results=2)[0] == e).all()
    assert distance(y, e @ table.T) < (0.01 if name == "int8" else 1e-6)
    plan = croft("dump", path, f"--quantize={name}", "--after=plan")
    assert max(map(int, re.findall(r"(\d+) bytes", plan))) < w.nbytes / 3


def test_a_large_embedding_is_quantised_with_no_product(croft, tmp_path):
    w, i = normal(8192, 384), np.array([8191, 0, 77])
    path = save(tmp_path, "(int64[n] i) => (float[n, 384] y) { y = Gather(w, i) }", w=w)
    (y,) = croft.run(path, {"i": i}, "--quantize=q4_0")
    assert (y == gguf.dequantize(gguf.quantize(w[i], GGML["q4_0"]), GGML["q4_0"])).all()


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMul(x, w) y = Add(p, w)",
        "p = MatMul(x, w) y = Gemm<transB = 1>(p, w)",
        "y = Gather(w, i)",
    ],
)
def test_a_weight_with_other_uses_stays(croft, tmp_path, nodes):
    text = f"(float[32, 32] x, int64[32] i) => (float[32, 32] y) {{ {nodes} }}"
    assert kept(croft, save(tmp_path, text, w=normal(32, 32)), "int8") == ["f32[32, 32]"]


def test_a_sum_that_could_overflow_is_taken_in_floats(croft, tmp_path):
    w, x = np.ones((70000, 2), np.float32), np.ones((1, 70000), np.float32)
    (y,) = croft.run(product(tmp_path, w, 1), {"x": x}, "--quantize=int8")
    np.testing.assert_allclose(y, 70000, rtol=1e-4)


def test_other_formats_are_refused(croft, tmp_path):
    path = product(tmp_path, normal(32, 32))
    for name in "q5_k", "uint4", "":
        text = croft.refusal("submit", path, "--name=m", f"--quantize={name}", status=2)
        assert "int8, q8_0, q4_0, q4_k" in text or not name
