"""What reaches the driver, on a device that is made to look as if it had memory of its own."""

import os
import re
from collections import Counter

import numpy as np
import pytest
from vulkan_programs import function, tensor

EACH = tensor([64, 64])
PRODUCT = f"contracting_dims = [1] x [0] : ({EACH}, {EACH}) -> {EACH}"
INPUTS = ["--input=64x64xf32=0.015625", "--input=64x64xf32=3"]

LOOP = f"""%zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %end = stablehlo.constant dense<20> : tensor<i32>
    %count, %result = stablehlo.while(%i = %zero, %x = %a1) : tensor<i32>, {EACH}
    cond {{
      %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    }} do {{
      %next = stablehlo.add %i, %one : tensor<i32>
      %same = stablehlo.dot_general %a0, %x, {PRODUCT}
      %y = stablehlo.add %same, %a0 : {EACH}
      stablehlo.return %next, %y : tensor<i32>, {EACH}
    }}"""

# Two chains of two products, one after the other, and a product of their ends.
CHAINS = f"""%b = stablehlo.dot_general %a0, %a0, {PRODUCT}
    %c = stablehlo.dot_general %b, %b, {PRODUCT}
    %d = stablehlo.dot_general %a0, %a1, {PRODUCT}
    %e = stablehlo.dot_general %a0, %d, {PRODUCT}
    %result = stablehlo.dot_general %c, %e, {PRODUCT}"""


def call(vulkan, body, command, *flags, **environment):
    vulkan.model.write_text(function([EACH, EACH], EACH, body))
    return watch(vulkan, command, *INPUTS, *flags, **environment)


def watch(vulkan, command, *flags, **environment):
    arguments = [command, vulkan.model, "--device=vulkan", *flags]
    libraries = [os.environ["SEPARATE_MEMORY"], *filter(None, [os.getenv("LD_LIBRARY_PATH")])]
    return vulkan.croft(*arguments, LD_LIBRARY_PATH=":".join(libraries), **environment)


def events(done):
    assert done.returncode == 0, done.stderr
    return Counter(done.stderr.splitlines())


def test_a_counted_loop_and_its_transfers_are_one_submission(vulkan):
    done = call(vulkan, LOOP, "run", f"--expected_output=64x64xf32={3 + 20 / 64}")
    assert events(done)["submission"] == 1


def test_later_calls_record_nothing(vulkan):
    counts = events(call(vulkan, CHAINS, "bench", "--calls=5"))
    assert counts["submission"] > 5
    assert counts["recording"] == 1


def test_independent_kernels_share_their_barriers(vulkan):
    done = call(vulkan, CHAINS, "run", "--expected_output=64x64xf32=3")
    # Before the uploads, each of three phases of kernels, the download, and the host.
    assert events(done)["barrier"] == 6


def test_a_lost_device_is_named(vulkan):
    done = call(vulkan, CHAINS, "run", LOSE_DEVICE="1")
    assert done.returncode == 1
    assert "the Vulkan device was lost" in done.stderr


def test_an_integrated_gpu_stages_nothing(vulkan):
    flags = ["run", "--expected_output=64x64xf32=3"]
    assert events(call(vulkan, CHAINS, *flags))["copy"] == 3
    assert events(call(vulkan, CHAINS, *flags, INTEGRATED="1"))["copy"] == 0


def test_a_large_input_and_result_go_in_pieces(vulkan):
    values = np.arange(5_000_001, dtype=np.int32)
    kind = tensor(values.shape, "i32")
    vulkan.model.write_text(function([kind], kind, f"%result = stablehlo.negate %a0 : {kind}"))
    np.save(vulkan.folder / "x.npy", values)
    flags = [f"--input=@{vulkan.folder}/x.npy", f"--output=@{vulkan.folder}/y.npy"]
    assert events(watch(vulkan, "run", *flags))["copy"] == 2 * 3
    np.testing.assert_array_equal(np.load(vulkan.folder / "y.npy"), -values)
    assert "the Vulkan device was lost" in watch(vulkan, "run", *flags, LOSE_DEVICE="1").stderr


@pytest.mark.parametrize(
    ("products", "rows", "seconds", "device"),
    [(1, 2000, 2.4, {}), (8, 250, 2.4, {}), (1, 250, 0.6, {"INTEGRATED": "1"})],
)
def test_a_slow_gpu_ends_each_submission_before_its_watchdog_does(
    vulkan, products, rows, seconds, device
):
    """The work takes longer than the watchdog allows, in one dispatch, or in several."""
    x, w = tensor([rows, 512]), tensor([512, 512])
    names = ["%a0", *(f"%p{i}" for i in range(1, products)), "%result"]
    body = "\n".join(
        f"{made} = stablehlo.dot_general {taken}, %a1, contracting_dims = [1] x [0] "
        f": ({x}, {w}) -> {x}"
        for taken, made in zip(names, names[1:], strict=False)
    )
    vulkan.model.write_text(function([x, w], x, body))
    values = np.random.default_rng(0).normal(size=(rows, 512)).astype("f")
    np.save(vulkan.folder / "x.npy", values)
    np.save(vulkan.folder / "w.npy", np.roll(np.eye(512, dtype="f"), 1, axis=1))
    flags = [f"--input=@{vulkan.folder}/{name}.npy" for name in "xw"]
    flags += ["--target=vulkan", f"--output=@{vulkan.folder}/y.npy"]
    plan = vulkan.croft("dump", vulkan.model, "--target=vulkan", "--after=plan").stdout
    tiles = sum(map(int, re.findall(r"tiles=(\d+)", plan)))
    counts = events(watch(vulkan, "run", *flags, TILE_SECONDS=str(seconds / tiles), **device))
    assert counts["submission"] > 2 and (counts["piece"] > 0 or products > 1)
    np.testing.assert_array_equal(np.load(vulkan.folder / "y.npy"), np.roll(values, products, 1))
