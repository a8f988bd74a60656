"""Attention, convolutions and quantised products of 16-bit models run on cooperative matrices."""

import numpy as np
import pytest
from onnx import helper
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


def ports(feed):
    return {name: (array.dtype, list(array.shape)) for name, array in feed.items()}


@pytest.mark.parametrize(
    ("gpu", "depth", "channels", "causal"),
    [(LAVAPIPE, 16, 40, True), (NVIDIA, 12, 10, False), (INTEL, 16, 16, True)],
    indirect=["gpu"],
)
def test_attention_with_a_mask_and_shared_keys(gpu, depth, channels, causal):
    feed = {
        "q": halves(1, 2, 37, depth),
        "k": halves(1, 1, 70, depth),
        "v": halves(1, 1, 70, channels),
    }
    bias = np.triu(np.full((37, 70), -np.inf), 1)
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
    nodes.append(helper.make_node("Attention", ["q2", "k2", "v2"], ["mixed"]))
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
    expected = attended(feed["q"] * small.astype(float), keys, feed["v"], 0)
    np.testing.assert_allclose(y, expected, 0, 0.1)
    assert MULTIPLY in gpu.listing("attention")


@pytest.mark.parametrize("gpu", [NARROW], indirect=True)
def test_a_padded_convolution_after_an_activation(gpu):
    x, filters = halves(2, 16, 15, 15), halves(24, 16, 3, 3)
    nodes = [
        helper.make_node("LeakyRelu", ["x"], ["r"], alpha=0.5),
        helper.make_node("Conv", ["r", "w"], ["y"], pads=[1] * 4),
    ]
    y = gpu.run(model(nodes, ports({"x": x}), {"w": filters}), x, target=gpu.target)
    expected = convolve(np.maximum(x, x / 2).astype(float), filters.astype(float), 1, 1)
    np.testing.assert_allclose(y, expected, 1e-3, 1e-3)
    assert MULTIPLY in gpu.listing("contraction")


@pytest.mark.parametrize("gpu", [NVIDIA], indirect=True)
def test_four_bit_weights_are_widened_to_f16_for_many_rows(gpu):
    product, weights = nbits(4, 32, True, 0, 192, 131, 21, np.float16)
    x = halves(21, 192)
    assert_product(gpu.run(product, x, target=gpu.target), x, weights, 2**-11)
    assert MULTIPLY in gpu.listing("contraction")
