"""Ops that take or find indices."""

import numpy as np

from .graph import ANY, EXACT, ORDERED, ROUNDS
from .maker import ALL, SOME, WILD, is_half, maker, maybe, since


@maker(4)
def gather(g):
    x = g.pick(SOME, ALL)
    axis = g.axis(x.rank)
    dtype = g.choice([np.int32, np.int64])
    g.op("Gather", x, g.indices(g.shape(g.randint(0, 2)), x.shape[axis], dtype, WILD), axis=axis)


@maker(2)
def elements(g):
    x = g.pick(SOME, "fdil", ORDERED, least=1)
    axis = g.axis(x.rank)
    shape = [size + g.chance(WILD / 5) if g.chance(0.7) else g.randint(1, size) for size in x.shape]
    shape[axis] = g.size()
    indices = g.indices(shape, x.shape[axis], g.choice([np.int32, np.int64]), WILD)
    if g.flag():
        g.op("GatherElements", x, indices, axis=axis)
    else:
        scatter(g, "ScatterElements", x, indices, shape, axis=axis)


def scatter(g, op, x, indices, shape, **attributes):
    how = g.choice(
        [None, since(g, 16, g.choice(["add", "mul"])), since(g, 18, g.choice(["max", "min"]))]
    )
    how = None if is_half(g) else how
    kind = ROUNDS if how in ("add", "mul") else EXACT
    g.op(op, x, indices, g.like(shape, x.dtype), reduction=how, kind=kind, **attributes)


@maker(2)
def by_vectors(g):
    x = g.pick(SOME, "fil", ORDERED, least=1)
    gathers = g.flag()
    batch = g.randrange(x.rank) if gathers and g.opset >= 12 else 0
    length = g.randint(1, x.rank - batch)
    outer = x.shape[:batch] + g.shape(g.randint(0, 2))
    if batch and g.chance(WILD / 3):
        outer[0] += 1
    columns = [g.indices(outer, size, wild=WILD / 2).array for size in x.shape[batch:][:length]]
    indices = g.weight(np.stack(columns, -1))
    if g.flag():
        indices = g.input(indices.array)
        g.inputs[indices][-1] = length
    if gathers:
        g.op(
            "GatherND",
            x,
            indices,
            batch_dims=batch or None,
            invalid=outer[:batch] != x.shape[:batch],
        )
    else:
        scatter(g, "ScatterND", x, indices, outer + x.shape[length:])


@maker(group="f32")
def one_hot(g):
    depth = g.size(1)
    indices = g.indices(g.shape(g.randint(1, 2)), depth)
    g.op("OneHot", indices, g.given(depth), g.fresh([2]), axis=g.axis(indices.rank + 1))


@maker(2)
def top_k(g):
    x = g.pick(SOME, "fdil", exact=True)
    axis = g.axis(x.rank)
    count = g.given([g.randint(0, x.shape[axis]) + g.chance(0.05)])
    g.op("TopK", x, count, axis=axis, largest=g.flag(), outputs=2)


@maker(2)
def sized_by_data(g):
    op = g.choice(["NonZero", "Compress", "Unique"])
    x = g.pick(
        SOME,
        "fl?" if op != "Unique" else "flb",
        ORDERED if op == "Unique" else ANY,
        True,
        least=int(op == "Unique"),
    )
    axis = maybe(g, g.axis(x.rank))
    if op == "NonZero":
        g.op(op, x)
    elif op == "Unique":
        g.op(op, x, axis=axis, sorted=g.flag(), outputs=4)
    else:
        size = x.array.size if axis is None else x.shape[axis]
        g.op(op, x, g.fresh([g.choice([size, g.randint(0, size)])], np.bool_), axis=axis)
