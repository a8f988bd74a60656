"""The suite `language`: `croft generate` on a pulled GGUF file, beside llama.cpp."""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np

from bench import export_gguf
from bench.limits import Work, measure_machine
from bench.processes import Machine, temporary_site
from bench.report import aligned, number
from bench.text_lengths import LONG_PROMPT, NEW_TOKENS, PROMPT, SEQUENCES, SHORT_PROMPT

PARTS = [f"{model}-{kind}" for model in export_gguf.MODELS for kind in ("Q4_0", "Q4_K_M", "Q8_0")]

Figures = dict[str, float]

# Each figure's title, its unit, and whether more is better.
FIGURES = {
    "prompt": (f"prompt of {PROMPT}, tokens/s", 1, True),
    "next": ("next token, tokens/s", 1, True),
    "late": (f"after {LONG_PROMPT:,}, tokens/s", 1, True),
    "together": (f"{SEQUENCES} sequences, tokens/s", 1, True),
    "first_token": ("start to first token, ms", 1e-3, False),
    "memory": ("peak memory, MB", 1e6, False),
}


def peer_figures(path: Path, flash_attention: bool) -> Figures:
    words = [str(path), str(len(os.sched_getaffinity(0))), str(int(flash_attention))]
    command = [sys.executable, "-m", "bench.engines.llama_cpp_rates", *words]
    return dict(json.loads(subprocess.run(command, check=True, capture_output=True).stdout))


def own_figures(machine: Machine) -> Figures:
    def prompts(length: int, sequences: int = 1) -> list[str]:
        path = machine.home / "tokens.npy"
        np.save(path, 100 + np.arange(sequences * length).reshape(sequences, length))
        return ["model", f"--tokens=@{path}", "--temperature=0"]

    def generate(length: int, sequences: int = 1) -> Figures:
        flags = f"--new-tokens={NEW_TOKENS}", "--no-stop"
        return dict(machine.json("generate", *prompts(length, sequences), *flags))

    usual = generate(PROMPT)
    timed = ["bench", *prompts(PROMPT), f"--new-tokens={NEW_TOKENS}", "--calls=1", "--map-weights"]
    return {
        "prompt": usual["prompt_tokens_per_second"],
        "next": usual["new_tokens_per_second"],
        "late": generate(LONG_PROMPT)["new_tokens_per_second"],
        "together": generate(SHORT_PROMPT, SEQUENCES)["new_tokens_per_second"],
        "first_token": machine.moments("generate", *prompts(SHORT_PROMPT), "--new-tokens=1")[0],
        "memory": machine.json(*timed)["memory_bytes"],
    }


def step_bytes(path: Path, past: int) -> int:
    """What one step must read: the weights, whose embedding is tied, and a cache of f16."""
    tensors = gguf.GGUFReader(path).tensors
    key_features = sum(int(t.shape[1]) for t in tensors if t.name.endswith("attn_k.weight"))
    return sum(int(tensor.n_bytes) for tensor in tensors) + 4 * key_features * past


def measure(part: str, options: argparse.Namespace) -> list[list[str]]:
    model, kind = part.split("-")
    path = export_gguf.exported(model, kind, options.models)
    ours, theirs = [], []
    with temporary_site(options.croft) as site:
        machine = site.machine()
        machine.run("submit", path, "--name=model", machine.best_target())
        machine.run("pull", "model")
        for _ in range(options.rounds):
            ours.append(own_figures(machine))
            limits = measure_machine(avx2=False)
            theirs += [peer_figures(path, flash) for flash in (True, False)]
    lines = []
    for name, (title, unit, is_rate) in FIGURES.items():
        own, peer = ((max if is_rate else min)(f[name] for f in side) for side in (ours, theirs))
        past = {"next": PROMPT, "late": LONG_PROMPT}.get(name)
        share = (
            f"{own * limits.limit_ms(Work(0, step_bytes(path, past))) / 10:.0f}%" if past else ""
        )
        ratio = f"{own / peer if is_rate else peer / own:.2f}x"
        lines.append([f"{part}: {title}", number(own / unit), number(peer / unit), ratio, share])
        print(" ".join(lines[-1]), file=sys.stderr)
    return lines


def markdown(parts: list[str], options: argparse.Namespace) -> str:
    header = ["Model and measure", "croft", "llama.cpp", "croft is better by", "of memory's rate"]
    table = aligned([header, *(line for part in parts for line in measure(part, options))])
    version = importlib.metadata.version("llama-cpp-python")
    return f"llama.cpp is that of llama-cpp-python {version}, built for this machine.\n\n{table}"
