"""The layers that combine elements along axes: pools, reductions, scans and sorts."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.hunt.network import Network, Value, maker, require, type_code


def long_axis(net: Network, x: Value) -> int:
    axis = net.randrange(x.rank)
    require(x.shape[axis] > 1)
    return axis


@maker(5)
def pool(net: Network, x: Value) -> Value:
    require(3 <= x.rank <= 5)
    rank, is_max = x.rank - 2, net.random() < 0.5
    forms = [(2, 2, 0), (2, 2, 0), (3, 2, 1), (3, 1, 1), (4, 4, 0), (5, 1, 2)]
    size, stride, pad = net.choice(forms + [(13, 1, 6), (8, 8, 0), (25, 5, 0)] * (rank < 3))
    require(min(x.shape[2:]) >= size)
    window = ([1, 1] + [size] * rank, [1, 1] + [stride] * rank, [(0, 0)] * 2 + [(pad, pad)] * rank)
    attributes = {
        "kernel_shape": [size] * rank,
        "strides": [stride] * rank,
        "pads": [pad] * 2 * rank,
    }
    text = f"pool {size} stride={stride} pad={pad}"
    if is_max:
        return net.add(
            f"max {text}",
            lambda x: lax.reduce_window(x, -np.inf, lax.max, *window),
            lambda o, x: o.MaxPool(x, **attributes),
            x,
        )
    counted = net.randrange(2)

    def in_jax(x: Any) -> Any:
        ones = jnp.ones((1, 1, *x.shape[2:]), x.dtype)
        counts = size**rank if counted else lax.reduce_window(ones, 0.0, lax.add, *window)
        return lax.reduce_window(x, 0.0, lax.add, *window) / counts

    return net.add(
        f"average {text} count_include_pad={counted}",
        in_jax,
        lambda o, x: o.AveragePool(x, count_include_pad=counted, **attributes),
        x,
    )


@maker(6, "fi")
def reduction(net: Network, x: Value) -> Value:
    axes = sorted(net.sample(range(x.rank), min(x.rank, net.choice([1, 1, 1, 2, 2, 5]))))
    forms: dict[str, Any] = {"Max": jnp.max, "Min": jnp.min}
    if x.dtype.itemsize >= 4:
        forms["Sum"] = jnp.sum
    if x.dtype.kind == "f":
        forms |= {"Mean": jnp.mean, "LogSumExp": jax.nn.logsumexp}
        forms["L2"] = lambda x, axis, keepdims: jnp.sqrt((x * x).sum(axis, keepdims=keepdims))
    name, keep = net.choice([*forms]), net.random() < 0.5
    return net.add(
        f"reduce {name} axes={axes} keep={keep:d}",
        lambda x: forms[name](x, axis=tuple(axes), keepdims=keep),
        lambda o, x: getattr(o, f"Reduce{name}")(x, axes, keepdims=int(keep)),
        x,
    )


@maker(2)
def squeeze_and_excite(net: Network, x: Value) -> Value:
    require(x.rank >= 3)
    return net.add(
        "gate by the global average",
        lambda x: x * jax.nn.sigmoid(x.mean(range(2, x.ndim), keepdims=True)),
        lambda o, x: o.Mul(x, o.Sigmoid(o.GlobalAveragePool(x))),
        x,
    )


@maker(3, "fiu")
def argmax(net: Network, x: Value) -> Value:
    axis, net.jumps = long_axis(net, x), True
    return net.add(
        f"argmax axis={axis}",
        lambda x: jnp.argmax(x, axis),
        lambda o, x: o.Cast(o.ArgMax(x, axis=axis, keepdims=0), to=type_code(np.int32)),
        x,
    )


@maker(4)
def softmax(net: Network, x: Value) -> Value:
    axis = long_axis(net, x)
    name, function = net.choice([("Softmax", jax.nn.softmax), ("LogSoftmax", jax.nn.log_softmax)])
    return net.add(
        f"{name} axis={axis}",
        lambda x: function(x, axis),
        lambda o, x: getattr(o, name)(x, axis=axis),
        x,
    )


@maker(3, "fi")
def cumulative_sum(net: Network, x: Value) -> Value:
    require(x.dtype.itemsize >= 4)
    axis, reverse = long_axis(net, x), net.random() < 0.2
    return net.add(
        f"cumsum axis={axis} reverse={reverse:d}",
        lambda x: lax.cumsum(x, axis, reverse),
        lambda o, x: o.CumSum(x, axis, reverse=int(reverse)),
        x,
    )


@maker(2, "fi")
def sort(net: Network, x: Value) -> Value:
    axis, places = long_axis(net, x), net.randrange(2)
    require(math.prod(x.grown) <= 1_000_000)
    net.jumps = True

    def in_onnx(o: Any, x: str) -> Any:
        both = o.TopK(x, o.Shape(x, start=axis, end=axis + 1), axis=axis, largest=0, outputs=2)
        return o.Cast(both[1], to=type_code(np.int32)) if places else both[0]

    name, function = ("argsort", jnp.argsort) if places else ("sort", jnp.sort)
    return net.add(f"{name} axis={axis}", lambda x: function(x, axis), in_onnx, x)


@maker(3, "fi")
def top_k(net: Network, x: Value) -> Value:
    axis = net.choice([long_axis(net, x), x.rank - 1])
    k, places = net.choice([1, 2, 5, 8, 20, 50, 300]), net.randrange(2)
    require(k < x.shape[axis])
    net.jumps = True

    def in_onnx(o: Any, x: str) -> Any:
        both = o.TopK(x, [k], axis=axis, outputs=2)
        return o.Cast(both[1], to=type_code(np.int32)) if places else both[0]

    text = f"top {k} {'places' if places else 'values'} axis={axis}"
    return net.add(text, lambda x: lax.top_k(x, k, axis=axis)[places], in_onnx, x)
