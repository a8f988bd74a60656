"""Measures croft beside its peers and the limits of this machine; see docs/performance.md."""

import argparse
import dataclasses
import json
import os
import platform
import re
import signal
import sys
from pathlib import Path

from bench import (
    chart,
    commands,
    delivery,
    gpu_narrow,
    int8,
    language,
    report,
    sizes,
    trees,
    tuning,
)
from bench.engines import Settings
from bench.hunt.command import hunt
from bench.limits import (
    ROOT,
    SCRATCH,
    Machine,
    measure_machine,
    one_cpu_per_core,
    processor_name,
    work_of,
)
from bench.measure import CROFT, CROFT_ALONE, CROFT_STATIC, PEERS, measure
from bench.published import suite as published
from bench.suites import SUITES, Case, Suite, exported

RESULTS = ROOT / "bench/results.md"

PEER_FLAGS = {name.lower().replace(" ", ""): name for name in PEERS}
# These time what is done around a model's calls. Each has parts in place of cases.
TASK_SUITES = {
    "delivery": ([*delivery.PARTS], delivery.markdown, ["XLA", "IREE", "ONNX Runtime"]),
    "commands": ([*commands.PARTS], commands.markdown, []),
    "sizes": (sizes.PARTS, sizes.markdown, []),
    "int8": (int8.PARTS, int8.markdown, int8.PEERS),
    "trees": (trees.PARTS, trees.markdown, trees.PEERS),
    "published": (published.PARTS, published.markdown, published.PEERS),
    "language": (language.PARTS, language.markdown, []),
    "gpu": (gpu_narrow.PARTS, gpu_narrow.markdown, []),
    "tuning": (tuning.PARTS, tuning.markdown, []),
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def absolute(text: str) -> Path:
    return Path(text).absolute()


def seeds(text: str) -> list[int]:
    """From "7" or "0-99,250", for example."""
    spans = [[*map(int, span.split("-", 1))] for span in text.split(",")]
    return [seed for span in spans for seed in range(span[0], span[-1] + 1)]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="example: scripts/bench --suite=sweep --match=sort --rounds=1",
        allow_abbrev=False,
    )
    add = parser.add_argument
    suites = [*SUITES, *TASK_SUITES, "all", "hunt"]
    add("--suite", action="append", choices=suites, help="default: models")
    add("--seeds", type=seeds, default="0-99", metavar="FIRST-LAST", help="of the hunt (0-99)")
    add("--match", type=re.compile, metavar="REGEX", help="only the cases whose name it finds")
    add("--peer", action="append", choices=[*PEER_FLAGS, "none"], help="repeats")
    add("--threads", type=positive, metavar="N", help="default: one for each core")
    add("--rounds", type=positive, default=3, metavar="N", help="turns of each engine (3)")
    add("--time-limit", type=positive, default=300, metavar="SECONDS", help="of a step (300)")
    add("--export-only", action="store_true", help="export the cases, and measure nothing")
    add("--no-write", action="store_true", help="leave bench/results.md as it is")
    add("--models", type=absolute, default=SCRATCH / "models", metavar="FOLDER", help="of exports")
    add("--croft", type=absolute, default=ROOT / "build/croft", metavar="FILE")
    add("--python", metavar="FILE", help="one that has the packages of bench/requirements.txt")
    return parser


def measure_case(
    case: Case, suite: Suite, machine: Machine, options: argparse.Namespace
) -> report.Row:
    folder = exported(case, options.models)
    static = exported(case.static_twin, options.models) if case.static_twin else folder
    folders = {CROFT: folder} | ({CROFT_STATIC: static} if case.static_twin else {})
    folders |= {CROFT_ALONE: folder} if suite.headline and machine.threads > 1 else {}
    usual = suite.peers + case.more_peers
    chosen = [PEER_FLAGS.get(flag) for flag in options.peer] if options.peer else usual
    folders |= {
        n: static for n, peer in PEERS.items() if n in chosen and peer.format == case.format
    }
    settings = Settings(
        threads=machine.threads,
        avx2=suite.avx2,
        vulkan=suite.vulkan,
        turn_seconds=suite.turn_seconds,
        time_limit_seconds=options.time_limit,
        croft=str(options.croft),
        cache=str(SCRATCH / "iree"),
    )
    limit_ms = machine.limit_ms(work_of(case, folder))
    engines = measure(folders, settings, options.rounds, SCRATCH / "logs")
    cells = [f"{name} {report.cell(found, report.RUN)}" for name, found in engines.items()]
    print(f"{case.name}, ms: {'; '.join(cells)}; limit {report.number(limit_ms)}", file=sys.stderr)
    for name, found in engines.items():
        if found.fault:
            print(f"  {name}: {found.reason[:300]}", file=sys.stderr)
    return report.Row(case.name, case.format, limit_ms, engines)


