"""Times the engines on one case, turn by turn. All but the one whose turn it is are stopped."""

import contextlib
import dataclasses
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from bench.engines import Settings

CROFT = "croft"
CROFT_STATIC = "croft, static"  # on the static twin of a symbolic module
CROFT_ALONE = "croft, 1 thread"
CROFT_INT8 = "croft, int8"
CROFT_LIBRARY = "libcroft"
CROFT_PYTHON = "croft, Python"
CROFT_HOST = "croft host"
INTERFACES = {
    CROFT_LIBRARY: "croft_library",
    CROFT_PYTHON: "croft_python",
    CROFT_HOST: "croft_host",
}


class Peer(NamedTuple):
    module: str
    format: str
    package: str


PEERS = {
    "XLA": Peer("xla", "JAX", "jaxlib"),
    "IREE": Peer("iree", "JAX", "iree-base-compiler"),
    "ONNX Runtime": Peer("onnx_runtime", "ONNX", "onnxruntime"),
    "OpenVINO": Peer("open_vino", "ONNX", "openvino"),
}


@dataclasses.dataclass
class Measurement:
    turns_ms: list[float] = dataclasses.field(default_factory=list)
    compile_seconds: float | None = None
    peak_bytes: int | None = None
    error: float = 0.0  # of a quantised or published model, relative to the norm of its result
    flags: str = ""  # those chosen for this case, if the engine has a choice
    fault: str = ""  # "failed", "wrong" or "too slow"
    reason: str = ""

    def figure(self, name: str) -> float | None:
        """The figure of this name, unless the engine was at fault or did not give it."""
        return None if self.fault else getattr(self, name)

    @property
    def run_ms(self) -> float:
        return min(self.turns_ms)


class Contestant:
    """An engine's process, in a group of its own so that a signal reaches what it starts."""

    def __init__(self, name: str, folder: Path, settings: Settings, logs: Path) -> None:
        self.limit_seconds = settings.time_limit_seconds
        self.measurement = Measurement()
        self.scratch = tempfile.TemporaryDirectory()
        module = PEERS[name].module if name in PEERS else INTERFACES.get(name, "croft")
        if name == CROFT_ALONE:
            settings = dataclasses.replace(settings, threads=1)
        if name == CROFT_INT8:
            settings = dataclasses.replace(settings, quantize="int8")
        arguments = [module, str(folder), json.dumps(dataclasses.asdict(settings))]
        with open(logs / f"{folder.name}.{module}.log", "w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "bench.engines", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                process_group=0,
                # The check needs no BLAS, whose idle threads would spin beside the engine's.
                env=os.environ | {"TMPDIR": self.scratch.name, "OPENBLAS_NUM_THREADS": "1"},
            )

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def await_answer(self) -> None:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], self.limit_seconds)[0]:
            answer = {"fault": "too slow", "reason": f"no answer in {self.limit_seconds:.0f} s"}
        elif line := self.process.stdout.readline():
            answer = json.loads(line)
        else:
            answer = {"fault": "failed", "reason": "its process died"}
        if "median_ms" in answer:
            self.measurement.turns_ms.append(float(answer.pop("median_ms")))
        vars(self.measurement).update(answer)
        self.signal(signal.SIGKILL if self.measurement.fault else signal.SIGSTOP)

    def take_turn(self) -> None:
        assert self.process.stdin
        if not self.measurement.fault:
            self.signal(signal.SIGCONT)
            # If it has died, the missing answer says so.
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.write(b"\n")
            self.await_answer()

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.communicate()
        self.scratch.cleanup()


def measure(
    folders: dict[str, Path], settings: Settings, rounds: int, logs: Path
) -> dict[str, Measurement]:
    """`folders` says, for the name of each engine, what it is to run."""
    contestants = {}
    with contextlib.ExitStack() as stack:
        for name, folder in folders.items():
            contestants[name] = Contestant(name, folder, settings, logs)
            stack.callback(contestants[name].close)
            contestants[name].await_answer()
        for _ in range(rounds):
            for contestant in contestants.values():
                contestant.take_turn()
    return {name: contestant.measurement for name, contestant in contestants.items()}
