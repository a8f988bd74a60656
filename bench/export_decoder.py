"""Decoders with dynamic axes, each at one call: a prompt, or a step with a cache."""

import dataclasses
import importlib.util
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from bench.folder import QUANTIZATION_ERROR, Tensor, load_arrays, relative_error, save_arrays
from bench.nets import transformers_onnx
from bench.nets.transformers_onnx import HEAD, Widths

Arrays = dict[str, Tensor]

LLAMA = Widths(2048, 8192, 16, 128256, heads_per_key=4)
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
WHISPER_FRAMES = 1500
COMMON_TOKENS = Widths(0, 0, 0, 30000)

# The precision and the provider that ONNX Runtime GenAI's builder is asked for.
BUILDS = {
    "smollm2_q4": ("int4", "cpu"),
    "smollm2_q4f16": ("int4", "webgpu"),
    "smollm2_f16": ("fp16", "webgpu"),
}


@dataclasses.dataclass(frozen=True)
class DecoderCall:
    model: str
    length: int
    past: int

    @property
    def name(self) -> str:
        return (
            f"{self.model}_after{self.past}" if self.past else f"{self.model}_prompt{self.length}"
        )


def calls_of(model: str, *pasts: int) -> list[DecoderCall]:
    return [DecoderCall(model, 500, 0), *(DecoderCall(model, 1, past) for past in pasts)]


# The calls in each list share a file.
CALLS = [
    calls_of("llama_q4", 500, 4000),
    calls_of("smollm2_q4", 500, 4000),
    calls_of("smollm2_q4f16", 500),
    calls_of("smollm2_f16", 500),
    [DecoderCall("whisper", 1, 24)],
]


def run_builder(precision: str, provider: str, folder: Path) -> None:
    """As a script, so that GenAI's own library, which has telemetry, is never loaded."""
    package = importlib.util.find_spec("onnxruntime_genai")
    assert package and package.origin
    builder = Path(package.origin).with_name("models") / "builder.py"
    source = snapshot_download(SMOLLM2, allow_patterns=["config.json", "model.safetensors", "tok*"])
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["-i", source, "-p", precision, "-e", provider, "-o", scratch]
        flags += ["-c", f"{scratch}/cache", "--extra_options", "hf_token=false"]
        quiet = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": str(builder.parent)}
        subprocess.run([sys.executable, builder, *flags], check=True, stdout=sys.stderr, env=quiet)
        copy_model(Path(scratch), folder)


def copy_model(original: Path, folder: Path) -> None:
    for part in original.glob("model.*"):
        shutil.copyfile(part, folder / part.name)


def write_model(model: str, folder: Path) -> None:
    if model in BUILDS:
        run_builder(*BUILDS[model], folder)
    elif model == "whisper":
        transformers_onnx.write_whisper_step(folder / "model.onnx", WHISPER)
    else:
        transformers_onnx.write_genai_llama(folder / "model.onnx", LLAMA, quantized=True)


def write_reference(model: str, folder: Path, scratch: Path) -> Path:
    """The model before it was quantised or, for the random Llama, with float activations."""
    if model in BUILDS:
        run_builder("fp32", "cpu", scratch)
        return scratch / "model.onnx"
    exact = onnx.load(folder / "model.onnx")
    for attribute in (each for node in exact.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    onnx.save(exact, scratch / "model.onnx", save_as_external_data=True)
    return scratch / "model.onnx"


def run_peer(path: Path, inputs: Arrays) -> Any:
    session = onnxruntime.InferenceSession(path)
    wide = {port.name for port in session.get_inputs() if port.type == "tensor(float)"}
    feed = {name: x.astype(np.float32) if name in wide else x for name, x in inputs.items()}
    return session.run(None, feed)


def with_real_text(reference: Path, inputs: Arrays, call: DecoderCall) -> Arrays:
    """A trained model's results mean nothing on a random cache."""
    tokenizer = Tokenizer.from_pretrained(SMOLLM2)
    tokens = np.array([tokenizer.encode(topics["specialnames"]).ids[: call.past + call.length]])
    caches = [name for name in inputs if name.startswith("past")]
    real = inputs | {"input_ids": tokens[:, call.past :]}
    if call.past:
        prompt = {"input_ids": tokens[:, : call.past]}
        prompt["attention_mask"] = np.ones_like(prompt["input_ids"])
        prompt |= {name: inputs[name][:, :, :0] for name in caches}
        for name, cache in zip(caches, run_peer(reference, prompt)[1:], strict=True):
            real[name] = cache.astype(inputs[name].dtype)
    return real


def export(call: DecoderCall, original: Path | None, folder: Path) -> None:
    """Expects the reference's results, and notes how far off ONNX Runtime's are."""
    if original:
        copy_model(original, folder)
    else:
        write_model(call.model, folder)
    dims = {"batch": 1, "length": call.length, "past": call.past, "total": call.past + call.length}
    dims |= {"batch_size": 1, "sequence_length": call.length, "kv_cache_dim": HEAD}
    dims |= {f"{axis}_sequence_length": dims[axis] for axis in ("past", "total")}
    path = folder / "model.onnx"
    inputs = transformers_onnx.example(path, COMMON_TOKENS, dims | {"frames": WHISPER_FRAMES})
    with tempfile.TemporaryDirectory() as scratch:
        reference = write_reference(call.model, folder, Path(scratch))
        if call.model in BUILDS:
            inputs = with_real_text(reference, inputs, call)
        exact = run_peer(reference, inputs)
    save_arrays(folder, "input", inputs.values())
    if call.model == "whisper":
        save_arrays(folder, "expected", exact)
        return
    results = run_peer(path, inputs)
    expected = [x.astype(like.dtype) for x, like in zip(exact, results, strict=True)]
    save_arrays(folder, "expected", expected)
    error = np.max([*map(relative_error, results, expected)])
    (folder / QUANTIZATION_ERROR).write_text(str(error))


def work(call: DecoderCall, folder: Path) -> tuple[int, int]:
    """The arithmetic of the products with weights, and the bytes of those and of the inputs."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Transpose" and node.input[0] in weights:
            weights[node.output[0]] = weights[node.input[0]]
    logits = np.load(folder / "expected0.npy", mmap_mode="r")
    flops, size = 0, sum(array.nbytes for array in load_arrays(folder, "input"))
    for node in graph.node:
        parts = [weights[name] for name in node.input if name in weights]
        if parts and node.op_type in ("MatMul", "MatMulNBits"):
            rows = logits.shape[1] if node.output[0] == "logits" else call.length
            flops += 2 * rows * math.prod(parts[0].dims) * (1 if node.op_type == "MatMul" else 2)
            for part in parts:
                element = onnx.helper.tensor_dtype_to_np_dtype(part.data_type)
                size += math.prod(part.dims) * element.itemsize
    return flops, size
