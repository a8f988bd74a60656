"""Quantised weights stay packed, and are multiplied by the best instruction that a target has."""

import os
import re

import numpy as np
import pytest
from gguf_models import assert_logits, tied_model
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
    slow,
)


def instructions(gpu):
    found = re.findall(r"Op(SDot|CooperativeMatrixMulAdd)", gpu.listing())
    return set(found)


@pytest.mark.sweep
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
        (LAVAPIPE, 4, 32, True, 4, 21, {"CooperativeMatrixMulAdd"}),
        slow(NARROW, 4, 16, True, 4, 21, {"CooperativeMatrixMulAdd"}),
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


@pytest.mark.parametrize(
    ("gpu", "rows", "wanted"),
    [
        ("richest", 1, {"SDot"}),
        ("baseline", 40, set()),
        slow(NVIDIA, 40, {"CooperativeMatrixMulAdd"}),
    ],
    indirect=["gpu"],
)
def test_sums_of_unsigned_bytes_never_saturate(gpu, rows, wanted):
    x = RANDOM.integers(0, 256, (rows, 520), np.uint8)
    weights = {
        "w": RANDOM.integers(0, 256, (520, 37), np.uint8),
        "xz": np.uint8(3),
        "wz": np.uint8(1),
    }
    x[0], weights["w"][:, 0] = 255, 255
    node = helper.make_node("MatMulInteger", ["x", *weights], ["y"])
    y = gpu.run(model([node], {"x": (np.uint8, x.shape)}, weights), x, target=gpu.target)
    np.testing.assert_array_equal(y, (x.astype(int) - 3) @ (weights["w"].astype(int) - 1))
    assert instructions(gpu) == wanted


@pytest.mark.parametrize("gpu", ["richest"], indirect=True)
def test_a_convolution_of_bytes_pads_with_its_zero_point(gpu):
    x = RANDOM.integers(0, 256, (1, 12, 16, 15), np.uint8)
    weights = {"w": RANDOM.integers(-128, 128, (24, 12, 3, 3), np.int8), "zero": np.uint8(77)}
    node = helper.make_node("ConvInteger", ["x", *weights], ["y"], pads=[1] * 4)
    y = gpu.run(model([node], {"x": (np.uint8, x.shape)}, weights), x, target=gpu.target)
    np.testing.assert_array_equal(y, convolve(x.astype(int) - 77, weights["w"].astype(int), 1, 1))
    assert instructions(gpu) == {"SDot"}


def held_bytes(vulkan, path):
    """Of the weights, and what is derived from them, that calls read on an H100."""
    target = "vulkan+dot+bindings=32+shared_bytes=49152+subgroup=32+matrix=16+matrix_i8=16x16x32"
    done = vulkan.croft("dump", path, f"--target={target}", "--after=plan")
    assert done.returncode == 0, done.stderr
    head, steps = done.stdout.split("\nsteps")
    sizes = re.findall(r"^(?:weight|derived) (b\d+) .*?(\d+) bytes", head, re.MULTILINE)
    return sum(int(size) for name, size in sizes if f" {name}[" in steps)


@pytest.mark.parametrize(("accuracy", "real"), [(4, np.float32), (0, np.float16)])
def test_every_number_of_rows_reads_one_copy_of_the_weights(vulkan, accuracy, real):
    vulkan.write(nbits(4, 32, False, accuracy, 1024, 512, real=real)[0])
    assert held_bytes(vulkan, vulkan.model) == 1024 * 512 // 32 * (16 + np.dtype(real).itemsize)


@pytest.mark.parametrize("gpu", ["richest"], indirect=True)
@pytest.mark.parametrize("name", ["Q3_K", "IQ4_NL"])
def test_a_tied_embedding_is_held_once_in_its_own_bits(gpu, name):
    path, logits = gpu.folder / "tied.gguf", gpu.folder / "logits.npy"
    stored, table = tied_model(path, name)
    assert stored <= held_bytes(gpu, path) - 16 * 1024 <= 1.05 * stored  # the layer has 16 KiB
    flags = ["--tokens=1023", "--new-tokens=1", "--device=vulkan", f"--logits=@{logits}"]
    done = gpu.croft("generate", path, f"--target={gpu.target}", *flags)
    assert done.returncode == 0, done.stderr
    assert_logits(np.load(logits), table, 1023)


def test_nothing_but_the_next_token_leaves_the_gpu(vulkan):
    """Its logits take 4 KiB. The copies that are counted go either way."""
    path = vulkan.folder / "tied.gguf"
    tied_model(path, "Q4_0")

    def copied_bytes(tokens):
        flags = ["--tokens=7", f"--new-tokens={tokens}", "--no-stop", "--temperature=1"]
        environment = {"LD_LIBRARY_PATH": os.environ["SEPARATE_MEMORY"], "GALLIVM_PERF": "nopt"}
        done = vulkan.croft("generate", path, "--device=vulkan", *flags, **environment)
        assert done.returncode == 0, done.stderr
        return sum(map(int, re.findall(r"^(\d+) bytes$", done.stderr, re.MULTILINE)))

    assert 0 < copied_bytes(12) - copied_bytes(2) <= 10 * 128
