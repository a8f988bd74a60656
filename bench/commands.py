"""The suite `commands`: each command and library call, at an ordinary size and at ten times it.

A part grows one thing, in the model or on the farm, and times all that could depend on it.
"""

import argparse
import dataclasses
import functools
import itertools
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bench.folder import input_flags, model_words
from bench.processes import Farm, Machine, Site, Word, children, cpu_seconds, temporary_site
from bench.report import aligned, number
from bench.synthetic import Network

GROWTH = 10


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


def time_building(trial: Trial, folder: Path, retrained: Path) -> None:
    admin, model = trial.farm.admin, model_words(folder)
    trial.command("check FILE", admin, "check", *model)
    trial.command("dump", admin, "dump", *model, trial.target)
    trial.once("submit, first", trial.submit, folder, "net", "--tag=prod")
    trial.command("submit, unchanged", admin, "submit", *model, "--name=same", trial.target)
    trial.once("submit, retrained", trial.submit, retrained, "retrained")
    trial.command("rebuild", admin, "rebuild", "same")
    trial.command("show", admin, "show", "net")
    trial.command("diff", admin, "diff", "net", "retrained")
    trial.command("query", admin, "query", "SELECT count(*), count(miss) FROM executables")
    trial.command("devices REF", admin, "devices", "net")


def time_running(trial: Trial, folder: Path, device: Machine) -> None:
    inputs = input_flags(folder)
    results = [folder / f"result{i}.npy" for i in range(len(inputs))]
    files = [*inputs, *(f"--output=@{path}" for path in results)]
    expected = [f"--expected_output=@{path}" for path in results]
    bundle = trial.site.folder / "net.zip"
    trial.first_command("pull, first", "pull", "net")
    device.run("pull", "net")
    trial.command("pull, again", device, "pull", "net")
    trial.command("pull -o", device, "pull", "net", "-o", bundle)
    trial.command("run REF", device, "run", "net", *files)
    trial.command("run REF, printing", device, "run", "net", *inputs)
    trial.command("run REF, checking", device, "run", "net", *inputs, *expected)
    trial.command("bench", device, "bench", "net", *inputs, "--calls=3", "--profile")
    trial.command("run BUNDLE", device, "run", bundle, *files)
    trial.command("check BUNDLE", device, "check", bundle)
    other = trial.site.machine()
    other.run("trust", trial.farm.ask("/v1/farm")["key"])
    trial.once("pull BUNDLE", other.run, "pull", bundle)
    trial.once("run FILE, first", other.run, "run", *model_words(folder), *files)
    trial.command("run FILE, cached", other, "run", *model_words(folder), *files)
    trial.start_runner()
    trial.command("test", trial.farm.admin, "test", "net", *inputs, *expected, "--calls=1")


def time_libraries(trial: Trial, device: Machine, *source: Word) -> None:
    """`source` is the folder of the model, for the calls that submit it."""
    found = device.library_seconds("net", *source)
    trial.costs |= {name: Cost(seconds, seconds) for name, seconds in found.items()}


def time_upkeep(trial: Trial) -> None:
    farm = trial.farm
    trial.command("verify", farm.admin, "verify")
    trial.once("backup", farm.host.run, "backup", trial.site.new_folder())
    trial.command("gc --dry-run", farm.admin, "gc", "--dry-run", "--keep=1", "--keep-days=0")
    trial.once("gc", farm.admin.run, "gc", "--max-size=0")


def grow_model(trial: Trial, network: Network) -> None:
    folder = network.write(trial.site.new_folder())
    device = trial.farm.machine()
    time_building(trial, folder, network.write(trial.site.new_folder(), seed=1))
    time_running(trial, folder, device)
    time_libraries(trial, device, folder)
    trial.once("pull, retrained", device.run, "pull", "retrained")
    trial.once("gc --local", device.run, "gc", "--local", "--max-size=0")
    time_upkeep(trial)


