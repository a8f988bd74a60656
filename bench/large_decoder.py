"""Takes a Llama of 8 billion random weights in Q4_K_M through submit, pull and generate.

It prints the time of each step, and the most memory that the coordinator held. It needs the gguf
package, `croft` on the PATH, and 20 GB in FOLDER, which it leaves empty.
"""

import argparse
import json
import os
import pathlib
import subprocess
import tempfile
import time
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind

WIDTH, HIDDEN, HEADS, KV_HEADS, VOCABULARY = 4096, 14336, 32, 8, 128256
# Where a block has its f16 factors, and values that keep the weights small and about zero.
FACTORS = {Kind.Q4_K: {0: 1e-4, 2: 7.5e-4}, Kind.Q6_K: {208: 2e-5}}


def matrices(layers: int) -> dict[str, tuple[tuple[int, ...], Kind]]:
    """As in Q4_K_M, half of the layers have more bits for two of their matrices."""
    found = {
        "token_embd": ((VOCABULARY, WIDTH), Kind.Q4_K),
        "output": ((VOCABULARY, WIDTH), Kind.Q6_K),
    }
    for layer in range(layers):
        edge = layers // 8
        is_fine = not edge <= layer < layers - edge or (layer - edge) % 3 == 2
        fine, keys = Kind.Q6_K if is_fine else Kind.Q4_K, WIDTH // HEADS * KV_HEADS
        found |= {
            f"blk.{layer}.attn_q": ((WIDTH, WIDTH), Kind.Q4_K),
            f"blk.{layer}.attn_k": ((keys, WIDTH), Kind.Q4_K),
            f"blk.{layer}.attn_v": ((keys, WIDTH), fine),
            f"blk.{layer}.attn_output": ((WIDTH, WIDTH), Kind.Q4_K),
            f"blk.{layer}.ffn_gate": ((HIDDEN, WIDTH), Kind.Q4_K),
            f"blk.{layer}.ffn_up": ((HIDDEN, WIDTH), Kind.Q4_K),
            f"blk.{layer}.ffn_down": ((WIDTH, HIDDEN), fine),
        }
    return dict(found)


def random_blocks(random: np.random.Generator, shape: tuple[int, ...], kind: Kind) -> np.ndarray:
    size = np.prod(gguf.quant_shape_to_byte_shape(shape, kind))
    blocks: np.ndarray = random.bit_generator.random_raw(size // 8).view(np.uint8)
    blocks = blocks.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])
    for offset, value in FACTORS[kind].items():
        blocks[:, offset : offset + 2] = np.array([value], np.float16).view(np.uint8)
    return blocks


def write_model(path: pathlib.Path, layers: int) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(layers)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    ones = np.ones(WIDTH, np.float32)
    norms = ["output", *(f"blk.{i}.{half}" for i in range(layers) for half in ("attn", "ffn"))]
    for name in norms:
        writer.add_tensor_info(f"{name}_norm.weight", ones.shape, ones.dtype, ones.nbytes)
    for name, (shape, kind) in matrices(layers).items():
        stored = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(f"{name}.weight", stored, np.dtype("u1"), int(np.prod(stored)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for _ in norms:
        writer.write_tensor_data(ones)
    random = np.random.default_rng(0)
    for shape, kind in matrices(layers).values():
        writer.write_tensor_data(random_blocks(random, shape, kind))
    writer.close()


def step(title: str, environment: dict[str, str], *words: object) -> Any:
    start = time.perf_counter()
    command = ["croft", *map(str, words), "--json"]
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
    print(f"{title}: {time.perf_counter() - start:.1f} s", flush=True)
    return json.loads(done.stdout)


def peak_megabytes(process: int) -> float:
    lines = pathlib.Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def measure(folder: pathlib.Path, layers: int, target: str) -> None:
    model = folder / "model.gguf"
    write_model(model, layers)
    print(f"model: {model.stat().st_size / 1e9:.2f} GB", flush=True)
    host = os.environ | {"CROFT_HOME": str(folder / "farm")}
    serve = ["croft", "serve", "--listen=127.0.0.1:0", "--workers=1"]
    with subprocess.Popen(serve, env=host, stdout=subprocess.PIPE, text=True) as farm:
        try:
            assert farm.stdout
            device = os.environ | {
                "CROFT_HOME": str(folder / "device"),
                "CROFT_FARM": farm.stdout.readline().split()[-1],
                "CROFT_TOKEN": (folder / "farm/admin.token").read_text().strip(),
            }
            print(step("submit", device, "submit", model, "--name=m", f"--target={target}"))
            model.unlink()
            step("pull", device, "pull", "m")
            words = ["generate", "m", "--tokens=1,2,3,4,5,6,7,8", "--new-tokens=8", "--no-stop"]
            print(step("generate", device, *words))
            print(f"coordinator: {peak_megabytes(farm.pid):.0f} MB at most")
        finally:
            farm.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--target", default="x86-64-v3")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        measure(pathlib.Path(folder), arguments.layers, arguments.target)


if __name__ == "__main__":
    main()
