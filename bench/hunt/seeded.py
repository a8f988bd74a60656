"""The network of a seed: one layer, a chain of two or three, or a graph with skip connections."""

import math
from typing import Any

import numpy as np

from bench.hunt import learned, moving, reducing  # noqa: F401
from bench.hunt.network import MAKERS, N, Network, UnfitError, Value
from bench.hunt.pointwise import join

LENGTHS = [1, 2, 3, 2, 3, 7]  # by the seed's remainder
ELEMENTS = [20_000, 50_000, 100_000]  # of the first input, in the smaller case
TYPES = ["float32"] * 16 + ["float16", "float16", "int32", "int32", "uint8"]
TRIES = 100


def first_input(net: Network) -> Value:
    batch, side = net.choice([1, 1, 1, 2, 4]), net.choice([7, 14, 20, 32, 56])
    channels, features = net.choice([1, 3, 8, 16, 24, 32, 64]), net.choice([16, 40, 64, 100, 256])
    dims = net.choice(
        [
            [N],
            [N, net.choice([2, 3, 4, 10])],
            [N, features],
            [net.choice([1, 4, 32, 100]), N],
            [batch, N, features],
            [N, side, features],
            [batch, channels, N],
            [batch, features, N],
            [batch, 8, N, net.choice([16, 64])],
            [batch, channels, N, side],
            [batch, channels, side, N],
            [N, channels, side, side],
            [batch, N, side, channels],
            [1, min(channels, 16), N, 14, 14],
        ]
    )
    net.size = max(2, net.choice(ELEMENTS) // abs(math.prod(dims)))
    dtype = np.dtype(net.choice(TYPES))

    def integers(numbers: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return numbers.integers(0, 200, shape)

    return net.input(dims, dtype) if dtype.kind == "f" else net.input(dims, dtype, integers)


def next_layer(net: Network, values: list[Value], may_join: bool) -> Value | None:
    for _ in range(TRIES):
        before = dict(net.inputs), dict(net.weights)
        try:
            if may_join and net.random() < 0.4:
                return join(net, values[-1], net.choice(values))
            return net.choices([*MAKERS], [*MAKERS.values()])[0](net, values[-1])
        except UnfitError:
            net.inputs, net.weights = before
    return None


def network(seed: int) -> Network:
    net, length = Network(seed), LENGTHS[seed % len(LENGTHS)]
    while not net.layers:
        net.inputs.clear()
        try:
            values = [first_input(net)]
        except UnfitError:
            continue
        while len(net.layers) < length and (value := next_layer(net, values, length > 3)):
            values.append(value)
    return net
