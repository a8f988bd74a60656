"""Layers that name their weights, and the seeded values that stand for weights and inputs."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array: TypeAlias = jax.Array
Shape = tuple[int, ...]


def floats(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([*shape, seed]).standard_normal(shape, np.float32)


def ids(limit: int, *shape: int) -> Array:
    return np.random.default_rng(shape).integers(0, limit, shape, np.int32)


@dataclasses.dataclass(frozen=True)
class Program:
    """A function of a Net and of the inputs, and how it is to be exported."""

    function: Callable[..., Any]
    inputs: Callable[[], Sequence[Array]]
    channels_first: bool = False
    weight_type: Any = np.float32  # as stored; the arithmetic stays f32
    symbolic_shape: str = ""  # of every input, in the syntax of jax.export
    constraints: tuple[str, ...] = ()
    wide_types: bool = False  # JAX narrows 64-bit types unless it is told not to

    def apply(self, params: dict[str, Array], *inputs: Array) -> Any:
        return self.function(Net(params, self.channels_first, self.weight_type), *inputs)


class Net:
    """A weight that `params` lacks is drawn and added to it."""

    def __init__(self, params: dict[str, Array], channels_first: bool, weight_type: Any) -> None:
        self.params = params
        self.channels_first = channels_first
        self.weight_type = weight_type

    def weight(self, name: str, shape: Shape, deviation: float, mean: float = 0.0) -> Array:
        if name not in self.params:
            generator = np.random.default_rng([0, zlib.crc32(name.encode())])
            drawn = generator.standard_normal(shape, np.float32) * np.float32(deviation)
            self.params[name] = (drawn + np.float32(mean)).astype(self.weight_type)
        return jnp.asarray(self.params[name]).astype(jnp.float32)

    def dense(self, name: str, x: Array, width: int, bias: bool = True) -> Array:
        y = x @ self.weight(f"{name}.weight", (x.shape[-1], width), x.shape[-1] ** -0.5)
        return y + self.weight(f"{name}.bias", (width,), 0.02) if bias else y

    def channels(self, image: Array) -> int:
        return int(image.shape[1 if self.channels_first else -1])

    def conv(
        self, name: str, x: Array, width: int, size: int, stride: int = 1, groups: int = 1
    ) -> Array:
        depth = self.channels(x) // groups
        if self.channels_first:
            shape, layouts = (width, depth, size, size), ("NCHW", "OIHW", "NCHW")
        else:
            shape, layouts = (size, size, depth, width), ("NHWC", "HWIO", "NHWC")
        kernel = self.weight(f"{name}.weight", shape, (size * size * depth) ** -0.5)
        return lax.conv_general_dilated(
            x, kernel, (stride,) * 2, "SAME", feature_group_count=groups, dimension_numbers=layouts
        )

    def max_pool(self, x: Array, size: int, stride: int) -> Array:
        def window(extent: int) -> Shape:
            return (1, 1, extent, extent) if self.channels_first else (1, extent, extent, 1)

        return lax.reduce_window(x, -jnp.inf, lax.max, window(size), window(stride), "SAME")

    def global_pool(self, x: Array) -> Array:
        return x.mean((2, 3) if self.channels_first else (1, 2))

    def per_channel(self, name: str, x: Array, deviation: float, mean: float = 0.0) -> Array:
        vector = self.weight(name, (self.channels(x),), deviation, mean)
        return vector[:, None, None] if self.channels_first else vector

    def affine(self, name: str, x: Array) -> Array:
        scaled = x * self.per_channel(f"{name}.scale", x, 0.1, 1.0)
        return scaled + self.per_channel(f"{name}.shift", x, 0.1)

    def conv_bn(
        self, name: str, x: Array, width: int, size: int, stride: int = 1, groups: int = 1
    ) -> Array:
        y = self.conv(name, x, width, size, stride, groups)
        mean = self.per_channel(f"{name}.mean", y, 0.1)
        variance = self.per_channel(f"{name}.variance", y, 0.05, 0.8)
        return self.affine(name, (y - mean) * lax.rsqrt(variance + 1e-5))

    def layer_norm(self, name: str, x: Array) -> Array:
        return self.affine(name, standardize(x, (-1,)))

    def group_norm(self, name: str, x: Array, groups: int) -> Array:
        grouped = x.reshape(*x.shape[:-1], groups, -1)
        return self.affine(name, standardize(grouped, (1, 2, 4)).reshape(x.shape))

    def rms_norm(self, name: str, x: Array) -> Array:
        scale = self.weight(f"{name}.scale", x.shape[-1:], 0.1, 1.0)
        return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale

    def attention(self, name: str, x: Array, heads: int, mask: Array | None = None) -> Array:
        mixed = attend(self.dense(f"{name}.qkv", x, 3 * x.shape[-1]), heads, mask)
        return self.dense(f"{name}.out", mixed, x.shape[-1])

    def block(
        self,
        name: str,
        x: Array,
        heads: int,
        mask: Array | None = None,
        activation: Callable[[Array], Array] = jax.nn.gelu,
    ) -> Array:
        """A transformer layer that normalizes before each of its halves."""
        width = x.shape[-1]
        y = self.layer_norm(f"{name}.norm1", x)
        x = x + self.attention(f"{name}.attention", y, heads, mask)
        y = activation(self.dense(f"{name}.up", self.layer_norm(f"{name}.norm2", x), 4 * width))
        return x + self.dense(f"{name}.down", y, width)


def standardize(x: Array, axes: Shape) -> Array:
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def attend(qkv: Array, heads: int, mask: Array | None = None) -> Array:
    q, k, v = (t.reshape(*qkv.shape[:2], heads, -1) for t in jnp.split(qkv, 3, -1))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    scores = scores if mask is None else jnp.where(mask, scores, -1e30)
    mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)
    return mixed.reshape(*qkv.shape[:2], -1)


def causal_mask(length: int) -> Array:
    return jnp.tril(jnp.ones((length, length), bool))
