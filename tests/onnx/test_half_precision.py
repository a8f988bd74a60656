"""An f16 model is finite wherever ONNX Runtime is, and keeps its weights and caches in f16."""

import re

import cases
import numpy as np
import pytest

MODELS = {
    "a norm written out": """x: -900 900
        (float16[3, 64] x) => (y) { s = Mul(x, x) axes = Constant<value_ints = [1]>()
            m = ReduceMean(s, axes) d = Sqrt(m) y = Div(x, d) }""",
    "a sum inside a fused norm": """x: 35000 45000
        (float16[1, 3, 64] x, float16[64] w_g) => (y) {
            y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-6>(x, x, w_g) }""",
    "scores before their scale": """x: 30 60
        (float16[16, 64] x) => (y) { t = Transpose(x) s = MatMul(x, t)
            m = ReduceMax(s) d = Div(s, m) y = Softmax(d) }""",
    "a product between two others": """x: 100 300
        w_a: 10 20
        w_b: -0.0005 0.0005
        (float16[96, 128] x, float16[128, 96] w_a, float16[96, 64] w_b) => (y) {
            h = MatMul(x, w_a) r = Relu(h) y = MatMul(r, w_b) }""",
    "convolutions": """x: 100 300
        w_a: 10 20
        w_b: -0.0001 0.0001
        (float16[2, 8, 6, 6] x, float16[16, 8, 3, 3] w_a, float16[8, 16, 3, 3] w_b) => (y) {
            h = Conv(x, w_a) y = Conv<pads = [1, 1, 1, 1]>(h, w_b) }""",
    "a static count past the largest f16": """x: 0 0.5
        (float16[70000] x) => (y) { n = Size(x) c = Cast<to = 10>(n) s = ReduceSum(x)
            y = Div(s, c) }""",
    "a product of two constants": """x: 1000 2000
        w_k: 900 1000
        (float16[5] x, float16 w_k) => (y) { s = Mul(w_k, w_k) y = Div(s, x) }""",
    "a square of a tiny constant": """x: = [0, 1e-4, 1]
        w_k: 1e-4 1.1e-4
        (float16[3] x, float16 w_k) => (y) { e = Mul(w_k, w_k) s = Mul(x, x) a = Add(s, e)
            r = Sqrt(a) y = Div(x, r) }""",
    "two casts with a reshape between them": """x: 2000 9000
        (float[2, 4] x) => (y) { h = Cast<to = 10>(x) f = Flatten<axis = 0>(h)
            y = Cast<to = 1>(f) }""",
    "a cast that arithmetic follows": """x: 1e5 1e6
        (float[8] x) => (y) { h = Cast<to = 10>(x) y = Sqrt(h) }""",
    "a result that is used again": """x: 300 400
        (float16[8] x) => (y, s) { s = Mul(x, x) y = Sqrt(s) }""",
    "a scatter": """x: 300 400
        i: 0 7
        (float16[8] x, int64[8] i) => (y) { s = Mul(x, x)
            t = ScatterElements(s, i, s) y = Sqrt(t) }""",
    "two casts, which round": "(float[8] x) => (y) { h = Cast<to = 10>(x) y = Cast<to = 1>(h) }",
    "a test for overflow": """x: 200 300
        (float16[8] x) => (y) { s = Mul(x, x) y = IsInf(s) }""",
}


@pytest.mark.parametrize("device", ["cpu", "vulkan", "reference"])
@pytest.mark.parametrize("title", MODELS)
def test_nothing_overflows_on_the_way_to_a_result(croft, tmp_path, title, device):
    case = cases.parse(MODELS[title])
    model = case.model()
    feed = next(case.feeds(model))
    expected = cases.onnx_runtime(model).run(None, feed)
    assert np.isfinite(expected[0]).all()
    results = croft.run(case.save(tmp_path), feed, f"--device={device}", results=len(expected))
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype == np.float16:
            np.testing.assert_allclose(result, wanted, 2e-3, 1e-3 * np.abs(expected[0]).max())
        else:
            np.testing.assert_array_equal(result, wanted)


def test_a_constant_that_is_cast_equals_the_same_f16(croft, tmp_path):
    text = """(float16[2] x) => (y, z) <float[2] v = {0.1, 0.3}, float s = {0.2}> {
        a = Cast<to = 10>(v) b = Cast<to = 10>(s) y = Equal(x, a) z = Equal(x, b) }"""
    results = croft.run(cases.parse(text).save(tmp_path), {"x": np.float16([0.1, 0.2])}, results=2)
    np.testing.assert_array_equal(results, [[True, False], [False, True]])


def test_weights_and_a_cache_stay_in_f16(croft, tmp_path):
    text = """(float16[1, 256] x, float16[4096, 256] past, float16[256, 256] w_k, float16 w_s)
        => (y, present) { scaled = Mul(w_k, w_s) k = MatMul(x, scaled)
            present = Concat<axis = 0>(past, k) y = Gemm<transB = 1>(x, present) }"""
    plan = croft("dump", cases.parse(text).save(tmp_path), "--target=x86-64-v3", "--after=plan")
    views = {int(size) for size in re.findall(r" \+(\d+)\]", plan.partition("\nsteps")[2])}
    assert sorted(views)[-3:] == [2 * 256 * 256, 2 * 4096 * 256, 2 * 4097 * 256]


@pytest.mark.parametrize("title", ["a product between two others", "convolutions"])
def test_products_still_take_a_gpus_matrices(croft, tmp_path, title):
    path = cases.parse(MODELS[title]).save(tmp_path)
    croft("dump", path, "--target=vulkan+subgroup=32+matrix=16", f"--to={tmp_path}/dump")
    modules = [module.read_bytes() for module in tmp_path.glob("dump/*contraction*.spv")]
    assert len(modules) == 2
    assert all(b"SPV_KHR_cooperative_matrix" in module for module in modules)
