"""A loop over a few numbers is one dispatch, and a turn never copies the array that it updates."""

import re

import numpy as np
import pytest

# Each turn adds row i - 1 of the carried array to row i, and then uses the old row i once more.
SMOOTHING = """
func.func @main(%x: tensor<{rows}x{width}xf32>, %limit: tensor<f32>)
    -> tensor<{rows}x{width}xf32> {{
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %rows = stablehlo.constant dense<{rows}> : tensor<i32>
  %none = stablehlo.constant dense<0.0> : tensor<f32>
  %r:3 = stablehlo.while(%i = %one, %y = %x, %total = %none)
      : tensor<i32>, tensor<{rows}x{width}xf32>, tensor<f32>
  cond {{
    %inside = stablehlo.compare LT, %i, %rows : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %small = stablehlo.compare LT, %total, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %both = stablehlo.and %inside, %small : tensor<i1>
    stablehlo.return %both : tensor<i1>
  }} do {{
    %before = stablehlo.subtract %i, %one : tensor<i32>
    %last = stablehlo.dynamic_slice %y, %before, %zero, sizes = [1, {width}]
        : (tensor<{rows}x{width}xf32>, tensor<i32>, tensor<i32>) -> tensor<1x{width}xf32>
    %own = stablehlo.dynamic_slice %y, %i, %zero, sizes = [1, {width}]
        : (tensor<{rows}x{width}xf32>, tensor<i32>, tensor<i32>) -> tensor<1x{width}xf32>
    %sum = stablehlo.add %last, %own : tensor<1x{width}xf32>
    %next = stablehlo.dynamic_update_slice %y, %sum, %i, %zero
        : (tensor<{rows}x{width}xf32>, tensor<1x{width}xf32>, tensor<i32>, tensor<i32>)
        -> tensor<{rows}x{width}xf32>
    %corner = stablehlo.slice %own [0:1, 0:1] : (tensor<1x{width}xf32>) -> tensor<1x1xf32>
    %old = stablehlo.reshape %corner : (tensor<1x1xf32>) -> tensor<f32>
    %more = stablehlo.add %total, %old : tensor<f32>
    %after = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %after, %next, %more : tensor<i32>, tensor<{rows}x{width}xf32>, tensor<f32>
  }}
  return %r#1 : tensor<{rows}x{width}xf32>
}}
"""


@pytest.mark.parametrize("limit", [0, 17.5, 1e9])
@pytest.mark.parametrize("width", [1, 5, 9000])
def test_a_loop_updates_its_array_in_place(croft, tmp_path, width, limit):
    rows = 60
    croft.model.write_text(SMOOTHING.format(rows=rows, width=width))
    x = np.random.default_rng(0).integers(0, 4, (rows, width)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    inputs = f"--input=@{tmp_path}/x.npy", f"--input=f32={limit}"
    croft.call("run", croft.model, *inputs, f"--output=@{tmp_path}/y.npy", "--trace")

    totals = np.cumsum(x[1:, 0]) - x[1:, 0]
    turns = int((totals < limit).sum())
    expected = np.concatenate([np.cumsum(x[: turns + 1], 0), x[turns + 1 :]])
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected)
    if width < 100:
        assert croft.said.count("dispatch") < 8
    assert len(re.findall(rf"copy .*\b{x.nbytes}\b", croft.said)) <= 2
