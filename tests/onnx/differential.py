"""Compares croft with ONNX Runtime on seeded random graphs: both agree, or both fail."""

import argparse
import collections
import os
import pathlib
import subprocess
import sys
import tempfile

import cases
import numpy as np
import onnx
from croft_command import Croft
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from random_graphs import makers
from random_graphs.graph import DiscardError, Graph, RefusedError, type_code


def generate(seed):
    """Returns the graph, its outputs' names, and ONNX Runtime's error if it has one."""
    graph = Graph(seed)
    weights = makers(graph)
    wanted = graph.choice([1, 2, 3, 4, 6, 8])
    while len(graph.nodes) < wanted:
        try:
            graph.choices(list(weights), weights.values())[0](graph)
        except DiscardError:
            continue
        except RefusedError as error:
            return graph, graph.nodes[-1][2], str(error)
    used = graph.used()
    names = [name for node in graph.nodes for name in node[2]]
    return graph, [name for name in names if name not in used or graph.chance(0.1)], None


def spread_of(value):
    """How far each element moved in the shaken runs. It is infinite where that decides nothing."""
    copies = np.array(value.copies, np.float64)
    same = (copies == value.array) | (np.isnan(copies) & np.isnan(value.array.astype(np.float64)))
    moves = np.abs(copies - value.array)
    near_pole = moves > np.maximum(np.abs(value.array.astype(np.float64)) / 4, 2)
    return np.where(same, 0, np.where(np.isfinite(moves) & ~near_pole, moves, np.inf))


def difference(result, value, tally):
    wanted = value.array
    allowed = 4 * spread_of(value).max(axis=0)
    same = (result == wanted) | ((result != result) & (wanted != wanted))
    near = (allowed > 0) & (np.abs(result.astype(np.float64) - wanted) <= allowed)
    tally["elements"] += wanted.size
    tally["elements held to 1%"] += int((~(allowed > 0.01 * (1 + np.abs(wanted * 1.0)))).sum())
    wrong = np.flatnonzero(~(same | near | np.isinf(allowed)))
    if wrong.size:
        at = wrong[0]
        first = f"[{at}] is {result.flat[at]}, not {wanted.flat[at]}"
        return f"{wrong.size} of {wanted.size} differ; {first}"
    return None


def difference_in_f16(result, value, peer):
    """`peer` is ONNX Runtime's result in f16. The shaken runs stand for f16's own rounding."""
    exact = value.array.astype(np.float64)
    spreads = spread_of(value)
    settled = np.isfinite(spreads).all(axis=0)
    counted = np.isfinite(peer) & settled & (np.abs(exact) + 3 * spreads.max(axis=0) < 65504)
    if not np.isfinite(result[counted]).all():
        return "it is not finite where ONNX Runtime is"
    if not np.isnan(result[np.isnan(peer) & np.isnan(exact) & settled]).all():
        return "it is a number where ONNX Runtime has NaN"
    distance = np.linalg.norm((result - exact)[counted])
    errors = [peer - exact, exact.astype(np.float16) - exact, *spreads]
    allowed = 3 * max(np.linalg.norm(error[counted]) for error in errors)
    return f"it is {distance} from f32, and may be {allowed}" if distance > allowed else None


def run_whole(model, feed):
    """With little for ONNX Runtime to infer shapes from, since it infers some wrongly."""
    options = cases.session_options()
    options.enable_mem_reuse = False
    for port in model.graph.input:
        array = feed[port.name]
        shape = array.shape if array.ndim == 1 else [None] * array.ndim
        port.type.CopyFrom(onnx.helper.make_tensor_type_proto(type_code(array.dtype), shape))
    return cases.onnx_runtime(model, options).run(None, feed)


def check(seed, croft, flags, tally):
    """Returns what is wrong, or None. Leaves the model and its inputs in croft's scratch folder."""
    graph, outputs, refusal = generate(seed)
    model, feed = graph.model(outputs, graph.real)
    path = croft.scratch / "model.onnx"
    onnx.save(model, path)
    tally["graphs"] += 1
    tally["in f16"] += graph.real == np.float16
    tally["nodes"] += len(graph.nodes)
    done, results = croft.attempt_run(path, feed, *flags, results=len(outputs))
    if refusal and done.returncode == 1:
        tally["both fail"] += 1
        return None
    if done.returncode:
        return f"croft fails with status {done.returncode}: {done.stderr.strip()}"
    if refusal and not any(result.size for result in results):
        tally["only ONNX Runtime refuses an empty result"] += 1
        return None
    if refusal:
        return f"only ONNX Runtime fails: {refusal}"
    values = {value.name: value for value in graph.values}
    peers = [values[name].array for name in outputs]
    if graph.real == np.float16:
        try:
            peers = run_whole(model, feed)
        except (Fail, InvalidArgument, RuntimeException):
            # It ran each node, so its inference of shapes is at fault. The f32 result stands in.
            tally["f16 graphs that ONNX Runtime runs only node by node"] += 1
            peers = [values[name].typed(np.float16) for name in outputs]
    for name, result, peer in zip(outputs, results, peers, strict=True):
        if (result.dtype, result.shape) != (peer.dtype, peer.shape):
            fault = f"it is {result.dtype}{result.shape}, not {peer.dtype}{peer.shape}"
        elif result.dtype == np.float16:
            fault = difference_in_f16(result, values[name], peer)
        else:
            fault = difference(result, values[name], tally)
        if fault:
            op = next(node[0] for node in graph.nodes if name in node[2])
            return f"{op} gives {name}: {fault}"
    return None


def faults(seeds, croft, flags, tally):
    for seed in seeds:
        try:
            with np.errstate(all="ignore"):
                fault = check(seed, croft, flags, tally)
        except subprocess.TimeoutExpired:
            fault = "croft gives no result in time"
        if fault:
            yield f"seed {seed}: {fault}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--keep", type=pathlib.Path, help="leave the last model and its inputs here"
    )
    options = parser.parse_args()
    tally = collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        croft = Croft(os.path.join(scratch, "home"), options.keep or pathlib.Path(scratch))
        croft.scratch.mkdir(exist_ok=True)
        seeds = range(options.first_seed, options.first_seed + options.count)
        for fault in faults(seeds, croft, [f"--device={options.device}"], tally):
            print(fault, flush=True)
            tally["faults"] += 1
    print(", ".join(f"{count} {what}" for what, count in tally.items()))
    return tally["faults"] > 0


if __name__ == "__main__":
    sys.exit(main())
