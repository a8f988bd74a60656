"""One engine on one case: python -m bench.engines MODULE FOLDER SETTINGS.

It loads and checks the case and answers with a line of JSON. Then it takes a timed turn, and
answers again, for each line that it reads.
"""

import importlib
import json
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.engines import Library, Settings, peak_resident_bytes
from bench.folder import (
    QUANTIZATION_ERROR,
    SENSITIVITY,
    Tensor,
    WrongResult,
    check_results,
    largest_error,
    load_arrays,
    published_error,
)


def judge(
    results: Sequence[Tensor], folder: Path, settings: Settings, is_ours: bool
) -> dict[str, float]:
    """A peer whose sums saturate or round otherwise is timed all the same."""
    is_published = (folder / SENSITIVITY).exists()
    is_inexact = is_published or (folder / QUANTIZATION_ERROR).exists()
    if not settings.quantize and (is_ours or not is_inexact):
        check_results(folder, results)
    if not (settings.quantize or is_inexact):
        return {}
    if is_published:
        return {"error": published_error(folder, results)}
    return {"error": largest_error(results[:1], load_arrays(folder, "expected")[:1])}


def answers(module: str, folder: Path, settings: Settings) -> Iterator[dict[str, Any]]:
    python_bytes = peak_resident_bytes(os.getpid())
    engine = importlib.import_module(f"bench.engines.{module}").Runner(folder, settings)
    results = engine.results()
    if isinstance(engine, Library):
        # Taken before the check, which needs memory too.
        engine.facts["peak_bytes"] = peak_resident_bytes(os.getpid()) - python_bytes
    if results is not None:
        engine.facts |= judge(results, folder, settings, is_ours=module.startswith("croft"))
    yield engine.facts
    for _ in sys.stdin:
        yield {"median_ms": engine.median_ms()} | engine.facts


def main() -> None:
    module, folder, settings = sys.argv[1:]
    # What a library prints must not be taken for an answer.
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        for answer in answers(module, Path(folder), Settings(**json.loads(settings))):
            print(json.dumps(answer), file=channel)
    except Exception as error:
        traceback.print_exc()
        fault = {WrongResult: "wrong", TimeoutError: "too slow"}.get(type(error), "failed")
        print(json.dumps({"fault": fault, "reason": str(error)}), file=channel)


main()
