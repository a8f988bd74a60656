"""One part of the suite at one size, and the steps that several parts time."""

import dataclasses
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bench.folder import model_words
from bench.processes import Farm, Machine, Site, Word, children, cpu_seconds


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of this process and all that it has started


def spent_cpu_seconds(process: int) -> float:
    """Of the descendants that are alive."""
    try:
        return sum(cpu_seconds(child) + spent_cpu_seconds(child) for child in children(process))
    except OSError:
        return spent_cpu_seconds(process)


def total_cpu_seconds() -> float:
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ended.ru_utime + ended.ru_stime + spent_cpu_seconds(os.getpid())


@dataclasses.dataclass
class Trial:
    """One part at one size: a farm with its workers, and the costs found so far."""

    farm: Farm
    target: str  # as a flag
    rounds: int
    costs: dict[str, Cost] = dataclasses.field(default_factory=dict)

    @property
    def site(self) -> Site:
        return self.farm.site

    def once(self, name: str, action: Callable[..., Any], *arguments: Any) -> None:
        """Of several times under one name, the least counts."""
        os.sync()
        spent, start = total_cpu_seconds(), time.perf_counter()
        action(*arguments)
        cost = Cost(time.perf_counter() - start, total_cpu_seconds() - spent)
        self.costs[name] = Cost(*map(min, cost, self.costs.get(name, cost)))

    def command(self, name: str, machine: Machine, *words: Word) -> None:
        for _ in range(self.rounds):
            self.once(name, machine.run, *words)

    def first_command(self, name: str, *words: Word) -> None:
        """On a new machine each time."""
        for _ in range(self.rounds):
            machine = self.farm.machine()
            self.once(name, machine.run, *words)
            shutil.rmtree(machine.home)

    def submit(self, folder: Path, name: str = "net", *flags: str) -> None:
        self.farm.admin.run("submit", *model_words(folder), f"--name={name}", self.target, *flags)

    def start_runner(self) -> None:
        runner = self.farm.machine().start("runner", "--name=real", messages=subprocess.PIPE)
        assert runner.stderr and "takes tests" in runner.stderr.readline()


def time_libraries(trial: Trial, device: Machine, *source: Word) -> None:
    """`source` is the model's folder and its ONNX file, for the calls that compile it."""
    found = device.library_seconds("net", *source)
    trial.costs |= {name: Cost(seconds, seconds) for name, seconds in found.items()}


def time_upkeep(trial: Trial) -> None:
    farm = trial.farm
    trial.command("verify", farm.admin, "verify")
    trial.once("backup", farm.host.run, "backup", trial.site.new_folder())
    trial.command("gc --dry-run", farm.admin, "gc", "--dry-run", "--keep=1", "--keep-days=0")
    trial.once("gc", farm.admin.run, "gc", "--max-size=0")
