"""The suite `delivery`: how fast a model gets from CI to its first result on a device."""

import argparse
import contextlib
import functools
import hashlib
import mmap
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from bench import export_jax, synthetic
from bench.engines import Settings, peak_resident_bytes
from bench.engines.xla import timed_compile
from bench.folder import (
    WEIGHTS,
    Tensor,
    array_paths,
    check_results,
    input_flags,
    load_arrays,
    load_weights,
    model_words,
)
from bench.limits import ROOT, SCRATCH
from bench.measure import CROFT, measure
from bench.nets import standard
from bench.processes import Farm, Machine, Site, Word, children, cpu_seconds, temporary_site
from bench.report import aligned, number
from bench.suites import MODELS, exported

CHUNK_BYTES = 4 << 20
# Python's own start, the import and the reading of inputs are not counted.
ONNX_RUNTIME = """
import sys, time, numpy, onnxruntime
arrays = [numpy.load(path) for path in sys.argv[2:]]
start = time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
session.run(None, {port.name: array for port, array in zip(session.get_inputs(), arrays)})
print(time.perf_counter() - start)
"""

Options = argparse.Namespace


class Result(NamedTuple):
    """A row of the first table."""

    measure: str
    figure: str
    bar: str
    met: bool


def at_least(measure: str, value: float, bar: float, form: str = "{:.2f}x") -> Result:
    return Result(measure, form.format(value), f"at least {form.format(bar)}", value >= bar)


def at_most(measure: str, value: float, bar: float, form: str) -> Result:
    return Result(measure, form.format(value), f"at most {form.format(bar)}", value <= bar)


Table = list[list[str]]
Findings = Iterator[Result | Table]


def folder_of(name: str, options: Options) -> Path:
    return exported(MODELS[name], options.models)


def submission(machine: Machine, folder: Path) -> list[Word]:
    return ["submit", *model_words(folder), "--name=model", machine.best_target()]


def seconds_of(action: Callable[..., Any], *arguments: Any) -> float:
    os.sync()  # so that it does not pay for the writes of what came before
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def medians(turns: dict[str, Callable[[], Any]], rounds: int) -> dict[str, Any]:
    """They take turns, after one round that warms the file cache."""
    timings = [{name: turn() for name, turn in turns.items()} for _ in range(1 + rounds)]
    return {name: np.median([row[name] for row in timings[1:]], axis=0) for name in turns}


def cold_compile(options: Options) -> Findings:
    settings = Settings(
        threads=len(os.sched_getaffinity(0)),
        time_limit_seconds=options.time_limit,
        time_compile=True,
        croft=str(options.croft),
        cache=str(SCRATCH / "iree"),
    )
    seconds: dict[str, list[float]] = {CROFT: [], "XLA": [], "IREE": []}
    for name in standard.MODELS:
        folders = dict.fromkeys(seconds, folder_of(name, options))
        for engine, found in measure(folders, settings, 0, SCRATCH / "logs").items():
            if found.fault or not found.compile_seconds:
                raise RuntimeError(f"{engine} on {name}: {found.reason}")
            seconds[engine].append(found.compile_seconds)
    means = {engine: statistics.geometric_mean(times) for engine, times in seconds.items()}
    for peer, bar in ("XLA", 2), ("IREE", 10):
        yield at_least(f"Cold compile, {peer} / croft", means[peer] / means[CROFT], bar)
    rows = zip(standard.MODELS, *seconds.values(), strict=True)
    yield [["Cold compile, s", *seconds], *([name, *map(number, row)] for name, *row in rows)]


