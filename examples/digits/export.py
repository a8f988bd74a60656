"""Trains a tiny network to read digits of 5 by 3 pixels, and exports it for croft.

It writes model.mlir and weights.safetensors beside itself, and needs jax and safetensors.
"""

import pathlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save_file

Params = dict[str, dict[str, jax.Array]]

FONT = """
### .#. ### ### #.# ### ### ### ### ###
#.# ##. ..# ..# #.# #.. #.. ..# #.# #.#
#.# .#. ### ### ### ### ### .#. ### ###
#.# .#. #.. ..# ..# ..# #.# .#. #.# ..#
### ### ### ### ..# ### ### .#. ### ###
"""
GLYPHS = np.array(
    [
        [[pixel == "#" for pixel in glyph] for glyph in row.split()]
        for row in FONT.split("\n")[1:-1]
    ],
    np.float32,
).transpose(1, 0, 2)


def logits(params: Params, image: jax.Array) -> jax.Array:
    hidden = jnp.tanh(image.reshape(15) @ params["hidden"]["kernel"] + params["hidden"]["bias"])
    return hidden @ params["output"]["kernel"] + params["output"]["bias"]


def read_digit(params: Params, image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The digit, and how sure the network is of it."""
    chances = jax.nn.softmax(logits(params, image))
    return chances.argmax(), chances.max()


def train_step(params: Params, images: jax.Array) -> Params:
    def loss(params: Params) -> jax.Array:
        return -jnp.trace(jax.nn.log_softmax(jax.vmap(logits, (None, 0))(params, images)))

    moved: Params = jax.tree.map(
        lambda old, slope: old - 0.05 * slope, params, jax.grad(loss)(params)
    )
    return moved


def main() -> None:
    random = np.random.default_rng(0)
    params = {
        name: {"kernel": jnp.array(random.normal(0, 0.3, shape)), "bias": jnp.zeros(shape[1])}
        for name, shape in [("hidden", (15, 32)), ("output", (32, 10))]
    }
    step = jax.jit(train_step)
    for _ in range(2000):
        params = step(params, jnp.array(GLYPHS + random.normal(0, 0.1, GLYPHS.shape)))

    # Keep this machine's paths out of the model.
    config: Any = jax.config
    config.update("jax_traceback_in_locations_limit", 0)
    # Only with debug_info do the arguments have the names that weights bind to.
    text = jax.jit(read_digit).lower(params, GLYPHS[0]).as_text(debug_info=True)
    folder = pathlib.Path(__file__).parent
    (folder / "model.mlir").write_text(text)
    tensors = {
        f"{layer}.{name}": np.asarray(tensor)
        for layer, layer_tensors in params.items()
        for name, tensor in layer_tensors.items()
    }
    save_file(tensors, folder / "weights.safetensors")


if __name__ == "__main__":
    main()
