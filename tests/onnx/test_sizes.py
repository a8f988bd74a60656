"""A model with dynamic sizes has kernels for each bucket of row counts, and one set of weights."""

import re

import cases
import numpy as np
import pytest
from croft_command import CPU

# A gated block, and then logits for the last token of each text.
DECODER = """
    w_gate: -0.1 0.1
    w_up: -0.1 0.1
    w_down: -0.1 0.1
    (float[batch, length, 128] x, float[128] w_scale, float[128, 384] w_gate, float[128, 384] w_up,
     float[384, 128] w_down, float[128, 200] w_head) => (states, logits) {
        normed = SimplifiedLayerNormalization(x, w_scale)
        gate = MatMul(normed, w_gate)  up = MatMul(normed, w_up)  open = Sigmoid(gate)
        hidden = Mul(open, up)  down = MatMul(hidden, w_down)  states = Add(x, down)
        end = Constant<value_int = -1>()  last = Gather<axis = 1>(states, end)
        logits = MatMul(last, w_head) }"""
DECODER_WEIGHT_BYTES = 4 * 128 * (3 * 384 + 200)

MODELS = {
    "a decoder": DECODER,
    "results whose sizes come from data": """
        (float[batch, length, 128] x, float[128, 128] w_m) => (y, places) {
            y = MatMul(x, w_m)  level = Constant<value_float = 1.9>()
            high = Greater(x, level)  places = NonZero(high) }""",
    "an input and a repeat among the results": """
        (float[batch, length, 128] x, float[128, 128] w_m) => (y, again, same) {
            y = MatMul(x, w_m)  again = Identity(y)  same = Identity(x) }""",
    "a loop over time": """
        w_w: -0.1 0.1
        w_r: -0.1 0.1
        (float[length, batch, 32] x, float[1, 512, 32] w_w, float[1, 512, 128] w_r) => (y) {
            y = LSTM<hidden_size = 128>(x, w_w, w_r) }""",
    "axes that are broadcast in unusual calls": """
        (float[batch, length, 128] x, float[batch, length, 128] b, float[128, 128] w_m) => (y) {
            s = Add(x, b)  y = MatMul(s, w_m) }""",
    "heads with weights of their own": """
        (float[batch, length, 128] x, float[128, 240] w_m, float[batch, 12, length, length] p)
            => (y) {
            v = MatMul(x, w_m)  shape = Constant<value_ints = [0, 0, 12, 20]>()
            h = Reshape(v, shape)  t = Transpose<perm = [0, 2, 1, 3]>(h)  y = MatMul(p, t) }""",
    "attention over a cache": """
        opset: 23
        w_m: -0.1 0.1
        (float[batch, length, 128] x, float[batch, 2, past, 32] keys, float[128, 256] w_m)
            => (y, new_keys) {
            p = MatMul(x, w_m)  widths = Constant<value_ints = [128, 64, 64]>()
            q, k, v = Split<axis = 2>(p, widths)
            y, new_keys, new_values =
                Attention<q_num_heads = 4, kv_num_heads = 2>(q, k, v, , keys, keys) }""",
    "columns that end inside a tile": """
        (float[batch, length, 24] x, float[24, 1033] w_m) => (y) { y = MatMul(x, w_m) }""",
    "weights of 8 bits": """
        q: -100 100
        (int8[batch, length, 128] q, int8[128, 136] w_m) => (y) { y = MatMulInteger(q, w_m) }""",
}
# On both sides of each bucket's end, and with the rows along either axis.
CALLS = [(1, 1), (1, 2), (2, 2), (5, 1), (1, 8), (3, 3), (2, 16), (33, 1), (1, 256), (257, 1)]


def feed_of(case, batch, length):
    case.settings["sizes"] = f"batch={batch} length={length} past=300"
    return next(case.feeds(case.model()))


