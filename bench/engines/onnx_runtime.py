"""ONNX Runtime's CPU provider, with all of its graph optimizations. It cannot be held to AVX2."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from bench.engines import Library, Settings
from bench.folder import Tensor, load_arrays, model_path


class Runner(Library):
    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder, settings)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = settings.threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        self.session = onnxruntime.InferenceSession(
            model_path(folder), options, ["CPUExecutionProvider"]
        )
        names = [value.name for value in self.session.get_inputs()]
        self.inputs = dict(zip(names, load_arrays(folder, "input"), strict=True))

    def call(self) -> Any:
        return self.session.run(None, self.inputs)

    def results(self) -> Sequence[Tensor]:
        return list(self.call())
