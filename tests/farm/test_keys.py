"""What must change the keys of a model's kernels, and what must not."""

import itertools

import numpy as np
import pytest
from harness import TARGET, executables

FUNCTIONS = (
    """func.func public @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0 = call @first(%x) : (tensor<4xf32>) -> tensor<4xf32>
      %1 = call @second(%0) : (tensor<4xf32>) -> tensor<4xf32>
      return %1 : tensor<4xf32>
    }""",
    """func.func private @first(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0 = stablehlo.negate %x : tensor<4xf32>
      return %0 : tensor<4xf32>
    }""",
    """func.func public @second(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0 = stablehlo.reverse %x, dims = [0] : tensor<4xf32>
      return %0 : tensor<4xf32>
    }""",
)

# A product with a constant, whose larger elements are kept. Each field is one thing to change.
MODEL = """
!m = tensor<3x3x{element}>
func.func @main(%x: !m, %y: !m) -> !m {{
  %scale = stablehlo.constant dense<{scale}> : !m
  %table = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6], [7, 8, {corner}]]> : !m
  %0 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [{contracted}] : (!m, !m) -> !m
  %1 = stablehlo.multiply %0, %scale : !m
  %2 = stablehlo.compare {direction}, %1, %table : (!m, !m) -> tensor<3x3xi1>
  %3 = stablehlo.select %2, %1, %table : tensor<3x3xi1>, !m
  %4 = stablehlo.transpose %3, dims = {order} : (!m) -> !m
  return %4 : !m
}}
"""
BASE = {
    "element": "i32",
    "scale": 3,
    "corner": 9,
    "contracted": 0,
    "direction": "GT",
    "order": [0, 1],
}
X = np.array([[1, -2, 3], [4, 5, -6], [-7, 8, -9]])
Y = np.array([[9, 1, 4], [-3, 7, 2], [5, -8, 6]])


def expected(element, scale, corner, contracted, direction, order):
    product = (X @ (Y.T if contracted else Y) * scale).astype(element.replace("i", "int"))
    table = np.array([[1, 2, 3], [4, 5, 6], [7, 8, corner]])
    return {"GT": np.maximum, "LT": np.minimum}[direction](product, table).transpose(order)


def variants(machine, name):
    return {item["variant"] for item in executables(machine.json("show", name))}


def test_the_order_of_functions_changes_no_key(site, tmp_path):
    machine = site.machine()
    path = tmp_path / "model.mlir"
    found = []
    for functions in itertools.permutations(FUNCTIONS):
        path.write_text("\n".join(functions))
        compiled = machine.json("submit", path, "--name=net", TARGET)["compiled"]
        assert compiled == (0 if found else 2)
        found.append(variants(machine, "net"))
        assert found[-1] == found[0]
        assert machine.run("run", "net", "--input=4xf32=1,2,3,4").endswith("=-4 -3 -2 -1\n")


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_models_that_differ_in_one_thing_each_get_their_own_result(site, tmp_path, device):
    machine = site.machine()
    target = TARGET if device == "cpu" else "--target=vulkan"
    path, output = tmp_path / "model.mlir", tmp_path / "output.npy"
    changes = [{}, {"scale": 5}, {"direction": "LT"}, {"element": "i8"}]
    changes += [{"contracted": 1}, {"order": [1, 0]}, {"corner": 10}]
    results = set()
    for change in changes:
        fields = BASE | change
        path.write_text(MODEL.format(**fields))
        compiled = machine.json("submit", path, "--name=net", target)["compiled"]
        # A table is data, which the same kernels may read.
        assert compiled > 0 or "corner" in change, change
        inputs = [f"--input=3x3x{fields['element']}={matrix.tolist()}" for matrix in (X, Y)]
        machine.run("run", "net", f"--device={device}", *inputs, f"--output=@{output}")
        np.testing.assert_array_equal(np.load(output), expected(**fields), str(change))
        results.add(np.load(output).tobytes())
    assert len(results) == len(changes)
