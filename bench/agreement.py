"""How far one build of an ONNX model is from ONNX Runtime, over batches and lengths of text.

The model takes token ids and perhaps a mask, or floats with a dynamic batch. The error is the norm
of the difference of the first results, over the norm of ONNX Runtime's.
"""

import argparse
import itertools
import os
import pathlib
import subprocess
import tempfile
from typing import Any

import numpy as np
import onnxruntime


def draw(port: Any, batch: int, length: int) -> np.ndarray:
    random = np.random.default_rng(0)
    if port.type == "tensor(float)":
        return random.standard_normal((batch, *port.shape[1:]), np.float32)
    if "mask" in port.name:
        lengths = random.integers(length // 2 + 1, length + 1, (batch, 1))
        return (np.arange(length) < lengths).astype(np.int64)
    return random.integers(0, 30_000, (batch, length))


def compare(options: argparse.Namespace, model: str, folder: pathlib.Path) -> None:
    def croft(*words: str) -> None:
        environment = os.environ | {"CROFT_HOME": str(folder / "home")}
        environment.pop("CROFT_FARM", None)
        subprocess.run([options.croft, *words], check=True, env=environment, capture_output=True)

    croft("submit", model, "--name=model")
    session = onnxruntime.InferenceSession(model)
    ports = session.get_inputs()
    lengths = [0] if ports[0].type == "tensor(float)" else options.lengths
    for batch, length in itertools.product(options.batches, lengths):
        feed = {port.name: draw(port, batch, length) for port in ports}
        flags = [f"--device={options.device}", f"--output=@{folder}/result.npy"]
        for number, array in enumerate(feed.values()):
            np.save(folder / f"input{number}.npy", array)
            flags.append(f"--input=@{folder}/input{number}.npy")
        croft("run", "model", *flags)
        expected = session.run(None, feed)[0]
        error = np.linalg.norm(np.load(folder / "result.npy") - expected) / np.linalg.norm(expected)
        print(model, "x".join(map(str, feed[ports[0].name].shape)), f"{error:.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--croft", default="build/croft")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 3, 8])
    parser.add_argument("--lengths", nargs="+", type=int, default=[1, 17, 384])
    options = parser.parse_args()
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(options, model, pathlib.Path(folder))


if __name__ == "__main__":
    main()
