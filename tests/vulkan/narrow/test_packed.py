"""Quantised weights stay packed, and are multiplied by the best instruction that a target has."""

import re

import numpy as np
import pytest
from onnx import helper
from onnx_models import (
    LAVAPIPE,
    NARROW,
    NVIDIA,
    RANDOM,
    as_int8,
    assert_product,
    convolve,
    model,
    nbits,
)


def instructions(gpu):
    found = re.findall(r"Op(SDot|CooperativeMatrixMulAdd)", gpu.listing())
    return set(found)


@pytest.mark.parametrize(
    ("gpu", "bits", "block", "has_zeros", "accuracy", "rows", "wanted"),
    [
        ("richest", 4, 32, False, 4, 1, {"SDot"}),
        ("richest", 2, 16, True, 4, 3, {"SDot"}),
        ("richest", 8, 32, True, 4, 21, {"SDot"}),
        ("richest", 4, 32, True, 0, 1, set()),
        ("baseline", 8, 64, False, 0, 2, set()),
        ("baseline", 2, 32, False, 0, 21, set()),
        ("baseline", 4, 32, True, 4, 21, set()),
        (LAVAPIPE, 4, 16, False, 4, 21, {"CooperativeMatrixMulAdd"}),
        (NARROW, 4, 32, True, 4, 21, {"CooperativeMatrixMulAdd"}),
    ],
    indirect=["gpu"],
)
def test_block_products_give_the_exact_sums(gpu, bits, block, has_zeros, accuracy, rows, wanted):
    product, weights = nbits(bits, block, has_zeros, accuracy, 192, 131, rows)
    x = RANDOM.standard_normal((rows, 192)).astype(np.float32)
    x[0] = -3
    y = gpu.run(product, x, target=gpu.target)
    assert_product(y, as_int8(x, block) if accuracy else x, weights)
    assert instructions(gpu) == wanted
