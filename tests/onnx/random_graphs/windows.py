"""Products, and ops over images and signals."""

import math

import numpy as np

from .graph import (
    ANY,
    APPROXIMATES,
    BLENDS,
    EXACT,
    FINITE,
    ROUNDS,
    TAME,
)
from .maker import MS, SOME, WILD, is_half, maker, maybe, rounding, since


@maker(6)
def matmul(g):
    x = g.pick(SOME, "fdil")
    shape = g.choice([[], [], g.narrowed(x.shape[:-2])]) + [x.shape[-1] + g.chance(0.02), g.size()]
    y = g.like(shape[-2:-1] if g.chance(0.1) else shape, x.dtype, ANY)
    g.op("MatMul", x, y, kind=rounding(x))


@maker(2)
def gemm(g):
    x, columns, flips = g.pick(2), g.size(), (g.flag(), g.flag())
    y = g.like([x.shape[1 - flips[0]], columns][:: 1 - 2 * flips[1]], level=ANY)
    attributes = {"transA": flips[0], "transB": flips[1], "alpha": maybe(g, 0.5), "kind": ROUNDS}
    if g.chance(0.2):
        g.op(MS + "FusedMatMul", x, y, **attributes)
    else:
        bias = maybe(g, g.fresh(g.narrowed([x.shape[flips[0]], columns])))
        g.op("Gemm", x, y, bias, beta=g.choice([None, 0.0, -2.0]), **attributes)


@maker()
def einsum(g):
    equation = g.choice(
        "ij,jk->ik bij,bjk->bik ij->ji ii->i ij,ij->i i,j->ij bhqd,bhkd->bhqk ...ij,...jk ijk->j "
        "ij,kj ij,jk,kl->il".split()
    )
    sizes = {letter: g.randint(1, 5) for letter in "bhqdijklz"}
    terms = equation.partition("->")[0].replace("...", "z").split(",")
    g.op(
        "Einsum",
        *(g.like([sizes[c] for c in term]) for term in terms),
        equation=equation,
        kind=ROUNDS,
    )


