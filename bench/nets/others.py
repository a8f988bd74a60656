"""Models unlike the headline ones, to show whether speed comes from general rules."""

import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.nets.layers import (
    Array,
    Net,
    Program,
    Shape,
    attend,
    causal_mask,
    floats,
    ids,
    standardize,
)

NHWC = ("NHWC", "HWIO", "NHWC")
Classifier = Callable[[Sequence[Array], Array], Array]


def vit_small(net: Net, image: Array) -> Array:
    patches = net.conv("patches", image, 384, 16, 16).reshape(image.shape[0], -1, 384)
    first = jnp.broadcast_to(net.weight("class", (1, 1, 384), 0.5), (image.shape[0], 1, 384))
    x = jnp.concatenate([first, patches], 1)
    x = x + net.weight("positions", x.shape[1:], 0.5)
    for layer in range(12):
        x = net.block(f"layer{layer}", x, 6)
    return net.dense("head", net.layer_norm("norm", x)[:, 0], 1000)


def unet(net: Net, image: Array) -> Array:
    def stage(name: str, x: Array, width: int) -> Array:
        for half in (f"{name}.a", f"{name}.b"):
            x = jax.nn.silu(net.group_norm(half, net.conv(half, x, width, 3), 8))
        return x

    x, skips = image, []
    for width in (32, 64, 128):
        skips.append(stage(f"down{width}", x, width))
        x = net.max_pool(skips[-1], 2, 2)
    x = stage("middle", x, 256)
    for skip in reversed(skips):
        depth, width = x.shape[-1], skip.shape[-1]
        kernel = net.weight(f"grow{width}.weight", (4, 4, depth, width), (4 * depth) ** -0.5)
        x = lax.conv_transpose(x, kernel, (2, 2), "SAME", dimension_numbers=NHWC)
        x = stage(f"up{width}", jnp.concatenate([x, skip], -1), width)
    return net.conv("head", x, 3, 1)


def scanned_transformer(net: Net, tokens: Array) -> Array:
    layers, width = 8, 512
    shapes = {
        "qkv": (width, 3 * width),
        "out": (width, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    stack = {
        name: net.weight(f"layers.{name}", (layers, *shape), shape[0] ** -0.5)
        for name, shape in shapes.items()
    }
    stack["scales"] = net.weight("layers.scales", (layers, 2, width), 0.1, 1.0)
    mask = causal_mask(tokens.shape[1])

    def layer(x: Array, weights: dict[str, Array]) -> tuple[Array, None]:
        y = standardize(x, (-1,)) * weights["scales"][0]
        x = x + attend(y @ weights["qkv"], 8, mask) @ weights["out"]
        y = standardize(x, (-1,)) * weights["scales"][1]
        return x + jax.nn.gelu(y @ weights["up"]) @ weights["down"], None

    x, _ = lax.scan(layer, net.weight("tokens", (8000, width), 0.5)[tokens], stack)
    return net.layer_norm("norm", x)


def experts_layer(net: Net, name: str, x: Array, experts: int = 8, chosen: int = 2) -> Array:
    """Each token goes to its best experts; an expert drops the tokens beyond its capacity."""
    tokens, width = x.shape
    capacity = 3 * chosen * tokens // (2 * experts)
    scores, choices = lax.top_k(net.dense(f"{name}.router", x, experts, bias=False), chosen)
    wanted = jax.nn.one_hot(choices.reshape(-1), experts, dtype=jnp.int32)
    seats = ((wanted.cumsum(0) - 1) * wanted).sum(-1).reshape(tokens, chosen)
    queues = jnp.zeros((experts, capacity, width)).at[choices, seats].set(x[:, None], mode="drop")
    up = net.weight(f"{name}.up", (experts, width, 4 * width), width**-0.5)
    down = net.weight(f"{name}.down", (experts, 4 * width, width), (4 * width) ** -0.5)
    served = jnp.einsum("ech,ehw->ecw", jax.nn.gelu(jnp.einsum("ecw,ewh->ech", queues, up)), down)
    answers = served.at[choices, seats].get(mode="fill", fill_value=0)
    return (answers * jax.nn.softmax(scores)[..., None]).sum(1)


def mixture_of_experts(net: Net, x: Array) -> Array:
    for layer in range(4):
        name = f"layer{layer}"
        x = x + net.attention(f"{name}.attention", net.rms_norm(f"{name}.norm1", x), 4)
        x = x + experts_layer(net, name, net.rms_norm(f"{name}.norm2", x)[0])
    return x


def graph_net(net: Net, nodes: Array, senders: Array, receivers: Array) -> Array:
    count = nodes.shape[0]
    degrees = jax.ops.segment_sum(jnp.ones((receivers.shape[0], 1)), receivers, count)
    x = net.dense("embed", nodes, 96)
    for layer in range(3):
        name = f"layer{layer}"
        sent = net.dense(f"{name}.send", x, 96)[senders]
        messages = jax.nn.relu(sent + net.dense(f"{name}.receive", x, 96)[receivers])
        heard = jax.ops.segment_sum(messages, receivers, count) / jnp.maximum(degrees, 1)
        update = net.dense(f"{name}.update", jnp.concatenate([x, heard], -1), 96)
        x = net.layer_norm(f"{name}.norm", x + jax.nn.relu(update))
    return net.dense("head", x, 7)


def mlp(params: Sequence[Array], x: Array) -> Array:
    for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
        x = jax.nn.relu(x @ weight + bias)
    return x @ params[-2] + params[-1]


def convnet(params: Sequence[Array], x: Array) -> Array:
    for kernel, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
        x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=NHWC) + bias
        x = lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, *[(1, 2, 2, 1)] * 2, "VALID")
    return x.reshape(x.shape[0], -1) @ params[-2] + params[-1]


def training_step(classify: Classifier, batch: Shape, kernels: Sequence[Shape]) -> Program:
    """One step of SGD. The parameters change at each step, so they are inputs and not weights."""

    def loss(params: Sequence[Array], examples: Array, labels: Array) -> Array:
        scores = jax.nn.log_softmax(classify(params, examples))
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean()

    def step(_: Net, examples: Array, labels: Array, *params: Array) -> list[Array]:
        value, slopes = jax.value_and_grad(loss)(params, examples, labels)
        return [value, *(old - 0.05 * slope for old, slope in zip(params, slopes, strict=True))]

    def inputs() -> list[Array]:
        arrays = [floats(*batch), ids(10, batch[0])]
        for shape in kernels:
            arrays.append(floats(*shape, seed=1) * np.float32(np.prod(shape[:-1]) ** -0.5))
            arrays.append(floats(shape[-1]) * np.float32(0.02))
        return arrays

    return Program(step, inputs)


OTHERS = {
    "vit_small": Program(vit_small, lambda: [floats(1, 224, 224, 3)]),
    "unet": Program(unet, lambda: [floats(1, 128, 128, 3)]),
    "scanned_transformer": Program(scanned_transformer, lambda: [ids(8000, 1, 192)]),
    "mixture_of_experts": Program(mixture_of_experts, lambda: [floats(1, 256, 256)]),
    "graph_net": Program(graph_net, lambda: [floats(10000, 50), *ids(10000, 2, 80000)]),
    "train_mlp": training_step(mlp, (128, 784), list(itertools.pairwise((784, 1024, 512, 10)))),
    "train_convnet": training_step(
        convnet, (32, 32, 32, 3), [(3, 3, 3, 32), (3, 3, 32, 64), (3, 3, 64, 128), (2048, 10)]
    ),
}
