"""The operators that ONNX Runtime's tools write, timed through both InferenceSessions.

It needs the croft package, as in PYTHONPATH=build/python, and `croft` on the PATH.
"""

import argparse
import dataclasses
import re
import time
from collections.abc import Iterator
from typing import Any

import croft
import numpy as np
import onnx
import onnxruntime

Arrays = dict[str, np.ndarray]
RANDOM = np.random.default_rng(0)


@dataclasses.dataclass
class Case:
    name: str
    text: str  # a graph in ONNX's syntax, which names the weights
    weights: Arrays
    calls: dict[str, Arrays]

    def model(self) -> bytes:
        heading = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        model = onnx.parser.parse_model(f"{heading} g {self.text}")
        for name, array in self.weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return bytes(model.SerializeToString())


def floats(*shape: int, scale: float = 1) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32) * np.float32(scale)


def codes(*shape: int) -> np.ndarray:
    return RANDOM.integers(0, 256, shape, np.uint8)


def mixtures(experts: int = 16, width: int = 1024, hidden: int = 512) -> Iterator[Case]:
    ports = f"(float[n, {width}] x, float[n, {experts}] r) => (float[n, {width}] y)"
    gate = 'k = 2, activation_type = "swiglu", swiglu_fusion = 1'
    calls = {f"{n} rows": {"x": floats(n, width), "r": floats(n, experts)} for n in (1, 32, 512)}
    up, down = (experts, 2 * hidden, width), (experts, width, hidden)
    weights = {"u": floats(*up, scale=0.03), "d": floats(*down, scale=0.03)}
    node = f'y = com.microsoft.MoE<{gate}>(x, r, u, "", d)'
    yield Case("MoE", f"{ports} {{ {node} }}", weights, calls)
    for bits, block, level in [(4, 0, 0), (4, 32, 0), (4, 32, 4), (8, 32, 0)]:
        weights = {}
        for name, (_, rows, columns) in {"u": up, "d": down}.items():
            weights[name] = codes(experts, rows, columns * bits // 8)
            shape = (experts, rows, columns // block) if block else (experts, rows)
            weights[f"{name}s"] = abs(floats(*shape, scale=0.1 / 2**bits))
        form = f"expert_weight_bits = {bits}, accuracy_level = {level}"
        form += f", block_size = {block}" if block else ""
        node = f'y = com.microsoft.QMoE<{gate}, {form}>(x, r, u, us, "", d, ds)'
        title = f"QMoE, {bits} bits, block {block}, level {level}"
        yield Case(title, f"{ports} {{ {node} }}", weights, calls)


def products(size: int = 2048) -> Iterator[Case]:
    ports = f"(float[n, {size}] x) => (float[n, {size}] y)"
    calls = {f"{n} rows": {"x": floats(n, size)} for n in (1, 32, 128)}
    form = f"K = {size}, N = {size}, block_size = 64, quant_type = 1"
    weights = {"w": codes(size * size // 2), "s": floats(size * size // 64)}
    node = f"y = com.microsoft.MatMulBnb4<{form}>(x, w, s)"
    yield Case("MatMulBnb4", f"{ports} {{ {node} }}", weights, calls)
    node = 'y = com.microsoft.FusedGemm<activation = "Relu">(x, w)'
    yield Case("FusedGemm", f"{ports} {{ {node} }}", {"w": floats(size, size)}, calls)


def recurrences(size: int = 256) -> Iterator[Case]:
    matrix = (codes(1, size, 4 * size) // 4).astype(np.int8) - np.int8(32)
    scale, zero = np.full(1, 1e-3, np.float32), np.zeros(1, np.int8)
    weights = {"w": matrix, "r": -matrix, "s": scale, "z": zero}
    text = f"""(float[t, n, {size}] x) => (float[t, 1, n, {size}] y) {{
        y = com.microsoft.DynamicQuantizeLSTM<hidden_size = {size}>(
            x, w, r, "", "", "", "", "", s, z, s, z) }}"""
    calls = {f"100 steps of {n}": {"x": floats(100, n, size)} for n in (1, 16)}
    yield Case("DynamicQuantizeLSTM", text, weights, calls)


def attentions() -> Iterator[Case]:
    text = """(float[1, n, 1024] q, float[1, n, 256] k, float[1, 4, p, 64] past, int32[1] last,
            int32 total) => (float[1, n, 1024] y) {
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 16, kv_num_heads = 4>(
            q, k, k, past, past, last, total, "", "", "", "", sinks) }"""
    calls = {
        f"{fresh} of 1024 tokens": {
            "q": floats(1, fresh, 1024),
            "k": floats(1, fresh, 256),
            "past": floats(1, 4, 1024 - fresh, 64),
            "last": np.array([1023], np.int32),
            "total": np.array(1024, np.int32),
        }
        for fresh in (1, 1024)
    }
    yield Case("attention with sinks", text, {"sinks": floats(16)}, calls)
    text = """(float[1, n, 2048] k, float[1, n, 2048] v, float[1, 16, 128, 128] past,
            float[1, n, 16] rate) => (float[1, n, 2048] y, float[1, 16, 128, 128] state) {
        decay = Neg(rate)
        y, state = com.microsoft.LinearAttention<q_num_heads = 16, kv_num_heads = 16>(
            k, k, v, past, decay, rate) }"""
    calls = {
        f"{n} tokens": {
            "k": floats(1, n, 2048, scale=0.08),
            "v": floats(1, n, 2048),
            "past": floats(1, 16, 128, 128),
            "rate": abs(floats(1, n, 16, scale=0.2)),
        }
        for n in (1, 256)
    }
    yield Case("LinearAttention", text, {}, calls)


def numerics() -> Iterator[Case]:
    sizes = [(1, 16384), (1, 16000), (100, 512), (100, 400)]
    calls = {f"{b} of length {n}": {"x": floats(b, n, 1)} for b, n in sizes}
    yield Case("DFT", "(float[b, n, 1] x) => (float[b, n, 2] y) { y = DFT(x) }", {}, calls)
    sizes = [(1000, 4), (1, 64), (1, 512)]
    calls = {
        f"{b} of size {n}": {"x": floats(b, n, n) + n * np.eye(n, dtype="f")} for b, n in sizes
    }
    text = "(float[b, n, n] x) => (float[b, n, n] y) { y = com.microsoft.Inverse(x) }"
    yield Case("Inverse", text, {}, calls)


def measure(session: Any, feed: Arrays, seconds: float) -> tuple[np.ndarray, float]:
    """Its result, and its median time in milliseconds."""
    result = session.run(None, feed)[0]
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return result, float(np.median(times)) * 1e3


def measure_case(engine: Any, case: Case, seconds: float) -> list[tuple[np.ndarray, float]]:
    """The session ends with it, so that its threads leave the next engine alone."""
    session = engine.InferenceSession(case.model())
    return [measure(session, feed, seconds) for feed in case.calls.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="a regular expression for the cases' names")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each call of each engine")
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    print("| operator | call | ONNX Runtime, ms | croft, ms | speed-up | error |")
    print("|---|---|---|---|---|---|")
    for family in (mixtures, products, recurrences, attentions, numerics):
        for case in (case for case in family() if re.search(options.match, case.name)):
            both = (measure_case(engine, case, options.seconds) for engine in (onnxruntime, croft))
            for call, (wanted, peer), (found, own) in zip(case.calls, *both, strict=True):
                error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
                figures = f"{peer:.3g} | {own:.3g} | {peer / own:.2f} | {error:.0e}"
                print(f"| {case.name} | {call} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
