"""A call of a published file as a case's folder: its inputs, and ONNX Runtime's results."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from bench import trees
from bench.folder import (
    SENSITIVITY,
    SENSITIVITY_MARGIN,
    SPECTRUM_TOLERANCE,
    Tensor,
    as_tensors,
    largest_error,
    save_arrays,
)
from bench.published.files import File


def shapes_of(ports: list[Any], sizes: tuple[int, ...]) -> list[list[int]]:
    remaining = list(sizes)
    named: dict[str, int] = {}

    def size_of(axis: int | str | None) -> int:
        if isinstance(axis, int):
            return axis
        if axis is None or axis == "?":
            return remaining.pop(0)
        if axis not in named:
            named[axis] = remaining.pop(0)
        return named[axis]

    shapes = [[*map(size_of, port.shape)] for port in ports]
    if remaining:
        raise ValueError(f"{sizes} are more sizes than {[port.shape for port in ports]} take")
    return shapes


def usual_value(name: str, is_float: bool, shape: list[int], first_shape: list[int]) -> Any:
    """By the names that exporters give. None stands for noise."""
    if name.endswith(("lens", "lengths")):
        return first_shape[-1]
    if name.endswith("mask") or name == "use_cache_branch":
        return 1
    if name == "token_type_ids" or name in ("h", "c", "state"):
        return 0
    if name == "position_ids":
        return np.arange(shape[-1])
    return None if is_float else range(1000, 20_000)


def draw_inputs(file: File, ports: list[Any], sizes: tuple[int, ...]) -> dict[str, Tensor]:
    random = np.random.default_rng(0)
    shapes = shapes_of(ports, sizes)
    inputs = {}
    for port, shape in zip(ports, shapes, strict=True):
        name = port.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype("float32" if name == "float" else name)
        usual = usual_value(port.name, dtype.kind == "f", shape, shapes[0])
        value = file.values.get(port.name, usual)
        if value is None:
            value = 0.3 * random.standard_normal(shape)
        elif isinstance(value, range):
            value = random.integers(value.start, value.stop, shape)
        elif callable(value):
            value = value(shape)
        inputs[port.name] = np.broadcast_to(value, shape).astype(dtype)
    return inputs


def open_session(model: Path | bytes) -> Any:
    """With one thread, trees are added in their order, so that even ties fall as croft's do."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return trees.open_session(onnxruntime, model, threads=1)


def with_nudged_weights(path: Path) -> bytes:
    """The model, with each f32 weight moved to the next float above or below."""
    import onnx
    from onnx import numpy_helper

    model, random = onnx.load(path), np.random.default_rng(0)
    constants = [node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"]
    for tensor in [*model.graph.initializer, *constants]:
        # Smaller ones may be sizes, or the scales of a Resize.
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) > 8:
            weight = numpy_helper.to_array(tensor)
            ends = weight * random.integers(0, 2, weight.shape, np.int8) * 2
            tensor.CopyFrom(numpy_helper.from_array(np.nextafter(weight, ends), tensor.name))
    return bytes(model.SerializeToString())


def call_folder(name: str, file: File, sizes: tuple[int, ...], models: Path) -> Path:
    """It appears whole or not at all, and is never written again."""
    folder = models / "published" / "_".join([name, *map(str, sizes)])
    if folder.exists():
        return folder
    downloads = models / "published_files"
    downloads.mkdir(parents=True, exist_ok=True)
    model = file.source.fetch(downloads).resolve()
    session = open_session(model)
    inputs = draw_inputs(file, session.get_inputs(), sizes)
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    (draft / "model.onnx").symlink_to(model)
    save_arrays(draft, "input", inputs.values())
    expected = as_tensors(session.run(None, inputs))
    save_arrays(draft, "expected", expected)
    moved = as_tensors(open_session(with_nudged_weights(model)).run(None, inputs))
    sensitivity = largest_error(moved, expected)
    (draft / SENSITIVITY).write_text(str(sensitivity))
    if file.spectrum_tolerance:
        (draft / SPECTRUM_TOLERANCE).write_text(str(file.spectrum_tolerance))
    elif SENSITIVITY_MARGIN * sensitivity >= 1:
        raise ValueError(f"{folder.name} is so sensitive to rounding that even zeros would pass")
    return draft.rename(folder)
