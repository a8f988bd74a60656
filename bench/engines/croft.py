"""croft, through its command line, with a home of its own and no farm."""

import json
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.engines import (
    BUILD,
    LEAST_CALLS,
    Engine,
    Settings,
    croft_environment,
    peak_resident_bytes,
)
from bench.folder import Tensor, array_paths, input_flags, load_arrays, model_words

POLL_SECONDS = 0.05
MOST_CALLS = 1 << 20


class Runner(Engine):
    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder, settings)
        # The temporary folder is this process's own, and is removed when it ends.
        self.scratch = Path(tempfile.gettempdir())
        self.model = [BUILD] if settings.home else model_words(folder)
        if settings.quantize:
            self.model.append(f"--quantize={settings.quantize}")
        self.bench = ["bench", *self.model, f"--threads={settings.threads}", *input_flags(folder)]
        if settings.avx2:
            self.bench.append("--target=x86-64-v3")
        if settings.vulkan:
            self.bench.append("--device=vulkan")
        self.call_ms = 0.0

    def croft(self, arguments: list[str], home: str = "home") -> tuple[Any, int]:
        """Returns what the command printed, and its peak memory."""
        environment = croft_environment(self.settings.home or self.scratch / home)
        command = [self.settings.croft, *arguments, "--json"]
        peak_bytes = 0
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
            process = subprocess.Popen(command, stdout=output, stderr=messages, env=environment)
            while process.poll() is None:
                peak_bytes = max(peak_bytes, peak_resident_bytes(process.pid))
                time.sleep(POLL_SECONDS)
            output.seek(0)
            messages.seek(0)
            if process.returncode:
                said = messages.read().strip()
                raise RuntimeError(said or f"croft {arguments[0]} ended with {process.returncode}")
            return json.load(output), peak_bytes

    def results(self) -> Sequence[Tensor]:
        count = len(array_paths(self.folder, "expected"))
        outputs = [f"--output=@{self.scratch}/output{index}.npy" for index in range(count)]
        report, _ = self.croft([*self.bench, "--calls=1", *outputs])
        self.call_ms = float(report["min_ms"])
        if self.settings.time_compile:
            submit = ["submit", *self.model, "--name=bench", f"--target={report['target']}"]
            self.facts["compile_seconds"] = self.croft(submit, "cold")[0]["compile_seconds"]
        return load_arrays(self.scratch, "output")

    def median_ms(self) -> float:
        calls = int(1e3 * self.settings.turn_seconds / max(self.call_ms, 1e-6))
        calls = min(max(calls, LEAST_CALLS), MOST_CALLS)
        report, self.facts["peak_bytes"] = self.croft([*self.bench, f"--calls={calls}"])
        self.call_ms = float(report["median_ms"])
        return self.call_ms
