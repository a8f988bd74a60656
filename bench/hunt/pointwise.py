"""The layers that work element by element: activations, arithmetic, masks and casts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.hunt.network import Network, Spelling, Value, maker, require, type_code

ACTIVATIONS: dict[str, tuple[Spelling, Spelling]] = {
    "relu": (jax.nn.relu, lambda o, x: o.Relu(x)),
    "leaky relu": (jax.nn.leaky_relu, lambda o, x: o.LeakyRelu(x)),
    "gelu": (lambda x: jax.nn.gelu(x, False), lambda o, x: o.Gelu(x)),
    "silu": (jax.nn.silu, lambda o, x: o.Mul(x, o.Sigmoid(x))),
    "sigmoid": (jax.nn.sigmoid, lambda o, x: o.Sigmoid(x)),
    "tanh": (jnp.tanh, lambda o, x: o.Tanh(x)),
    "elu": (jax.nn.elu, lambda o, x: o.Elu(x)),
    "mish": (jax.nn.mish, lambda o, x: o.Mish(x)),
    "softplus": (jax.nn.softplus, lambda o, x: o.Softplus(x)),
    "hard swish": (jax.nn.hard_swish, lambda o, x: o.HardSwish(x)),
    "snake": (lambda x: x + jnp.sin(x) ** 2, lambda o, x: o.Add(x, o.Pow(o.Sin(x), 2))),
    "log": (lambda x: jnp.log(abs(x) + 1), lambda o, x: o.Log(o.Add(o.Abs(x), o.CastLike(1, x)))),
    "power": (lambda x: abs(x) ** 0.3, lambda o, x: o.Pow(o.Abs(x), o.CastLike(0.3, x))),
}


@maker(6)
def activation(net: Network, x: Value) -> Value:
    name = net.choice([*ACTIVATIONS])
    return net.add(name, *ACTIVATIONS[name], x)


@maker(1)
def gated_linear_unit(net: Network, x: Value) -> Value:
    axis = net.randrange(x.rank)
    require(x.fixed(axis) % 2 == 0)

    def in_onnx(o: Any, x: str) -> Any:
        value, gate = o.Split(x, axis=axis, num_outputs=2, outputs=2)
        return o.Mul(value, o.Sigmoid(gate))

    return net.add(f"glu axis={axis}", lambda x: jax.nn.glu(x, axis), in_onnx, x)


def broadcast_dims(net: Network, x: Value) -> list[int]:
    return [net.choice([1, size]) for size in net.dims(x)]


@maker(3, "fiu")
def arithmetic(net: Network, x: Value) -> Value:
    name, function = net.choice([("Add", jnp.add), ("Mul", jnp.multiply), ("Max", jnp.maximum)])
    dims = broadcast_dims(net, x)
    y = net.input(dims, x.dtype)
    return net.add(f"{name} {dims}", function, lambda o, x, y: getattr(o, name)(x, y), x, y)


@maker(3, "iu")
def integer_division(net: Network, x: Value) -> Value:
    name, function = net.choice([("Div", jax.lax.div), ("Mod", jnp.mod)])
    divisor = np.array(net.choice([3, 7, 16]), x.dtype)
    return net.add(
        f"{name} {divisor}",
        lambda x: function(x, divisor),
        lambda o, x: getattr(o, name)(x, divisor),
        x,
    )


@maker(2, "fiu")
def mask(net: Network, x: Value) -> Value:
    dims, fill = broadcast_dims(net, x), np.array(2, x.dtype)
    require(set(dims) != {1})  # one flag may leave a peer nothing to do
    return net.add(
        f"where {dims}",
        lambda x, keep: jnp.where(keep, x, fill),
        lambda o, x, keep: o.Where(keep, x, fill),
        x,
        net.input(dims, np.bool_, lambda numbers, shape: numbers.random(shape) < 0.8),
    )


@maker(3, "fiu")
def cast(net: Network, x: Value) -> Value:
    dtype = np.dtype(net.choice(["float32", "float32", "float16", "int32", "int8", "uint8"]))
    require(dtype != x.dtype)
    if x.dtype.kind != "f" or dtype.kind == "f":
        return net.add(
            f"cast to {dtype}",
            lambda x: x.astype(dtype),
            lambda o, x: o.Cast(x, to=type_code(dtype)),
            x,
        )
    net.jumps = True
    scale, low, high = np.array([20, -100 * (dtype.kind == "i"), 100], x.dtype)
    return net.add(
        f"quantize to {dtype}",
        lambda x: jnp.clip(jnp.round(x * scale), low, high).astype(dtype),
        lambda o, x: o.Cast(o.Clip(o.Round(o.Mul(x, scale)), low, high), to=type_code(dtype)),
        x,
    )


def join(net: Network, x: Value, earlier: Value) -> Value:
    """Ends a skip connection."""
    require(x is not earlier and x.dtype == earlier.dtype and x.rank == earlier.rank > 0)
    differing = [
        axis
        for axis in range(x.rank)
        if (x.shape[axis], x.grown[axis]) != (earlier.shape[axis], earlier.grown[axis])
    ]
    require(len(differing) <= 1)
    source = next((n for n, layer in enumerate(net.layers, 1) if layer.result is earlier), 0)
    if not differing and net.random() < 0.7:
        name, function = net.choice([("Add", jnp.add), ("Mul", jnp.multiply)])
        text = f"{name} result {source}"
        return net.add(text, function, lambda o, *both: getattr(o, name)(*both), x, earlier)
    axis = differing[0] if differing else net.randrange(x.rank)
    return net.add(
        f"concatenate result {source} axis={axis}",
        lambda *both: jnp.concatenate(both, axis),
        lambda o, *both: o.Concat(*both, axis=axis),
        x,
        earlier,
    )
