"""The suite `sizes`: one build with dynamic sizes, beside a build with `--dim` for each size."""

import argparse
import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.nets import transformers_onnx
from bench.nets.transformers_onnx import Widths
from bench.processes import Machine, temporary_site
from bench.report import aligned, number

TURN_MS = 150
LONG_MS = 2000  # a longer call is timed only once
# A software GPU is some twenty times slower than the CPU that it runs on.
WIDTHS = {"cpu": Widths(512, 1536, 4, 8192), "vulkan": Widths(128, 512, 1, 512)}


@dataclasses.dataclass(frozen=True)
class Call:
    batch: int
    length: int
    past: int | None = None  # None for an encoder

    @property
    def dims(self) -> dict[str, int]:
        dims = {"batch": self.batch, "length": self.length}
        if self.past is not None:
            dims |= {"past": self.past, "total": self.past + self.length}
        return dims

    def __str__(self) -> str:
        return f"{self.batch}x{self.length}" + (f" after {self.past}" if self.past else "")


ENCODER_CALLS = [Call(1, length) for length in (1, 4, 16, 128, 2048)]
DECODER_CALLS = [
    Call(1, 1, 128),
    Call(1, 4, 128),
    Call(1, 16, 128),
    Call(1, 128, 0),
    Call(1, 2048, 0),
]
MODELS: dict[str, tuple[Callable[[Path, Widths], None], list[Call]]] = {
    "bert": (transformers_onnx.write_bert, ENCODER_CALLS),
    "llama": (transformers_onnx.write_llama, DECODER_CALLS),
    "genai_llama": (transformers_onnx.write_genai_llama, DECODER_CALLS),
}
PARTS = [f"{model}_{device}" for device in WIDTHS for model in MODELS]


def exported(part: str, models: Path) -> Path:
    model, device = part.rsplit("_", 1)
    path = models / "sizes" / f"{part}.onnx"
    if not path.exists():
        print(f"exporting {part}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        MODELS[model][0](draft, WIDTHS[device])
        draft.rename(path)
    return path


def compare(machine: Machine, flags: list[str], rounds: int) -> dict[str, float]:
    """The least milliseconds of each build, which take turns. Their first results must agree."""
    first = machine.home / "first.npy"
    checks = {"static": f"--output=@{first}", "dynamic": f"--expected_output=@{first}"}
    least = {
        name: machine.json("bench", name, *flags, check, "--calls=1")["min_ms"]
        for name, check in checks.items()
    }
    calls = f"--calls={max(int(TURN_MS / least['static']), 1)}"
    for _ in range(rounds if least["static"] < LONG_MS else 0):
        for name, before in least.items():
            least[name] = min(before, machine.json("bench", name, *flags, calls)["min_ms"])
    return least


def measure(part: str, options: argparse.Namespace) -> list[list[str]]:
    model, device = part.rsplit("_", 1)
    path = exported(part, options.models)
    lines = []
    with temporary_site(options.croft) as site:
        # With two of lavapipe's threads, short calls differ by 1.7x from one process to the next.
        machine = site.machine(LP_NUM_THREADS="1")
        found = next(each for each in machine.json("devices") if each["device"].startswith(device))
        submit = ["submit", str(path), f"--target={found['targets'][-1]}"]
        machine.run(*submit, "--name=dynamic")
        for call in MODELS[model][1]:
            machine.run(*submit, "--name=static", *(f"--dim={k}={n}" for k, n in call.dims.items()))
            inputs = machine.home / "inputs.npz"
            np.savez(inputs, **transformers_onnx.example(path, WIDTHS[device], call.dims))  # type: ignore[arg-type]
            least = compare(machine, [f"--device={device}", f"--input=@{inputs}"], options.rounds)
            ratio = f"{least['static'] / least['dynamic']:.2f}x"
            lines.append(
                [f"{part}, {call}", number(least["dynamic"]), number(least["static"]), ratio]
            )
            print(" ".join(lines[-1]), file=sys.stderr)
    return lines


def markdown(parts: list[str], options: argparse.Namespace) -> str:
    heading = ["model, batch x length", "dynamic, ms", "`--dim`, ms", "`--dim` / dynamic"]
    return aligned([heading, *(line for part in parts for line in measure(part, options))])
