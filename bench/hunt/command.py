"""`scripts/bench --suite=hunt`. It goes on from where an earlier run with the same croft ended."""

import argparse
import functools
import shutil
import sys
from pathlib import Path

import onnxruntime

from bench.engines import Settings
from bench.hunt import seeded, trial, verdict
from bench.hunt.known import KNOWN


def hunt(options: argparse.Namespace, threads: int) -> bool:
    """Returns whether croft got every result right."""
    onnxruntime.set_default_logger_severity(4)
    sys.path.insert(0, str(options.croft.parent / "python"))
    settings = Settings(threads, options.time_limit, str(options.croft), cache="")
    root: Path = options.models / "hunt"
    root.mkdir(parents=True, exist_ok=True)
    writers = KNOWN | {f"seed{s}": functools.partial(seeded.network, s) for s in options.seeds}
    verdicts = []
    for name, write in writers.items():
        if options.match and not options.match.search(name):
            continue
        found = trial.stored(root, name, settings) or trial.prepare(name, write(), root, settings)
        if options.export_only:
            continue
        if found.ready:
            trial.measure(found, root, settings, options.rounds)
        verdicts.append(verdict.judge(found))
        if not verdicts[-1].is_cliff:
            shutil.rmtree(root / name, ignore_errors=True)
    for judged in sorted(verdicts, key=lambda judged: judged.behind):
        print(verdict.line(judged))
    if verdicts:
        print(verdict.summary(verdicts))
    return not any(judged.trial.faults for judged in verdicts)
