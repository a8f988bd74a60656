"""Products of bf16, for which some processors have an instruction."""

import numpy as np
import pytest
from network import Network

INSTRUCTIONS = {"x86-64-v4+avx512bf16": "vdpbf16ps", "aarch64+bf16": "bfdot"}


def rounded(network, x):
    return network.operation("convert", [x], "", x.shape, "bf16")


def halves(network, *shape):
    """Weights that are stored in bf16."""
    bits = (network.numbers(*shape).view(np.uint32) >> 16).astype(np.uint16)
    return network.emit(f'constant dense<"0x{bits.tobytes().hex()}"> : RESULT', shape, "bf16")


def uses_instruction(croft):
    (used,) = {
        name in croft.call("dump", croft.model, f"--target={target}", "--after=assembly")
        for target, name in INSTRUCTIONS.items()
    }
    return used


@pytest.mark.parametrize(
    ("rows", "dynamic", "length", "columns"),
    [(1, True, 512, 70), (3, True, 512, 70), (29, True, 512, 70), (40, False, 77, 130)],
)
def test_bf16_weights_take_the_instruction(croft, rows, dynamic, length, columns):
    network = Network()
    shape = ("?" if dynamic else rows, length)
    x = rounded(network, network.input(network.numbers(rows, length), shape))
    weights = halves(network, length, columns)
    product = network.dot(x, weights, "contracting_dims = [1] x [0]", (shape[0], columns))
    croft.check(network, product)
    assert uses_instruction(croft)


@pytest.mark.parametrize(("left", "right"), [(1, 1), (0, 0)])
def test_two_bf16_activations_take_the_instruction_in_either_order(croft, left, right):
    network = Network()
    shapes = [(200, 65) if left else (65, 200), (48, 65) if right else (65, 48)]
    a, b = (rounded(network, network.input(network.numbers(*shape))) for shape in shapes)
    croft.check(network, network.dot(a, b, f"contracting_dims = [{left}] x [{right}]", (200, 48)))
    assert uses_instruction(croft)


def test_a_bf16_convolution_takes_the_instruction(croft):
    network = Network()
    x = rounded(network, network.input(network.numbers(1, 9, 9, 8)))
    kernel = halves(network, 3, 3, 8, 40)
    text = f"""convolution({x.name}, {kernel.name})
        dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {{pad = [[1, 1], [1, 1]]}}
        {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
        : ({x.type}, {kernel.type}) -> RESULT"""
    croft.check(network, network.emit(text, (1, 9, 9, 40)))
    assert uses_instruction(croft)


def test_f32_activations_are_not_rounded_for_bf16_weights(croft):
    network = Network()
    weights = network.operation("convert", [halves(network, 64, 48)], "", (64, 48))
    x = network.input(network.numbers(20, 64))
    croft.check(network, network.dot(x, weights, "contracting_dims = [1] x [0]", (20, 48)))
    assert not uses_instruction(croft)
