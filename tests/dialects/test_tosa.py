"""TOSA against the pseudocode of its specification, in Python's exact integers."""

import itertools

import numpy as np
from dialect_programs import Program, type_of
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import int16 as i16
from numpy import int32 as i32

NAN = np.nan


class Tosa(Program):
    def operand(self, operand):
        if not isinstance(operand, list):
            return self.input(operand)
        kind = f"!tosa.shape<{len(operand)}>"
        values = f"values = dense<{operand}> : tensor<{len(operand)}xindex>"
        return self.value(f"tosa.const_shape {{{values}}} : () -> {kind}"), kind

    def op(self, name, operands, expected, attributes=""):
        names, types = (", ".join(x) for x in zip(*map(self.operand, operands), strict=True))
        signature = f"({types}) -> {type_of(expected)}"
        self.result(name, f"tosa.{name} {names} {{{attributes}}} : {signature}", expected)


def arrays(**lists):
    return ", ".join(f"{k} = array<i64: {str(list(v))[1:-1]}>" for k, v in lists.items())


def scale(value, multiplier, shift, twice=False):
    value, multiplier, shift = int(value), int(multiplier), int(shift)
    half = 1 << (shift - 1)
    if twice and shift > 31:
        half += 1 << 30 if value >= 0 else -(1 << 30)
    return (value * multiplier + half) >> shift


def clip(values, kind):
    return np.clip(values, np.iinfo(kind).min, np.iinfo(kind).max).astype(kind)


def test_integer_operations_are_exact(croft, device):
    p = Tosa()
    x = p.integers(i32, 60, 3) >> 20
    multipliers, shifts = i32([1 << 30, 1518500250, 2147483647]), i8([31, 34, 36])
    flags = "scale32 = true, per_channel = true, input_unsigned = false, output_unsigned = false"
    for mode in ("SINGLE_ROUND", "DOUBLE_ROUND"):
        scaled = np.vectorize(scale)(x, multipliers, shifts, mode == "DOUBLE_ROUND")
        operands = [x, multipliers, shifts, i32([0]), i8([-5])]
        p.op("rescale", operands, clip(scaled - 5, i8), f"rounding_mode = {mode}, {flags}")
    small = np.arange(-128, 128).astype(i8)
    scaled = np.vectorize(scale)(small.view(np.uint8).astype(int) - 128, 20000, 14)
    p.op(
        "rescale",
        [small, i16([20000]), i8([14]), i8([-128]), i8([-56])],
        clip(scaled + 200, np.uint8).view(i8),
        "rounding_mode = SINGLE_ROUND, scale32 = false, per_channel = false, "
        "input_unsigned = true, output_unsigned = true",
    )
    table = p.integers(i8, 256)
    p.op("table", [small, table], table)
    words, table = np.append(p.integers(i16, 50), i16([-32768, 32767])), p.integers(i16, 513) >> 1
    entry, wide = (words.astype(int) + 32768) >> 7, table.astype(i32)
    slope = wide[entry + 1] - wide[entry]
    p.op("table", [words, table], (wide[entry] << 7) + slope * (words & 127))
    p.op("negate", [small, i8([7]), i8([-9])], clip(7 - small.astype(int) - 9, i8))
    p.op("mul", [small, small, i8([0])], small.astype(i32) ** 2)
    big = p.integers(i32, 60, 1)
    p.op("mul", [x, big, i8([20])], np.vectorize(scale)(x, big, 20).astype(i32))
    by = i32([[0, 1, 5]])
    p.op("arithmetic_right_shift", [x, by], (x + (1 << by >> 1)) >> by, "round = true")
    p.op("intdiv", [x, i32([[3, -7, 1]])], np.trunc(x / [3, -7, 1]).astype(i32))
    p.op("clamp", [small], np.clip(small, -3, 90), "min_val = -3 : i8, max_val = 90 : i8")
    p.op("cast", [f32([0.5, 1.5, -2.5, 300, -300])], i8([0, 2, -2, 127, -128]))
    p.op("cast", [i32([0, 256, 257])], i8([0, 0, 1]))
    p.op("cast", [i32([0, 256])], np.array([False, True]))
    p.check(croft, device)


