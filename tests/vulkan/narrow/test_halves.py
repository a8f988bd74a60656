"""Attention, convolutions and quantised products of 16-bit models run on cooperative matrices."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import (
    INTEL,
    LAVAPIPE,
    NARROW,
    NVIDIA,
    RANDOM,
    assert_product,
    convolve,
    model,
    nbits,
    slow,
)

MULTIPLY = "OpCooperativeMatrixMulAdd"


def halves(*shape):
    return RANDOM.standard_normal(shape).astype(np.float16)


def attended(q, k, v, bias):
    group = q.shape[1] // k.shape[1]
    q, k, v = q.astype(float), k.astype(float).repeat(group, 1), v.astype(float).repeat(group, 1)
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1]) + bias
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True) @ v


def causal_bias(queries, keys):
    return np.triu(np.full((queries, keys), -np.inf), 1)


def ports(feed):
    return {name: (array.dtype, list(array.shape)) for name, array in feed.items()}


@pytest.mark.parametrize(
    ("gpu", "depth", "channels", "causal"),
    [slow(LAVAPIPE, 8, 40, True), slow(INTEL, 12, 10, False), slow(NVIDIA, 32, 16, True)],
    indirect=["gpu"],
)
def test_attention_with_a_mask_and_shared_keys(gpu, depth, channels, causal):
    feed = {
        "q": halves(1, 2, 37, depth),
        "k": halves(1, 1, 70, depth),
        "v": halves(1, 1, 70, channels),
    }
    bias = causal_bias(37, 70)
    if not causal:
        bias = feed["mask"] = halves(37, 70)
        bias[1, :-3], bias[2, 5] = -np.inf, np.nan
    node = helper.make_node("Attention", list(feed), ["y"], is_causal=causal)
    y = gpu.run(model([node], ports(feed), {}), *feed.values(), target=gpu.target)
    np.testing.assert_allclose(y, attended(feed["q"], feed["k"], feed["v"], bias), 2e-3, 2e-3)
    assert MULTIPLY in gpu.listing("attention")


@pytest.mark.parametrize("gpu", [LAVAPIPE], indirect=True)
def test_attention_keeps_the_range_of_f32_activations(gpu):
    """In the second head, the keys and values are far past the largest f16."""
    feed = {name: halves(1, 2, 40, 8) for name in "qkv"}
    large = np.float16([1, 2**12]).reshape(2, 1, 1)
    feed["q"] /= large
    steps = [
        ("k", "large", "k1"),
        ("k1", "large", "k2"),
        ("v", "large", "v1"),
        ("v1", "large", "v2"),
    ]
    nodes = [helper.make_node("Mul", [a, b], [c]) for a, b, c in [*steps, ("q", "small", "q2")]]
    nodes.append(helper.make_node("Attention", ["q2", "k2", "v2"], ["mixed"], is_causal=1))
    nodes += [helper.make_node("Div", [a, "large"], [b]) for a, b in [("mixed", "m"), ("m", "y")]]
    small = np.float16([1, 2**-4]).reshape(2, 1, 1)
    feed["k"] /= np.float16([1, 2**8]).reshape(2, 1, 1) ** 0.5
    y = gpu.run(
        model(nodes, ports(feed), {"large": large, "small": small}),
        *feed.values(),
        target=gpu.target,
    )
    keys = feed["k"] * large.astype(float) ** 2
    assert keys.max() > 65504
    expected = attended(feed["q"] * small.astype(float), keys, feed["v"], causal_bias(40, 40))
    np.testing.assert_allclose(y, expected, 0, 0.1)
    assert MULTIPLY in gpu.listing("attention")


@pytest.mark.parametrize("gpu", [NARROW], indirect=True)
def test_a_padded_convolution_is_one_kernel_and_keeps_the_range_of_f32(gpu):
    """Its images are 2^20 and 2^-20 times the usual size, and each fills whole tiles."""
    x, filters = halves(3, 8, 16, 16), halves(16, 8, 3, 3)
    weights = {"w": filters, "gain": np.float16([1, 2**10, 2**-10]).reshape(3, 1, 1, 1)}
    nodes = [helper.make_node("Mul", [a, "gain"], [b]) for a, b in [("x", "a"), ("a", "b")]]
    nodes.append(helper.make_node("Conv", ["b", "w"], ["c"], pads=[1] * 4))
    nodes += [helper.make_node("Div", [a, "gain"], [b]) for a, b in [("c", "d"), ("d", "y")]]
    y = gpu.run(model(nodes, ports({"x": x}), weights), x, target=gpu.target)
    np.testing.assert_allclose(
        y, convolve(x.astype(float), filters.astype(float), 1, 1), 1e-3, 1e-3
    )
    assert MULTIPLY in gpu.listing("contraction")
    assert "reduce" not in gpu.dispatches() and "rows" not in gpu.dispatches()


@pytest.mark.parametrize("gpu", [NVIDIA], indirect=True)
def test_four_bit_weights_are_widened_to_f16_for_many_rows(gpu):
    product, weights = nbits(4, 32, True, 0, 192, 131, 21, np.float16)
    x = halves(21, 192)
    assert_product(gpu.run(product, x, target=gpu.target), x, weights, 2**-11)
    assert MULTIPLY in gpu.listing("contraction")


@pytest.mark.parametrize("gpu", [NVIDIA], indirect=True)
def test_bf16_attention_is_valid_for_matrices(gpu):
    """No lavapipe has such matrices, so it cannot run."""
    bf16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
    inputs = dict.fromkeys("qkv", (bf16, [1, 2, 100, 64]))
    attention = model([helper.make_node("Attention", list(inputs), ["y"])], inputs, {})
    gpu.compile(attention, "vulkan+matrix_bf16+subgroup=32+matrix=16")
    (module,) = gpu.folder.glob("dump/*attention*.spvasm")
    assert MULTIPLY in module.read_text() and "SPV_KHR_bfloat16" in module.read_text()