def time_history(trial: Trial) -> None:
    admin = trial.farm.admin
    trial.command("history", admin, "history")
    trial.command("history --label", admin, "history", "net", "--label=first=yes")
    trial.command("history --since", admin, "history", "--since=9999-01-01")
    trial.command("history --json", admin, "history", "--json")
    trial.command("show", admin, "show", "net@1")
    trial.command("diff", admin, "diff", "net@1", "net")
    trial.command(
        "query", admin, "query", "SELECT max(compiled) FROM builds JOIN tags USING (build)"
    )
    trial.command("audit", admin, "audit")
    for _ in range(trial.rounds):
        trial.once("the dashboard's data", trial.farm.ask, "/v1/overview")


def time_names(trial: Trial, folder: Path) -> None:
    admin = trial.farm.admin
    trial.command(
        "submit, unchanged", admin, "submit", *model_words(folder), "--name=net", trial.target
    )
    trial.command("rebuild", admin, "rebuild", "net")
    for turn in range(trial.rounds):
        trial.once("tag", admin.run, "tag", "net", "prod")
        trial.once("rollback", admin.run, "rollback", "net:prod")
        trial.once("token create", admin.run, "token", "create", "--scope=read", f"--name=t{turn}")
        trial.once("token revoke", admin.run, "token", "revoke", f"t{turn}")
    trial.command("token list", admin, "token", "list")
    trial.command("status", admin, "status")
    trial.command("key", admin, "key")
    trial.command("worker", admin, "worker", "--jobs=1", "--exit-when-idle=0")
    trial.command("runner", admin, "runner", "--exit-when-idle=0", "--name=real")
    trial.once("backup", trial.farm.host.run, "backup", copy := trial.site.new_folder())
    idle: list[Farm] = []
    trial.once("serve", lambda: idle.append(Farm(trial.site, Machine(trial.site, copy, {}))))
    # It has no workers, so a build stays in flight.
    for _ in range(trial.rounds):
        build = idle[0].admin.json("rebuild", "net@1", "--detach", "--target=vulkan")["build"]
        trial.once("cancel", idle[0].admin.run, "cancel", f"net@{build}")


def time_device(trial: Trial, folder: Path, device: Machine) -> None:
    inputs = input_flags(folder)
    trial.once("pull, first", device.run, "pull", "net:prod")
    trial.command("pull, again", device, "pull", "net")
    trial.command("run REF", device, "run", "net:prod", *inputs)
    trial.command("run NAME@BUILD", device, "run", "net@1", *inputs)
    trial.command("trust", device, "trust", trial.farm.ask("/v1/farm")["key"])
    trial.command("devices", device, "devices")
    trial.command("ops", device, "ops")
    trial.command("manual", device, "manual")
    trial.command("completion", device, "completion", "bash")
    time_libraries(trial, device)
    trial.command("gc --local --dry-run", device, "gc", "--local", "--dry-run")
    trial.once("gc --local", device.run, "gc", "--local", "--max-size=0")


def grow_farm(trial: Trial, fill: Callable[[Trial, Machine, int], None], count: int) -> None:
    folder = Network().write(trial.site.new_folder())
    device, admin = trial.farm.machine(), trial.farm.admin
    trial.submit(folder, "net", "--tag=prod", "--label=first=yes")
    for index in range(count):
        fill(trial, device, index)
    trial.start_runner()
    trial.command("test", admin, "test", "net", *input_flags(folder), "--calls=1")
    for turn in range(trial.rounds):
        add_runner(trial, device, count + turn, leaving=True)
        trial.once("forget", admin.run, "forget", f"runner{count + turn}")
    time_history(trial)
    time_device(trial, folder, device)
    time_names(trial, folder)
    time_upkeep(trial)


def add_build(trial: Trial, _: Machine, index: int) -> None:
    """With a pull, and with the tag `staging` moved to it."""
    order = {"tags": ["staging"], "labels": {"first": "no", "commit": f"{index:040x}"}}
    build = trial.farm.ask("/v1/models/net@1/rebuild", order)["build"]
    pull = {"device": f"device{index}", "target": "x86-64-v2", "downloaded_bytes": 0}
    trial.farm.ask(f"/v1/builds/{build}/pulls", pull)


def add_tagged_build(trial: Trial, _: Machine, index: int) -> None:
    """With a token too."""
    trial.farm.ask("/v1/models/net@1/rebuild", {"tags": [f"v{index}"], "labels": {"first": "no"}})
    trial.farm.ask("/v1/tokens", {"scope": "read"})


