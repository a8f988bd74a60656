"""The GPUs of Arm boards, with the limits and subgroups that Mesa's drivers report for them."""

import json
import os
import re

import numpy as np
import pytest
from gguf_models import tied_model
from onnx import helper
from onnx_models import RANDOM, as_int8, assert_product, model, nbits

PI_4 = "vulkan+shared_bytes=16384+invocations=256+bindings=8"
PI_5 = f"{PI_4}+dot+subgroup=16"
MALI = "vulkan+dot+shared_bytes=32768+invocations=512+bindings=32+subgroup=16"
ADRENO_64 = "vulkan+dot+shared_bytes=16384+invocations=1024+bindings=32+subgroup=64"
ADRENO_128 = "vulkan+dot+shared_bytes=16384+invocations=1024+bindings=32+subgroup=128"


@pytest.mark.parametrize("target", [PI_4, PI_5, MALI, ADRENO_64, ADRENO_128])
def test_a_quantised_decoder_keeps_to_the_limits(vulkan, target):
    """The compiler itself refuses a kernel that passes any but `bindings`."""
    path, dump = vulkan.folder / "tied.gguf", vulkan.folder / "dump"
    tied_model(path, "Q6_K")
    done = vulkan.croft("dump", path, f"--target={target}", f"--to={dump}")
    assert done.returncode == 0, done.stderr
    limits = {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", target)}
    listings = [each.read_text() for each in dump.glob("*.spvasm")]
    assert max(
        len(set(re.findall(r"OpDecorate \S+ !0x21 (\S+)", text))) for text in listings
    ) in range(2, limits["bindings"] + 1)
    for text in listings:
        invocations = int(re.search(r"OpExecutionMode \S+ !0x11 !(\S+)", text)[1], 16)
        assert "OpGroupNonUniform" not in text or invocations % limits["subgroup"] == 0


@pytest.mark.parametrize("gpu", [PI_5, ADRENO_64, ADRENO_128], indirect=True)
def test_subgroups_combine_a_softmax_and_a_packed_product(gpu):
    x = RANDOM.standard_normal((3, 1024)).astype(np.float32)
    softmax = model([helper.make_node("Softmax", ["x"], ["y"])], {"x": (x.dtype, x.shape)}, {})
    y = gpu.run(softmax, x, target=gpu.target)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5)
    assert "ShuffleXor" in gpu.listing()
    product, weights = nbits(4, 32, True, 4, 1024, 131, 3)
    assert_product(gpu.run(product, x, target=gpu.target), as_int8(x, 32), weights)
    assert "ShuffleXor" in gpu.listing()


def peak_bytes(gpu, name, columns):
    """Of a process that adds 16 weights to its input: from the cache, and from a bundle."""
    weights = {f"w{i}": np.full(columns, i, np.float32) for i in range(16)}
    gpu.write(model([helper.make_node("Sum", ["x", *weights], ["y"])], {"x": ("f4", [1])}, weights))
    bundle = gpu.folder / f"{name}.zip"
    for words in [
        ["submit", gpu.model, f"--name={name}", "--target=vulkan"],
        ["pull", name, "--device=vulkan"],
        ["pull", name, "--target=vulkan", "-o", bundle],
    ]:
        done = gpu.croft(*words)
        assert done.returncode == 0, done.stderr
    flags = ["--device=vulkan", "--input=1xf32=1", "--calls=1", "--json"]
    reports = [gpu.croft("bench", source, *flags).stdout for source in (name, bundle)]
    return np.array([json.loads(report)["memory_bytes"] for report in reports])


@pytest.mark.skipif("sanitize" in os.getenv("CROFT", ""), reason="its shadow memory would count")
@pytest.mark.parametrize("gpu", [PI_4], indirect=True)
def test_weights_are_in_memory_once(gpu):
    """They take 64 MiB, and the result 4 MiB in each of its copies."""
    growth = peak_bytes(gpu, "large", 1 << 20) - peak_bytes(gpu, "small", 1 << 10)
    assert growth.max() < 96 << 20
