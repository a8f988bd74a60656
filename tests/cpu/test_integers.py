"""Convolutions of bytes, which must be exact whichever method takes them."""

import numpy as np
import pytest
from network import Network


def draw(network, dtype, *shape):
    """The first row has the largest magnitude that there is."""
    limits = np.iinfo(dtype)
    array = network.random.integers(limits.min, limits.max + 1, shape, dtype)
    array[0] = limits.min or limits.max
    return array


def convolve(network, x, kernel):
    text = f"""convolution({x.name}, {kernel.name})
        dim_numbers = [b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f], window = {{pad = [[1, 1], [1, 1]]}}
        {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
        : ({x.type}, {kernel.type}) -> RESULT"""
    return network.emit(text, (*x.shape[:3], kernel.shape[0]), "i32")


@pytest.mark.parametrize(
    ("dtype", "channels", "transforms"),
    # Past 917 channels, the largest sums would lose their top bits.
    [(np.int8, 96, True), (np.uint8, 917, True), (np.uint8, 918, False)],
)
def test_winograd_is_exact_for_bytes_or_else_not_used(croft, dtype, channels, transforms):
    network = Network()
    x = network.input(draw(network, dtype, 2, *((9, 8) if channels < 100 else (4, 6)), channels))
    kernel = network.weight(draw(network, dtype, 16, 3, 3, channels))
    croft.check(network, convolve(network, x, kernel))
    assert (croft.run(network) == croft.run(network, "--device=reference")).all()
    graph = croft.call("dump", croft.model, "--target=x86-64-v3", "--after=winograd")
    assert ("i16[4, 4, " in graph) == transforms