def edited_layer(options: Options) -> Findings:
    original = folder_of("gpt2", options)
    text = export_jax.module_text(standard.GPT2_EDITED, load_weights(original))
    timed_compile((original / "model.mlir").read_text())
    ours, theirs = [], []
    with temporary_site(options.croft) as site:
        edited = site.new_folder()
        (edited / "model.mlir").write_text(text)
        (edited / WEIGHTS).symlink_to(original / WEIGHTS)
        for _ in range(options.rounds):
            machine = site.machine()
            machine.run(*submission(machine, original))
            os.sync()
            build = machine.json(*submission(machine, edited))
            ours.append(build["compile_seconds"])
            theirs.append(timed_compile(text)[1])
            shutil.rmtree(machine.home)
    yield at_least("One edited layer of gpt2, XLA / croft", min(theirs) / min(ours), 5)
    yield [
        ["One edited layer", "croft, s", "XLA, s", "variants compiled", "cached"],
        ["gpt2_edited", *map(number, (min(ours), min(theirs)))]
        + [str(build["compiled"]), str(build["cached"])],
    ]


def mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))


def write_blobs(path: Path, data: memoryview) -> None:
    """SQLite alone, with the store's settings: no hash, no compression and no network."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA page_size = 65536; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA secure_delete = OFF; CREATE TABLE blobs (bytes BLOB)"
        )
        for count, start in enumerate(range(0, len(data), CHUNK_BYTES)):
            database.execute("INSERT INTO blobs VALUES (?)", [data[start : start + CHUNK_BYTES]])
            if count % 2:
                database.commit()
        database.commit()


def transfer_once(site: Site, folder: Path) -> dict[str, float]:
    files = mapped(folder / "model.mlir"), mapped(folder / WEIGHTS)
    farm = Farm(site)
    submit = submission(farm.admin, folder)
    times = {"SHA-256 of its files": seconds_of(lambda: [*map(hashlib.sha256, files)])}
    times["SQLite's write"] = seconds_of(write_blobs, site.folder / "plain.db", files[1])
    times["first upload"] = seconds_of(farm.admin.run, *submit, "--detach")
    farm.admin.start("worker")
    farm.admin.run(*submit)
    times["unchanged submit"] = seconds_of(farm.admin.run, *submit)
    times["first pull"] = seconds_of(farm.machine().run, "pull", "model")
    return times


def transfer(options: Options) -> Findings:
    folder = folder_of("gpt2", options)
    rounds = []
    for _ in range(options.rounds):
        with temporary_site(options.croft) as site:
            rounds.append(transfer_once(site, folder))
    least = {name: min(times[name] for times in rounds) for name in rounds[0]}
    beyond_ms = 1e3 * (least["unchanged submit"] - least["SHA-256 of its files"])
    yield at_most("Submitting an unchanged gpt2, less hashing it", beyond_ms, 50, "{:.0f} ms")
    for name in "upload", "pull":
        share = least["SQLite's write"] / least[f"first {name}"]
        yield at_least(f"First {name} of gpt2, as a share of SQLite's rate", share, 0.7, "{:.0%}")
    megabytes = (folder / WEIGHTS).stat().st_size / 1e6
    yield [
        [f"gpt2, of {megabytes:.0f} MB", "s", "MB/s"],
        *([name, number(seconds), number(megabytes / seconds)] for name, seconds in least.items()),
    ]


def compile_jobs(site: Site, folder: Path, workers: int) -> tuple[float, int]:
    """The time from the first one's start to the last one's end, and how many there are."""
    farm = Farm(site)
    farm.add_workers(workers)
    warming = synthetic.Network(layers=8, width=3, spread=8).write(site.new_folder())
    farm.admin.run(*submission(farm.admin, warming))
    os.sync()
    farm.admin.run(*submission(farm.admin, folder))
    [plan] = farm.admin.json("show", "model")["plans"]
    jobs = [job for job in plan["executables"] if not job["cached"]]
    end = max(job["started"] + job["seconds"] for job in jobs)
    return end - min(job["started"] for job in jobs), len(jobs)


def two_workers(options: Options) -> Findings:
    table, gains = [["Compile jobs", "count", "one worker, s", "two, s", "one / two"]], []
    for name in "mobilenet_v2", "resnet50", "minilm":
        spans: dict[int, list[float]] = {1: [], 2: []}
        for workers in [1, 2] * options.rounds:
            with temporary_site(options.croft) as site:
                span, count = compile_jobs(site, folder_of(name, options), workers)
                spans[workers].append(span)
        one, two = min(spans[1]), min(spans[2])
        gains.append(one / two)
        table.append([name, str(count), number(one), number(two), f"{one / two:.2f}x"])
    yield at_least("Compile jobs, one worker / two", statistics.geometric_mean(gains), 1.85)
    yield table


def shard(site: Site, layers: int) -> tuple[float, int, int]:
    """The shard job's CPU time and peak memory, and the executables that two layers lack."""
    farm = Farm(site)
    [worker] = farm.add_workers(1)
    submit = submission(farm.admin, site.folder)
    (site.folder / "model.mlir").write_text(synthetic.transformer(2))
    farm.admin.run(*submit)
    [sandbox] = children(worker)
    seconds, memory = cpu_seconds(sandbox), peak_resident_bytes(sandbox)
    (site.folder / "model.mlir").write_text(synthetic.transformer(layers))
    new = farm.admin.json(*submit)["compiled"]
    return cpu_seconds(sandbox) - seconds, peak_resident_bytes(sandbox) - memory, new


