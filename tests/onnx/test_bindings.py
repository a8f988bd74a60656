"""An op with more operands than a GPU has bindings runs as several kernels."""

import re

import cases
import numpy as np
import pytest


@pytest.mark.parametrize(
    "text",
    [
        "(float[2, 1, 4] x, float[1, 12, 4] w_w, float[1, 12, 4] w_r, float[1, 24] w_b) => (y) {"
        " y = GRU<hidden_size = 4>(x, w_w, w_r, w_b) }",
        "(uint8[4, 8] a, uint8[8, 4] b, uint8 y0, uint8 z0) => (y) {"
        " y = MatMulInteger(a, b, y0, z0) }",
    ],
)
def test_an_op_of_many_operands_fits_four_bindings(croft, tmp_path, text):
    case, target = cases.parse(f"a: 0 9\nb: 0 9\n{text}"), "--target=vulkan+bindings=4"
    model, path = case.model(), case.save(tmp_path)
    feed = next(case.feeds(model))
    [result] = croft.run(path, feed, "--device=vulkan", target)
    np.testing.assert_allclose(result, cases.onnx_runtime(model).run(None, feed)[0], 1e-5, 1e-5)
    plan = croft("dump", path, target, "--after=plan")
    assert max(len(re.findall(r" b\d+\[", line)) for line in plan.splitlines()) == 4
