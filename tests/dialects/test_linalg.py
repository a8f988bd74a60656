"""linalg and the dialects around it, against numpy."""

import re

import numpy as np
from dialect_programs import Program, element_of, type_of
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import int32 as i32


class Linalg(Program):
    def group(self, keyword, operands):
        names, types = zip(*map(self.input, operands), strict=True)
        return f"{keyword}({', '.join(names)} : {', '.join(types)})"

    def op(self, name, inputs, initial, expected, attributes="", ending=None):
        operands = f"{self.group('ins', inputs)} {self.group('outs', [initial])}"
        ending = ending or f"-> {type_of(initial)}"
        self.result(name, f"linalg.{name} {attributes} {operands} {ending}", expected)

    def each(self, name, operands, expected, types="{0}"):
        names = ", ".join(self.input(operand)[0] for operand in operands)
        types = types.format(type_of(operands[0]), type_of(expected), type_of(operands[-1]))
        self.result(name, f"{name} {names} : {types}", expected)

    def generic(self, maps, kinds, inputs, initial, body, expected):
        loops = ", ".join("ijk"[: len(kinds)])
        maps = ", ".join(f"affine_map<({loops}) -> ({position})>" for position in maps)
        kinds = ", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in kinds)
        arguments = ", ".join(f"%x{i}: {element_of(x)}" for i, x in enumerate([*inputs, initial]))
        region = f"{{ ^bb0({arguments}): {body} linalg.yield %y : {element_of(initial)} }}"
        attributes = f"{{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        self.op("generic", inputs, initial, expected, attributes, f"{region} -> {type_of(initial)}")


def test_named_operations_add_to_their_outputs(croft, device):
    p = Linalg()
    a, b, c = p.floats(5, 7), p.floats(7, 3), p.floats(5, 3)
    p.op("matmul", [a, b], c, a @ b + c)
    maps = ", ".join(f"affine_map<(m, n, k) -> ({x})>" for x in ("k, m", "k, n", "m, n"))
    p.op("contract", [a.T.copy(), b], c, a @ b + c, f"indexing_maps = [{maps}]")
    u, v, zeros = p.integers(i8, 5, 7), p.integers(i8, 7, 3), np.zeros((5, 3), i32)
    unsigned = i32(u.view(np.uint8)) @ i32(v.view(np.uint8))
    p.op("matmul", [u, v], zeros, unsigned, "{cast = #linalg.type_fn<cast_unsigned>}")
    p.op("quantized_matmul", [u, v, i32(3), i32(-4)], zeros, (i32(u) - 3) @ (i32(v) + 4))
    x, w, start = p.floats(2, 3, 7, 8), p.floats(4, 3, 3, 2), p.floats(2, 4, 3, 6)
    seen = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, :, :, ::2]
    window = "{strides = dense<[2, 1]> : vector<2xi64>, dilations = dense<[1, 2]> : vector<2xi64>}"
    convolved = np.einsum("ncyxuv,fcuv->nfyx", seen, w)
    p.op("conv_2d_nchw_fchw", [x, w], start, convolved + start, window)
    start = start[:, :3]
    p.op("pooling_nchw_max", [x, w[0, 0]], start, np.maximum(seen.max((4, 5)), start), window)
    p.op("transpose", [a], a.T.copy(), a.T, ending="permutation = [1, 0]")
    p.op("broadcast", [a[0]], a, np.broadcast_to(a[0], a.shape), ending="dimensions = [0]")
    p.op("reduce", [a], a[0], a.sum(0) + a[0], "{ arith.addf }", "dimensions = [0]")
    p.op("map", [a, a * a], a, a - a * a, "{ arith.subf }", " ")
    p.op("elementwise", [a], a, np.tanh(a), "kind=#linalg.elementwise_kind<tanh>")
    p.op("softmax", [a], a, np.exp(a) / np.exp(a).sum(0), "dimension(0)")
    p.check(croft, device)


