"""Submits a Llama-like language model from Hugging Face, as one step of generation.

It needs jax, safetensors and huggingface_hub. docs/libraries.md has the commands.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import croft
import jax
import jax.numpy as jnp
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file

Params = dict[str, jax.Array]
Config = dict[str, Any]


def normalize(x: jax.Array, scale: jax.Array, config: Config) -> jax.Array:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * scale


def project(x: jax.Array, weight: jax.Array) -> jax.Array:
    return x @ weight.astype(jnp.float32).T


def rotate(x: jax.Array, positions: jax.Array, config: Config) -> jax.Array:
    """x is heads by tokens by width."""
    half = x.shape[-1] // 2
    angles = positions[:, None] * config["rope_theta"] ** (-jnp.arange(half) / half)
    low, high, cos, sin = x[..., :half], x[..., half:], jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


def attend(queries: jax.Array, keys: jax.Array, values: jax.Array, seen: jax.Array) -> jax.Array:
    groups, _, width = keys.shape
    queries = queries.reshape(groups, -1, queries.shape[1], width)
    scores = jnp.einsum("ghtw,gsw->ghts", queries, keys) / width**0.5
    shares = jax.nn.softmax(jnp.where(seen, scores, -jnp.inf))
    return jnp.einsum("ghts,gsw->tghw", shares, values).reshape(seen.shape[0], -1)


def step_function(config: Config) -> Any:
    width = config["hidden_size"] // config["num_attention_heads"]

    def step(params: Params, tokens: jax.Array, cache: list[jax.Array]) -> list[jax.Array]:
        """The logits of the next token, and then the cache with these tokens added.

        JAX has no dynamic size of 0, so the cache begins with one entry that nothing sees.
        """
        count, past = tokens.shape[0], cache[0].shape[1]
        positions = past - 1 + jnp.arange(count)
        entries = jnp.arange(past + count) - 1
        seen = (entries >= 0) & (entries <= positions[:, None])
        embeddings = params["model.embed_tokens.weight"]
        x = embeddings[tokens].astype(jnp.float32)
        longer = []
        for layer in range(config["num_hidden_layers"]):

            def weight(name: str, layer: int = layer) -> jax.Array:
                return params[f"model.layers.{layer}.{name}.weight"]

            h = normalize(x, weight("input_layernorm"), config)
            queries, keys, values = (
                project(h, weight(f"self_attn.{kind}_proj"))
                .reshape(count, -1, width)
                .swapaxes(0, 1)
                for kind in "qkv"
            )
            keys = jnp.concatenate([cache[2 * layer], rotate(keys, positions, config)], 1)
            values = jnp.concatenate([cache[2 * layer + 1], values], 1)
            longer += [keys, values]
            h = attend(rotate(queries, positions, config), keys, values, seen)
            x += project(h, weight("self_attn.o_proj"))
            h = normalize(x, weight("post_attention_layernorm"), config)
            h = jax.nn.silu(project(h, weight("mlp.gate_proj"))) * project(h, weight("mlp.up_proj"))
            x += project(h, weight("mlp.down_proj"))
        last = normalize(x[-1], params["model.norm.weight"], config)
        return [project(last, params.get("lm_head.weight", embeddings)), *longer]

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--name", default="smollm")
    parser.add_argument("--target", action="append", default=[])
    options = parser.parse_args()

    config = json.loads(Path(hf_hub_download(options.model, "config.json")).read_text())
    if (
        config["model_type"] != "llama"
        or config.get("rope_scaling")
        or config.get("attention_bias")
    ):
        parser.error(f"{options.model} is not a plain Llama")
    params = load_file(hf_hub_download(options.model, "model.safetensors"))
    count, past = jax.export.symbolic_shape("count, past")
    width = config["hidden_size"] // config["num_attention_heads"]
    entry = jax.ShapeDtypeStruct((config["num_key_value_heads"], past, width), jnp.float32)
    exported = jax.export.export(jax.jit(step_function(config)))(
        params, jax.ShapeDtypeStruct((count,), jnp.int32), [entry] * 2 * config["num_hidden_layers"]
    )
    print(croft.submit(exported, params, name=options.name, targets=options.target))


if __name__ == "__main__":
    main()