def ten_times_the_layers(options: Options) -> Findings:
    found: dict[int, list[tuple[float, int, int]]] = {30: [], 300: [], 3000: []}
    for layers in [*found] * options.rounds:
        with temporary_site(options.croft) as site:
            found[layers].append(shard(site, layers))
    seconds, memory, new = np.array([min(rounds) for rounds in found.values()]).T
    yield at_most("Ten times the layers: new executables", new.max(), 0, "{:.0f}")
    for name, costs in ("time", seconds), ("memory", memory):
        growth = (costs[1:] / costs[:-1]).max()
        yield at_most(f"Ten times the layers: {name} to import and shard", growth, 11, "{:.1f}x")
    rows = zip(found, seconds, memory, strict=True)
    yield [
        ["Layers to import and shard", "CPU time, ms", "memory, MB"],
        *([str(layers), number(1e3 * s), number(size / 1e6)] for layers, s, size in rows),
    ]


def stored_share(site: Site, values: Tensor, element: str) -> float:
    kind = f"tensor<{values.size}x{element}>"
    (site.folder / "model.mlir").write_text(
        f'func.func @main(%w: {kind} loc("w")) -> {kind} {{ return %w : {kind} }}'
    )
    save_file({"w": values}, site.folder / WEIGHTS)
    farm = Farm(site)
    farm.admin.run(*submission(farm.admin, site.folder), "--detach")
    farm.stop()
    return (farm.host.home / "farm/weights.db").stat().st_size / values.nbytes


def stored_size(options: Options) -> Findings:
    trained = np.frombuffer(mapped(folder_of("onnx_gpt2", options) / "model.onnx.data"), np.float32)
    for element, dtype, bar in ("bf16", ml_dtypes.bfloat16, 0.72), ("f32", np.float32, 0.86):
        with temporary_site(options.croft) as site:
            share = stored_share(site, trained.astype(dtype), element)
        yield at_most(f"Stored size of {element} weights", share, bar, "{:.1%}")


def first_result_ms(site: Site, folder: Path, rounds: int) -> list[float]:
    """croft's, the end of its process, and ONNX Runtime's."""
    farm = Farm(site)
    farm.admin.start("worker", "--exit-when-idle=60")
    farm.admin.run(*submission(farm.admin, folder))
    device = farm.machine()
    device.run("pull", "model")
    device = device.offline()
    run = ["run", "model", "--json", *input_flags(folder)]
    count = len(array_paths(folder, "expected"))
    device.run(*run, *(f"--output=@{site.folder}/result{i}.npy" for i in range(count)))
    check_results(folder, load_arrays(site.folder, "result"))
    os.sync()
    peer: list[Word] = [sys.executable, "-c", ONNX_RUNTIME, folder / "model.onnx"]
    turns: dict[str, Callable[[], Any]] = {
        "croft": lambda: device.moments(*run, *[f"--output=@{os.devnull}"] * count),
        "peer": lambda: float(subprocess.check_output(peer + [*array_paths(folder, "input")])),
    }
    found = medians(turns, 2 * rounds - 1)
    return [1e3 * seconds for seconds in (*found["croft"], found["peer"])]


