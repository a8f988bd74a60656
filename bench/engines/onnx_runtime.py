"""ONNX Runtime's CPU provider, with all of its graph optimizations. It cannot be held to AVX2."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from bench.engines import Library, Settings
from bench.folder import Tensor, as_tensors, load_arrays, model_path


class Runner(Library):
    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder, settings)
        self.session = self.open_session()
        names = [value.name for value in self.session.get_inputs()]
        self.inputs = dict(zip(names, load_arrays(folder, "input"), strict=True))

    def open_session(self) -> Any:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.settings.threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        path = model_path(self.folder)
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def call(self) -> Any:
        return self.session.run(None, self.inputs)

    def results(self) -> Sequence[Tensor]:
        return as_tensors(self.call())
