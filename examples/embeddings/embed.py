"""Embeds sentences with a BERT-like model that croft has built, and prints how alike they are.

It needs numpy and tokenizers, and croft on the PATH. docs/onnx.md has the commands.
"""

import argparse
import pathlib
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
from tokenizers import Tokenizer

Array = np.ndarray[Any, Any]


def tokenize(path: pathlib.Path, sentences: list[str]) -> dict[str, Array]:
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    }


def run(model: str, device: str, inputs: dict[str, Array]) -> Array:
    with tempfile.TemporaryDirectory() as folder:
        command = ["croft", "run", model, f"--device={device}", f"--output=@{folder}/states.npy"]
        for name, array in inputs.items():
            np.save(f"{folder}/{name}.npy", array)
            command.append(f"--input={name}=@{folder}/{name}.npy")
        if status := subprocess.run(command, check=False).returncode:
            sys.exit(status)
        states: Array = np.load(f"{folder}/states.npy")
    return states


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a build's name, or a .onnx file")
    parser.add_argument("tokenizer", type=pathlib.Path, help="the model's tokenizer.json")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--save", type=pathlib.Path, help="write the embeddings to this .npy file")
    options = parser.parse_args()

    inputs = tokenize(options.tokenizer, options.sentences)
    states = run(options.model, options.device, inputs)
    embeddings = (states * inputs["attention_mask"][..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    if options.save:
        np.save(options.save, embeddings.astype(np.float32))
    for sentence, similarities in zip(options.sentences, embeddings @ embeddings.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in similarities), sentence)


if __name__ == "__main__":
    main()
