"""Ranks that depend on sizes, and axes that share a name but not a size."""

import re

import cases
import numpy as np
import pytest

SQUEEZE_IF = """
    shape = Shape<start = 0, end = 1>(x)  one = Constant<value_ints = [1]>()
    axis = Constant<value_ints = [0]>()  is_one = Equal(shape, one)
    s = If(is_one) <then_branch = a () => (u) { u = Squeeze(x, axis) },
                    else_branch = b () => (v) { v = Identity(x) }>"""

MODELS = {
    "a squeeze of every axis": """sizes: a=1 b=1; a=1 b=3; a=2 b=1; a=2 b=3; a=0 b=1
        (float[a, 1, b] x) => (y, z) { y = Squeeze(x) z = Shape(y) }""",
    "values that follow from a rank": """sizes: n=1; n=3
        (float[n, 4] x) => (y) { s = Squeeze(x) y = Softmax<axis = 0>(s) }""",
    "a squeeze as PyTorch writes it": f"""sizes: n=1; n=2
        (float[n, 5, 4] x, float[4, 3] w_m) => (y) {{ {SQUEEZE_IF} y = MatMul(s, w_m) }}""",
    "a squeeze inside a branch": f"""sizes: n=1 c=1; n=2 c=1; n=1 c=0
        flag: = c
        (bool flag, float[n, 4] x) => (y) {{ y = If(flag) <
            then_branch = c () => (t) {{ {SQUEEZE_IF} t = Relu(s) }},
            else_branch = d () => (e) {{ e = Neg(x) }}> }}""",
    "a squeeze of a size that comes from data": """sizes: k=0; k=1; k=2
        x: = [0, k > 1, 0, k > 0]
        (int32[4] x) => (y, z) { p = NonZero(x) y = Squeeze(p) z = Size(y) }""",
    "branches of two ranks on a condition from data": """sizes: c=0; c=1
        flag: = c
        (bool flag, float[2, 3] x) => (y) { y = If(flag) <
            then_branch = a () => (u) { u = ReduceSum<keepdims = 0>(x) },
            else_branch = b () => (v) { v = Neg(x) }> }""",
}


def check(croft, path, model, feed, device):
    expected = cases.onnx_runtime(model).run(None, feed)
    results = croft.run(path, feed, f"--device={device}", results=len(expected))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("device", ["cpu", "vulkan", "reference"])
@pytest.mark.parametrize("title", MODELS)
def test_a_rank_follows_the_sizes_of_each_call(croft, tmp_path, title, device):
    case = cases.parse(MODELS[title])
    model = case.model()
    for feed in case.feeds(model):
        check(croft, case.save(tmp_path), model, feed, device)


def test_a_port_states_its_largest_rank(croft, tmp_path):
    path = cases.parse(MODELS["a squeeze of every axis"]).save(tmp_path)
    assert "result[0]: ?x?xf32" in croft("check", path)
    assert "result[0]: 4xf32" in croft("check", path, "--dim=a=1", "--dim=b=4")


def test_a_case_that_is_wrong_fails_only_its_own_calls(croft, tmp_path):
    text = "(float[n, 2] x, float[2, 2] w_m) => (y) { s = Squeeze(x) y = Gemm(s, w_m) }"
    path = cases.parse(text).save(tmp_path)
    assert "3x2xf32" in croft("run", path, "--input=3x2xf32")
    assert "(Gemm): input 0 has rank 1" in croft.refusal("run", path, "--input=1x2xf32")


def test_a_branch_that_is_wrong_fails_only_the_calls_that_take_it(croft, tmp_path):
    text = """(bool wide, float[n, 2] x) => (y) <float[3, 1] m = {1, 2, 3}> { y = If(wide) <
        then_branch = a () => (u) { u = MatMul(x, m) },
        else_branch = b () => (v) { v = Neg(x) }> }"""
    words = ["run", cases.parse(text).save(tmp_path), "--input=x=2x2xf32=5"]
    assert "-5" in croft(*words, "--input=wide=i1=0")
    assert "(MatMul)" in croft.refusal(*words, "--input=wide=i1=1")


def test_past_the_limit_on_cases_an_axis_of_1_is_an_error(croft, tmp_path):
    path = cases.parse("(float[a, b, c, d, e, f, g] x) => (y) { y = Squeeze(x) }").save(tmp_path)
    assert "2x3xf32" in croft("run", path, "--input=2x1x1x1x1x1x3xf32")
    assert "at only 6 nodes" in croft.refusal("run", path, "--input=1x2x2x2x2x2x2xf32")


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


NAMESAKES = {
    "that never meet": ("y = Concat<axis = 0>(a, b)", [(2, 2), (5, 2), (0, 3)]),
    "that are broadcast": ("s = Add(a, b) y = MatMul(s, w_m)", [(3, 3), (1, 3), (3, 1), (1, 0)]),
    "of which a branch takes one": (
        """n = Size(b) zero = Constant<value_int = 0>() empty = Equal(n, zero)
        y = If(empty) <then_branch = t () => (u) { u = MatMul(a, w_m) },
                       else_branch = e () => (v) { v = Add(a, b) }>""",
        [(4, 0), (4, 4)],
    ),
    "whose sum is broadcast": (
        "s = Concat<axis = 0>(a, b) y = Add(s, c)",
        [(2, 1), (1, 0)],
    ),
}


@pytest.mark.parametrize("device", ["cpu", "vulkan", "reference"])
@pytest.mark.parametrize("title", NAMESAKES)
def test_axes_of_one_name_may_differ(croft, tmp_path, title, device):
    nodes, calls = NAMESAKES[title]
    inputs = "float[n, 4] a, float[n, 4] b, float[m, 4] c, float[4, 4] w_m"
    case = cases.parse(f"({inputs}) => (y) {{ {nodes} }}")
    for a, b in calls:
        feed = {"a": floats(a, 4), "b": floats(b, 4), "c": floats(3, 4)}
        check(croft, case.save(tmp_path), case.model(), feed, device)


def test_the_cases_of_a_model_share_its_packed_weights(croft, tmp_path):
    nodes = "s = Add(a, b) y = MatMul(s, w_m)"
    sizes = []
    for other in ("n", "m"):
        inputs = f"float[n, 64] a, float[{other}, 64] b, float[64, 64] w_m"
        path = cases.parse(f"({inputs}) => (y) {{ {nodes} }}").save(tmp_path)
        plan = croft("dump", path, "--target=x86-64-v3", "--after=plan")
        assert ("jump" in plan) == (other == "n")
        sizes.append(re.findall(r"^derived \w+ (\d+) bytes", plan, re.MULTILINE))
    assert sizes[0] == sizes[1] == ["16384"]
