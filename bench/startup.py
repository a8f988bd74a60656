"""Measures what croft costs before and around a model's own work: see docs/devices.md.

Run it from the repository's root as `python -m bench.startup`, in a Python that has the packages
of bench/requirements.txt, after `scripts/bench --export-only` has exported the models.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.folder import array_paths, check_results, load_arrays

ROOT = Path(__file__).resolve().parents[1]
DIGITS = ROOT / "examples/digits"
ONE_OP = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.add %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
# Python's own start, the import and the reading of inputs are not counted.
ONNX_RUNTIME = """
import sys, time, numpy, onnxruntime
arrays = [numpy.load(path) for path in sys.argv[2:]]
start = time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
session.run(None, {port.name: array for port, array in zip(session.get_inputs(), arrays)})
print(time.perf_counter() - start)
"""

Word = str | Path


def output_of(*words: Word) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def process_ms(*words: Word) -> float:
    """From before it starts until after it ends."""
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    process = os.posix_spawn(words[0], words, os.environ, file_actions=quiet)
    if os.waitpid(process, 0)[1]:
        sys.exit(f"{' '.join(map(str, words))} failed")
    return 1e3 * (time.perf_counter() - start)


def medians(turns: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """They take turns, after one round that warms the file cache."""
    timings = [{name: turn() for name, turn in turns.items()} for _ in range(1 + rounds)]
    return {name: statistics.median(row[name] for row in timings[1:]) for name in turns}


def measure_calls(build: Path, scratch: Path) -> None:
    (scratch / "one_op.mlir").write_text(ONE_OP)
    output_of(build / "croft", "submit", scratch / "one_op.mlir", "--name=one_op")
    output_of(build / "croft", "pull", "one_op")
    native = json.loads(output_of(build / "bench-call", "one_op", "2000000"))["call_us"]
    sys.path.insert(0, str(build / "python"))
    import croft

    model, x = croft.load("one_op"), np.ones(4, np.float32)
    python = statistics.median(timeit.repeat(lambda: model(x), number=10_000, repeat=21)) * 100
    print("| a call of a model of one op | microseconds |\n|---|---|")
    print(f"| through libcroft | {native:.2f} |\n| from Python | {python:.2f} |\n")


def measure_small_runs(croft: Path, scratch: Path, rounds: int) -> None:
    model: list[Word] = [DIGITS / "model.mlir", f"--weights={DIGITS}/weights.safetensors"]
    image = "--input=5x3xf32=1"
    output_of(croft, "submit", *model, "--name=digits")
    output_of(croft, "pull", "digits", "-o", scratch / "digits.zip")

    def cold() -> float:
        home = os.environ["CROFT_HOME"]
        os.environ["CROFT_HOME"] = str(scratch / "cold")
        taken = process_ms(croft, "run", *model, image)
        os.environ["CROFT_HOME"] = home
        shutil.rmtree(scratch / "cold")
        return taken

    turns = {
        "--version": lambda: process_ms(croft, "--version"),
        "a file, cached": lambda: process_ms(croft, "run", *model, image),
        "a pulled build": lambda: process_ms(croft, "run", "digits", image),
        "a bundle": lambda: process_ms(croft, "run", scratch / "digits.zip", image),
        "a file, in a new home": cold,
    }
    found = medians(turns, 10 * rounds)
    floor = found.pop("--version")
    print(f"| `croft run` of examples/digits as | ms above `croft --version` ({floor:.1f}) |")
    print("|---|---|", *(f"| {name} | {ms - floor:.1f} |" for name, ms in found.items()), sep="\n")
    print()


def measure_first_result(croft: Path, folder: Path, scratch: Path, rounds: int) -> float:
    """Prints a row, and returns how many times as fast croft is."""
    target = json.loads(output_of(croft, "devices", "--json"))[0]["targets"][-1]
    output_of(croft, "submit", folder / "model.onnx", f"--name={folder.name}", f"--target={target}")
    inputs = array_paths(folder, "input")
    run: list[Word] = [croft, "run", folder.name, *(f"--input=@{path}" for path in inputs)]
    count = len(array_paths(folder, "expected"))
    with tempfile.TemporaryDirectory(dir=scratch) as results:
        output_of(*run, *(f"--output=@{results}/result{i}.npy" for i in range(count)))
        check_results(folder, load_arrays(Path(results), "result"))
    peer: list[Word] = [sys.executable, "-c", ONNX_RUNTIME, folder / "model.onnx", *inputs]
    turns = {
        "croft": lambda: process_ms(*run, *[f"--output=@{os.devnull}"] * count),
        "peer": lambda: 1e3 * float(output_of(*peer)),
    }
    found = medians(turns, rounds)
    ratio = found["peer"] / found["croft"]
    print(
        f"| {folder.name} | {found['croft']:.0f} | {found['peer']:.0f} | {ratio:.1f} |", flush=True
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=ROOT / "build/bench/models")
    parser.add_argument("--match", default="*", help="a pattern for the models' names")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    build = options.build.absolute()
    for name in [name for name in os.environ if name.startswith("CROFT_")]:
        del os.environ[name]
    os.environ["PATH"] = f"{build}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory(dir=build) as name:
        scratch = Path(name)
        os.environ["CROFT_HOME"] = str(scratch / "home")
        measure_calls(build, scratch)
        measure_small_runs(build / "croft", scratch, options.rounds)
        print("| first result, ms | croft | ONNX Runtime | times as fast |\n|---|---|---|---|")
        ratios = [
            measure_first_result(build / "croft", model.parent, scratch, options.rounds)
            for model in sorted(options.models.glob(f"{options.match}/model.onnx"))
        ]
    if ratios:
        print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.1f} |")


if __name__ == "__main__":
    main()