@pytest.mark.sweep
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("title", MODELS)
def test_every_bucket_gives_the_right_results(croft, tmp_path, title, device):
    case = cases.parse(MODELS[title])
    path, peer = case.save(tmp_path), cases.onnx_runtime(case.model())
    assert "case" in croft("dump", path, "--after=specialize")
    flags = ["--guard-pages"] if device == "cpu" else ["--device=vulkan"]
    for batch, length in CALLS if title == "a decoder" else [(1, 1), (1, 3), (5, 1), (3, 12)]:
        feed = feed_of(case, batch, length)
        expected = peer.run(None, feed)
        results = croft.run(path, feed, *flags, results=len(expected))
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, 1e-4, 1e-4, strict=True)


def dispatched(croft, path, feed, *flags):
    """The names and digests of the kernels of one call, in order."""
    done, _ = croft.attempt_run(path, feed, "--trace", *flags, results=0)
    assert done.returncode == 0, done.stderr
    plan = croft("dump", path, *(flag for flag in flags if not flag.startswith("--device")))
    known = dict(re.findall(r"^executable (e\d+) (.*)", plan, re.MULTILINE))
    return [known[number] for number in re.findall(r"dispatch (e\d+)", done.stderr)]


@pytest.mark.parametrize(
    ("flags", "buckets"),
    [
        ([CPU], [(1, 1), (2, 4), (5, 300)]),
        (["--target=vulkan", "--device=vulkan"], [(1, 1), (2, 8), (9, 32), (33, 256), (257, 300)]),
    ],
)
def test_the_number_of_rows_picks_the_kernels(croft, tmp_path, flags, buckets):
    case = cases.parse(DECODER)
    path = case.save(tmp_path)
    seen = []
    for least, most in buckets:
        kernels = dispatched(croft, path, feed_of(case, 1, least), *flags)
        assert dispatched(croft, path, feed_of(case, 1, most), *flags) == kernels
        assert kernels not in seen
        seen.append(kernels)


def test_one_token_takes_the_gemvs_of_a_static_build(croft, tmp_path):
    case = cases.parse(DECODER)
    path, flags = case.save(tmp_path), ["--target=vulkan", "--device=vulkan"]
    kernels = dispatched(croft, path, feed_of(case, 1, 1), *flags)
    static = ["--dim=batch=1", "--dim=length=1"]
    assert kernels == dispatched(croft, path, feed_of(case, 1, 1), *flags, *static)
    # The norm and both halves of the gate are one kernel.
    assert [name.split()[0] for name in kernels[:2]] == ["reduce_384_128", "contraction_128_384"]


def test_a_few_tokens_share_each_read_of_the_weights(croft, tmp_path):
    case = cases.parse(DECODER)
    path, flags = case.save(tmp_path), ["--target=vulkan", "--device=vulkan"]
    kernels = dispatched(croft, path, feed_of(case, 1, 3), *flags)
    assert [name.split()[0] for name in kernels[:2]] == [
        "reduce_nx4x384_128",
        "contraction_nx4x128_384",
    ]
    schedules = croft("dump", path, "--target=vulkan", "--after=schedule")
    assert re.search(r"contraction_nx4x128_384.*\n.*share_loads=yes", schedules)