def first_result(options: Options) -> Findings:
    table = [["First result, ms", "croft", "its process's end", "ONNX Runtime", "peer / croft"]]
    gains = []
    for name in (name for name, case in MODELS.items() if case.format == "ONNX"):
        with temporary_site(options.croft) as site:
            times = first_result_ms(site, folder_of(name, options), options.rounds)
        gains.append(times[2] / times[0])
        table.append([name, *map(number, times), f"{gains[-1]:.2f}x"])
    yield at_least("First result, ONNX Runtime / croft", statistics.geometric_mean(gains), 4)
    yield table


def small_model(options: Options) -> Findings:
    model, image = model_words(ROOT / "examples/digits"), "--input=5x3xf32=1"
    with temporary_site(options.croft) as site:
        machine, bundle = site.machine(), site.folder / "digits.zip"
        machine.run("submit", *model, "--name=digits")
        machine.run("pull", "digits", "-o", bundle)
        os.sync()
        turns: dict[str, Callable[[], Any]] = {
            "croft --version": functools.partial(machine.moments, "--version"),
            "a file, cached": functools.partial(machine.moments, "run", *model, image),
            "a file, cold": lambda: site.machine().moments("run", *model, image),
            "a pulled build": functools.partial(machine.moments, "run", "digits", image),
            "a bundle": functools.partial(machine.moments, "run", bundle, image),
        }
        ms = {name: 1e3 * end for name, (_, end) in medians(turns, 10 * options.rounds).items()}
    for state, bar in ("cached", 5), ("cold", 60):
        above = ms[f"a file, {state}"] - ms["croft --version"]
        yield at_most(f"A small model, {state}, less `croft --version`", above, bar, "{:.1f} ms")
    yield [["Running examples/digits", "ms"], *([name, number(each)] for name, each in ms.items())]


def one_op(options: Options) -> Findings:
    with temporary_site(options.croft) as site:
        (site.folder / "model.mlir").write_text(
            "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
            "  %y = stablehlo.negate %x : tensor<4xf32>\n  return %y : tensor<4xf32>\n}"
        )
        machine = site.machine()
        machine.run("submit", site.folder / "model.mlir", "--name=model")
        machine.run("pull", "model")
        seconds = machine.library_seconds("model")
    calls = {"from C": "croft_model_call", "from Python": "model(inputs)"}
    yield [
        ["Calling a model of one op", "us"],
        *([name, f"{1e6 * seconds[call]:.2f}"] for name, call in calls.items()),
    ]


PARTS: dict[str, Callable[[Options], Findings]] = {
    "cold_compile": cold_compile,
    "edited_layer": edited_layer,
    "transfer": transfer,
    "two_workers": two_workers,
    "layers": ten_times_the_layers,
    "stored_size": stored_size,
    "first_result": first_result,
    "small_model": small_model,
    "one_op": one_op,
}


def markdown(parts: list[str], options: Options) -> str:
    results, tables = [["Measure", "result", "goal", "met"]], []
    for part in parts:
        for finding in PARTS[part](options):
            if isinstance(finding, Result):
                results.append([*finding[:3], "yes" if finding.met else "no"])
                print(f"{finding.measure}: {finding.figure}", file=sys.stderr)
            else:
                tables.append(finding)
    return "\n\n".join(map(aligned, [results, *tables]))
