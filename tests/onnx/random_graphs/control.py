"""Branches, loops and sequences."""

import numpy as np
import onnx

from .graph import ANY, APPROXIMATES, ROUNDS, TAME
from .maker import SOME, WILD, maker


def subgraph(text):
    """T stands for the graph's floats."""
    return lambda real: onnx.parser.parse_graph(
        text.replace("T[", "float[").replace(
            "float[", "float16[" if real == np.float16 else "float["
        )
    )


@maker(2)
def branch(g):
    x = g.pick(SOME)
    bodies = [
        "Neg({0})",
        "Abs({0})",
        "Concat<axis = 0>({0}, {0})",
        "Transpose({0})",
        "Add({0}, {0})",
    ]
    yes, no = (
        subgraph(f"b () => ({name}) {{ {name} = {body.format(x.name)} }}")
        for name, body in zip((g.name(), g.name()), g.sample(bodies, 2), strict=True)
    )
    condition = g.given(g.flag(), np.bool_)
    if g.flag():
        condition = g.op("Less", g.op("Size", x), g.weight(g.size()))
    g.op("If", condition, then_branch=yes, else_branch=no, captures=[x], kind=ROUNDS)


@maker()
def loop(g):
    x = g.pick([1, 2], level=TAME)
    step = g.choice([f"Add(s, {x.name})", f"Concat<axis = 0>(s, {x.name})", "Tanh(s)"])
    axes = ",".join("?" * x.rank)
    body = f"""b (int64 i, bool c, T[{axes}] s) => (bool d, T[{axes}] t) {{
      d = Identity(c) t = {step}
    }}"""
    start = g.like(x.shape)
    g.op(
        "Loop",
        g.given(g.randint(0, 4)),
        g.weight(True),
        start,
        body=subgraph(body),
        captures=[x],
        kind=APPROXIMATES,
    )


@maker()
def scan(g):
    x, axis = g.pick(2, level=TAME, least=1), g.flag()
    body = "b (T[?] s, T[?] a) => (T[?] t, T[?] o) { t = Add(s, a) o = Mul(s, a) }"
    g.op(
        "Scan", g.like([x.shape[1 - axis]]), x, body=subgraph(body), outputs=2, kind=ROUNDS,
        num_scan_inputs=1, scan_input_axes=[axis], scan_input_directions=[g.flag()],
        scan_output_axes=[g.flag()], scan_output_directions=[g.flag()],
    )  # fmt: skip


@maker(group="f32")
def sequence(g):
    """A sequence cannot be an input or an output, so a branch holds it."""
    x = g.input(g.draw(g.shape(g.randint(1, 3), 1), np.float32, ANY), static=True)
    axis, place = g.axis(x.rank), g.weight(g.randint(-1, 0) + 99 * g.chance(WILD))
    steps = g.choice(
        [f"y = SequenceAt(s, {place.name})",
         f"t = SequenceInsert(s, {x.name}, {place.name}) "
         f"y = ConcatFromSequence<axis = {axis}>(t)",
         f"t = SequenceInsert(s, {x.name}) u = SequenceErase(t, {place.name}) "
         f"y = ConcatFromSequence<axis = {axis}>(u)",
         "y = ConcatFromSequence<axis = 0, new_axis = 1>(s)"]
    )  # fmt: skip
    body = subgraph(f"b () => (y) {{ s = SplitToSequence<axis = {axis}>({x.name}) {steps} }}")
    g.op("If", g.weight(True), then_branch=body, else_branch=body, captures=[x, place])
