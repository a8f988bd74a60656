"""Ops that measure or move elements."""

import numpy as np
import onnx

from .graph import ANY
from .maker import ALL, SOME, WILD, maker, maybe, since, with_axes


@maker(4)
def reshape(g):
    x = g.pick(types=ALL)
    sizes = []
    for size in x.shape:
        factor = g.choice([f for f in (1, 2, 3, 4) if size % f == 0])
        sizes += [factor, size // factor] if g.chance(0.3) else [size]
    while len(sizes) > 1 and (len(sizes) > 5 or g.flag()):
        at = g.randrange(len(sizes) - 1)
        sizes[at : at + 2] = [sizes[at] * sizes[at + 1]]
    allow_zero = since(g, 14, g.flag())
    sizes = [
        0 if not allow_zero and x.shape[i : i + 1] == [s] and g.flag() else s
        for i, s in enumerate(sizes)
    ]
    if sizes and x.array.size and g.flag():
        sizes[g.randrange(len(sizes))] = -1
    if sizes and g.chance(0.03):
        sizes[0] += 2
    g.op("Reshape", x, g.given(sizes), allowzero=allow_zero)


@maker(2)
def computed_shape(g):
    """As exporters write it."""
    x = g.pick(range(2, 5), ALL)
    whole = g.op("Shape", x)
    sizes = [g.op("Gather", whole, g.weight([i])) for i in range(x.rank)]
    if g.flag():
        at = g.randrange(x.rank - 1)
        sizes[at : at + 2] = [g.op("Mul", *sizes[at : at + 2])]
    g.shuffle(sizes)
    shape = g.op("Concat", *sizes, axis=0)
    if g.chance(0.7):
        if g.op("Reshape", x, shape).shape != shape.array.tolist():
            g.forget()
    else:
        g.op(
            "ConstantOfShape",
            shape,
            value=lambda real: onnx.numpy_helper.from_array(np.full(1, 2, real)),
        )


@maker()
def measure(g):
    x = g.pick(types=ALL)
    if g.chance(0.3):
        g.op("Size", x)
    else:
        g.op("Shape", x, **{k: maybe(g, since(g, 15, g.randint(-5, 5))) for k in ("start", "end")})


@maker(4)
def transpose(g):
    x = g.pick(SOME, ALL)
    g.op("Transpose", x, perm=g.sample(range(x.rank), x.rank) if g.chance(0.8) else None)


@maker()
def flatten(g):
    x = g.pick(SOME, ALL)
    g.op("Flatten", x, axis=g.randint(-x.rank, x.rank))


@maker(3)
def squeeze(g):
    x = g.pick(types=ALL)
    ones = [i - x.rank * g.flag() for i, size in enumerate(x.shape) if size == 1 or g.chance(0.03)]
    if ones and g.chance(0.7):
        axes = g.sample(ones, g.randint(0, len(ones)))
        with_axes(g, "Squeeze", x, axes, 13)
    else:
        rank = x.rank + g.randint(1, 2)
        with_axes(
            g,
            "Unsqueeze",
            x,
            [a - rank * g.flag() for a in g.sample(range(rank), rank - x.rank)],
            13,
        )


@maker(2)
def repeat(g):
    x = g.pick(types=ALL)
    if x.rank and g.flag():
        g.op("Tile", x, g.given([g.choice([0, 1, 1, 1, 2, 2, 3]) for _ in x.shape]))
    else:
        shape = [g.size() if size == 1 else g.choice([1, size]) for size in [1, *x.shape]]
        g.op("Expand", x, g.given(shape[g.randint(0, 2) :]))


@maker(3)
def concat(g):
    x = g.pick(SOME, ALL)
    axis = g.axis(x.rank)
    parts = [x]
    for _ in range(g.randint(0, 3)):
        shape = x.shape
        shape[axis] = g.choice([shape[axis], g.size()])
        parts.append(g.like(shape, x.dtype, ANY))
    g.op("Concat", *g.sample(parts, len(parts)), axis=axis)


@maker(2)
def split(g):
    x = g.pick(SOME, ALL)
    axis, count = g.axis(x.rank), g.randint(1, 3)
    cuts = sorted(g.randint(0, x.shape[axis]) for _ in range(count - 1))
    sizes = np.diff([0, *cuts, x.shape[axis] + g.chance(0.03)]).tolist()
    if g.chance(0.3) and x.shape[axis] > 4:
        g.op("Split", x, axis=axis, outputs=count, num_outputs=since(g, 18, count))
    elif g.opset < 13:
        g.op("Split", x, axis=axis, outputs=count, split=sizes)
    else:
        g.op("Split", x, g.given(sizes), axis=axis, outputs=count)


@maker(4)
def slice_(g):
    x = g.pick(SOME, ALL)
    axes = g.axes(x.rank)[:2]
    steps = [g.choice([1, 1, 1, 2, 3, -1, -2, 2**40]) for _ in axes]
    bounds = []
    for axis, step in zip(axes, steps, strict=True):
        size = x.shape[axis]
        pair = sorted(g.choices([-(2**63), 2**63 - 2, *range(size + 2)], k=2), reverse=step < 0)
        bounds.append([b - size if 0 <= b < size and g.flag() else b for b in pair])
    starts, ends = zip(*bounds, strict=True)
    g.op("Slice", x, g.given(starts), g.given(ends), g.weight(axes), g.given(steps))


@maker(2)
def pad(g):
    mode = g.choice(["constant", "constant", "reflect", "edge", since(g, 19, "wrap")])
    x = g.pick(SOME, "fdilB", least=0 if mode == "constant" else 1)
    axes = maybe(g, since(g, 18, g.axes(x.rank)))
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    pads = [g.randint(0, min(3, s - 1) if mode == "reflect" else 3) * g.flag() for s in sizes * 2]
    if mode == "constant" and sizes[0] > 1 and g.flag():
        pads[len(sizes) * g.flag()] = -1
    value = maybe(g, g.fresh([], x.dtype))
    g.op("Pad", x, g.given(pads), value, axes and g.weight(axes), mode=mode)


@maker()
def rearrange(g):
    op = g.choice("Trilu DepthToSpace SpaceToDepth EyeLike CenterCropPad ReverseSequence".split())
    if op == "Trilu":
        g.op(op, g.pick([2, 3, 4], "fl?"), maybe(g, g.given(g.randint(-4, 4))), upper=g.flag())
    elif op == "EyeLike":
        g.op(op, g.pick(2, "fil"), k=g.randint(-3, 3))
    elif op == "CenterCropPad":
        x = g.pick(SOME, least=1)
        axes = g.axes(x.rank)
        g.op(op, x, g.given([g.randint(1, 6) for _ in axes]), axes=axes)
    elif op == "ReverseSequence":
        x, time = g.pick([2, 3], "fl", least=1), g.flag()
        lengths = g.numbers.integers(0, x.shape[time] + 1 + g.chance(WILD), x.shape[1 - time])
        g.op(op, x, g.either(lengths), time_axis=time, batch_axis=1 - time)
    else:
        block = g.randint(1, 3)
        n, c, h, w = g.size(), *(g.randint(1, 3) for _ in range(3))
        if op == "SpaceToDepth":
            g.op(op, g.like([n, c, h * block, w * block], level=ANY), blocksize=block)
        else:
            g.op(
                op, g.like([n, c * block**2, h, w]), blocksize=block, mode=g.choice(["DCR", "CRD"])
            )


@maker(group="f32")
def range_(g):
    dtype = g.choice([np.int64, np.int32, np.float32])
    step = g.choice([1, 1, 2, -1, -3, 0, 0.25 if dtype == np.float32 else 5])
    g.op("Range", *(g.given(n, dtype) for n in (g.randint(-5, 5), g.randint(-9, 20), step)))


@maker(group="f32")
def squeeze_if_one(g):
    """As PyTorch writes it."""
    since(g, 13)
    x = g.pick(SOME)
    axis = g.weight([g.axis(x.rank)])
    condition = g.op("Equal", g.op("Gather", g.op("Shape", x), axis), g.weight([1]))
    yes, no = (
        onnx.parser.parse_graph(f"b () => ({name}) {{ {name} = {body} }}")
        for name, body in (
            (g.name(), f"Squeeze({x.name}, {axis.name})"),
            (g.name(), f"Identity({x.name})"),
        )
    )
    g.op("If", condition, then_branch=yes, else_branch=no, captures=[x, axis])
