"""A Llama of 1.2 billion random weights in 4 bits, as ONNX Runtime GenAI's builder writes one."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from bench.folder import QUANTIZATION_ERROR, relative_error, save_arrays
from bench.nets import transformers_onnx
from bench.nets.transformers_onnx import BLOCK, HEAD, Widths

WIDTHS = Widths(2048, 8192, 16, 128256, heads_per_key=4)
LAYER_WEIGHTS = WIDTHS.model * (2 * WIDTHS.model + 2 * WIDTHS.key_heads * HEAD + 3 * WIDTHS.hidden)
HEAD_WEIGHTS = WIDTHS.model * WIDTHS.vocabulary


@dataclasses.dataclass(frozen=True)
class LlamaCall:
    length: int
    past: int

    @property
    def flops(self) -> int:
        return 2 * (self.length * WIDTHS.layers * LAYER_WEIGHTS + HEAD_WEIGHTS)

    @property
    def weight_bytes(self) -> int:
        return (WIDTHS.layers * LAYER_WEIGHTS + HEAD_WEIGHTS) // BLOCK * (BLOCK // 2 + 4)


CALLS = {
    "llama_q4_prompt500": LlamaCall(500, 0),
    "llama_q4_after500": LlamaCall(1, 500),
    "llama_q4_after4000": LlamaCall(1, 4000),
}


def export(call: LlamaCall, original: Path | None, folder: Path) -> None:
    """Expects the results of float activations, and notes how far off ONNX Runtime's are."""
    path = folder / "model.onnx"
    if original:
        for part in original.glob("model.*"):
            shutil.copyfile(part, folder / part.name)
    else:
        transformers_onnx.write_genai_llama(path, WIDTHS, quantized=True)
    dims = {"batch": 1, "length": call.length, "past": call.past, "total": call.past + call.length}
    inputs = transformers_onnx.example(path, WIDTHS, dims)
    save_arrays(folder, "input", inputs.values())
    exact = onnx.load(path, load_external_data=False)
    for attribute in (each for node in exact.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    onnx.save(exact, folder / "exact.onnx")
    expected, results = (
        onnxruntime.InferenceSession(file).run(None, inputs)
        for file in (folder / "exact.onnx", path)
    )
    (folder / "exact.onnx").unlink()
    save_arrays(folder, "expected", expected)
    error = np.max([*map(relative_error, results, expected)])
    (folder / QUANTIZATION_ERROR).write_text(str(error))
