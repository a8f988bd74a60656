"""The suite `tuning`: what `croft tune` gains, timed afresh beside the untuned build."""

import argparse
import contextlib
import dataclasses
import os
import signal
import statistics
import sys
from pathlib import Path

from bench.folder import input_flags, model_words
from bench.processes import Machine, temporary_site
from bench.report import aligned, number
from bench.suites import MODELS, SUITES, Case, exported


@dataclasses.dataclass(frozen=True)
class Tuning:
    case: Case
    seconds: int = 60
    on_gpu: bool = False  # from the schedules that were fitted to an H100
    is_disturbed: bool = False  # by a process that keeps a core busy while it tunes


CPU_CASES = [case for name in ("models", "quantized", "matmul") for case in SUITES[name].cases]
TUNINGS = {f"vulkan/{name}": Tuning(MODELS[name], 300, True) for name in ("mobilenet_v2", "minilm")}
TUNINGS |= {f"cpu/{case.name}": Tuning(case) for case in CPU_CASES}
TUNINGS |= {f"busy/{n}": Tuning(MODELS[n], is_disturbed=True) for n in ("mobilenet_v2", "lstm")}
PARTS = [*TUNINGS]


def tune(machine: Machine, tuning: Tuning, folder: Path, flags: list[str]) -> tuple[int, int]:
    """Returns the tuned build, and how many schedules were timed."""
    target = "--target=vulkan" if tuning.on_gpu else machine.best_target()
    machine.run("submit", *model_words(folder), "--name=model", target)
    with contextlib.ExitStack() as neighbours:
        if tuning.is_disturbed:
            spin = [sys.executable, "-c", "while True: pass"]
            neighbour = os.posix_spawn(spin[0], spin, os.environ)
            neighbours.callback(os.waitpid, neighbour, 0)
            neighbours.callback(os.kill, neighbour, signal.SIGKILL)
        tuned = machine.json("tune", "model", *flags, f"--seconds={tuning.seconds}")
    return tuned["build"], tuned["measured"]


def measure(part: str, options: argparse.Namespace) -> tuple[list[str], float]:
    tuning = TUNINGS[part]
    folder = exported(tuning.case, options.models)
    flags = [*input_flags(folder), f"--device={'vulkan' if tuning.on_gpu else 'cpu'}"]
    with temporary_site(options.croft) as site:
        machine = site.machine()
        build, measured = tune(machine, tuning, folder, flags)
        print(machine.run("winners").decode(), end="", file=sys.stderr)  # to mend the cost model by
        times: dict[int, list[float]] = {1: [], build: []}
        for _ in range(options.rounds):
            for each, taken in times.items():
                taken.append(machine.json("bench", f"model@{each}", *flags)["median_ms"])
    before, after = min(times[1]), min(times[build])
    gain = f"{before / after:.2f}x" if build > 1 else "not kept"
    line = [part, str(measured), number(before), number(after), gain]
    print(" ".join(line), file=sys.stderr)
    return line, before / after


def markdown(parts: list[str], options: argparse.Namespace) -> str:
    lines, gains = zip(*(measure(part, options) for part in parts), strict=True)
    table = aligned([["Time of a call, ms", "schedules timed", "before", "after", "gain"], *lines])
    on_cpu = [gain for part, gain in zip(parts, gains, strict=True) if part.startswith("cpu/")]
    if on_cpu:
        table += (
            f"\n\n- On the CPU: geometric mean {statistics.geometric_mean(on_cpu):.2f}x, least "
            f"{min(on_cpu):.2f}x, most {max(on_cpu):.2f}x, over {len(on_cpu)} cases."
        )
    return table
