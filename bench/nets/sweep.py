"""Every family of ops by itself, small and large, on sizes that no tile divides."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.nets.layers import Array, Net, Program, floats, ids, standardize


class Size(NamedTuple):
    matrix: tuple[int, int]
    cube: tuple[int, int, int]
    image: tuple[int, int, int, int]
    signals: tuple[int, int]
    frames: tuple[int, int, int]  # steps, batch, width


SIZES = {
    "small": Size((37, 53), (7, 11, 13), (1, 15, 17, 12), (3, 64), (11, 1, 20)),
    "large": Size((1201, 1511), (101, 131, 139), (2, 83, 91, 72), (301, 2048), (151, 5, 300)),
}

Table = dict[str, Callable[..., Any]]

OF_MATRIX: Table = {
    "sum_all": jnp.sum,
    "sum_axis0": lambda x: x.sum(0),
    "sum_axis1": lambda x: x.sum(1),
    "max_axis0": lambda x: x.max(0),
    "max_axis1": lambda x: x.max(1),
    "argmax_axis0": lambda x: x.argmax(0),
    "argmax_axis1": lambda x: x.argmax(1),
    "softmax_axis0": lambda x: jax.nn.softmax(x, 0),
    "softmax_axis1": lambda x: jax.nn.softmax(x, 1),
    "standardize": lambda x: standardize(x, (1,)),
    "cumsum_axis0": lambda x: x.cumsum(0),
    "cumsum_axis1": lambda x: x.cumsum(1),
    "cumsum_flat": lambda x: jnp.abs(x).cumsum(),
    "sort_axis0": lambda x: x.sort(axis=0),
    "sort_axis1": lambda x: x.sort(axis=1),
    "sort_flat": lambda x: x.reshape(-1)[: x.size // 8].sort(),
    "argsort": lambda x: x.argsort(axis=1),
    "top_k": lambda x: lax.top_k(x, 10),
    "top_k_flat": lambda x: lax.top_k(x.reshape(-1), 50),
    "transpose": lambda x: x.T,
    "reverse": lambda x: x[::-1, ::-1],
    "strided_slice": lambda x: x[1::2, ::3],
    "pad": lambda x: jnp.pad(x, ((1, 2), (3, 4))),
    "concatenate": lambda x: jnp.concatenate([x, -x[:, :17], x], 1),
    "concatenate_rows": lambda x: jnp.concatenate([x, x[:17], x]),
    "exp_log": lambda x: jnp.log1p(jnp.exp(x)),
    "tanh_erf": lambda x: jnp.tanh(x) + lax.erf(x),
    "sin_cos": lambda x: jnp.sin(x) * jnp.cos(3 * x),
    "power": lambda x: jnp.abs(x) ** x.clip(-1, 1),
    "random_bits": lambda x: jax.random.bits(jax.random.key(x[0].argmax()), x.shape),
}

OF_CUBE: Table = {
    "sum_middle": lambda x: x.sum(1),
    "sum_outer": lambda x: x.sum((0, 2)),
    "transpose_021": lambda x: x.transpose(0, 2, 1),
    "transpose_102": lambda x: x.transpose(1, 0, 2),
    "transpose_210": lambda x: x.transpose(2, 1, 0),
    "batched_matmul": lambda x: jnp.einsum("bik,bjk->bij", x, x),
}

# Of a matrix, and of one index for each of its elements, valid on either axis.
OF_INDICES: Table = {
    "gather_rows": lambda x, at: x[at[:, 0]],
    "gather_columns": lambda x, at: x[:, at[0]],
    "gather_elements": lambda x, at: jnp.take_along_axis(x, at, 1),
    "scatter_add_rows": lambda x, at: x.at[at[:, 0]].add(x),
    "scatter_max_columns": lambda x, at: x.at[:, at[0]].max(x),
    "scatter_histogram": lambda x, at: jnp.zeros(len(x)).at[at].add(jnp.abs(x)),
    "dynamic_update": lambda x, at: lax.dynamic_update_slice(x, -x[:9, :21], tuple(at[0, :2])),
}

OF_SIGNALS: Table = {
    "fft": lambda x: jnp.fft.fft(lax.complex(x, x[::-1])),
    "rfft": jnp.fft.rfft,
    "rfft_400": lambda x: jnp.fft.rfft(x, 400),
    "irfft": lambda x: jnp.fft.irfft(lax.complex(x, x[::-1])[:, : x.shape[1] // 2 + 1]),
}

ELEMENT_TYPES = {
    "bool": np.bool_,
    "i8": np.int8,
    "u8": np.uint8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "bf16": jnp.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "c64": np.complex64,
}


def resize(method: str, _: Net, x: Array) -> Array:
    batch, height, width, depth = x.shape
    return jax.image.resize(x, (batch, height * 3 // 2, width * 3 // 2, depth), method)


def average_pool(_: Net, x: Array) -> Array:
    return lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 1, 1, 1), "SAME") / 9


def convolve_spread(spread: dict[str, Any], net: Net, x: Array) -> Array:
    depth = x.shape[-1]
    kernel = net.weight("kernel", (3, 3, depth, depth), (9 * depth) ** -0.5)
    return lax.conv_general_dilated(
        x, kernel, (1, 1), [(2, 1)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC"), **spread
    )


OF_IMAGE: Table = {
    "max_pool": lambda net, x: net.max_pool(x, 3, 2),
    "max_pool_gradient": lambda net, x: jax.grad(lambda y: (net.max_pool(y, 3, 2) ** 2).sum())(x),
    "average_pool": average_pool,
    "to_channels_first": lambda _, x: x.transpose(0, 3, 1, 2),
    "resize_nearest": functools.partial(resize, "nearest"),
    "resize_linear": functools.partial(resize, "linear"),
    "conv_3x3": lambda net, x: net.conv("conv", x, x.shape[-1], 3),
    "conv_5x5_stride2": lambda net, x: net.conv("conv", x, x.shape[-1], 5, 2),
    "conv_grouped": lambda net, x: net.conv("conv", x, x.shape[-1], 3, groups=6),
    "conv_depthwise_7x7": lambda net, x: net.conv("conv", x, x.shape[-1], 7, groups=x.shape[-1]),
    "conv_dilated": functools.partial(convolve_spread, {"rhs_dilation": (2, 2)}),
    "conv_transposed": functools.partial(convolve_spread, {"lhs_dilation": (2, 2)}),
}


def rnn_cell(net: Net, frames: Array) -> Array:
    width = frames.shape[-1]
    recurrent = net.weight("recurrent", (width, width), 0.5 * width**-0.5)

    def step(state: Array, frame: Array) -> tuple[Array, Array]:
        state = jnp.tanh(frame + state @ recurrent)
        return state, state

    return lax.scan(step, jnp.zeros(frames.shape[1:]), frames)[1]


def gru_cell(net: Net, frames: Array) -> Array:
    width = frames.shape[-1]
    recurrent = net.weight("recurrent", (width, 3 * width), width**-0.5)

    def step(state: Array, gates: Array) -> tuple[Array, Array]:
        given, kept = jnp.split(gates, 3, -1), jnp.split(state @ recurrent, 3, -1)
        reset, update = jax.nn.sigmoid(given[0] + kept[0]), jax.nn.sigmoid(given[1] + kept[1])
        state = update * state + (1 - update) * jnp.tanh(given[2] + reset * kept[2])
        return state, state

    return lax.scan(step, jnp.zeros(frames.shape[1:]), net.dense("gates", frames, 3 * width))[1]


OF_FRAMES: Table = {"rnn_cell": rnn_cell, "gru_cell": gru_cell}


def weightless(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *inputs: function(*inputs)


def typed_programs(name: str, element: Any, size: Size) -> Iterator[tuple[str, Program]]:
    """The values are small whole numbers, which every type holds exactly."""

    def inputs() -> list[Array]:
        return list((ids(4, 2, *size.matrix)).astype(element))

    wide = np.dtype(element).itemsize == 8
    table: Table = {
        f"arithmetic_{name}": lambda x, y: x * y + x,
        f"transpose_{name}": lambda x, y: x.T + y.T,
    }
    if name in ("i8", "i32", "f16", "bf16", "f64", "c64"):
        total = np.int32 if name == "i8" else element
        table[f"matmul_{name}"] = lambda x, y: jnp.matmul(
            x[:301], y[:301].T, preferred_element_type=total
        )
    for family, function in table.items():
        yield family, Program(weightless(function), inputs, wide_types=wide)


def programs(size: Size) -> Iterator[tuple[str, Program]]:
    def noise(shape: tuple[int, ...]) -> Callable[[], list[Array]]:
        return lambda: [floats(*shape)]

    def indexed() -> list[Array]:
        return [floats(*size.matrix), ids(min(size.matrix), *size.matrix)]

    for table, inputs in (
        (OF_MATRIX, noise(size.matrix)),
        (OF_CUBE, noise(size.cube)),
        (OF_SIGNALS, noise(size.signals)),
        (OF_INDICES, indexed),
    ):
        for family, function in table.items():
            yield family, Program(weightless(function), inputs)
    for table, shape in ((OF_IMAGE, size.image), (OF_FRAMES, size.frames)):
        for family, function in table.items():
            yield family, Program(function, noise(shape))
    for name, element in ELEMENT_TYPES.items():
        yield from typed_programs(name, element, size)


SWEEP = {
    f"{family}_{name}": program
    for name, size in SIZES.items()
    for family, program in programs(size)
}
