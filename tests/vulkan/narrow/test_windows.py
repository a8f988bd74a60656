"""An invocation of a depthwise convolution loads what a block of windows shares once."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import RANDOM, convolve, model


def depthwise(filters, stride, sizes):
    """Between two transposes, so that the input has its channels last."""
    pads = [filters.shape[-1] // 2] * 4
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"], perm=[0, 3, 1, 2]),
        helper.make_node(
            "Conv", ["t", "w"], ["c"], group=len(filters), pads=pads, strides=[stride] * 2
        ),
        helper.make_node("Transpose", ["c"], ["y"], perm=[0, 2, 3, 1]),
    ]
    return model(nodes, {"x": (np.float32, [*sizes, len(filters)])}, {"w": filters})


@pytest.mark.parametrize("gpu", ["baseline"], indirect=True)
@pytest.mark.parametrize(("stride", "shapes"), [(1, [(2, 7, 9), (1, 1, 3)]), (2, [(1, 9, 11)])])
def test_blocks_at_the_edges_and_images_smaller_than_a_block(gpu, stride, shapes):
    filters = RANDOM.integers(-3, 4, (8, 1, 3, 3)).astype(np.float32)
    for shape in shapes:
        x = RANDOM.integers(-3, 4, (*shape, 8)).astype(np.float32)
        y = gpu.run(depthwise(filters, stride, "nhw"), x)
        expected = convolve(x.transpose(0, 3, 1, 2), filters, stride, 1, 8)
        np.testing.assert_array_equal(y, expected.transpose(0, 2, 3, 1))
        assert gpu.listing(ending="schedule").startswith("schedule kind=window")


def test_a_block_of_eight_loads_each_input_and_weight_once(vulkan):
    vulkan.compile(depthwise(np.ones((96, 1, 5, 5), np.float32), 1, [32, 28, 28]), "vulkan")
    (loop,) = vulkan.folder.glob("dump/*contraction*.loop")
    assert loop.read_text().count("f32x4 = load") == (2 + 4) * (4 + 4) + 25
