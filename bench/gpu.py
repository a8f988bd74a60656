"""Checks croft on this machine's GPU, and times it beside PyTorch and XLA; see bench/results.md."""

import argparse
import concurrent.futures
import dataclasses
import json
import multiprocessing
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from bench import export_jax
from bench.folder import (
    WEIGHTS,
    WrongResult,
    array_paths,
    check_results,
    input_flags,
    load_arrays,
    load_weights,
    model_words,
)
from bench.nets import matmul, pytorch, standard
from bench.nets.layers import Program

ROOT = Path(__file__).parent.parent
CALLS = 100


@dataclasses.dataclass(frozen=True)
class Case:
    program: Program
    twin: Callable[[pytorch.Weights], pytorch.Model]
    flops: float = 0  # if it is judged by them
    streams_weights: bool = False


CASES = {
    "matmul_4096": Case(matmul.product(4096, 4096, 4096, "nn"), pytorch.matmul, 2 * 4096**3),
    "resnet50": Case(standard.MODELS["resnet50"], pytorch.resnet50),
    "gpt2": Case(standard.MODELS["gpt2"], pytorch.gpt2),
    "llama_1b_step": Case(standard.LLAMA_1B_STEP, pytorch.llama_step, streams_weights=True),
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/bench-gpu", description=__doc__)
    add = parser.add_argument
    add("--conformance", metavar="COMMAND", help="gets --croft, --device and --target")
    add("--case", action="append", choices=CASES, help="repeats (default: all)")
    add("--device", default="vulkan", help="croft's; PyTorch takes the first with CUDA, if any")
    add("--models", type=Path, default=ROOT / "build/bench/gpu", metavar="FOLDER")
    add("--croft", type=Path, default=ROOT / "build/croft", metavar="FILE")
    add("--export-only", action="store_true", help="export the cases, and measure nothing")
    return parser


def export(name: str, models: Path) -> None:
    if not (models / name).exists():
        draft = Path(tempfile.mkdtemp(dir=models))
        export_jax.export(CASES[name].program, draft)
        draft.rename(models / name)


def croft(options: argparse.Namespace, *arguments: str) -> Any:
    command = [options.croft, *arguments, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def conforms(options: argparse.Namespace, target: str) -> bool:
    flags = [f"--croft={options.croft}", f"--device={options.device}", f"--target={target}"]
    print(f"\nConformance on {target}", flush=True)
    return subprocess.run([*shlex.split(options.conformance), *flags]).returncode == 0


def time_croft(options: argparse.Namespace, folder: Path, *flags: str) -> Any:
    arguments = ["bench", *model_words(folder), *input_flags(folder), *flags]
    arguments += [f"--device={options.device}"]
    with tempfile.TemporaryDirectory() as scratch:
        count = len(array_paths(folder, "expected"))
        arguments += [f"--output=@{scratch}/output{index}.npy" for index in range(count)]
        report = croft(options, *arguments, f"--calls={CALLS}")
        check_results(folder, load_arrays(Path(scratch), "output"))
    return report


def wait_for_pytorch(_: Any) -> None:
    torch.cuda.synchronize()


def median_ms(call: Callable[[], Any], wait: Callable[[Any], Any] = wait_for_pytorch) -> float:
    timings = []
    for _ in range(2 * CALLS):
        start = time.perf_counter()
        wait(call())
        timings.append(time.perf_counter() - start)
    return 1e3 * statistics.median(timings[CALLS:])


def time_pytorch(case: Case, folder: Path) -> list[float]:
    """Eager, and as a CUDA graph. Inputs and results stay on the GPU, and TF32 is off."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    model = case.twin(
        {name: torch.from_numpy(w).cuda() for name, w in load_weights(folder).items()}
    )
    inputs = [torch.from_numpy(array).cuda() for array in load_arrays(folder, "input")]
    eager = median_ms(lambda: model(*inputs))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = model(*inputs)
    replayed = median_ms(graph.replay)
    check_results(folder, [result.cpu().numpy() for result in results])
    return [eager, replayed]


def time_xla(case: Case, folder: Path) -> float:
    """Inputs and results stay on the GPU, and TF32 is off."""
    arguments = jax.device_put((load_weights(folder), *load_arrays(folder, "input")))
    with jax.default_matmul_precision("highest"):
        model = jax.jit(case.program.apply).lower(*arguments).compile()
    check_results(folder, [np.asarray(each) for each in jax.tree.leaves(model(*arguments))])
    return median_ms(lambda: model(*arguments), jax.block_until_ready)


def copy_rate() -> float:
    """In GB/s, of the bytes that a large copy within the GPU reads and writes."""
    source = torch.rand(1 << 28, device="cuda")
    copy = torch.empty_like(source)
    return float(2 * source.nbytes / median_ms(lambda: copy.copy_(source)) / 1e6)


def print_profile(name: str, profile: list[dict[str, Any]]) -> None:
    print(f"\n{name}, one dispatch at a time\n{'ms':>8} {'count':>6} {'GFLOP/s':>8} {'GB/s':>6}")
    for row in profile:
        print(
            f"{row['ms']:8.3f} {row['dispatches']:6.0f} {row['gflops_per_second'] or 0:8.0f} "
            f"{row['gigabytes_per_second']:6.0f}  {row['executable']}"
        )


def measure(name: str, options: argparse.Namespace) -> str:
    case, folder = CASES[name], options.models / name
    report = time_croft(options, folder, "--resident", "--profile")
    print_profile(name, report["profile"])
    figures = [report["median_ms"], time_croft(options, folder)["median_ms"]]
    figures.append(time_croft(options, folder, "--resident", "--target=vulkan")["median_ms"])
    figures += time_pytorch(case, folder) if torch.cuda.is_available() else [0, 0]
    figures.append(time_xla(case, folder) if jax.default_backend() == "gpu" else 0)
    cells = [f"{figure:.2f}" if figure else "" for figure in figures]
    rate = f"{case.flops / figures[0] / 1e9:.1f} TFLOP/s" if case.flops else ""
    if case.streams_weights:
        rate = f"{(folder / WEIGHTS).stat().st_size / figures[0] / 1e6:.0f} GB/s"
    dispatches = sum(row["dispatches"] for row in report["profile"] if row["line"])
    return f"| {name} | {' | '.join(cells)} | {dispatches:.0f} | {rate} |"


def main() -> int:
    options = make_parser().parse_args()
    names = options.case or list(CASES)
    options.models.mkdir(parents=True, exist_ok=True)
    # The expected results are XLA's on the CPU, since on a GPU it would use TF32.
    os.environ["JAX_PLATFORMS"] = "cpu"
    spawner = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(mp_context=spawner) as pool:
        list(pool.map(export, names, [options.models] * len(names)))
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # croft and PyTorch need memory too
    if options.export_only:
        return 0
    wanted = options.device if ":" in options.device else f"{options.device}:0"
    found = [each for each in croft(options, "devices") if each["device"] == wanted]
    if not found:
        sys.exit(f"there is no device {wanted}")
    print(f"{found[0]['hardware']}, PyTorch {torch.__version__}\n{found[0]['targets'][-1]}")
    passed = [conforms(options, target) for target in found[0]["targets"] if options.conformance]
    lines = [
        "| ms | croft | with transfers | target `vulkan` | PyTorch | as a CUDA graph "
        "| XLA | dispatches | croft's rate |",
        "|---" * 9 + "|",
    ]
    for name in names:
        try:
            lines.append(measure(name, options))
        except (WrongResult, subprocess.CalledProcessError) as fault:
            print(f"{name}: {fault}", flush=True)
            passed.append(False)
    print("", *lines, sep="\n")
    if torch.cuda.is_available():
        print(f"\nPyTorch copies {copy_rate():.0f} GB/s, read and written")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
