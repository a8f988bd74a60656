"""Attention is one kernel that stores no scores, on the CPU and on Vulkan, and gives what NumPy
gives in f64."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest

TYPES = {"float": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
TOLERANCES = {"float": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}
SCRATCH_BYTES = 320 << 10  # of a CPU's thread
LOWEST = np.finfo(np.float32).min
on_each_device = pytest.mark.parametrize("device", ["cpu", "vulkan"])


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def attend(q, k, v, mask=0.0, cap=None, scale=None):
    """Over batch, head, time and feature. A row with no score above -infinity gives NaN."""
    q, k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1).astype(np.float64) for x in (q, k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    scores = (np.tanh(scores / cap) * cap if cap else scores) + mask
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(3, keepdims=True))
        return powers / powers.sum(3, keepdims=True) @ v


def window(queries, keys, left=np.inf, right=0, past=0):
    ahead = np.arange(keys) - np.arange(queries)[:, None] - past
    return np.where((ahead <= right) & (-ahead <= left), 0, -np.inf)


def joined(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


class Model:
    def __init__(self, croft, device, text, opset=25):
        self.croft, self.device, self.path = croft, device, croft.scratch / "model.onnx"
        heading = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
        onnx.save(onnx.parser.parse_model(f"{heading} g {text}"), self.path)

    def __call__(self, **feed):
        """Also checks that the call ran one attention, and no other product or softmax."""
        flags = [f"--device={self.device}", "--trace"] + ["--guard-pages"] * (self.device == "cpu")
        done, results = self.croft.attempt_run(self.path, feed, *flags)
        assert done.returncode == 0, done.stderr
        self.kernels = re.findall(r"dispatch \S+ ([a-z]+)", done.stderr)
        assert sum(kind in ("attention", "decode") for kind in self.kernels) == 1
        assert "contraction" not in self.kernels
        if self.device == "cpu":
            assert max(map(int, re.findall(r"scratch=(\d+)", done.stderr))) < SCRATCH_BYTES
        self.allocated = sum(map(int, re.findall(r"allocate b\d+ (\d+)", done.stderr)))
        return results[0]


def typed(element, call, **shapes):
    """A graph that rounds its inputs to `element`, and gives f32. `call` reads them in capitals."""
    number = getattr(onnx.TensorProto, element.upper())
    ports = ", ".join(
        f"float[{', '.join(map(str, shape))}] {name}" for name, shape in shapes.items()
    )
    casts = " ".join(f"{name.upper()} = Cast<to = {number}>({name})" for name in shapes)
    return f"({ports}) => (y) {{ {casts} Y = {call} y = Cast<to = 1>(Y) }}"


def rounded(element, *shape):
    return numbers(*shape).astype(TYPES[element]).astype(np.float32)


@pytest.mark.sweep
@on_each_device
@pytest.mark.parametrize(
    ("element", "heads", "shared", "queries", "keys", "depth", "channels", "attributes"),
    [
        ("float", 2, 2, 70, 203, 40, 22, {}),
        ("float16", 6, 2, 150, 150, 80, 80, {"is_causal": 1, "softcap": 2.5}),
        ("bfloat16", 2, 1, 140, 140, 96, 64, {"left_window_size": 20, "right_window_size": 3}),
        ("float", 1, 1, 33, 70, 256, 256, {"is_causal": 1}),
        ("float16", 6, 2, 1, 1100, 21, 70, {"softcap": 1.5}),
        ("float", 16, 1, 1, 1100, 16, 16, {}),
    ],
)
def test_the_operator_is_one_kernel(
    croft, device, element, heads, shared, queries, keys, depth, channels, attributes
):
    q = rounded(element, 1, heads, queries, depth)
    k, v = (
        rounded(element, 1, shared, keys, depth)[..., ::-1],
        rounded(element, 1, shared, keys, channels),
    )
    listed = ", ".join(
        f"{name} = {value}" for name, value in ({"is_causal": 0} | attributes).items()
    )
    text = typed(element, f"Attention<{listed}>(Q, K, V)", q=q.shape, k=k.shape, v=v.shape)
    right = 0 if "is_causal" in attributes else attributes.get("right_window_size", np.inf)
    mask = window(queries, keys, attributes.get("left_window_size", np.inf), right)
    expected = attend(q, k, v, mask, attributes.get("softcap"))
    found = Model(croft, device, text)(q=q, k=k.copy(), v=v)
    np.testing.assert_allclose(found, expected, 0, TOLERANCES[element])


DYNAMIC = "(float[1, 2, n, 8] q, float[1, 1, m, 8] k, float[1, 1, m, 8] v{}) => (y) {{ {} }}"


@on_each_device
def test_memory_follows_the_lengths_and_not_their_product(croft, device):
    model = Model(croft, device, DYNAMIC.format("", "y = Attention(q, k, v)"))
    longest = 16384 if device == "cpu" else 1024
    for queries, keys in [(1, 1), (1, 16384), (3, 700), (9, 2), (20, 16384), (longest, longest)]:
        q, k = numbers(1, 2, queries, 8), numbers(1, 1, keys, 8)
        found = model(q=q, k=k, v=-k)
        np.testing.assert_allclose(found[:, :, -20:], attend(q[:, :, -20:], k, -k), 0, 2e-5)
        assert ("decode" in model.kernels) == (queries <= 4)
        assert model.allocated <= 2 * q.nbytes + (64 << 10)


@pytest.mark.parametrize("target", ["x86-64-v3", "vulkan"])
@pytest.mark.parametrize("element", TYPES)
def test_a_long_causal_mask_is_never_stored(croft, target, element):
    shape = (1, 2, 16384, 64)
    call = "Attention<is_causal = 1, left_window_size = 4096>(Q, K, V)"
    model = Model(croft, None, typed(element, call, q=shape, k=shape, v=shape))
    plan = croft("dump", model.path, f"--target={target}")
    assert len(re.findall(r"dispatch \S+ attention", plan)) == 1
    sizes = re.findall(r"(?:allocate|derived) b\d+ (\d+)", plan)
    assert 0 < sum(map(int, sizes)) <= 4 * 4 * np.prod(shape)


@on_each_device
def test_masked_blocks_are_not_read(croft, device):
    """A NaN among their values would come through a weight of zero."""
    call = "y = Attention<is_causal = 1, left_window_size = 30>(q, k, v)"
    q, k = numbers(1, 2, 640, 8), numbers(1, 1, 640, 8)
    v = k.copy()
    v[:, :, :128] = v[:, :, 512:] = np.nan
    found = Model(croft, device, DYNAMIC.format("", call))(q=q, k=k, v=v)
    expected = attend(q, k, k, window(640, 640, 30))
    np.testing.assert_allclose(found[:, :, 192:512], expected[:, :, 192:512], 0, 2e-5)


@on_each_device
def test_the_lowest_f16_masks_only_scores_that_cannot_make_up_for_it(croft, device):
    shape = (1, 1, 256, 8)
    text = typed("float16", "Attention<scale = 1.0>(Q, K, V, mask)", q=shape, k=shape, v=shape)
    model = Model(croft, device, text.replace(") =>", ", float16[256, 256] mask) =>"), opset=23)
    mask = np.maximum(window(256, 256), -65504).astype(np.float16)
    q, v = rounded("float16", *shape), rounded("float16", *shape)
    spoiled = v.copy()
    spoiled[:, :, 128:] = np.nan
    found = model(q=q, k=-q, v=spoiled, mask=mask)[:, :, :64]
    np.testing.assert_allclose(found, attend(q, -q, v, mask, scale=1)[:, :, :64], 0, 2e-3)
    large, k = np.full(shape, 128, np.float32), np.zeros(shape, np.float32)
    k[:, :, -1] = 128
    assert (model(q=large, k=k, v=v, mask=mask) == v[:, :, -1:]).all()


@pytest.mark.parametrize("mask", ["low = Constant<value_float = -1e9>()", "low = Identity(given)"])
def test_a_score_can_make_up_for_a_mask_of_a_billion(croft, mask):
    call = f"""{mask} none = Constant<value_float = 0.0>() mask = Where(seen, none, low)
        y = Attention<scale = 1.0>(q, k, v, mask)"""
    model = Model(croft, "cpu", DYNAMIC.format(", bool[n, m] seen, float given", call), opset=23)
    q, k, v = (
        np.full((1, 2, 256, 8), 3e4, "f4"),
        np.zeros((1, 1, 256, 8), "f4"),
        numbers(1, 1, 256, 8),
    )
    k[:, :, -1] = 3e4
    found = model(q=q, k=k, v=v, seen=window(256, 256) == 0, given=np.float32(-1e9))
    assert (found == v[:, :, -1:]).all()


@on_each_device
def test_a_window_over_16384_tokens_takes_memory_for_its_result_alone(croft, device):
    call = "y = Attention<is_causal = 1, left_window_size = 30>(q, k, v)"
    model, q, k = (
        Model(croft, device, DYNAMIC.format("", call)),
        numbers(1, 2, 16384, 8),
        numbers(1, 1, 16384, 8),
    )
    expected = attend(q[:, :, -100:], k, -k, window(100, 16384, 30, 0, 16284))
    np.testing.assert_allclose(model(q=q, k=k, v=-k)[:, :, -100:], expected, 0, 2e-5)
    assert model.kernels == ["attention"]
    assert model.allocated <= q.nbytes + (64 << 10)


PLAIN = (
    """t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Add(p, mask) w = Softmax(s) {}"""
)
CLEARED = """nan = IsNaN(w) zero = Constant<value_float = 0.0>() c = Where(nan, zero, w)"""


@on_each_device
@pytest.mark.parametrize(
    ("body", "keeps_nan", "empty_row"),
    [
        ("y = Attention<scale = 1.0>(q, k, v, mask)", True, 0),
        (PLAIN.format("y = MatMul(w, v)"), True, np.nan),
        (PLAIN.format(f"{CLEARED} y = MatMul(c, v)"), False, 0),
    ],
    ids=["operator", "plain", "cleared"],
)
def test_masked_rows_give_what_the_source_says(croft, device, body, keeps_nan, empty_row):
    model = Model(croft, device, DYNAMIC.format(", float[n, m] mask", body), opset=23)
    for queries, keys in [(4, 1100), (37, 203)]:
        q, k = numbers(1, 2, queries, 8), numbers(1, 1, keys, 8)
        mask = numbers(queries, keys) + window(queries, keys, 70, 0, keys // 2).astype(np.float32)
        mask[0], mask[1], mask[2, :-3], mask[2, -3:], mask[3, 5] = -np.inf, LOWEST, -1e9, 0, np.nan
        expected = attend(q, k, -k, mask, scale=1)
        expected[:, :, 0], expected[:, :, 3] = empty_row, np.nan if keeps_nan else 0
        np.testing.assert_allclose(model(q=q, k=k, v=-k, mask=mask), expected, 0, 2e-5)


@on_each_device
def test_multi_head_attention_takes_a_mask_of_flags(croft, device):
    text = """(float[2, n, 24] q, float[2, n, 24] k, int32[2, n] flags) => (y) {
        y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(
            q, k, k, "", flags) }"""
    q, k = numbers(2, 2, 90, 12), numbers(2, 2, 90, 12)[::-1]
    flags = (np.arange(90) < np.array([[90], [31]])).astype(np.int32)
    found = Model(croft, device, text)(q=joined(q), k=joined(k), flags=flags)
    mask = window(90, 90) + (flags[:, None, None] - 1) * 1e4
    np.testing.assert_allclose(found, joined(attend(q, k, k, mask)), 0, 2e-5)


@on_each_device
def test_grouped_query_attention_reads_no_spare_room(croft, device):
    text = """(float[2, n, 48] q, float[2, n, 16] k, float[2, 2, 900, 8] past, int32[2] last,
            int32 total) => (y) {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2,
            local_window_size = 600, softcap = 3.0>(q, k, k, past, past, last, total) }"""
    model, cache, last = Model(croft, device, text), numbers(2, 2, 900, 8), np.int32([799, 130])
    q, past = numbers(2, 6, 1, 8), cache.copy()
    past[0, :, 799:] = past[1, :, 130:] = np.nan
    fresh = np.stack([cache[0, :, 799:800], cache[1, :, 130:131]])
    found = model(q=joined(q), k=joined(fresh), past=past, last=last, total=np.int32(800))
    mask = np.stack([window(1, 900, 599, 0, place) for place in last])[:, None]
    np.testing.assert_allclose(found, joined(attend(q, cache, cache, mask, 3)), 0, 2e-5)
    assert "decode" in model.kernels


@on_each_device
def test_sinks_are_part_of_the_one_kernel(croft, device):
    text = """(float[1, n, 32] q, float[1, n, 16] k, float[1, 2, p, 8] past, int32[1] last,
            int32 total, float[4] sinks) => (y) {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
            q, k, k, past, past, last, total, "", "", "", "", sinks) }"""
    model, sinks = Model(croft, device, text), np.float32([-np.inf, 0, 4, 7])
    for fresh, total in [(70, 70), (1, 1100)]:
        q, k = numbers(1, 4, fresh, 8), numbers(1, 2, total, 8)
        feed = {"q": joined(q), "k": joined(k[:, :, -fresh:]), "past": k[:, :, :-fresh]}
        found = model(**feed, last=np.int32([total - 1]), total=np.int32(total), sinks=sinks)
        mask = np.zeros((4, fresh, total + 1))
        mask[..., :-1] = window(fresh, total, past=total - fresh)
        mask[..., -1] = sinks[:, None]
        k = np.pad(k, [(0, 0), (0, 0), (0, 1), (0, 0)])
        np.testing.assert_allclose(found, joined(attend(q, k, k, mask)), 0, 2e-5)


@on_each_device
def test_a_bias_by_distance_takes_no_memory_for_each_pair(croft, device):
    """As T5's is, it is looked up by the logarithm of the distance."""
    bias = """shape = Shape(q) two = Constant<value_int = 2>() n = Gather(shape, two)
        zero = Constant<value_int = 0>() one = Constant<value_int = 1>() keys = Range(zero, n, one)
        axes = Constant<value_ints = [1]>() queries = Unsqueeze(keys, axes)
        ahead = Sub(keys, queries)
        far = Abs(ahead) above = Add(far, one) real = Cast<to = 1>(above) log = Log(real)
        bucket = Cast<to = 7>(log) mask = Gather<axis = 1>(table, bucket)"""
    text = DYNAMIC.replace("m, 8", "n, 8").format(
        ", float[2, 12] table", f"{bias} {PLAIN.format('y = MatMul(w, v)')}"
    )
    model = Model(croft, device, text, opset=23)
    q, k, table = numbers(1, 2, 300, 8), numbers(1, 1, 300, 8), numbers(2, 12)
    buckets = np.log(1 + abs(np.arange(300) - np.arange(300)[:, None])).astype(int)
    expected = attend(q, k, k, table[:, buckets], scale=1)
    np.testing.assert_allclose(model(q=q, k=k, v=k, table=table), expected, 0, 2e-5)
    assert model.allocated < 300 * 300