def test_generic_operations_follow_their_maps_and_their_order(croft, device):
    p = Linalg()
    x = p.integers(i8, 3, 4).astype(i32)
    doubling = "%d = arith.addi %x1, %x1 : i32  %y = arith.subi %d, %x0 : i32"
    p.generic(["i, j", "i"], "pr", [x], i32([1, 1, 1]), doubling, i32(16 - x @ [8, 4, 2, 1]))
    adding = "%y = arith.addi %x0, %x1 : i32"
    p.generic(["i, j", "i, 0"], "pr", [x], x[:, :1], adding, x.sum(1, i32)[:, None] + x[:, :1])
    diagonals = i32([np.trace(x[::-1], offset) for offset in range(-2, 4)])
    p.generic(["i, j", "i + j"], "rr", [x], np.zeros(6, i32), adding, diagonals)
    flat = np.zeros(12, i32)
    p.generic(["i floordiv 4, 3 - i mod 4", "i"], "p", [x], flat, adding, x[:, ::-1].ravel())
    looping = """
      %j = linalg.index 1 : index
      %zero = arith.constant 0 : index  %one = arith.constant 1 : index
      %three = arith.constant 3 : index
      %odd = arith.index_cast %j : index to i1
      %y = scf.for %n = %zero to %three step %one iter_args(%s = %x0) -> (i32) {
        %t = scf.if %odd -> (i32) { %u = arith.addi %s, %s : i32  scf.yield %u : i32 }
             else { scf.yield %s : i32 }
        scf.yield %t : i32
      }"""
    p.generic(["i, j", "i, j"], "pp", [x], x, looping, x * i32([1, 8, 1, 8]))
    p.check(croft, device)