def window(g, spatial, dilates=True):
    kernel = [g.randint(1, min(4, size)) for size in spatial]
    attributes = {"kernel_shape": kernel, "strides": maybe(g, [g.randint(1, 3) for _ in spatial])}
    if g.chance(0.25):
        attributes["strides"] = [g.randint(1, size) for size in kernel]
        return attributes | {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilates and g.chance(0.3):
        attributes["dilations"] = [g.randint(1, 2) if size > 6 else 1 for size in spatial]
    return attributes | {"pads": [g.randrange(size) for size in kernel * 2]}


def kernel_shape(g, x, attributes):
    attributes["group"] = g.choice([1, *(n for n in (2, x.shape[1]) if n and x.shape[1] % n == 0)])
    features = attributes["group"] * g.choice([1, 1, 2, 3, 8])
    return [features, x.shape[1] // attributes["group"], *attributes["kernel_shape"]]


@maker(4)
def convolution(g):
    x = g.pick([3, 4, 4, 5], least=1)
    attributes = window(g, x.shape[2:])
    if g.chance(0.05):
        attributes = {"kernel_shape": [size + 1 for size in x.shape[2:]]}
    shape = kernel_shape(g, x, attributes)
    g.op("Conv", x, g.fresh(shape), maybe(g, g.fresh(shape[:1])), kind=ROUNDS, **attributes)


@maker()
def transposed_convolution(g):
    x = g.pick([3, 4], least=1)
    attributes = window(g, x.shape[2:])
    features, _, *kernel = kernel_shape(g, x, attributes)
    if attributes["strides"] and "pads" in attributes:
        attributes["output_padding"] = [g.randrange(stride) for stride in attributes["strides"]]
    if "pads" in attributes and g.chance(0.2):
        strides, _ = attributes["strides"] or [1] * len(kernel), attributes.pop("pads")
        attributes["output_shape"] = [
            (n - 1) * s + g.randint(1, k)
            for n, s, k in zip(x.shape[2:], strides, kernel, strict=True)
        ]
    weights = g.fresh([x.shape[1], features // attributes["group"], *kernel])
    g.op("ConvTranspose", x, weights, maybe(g, g.fresh([features])), kind=ROUNDS, **attributes)


@maker(4)
def pool(g):
    op = g.choice(["Max", "Max", "Average", "Average", "Lp"])
    indexed = op == "Max" and g.chance(0.3)
    x = g.pick([3, 4, 4, 5], level=FINITE if op == "Max" else ANY, exact=indexed, least=1)
    kind = EXACT if op == "Max" else ROUNDS
    order = {"p": g.randint(1, 3)} if op == "Lp" else {}
    if g.chance(0.2):
        g.op(f"Global{op}Pool", x, kind=kind, **order)
        return
    attributes = window(g, x.shape[2:], op == "Max" or g.opset >= 19) | order
    attributes["ceil_mode"] = (
        g.flag() if "pads" in attributes and (op != "Lp" or g.opset >= 18) else None
    )
    attributes["count_include_pad"] = g.flag() if op == "Average" else None
    attributes["storage_order"] = g.flag() if indexed else None
    g.op(op + "Pool", x, outputs=1 + indexed, kind=kind, **attributes)


@maker(4)
def resize(g):
    mode = g.choice(["nearest", "nearest", "linear", "cubic"])
    types = {"nearest": "fBi", "linear": "fB", "cubic": "f"}[mode]
    x = g.pick(4, types, ANY if mode == "nearest" else TAME, least=1)
    mappings = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    mapping = g.choice([*mappings, "tf_crop_and_resize"])
    if mode != "nearest" and g.chance(0.2):
        mapping = since(g, 19, "half_pixel_symmetric")
    attributes = {"mode": mode, "coordinate_transformation_mode": mapping}
    region = scales = sizes = None
    skipped = 2 if g.opset >= 18 and mapping != "tf_crop_and_resize" and g.chance(0.3) else 0
    attributes["axes"] = [2, 3] if skipped else None
    if mode == "nearest":
        attributes["nearest_mode"] = g.choice([None, "round_prefer_ceil", "floor", "ceil"])
    else:
        attributes["antialias"] = maybe(g, since(g, 18, 1))
    if mode == "cubic" or attributes.get("antialias"):
        attributes |= {"exclude_outside": g.flag(), "cubic_coeff_a": maybe(g, -0.5)}
    if mapping == "tf_crop_and_resize":
        ends = [g.uniform(-0.2, 0.4) for _ in "hw"], [g.uniform(0.6, 1.2) for _ in "hw"]
        region = g.given([0, 0, *ends[0], 1, 1, *ends[1]], np.float32)
        attributes["extrapolation_value"] = maybe(g, 7.0)
    if region:
        sizes = g.given(x.shape[:2] + [size + g.choice([1, 2, 5]) for size in x.shape[2:]])
    elif g.flag():
        sizes = g.given(x.shape[skipped:2] + [g.randint(1, 24) for _ in "hw"])
        if skipped:
            attributes["keep_aspect_ratio_policy"] = g.choice([None, "not_larger", "not_smaller"])
    else:
        factors = [
            g.choice([0.5, 0.6, 0.75, 1, 1.5, 1.7, 2, 3]) if size > 1 else 2 for size in x.shape[2:]
        ]
        scales = g.given([1, 1, *factors][skipped:], np.float32)
    if g.opset < 13:
        region, scales = (v or g.weight([], np.float32, True) for v in (region, scales))
    y = g.op(
        "Resize",
        x,
        region,
        scales,
        sizes,
        kind=EXACT if mode == "nearest" else BLENDS,
        **attributes,
    )
    if mode == "linear" and x.dtype == np.uint8:  # a byte that is a tie may fall either way
        y.copies = [
            copy - np.uint8(copy > 0) if i % 2 else copy + np.uint8(copy < 255)
            for i, copy in enumerate(y.copies)
        ]


@maker(group="f32")
def grid_sample(g):
    since(g, 16)
    x = g.pick(4, level=TAME, least=1)
    grid = g.either(g.numbers.uniform(-1.6, 1.6, [x.shape[0], g.size(), g.size(), 2]), np.float32)
    mode = g.choice(
        ["nearest", *(("" if g.opset >= 20 else "bi") + m for m in ("linear", "cubic"))]
    )
    padding = g.choice(["zeros", "border", "reflection"])
    g.op(
        "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=g.flag(), kind=BLENDS
    )


@maker(group="f32")
def roi_align(g):
    x, count = g.pick(4, level=TAME, least=1), g.randint(0, 3)
    corners = np.sort(g.numbers.uniform(-1, 8, [count, 2, 2]), 1).reshape(count, 4)
    batches = g.numbers.integers(0, x.shape[0] + g.chance(WILD), count)
    mapping = maybe(g, since(g, 16, "output_half_pixel"))
    g.op(
        "RoiAlign", x, g.either(corners, np.float32), g.either(batches), kind=BLENDS,
        output_height=g.randint(1, 3), output_width=2, sampling_ratio=g.randint(0, 2),
        spatial_scale=maybe(g, 0.5), coordinate_transformation_mode=mapping,
    )  # fmt: skip


@maker(group="f32")
def suppression(g):
    batch, classes, count = g.randint(1, 2), g.randint(1, 2), g.size()
    boxes = g.either(g.numbers.uniform(0, 4, [batch, count, 4]), np.float32)
    scores = g.either(g.numbers.uniform(0, 1, [batch, classes, count]), np.float32)
    limits = (
        g.given([g.size()]),
        g.given([g.random()], np.float32),
        maybe(g, g.given([0.4], np.float32)),
    )
    g.op("NonMaxSuppression", boxes, scores, *limits, center_point_box=g.flag())


@maker(group="f32")
def loss(g):
    x = g.pick([2, 3], level=TAME, least=1)
    labels = g.numbers.integers(0, x.shape[1] + g.chance(WILD), x.shape[:1] + x.shape[2:])
    weights = maybe(g, g.either(g.numbers.uniform(0.5, 2, x.shape[1]), np.float32))
    op = g.choice(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
    reduction = g.choice(["mean", "sum", "none"])
    g.op(
        op,
        x,
        g.either(labels),
        weights,
        reduction=reduction,
        ignore_index=maybe(g, 1),
        kind=APPROXIMATES,
    )


@maker(group="f32")
def fourier(g):
    since(g, 17)
    shape = [g.size(1), g.size(1), g.randint(1, 2)]
    x = g.input(g.draw(shape, np.float32, TAME), static=True)
    one_sided = g.flag() if shape[2] == 1 else 0
    g.op("DFT", x, onesided=one_sided, inverse=0 if one_sided else g.flag(), kind=BLENDS)


@maker(group="f32")
def short_time_fourier(g):
    length = g.choice([4, 6, 16, 80])
    signal = g.input(g.draw([g.randint(1, 2), length + g.size(), 1], np.float32, TAME))
    g.inputs[signal][-1] = 1
    window = g.weight(g.draw([length], np.float32, TAME)) if g.flag() else None
    if g.chance(0.3):
        name = g.choice(["HannWindow", "HammingWindow", "BlackmanWindow"])
        window = g.op(name, g.weight(length), periodic=g.flag(), kind=APPROXIMATES)
    g.op(
        "STFT",
        signal,
        g.given(g.randint(1, 5)),
        window,
        g.weight(length),
        onesided=g.flag(),
        kind=BLENDS,
    )


@maker(group="f32")
def determinant(g):
    size = g.randint(1, 4)
    g.op("Det", g.like(g.shape(g.randint(0, 1)) + [size, size]), kind=BLENDS)


@maker(group="f32")
def unpool(g):
    x = g.pick(4, level=FINITE, exact=True, least=2)
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2]}
    values, indices = g.op("MaxPool", x, outputs=2, **attributes)
    g.op("MaxUnpool", values, indices, g.weight(x.shape), **attributes)


@maker(group="f32")
def columns_to_image(g):
    image, block, strides = ([g.randint(*ends) for _ in "hw"] for ends in ((3, 6), (1, 3), (1, 2)))
    pad = g.flag()
    count = math.prod(
        (n + 2 * pad - b) // s + 1 for n, b, s in zip(image, block, strides, strict=True)
    )
    x = g.like([g.size(1), g.randint(1, 3) * math.prod(block), count], level=ANY)
    g.op("Col2Im", x, g.given(image), g.weight(block), strides=strides, pads=[pad] * 4, kind=ROUNDS)


@maker(group="f32")
def deform(g):
    x = g.pick(4, level=TAME, least=2)
    if g.flag():
        theta = g.fresh([x.shape[0], 2, 3])
        g.op("AffineGrid", theta, g.given(x.shape), align_corners=g.flag(), kind=BLENDS)
        return
    places = [size - 1 for size in x.shape[2:]]
    offsets, mask = (g.fresh([x.shape[0], count, *places]) for count in (8, 4))
    kernel = g.fresh([2, x.shape[1], 2, 2])
    g.op("DeformConv", x, kernel, offsets, maybe(g, g.fresh([2])), maybe(g, mask), kind=BLENDS)


@maker()
def wide_layer(g):
    """Large enough for the schedules that real models get."""
    g.most_elements = 60000
    if g.flag():
        x = g.like([g.choice([1, 1, 5, 40]), g.choice([64, 96, 130])], level=ANY)
        g.op("MatMul", x, g.fresh([x.shape[1], g.choice([32, 64, 100])]), kind=ROUNDS)
        return
    channels, size = g.choice([16, 32, 64]), g.choice([1, 3, 3])
    x = g.like([1, channels, g.randint(8, 16), g.randint(8, 16)], level=ANY)
    kernel = g.weight(g.numbers.normal(0, 0.1, [channels, channels, size, size]), np.float32)
    y = g.op("Conv", x, kernel, pads=[size // 2] * 4, kind=ROUNDS)
    if size == 3 and not is_half(g):  # Winograd's error follows the ordinary numbers nearby
        y.copies = g.shaken(
            y.copies, 4 * float(np.abs(x.array[np.abs(x.array) < 100]).max(initial=1))
        )


@maker(group="f32")
def fused(g):
    x = g.pick([3, 4], level=TAME, least=1)
    if g.flag():
        op = g.choice(["BiasGelu", "FastGelu"])
        g.op(MS + op, x, g.fresh(x.shape[-1:]), kind=APPROXIMATES)
        return
    attributes = window(g, x.shape[2:])
    name, count = g.choice(
        [("Relu", 0), ("Tanh", 0), ("LeakyRelu", 1), ("Clip", 2), ("HardSigmoid", 2)]
    )
    kernel = g.fresh(kernel_shape(g, x, attributes))
    attributes |= {"activation": name, "activation_params": [0.1, 0.6][:count] or None}
    g.op(MS + "FusedConv", x, kernel, kind=APPROXIMATES, **attributes)