@on_each_device
def test_a_mask_that_is_assigned_in_slices_is_not_stored(croft, device):
    """As transformers 4 adds padding to a causal mask: `mask[:, :m] = mask[:, :m] + padding`."""
    mask = """shape = Shape(q) two = Constant<value_int = 2>() n = Gather(shape, two)
        zero = Constant<value_int = 0>() one = Constant<value_int = 1>() times = Range(zero, n, one)
        axes = Constant<value_ints = [1]>() queries = Unsqueeze(times, axes)
        ahead = Less(queries, times) lowest = Constant<value_float = -3e38>()
        none = Constant<value_float = 0.0>() causal = Where(ahead, lowest, none)
        start = Constant<value_ints = [0]>() m = Shape(padding)
        corner = Slice(causal, start, m, axes)
        padded = Add(corner, padding) size = Shape(padded) count = Gather(size, one)
        columns = Range(zero, count, one) at = Expand(columns, size)
        mask = ScatterElements<axis = 1>(causal, at, padded)"""
    text = DYNAMIC.replace("m, 8", "n, 8").format(
        ", float[m] padding", f"{mask} {PLAIN.format('y = MatMul(w, v)')}"
    )
    model = Model(croft, device, text, opset=23)
    q, k, padding = numbers(1, 2, 300, 8), numbers(1, 1, 300, 8), numbers(200)
    padding[50:90] = -1e30
    expected = attend(q, k, k, window(300, 300) + np.pad(padding, (0, 100)), scale=1)
    np.testing.assert_allclose(model(q=q, k=k, v=k, padding=padding), expected, 0, 2e-5)
    assert model.allocated < 300 * 300


def test_weights_that_are_a_result_too_are_computed_once(croft):
    text = DYNAMIC.replace("(y)", "(y, w)").format(
        ", float[n, m] mask", PLAIN.format("y = MatMul(w, v)")
    )
    assert " attention_" not in croft("dump", Model(croft, None, text, opset=23).path)
