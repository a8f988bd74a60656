"""Whether croft decodes the same tokens as ONNX Runtime, from Optimum's export of a model.

FOLDER holds encoder_model.onnx and decoder_model_merged.onnx, and INPUTS is an .npz file of the
encoder's inputs. Decoding is greedy, and its first step has an empty cache. croft's cache is
donated to each step. It needs the croft package, as in PYTHONPATH=build/python, and `croft` on the
PATH.
"""

import argparse
import pathlib
import sys
import time
from collections.abc import Callable
from typing import Any

import croft
import numpy as np
import onnxruntime

Arrays = dict[str, np.ndarray]
Engine = Callable[[Arrays], Arrays]
FILES = ("encoder_model.onnx", "decoder_model_merged.onnx")


def peer_engine(session: Any) -> Engine:
    names = [port.name for port in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def own_engine(path: pathlib.Path, device: str) -> Engine:
    model = croft.load(croft.submit(path, name=path.stem), device)
    names = [port.name for port in model.results]
    caches = [port.name for port in model.inputs if ".decoder." in port.name]
    kept = [number for number, name in enumerate(names) if name.startswith("present")]
    return lambda feed: dict(zip(names, model.run(feed, keep=kept, donate=caches), strict=True))


def fitted(session: Any, offered: Arrays) -> Arrays:
    """What the session takes of those, in its types. A cache that is not among them is empty."""
    batch = len(next(iter(offered.values())))
    feed = {}
    for port in session.get_inputs():
        dtype = np.dtype(port.type.removeprefix("tensor(")[:-1].replace("float16", "half"))
        dtype = np.dtype(np.float32) if dtype == np.float64 else dtype
        if port.name in offered:
            array = offered[port.name]
            feed[port.name] = array if array.dtype == dtype else array.astype(dtype)
        else:
            feed[port.name] = np.zeros((batch, port.shape[1], 0, port.shape[3]), dtype)
    return feed


def decode(engines: list[Engine], sessions: list[Any], options: argparse.Namespace) -> np.ndarray:
    inputs = dict(np.load(options.inputs))
    states = engines[0](fitted(sessions[0], inputs))["last_hidden_state"]
    offered = {
        "encoder_hidden_states": states,
        "input_ids": np.tile(options.start, (len(states), 1)),
    }
    offered |= {f"encoder_{name}": array for name, array in inputs.items()}
    tokens = []
    for step in range(options.tokens):
        offered["use_cache_branch"] = np.array([step > 0])
        results = engines[1](fitted(sessions[1], offered))
        offered["input_ids"] = results.pop("logits")[:, -1:].argmax(-1)
        tokens.append(offered["input_ids"])
        for name, array in results.items():
            if step == 0 or ".decoder." in name:
                offered[name.replace("present", "past_key_values")] = array
    return np.concatenate(tokens, 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("inputs")
    parser.add_argument("--start", nargs="+", type=int, default=[0], help="the decoder's prompt")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    sessions = [onnxruntime.InferenceSession(options.folder / name) for name in FILES]
    decoded = []
    for name, engines in (
        ("ONNX Runtime", [peer_engine(session) for session in sessions]),
        ("croft", [own_engine(options.folder / name, options.device) for name in FILES]),
    ):
        started = time.perf_counter()
        decoded.append(decode(engines, sessions, options))
        print(f"{name}, in {time.perf_counter() - started:.2f} s: {decoded[-1].tolist()}")
    return int(not np.array_equal(decoded[0], decoded[1]))


if __name__ == "__main__":
    sys.exit(main())
