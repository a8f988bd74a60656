"""The perplexity of GGUF files on a text, under croft and under llama.cpp, on the same tokens.

As llama-perplexity does, it cuts the text into windows and scores the second half of each. It needs
llama-cpp-python, the croft package, as in PYTHONPATH=build/python, and `croft` on the PATH.
"""

import argparse
import pathlib
from collections.abc import Iterable, Iterator

import croft
import llama_cpp
import numpy as np

WINDOW = 512
SCORED = np.arange(WINDOW // 2, WINDOW - 1)


def perplexity(windows: np.ndarray, all_logits: Iterable[np.ndarray]) -> float:
    losses = []
    for tokens, logits in zip(windows, all_logits, strict=True):
        shifted = logits - logits.max(1, keepdims=True)
        right = shifted[np.arange(len(SCORED)), tokens[SCORED + 1]]
        losses.append(np.log(np.exp(shifted).sum(1)) - right)
    return float(np.exp(np.mean(losses)))


def peer_logits(peer: llama_cpp.Llama, windows: np.ndarray) -> Iterator[np.ndarray]:
    for tokens in windows:
        peer.reset()
        peer.eval(tokens.tolist())
        yield peer.scores[SCORED]


def own_logits(path: str, target: str, windows: np.ndarray) -> Iterator[np.ndarray]:
    build = croft.submit(path, name="perplexity", targets=target)
    model = croft.load(build, device="vulkan" if target.startswith("vulkan") else "cpu")
    caches = [
        np.zeros((1, port.shape[1] or 1, WINDOW, port.shape[3] or 1), port.dtype)
        for port in model.inputs
        if port.name.startswith("past_key_values")
    ]
    for tokens in windows:
        yield model.run([tokens[None], np.arange(WINDOW)[None], SCORED[None], *caches])[0][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=pathlib.Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--target", default="x86-64-v3")
    arguments = parser.parse_args()
    print("| file | llama.cpp | croft | ratio |\n|---|---:|---:|---:|")
    for path in arguments.models:
        peer = llama_cpp.Llama(path, n_ctx=WINDOW, logits_all=True, verbose=False)
        tokens = np.array(peer.tokenize(arguments.text.read_bytes()))
        count = min(arguments.windows, len(tokens) // WINDOW)
        windows = tokens[: count * WINDOW].reshape(count, WINDOW)
        theirs = perplexity(windows, peer_logits(peer, windows))
        ours = perplexity(windows, own_logits(path, arguments.target, windows))
        name = pathlib.Path(path).name
        print(f"| {name} | {theirs:.3f} | {ours:.3f} | {ours / theirs:.4f} |", flush=True)


if __name__ == "__main__":
    main()
