"""Reductions and norms."""

import numpy as np

from .graph import ANY, APPROXIMATES, BLENDS, EXACT, ORDERED, ROUNDS, TAME, DiscardError
from .maker import MS, SOME, maker, maybe, rounding, since, with_axes


@maker(6)
def reduce(g):
    name = g.choice("Sum Sum Mean Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp".split())
    level = {"Max": ORDERED, "Min": ORDERED, "Prod": TAME, "LogSumExp": TAME}.get(name, ANY)
    x = g.pick(types="fd" if "Log" in name or name == "Prod" else "fdil", level=level)
    if x.dtype.kind == "i" and x.level() > TAME and name not in ("Max", "Min"):
        if x.dtype == np.int64 or name not in ("L2", "Mean"):
            raise DiscardError
    opset = 13 if name == "Sum" else 18
    attributes = {
        "keepdims": maybe(g, g.flag()),
        "noop_with_empty_axes": maybe(g, since(g, opset, 1)),
    }
    kind = EXACT if name in ("Max", "Min") else APPROXIMATES if "Log" in name else rounding(x)
    y = with_axes(g, "Reduce" + name, x, g.axes(x.rank, 0), opset, kind=kind, **attributes)
    if (
        name == "LogSumExp"
        and x.array.size
        and np.abs(x.array).max() > 8
        and (y.array.size == x.array.size or x.dtype == np.float64)
    ):
        g.forget()


@maker(2)
def find(g):
    x = g.pick(SOME, "fdiB", ORDERED, exact=True)
    last = since(g, 12, g.flag())
    g.op(
        g.choice(["ArgMax", "ArgMin"]),
        x,
        axis=g.axis(x.rank),
        keepdims=g.flag(),
        select_last_index=last,
    )


@maker()
def cumulative(g):
    x = g.pick(SOME, "fdil")
    g.op(
        "CumSum",
        x,
        g.weight(g.axis(x.rank)),
        exclusive=g.flag(),
        reverse=g.flag(),
        kind=rounding(x),
    )


@maker(3)
def softmax(g):
    op = g.choice(["Softmax", "Softmax", "LogSoftmax", "Hardmax"])
    x = g.pick(SOME, level=ORDERED if op == "Hardmax" else ANY, exact=op == "Hardmax")
    g.op(op, x, axis=g.axis(x.rank), kind=EXACT if op == "Hardmax" else APPROXIMATES)


@maker(3)
def layer_norm(g):
    x = g.pick(SOME)
    axis = g.choice([-1, g.axis(x.rank)])
    op = g.choice(["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"])
    bias = maybe(g, g.fresh(x.shape[axis:])) if op[0] == "L" else None
    g.op(op, x, g.fresh(x.shape[axis:]), bias, axis=axis, epsilon=maybe(g, 0.01), kind=APPROXIMATES)


@maker()
def written_norm(g):
    x = g.pick(SOME, least=1)
    if g.flag():
        x = g.op("Sub", x, with_axes(g, "ReduceMean", x, [-1], 18, kind=ROUNDS), kind=ROUNDS)
    two = g.weight(2, np.float32)
    square = g.op("Pow", x, two, kind=ROUNDS, still=[two])
    mean = with_axes(g, "ReduceMean", square, [-1], 18, kind=ROUNDS)
    padded = g.op("Add", mean, g.weight(1e-3, np.float32), kind=ROUNDS)
    g.op("Div", x, g.op("Sqrt", padded, kind=ROUNDS), kind=ROUNDS)


@maker()
def skip_norm(g):
    x = g.pick(3)
    centered = g.flag()
    vectors = [g.fresh(x.shape[2:]), *(maybe(g, g.fresh(x.shape[2:])) for _ in range(1 + centered))]
    op = MS + ("SkipLayerNormalization" if centered else "SkipSimplifiedLayerNormalization")
    g.op(op, x, g.like(x.shape, level=ANY), *vectors, epsilon=1e-3, kind=APPROXIMATES)


@maker(2)
def channel_norm(g):
    op = g.choice("Batch Instance Group Lp MeanVariance LRN".split())
    x = g.pick(4 if op in ("LRN", "MeanVariance") else [3, 4], level=TAME, least=1)
    channels = x.shape[1]
    inputs, attributes = [g.fresh([channels]), g.fresh([channels])], {"epsilon": 0.01}
    if op == "Batch":
        inputs += [g.fresh([channels]), g.either(g.numbers.uniform(0.1, 2, channels), np.float32)]
    elif op == "Group":
        since(g, 21)
        attributes["num_groups"] = g.choice([n for n in (1, 2, 4, 7) if channels % n == 0])
    elif op != "Instance":
        inputs, attributes = (
            [],
            {
                "Lp": {"p": g.randint(1, 2), "axis": g.axis(x.rank)},
                "LRN": {
                    "size": g.choice([1, 3, 5]),
                    "alpha": 0.1,
                    "beta": maybe(g, 0.5),
                    "bias": 2.0,
                },
            }.get(op, {}),
        )
    y = g.op(op if op == "LRN" else op + "Normalization", x, *inputs, kind=BLENDS, **attributes)
    if op == "MeanVariance" and y.level() != TAME:
        g.forget()
