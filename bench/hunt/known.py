"""The kinds of cliff that users have met, each as a network."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.hunt.network import N, Network, type_code

KNOWN: dict[str, Callable[[], Network]] = {}


def known(size: int, *variants: Any) -> Callable[[Callable[..., Any]], None]:
    """Registers a writer, once for each variant, which is its second argument."""

    def register(writer: Callable[..., Any]) -> None:
        def add(name: str, *arguments: Any) -> None:
            def make() -> Network:
                net = Network(0)
                net.size = size
                writer(net, *arguments)
                return net

            KNOWN[name] = make

        for variant in variants:
            add(f"{writer.__name__}_{variant}", variant)
        if not variants:
            add(writer.__name__)

    return register


@known(32000, "norm", "softmax")
def frames_then(net: Network, kind: str) -> None:
    """A speech front end: a long strided filter, and then statistics over all frames."""

    def in_onnx(o: Any, audio: str, filters: str) -> Any:
        frames = o.Abs(o.Conv(audio, filters, strides=[160], pads=[200, 200]))
        if kind == "softmax":
            return o.Softmax(frames, axis=2)
        centered = o.Sub(frames, o.ReduceMean(frames, [2]))
        return o.Div(centered, o.ReduceL2(centered, [2]))

    audio, filters = net.input([1, 1, N]), net.weight([80, 1, 400], np.float32, 400)
    net.add(f"frames, then a {kind} over time", None, in_onnx, audio, filters)


@known(4000, "recurrence", "histogram", "rows", "branch")
def loop_updates(net: Network, kind: str) -> None:
    """Each turn reads a carried array, and writes a little of it."""

    def turn(x: Any, t: Any, y: Any) -> Any:
        if kind == "histogram":
            place = (abs(x[t]) * 100).astype(np.int32)
            return y.at[place].set(y[place] * 0.5 + 1)
        if kind == "branch":
            return lax.cond(x[t] > 0, lambda y: y.at[t].set(y[t - 1] + x[t]), lambda y: y, y)
        return y.at[t].set(0.7 * y[t - 1] + x[t])

    x = net.input([N, 16] if kind == "rows" else [N])
    text = f"a loop that updates its array: {kind}"
    net.add(text, lambda x: lax.fori_loop(1, x.shape[0], lambda *s: turn(x, *s), x * 0), None, x)


@known(10000, "average", "biquad", "while")
def scalar_loop(net: Network, kind: str) -> None:
    def biquad(state: Any, x: Any) -> Any:
        y = 0.2 * x + state[0]
        return (0.4 * x + 0.3 * y + state[1], 0.2 * x - 0.2 * y), y

    def in_jax(x: Any) -> Any:
        if kind == "average":
            return lax.scan(lambda mean, v: (0.95 * mean + v,) * 2, 0.0, x)[1]
        if kind == "biquad":
            return lax.scan(biquad, (0.0, 0.0), x)[1]
        return lax.while_loop(
            lambda s: (s[0] < x.shape[0]) & (s[1] < 1e9),
            lambda s: (s[0] + 1, s[1] + abs(x[s[0]])),
            (0, 0.0),
        )[1]

    net.add(f"a loop over scalars: {kind}", in_jax, None, net.input([N]))


@known(2000, "branch", "filter", "distance", "search", "draws")
def small_loop(net: Network, kind: str) -> None:
    """Loops whose turns are a little more than scalar arithmetic."""

    def branch(level: Any, x: Any) -> Any:
        return (lax.cond(x > level, lambda: 0.5 * (level + x), lambda: 0.99 * level),) * 2

    def kalman(state: Any, x: Any) -> Any:
        motion = jnp.eye(4) * 0.9 + jnp.eye(4, k=1) * 0.1
        mean, spread = motion @ state[0], motion @ state[1] @ motion.T + jnp.eye(4)
        gain = spread[0] / (spread[0, 0] + 1)
        return (mean + gain * (x - mean[0]), spread - jnp.outer(gain, spread[0])), mean

    def warp(above: Any, x: Any) -> Any:
        def cell(left: Any, pair: Any) -> Any:
            return (jnp.minimum(left, pair[0]) + abs(x - pair[1]),) * 2

        return lax.scan(cell, np.float32(1e9), (above, jnp.linspace(-1, 1, 12)))[1], above[-1]

    def root(_: Any, x: Any) -> Any:
        def unsettled(guess: Any) -> Any:
            return guess * guess - abs(x) > 1e-3

        return None, lax.while_loop(unsettled, lambda y: (y + abs(x) / y) / 2, abs(x) + 1)

    def walk(key: Any, x: Any) -> Any:
        key, drawn = jax.random.split(key)
        return key, x + jax.random.uniform(drawn)

    turn, start = {
        "branch": (branch, 0.0),
        "filter": (kalman, (jnp.zeros(4), jnp.eye(4))),
        "distance": (warp, jnp.zeros(12)),
        "search": (root, None),
        "draws": (walk, jax.random.PRNGKey(0)),
    }[kind]
    net.jumps = True
    net.add(f"a small loop: {kind}", lambda x: lax.scan(turn, start, x)[1], None, net.input([N]))


@known(22050)
def computed_filter(net: Network) -> None:
    """A resampler, whose windowed sinc filters are part of its graph."""

    def in_onnx(o: Any, audio: str, phases: str, taps: str) -> Any:
        times = o.Add(phases, taps)
        return o.Conv(audio, o.Div(o.Sin(times), times), strides=[147], pads=[8, 160])

    audio = net.input([1, 1, N])
    phases = net.constant(np.linspace(1, 2, 160, dtype=np.float32).reshape(-1, 1, 1))
    taps = net.constant(np.linspace(0, 30, 171, dtype=np.float32).reshape(1, 1, -1))
    net.add("conv with a computed filter", None, in_onnx, audio, phases, taps)


@known(100, "MaxPool", "AveragePool")
def wide(net: Network, op: str) -> None:
    attributes = {"kernel_shape": [41, 41], "pads": [20] * 4}
    x = net.input([1, 1, N, 300])
    net.add(f"{op} 41", None, lambda o, x: getattr(o, op)(x, **attributes), x)


@known(10000, 20, 1000, 1000000)
def unique(net: Network, distinct: int) -> None:
    x = net.indices([N], distinct)
    net.add(
        f"Unique of {distinct} values",
        None,
        lambda o, x: o.Unique(o.Cast(x, to=type_code(np.int64)), outputs=4),
        x,
    )


@known(100, 1, 50)
def nonzero(net: Network, percent: int) -> None:
    x = net.input([N, 1000], np.bool_, lambda numbers, shape: numbers.random(shape) < percent / 100)
    net.add(f"NonZero of {percent}%", None, lambda o, x: o.NonZero(x), x)


@known(40000, 1, 10, 100, 1000)
def top(net: Network, k: int) -> None:
    net.add(
        f"top {k}",
        lambda x: lax.top_k(x, k)[1].astype(jnp.int32),
        lambda o, x: o.TopK(x, [k], outputs=2),
        net.input([1, N]),
    )


@known(800, "proposals", "classes", "few")
def suppression(net: Network, kind: str) -> None:
    classes, most, least_score = {
        "proposals": (1, 1000, 0.0),
        "classes": (80, 100, 0.5),
        "few": (1, 10, 0.1),
    }[kind]

    def boxes(numbers: np.random.Generator, shape: tuple[int, ...]) -> Any:
        corners = numbers.uniform(0, 600, (*shape[:2], 2))
        return np.concatenate([corners, corners + numbers.uniform(20, 200, corners.shape)], -1)

    def scores(numbers: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return numbers.random(shape) ** (200 if classes > 1 else 1)

    net.add(
        f"NonMaxSuppression of {classes} classes, at most {most}",
        None,
        lambda o, *both: o.NonMaxSuppression(*both, [most], 0.5, least_score),
        net.input([1, N, 4], draw=boxes),
        net.input([1, classes, N], draw=scores),
    )
