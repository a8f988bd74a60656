"""Runs five packages from PyPI, unedited, on ONNX Runtime and on croft, and compares them.

FOLDER gets their models, and croft's cache. It prints a table, and fails if an answer differs.
"""

import argparse
import os
import pathlib
import pickle
import shutil
import statistics
import subprocess
import sys
from typing import Any

import numpy as np

from bench.packages.jobs import JOBS

ENGINES = ("onnxruntime", "croft")
TOLERANCE = 1e-3  # of the norm of a float result
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE_RATE, SPEECH_RATE = 22050, 16000
Times = dict[str, float]


def fetch_models(folder: pathlib.Path) -> None:
    from huggingface_hub import hf_hub_download

    (folder / "minilm").mkdir(parents=True, exist_ok=True)
    settings = ["config", "special_tokens_map", "tokenizer", "tokenizer_config"]
    for name in ["onnx/model.onnx", *(f"{each}.json" for each in settings)]:
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / "minilm")
    for ending in "", ".json":
        voice = hf_hub_download("rhasspy/piper-voices", VOICE + ending)
        shutil.copy(voice, folder / f"voice.onnx{ending}")
    export = ["-m", "optimum.commands.optimum_cli", "export", "onnx", "--model=openai/whisper-tiny"]
    task = "--task=automatic-speech-recognition-with-past"
    subprocess.run([sys.executable, *export, task, folder / "whisper"], check=True)


def run_job(name: str, engine: str, folder: pathlib.Path, seconds: float) -> tuple[Any, Times]:
    report = folder / "report.pickle"
    words = [sys.executable, "-m", "bench.packages.jobs", name, engine, str(folder), str(report)]
    subprocess.run([*words, str(seconds)], check=True)
    answer, times = pickle.loads(report.read_bytes())
    return answer, times


def record_speech(folder: pathlib.Path) -> None:
    """Piper speaks what the packages that listen are given."""
    audio, _ = run_job("Piper", "onnxruntime", folder, 0)
    places = np.arange(0, len(audio), VOICE_RATE / SPEECH_RATE)
    np.save(folder / "speech.npy", np.interp(places, np.arange(len(audio)), audio).astype("f"))


def difference(found: Any, wanted: Any) -> float:
    """Of floats, relative to their norm. All else must be equal."""
    if isinstance(wanted, np.ndarray):
        if found.shape != wanted.shape:
            return np.inf
        return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
    if isinstance(wanted, tuple) and len(found) == len(wanted):
        return max(map(difference, found, wanted))
    return 0.0 if found == wanted else np.inf


def compare(name: str, options: argparse.Namespace) -> bool:
    _, compiling = run_job(name, "croft", options.folder, 0)
    answers, rounds = {}, dict[str, list[Times]]((engine, []) for engine in ENGINES)
    for _ in range(options.rounds):
        for engine in ENGINES:
            answers[engine], times = run_job(name, engine, options.folder, options.seconds)
            rounds[engine].append(times)
    error = difference(answers["croft"], answers["onnxruntime"])
    cells = [name, f"{error:.0e}" if error else "equal", f"{compiling['start']:.1f} s"]
    for measure in "start", "first", "later":
        peer, own = (statistics.median(t[measure] for t in rounds[engine]) for engine in ENGINES)
        cells.append(f"{own * 1e3:.0f} / {peer * 1e3:.0f}: {peer / own:.2f}x")
    print(f"| {' | '.join(cells)} |", flush=True)
    return bool(error <= TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("--match", default="", help="only the packages with this in their names")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each engine")
    parser.add_argument("--seconds", type=float, default=2, help="of later jobs, in each process")
    options = parser.parse_args()
    if not (options.folder / "speech.npy").exists():
        fetch_models(options.folder)
        record_speech(options.folder)
    os.environ["CROFT_HOME"] = str(options.folder / "home")
    shutil.rmtree(options.folder / "home", ignore_errors=True)
    print("| package | difference | first start | second start | first answer | each later job |")
    print("|---|---|---|---|---|---|")
    agreed = [compare(name, options) for name in JOBS if options.match in name]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
