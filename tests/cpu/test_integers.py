"""Convolutions of bytes, which must be exact whichever method takes them."""

import re

import numpy as np
import pytest
from network import Network


def draw(network, dtype, *shape):
    """The first row has the largest magnitude that there is."""
    limits = np.iinfo(dtype)
    array = network.random.integers(limits.min, limits.max + 1, shape, dtype)
    array[0] = limits.min or limits.max
    return array


def widened(network, *operands):
    return [network.operation("convert", [x], "", x.shape, "i32") for x in operands]


def convolve(network, x, kernel):
    shape = (*x.shape[:3], kernel.shape[0])
    borders = ", low = [0, 1, 1, 0], high = [0, 1, 1, 0], interior = [0, 0, 0, 0]"
    padded = (shape[0], shape[1] + 2, shape[2] + 2, x.shape[3])
    zero = network.emit("constant dense<0> : RESULT", (), x.element)
    x, kernel = widened(
        network, network.operation("pad", [x, zero], borders, padded, x.element), kernel
    )
    text = f"""convolution({x.name}, {kernel.name})
        dim_numbers = [b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f], window = {{}}
        {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
        : ({x.type}, {kernel.type}) -> RESULT"""
    return network.emit(text, shape, "i32")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("dtype", "filter_dtype", "channels", "side", "patch"),
    [
        (np.int8, np.int8, 32, 11, 6),
        (np.uint8, np.int8, 32, 12, 6),
        (np.uint8, np.uint8, 32, 12, 4),  # the larger transform of its filter would not fit
        (np.uint8, np.uint8, 917, 6, 4),
        (np.uint8, np.uint8, 918, 6, None),  # the largest sums would lose their top bits
    ],
)
def test_winograd_is_exact_for_bytes_or_else_not_used(
    croft, dtype, filter_dtype, channels, side, patch
):
    network = Network()
    image = draw(network, dtype, 2, side, side, channels)
    # These signs make the transforms as large as they get.
    signs = np.resize([1, 1, 1, 0, 0], side)
    limits = np.iinfo(dtype)
    image[1, ..., ::2] = np.where(signs[:, None] == signs, limits.max, limits.min)[..., None]
    kernel = network.weight(draw(network, filter_dtype, 16, 3, 3, channels))
    croft.check(network, convolve(network, network.input(image), kernel))
    assert (croft.run(network) == croft.run(network, "--device=reference")).all()
    graph = croft.call("dump", croft.model, "--target=x86-64-v3", "--after=winograd")
    assert {int(size) for size in re.findall(r"i16\[(\d), \1, ", graph)} == {patch} - {None}
    for target in "x86-64-v3+avxvnni", "aarch64+dotprod":
        graph = croft.call("dump", croft.model, f"--target={target}", "--after=winograd")
        assert "i16[" not in graph