def writes_results(options: argparse.Namespace) -> bool:
    """Part of a suite must not take the place of the whole."""
    return not (options.no_write or options.match or options.peer or options.threads)


def run_task_suite(name: str, parts: list[str], options: argparse.Namespace) -> None:
    _, markdown, peers = TASK_SUITES[name]
    threads = len(os.sched_getaffinity(0))
    text = f"{processor_name()}. Threads: {threads}. Rounds: {options.rounds}."
    text += f"\n{report.versions(peers)}" if peers else ""
    text += f"\n\n{markdown(parts, options)}"
    print(f"## {name}\n\n{text}\n", flush=True)
    if writes_results(options):
        report.rewrite_section(RESULTS, name, text)


def run_suite(name: str, cases: list[Case], options: argparse.Namespace) -> list[report.Row]:
    suite = SUITES[name]
    machine = measure_machine(suite.avx2)
    rows = [measure_case(case, suite, machine, options) for case in cases]
    text = report.markdown(rows, machine, options.rounds, suite.headline)
    print(f"## {name}\n\n{text}\n", flush=True)
    record = {"machine": dataclasses.asdict(machine), "rows": [*map(dataclasses.asdict, rows)]}
    (SCRATCH / f"{name}.json").write_text(json.dumps(record, indent=1))
    if writes_results(options):
        if suite.headline:
            chart.draw(rows, ROOT / "docs/performance.svg")
        report.rewrite_section(RESULTS, name, text)
    return rows


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    names = options.suite or ["models"]

    def wanted(suite: str, case: str) -> bool:
        is_in_all = suite not in ("gpu", "tuning")  # these need a real GPU, and over an hour
        return (suite in names or ("all" in names and is_in_all)) and (
            not options.match or options.match.search(case)
        )

    chosen = {
        name: cases
        for name, suite in SUITES.items()
        if (cases := [case for case in suite.cases if wanted(name, case.name)])
        and (not suite.avx2 or platform.machine() == "x86_64")
    }
    tasks = {
        name: parts
        for name, (known, _, _) in TASK_SUITES.items()
        if (parts := [part for part in known if wanted(name, part)])
    }
    cpus = one_cpu_per_core()
    if not chosen and not tasks and "hunt" not in names:
        parser.error(f"--match finds no case in {', '.join(names)}")
    if options.threads and options.threads > len(cpus):
        parser.error(f"--threads is more than the {len(cpus)} cores here")
    if ("hunt" in names or not options.export_only) and not options.croft.is_file():
        parser.error(f"there is no {options.croft}: build it first, or name it with --croft")
    # Every process started from here inherits these CPUs, and sizes its threads by them.
    os.sched_setaffinity(0, cpus[: options.threads])
    # An exit, unlike the default action, ends the engines' stopped processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for cases in chosen.values():
        for case in cases:
            exported(case, options.models)
    right = "hunt" not in names or hunt(options, len(cpus[: options.threads]))
    if options.export_only:
        return 0
    for folder in ("iree", "logs"):
        (SCRATCH / folder).mkdir(parents=True, exist_ok=True)
    rows = [row for name, cases in chosen.items() for row in run_suite(name, cases, options)]
    for name, parts in tasks.items():
        run_task_suite(name, parts, options)
    return int(not right or any(row.engines[CROFT].fault for row in rows))


sys.exit(main())
