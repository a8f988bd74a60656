"""A suite's measurements as Markdown, and their place in bench/results.md."""

import dataclasses
import importlib.metadata
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bench.limits import Machine
from bench.measure import CROFT, CROFT_ALONE, CROFT_STATIC, PEERS, Measurement


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    format: str
    limit_ms: float
    engines: dict[str, Measurement]

    def figure(self, engine: str, name: str) -> float | None:
        return self.engines[engine].figure(name) if engine in self.engines else None

    def advantage(self, name: str, peers: Sequence[str] = tuple(PEERS)) -> float | None:
        """The best peer's figure over croft's."""
        ours = self.figure(CROFT, name)
        theirs = [figure for peer in peers if (figure := self.figure(peer, name))]
        return min(theirs) / ours if ours and theirs else None

    def share_of_limit(self) -> float | None:
        ours = self.figure(CROFT, "run_ms")
        return self.limit_ms / ours if ours else None


class Quantity(NamedTuple):
    name: str  # of a Measurement's figure
    title: str
    unit: float


RUN = Quantity("run_ms", "Time of a call, ms", 1)
MEMORY = Quantity("peak_bytes", "Peak memory, MB", 1e6)
ERROR = Quantity("error", "Error, % of the result's norm", 0.01)


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def cell(measurement: Measurement | None, quantity: Quantity) -> str:
    if measurement is None:
        return ""
    figure = measurement.figure(quantity.name)
    return measurement.fault if figure is None else number(figure / quantity.unit)


def aligned(lines: list[list[str]]) -> str:
    widths = [max(4, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = [
        [line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]
        for line in (lines[0], rule, *lines[1:])
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def engines_of(rows: Sequence[Row]) -> list[str]:
    known = (CROFT, CROFT_ALONE, CROFT_STATIC, *PEERS)
    return [engine for engine in known if any(engine in row.engines for row in rows)]


def table(rows: Sequence[Row], quantity: Quantity) -> str:
    engines = [engine for engine in engines_of(rows) if quantity == RUN or engine != CROFT_ALONE]
    lines = [[quantity.title, *engines, "best peer / croft"]]
    if quantity == RUN:
        lines[0] += ["limit", "limit / croft"]
    for row in rows:
        line = [row.name, *(cell(row.engines.get(engine), quantity) for engine in engines)]
        advantage = row.advantage(quantity.name)
        line.append(f"{advantage:.2f}x" if advantage else "")
        if quantity == RUN:
            share = row.share_of_limit()
            line += [number(row.limit_ms), f"{share:.0%}" if share else ""]
        lines.append(line)
    return aligned(lines)


def mean_advantage(rows: Sequence[Row], name: str, peers: Sequence[str]) -> Iterator[str]:
    """The geometric mean against the best of `peers`, if any case has one."""
    entered = [row for row in rows if any(peer in row.engines for peer in peers)]
    ratios = [ratio for row in entered if (ratio := row.advantage(name, peers))]
    if ratios:
        against = peers[0] if len(peers) == 1 else f"The better of {' and '.join(peers)}"
        yield (
            f"- {against} / croft: geometric mean {statistics.geometric_mean(ratios):.2f}x, "
            f"worst {min(ratios):.2f}x, over {len(ratios)} of {len(entered)} cases."
        )


def run_summary(rows: Sequence[Row]) -> Iterator[str]:
    for kind in ("JAX", "ONNX"):
        peers = [e for e in engines_of(rows) if e in PEERS and PEERS[e].format == kind]
        yield from mean_advantage(rows, RUN.name, peers)
    for twin in (CROFT_ALONE, CROFT_STATIC):
        yield from mean_advantage(rows, RUN.name, [twin])
    shares = [share for row in rows if (share := row.share_of_limit())]
    if shares:
        yield f"- Limit / croft: mean {statistics.mean(shares):.0%}, over {len(shares)} cases."


def versions(peers: Iterable[str]) -> str:
    named = [f"{peer} {importlib.metadata.version(PEERS[peer].package)}" for peer in peers]
    return f"Peers: {', '.join(named) or 'none'}."


def conditions(rows: Sequence[Row], machine: Machine, rounds: int) -> str:
    return (
        f"{machine.processor}. Threads: {machine.threads}. Rounds: {rounds}. "
        f"FMA peak: {machine.flops_per_second / 1e9:.0f} GFLOP/s. "
        f"Reading memory: {machine.reads[-1][1] / 1e9:.1f} GB/s.\n"
        f"{versions(engine for engine in engines_of(rows) if engine in PEERS)}"
    )


def markdown(rows: Sequence[Row], machine: Machine, rounds: int, headline: bool) -> str:
    parts = [conditions(rows, machine, rounds), table(rows, RUN), "\n".join(run_summary(rows))]
    if headline:
        parts.append(table(rows, MEMORY))
    if inexact := [row for row in rows if row.figure(CROFT, ERROR.name)]:
        parts.append(table(inexact, ERROR))
    return "\n\n".join(part for part in parts if part)


def rewrite_section(results: Path, suite: str, text: str) -> None:
    begin, end = f"<!-- begin {suite} -->", f"<!-- end {suite} -->"
    section = re.compile(f"{begin}.*?{end}", re.DOTALL)
    page, count = section.subn(lambda _: f"{begin}\n{text}\n{end}", results.read_text())
    if count != 1:
        raise SystemExit(f"{results} must have one section from {begin} to {end}")
    results.write_text(page)
