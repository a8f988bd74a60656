"""Exports models of the Hugging Face hub to ONNX, with the results that ONNX Runtime gives.

The weights are external data, and batch and length are left dynamic.
"""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from bench.folder import QUANTIZATION_ERROR, Tensor, load_arrays, relative_error, save_arrays


@dataclasses.dataclass(frozen=True)
class HubModel:
    hub_name: str
    class_name: str
    input_name: str
    shape: tuple[int, ...]
    part: str = ""
    quantized: bool = False  # the hub's own ONNX file is taken, not an export

    def inputs(self) -> dict[str, Tensor]:
        generator = np.random.default_rng(self.shape)
        if self.input_name != "input_ids":
            return {self.input_name: generator.standard_normal(self.shape, np.float32)}
        batch, length = self.shape
        mask = np.tile(np.arange(length) < length * 108 // 128, (batch, 1))
        tokens = generator.integers(0, 30000, self.shape)
        inputs = {"input_ids": tokens, "attention_mask": mask.astype(np.int64)}
        return inputs | ({"token_type_ids": 0 * tokens} if self.quantized else {})


IMAGE = (1, 3, 224, 224)

MODELS = {
    "onnx_minilm": HubModel(
        "sentence-transformers/all-MiniLM-L6-v2", "BertModel", "input_ids", (1, 128)
    ),
    "onnx_resnet50": HubModel(
        "microsoft/resnet-50", "ResNetForImageClassification", "pixel_values", IMAGE
    ),
    "onnx_vit": HubModel(
        "google/vit-base-patch16-224", "ViTForImageClassification", "pixel_values", IMAGE
    ),
    "onnx_gpt2": HubModel("openai-community/gpt2", "GPT2Model", "input_ids", (1, 128)),
    "onnx_whisper": HubModel(
        "openai/whisper-tiny", "WhisperModel", "input_features", (1, 80, 3000), "encoder"
    ),
}

QUANTIZED_MINILM = HubModel("Xenova/all-MiniLM-L6-v2", "", "input_ids", (1, 128), quantized=True)

# The same file as the model named, with inputs of another shape.
VARIATIONS = {
    "onnx_minilm_batch8": ("onnx_minilm", (8, 128)),
    "onnx_minilm_length16": ("onnx_minilm", (1, 16)),
    "onnx_minilm_length384": ("onnx_minilm", (1, 384)),
    "onnx_resnet50_batch8": ("onnx_resnet50", (8, *IMAGE[1:])),
    "onnx_vit_batch8": ("onnx_vit", (8, *IMAGE[1:])),
    "onnx_gpt2_batch8": ("onnx_gpt2", (8, 128)),
    "onnx_gpt2_length16": ("onnx_gpt2", (1, 16)),
    "onnx_gpt2_length1024": ("onnx_gpt2", (1, 1024)),
}


def save_example(model: HubModel, folder: Path) -> None:
    inputs = model.inputs()
    save_arrays(folder, "input", inputs.values())
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    save_arrays(folder, "expected", session.run(None, inputs))


def download_quantized(model: HubModel, folder: Path) -> None:
    """Expects the results of the model before it was quantized, and notes how far off it is."""
    shutil.copyfile(hf_hub_download(model.hub_name, "onnx/model.onnx"), folder / "model.onnx")
    save_example(model, folder)
    quantized = hf_hub_download(model.hub_name, "onnx/model_quantized.onnx")
    shutil.copyfile(quantized, folder / "model.onnx")
    results = onnxruntime.InferenceSession(folder / "model.onnx").run(None, model.inputs())
    errors = map(relative_error, results, load_arrays(folder, "expected"))
    (folder / QUANTIZATION_ERROR).write_text(str(max(errors)))


def export(model: HubModel, folder: Path) -> None:
    if model.quantized:
        download_quantized(model, folder)
        return
    # These take seconds to import, and most runs export nothing.
    import torch
    import transformers

    inputs = model.inputs()

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self, inner: Any) -> None:
            super().__init__()
            self.inner = inner

        def forward(self, *values: Any) -> Any:
            return self.inner(**dict(zip(inputs, values, strict=True)))[0]

    net = getattr(transformers, model.class_name).from_pretrained(model.hub_name)
    net.config.use_cache = False
    # Traced at batch 2, since the exporter fixes any size of 1.
    traced = tuple(torch.from_numpy(np.concatenate([x, x])) for x in inputs.values())
    free = torch.export.Dim.AUTO
    axes = tuple({0: free, 1: free} if x.dim() == 2 else {0: free} for x in traced)
    torch.onnx.export(
        FirstOutput(net.get_submodule(model.part)).eval(),
        traced,
        folder / "model.onnx",
        dynamo=True,
        input_names=list(inputs),
        dynamic_shapes={"values": axes},
        external_data=True,
        verbose=False,
    )
    save_example(model, folder)


def export_variation(model: HubModel, original: Path, folder: Path) -> None:
    # Copies, since runtimes may refuse external data that is a link.
    for path in original.glob("model.*"):
        shutil.copyfile(path, folder / path.name)
    save_example(model, folder)
