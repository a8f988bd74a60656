"""LHLO, and executables of IREE's HAL."""

import json

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int32 as i32

ALIASES = """
!f = memref<f32>
!i = memref<i32>
!b = memref<i1>
!v = memref<3xf32>
!m = memref<2x3xf32>
"""
END = '"lmhlo.terminator"() : () -> ()'
X = f32([[1, 2, 3], [4, 5, 6]])


def test_arguments_are_inputs_if_read_first_and_results_if_written(croft):
    path = croft.write(
        ALIASES
        + """
    func @main(%out: !v, %in: !v, %unused: !f, %both: !m, %scratch: !v) {
      "lmhlo.negate"(%in, %scratch) : (!v, !v) -> ()
      call @square(%scratch, %out) : (!v, !v) -> ()
      "lmhlo.add"(%both, %both, %both) : (!m, !m, !m) -> ()
      return
    }
    func private @square(%x: !v, %y: !v) {
      "lmhlo.multiply"(%x, %x, %y) : (!v, !v, !v) -> ()
      return
    }"""
    )
    croft.expect(path, "reference", [X[0], X], [X[0] ** 2, 2 * X, -X[0]])
    assert len(json.loads(croft("check", path, "--json").stdout)["functions"][0]["inputs"]) == 2


def test_loops_of_both_forms_carry_the_buffers_that_they_write(croft, device):
    model = f"""{ALIASES}
    func @main(%n: !i, %x: !v, %last: !i, %y: !v, %sum: !v) {{
      %one = alloc() : !i
      "lmhlo.constant"(%one) {{value = dense<1> : tensor<i32>}} : (!i) -> ()
      "xla_lhlo.while"(%n, %x, %last, %y) ({{
      ^bb0(%k: !i, %z: !v, %more: !b):
        "xla_lhlo.compare"(%k, %one, %more) {{comparison_direction = "GT"}} : (!i, !i, !b) -> ()
        {END}
      }}, {{
      ^bb0(%k: !i, %z: !v, %next: !i, %twice: !v):
        "xla_lhlo.subtract"(%k, %one, %next) : (!i, !i, !i) -> ()
        "xla_lhlo.add"(%z, %z, %twice) : (!v, !v, !v) -> ()
        {END}
      }}) : (!i, !v, !i, !v) -> ()
      %go = memref.alloc() : !b
      "lmhlo.while"(%go) ({{
        "lmhlo.compare"(%last, %n, %go) {{comparison_direction = "LE"}} : (!i, !i, !b) -> ()
        {END}
      }}, {{
        "lmhlo.add"(%last, %one, %last) : (!i, !i, !i) -> ()
        "lmhlo.add"(%sum, %x, %sum) : (!v, !v, !v) -> ()
        {END}
      }}) : (!b) -> ()
      {END}
    }}"""
    croft.expect(model, device, [i32(4), X[0], X[1]], [i32(5), 8 * X[0], X[1] + 4 * X[0]])


def test_operations_with_regions_and_linear_algebra(croft, device):
    model = f"""{ALIASES}
    !s = memref<2x2xf32>
    func @main(%x: !m, %start: !f, %rows: memref<2x1xi32>, %square: !s, %state: memref<2xui64>,
               %sums: memref<1x3xf32>, %scattered: !m, %factor: !s, %solved: !m) {{
      "lmhlo.reduce"(%x, %start, %sums) ({{
      ^bb0(%a: !f, %b: !f, %c: !f):
        "lmhlo.add"(%a, %b, %c) : (!f, !f, !f) -> ()
        {END}
      }}) {{dimensions = dense<0> : tensor<1xi64>}} : (!m, !f, memref<1x3xf32>) -> ()
      "lmhlo.scatter"(%x, %rows, %x, %scattered) ({{
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = mhlo.add %a, %b : tensor<f32>
        "mhlo.return"(%c) : (tensor<f32>) -> ()
      }}) {{scatter_dimension_numbers = {{update_window_dims = dense<1> : tensor<1xi64>,
            inserted_window_dims = dense<0> : tensor<1xi64>, index_vector_dim = 1 : i64,
            scatter_dims_to_operand_dims = dense<0> : tensor<1xi64>}}}}
         : (!m, memref<2x1xi32>, !m, !m) -> ()
      "lmhlo.cholesky"(%square, %factor) {{lower = true}} : (!s, !s) -> ()
      "lmhlo.triangular_solve"(%factor, %x, %solved) {{left_side = true, lower = true,
          transpose_a = "NO_TRANSPOSE", unit_diagonal = false}} : (!s, !m, !m) -> ()
      "lmhlo.rng_get_and_update_state"(%state) {{delta = 3 : i64}} : (memref<2xui64>) -> ()
      "lmhlo.rng_get_and_update_state"(%state) {{delta = 4 : i64}} : (memref<2xui64>) -> ()
      return
    }}"""
    factor = f32([[2, 0], [1, 3]])
    inputs = [X, f32(10), i32([[1], [1]]), factor @ factor.T, np.uint64([2**64 - 5, 8])]
    scattered = f32([X[0], X[1] + X.sum(0)])
    solved = np.linalg.solve(factor, X)
    expected = [np.uint64([2, 9]), X.sum(0)[None] + 10, scattered, factor, solved]
    croft.expect(model, device, inputs, expected)


