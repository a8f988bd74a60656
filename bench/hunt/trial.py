"""One network on trial: it is exported, compiled and checked, and later timed.

Its folder has a case's folder for each format and size, such as onnx_1 and jax_10, and for each
format a dynamic model, such as onnx_dynamic. The figures are in a JSON file beside it.
"""

import dataclasses
import functools
import importlib
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import save_file

from bench import folder as files
from bench.engines import Settings, onnx_runtime
from bench.folder import Tensor, WrongResult
from bench.hunt.network import GROWTH, Network

FACTORS = (1, GROWTH)
TURN_SECONDS = 0.003
LONG_CALL_SECONDS = 0.02  # it needs no second try
# Where results jump or are rounded to 16 bits, so many elements may disagree, unless all are near.
JUMPED_SHARE = 0.02
NEAR = 0.02


@dataclasses.dataclass
class Trial:
    name: str
    description: str
    croft: str  # tells one build of croft from another
    # By "onnx peer 1", "jax static 10", "jax dynamic 1" and so on.
    ms: dict[str, float] = dataclasses.field(default_factory=dict)
    compile_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    faults: dict[str, str] = dataclasses.field(default_factory=dict)  # of croft
    ready: list[str] = dataclasses.field(default_factory=list)  # checked, and waiting to be timed

    def save(self, root: Path) -> None:
        (root / f"{self.name}.json").write_text(json.dumps(dataclasses.asdict(self), indent=1))


def identity(settings: Settings) -> str:
    worker = Path(settings.croft).with_name("croft-worker")
    return f"{worker.stat().st_mtime_ns}, {settings.threads} threads"


def stored(root: Path, name: str, settings: Settings) -> Trial | None:
    path = root / f"{name}.json"
    trial = Trial(**json.loads(path.read_text())) if path.exists() else None
    return trial if trial and trial.croft == identity(settings) else None


def write_model(net: Network, form: str, factor: int | None, folder: Path) -> None:
    folder.mkdir(parents=True)
    if form == "onnx":
        (folder / "model.onnx").write_bytes(net.onnx_model(factor))
        return
    (folder / "model.mlir").write_text(net.jax_module(factor))
    if net.weights:
        save_file(net.params(), folder / files.WEIGHTS)


def load_peer(folder: Path, settings: Settings) -> Callable[[], Any]:
    """XLA's executable is kept in the folder, so that nothing is compiled between timings."""
    if (folder / "model.onnx").exists():
        return onnx_runtime.Runner(folder, settings).call
    client, path = jax.extend.backend.get_backend("cpu"), folder / "xla.bin"
    devices = client.devices()[:1]
    if not path.exists():
        options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
        text = files.model_path(folder).read_text()
        path.write_bytes(client.compile_and_load(text, devices, options).serialize())
    executable = client.deserialize_executable(path.read_bytes(), devices)
    arrays = [*files.load_weights(folder).values(), *files.load_arrays(folder, "input")]
    arguments = [jax.device_put(array, devices[0]) for array in arrays]
    return lambda: [result.block_until_ready() for result in executable.execute(arguments)]


def run_croft(words: list[str], home: Path, settings: Settings) -> float:
    """Returns the processor time that it took."""

    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    environment = {k: v for k, v in os.environ.items() if not k.startswith("CROFT_")}
    before = spent()
    ended = subprocess.run(
        [settings.croft, *words],
        env=environment | {"CROFT_HOME": str(home)},
        capture_output=True,
        text=True,
        timeout=settings.time_limit_seconds,
    )
    if ended.returncode:
        raise RuntimeError(ended.stderr.strip() or f"croft ended with {ended.returncode}")
    return spent() - before


@functools.cache
def target(settings: Settings) -> str:
    devices = json.loads(subprocess.check_output([settings.croft, "devices", "--json"]))
    return str(devices[0]["targets"][-1])


def distance(result: Tensor, expected: Tensor) -> float:
    return files.relative_error(result.astype(float), expected.astype(float))


