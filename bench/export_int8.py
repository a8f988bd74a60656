"""Quantises networks to int8 with ONNX Runtime's own tools, as people do for deployment."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from bench.folder import QUANTIZATION_ERROR, Tensor, load_arrays, relative_error, save_arrays

CALIBRATION_IMAGES = 4


@dataclasses.dataclass(frozen=True)
class Int8Model:
    network: str  # a case of the suite `models` if `side` is 0, and else one of mobile_vision.py
    activations: str = ""  # their QuantType in a QDQ file; else quantize_dynamic is used
    side: int = 0


MODELS = {
    f"int8_{name}_{sign}": Int8Model(network, activations, side)
    for name, network, side in [
        ("resnet50", "onnx_resnet50", 0),
        ("mobilenet_v2", "mobilenet_v2", 224),
        ("yolo_v8n", "yolo_v8n", 640),
    ]
    for sign, activations in [("signed", "QInt8"), ("unsigned", "QUInt8")]
} | {f"int8_{name}_dynamic": Int8Model(f"onnx_{name}") for name in ("minilm", "whisper")}


def images(shape: tuple[int, ...], count: int) -> list[Tensor]:
    generator = np.random.default_rng(count)
    return [generator.standard_normal(shape, np.float32) for _ in range(count)]


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self.feeds = ({name: image} for image in images(shape, CALIBRATION_IMAGES))

    def get_next(self) -> dict[str, Tensor] | None:
        return next(self.feeds, None)


def trace_network(model: Int8Model, path: Path) -> list[Tensor]:
    """Returns an input."""
    # These take seconds to import, and most runs export nothing.
    import torch

    from bench.nets import mobile_vision
    from bench.nets.transformers_onnx import trace

    image = images((1, 3, model.side, model.side), 1)[0]
    net = mobile_vision.build(model.network, torch.from_numpy(images(image.shape, 2)[0]))
    trace(net, path, {"images": (torch.from_numpy(image), {0: "batch"})}, ["result"])
    return [image]


def first_result(path: Path, inputs: list[Tensor]) -> Tensor:
    session = onnxruntime.InferenceSession(path)
    names = [port.name for port in session.get_inputs()]
    result: Tensor = session.run(None, dict(zip(names, inputs, strict=True)))[0]
    return result


def export(model: Int8Model, original: Path | None, folder: Path) -> None:
    """Expects the result of the float model, and notes how far off ONNX Runtime is."""
    onnxruntime.set_default_logger_severity(3)  # or it warns of each Clip that it has folded away
    with tempfile.TemporaryDirectory() as scratch:
        path = (original or Path(scratch)) / "model.onnx"
        inputs = load_arrays(original, "input") if original else trace_network(model, path)
        expected = first_result(path, inputs)
        floats = onnx.load(path)
    del floats.graph.value_info[:]  # the quantiser transposes weights, and would trip over these
    if model.activations:
        quantization.quantize_static(
            floats,
            folder / "model.onnx",
            Calibration(floats.graph.input[0].name, inputs[0].shape),
            activation_type=quantization.QuantType[model.activations],
            per_channel=True,
        )
    else:
        quantization.quantize_dynamic(floats, folder / "model.onnx")
    save_arrays(folder, "input", inputs)
    save_arrays(folder, "expected", [expected])
    error = relative_error(first_result(folder / "model.onnx", inputs), expected)
    (folder / QUANTIZATION_ERROR).write_text(str(error))
