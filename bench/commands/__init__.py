"""The suite `commands`: each command and library call, at an ordinary size and at ten times it.

A part grows one thing, in the model or on the farm, and times all that could depend on it.
"""

import argparse
import functools
import itertools
import os
import sys
from collections.abc import Callable
from typing import NamedTuple

from bench.commands import farms
from bench.commands.decoders import Job, grow_decoder
from bench.commands.models import grow_model
from bench.commands.trial import Cost, Trial
from bench.processes import Farm, temporary_site
from bench.report import aligned, number
from bench.synthetic import Network

GROWTH = 10


class Part(NamedTuple):
    unit: str
    size: int
    measure: Callable[[Trial, int], None]
    table: str


def model_part(unit: str, size: int, network: Callable[[int], Network]) -> Part:
    return Part(unit, size, lambda trial, count: grow_model(trial, network(count)), "models")


def decoder_part(unit: str, size: int, field: str) -> Part:
    return Part(unit, size, lambda trial, n: grow_decoder(trial, Job(**{field: n})), "decoders")


def farm_part(unit: str, size: int, fill: farms.Fill) -> Part:
    return Part(unit, size, lambda trial, count: farms.grow_farm(trial, fill, count), "farms")


PARTS = {
    "weights": model_part("MB of weights", 16, lambda mb: Network(width=round(250 * mb**0.5))),
    "layers": model_part("layers", 100, lambda count: Network(layers=count)),
    "executables": model_part("kernels", 20, lambda count: Network(count, 8, spread=64)),
    "input_size": model_part("input rows", 1000, lambda count: Network(batch=count)),
    "input_count": model_part("inputs", 100, lambda count: Network(inputs=count)),
    "decoder_width": decoder_part("hidden features", 2048, "hidden"),
    "decoder_layers": decoder_part("layers", 4, "layers"),
    "vocabulary": decoder_part("words", 12800, "vocabulary"),
    "prompt": decoder_part("prompt tokens", 300, "prompt_tokens"),
    "reply": decoder_part("new tokens", 300, "new_tokens"),
    "prompts": decoder_part("prompts", 8, "prompts"),
    "builds": farm_part("builds", 300, farms.add_build),
    "tags": farm_part("tags and tokens", 300, farms.add_tagged_build),
    "cache": farm_part("pulled models", 30, farms.add_pulled_model),
    "runners": farm_part("runners", 100, farms.add_runner),
    "devices": farm_part("devices", 300, farms.add_device),
    "keys": farm_part("keys", 3, farms.add_key),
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
    groups = itertools.groupby(parts, lambda name: PARTS[name].table)
    measured = functools.partial(measure, options=options)
    return "\n\n".join(table({name: measured(name) for name in names}) for _, names in groups)
