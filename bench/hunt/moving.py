"""The layers that move elements: transposes, pads, slices, resizes, gathers and scatters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.hunt.network import Network, Value, maker, require, type_code

ANY = "fiu"
END = 2**62


def at(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


@maker(5, ANY)
def transpose(net: Network, x: Value) -> Value:
    order = net.sample(range(x.rank), x.rank)
    require(order != sorted(order))
    return net.add(
        f"transpose {order}",
        lambda x: x.transpose(order),
        lambda o, x: o.Transpose(x, perm=order),
        x,
    )


@maker(2, ANY)
def flatten(net: Network, x: Value) -> Value:
    require(x.rank >= 2)
    kept = net.randrange(min(x.rank - 1, 3))
    return net.add(
        f"flatten from axis {kept}",
        lambda x: x.reshape(*x.shape[:kept], -1),
        lambda o, x: o.Reshape(x, [0] * kept + [-1]),
        x,
    )


@maker(2, ANY)
def shuffle_channels(net: Network, x: Value) -> Value:
    """On the last axis, this interleaves."""
    axis, groups = net.randrange(x.rank), net.choice([2, 3, 4, 8])
    each = x.fixed(axis) // groups
    require(each > 1 and x.shape[axis] % groups == 0)

    def in_jax(x: Any) -> Any:
        parts = x.reshape(*x.shape[:axis], groups, each, -1)
        return parts.swapaxes(axis, axis + 1).reshape(x.shape)

    def in_onnx(o: Any, x: str) -> Any:
        parts = o.Reshape(x, [0] * axis + [groups, each, -1])
        return o.Reshape(
            o.Transpose(parts, perm=[*range(axis), axis + 1, axis, axis + 2]), o.Shape(x)
        )

    return net.add(f"shuffle {groups} groups axis={axis}", in_jax, in_onnx, x)


@maker(2)
def pixel_shuffle(net: Network, x: Value) -> Value:
    size = net.choice([2, 2, 3, 4])
    require(x.rank == 4 and x.fixed(1) % size**2 == 0)

    def in_jax(x: Any) -> Any:
        batch, _, height, width = x.shape
        blocks = x.reshape(batch, -1, size, size, height, width).transpose(0, 1, 4, 2, 5, 3)
        return blocks.reshape(batch, -1, height * size, width * size)

    return net.add(
        f"pixel shuffle {size}",
        in_jax,
        lambda o, x: o.DepthToSpace(x, blocksize=size, mode="CRD"),
        x,
    )


@maker(3, ANY)
def pad(net: Network, x: Value) -> Value:
    mode, size = net.choice(["constant", "reflect", "edge", "wrap"]), net.choice([1, 1, 3, 8])
    axes = net.choice([[net.randrange(x.rank)], range(min(2, x.rank - 1), x.rank)])
    require(all(x.shape[axis] > size for axis in axes))
    pads = [size * (axis in axes) for axis in range(x.rank)]
    return net.add(
        f"pad {mode} {pads}",
        lambda x: jnp.pad(x, [(size, size) for size in pads], mode),
        lambda o, x: o.Pad(x, pads * 2, mode=mode),
        x,
    )


@maker(3, ANY)
def strided_slice(net: Network, x: Value) -> Value:
    axis, step = net.randrange(x.rank), net.choice([-1, 1, 2, 2, 3])
    require(x.shape[axis] > 2 and (step < 2 or not x.grows(axis)))
    start, end = (-1, -END) if step < 0 else (1, END)
    return net.add(
        f"slice {start}::{step} axis={axis}",
        lambda x: jnp.flip(x, axis) if step < 0 else jax.lax.slice_in_dim(x, 1, None, step, axis),
        lambda o, x: o.Slice(x, [start], [end], [axis], [step]),
        x,
    )


@maker(1, ANY)
def roll(net: Network, x: Value) -> Value:
    axis, shift = net.randrange(x.rank), net.choice([1, 3])
    require(x.shape[axis] > shift)
    return net.add(
        f"roll {shift} axis={axis}",
        lambda x: jnp.roll(x, shift, axis),
        lambda o, x: o.Concat(
            o.Slice(x, [-shift], [END], [axis]), o.Slice(x, [0], [-shift], [axis]), axis=axis
        ),
        x,
    )


@maker(1, ANY)
def tile(net: Network, x: Value) -> Value:
    counts = [1] * x.rank
    counts[net.randrange(x.rank)] = net.choice([2, 3, 4])
    return net.add(
        f"tile {counts}", lambda x: jnp.tile(x, counts), lambda o, x: o.Tile(x, counts), x
    )


@maker(2, ANY)
def stack(net: Network, x: Value) -> Value:
    require(x.rank < 5)
    axis = net.choice([x.rank, net.randint(0, x.rank)])
    others = [net.input(net.dims(x), x.dtype) for _ in range(net.choice([1, 2, 3]))]
    return net.add(
        f"stack {len(others) + 1} axis={axis}",
        lambda *parts: jnp.stack(parts, axis),
        lambda o, *parts: o.Concat(*(o.Unsqueeze(part, [axis]) for part in parts), axis=axis),
        x,
        *others,
    )


@maker(4)
def resize(net: Network, x: Value) -> Value:
    require(3 <= x.rank <= 5)
    mode = net.choice(["nearest", "linear"] * 2 + ["cubic"] * (x.rank == 4))
    up, down = net.choice([(2, 1), (2, 1), (4, 1), (1, 2), (4, 3)])
    net.jumps |= mode == "nearest" and down == 3
    scales = np.array([1, 1] + [up / down] * (x.rank - 2), np.float32)

    def in_jax(x: Any) -> Any:
        shape = (*x.shape[:2], *(size * up // down for size in x.shape[2:]))
        return jax.image.resize(x, shape, mode, antialias=False)

    # JAX multiplies by a matrix of weights, whose size is the square of the axis's.
    require(mode == "nearest" or max(x.grown[2:]) <= 2000)
    return net.add(
        f"resize {mode} {up / down}", in_jax, lambda o, x: o.Resize(x, "", scales, mode=mode), x
    )


@maker(3, ANY)
def gather(net: Network, x: Value) -> Value:
    axis = net.randrange(x.rank)
    count = net.choice([net.dims(x)[axis], 5, 100])
    return net.add(
        f"gather {count} axis={axis}",
        lambda x, places: x[at(axis, places)],
        lambda o, x, places: o.Gather(x, places, axis=axis),
        x,
        net.indices([count], x.shape[axis]),
    )


@maker(2, ANY)
def gather_elements(net: Network, x: Value) -> Value:
    axis, dims = net.randrange(x.rank), net.dims(x)
    dims[axis] = net.choice([dims[axis], 1, 4])
    return net.add(
        f"gather {dims[axis]} elements axis={axis}",
        lambda x, places: jnp.take_along_axis(x, places, axis),
        lambda o, x, places: o.GatherElements(x, places, axis=axis),
        x,
        net.indices(dims, x.shape[axis]),
    )


@maker(2, "fi")
def segment_sum(net: Network, x: Value) -> Value:
    require(x.dtype.itemsize >= 4)
    rows = net.choice([4, 64, 1000])
    shape, zero = [rows, *(x.fixed(axis) for axis in range(1, x.rank))], np.zeros(1, x.dtype)

    def in_onnx(o: Any, x: str, places: str) -> Any:
        places = o.Unsqueeze(o.Cast(places, to=type_code(np.int64)), [1])
        return o.ScatterND(o.Expand(zero, shape), places, x, reduction="add")

    return net.add(
        f"sum into {rows} rows",
        lambda x, places: jax.ops.segment_sum(x, places, rows),
        in_onnx,
        x,
        net.indices(net.dims(x)[:1], rows),
    )


@maker(2, "fi")
def scatter_elements(net: Network, x: Value) -> Value:
    require(x.dtype.itemsize >= 4)
    axis, dims = net.randrange(x.rank), net.dims(x)
    dims[axis] = net.choice([dims[axis], 1, 4])
    reduction = net.choice(["add", "max"])

    def in_jax(x: Any, places: Any, updates: Any) -> Any:
        position = [jax.lax.broadcasted_iota(np.int32, places.shape, n) for n in range(x.ndim)]
        position[axis] = places
        return getattr(x.at[tuple(position)], reduction)(updates)

    return net.add(
        f"scatter {reduction} {dims[axis]} elements axis={axis}",
        in_jax,
        lambda o, *operands: o.ScatterElements(*operands, axis=axis, reduction=reduction),
        x,
        net.indices(dims, x.shape[axis]),
        net.input(dims, x.dtype),
    )


@maker(2, "i")
def one_hot(net: Network, x: Value) -> Value:
    require(x.rank < 5 and x.dtype == np.int32)
    depth = net.choice([2, 4, 10, 50])

    def in_onnx(o: Any, x: str) -> Any:
        places = o.Cast(o.Mod(x, np.int32(depth)), to=type_code(np.int64))
        return o.OneHot(places, depth, np.array([0, 1], np.float32))

    return net.add(f"one hot {depth}", lambda x: jax.nn.one_hot(x % depth, depth), in_onnx, x)