def test_signless_integers_and_nan_are_read_as_each_operation_says(croft, device):
    p = Linalg()
    a, b = i8([-7, 7, -7, 100, -128, 6]), i8([2, -2, -2, 7, 3, 3])
    u, v = a.view(np.uint8), b.view(np.uint8)
    p.each("arith.floordivsi", [a, b], a // b)
    p.each("arith.ceildivsi", [a, b], i8(np.ceil(a / b)))
    p.each("arith.ceildivui", [a, b], np.uint8(np.ceil(u / v)).view(i8))
    p.each("arith.remui", [a, b], (u % v).view(i8))
    p.each("arith.maxui", [a, b], np.maximum(u, v).view(i8))
    p.each("arith.cmpi ult,", [a, b], u < v)
    p.each("arith.extui", [a], i32(u), "{0} to {1}")
    p.each("arith.uitofp", [a], f32(u), "{0} to {1}")
    p.each("arith.extsi", [a > 0], -i32(a > 0), "{0} to {1}")
    p.each("arith.trunci", [a], a % 2 == 1, "{0} to {1}")
    p.each("arith.addi", [a > 0, b > 0], (a > 0) ^ (b > 0))
    p.each("math.cttz", [i8([8, 0, -128])], i8([3, 8, 7]))
    x, y = f32([1, np.nan, 3, 2, -1.5]), f32([2, 1, np.nan, 2, -4])
    unordered = np.isnan(x + y)
    tests = {"eq": x == y, "ne": x != y, "lt": x < y, "le": x <= y, "gt": x > y, "ge": x >= y}
    for name, holds in tests.items():
        p.each(f"arith.cmpf o{name},", [x, y], holds & ~unordered)
        p.each(f"arith.cmpf u{name},", [x, y], holds | unordered)
    p.each("arith.cmpf uno,", [x, y], unordered)
    p.each("arith.maxnumf", [x, y], np.fmax(x, y))
    p.each("math.trunc", [x], np.trunc(x))
    p.each("math.exp2", [x], np.exp2(x))
    p.each("math.log10", [f32([1000, 0.3, 0])], f32([3, np.log10(0.3), -np.inf]))
    p.each("math.fpowi", [x, i32([2, 2, -1, 0, 3])], f32([1, np.nan, 1 / 3, 1, -3.375]), "{0}, {2}")
    p.check(croft, device)


DYNAMIC = """
!m = tensor<?x?xf32>
!p = tensor<?x?x2x?xf32>
func.func @main(%x: !m, %tile: index) -> (!p, !m, !m, tensor<?xf32>, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %nine = arith.constant 9.0 : f32
  %rows = tensor.dim %x, %c0 : !m
  %columns = tensor.dim %x, %c1 : !m
  %high = affine.apply affine_map<(n) -> (n ceildiv 2)>(%rows)
  %wide = arith.ceildivui %columns, %tile : index
  %room = tensor.empty(%wide, %high, %tile) : !p
  %packed = linalg.pack %x padding_value(%nine : f32) outer_dims_perm = [1, 0]
      inner_dims_pos = [0, 1] inner_tiles = [2, %tile] into %room : !m -> !p
  %back = linalg.unpack %packed outer_dims_perm = [1, 0] inner_dims_pos = [0, 1]
      inner_tiles = [2, %tile] into %x : !p -> !m
  %padded = tensor.pad %back low[1, 0] high[0, %tile] {
  ^bb0(%i: index, %j: index):
    %n = arith.index_cast %j : index to i32
    %f = arith.sitofp %n : i32 to f32
    tensor.yield %f : f32
  } : !m to !m
  %shifted = scf.for %i = %c1 to %rows step %c1 iter_args(%s = %x) -> (!m) {
    %above = arith.subi %i, %c1 : index
    %row = tensor.extract_slice %x[%above, 0] [1, %columns] [1, 1] : !m to tensor<?xf32>
    %next = tensor.insert_slice %row into %s[%i, 0] [1, %columns] [1, 1] : tensor<?xf32> into !m
    scf.yield %next : !m
  }
  %flat = tensor.collapse_shape %x [[0, 1]] : !m into tensor<?xf32>
  %power = scf.while (%n = %c1) : (index) -> index {
    %more = arith.cmpi slt, %n, %columns : index
    scf.condition(%more) %n : index
  } do {
  ^bb0(%n: index):
    %twice = arith.addi %n, %n : index
    scf.yield %twice : index
  }
  return %packed, %padded, %shifted, %flat, %power : !p, !m, !m, tensor<?xf32>, index
}"""


def test_sizes_may_come_from_each_call(croft, device):
    for rows, columns, tile, power in ((3, 5, 4, 8), (1, 1, 1, 1)):
        x = Program().floats(rows, columns)
        filled = np.pad(x, [(0, rows % 2), (0, -columns % tile)], constant_values=9)
        packed = filled.reshape(-1, 2, filled.shape[1] // tile, tile).transpose(2, 0, 1, 3)
        padded = np.tile(np.arange(columns + tile, dtype=f32), (rows + 1, 1))
        padded[1:, :columns] = x
        expected = [packed, padded, np.vstack([x[:1], x[:-1]]), x.ravel(), np.int64(power)]
        croft.expect(DYNAMIC, device, [x, np.int64(tile)], expected)


def test_the_passes_of_a_forall_fill_its_shared_output(croft, device):
    model = """
    !t = tensor<4x6xi32>
    !tile = tensor<2x3xi32>
    func.func @main(%x: !t) -> !t {
      %y = scf.forall (%i, %j) = (0, 0) to (4, 6) step (2, 3) shared_outs(%out = %x) -> (!t) {
        %two = index.constant 2
        %other = index.sub %two, %i
        %tile = tensor.extract_slice %x[%other, %j] [2, 3] [1, 1] : !t to !tile
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %tile into %out[%i, %j] [2, 3] [1, 1] : !tile into !t
        }
      }
      return %y : !t
    }"""
    x = Program().integers(i32, 4, 6)
    croft.expect(model, device, [x], [np.roll(x, 2, 0)])


def test_products_compile_to_the_executables_of_stablehlo(croft):
    matrices = "tensor<64x96xf32>", "tensor<96x80xf32>", "tensor<64x80xf32>"
    images = "tensor<1x18x18x32xf32>", "tensor<3x3x32x32xf32>", "tensor<1x16x16x32xf32>"
    maps = ", ".join(f"affine_map<(m, n, k) -> ({x})>" for x in ("m, k", "k, n", "m, n"))
    operands = "ins(%a, %b : !a, !b) outs(%zeros : !c)"
    generic = f"""linalg.generic {{indexing_maps = [{maps}],
        iterator_types = ["parallel", "parallel", "reduction"]}} {operands} {{
      ^bb0(%x: f32, %y: f32, %s: f32):
        %p = arith.mulf %x, %y : f32  %t = arith.addf %s, %p : f32  linalg.yield %t : f32
      }} -> !c"""
    dot = "stablehlo.dot %a, %b : (!a, !b) -> !c"
    convolution = """stablehlo.convolution(%a, %b)
        dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
        window = {} {batch_group_count = 1, feature_group_count = 1} : (!a, !b) -> !c"""

    def executables(types, operation):
        aliases = "".join(f"!{name} = {kind}\n" for name, kind in zip("abc", types, strict=True))
        path = croft.write(f"""{aliases} func.func @main(%a: !a, %b: !b) -> !c {{
          %zeros = arith.constant dense<0.0> : !c
          %c = {operation}
          return %c : !c }}""")
        text = croft("dump", path, "--after=executables", "--target=x86-64-v4").stdout
        return re.sub("^//.*", "", text, flags=re.M)

    assert "fold" in executables(matrices, dot)
    assert executables(matrices, f"linalg.matmul {operands} -> !c") == executables(matrices, dot)
    assert executables(matrices, generic) == executables(matrices, dot)
    named = f"linalg.conv_2d_nhwc_hwcf {operands} -> !c"
    assert executables(images, named) == executables(images, convolution)
