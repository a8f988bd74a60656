"""A case's folder, and the check of results against those that it holds.

model.mlir and perhaps weights.safetensors, or model.onnx and model.onnx.data;
input0.npy, input1.npy ...; expected0.npy, expected1.npy ...
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
from safetensors.numpy import load_file

Tensor = npt.NDArray[Any]

WEIGHTS = "weights.safetensors"

# One rounding that falls the other way changes all later ones, so a quantized model's results
# cannot be compared one by one. They may be this many times as far from the unquantized model's
# as ONNX Runtime's are, which this file states.
QUANTIZATION_ERROR = "quantization_error.txt"
QUANTIZATION_MARGIN = 1.1

# A published file has no exact twin to compare with. This file states how far ONNX Runtime's own
# results move, relative to their norm, when each weight moves by its last bit. Where the model
# rounds activations to bytes, that is percents. An engine's error may be a few times as large, or
# the tolerance of the results' type.
SENSITIVITY = "sensitivity.txt"
SENSITIVITY_MARGIN = 3

# A vocoder's phases follow its roundings, and so do the durations of a quantized one. With this
# file, the result is a waveform, and is compared by the loudness of each band in each part of its
# length. The file states how far those may differ, relative to their norm.
SPECTRUM_TOLERANCE = "spectrum_tolerance.txt"
SPECTRUM_PARTS, SPECTRUM_BANDS = 4, 32
DURATION_TOLERANCE = 0.05

# Relative to an element, or to the typical element if that is larger. Other types must be exact.
TOLERANCES = {
    "bfloat16": 2e-2,
    "float16": 4e-3,
    "float32": 1e-3,
    "complex64": 1e-3,
    "float64": 1e-9,
}


class WrongResult(Exception):
    pass


def model_path(folder: Path) -> Path:
    return folder / "model.onnx" if (folder / "model.onnx").exists() else folder / "model.mlir"


def model_words(folder: Path) -> list[str]:
    """The model and its weights, as croft's commands take them."""
    weights = [f"--weights={folder / WEIGHTS}"] if (folder / WEIGHTS).exists() else []
    return [str(model_path(folder)), *weights]


def input_flags(folder: Path) -> list[str]:
    return [f"--input=@{path}" for path in array_paths(folder, "input")]


def array_paths(folder: Path, prefix: str) -> list[Path]:
    count = len(list(folder.glob(f"{prefix}*.npy")))
    return [folder / f"{prefix}{index}.npy" for index in range(count)]


def load_arrays(folder: Path, prefix: str) -> list[Tensor]:
    arrays = [np.load(path) for path in array_paths(folder, prefix)]
    # A .npy file has no name for bf16, only "two opaque bytes".
    return [a.view(ml_dtypes.bfloat16) if a.dtype.kind == "V" else a for a in arrays]


def save_arrays(folder: Path, prefix: str, arrays: Iterable[Any]) -> None:
    for index, array in enumerate(arrays):
        np.save(folder / f"{prefix}{index}.npy", np.asarray(array, order="C"))


def as_tensors(results: Iterable[Any]) -> list[Tensor]:
    """A session's results, with the dicts of a ZipMap as rows."""
    return [
        np.array([[*row.values()] for row in r], np.float32) if isinstance(r, list) else r
        for r in results
    ]


def load_weights(folder: Path) -> dict[str, Tensor]:
    """Sorted by name, which is the order of the arguments that JAX makes of them."""
    path = folder / WEIGHTS
    return dict(sorted(load_file(path).items())) if path.exists() else {}


def agreeing(result: Tensor, expected: Tensor) -> Any:
    tolerance = TOLERANCES.get(expected.dtype.name)
    if tolerance is None:
        return result == expected
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    result, expected = result.astype(wide), expected.astype(wide)
    sizes = np.abs(expected)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
    return (result == expected) | (
        np.abs(result - expected) <= tolerance * np.maximum(sizes, typical)
    )


def relative_error(result: Tensor, expected: Tensor) -> float:
    wide = expected.astype(np.promote_types(expected.dtype, np.float32))
    return float(np.linalg.norm(result - wide) / np.linalg.norm(wide))


def largest_error(results: Sequence[Tensor], wanted: Sequence[Tensor]) -> float:
    errors = [0.0]
    for result, expected in zip(results, wanted, strict=True):
        if result.shape != expected.shape:
            errors.append(np.inf)
        elif not np.array_equal(result, expected):
            errors.append(relative_error(result, expected))
    return float(np.max(errors))


def coarse_spectrogram(waveform: Tensor) -> Tensor:
    def bands(part: Tensor) -> list[Any]:
        spectrum = np.fft.rfft(part * np.hanning(part.size), norm="forward")
        return [np.linalg.norm(band) for band in np.array_split(spectrum, SPECTRUM_BANDS)]

    return np.array([bands(part) for part in np.array_split(waveform.ravel(), SPECTRUM_PARTS)])


def published_error(folder: Path, results: Sequence[Tensor]) -> float:
    wanted = load_arrays(folder, "expected")
    if not (folder / SPECTRUM_TOLERANCE).exists():
        return largest_error(results, wanted)
    [result], [expected] = results, wanted
    if abs(result.size - expected.size) > DURATION_TOLERANCE * expected.size:
        return np.inf
    return relative_error(coarse_spectrogram(result), coarse_spectrogram(expected))


def check_results(folder: Path, results: Sequence[Tensor]) -> None:
    wanted = load_arrays(folder, "expected")
    if len(results) != len(wanted):
        raise WrongResult(f"{len(results)} results, not {len(wanted)}")
    if (folder / SPECTRUM_TOLERANCE).exists():
        error = published_error(folder, results)
        if not error <= float((folder / SPECTRUM_TOLERANCE).read_text()):
            raise WrongResult(f"the waveform's spectrogram is off by {error:.2g} of its norm")
        return
    for index, (result, expected) in enumerate(zip(results, wanted, strict=True)):
        if (result.dtype, result.shape) != (expected.dtype, expected.shape):
            raise WrongResult(
                f"result {index} is {result.dtype}{list(result.shape)}, "
                f"not {expected.dtype}{list(expected.shape)}"
            )
        if (folder / QUANTIZATION_ERROR).exists():
            error = relative_error(result, expected)
            if not error <= QUANTIZATION_MARGIN * float((folder / QUANTIZATION_ERROR).read_text()):
                raise WrongResult(f"result {index} is off by {error:.2g} of its norm")
            continue
        if (folder / SENSITIVITY).exists():
            bound = SENSITIVITY_MARGIN * float((folder / SENSITIVITY).read_text())
            error = largest_error([result], [expected])
            if not error <= max(bound, TOLERANCES.get(expected.dtype.name, 0)):
                raise WrongResult(f"result {index} is off by {error:.2g} of its norm")
            continue
        differing = np.flatnonzero(~agreeing(result.reshape(-1), expected.reshape(-1)))
        if differing.size:
            first = differing[0]
            raise WrongResult(
                f"{differing.size} of {result.size} elements of result {index} differ; "
                f"[{first}] is {result.flat[first]}, not {expected.flat[first]}"
            )
