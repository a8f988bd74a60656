"""The layers that have weights: convolutions, products, norms, embeddings and recurrent cells."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.hunt.network import Network, Value, maker, require

WIDTHS = [1, 2, 3, 8, 10, 16, 24, 32, 50, 64, 96, 128, 256]
MOST_PRODUCTS = 1e9


def width(net: Network, x: Value, products: int) -> int:
    """A number of outputs, each of which takes so many products for each element of x."""
    chosen = net.choice(WIDTHS)
    require(math.prod(x.grown) * products * chosen <= MOST_PRODUCTS)
    return chosen


def along(array: Any, axis: int, rank: int) -> Any:
    return array.reshape([-1] + [1] * (rank - 1 - axis))


@maker(10)
def convolution(net: Network, x: Value) -> Value:
    require(3 <= x.rank <= 5)
    rank, last = x.rank - 2, net.random() < 0.25
    channels = x.fixed(-1 if last else 1)
    sizes = {1: [1, 2, 3, 3, 5, 7, 10, 31, 127], 2: [1, 1, 2, 3, 3, 3, 4, 5, 7], 3: [1, 2, 3, 3]}
    window = [net.choice(sizes[rank])] * rank
    if rank > 1 and net.random() < 0.15:
        window[net.randrange(rank)] = 1
    groups = net.choice([1, 1, 1, 2, 4, 32, channels, channels])
    require(channels % groups == 0)
    strides = [net.choice([1, 1, 1, 2, 2, min(max(window), 5)])] * rank
    dilations = [net.choice([1, 1, 1, 2, 6]) if strides[0] == 1 else 1] * rank
    if groups == channels > 1:
        outputs = channels * net.choice([1, 1, 1, 2])
    else:
        outputs = -(-width(net, x, math.prod(window)) // groups) * groups
    padded = net.random() < 0.8
    pads = [(size - 1) * dilations[0] // 2 * padded for size in window]
    shape = [outputs, channels // groups, *window]
    computed = net.random() < 0.1
    w = net.input(shape, x.dtype) if computed else net.weight(shape, x.dtype, math.prod(shape[1:]))
    space = "DHW"[-rank:]
    layout = f"N{space}C" if last else f"NC{space}"
    layouts = (layout, f"OI{space}", layout)

    def in_jax(x: Any, w: Any, b: Any) -> Any:
        padding = [(pad, pad) for pad in pads]
        y = lax.conv_general_dilated(x, w, strides, padding, None, dilations, layouts, groups)
        return y + (b if last else along(b, 1, y.ndim))

    def in_onnx(o: Any, x: str, w: str, b: str) -> Any:
        x = o.Transpose(x, perm=[0, rank + 1, *range(1, rank + 1)]) if last else x
        y = o.Conv(x, w, b, strides=strides, pads=pads * 2, dilations=dilations, group=groups)
        return o.Transpose(y, perm=[0, *range(2, rank + 2), 1]) if last else y

    text = f"conv {layout} {shape} stride={strides[0]} dilation={dilations[0]} pads={pads}"
    text += " of an input" * computed
    return net.add(text, in_jax, in_onnx, x, w, net.weight([outputs], x.dtype))


@maker(3)
def transposed_convolution(net: Network, x: Value) -> Value:
    require(3 <= x.rank <= 5)
    rank, channels = x.rank - 2, x.fixed(1)
    forms = [(2, 2, 0), (4, 2, 1), (3, 2, 1), (3, 1, 1)] + [(16, 8, 4), (10, 5, 0)] * (rank == 1)
    size, stride, pad = net.choice(forms)
    groups = net.choice([1, 1, 1, channels])
    each = width(net, x, size**rank) if groups == 1 else 1
    shape = [channels, each, *[size] * rank]

    def in_jax(x: Any, w: Any) -> Any:
        w = jnp.flip(w.swapaxes(0, 1) if groups == 1 else w, range(2, rank + 2))
        padding = [(size - 1 - pad, size - 1 - pad)] * rank
        return lax.conv_general_dilated(
            x, w, [1] * rank, padding, [stride] * rank, feature_group_count=groups
        )

    return net.add(
        f"transposed conv {shape} stride={stride} pad={pad} groups={groups}",
        in_jax,
        lambda o, x, w: o.ConvTranspose(
            x, w, strides=[stride] * rank, pads=[pad] * 2 * rank, group=groups
        ),
        x,
        net.weight(shape, x.dtype, channels // groups),
    )


@maker(5)
def dense(net: Network, x: Value) -> Value:
    depth, outputs = x.fixed(-1), width(net, x, 1)
    return net.add(
        f"dense {outputs}",
        lambda x, w, b: x @ w + b,
        lambda o, x, w, b: o.Add(o.MatMul(x, w), b),
        x,
        net.weight([depth, outputs], x.dtype, depth),
        net.weight([outputs], x.dtype),
    )


@maker(4, "fi")
def product_of_inputs(net: Network, x: Value) -> Value:
    require(x.rank >= 2 and x.dtype.itemsize > 1)
    dims, outputs = net.dims(x), width(net, x, 1)
    batch = dims[:-2] if net.random() < 0.7 else []
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    form = net.choice(["x y", "x' y", "y x", "y x'"])
    summed = dims[-1] if form in ("x y", "y x'") else dims[-2]
    shape = [*batch, summed, outputs] if form[0] == "x" else [*batch, outputs, summed]

    def in_jax(x: Any, y: Any) -> Any:
        x = x.transpose(swap) if "'" in form else x
        return x @ y if form[0] == "x" else y @ x

    def in_onnx(o: Any, x: str, y: str) -> Any:
        x = o.Transpose(x, perm=swap) if "'" in form else x
        return o.MatMul(x, y) if form[0] == "x" else o.MatMul(y, x)

    return net.add(f"product {form}, y={shape}", in_jax, in_onnx, x, net.input(shape, x.dtype))


@maker(3)
def einsum(net: Network, x: Value) -> Value:
    letters, dims = "abcde"[: x.rank], net.dims(x)
    summed = net.sample(letters, net.choice([1, 1, min(2, x.rank)]))
    shared = [letter for letter in letters if letter in summed or net.random() < 0.3]
    sizes = dict(zip(letters, dims, strict=True)) | {"z": width(net, x, 1)}
    second = net.sample([*shared, "z"], len(shared) + 1)
    kept = [letter for letter in letters if letter not in summed]
    kept.insert(net.randint(0, len(kept)), "z")
    equation = f"{letters},{''.join(second)}->{''.join(kept)}"
    shape = [sizes[letter] for letter in second]
    is_weight = min(shape) > 0 and net.random() < 0.5
    return net.add(
        f"einsum {equation} z={sizes['z']}" + " of a weight" * is_weight,
        lambda x, y: jnp.einsum(equation, x, y),
        lambda o, x, y: o.Einsum(x, y, equation=equation),
        x,
        net.weight(shape, x.dtype) if is_weight else net.input(shape, x.dtype),
    )


def standardized(x: Any, axes: Any) -> Any:
    wide = x.astype(np.float32)
    centered = wide - wide.mean(axes, keepdims=True)
    return (centered * lax.rsqrt((centered**2).mean(axes, keepdims=True) + 1e-5)).astype(x.dtype)


@maker(3)
def layer_norm(net: Network, x: Value) -> Value:
    size = x.fixed(-1)
    require(size > 2)
    return net.add(
        "layer norm",
        lambda x, scale, shift: standardized(x, -1) * scale + shift,
        lambda o, *operands: o.LayerNormalization(*operands),
        x,
        net.weight([size], x.dtype),
        net.weight([size], x.dtype),
    )


@maker(3)
def group_norm(net: Network, x: Value) -> Value:
    """As PyTorch exports it. With a group for each channel, it is an instance norm."""
    require(x.rank >= 3 and math.prod(x.shape[2:]) > 4)
    groups = net.choice([1, 4, 8, 32, x.fixed(1), x.fixed(1)])
    require(x.shape[1] % groups == 0)
    ones = np.ones(groups, x.dtype)

    def in_onnx(o: Any, x: str, scale: str) -> Any:
        y = o.InstanceNormalization(o.Reshape(x, [0, groups, -1]), ones, ones * 0)
        return o.Mul(o.Reshape(y, o.Shape(x)), scale)

    return net.add(
        f"group norm {groups}",
        lambda x, scale: (
            standardized(x.reshape(x.shape[0], groups, -1), 2).reshape(x.shape) * scale
        ),
        in_onnx,
        x,
        net.weight([x.shape[1]] + [1] * (x.rank - 2), x.dtype),
    )


@maker(2)
def batch_norm(net: Network, x: Value) -> Value:
    require(x.rank >= 2)

    def in_jax(x: Any, *weights: Any) -> Any:
        scale, shift, mean, variance = (along(weight, 1, x.ndim) for weight in weights)
        return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + shift

    weights = [net.weight([x.fixed(1)], x.dtype) for _ in range(3)]
    weights.append(net.constant(net.numbers.uniform(1, 2, x.shape[1]).astype(x.dtype)))
    return net.add("batch norm", in_jax, lambda o, *all: o.BatchNormalization(*all), x, *weights)


@maker(3)
def plain_norm(net: Network, x: Value) -> Value:
    """An RMS norm or a standardization along any axis, in plain ops."""
    axis, centered = net.randrange(x.rank), net.random() < 0.5
    require(x.shape[axis] > 2)
    small = np.array(1e-3, x.dtype)

    def in_jax(x: Any) -> Any:
        x = x - x.mean(axis, keepdims=True) if centered else x
        return x / jnp.sqrt((x * x).mean(axis, keepdims=True) + small)

    def in_onnx(o: Any, x: str) -> Any:
        x = o.Sub(x, o.ReduceMean(x, [axis])) if centered else x
        return o.Div(x, o.Sqrt(o.Add(o.ReduceMean(o.Mul(x, x), [axis]), small)))

    return net.add(f"{'standardize' if centered else 'RMS norm'} axis={axis}", in_jax, in_onnx, x)


@maker()
def local_response_norm(net: Network, x: Value) -> Value:
    require(x.rank == 4)
    zero = np.zeros((), x.dtype)

    def in_jax(x: Any) -> Any:
        sums = lax.reduce_window(x * x, zero, lax.add, (1, 5, 1, 1), (1, 1, 1, 1), "SAME")
        return x / (1 + 1e-4 / 5 * sums) ** 0.75

    return net.add("local response norm", in_jax, lambda o, x: o.LRN(x, size=5), x)


@maker(6, "i")
def embedding(net: Network, x: Value) -> Value:
    require(x.rank <= 3 and x.dtype == np.int32)
    rows, size = net.choice([16, 1000, 10000]), net.choice([1, 4, 16, 64])
    return net.add(
        f"embedding {[rows, size]}",
        lambda x, table: table[x % rows],
        lambda o, x, table: o.Gather(table, o.Mod(x, np.int32(rows))),
        x,
        net.weight([rows, size], np.float32),
    )


def cell_step(kind: str, inputs: Any, r: Any, h: Any, c: Any) -> tuple[Any, Any]:
    if kind == "RNN":
        return jnp.tanh(inputs + h @ r.T), c
    if kind == "GRU":
        (z, reset, new), (hz, hreset, hnew) = jnp.split(inputs, 3, -1), jnp.split(h @ r.T, 3, -1)
        z = jax.nn.sigmoid(z + hz)
        return (1 - z) * jnp.tanh(new + jax.nn.sigmoid(reset + hreset) * hnew) + z * h, c
    entering, leaving, keeping, new = jnp.split(inputs + h @ r.T, 4, -1)
    c = jax.nn.sigmoid(keeping) * c + jax.nn.sigmoid(entering) * jnp.tanh(new)
    return jax.nn.sigmoid(leaving) * jnp.tanh(c), c


@maker(3)
def recurrent(net: Network, x: Value) -> Value:
    """Over axis 1, as with PyTorch's batch_first."""
    require(x.rank == 3 and x.dtype == np.float32)
    kind, gates = net.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    size, depth, ways = net.choice([4, 16, 50, 128]), x.fixed(2), net.choice([1, 1, 2])
    require(math.prod(x.grown[:2]) * gates * size * (size + depth) * ways <= MOST_PRODUCTS)

    def in_jax(x: Any, w: Any, r: Any) -> Any:
        def one_way(way: int) -> Any:
            def step(state: Any, inputs: Any) -> Any:
                state = cell_step(kind, inputs, r[way], *state)
                return state, state[0]

            zeros = jnp.zeros((x.shape[0], size), x.dtype)
            return lax.scan(step, (zeros, zeros), x.swapaxes(0, 1) @ w[way].T, reverse=way > 0)[1]

        return jnp.concatenate([one_way(way) for way in range(ways)], -1).swapaxes(0, 1)

    def in_onnx(o: Any, x: str, w: str, r: str) -> Any:
        attributes = {"hidden_size": size, "direction": ["forward", "bidirectional"][ways - 1]}
        attributes |= {"linear_before_reset": 1} if kind == "GRU" else {}
        y = getattr(o, kind)(o.Transpose(x, perm=[1, 0, 2]), w, r, **attributes)
        return o.Reshape(o.Transpose(y, perm=[2, 0, 1, 3]), [0, 0, -1])

    w = net.weight([ways, gates * size, depth], x.dtype, depth)
    r = net.weight([ways, gates * size, size], x.dtype, 4 * size)
    return net.add(f"{kind} {size} ways={ways}", in_jax, in_onnx, x, w, r)