def test_the_last_token_of_a_long_prompt_takes_a_gemv(croft, tmp_path):
    case = cases.parse(DECODER)
    path, flags = case.save(tmp_path), ["--target=vulkan", "--device=vulkan"]
    assert "contraction_200_128" in dispatched(croft, path, feed_of(case, 1, 300), *flags)[-1]
    assert "contraction_nx4x200_128" in dispatched(croft, path, feed_of(case, 4, 1), *flags)[-1]
    assert "contraction_nx200_128" in dispatched(croft, path, feed_of(case, 40, 2), *flags)[-1]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "target", ["x86-64-v2", "x86-64-v3", "x86-64-v4", "vulkan", "vulkan+software"]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_the_buckets_share_one_copy_of_each_weight(croft, tmp_path, target, transposed):
    text = DECODER
    if transposed:
        text = text.replace("float[384, 128] w_down", "float[128, 384] w_down")
        text = text.replace(
            "down = MatMul(hidden, w_down)", "t = Transpose(w_down) down = MatMul(hidden, t)"
        )
    plan = croft("dump", cases.parse(text).save(tmp_path), f"--target={target}")
    used = set(re.findall(r"\bb\d+", plan.partition("\nsteps")[2]))
    buffers = re.findall(r"^(?:weight|constant|derived) (b\d+) .*?(\d+) bytes", plan, re.MULTILINE)
    held = sum(int(size) for name, size in buffers if name in used)
    assert DECODER_WEIGHT_BYTES <= held <= 1.05 * DECODER_WEIGHT_BYTES


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_a_weight_is_packed_once_though_one_bucket_keeps_its_heads_apart(croft, tmp_path, target):
    case = cases.parse(MODELS["heads with weights of their own"])
    plan = croft("dump", case.save(tmp_path), f"--target={target}")
    assert re.findall(r"^derived \S+ (\d+) bytes", plan, re.MULTILINE) == [str(4 * 128 * 240)]


@pytest.mark.parametrize(
    "text",
    [
        "(float[n, 16] x, float[16, 16] w_m) => (y) { y = MatMul(x, w_m) }",
        "(float[n, 50, 128] x, float[128, 128] w_m) => (y) { y = MatMul(x, w_m) }",
        "(float[1, 64, h, w] x, float[64, 64, 3, 3] w_f) => (y) { y = Conv(x, w_f) }",
    ],
    ids=["few weights", "always many rows", "an image"],
)
def test_no_copies_are_made_where_they_gain_nothing(croft, tmp_path, text):
    graph = croft("dump", cases.parse(text).save(tmp_path), "--after=specialize")
    assert graph.count(" steps [") == 1


def test_a_size_that_the_model_refuses_keeps_its_error(croft, tmp_path):
    text = """(float[n, 128] x, float[128, 128] w_m) => (y) {
        p = MatMul(x, w_m)  shape = Constant<value_ints = [-1, 256]>()  y = Reshape(p, shape) }"""
    path = cases.parse(text).save(tmp_path)
    assert "1x256xf32" in croft("run", path, "--input=2x128xf32")
    assert "0x256xf32" in croft("run", path, "--input=0x128xf32")
    assert "(Reshape)" in croft.refusal("run", path, "--input=1x128xf32")


@pytest.mark.parametrize("target", ["x86-64-v3", "vulkan"])
def test_no_sum_is_repeated_for_a_size_that_is_typically_1(croft, tmp_path, target):
    text = """(float[batch, length, 128] x, float[128, 128] w_m, float[n, 500] z) => (y, tiled) {
        y = MatMul(x, w_m)  axes = Constant<value_ints = [1]>()  count = Shape<end = 1>(x)
        sums = ReduceSum<keepdims = 0>(z, axes)  t = Tile(sums, count)  tiled = Neg(t) }"""
    graph = croft("dump", cases.parse(text).save(tmp_path), f"--target={target}", "--after=fuse")
    assert len(set(re.findall(r"over (\[.*\]) steps \[500\]", graph))) == 1


@pytest.mark.parametrize("result", ["Neg(joined)", "Identity(joined)"], ids=["a map", "an append"])
def test_each_operand_of_a_dynamic_concatenation_has_its_own_loop(croft, tmp_path, result):
    case = cases.parse(f"""sizes: n=3 a=20 b=33 c=9; n=2 a=1 b=0 c=8; n=1 a=0 b=7 c=0
        (float[n, a] x, float[n, b] y, float[n, c] z) => (w) {{
            joined = Concat<axis = 1>(x, y, z)  w = {result} }}""")
    path, model = case.save(tmp_path), case.model()
    assert "kind=concatenation" in croft("dump", path, "--target=x86-64-v3", "--after=schedule")
    for feed in case.feeds(model):
        (found,) = croft.run(path, feed, "--guard-pages")
        np.testing.assert_array_equal(found, cases.onnx_runtime(model).run(None, feed)[0])
