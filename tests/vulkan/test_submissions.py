"""What reaches the driver, on a device that is made to look as if it had memory of its own."""

import os
from collections import Counter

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
    arguments = [command, vulkan.model, "--device=vulkan", *INPUTS, *flags]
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
    # Before the uploads, each of three waves of kernels, the download, and the host.
    assert events(done)["barrier"] == 6


def test_a_lost_device_is_named(vulkan):
    done = call(vulkan, CHAINS, "run", LOSE_DEVICE="1")
    assert done.returncode == 1
    assert "the Vulkan device was lost" in done.stderr