def check(net: Network, case: Path, results: Sequence[Tensor]) -> None:
    """Beyond the usual tolerance, it allows the other peer's result, the distance between the
    peers, and a few jumps."""
    try:
        files.check_results(case, results)
    except WrongResult:
        wanted = files.load_arrays(case, "expected")
        if [(r.shape, r.dtype) for r in results] != [(w.shape, w.dtype) for w in wanted]:
            raise
        error = max(map(distance, results, wanted))
        twins = case.parent.glob(f"*_{case.name.split('_')[1]}/expected0.npy")
        firsts = [first for path in twins if (first := np.load(path)).shape == wanted[0].shape]
        if len(results) == 1 and any(np.all(files.agreeing(results[0], first)) for first in firsts):
            return
        spread = max(distance(first, wanted[0]) for first in firsts)
        values = [*net.inputs, *(layer.result for layer in net.layers)]
        jumps = net.jumps or any(value.dtype == np.float16 for value in values)
        jumped = max(
            1 - np.mean(files.agreeing(*pair)) for pair in zip(results, wanted, strict=True)
        )
        if not (error <= 3 * spread < NEAR or jumps and (jumped <= JUMPED_SHARE or error <= NEAR)):
            raise


def build_and_check(net: Network, trial: Trial, model: Path, settings: Settings) -> None:
    form, size = model.name.split("_")
    kind, home = "dynamic" if size == "dynamic" else "static", model / "home"
    try:
        words = ["submit", *files.model_words(model), "--name=hunt", f"--target={target(settings)}"]
        trial.compile_seconds[model.name] = run_croft(words, home, settings)
        for factor in FACTORS if kind == "dynamic" else [int(size)]:
            case = model.with_name(f"{form}_{factor}")
            count = len(files.array_paths(case, "expected"))
            outputs = [model / f"output{number}.npy" for number in range(count)]
            flags = [*files.input_flags(case), *(f"--output=@{path}" for path in outputs)]
            run_croft(["run", "hunt", *flags], home, settings)
            check(net, case, files.load_arrays(model, "output"))
            trial.ready.append(f"{form} {kind} {factor}")
            for path in outputs:
                path.unlink()
    except (RuntimeError, WrongResult, subprocess.TimeoutExpired) as error:
        trial.faults[model.name] = str(error)
    shutil.rmtree(home / "farm", ignore_errors=True)  # the device has pulled all that it needs


def prepare(name: str, net: Network, root: Path, settings: Settings) -> Trial:
    trial, folder = Trial(name, net.describe(), identity(settings)), root / name
    shutil.rmtree(folder, ignore_errors=True)
    models = []
    for form in ("onnx", "jax"):
        if not all(getattr(layer, f"in_{form}") for layer in net.layers):
            continue
        # ONNX Runtime lacks kernels for some types, and JAX has no symbolic form of some layers.
        try:
            for factor in FACTORS:
                case = folder / f"{form}_{factor}"
                write_model(net, form, factor, case)
                files.save_arrays(case, "input", net.arrays(factor))
                files.save_arrays(case, "expected", load_peer(case, settings)())
                trial.ready.append(f"{form} peer {factor}")
                models.append(case)
            write_model(net, form, None, folder / f"{form}_dynamic")
            models.append(folder / f"{form}_dynamic")
        except Exception as error:
            print(f"{name}: some of {form} is left out: {str(error)[:150]!r}", file=sys.stderr)
    for model in models:
        build_and_check(net, trial, model, settings)
    trial.save(root)
    return trial


def load_croft(model: Path, case: Path, settings: Settings) -> Callable[[], Any]:
    """It writes into the same arrays in each call, as the peers reuse their memory."""
    croft = importlib.import_module("croft")
    device = croft.Device(threads=settings.threads, home=model / "home", farm="")
    loaded, inputs = croft.Model(device, "hunt", None), files.load_arrays(case, "input")
    inputs = [device.put(array) for array in inputs]
    results = dict(enumerate(map(np.array, loaded.run(inputs))))
    return lambda: loaded.run(inputs, out=results)


def least_ms(call: Callable[[], Any]) -> float:
    timings: list[float] = []
    while sum(timings) < (TURN_SECONDS if len(timings) > 2 else LONG_CALL_SECONDS):
        start = time.perf_counter()
        call()
        timings.append(time.perf_counter() - start)
    return 1e3 * min(timings)


def measure(trial: Trial, root: Path, settings: Settings, rounds: int) -> None:
    calls = {}
    for key in trial.ready:
        form, kind, factor = key.split()
        case = root / trial.name / f"{form}_{factor}"
        model = case.with_name(f"{form}_dynamic") if kind == "dynamic" else case
        calls[key] = (
            load_peer(case, settings) if kind == "peer" else load_croft(model, case, settings)
        )
    for _ in range(rounds):
        for key, call in calls.items():
            trial.ms[key] = min(least_ms(call), trial.ms.get(key, np.inf))
    trial.ready = []
    trial.save(root)