def windows(x, size, stride, pad, dilation=(1, 1), fill=0):
    """Return [batch, row, column, channel, row in window, column in window]."""
    padded = np.pad(x, [(0, 0), pad[:2], pad[2:], (0, 0)], constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))
    return view[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def test_products_and_pools_take_off_zero_points_before_padding(croft, device):
    p = Tosa()
    x, w, bias = p.integers(i8, 2, 6, 7, 3), p.integers(i8, 6, 3, 2, 3), p.integers(i32, 6) >> 8
    zeros, geometry = [i8([-7]), i8([3])], {"stride": (2, 1), "pad": (1, 0, 2, 1)}
    seen = windows(x.astype(i32) + 7, (3, 2), dilation=(1, 2), **geometry)
    attributes = arrays(dilation=(1, 2), **geometry) + ", acc_type = i32"
    plain = np.einsum("nyxcuv,fuvc->nyxf", seen, w.astype(i32) - 3)
    p.op("conv2d", [x, w, bias, *zeros], plain + bias, attributes)
    each = p.integers(i8, 3, 2, 3, 2)
    apart = np.einsum("nyxcuv,uvcm->nyxcm", seen, each.astype(i32) - 3).reshape(plain.shape)
    p.op("depthwise_conv2d", [x, each, bias[:1], *zeros], apart + bias[:1], attributes)
    spread = np.zeros((2, 14, 20, 6), i32)
    for row, column in itertools.product(range(6), range(7)):
        part = np.einsum("nc,fuvc->nuvf", x[:, row, column].astype(i32) + 7, w.astype(i32) - 3)
        spread[:, 2 * row + 1 : 2 * row + 4, 3 * column : 3 * column + 2] += part
    attributes = arrays(stride=(2, 3), out_pad=(1, 0, 0, -1)) + ", acc_type = i32"
    p.op("transpose_conv2d", [x, w, bias, *zeros], spread[:, :, :19] + bias, attributes)
    a, b = x[:, :, 0], p.integers(i8, 2, 3, 5)
    p.op("matmul", [a, b, *zeros], (a.astype(i32) + 7) @ (b.astype(i32) - 3))

    def mean(total, count):
        bits = (int(count) - 1).bit_length()
        return scale(total, (((1 << 30) + 1) << bits) // int(count), 30 + bits)

    geometry = {"stride": (2, 2), "pad": (1, 0, 1, 1)}
    attributes = arrays(kernel=(3, 3), **geometry)
    sums = windows(x.astype(int) + 7, (3, 3), **geometry).sum((4, 5))
    counts = windows(np.ones(x.shape), (3, 3), **geometry).sum((4, 5))
    means = clip(np.vectorize(mean)(sums, counts) + 3, i8)
    p.op("avg_pool2d", [x, *zeros], means, attributes + ", acc_type = i32")
    operands = [x.astype(f32) + 7, f32([0]), f32([0])]
    p.op("avg_pool2d", operands, f32(sums / counts), attributes + ", acc_type = f32")
    p.op("max_pool2d", [x], windows(x, (3, 3), fill=-128, **geometry).max((4, 5)), attributes)
    p.check(croft, device)


def test_nan_is_passed_on_or_ignored_as_asked(croft, device):
    p = Tosa()
    x = f32([[1, NAN, 3, 3], [NAN, NAN, NAN, NAN], [2, 5, 5, -1]])
    ignoring = "nan_mode = IGNORE"
    p.op("reduce_max", [x], f32([[NAN], [NAN], [5]]), "axis = 1 : i32")
    p.op("reduce_min", [x], f32([[1], [NAN], [-1]]), f"axis = 1 : i32, {ignoring}")
    p.op("argmax", [x], i32([1, 0, 1]), "axis = 1 : i32")
    p.op("argmax", [x], i32([2, 0, 1]), f"axis = 1 : i32, {ignoring}")
    p.op("maximum", [x, x[:1]], np.fmax(x, x[:1]), ignoring)
    p.op("minimum", [x, x[2:]], np.minimum(x, x[2:]))
    bounds = "min_val = 2.0 : f32, max_val = 4.0 : f32"
    p.op("clamp", [x], np.clip(np.nan_to_num(x), 2, 4), f"{bounds}, {ignoring}")
    p.check(croft, device)


def test_elements_move_to_their_places(croft, device):
    p = Tosa()
    x, rows = p.floats(2, 4, 3), i32([[3, 0], [1, 2]])
    p.op("slice", [x, [1, 1, 0], [1, 2, 3]], x[1:, 1:3])
    p.op("tile", [x, [1, 2, 3]], np.tile(x, (1, 2, 3)))
    p.op("reshape", [x, [-1, 6]], x.reshape(-1, 6))
    p.op("reverse", [x], x[:, ::-1], "axis = 1 : i32")
    p.op("concat", [x, x[:, :1]], np.concatenate([x, x[:, :1]], 1), "axis = 1 : i32")
    p.op("gather", [x, rows], np.take_along_axis(x, rows[..., None], 1))
    updates, updated = p.floats(2, 2, 3), x.copy()
    np.put_along_axis(updated, rows[..., None], updates, 1)
    p.op("scatter", [x, rows, updates], updated)
    image = i8([[0, 10], [20, -30]]).reshape(1, 2, 2, 1)
    weights = np.array([[4, 0], [3, 1], [1, 3], [0, 4]])
    blended = (weights @ image[0, :, :, 0] @ weights.T)[None, :, :, None]
    geometry = [[4, 2, 4, 2], [-1, -1], [1, 1]]
    p.op("resize", [image, *geometry], i32(blended), "mode = BILINEAR")
    p.op("resize", [f32(image), *geometry], f32(blended / 16), "mode = BILINEAR")
    p.op("resize", [image, *geometry], image.repeat(2, 1).repeat(2, 2), "mode = NEAREST_NEIGHBOR")
    p.check(croft, device)


def test_transforms_and_branches(croft, device):
    model = """
    !t = tensor<1x2x4xf32>
    !h = tensor<1x2x3xf32>
    func.func @main(%x: !t, %y: !t, %c: tensor<i1>) -> (!t, !t, !h, !h, !t) {
      %a, %b = tosa.fft2d %x, %y {inverse = true} : (!t, !t) -> (!t, !t)
      %d, %e = tosa.rfft2d %x : (!t) -> (!h, !h)
      %f = tosa.cond_if %c (%p = %x, %q = %y) : tensor<i1> (!t, !t) -> !t {
      ^bb0(%p: !t, %q: !t):
        tosa.yield %p : !t
      } else {
      ^bb0(%p: !t, %q: !t):
        %s = tosa.sub %p, %q : (!t, !t) -> !t
        tosa.yield %s : !t
      }
      return %a, %b, %d, %e, %f : !t, !t, !h, !h, !t
    }"""
    x, y = Program().floats(2, 1, 2, 4)
    full, half = np.fft.ifft2(x + 1j * y) * 8, np.fft.rfft2(x)
    parts = [f32(part) for z in (full, half) for part in (z.real, z.imag)]
    croft.expect(model, device, [x, y, np.array(False)], [*parts, x - y])


def test_quantized_types_are_their_storage_and_sums_have_48_bits(croft, device):
    model = """
    !x = tensor<1x1x1x3x!quant.uniform<i16:f32, 0.5>>
    !w = tensor<2x1x1x3x!quant.uniform<i8<-127:127>:f32:0, {0.1, 0.2}>>
    !sum = tensor<1x1x1x2xi48>
    !y = tensor<1x1x1x2x!quant.uniform<i16:f32, 2.0>>
    func.func @main(%x: !x, %zero: tensor<1xi16>, %scale: tensor<1xi16>, %by: tensor<1xi8>) -> !y {
      %w = "tosa.const"() <{values = dense<127> : tensor<2x1x1x3xi8>}> : () -> !w
      %b = "tosa.const"() <{values = dense<"0x0000000001000000000000FF"> : tensor<2xi48>}>
          : () -> tensor<2xi48>
      %w0 = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
      %s0 = "tosa.const"() <{values = dense<0> : tensor<1xi48>}> : () -> tensor<1xi48>
      %sum = tosa.conv2d %x, %w, %b, %zero, %w0 {acc_type = i48, dilation = array<i64: 1, 1>,
          pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}
          : (!x, !w, tensor<2xi48>, tensor<1xi16>, tensor<1xi8>) -> !sum
      %y = tosa.rescale %sum, %scale, %by, %s0, %zero {scale32 = false, per_channel = false,
          rounding_mode = SINGLE_ROUND, input_unsigned = false, output_unsigned = false}
          : (!sum, tensor<1xi16>, tensor<1xi8>, tensor<1xi48>, tensor<1xi16>) -> !y
      return %y : !y
    }"""
    sums = [3 * 127 * 32767 + bias for bias in (1 << 32, -(1 << 40))]
    expected = i16([[[[scale(total, 20000, 40) for total in sums]]]])
    inputs = [np.full((1, 1, 1, 3), 32767, i16), i16([0]), i16([20000]), i8([40])]
    croft.expect(model, device, inputs, [expected])