def add_pulled_model(trial: Trial, device: Machine, index: int) -> None:
    trial.submit(Network().write(trial.site.new_folder(), seed=1 + index), f"model{index}")
    device.run("pull", f"model{index}")


def add_runner(trial: Trial, _: Machine, index: int, leaving: bool = False) -> None:
    """It has only Vulkan, so that no test of the model waits for it."""
    session = {"session": f"{index:064x}"}
    texts = {"name": f"runner{index}", "device": "vulkan", "hardware": f"kind {index % 10}"}
    rest = {"version": "", "offers": "vulkan", "forced": "", "threads": 0, "labels": []}
    trial.farm.ask("/v1/runs", session | {"runner": texts | rest})
    if leaving:
        trial.farm.ask("/v1/runs", session | {"leaving": True})


class Part(NamedTuple):
    unit: str
    size: int
    measure: Callable[[Trial, int], None]
    of_model: bool


def model_part(unit: str, size: int, network: Callable[[int], Network]) -> Part:
    return Part(unit, size, lambda trial, count: grow_model(trial, network(count)), True)


def farm_part(unit: str, size: int, fill: Callable[[Trial, Machine, int], None]) -> Part:
    return Part(unit, size, lambda trial, count: grow_farm(trial, fill, count), False)


PARTS = {
    "weights": model_part("MB of weights", 16, lambda mb: Network(width=round(250 * mb**0.5))),
    "layers": model_part("layers", 100, lambda count: Network(layers=count)),
    "executables": model_part("kernels", 20, lambda count: Network(count, 8, spread=64)),
    "input_size": model_part("input rows", 1000, lambda count: Network(batch=count)),
    "input_count": model_part("inputs", 100, lambda count: Network(inputs=count)),
    "builds": farm_part("builds", 300, add_build),
    "tags": farm_part("tags and tokens", 300, add_tagged_build),
    "cache": farm_part("pulled models", 30, add_pulled_model),
    "runners": farm_part("runners", 100, add_runner),
}


def costs_of(part: Part, size: int, options: argparse.Namespace) -> dict[str, Cost]:
    with temporary_site(options.croft) as site:
        trial = Trial(Farm(site), site.machine().best_target(), options.rounds)
        trial.farm.add_workers(len(os.sched_getaffinity(0)))
        part.measure(trial, size)
        return trial.costs


Growth = dict[str, tuple[Cost, Cost]]


def measure(name: str, options: argparse.Namespace) -> Growth:
    part = PARTS[name]
    small, large = (costs_of(part, size, options) for size in (part.size, GROWTH * part.size))
    growth = {step: (small[step], large[step]) for step in small}
    for step, (before, after) in growth.items():
        cpu = f"{milliseconds(before.cpu_seconds)} to {milliseconds(after.cpu_seconds)}"
        print(f"{name}, {step}: {cell(before, after)}; CPU {cpu}", file=sys.stderr)
    return growth


def milliseconds(seconds: float) -> str:
    return number(1e3 * seconds) if seconds >= 1e-6 else f"{1e3 * seconds:.5f}"


def cell(before: Cost, after: Cost) -> str:
    return f"{milliseconds(before.seconds)}, {after.seconds / before.seconds:.1f}x"


def table(parts: dict[str, Growth]) -> str:
    steps = dict.fromkeys(itertools.chain(*parts.values()))
    lines = [["ms, and growth", *(f"{PARTS[name].size} {PARTS[name].unit}" for name in parts)]]
    lines += [[step, *(cell(*part[step]) for part in parts.values())] for step in steps]
    growth, step, name = max(
        (after.seconds / before.seconds, step, name)
        for name, part in parts.items()
        for step, (before, after) in part.items()
    )
    return f"{aligned(lines)}\n\n- Most growth: {growth:.1f}x, of `{step}` with {PARTS[name].unit}."


def markdown(parts: list[str], options: argparse.Namespace) -> str:
    groups = itertools.groupby(parts, lambda name: PARTS[name].of_model)
    measured = functools.partial(measure, options=options)
    return "\n\n".join(table({name: measured(name) for name in names}) for _, names in groups)