def test_casts_are_views_of_the_same_memory(croft, device):
    model = f"""{ALIASES}
    !column = memref<2xf32, offset: 1, strides: [3]>
    !turned = memref<?x?xf32, offset: 0, strides: [?, ?]>
    func @main(%x: !m, %shape: memref<2xi32>, %t: memref<?x?xf32>, %r: memref<3x2xf32>) {{
      %column = xla_lhlo.static_memref_cast %x : !m -> !column
      "xla_lhlo.negate"(%column, %column) : (!column, !column) -> ()
      %c1 = constant 1 : index
      %c2 = constant 2 : index
      %c3 = constant 3 : index
      %turned = xla_lhlo.dynamic_memref_cast %x(%c3, %c2)[%c1, %c3] : !m -> !turned
      "xla_lhlo.copy"(%turned, %t) : (!turned, memref<?x?xf32>) -> ()
      %other = xla_lhlo.reshape_memref_cast %r(%shape)
          : (memref<3x2xf32>, memref<2xi32>) -> memref<?x?xf32>
      "xla_lhlo.copy"(%x, %other) : (!m, memref<?x?xf32>) -> ()
      %again = xla_lhlo.reshape_memref_cast %x(%shape) : (!m, memref<2xi32>) -> memref<?x?xf32>
      "xla_lhlo.add"(%again, %again, %again)
          : (memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>) -> ()
      return
    }}"""
    changed = X * f32([1, -1, 1])
    croft.expect(model, device, [X, i32([2, 3])], [2 * changed, changed.T, changed.reshape(3, 2)])


EXECUTABLE = """
!in = !flow.dispatch.tensor<readonly:tensor<?xf32>>
!out = !flow.dispatch.tensor<writeonly:tensor<?xf32>>
hal.executable public @negation {
  hal.executable.variant public @gpu, target = <"vulkan", "vulkan-spirv-fb"> {
    hal.executable.export public @negate ordinal(0)
        layout(#hal.pipeline.layout<push_constants = 2, sets = []>)
    builtin.module {
      func.func @negate() {
        %word = hal.interface.constant.load[1] : i32
        %n = arith.index_castui %word : i32 to index
        %out = hal.interface.binding.subspan set(0) binding(1) type(storage_buffer) : !out{%n}
        %in = hal.interface.binding.subspan set(0) binding(0) type(storage_buffer) : !in{%n}
        %id = hal.interface.workgroup.id[0] : index
        %count = hal.interface.workgroup.count[0] : index
        %first = affine.apply affine_map<()[s] -> (s * 2)>()[%id]
        %step = affine.apply affine_map<()[s] -> (s * 2)>()[%count]
        scf.for %i = %first to %n step %step {
          %size = affine.min affine_map<(i)[n] -> (2, n - i)>(%i)[%n]
          %x = flow.dispatch.tensor.load %in, offsets = [%i], sizes = [%size], strides = [1]
              : !in{%n} -> tensor<?xf32>
          %y = arith.negf %x : tensor<?xf32>
          flow.dispatch.tensor.store %y, %out, offsets = [%i], sizes = [%size], strides = [1]
              : tensor<?xf32> -> !out{%n}
        }
        return
      }
    }
  }
}"""


def test_an_executable_takes_push_constants_and_bindings(croft, device):
    x = X.ravel()[:5]
    croft.expect(EXECUTABLE, device, [i32(0), i32(5), x], [-x])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('"lmhlo.ceil"(%i, %i) : (!i, !i) -> ()', "must be a tensor of floats"),
        ('"lmhlo.abs"(%v, %m) : (!v, !m) -> ()', "must be tensor<3xf32>"),
        ('"lmhlo.real"(%v, %v) : (!v, !v) -> ()', "must hold complex numbers"),
        ('"lmhlo.bitcast"(%v, %m) : (!v, !m) -> ()', "the same number of bytes"),
        ("%c = lmhlo.static_memref_cast %v : !v -> memref<?xf32>", "static shape"),
        ("%c = lmhlo.static_memref_cast %v : !v -> memref<3xi32>", "the same element type"),
        ("%c = tosa.add %t, %t : (!t, !t) -> tensor<2xi32>", "must hold i32"),
        ("%c = arith.addi %t, %t : !t", "does not take tensor<2xf32>"),
        ("%c = linalg.matmul ins(%t, %t : !t, !t) outs(%t : !t) -> !t", "its map must go"),
        ("%c = tensor.extract_slice %t[1] [2] [1] : !t to !t", "outside a dimension of size 2"),
        ("%c = linalg.index 0 : index", "inside only 0 loops"),
    ],
)
def test_an_invalid_operation_is_refused_at_its_line(croft, line, reason):
    start = f"{ALIASES}!t = tensor<2xf32>\nfunc @main(%i: !i, %v: !v, %m: !m, %t: !t) {{\n"
    message = croft("check", croft.write(f"{start}{line}\nreturn\n}}"), status=1).stderr
    assert f"model.mlir:{start.count(chr(10)) + 1}:" in message
    assert reason in message
