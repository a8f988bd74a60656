"""The time of one decoding step against the length of the KV cache, beside ONNX Runtime.

MODEL is a decoder from Optimum or from ONNX Runtime GenAI's builder. Every engine keeps its cache
in its own memory. ONNX Runtime shares one buffer between past and present where the model has
GroupQueryAttention, and otherwise writes each present to memory that is bound beforehand. It needs
the croft package, as in PYTHONPATH=build/python, and `croft` on the PATH.
"""

import argparse
import pathlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import croft
import numpy as np
import onnx
import onnxruntime

Arrays = dict[str, np.ndarray]
Step = Callable[[], np.ndarray]
PAST, PRESENT = "past_key_values", "present"


def inputs_of(model: croft.Model, length: int) -> tuple[Arrays, Arrays]:
    """The caches of `length` tokens, and the other inputs for one token more."""
    random = np.random.default_rng(0)
    caches = {
        port.name: random.standard_normal(
            (1, port.shape[1] or 1, length, port.shape[3] or 1), "f4"
        ).astype(port.dtype)
        for port in model.inputs
        if port.name.startswith(PAST)
    }
    offered = {
        "input_ids": np.array([[5]]),
        "position_ids": np.array([[length]]),
        "attention_mask": np.ones((1, length + 1), np.int64),
    }
    return caches, {port.name: offered[port.name] for port in model.inputs if port.name in offered}


def with_room(cache: np.ndarray) -> np.ndarray:
    return np.pad(cache, [(0, 0), (0, 0), (0, 1), (0, 0)])


def peer_step(session: Any, shares: bool, caches: Arrays, others: Arrays) -> Step:
    binding = session.io_binding()
    for name, array in others.items():
        binding.bind_cpu_input(name, array)
    values = []
    for name, cache in caches.items():
        present = onnxruntime.OrtValue.ortvalue_from_numpy(with_room(cache))
        past = present if shares else onnxruntime.OrtValue.ortvalue_from_numpy(cache)
        binding.bind_ortvalue_input(name, past)
        binding.bind_ortvalue_output(name.replace(PAST, PRESENT), present)
        values += [past, present]
    binding.bind_output("logits")

    def step(_alive: object = values) -> np.ndarray:
        session.run_with_iobinding(binding)
        return np.asarray(binding.get_outputs()[-1].numpy())

    return step


def copying_step(model: croft.Model, caches: Arrays, others: Arrays) -> Step:
    feed = others | {name: model.device.put(cache) for name, cache in caches.items()}
    return lambda: model.run(feed, keep=range(1, len(model.results)))[0]


def donating_step(model: croft.Model, caches: Arrays, others: Arrays) -> Step:
    """Each step first takes back the token of the last."""
    held = {name: model.device.put(with_room(cache)) for name, cache in caches.items()}

    def step() -> np.ndarray:
        for name, cache in held.items():
            cache.truncate(caches[name].shape[2], axis=2)
        logits, *longer = model.run(others | held, donate=held)
        held.update(zip(caches, longer, strict=True))
        return np.asarray(logits)

    return step


def median_milliseconds(steps: list[Step], rounds: int) -> list[float]:
    """The engines take turns, so that all meet the same noise."""
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(rounds):
        for step, own in zip(steps, times, strict=True):
            step()
            started = time.perf_counter()
            step()
            own.append(1000 * (time.perf_counter() - started))
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=pathlib.Path)
    parser.add_argument("--lengths", nargs="+", type=int, default=[16, 256, 1000])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(options.model, settings)
    nodes = onnx.load(options.model, load_external_data=False).graph.node
    shares = any(node.op_type == "GroupQueryAttention" for node in nodes)
    targets = ["vulkan"] if options.device != "cpu" else []
    build = croft.submit(options.model, name="decoder", targets=targets)
    model = croft.load(build, options.device, threads=options.threads)

    print("| tokens | cache, MB | ONNX Runtime, ms | croft, ms | donated, ms | bytes it copies |")
    print("|---|---|---|---|---|---|")
    for length in options.lengths:
        inputs = inputs_of(model, length)
        steps = [
            peer_step(session, shares, *inputs),
            copying_step(model, *inputs),
            donating_step(model, *inputs),
        ]
        wanted, copied_logits = steps[0](), steps[1]()
        before = model.copied_bytes
        for logits in (copied_logits, steps[2]()):
            np.testing.assert_allclose(logits, wanted, atol=0.02 * np.abs(wanted).max())
        copied = model.copied_bytes - before
        times = " | ".join(f"{ms:.2f}" for ms in median_milliseconds(steps, options.rounds))
        megabytes = sum(cache.nbytes for cache in inputs[0].values()) / 1e6
        print(f"| {length} | {megabytes:.1f} | {times} | {copied} |", flush=True)


if __name__ == "__main__":
    main()
