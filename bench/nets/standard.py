"""The six headline JAX models, and their variations in batch, length, layout and type."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.nets.layers import Array, Net, Program, causal_mask, floats, ids

# Expansion, width, blocks and stride.
MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def resnet50(net: Net, image: Array) -> Array:
    x = net.max_pool(jax.nn.relu(net.conv_bn("stem", image, 64, 7, 2)), 3, 2)
    for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)]):
        for block in range(blocks):
            name, stride = f"stage{stage}.{block}", 2 if stage and not block else 1
            y = jax.nn.relu(net.conv_bn(f"{name}.a", x, width, 1))
            y = jax.nn.relu(net.conv_bn(f"{name}.b", y, width, 3, stride))
            y = net.conv_bn(f"{name}.c", y, 4 * width, 1)
            skip = x if block else net.conv_bn(f"{name}.skip", x, 4 * width, 1, stride)
            x = jax.nn.relu(y + skip)
    return net.dense("head", net.global_pool(x), 1000)


def mobilenet_v2(net: Net, image: Array) -> Array:
    x = jax.nn.relu6(net.conv_bn("stem", image, 32, 3, 2))
    for stage, (expand, width, blocks, stride) in enumerate(MOBILENET_STAGES):
        for block in range(blocks):
            name, wide = f"stage{stage}.{block}", expand * net.channels(x)
            y = jax.nn.relu6(net.conv_bn(f"{name}.expand", x, wide, 1)) if expand > 1 else x
            y = net.conv_bn(f"{name}.depthwise", y, wide, 3, 1 if block else stride, groups=wide)
            y = net.conv_bn(f"{name}.project", jax.nn.relu6(y), width, 1)
            x = x + y if block else y
    return net.dense("head", net.global_pool(jax.nn.relu6(net.conv_bn("top", x, 1280, 1))), 1000)


def minilm(net: Net, tokens: Array, mask: Array) -> Array:
    x = net.weight("tokens", (30522, 384), 0.5)[tokens]
    x = x + net.weight("positions", (512, 384), 0.5)[: tokens.shape[1]]
    x = net.layer_norm("embed_norm", x)
    for layer in range(6):
        name = f"layer{layer}"
        y = net.attention(f"{name}.attention", x, 12, mask[:, None, None, :])
        x = net.layer_norm(f"{name}.norm1", x + y)
        y = jax.nn.gelu(net.dense(f"{name}.up", x, 1536), approximate=False)
        x = net.layer_norm(f"{name}.norm2", x + net.dense(f"{name}.down", y, 384))
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)


def gpt2(net: Net, tokens: Array, edited_layer: int | None = None) -> Array:
    table = net.weight("tokens", (50257, 768), 0.05)
    x = table[tokens] + net.weight("positions", (1024, 768), 0.05)[: tokens.shape[1]]
    mask = causal_mask(tokens.shape[1])
    for layer in range(12):
        activation = jax.nn.silu if layer == edited_layer else jax.nn.gelu
        x = net.block(f"layer{layer}", x, 12, mask, activation)
    return net.layer_norm("norm", x)[:, -1] @ table.T


def llama_step(
    net: Net,
    token: Array,
    position: Array,
    keys: Array,
    values: Array,
    width: int = 576,
    hidden: int = 1536,
    heads: int = 9,
    vocabulary: int = 49152,
) -> tuple[Array, Array, Array]:
    """One decoding step over a key/value cache of shape [layers, length, groups, head size]."""
    layers, length, groups, size = keys.shape
    angle = position * 10000.0 ** (-jnp.arange(size // 2) / (size // 2))
    linear = functools.partial(net.dense, bias=False)

    def rotate(t: Array) -> Array:
        a, b = jnp.split(t, 2, -1)
        cosine, sine = jnp.cos(angle), jnp.sin(angle)
        return jnp.concatenate([a * cosine - b * sine, b * cosine + a * sine], -1)

    table = net.weight("tokens", (vocabulary, width), 0.05)
    x = table[token]
    for layer in range(layers):
        name = f"layer{layer}"
        y = net.rms_norm(f"{name}.norm1", x)
        q = rotate(linear(f"{name}.q", y, heads * size).reshape(groups, -1, size))
        k = rotate(linear(f"{name}.k", y, groups * size).reshape(1, 1, groups, size))
        v = linear(f"{name}.v", y, groups * size).reshape(1, 1, groups, size)
        keys = lax.dynamic_update_slice(keys, k, (layer, position, 0, 0))
        values = lax.dynamic_update_slice(values, v, (layer, position, 0, 0))
        scores = jnp.einsum("grd,tgd->grt", q, keys[layer]) * size**-0.5
        shares = jax.nn.softmax(jnp.where(jnp.arange(length) <= position, scores, -1e30))
        mixed = jnp.einsum("grt,tgd->grd", shares, values[layer]).reshape(1, -1)
        x = x + linear(f"{name}.out", mixed, width)
        y = net.rms_norm(f"{name}.norm2", x)
        y = jax.nn.silu(linear(f"{name}.gate", y, hidden)) * linear(f"{name}.up", y, hidden)
        x = x + linear(f"{name}.down", y, width)
    return net.rms_norm("norm", x) @ table.T, keys, values


def lstm(net: Net, frames: Array) -> Array:
    recurrent = net.weight("recurrent", (512, 2048), 512**-0.5)

    def step(state: tuple[Array, Array], gates: Array) -> tuple[tuple[Array, Array], Array]:
        i, f, g, o = jnp.split(gates + state[0] @ recurrent, 4, -1)
        cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        out = jax.nn.sigmoid(o) * jnp.tanh(cell)
        return (out, cell), out

    start = (jnp.zeros((frames.shape[1], 512)),) * 2
    _, outs = lax.scan(step, start, net.dense("gates", frames, 2048))
    return jax.nn.log_softmax(net.dense("head", outs, 32))


def sentences(batch: int, length: int) -> list[Array]:
    """Tokens, and a mask that calls the last fifth or so of them padding."""
    mask = np.arange(length) < length * 100 // 128
    return [ids(30522, batch, length), np.tile(mask, (batch, 1))]


def step_inputs(*cache: int) -> list[Array]:
    return [ids(32000, 1), np.int32(100), floats(*cache), floats(*cache, seed=1)]


def minilm_program(batch: int, length: int) -> Program:
    return Program(minilm, lambda: sentences(batch, length))


def gpt2_program(batch: int, length: int) -> Program:
    return Program(gpt2, lambda: [ids(50257, batch, length)])


MODELS = {
    "resnet50": Program(resnet50, lambda: [floats(1, 224, 224, 3)]),
    "mobilenet_v2": Program(mobilenet_v2, lambda: [floats(1, 224, 224, 3)]),
    "minilm": minilm_program(1, 128),
    "gpt2": gpt2_program(1, 128),
    "llama_step": Program(llama_step, lambda: step_inputs(30, 256, 3, 64)),
    "lstm": Program(lstm, lambda: [floats(100, 4, 80)]),
}

GPT2_EDITED = dataclasses.replace(MODELS["gpt2"], function=functools.partial(gpt2, edited_layer=5))

LLAMA_1B_STEP = Program(
    functools.partial(llama_step, width=2048, hidden=5632, heads=32, vocabulary=32000),
    lambda: step_inputs(22, 256, 4, 64),
)

MINILM_LENGTHS = (16, 128, 384)

VARIATIONS = {
    "resnet50_batch8": Program(resnet50, lambda: [floats(8, 224, 224, 3)]),
    "resnet50_nchw": Program(resnet50, lambda: [floats(1, 3, 224, 224)], channels_first=True),
    "mobilenet_v2_batch8": Program(mobilenet_v2, lambda: [floats(8, 224, 224, 3)]),
    "mobilenet_v2_nchw": Program(
        mobilenet_v2, lambda: [floats(1, 3, 224, 224)], channels_first=True
    ),
    "minilm_batch8": minilm_program(8, 128),
    **{f"minilm_length{length}": minilm_program(1, length) for length in MINILM_LENGTHS},
    "gpt2_batch8": gpt2_program(8, 128),
    "gpt2_length16": gpt2_program(1, 16),
    "gpt2_length1024": gpt2_program(1, 1024),
    "lstm_batch1": Program(lstm, lambda: [floats(100, 1, 80)]),
    "lstm_batch8": Program(lstm, lambda: [floats(100, 8, 80)]),
    "llama_step_bf16": dataclasses.replace(MODELS["llama_step"], weight_type=jnp.bfloat16),
    "llama_1b_step": LLAMA_1B_STEP,
    "llama_1b_step_bf16": dataclasses.replace(LLAMA_1B_STEP, weight_type=jnp.bfloat16),
}


def symbolic_minilm(length: int) -> Program:
    """The same module whatever `length` is, which only sizes the inputs."""
    return dataclasses.replace(
        minilm_program(1, length), symbolic_shape="1, length", constraints=("length <= 512",)
    )
