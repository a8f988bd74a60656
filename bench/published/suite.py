"""Checks each file at two sizes, and times it through each of croft's interfaces."""

import argparse
import dataclasses
import os
import statistics
import sys
import time
from collections.abc import Iterator

from bench.engines import BUILD, Settings
from bench.limits import SCRATCH
from bench.measure import CROFT, CROFT_HOST, CROFT_LIBRARY, CROFT_PYTHON, Measurement, measure
from bench.processes import temporary_site
from bench.published.calls import call_folder
from bench.published.files import FILES
from bench.report import RUN, aligned, cell, number

PARTS = [*FILES]
PEERS = ["ONNX Runtime", "OpenVINO"]
# The peers are called in the caller's process, so a request over HTTP is not compared with them.
IN_PROCESS = [CROFT, CROFT_LIBRARY, CROFT_PYTHON]
ENGINES = [*IN_PROCESS, CROFT_HOST, *PEERS]
TITLES = ["command", "C", "Python", "`host`", *PEERS]
TURN_SECONDS = 0.1


@dataclasses.dataclass
class Row:
    name: str
    sizes: tuple[int, ...]
    compile_seconds: float
    engines: dict[str, Measurement]

    @property
    def faults(self) -> list[str]:
        ours = {name: self.engines[name] for name in ENGINES if name not in PEERS}
        return [f"{self.name}, {n}: {m.fault}: {m.reason}" for n, m in ours.items() if m.fault]

    @property
    def advantage(self) -> float:
        """The faster peer's time over that of croft's slowest interface."""
        theirs = min(self.engines[peer].run_ms for peer in PEERS if not self.engines[peer].fault)
        return theirs / max(self.engines[name].run_ms for name in IN_PROCESS)

    def cells(self) -> list[str]:
        return [
            self.name,
            FILES[self.name].kind,
            ", ".join(map(str, self.sizes)),
            *(cell(self.engines[name], RUN) for name in ENGINES),
            "" if self.faults else f"{self.advantage:.2f}x",
            f"{self.engines[CROFT_PYTHON].error:.0e}",
            number(self.compile_seconds),
        ]


def measure_file(name: str, options: argparse.Namespace) -> Iterator[Row]:
    file = FILES[name]
    calls = {s: call_folder(name, file, s, options.models) for s in (file.small, file.large)}
    with temporary_site(options.croft) as site:
        machine = site.machine()
        target, start = machine.best_target(), time.perf_counter()
        machine.run("submit", calls[file.small] / "model.onnx", f"--name={BUILD}", target)
        compile_seconds = time.perf_counter() - start
        machine.run("pull", BUILD)
        settings = Settings(
            threads=len(os.sched_getaffinity(0)),
            time_limit_seconds=options.time_limit,
            croft=str(options.croft),
            cache=str(SCRATCH / "iree"),
            turn_seconds=TURN_SECONDS,
            home=str(machine.home),
        )
        for sizes, folder in calls.items():
            folders = dict.fromkeys(ENGINES, folder)
            found = measure(folders, settings, options.rounds, SCRATCH / "logs")
            row = Row(name, sizes, compile_seconds, found)
            print(" | ".join([*row.cells(), *row.faults]), file=sys.stderr)
            yield row


def markdown(parts: list[str], options: argparse.Namespace) -> str:
    rows = [row for part in parts for row in measure_file(part, options)]
    if faults := [fault for row in rows for fault in row.faults]:
        raise SystemExit("\n".join(faults))
    titles = ["Time of a call, ms", "kind", "sizes", *TITLES, "best peer / croft", "error"]
    lines = [[*titles, "compiling, s"], *(row.cells() for row in rows)]
    worst = min(rows, key=lambda row: row.advantage)
    mean = statistics.geometric_mean(row.advantage for row in rows)
    return (
        f"{aligned(lines)}\n\n- The better peer / croft's slowest of the command, C and Python: "
        f"geometric mean {mean:.2f}x, worst {worst.advantage:.2f}x ({worst.name}), over "
        f"{len(rows)} calls of {len(parts)} files. "
        f"{sum(row.advantage < 1 for row in rows)} are under 1x."
    )
