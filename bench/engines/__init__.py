"""What runs a case: croft or a peer. Each module here has a class `Runner`, which is an Engine."""

import dataclasses
import os
import re
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.folder import Tensor

BUILD = "model"  # the name of the build in Settings.home
LEAST_CALLS = 3
WARM_UP_SECONDS = 0.1


@dataclasses.dataclass(frozen=True)
class Settings:
    threads: int
    time_limit_seconds: float
    croft: str
    cache: str
    avx2: bool = False
    vulkan: bool = False
    turn_seconds: float = 1.0
    time_compile: bool = False
    quantize: str = ""  # croft's flag; its error is then reported, and not checked
    # Holds a build of the file as it is. The peers are then not told the inputs' shapes either.
    home: str = ""


def croft_environment(home: Path | str) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("CROFT_")}
    return inherited | {"CROFT_HOME": str(home)}


def peak_resident_bytes(process: int) -> int:
    """0 once the process has ended. Unlike getrusage, this inherits nothing from its parent."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 if found else 0


class Engine:
    """Compiles and loads the case when it is made."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder = folder
        self.settings = settings
        # Fields of a Measurement that the engine knows best.
        self.facts: dict[str, Any] = {}

    def results(self) -> Sequence[Tensor] | None:
        """Runs the case once. None if it has nothing of its own to check."""
        raise NotImplementedError

    def median_ms(self) -> float:
        """Takes one turn at being timed."""
        raise NotImplementedError


class Library(Engine):
    """An engine that is called in this process."""

    def call(self) -> Any:
        """Runs the case to its end, and copies no input or result that it need not."""
        raise NotImplementedError

    def time_calls(self, least_calls: int, seconds: float) -> list[float]:
        timings: list[float] = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(timings) < least_calls:
            self.call()
            timings.append(time.perf_counter() - start)
        return timings

    def median_ms(self) -> float:
        self.time_calls(1, WARM_UP_SECONDS)
        return 1e3 * statistics.median(self.time_calls(LEAST_CALLS, self.settings.turn_seconds))
