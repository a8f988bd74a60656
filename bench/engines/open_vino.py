"""OpenVINO's CPU plugin, tuned for latency, and held to f32."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import openvino

from bench.engines import Library, Settings
from bench.folder import Tensor, load_arrays, model_path


def read_static_model(core: Any, folder: Path) -> Any:
    model = core.read_model(model_path(folder))
    inputs = enumerate(load_arrays(folder, "input"))
    model.reshape({index: list(array.shape) for index, array in inputs})
    return model


class Runner(Library):
    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder, settings)
        if settings.avx2:
            os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        core = openvino.Core()
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": settings.threads,
        }
        model = model_path(folder) if settings.home else read_static_model(core, folder)
        compiled = core.compile_model(model, "CPU", options)
        self.request = compiled.create_infer_request()
        self.inputs = load_arrays(folder, "input")

    def call(self) -> Any:
        return self.request.infer(self.inputs, share_inputs=True, share_outputs=True)

    def results(self) -> Sequence[Tensor]:
        return list(self.call().values())
