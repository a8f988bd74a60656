"""Cases: folders that hold a model, its inputs and its expected results."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parents[1]


def numbered(folder: Path, prefix: str) -> list[Path]:
    return [folder / f"{prefix}{i}.npy" for i in range(len(list(folder.glob(f"{prefix}*.npy"))))]


def model_of(case: Path) -> Path:
    return case / "model.mlir" if (case / "model.mlir").exists() else case / "model.onnx"


def cases_of(suite: Path) -> list[Path]:
    return sorted(case for case in suite.iterdir() if (case / "expected0.npy").exists())


def model_arguments(case: Path) -> list[str]:
    return [str(model_of(case)), *(f"--weights={path}" for path in case.glob("*.safetensors"))]


def run_arguments(case: Path) -> list[str]:
    inputs = [f"--input=@{path}" for path in numbered(case, "input")]
    return ["run", *model_arguments(case), *inputs]


def write_random_suite(suite: Path, build: Path, first_seed: int, count: int) -> None:
    program = build / "tests/test_random"
    subprocess.run([program, "--save", str(first_seed), str(count), suite], check=True)


def write_tuned_suite(suite: Path, build: Path) -> None:
    """Takes the networks that tests/cpu leaves behind, which reach each tuned schedule."""
    croft = build / "croft"
    pytest = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    subprocess.run(
        [*pytest, TESTS / "cpu", f"--basetemp={suite}"],
        env=os.environ | {"CROFT": str(croft)},
        check=True,
    )
    for case in list(suite.iterdir()):
        if case.is_symlink():
            case.unlink()
        elif not (case / "result.npy").exists():
            shutil.rmtree(case)
        else:
            shutil.rmtree(case / "home")
            expected = case / "expected0.npy"
            reference = ["--device=reference", f"--output=@{expected}"]
            subprocess.run([croft, *run_arguments(case), *reference], check=True)
            if not (stated := case / "tolerances.txt").exists():
                stated.write_text(f"{2e-5 * np.abs(np.load(expected)).max()}\n")


def write_onnx_suite(suite: Path, build: Path, topic: str, chosen: str, roundings: int) -> None:
    """Takes the models that the tests of a topic leave behind, with this processor's results."""
    pytest = [build / "onnx-venv/bin/python", "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    tests = [TESTS / f"onnx/test_{topic}.py", "-k", chosen]
    subprocess.run([*pytest, *tests, f"--basetemp={suite}"], check=True)
    for case in list(suite.iterdir()):
        if case.is_symlink():
            case.unlink()
        elif (case / "output0.npy").exists():
            result = np.load((case / "output0.npy").rename(case / "expected0.npy"))
            tolerance = roundings and roundings * np.finfo(result.dtype).eps * np.abs(result).max()
            (case / "tolerances.txt").write_text(f"{tolerance}\n")
        else:
            shutil.rmtree(case)


def elements_of(array: np.ndarray) -> np.ndarray:
    array = array.ravel()
    is_bf16 = array.dtype.kind == "V"
    return (array.view("<u2").astype("<u4") << 16).view("<f4") if is_bf16 else array


def fault_of(case: Path, results: Path) -> str | None:
    """What is wrong with the results of a case that has a tolerances.txt. Integers are exact."""
    status = int((results / "status").read_text())
    if status != 0:
        return f"status {status}: {(results / 'stderr').read_text().strip()}"
    for i, tolerance in enumerate((case / "tolerances.txt").read_text().split()):
        found, expected = np.load(results / f"output{i}.npy"), np.load(case / f"expected{i}.npy")
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return f"result {i} is {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
        found, expected = elements_of(found), elements_of(expected)
        if expected.dtype.kind == "f":
            right = np.abs(found.astype(float) - expected.astype(float)) <= float(tolerance)
        else:
            right = found == expected
        if not right.all():
            first = np.argmin(right)
            return f"element {first} of result {i} is {found[first]}, not {expected[first]}"
    return None
