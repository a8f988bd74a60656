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


@pytest.mark.sweep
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


# For each x, it counts the steps of Collatz's sequence, and keeps the most so far.
COLLATZ = """
!i = tensor<i32>
!b = tensor<i1>
!v = tensor<{size}xi32>
func.func @main(%x: !v) -> !v {{
  %zero = stablehlo.constant dense<0> : !i
  %one = stablehlo.constant dense<1> : !i
  %three = stablehlo.constant dense<3> : !i
  %n = stablehlo.get_dimension_size %x, dim = 0 : (!v) -> !i
  %r:3 = stablehlo.while(%i = %zero, %most = %zero, %y = %x) : !i, !i, !v
  cond {{
    %inside = stablehlo.compare LT, %i, %n : (!i, !i) -> !b
    stablehlo.return %inside : !b
  }} do {{
    %slice = stablehlo.dynamic_slice %y, %i, sizes = [1] : (!v, !i) -> tensor<1xi32>
    %start = stablehlo.reshape %slice : (tensor<1xi32>) -> !i
    %s:2 = stablehlo.while(%v = %start, %steps = %zero) : !i, !i
    cond {{
      %above = stablehlo.compare GT, %v, %one : (!i, !i) -> !b
      stablehlo.return %above : !b
    }} do {{
      %odd = stablehlo.and %v, %one : !i
      %next = "stablehlo.case"(%odd) ({{
        %half = stablehlo.shift_right_logical %v, %one : !i
        stablehlo.return %half : !i
      }}, {{
        %thrice = stablehlo.multiply %v, %three : !i
        %up = stablehlo.add %thrice, %one : !i
        stablehlo.return %up : !i
      }}) : (!i) -> !i
      %more = stablehlo.add %steps, %one : !i
      stablehlo.return %next, %more : !i, !i
    }}
    %larger = stablehlo.maximum %most, %s#1 : !i
    %update = stablehlo.reshape %larger : (!i) -> tensor<1xi32>
    %written = stablehlo.dynamic_update_slice %y, %update, %i : (!v, tensor<1xi32>, !i) -> !v
    %after = stablehlo.add %i, %one : !i
    stablehlo.return %after, %larger, %written : !i, !i, !v
  }}
  return %r#2 : !v
}}
"""


def collatz_steps(number):
    return 0 if number <= 1 else 1 + collatz_steps(3 * number + 1 if number % 2 else number // 2)


@pytest.mark.parametrize(("size", "count"), [(40, 40), ("?", 40), ("?", 0)])
def test_nested_loops_and_branches_are_one_kernel(croft, tmp_path, size, count):
    croft.model.write_text(COLLATZ.format(size=size))
    np.save(tmp_path / "x.npy", np.arange(count, dtype=np.int32))
    files = f"--input=@{tmp_path}/x.npy", f"--output=@{tmp_path}/y.npy"
    croft.call("run", croft.model, *files, "--trace", "--guard-pages")
    expected = np.maximum.accumulate([*map(collatz_steps, range(count))])
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected)
    assert croft.said.count("dispatch") <= 3


def test_the_scalars_of_a_loop_stay_in_registers(croft):
    croft.model.write_text(COLLATZ.format(size=40))
    dump = croft.call("dump", croft.model, "--after=loop", "--target=x86-64-v3")
    in_loops = re.findall(r"(?m)^ +(?:%\d+: \w+ = )?(load|store) ", dump.split("-loop")[1])
    assert in_loops == ["load", "store"]


# Where an element is above its left neighbour, it gains that neighbour.
RISES = """
!i = tensor<i32>
!f = tensor<1xf32>
!v = tensor<5000xf32>
func.func @main(%x: !v) -> !v {
  %one = stablehlo.constant dense<1> : !i
  %n = stablehlo.constant dense<5000> : !i
  %r:2 = stablehlo.while(%i = %one, %y = %x) : !i, !v
  cond {
    %inside = stablehlo.compare LT, %i, %n : (!i, !i) -> tensor<i1>
    stablehlo.return %inside : tensor<i1>
  } do {
    %before = stablehlo.subtract %i, %one : !i
    %left = stablehlo.dynamic_slice %y, %before, sizes = [1] : (!v, !i) -> !f
    %own = stablehlo.dynamic_slice %y, %i, sizes = [1] : (!v, !i) -> !f
    %above = stablehlo.compare GT, %own, %left : (!f, !f) -> tensor<1xi1>
    %rises = stablehlo.reshape %above : (tensor<1xi1>) -> tensor<i1>
    %next = "stablehlo.if"(%rises) ({
      %sum = stablehlo.add %own, %left : !f
      %written = stablehlo.dynamic_update_slice %y, %sum, %i : (!v, !f, !i) -> !v
      stablehlo.return %written : !v
    }, {
      stablehlo.return %y : !v
    }) : (tensor<i1>) -> !v
    %after = stablehlo.add %i, %one : !i
    stablehlo.return %after, %next : !i, !v
  }
  return %r#1 : !v
}
"""


def test_a_branch_of_a_loop_updates_its_array_in_place(croft, tmp_path):
    croft.model.write_text(RISES)
    x = np.random.default_rng(0).integers(0, 9, 5000).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    croft.call("run", croft.model, f"--input=@{tmp_path}/x.npy", f"--output=@{tmp_path}/y.npy")
    for i in range(1, len(x)):
        x[i] += x[i - 1] if x[i] > x[i - 1] else 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x)
    kernel = croft.call("dump", croft.model, "--after=loop", "--target=x86-64-v3")
    assert "-loop" in kernel and "f32x8" not in kernel.split("-loop")[1]  # as a copy would have
