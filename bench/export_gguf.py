"""Llamas as GGUF files with no tokenizer, quantised by llama.cpp."""

import ctypes
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from bench.export_decoder import LLAMA, SMOLLM2
from bench.folder import Tensor
from bench.nets.transformers_onnx import HEAD, Widths

Weights = dict[str, Tensor]


def random_weights(widths: Widths) -> Weights:
    width, keys, hidden = widths.model, widths.key_heads * HEAD, widths.hidden
    layer = {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, hidden)}
    layer |= dict.fromkeys(["attn_q", "attn_output"], (width, width))
    layer |= dict.fromkeys(["attn_k", "attn_v"], (keys, width))
    layer |= dict.fromkeys(["ffn_gate", "ffn_up"], (hidden, width))
    shapes = {"token_embd": (widths.vocabulary, width), "output_norm": (width,)}
    shapes |= {f"blk.{i}.{part}": layer[part] for i in range(widths.layers) for part in layer}
    generator = np.random.default_rng(0)
    pool = (0.02 * generator.standard_normal(1 << 22, np.float32)).astype(np.float16)
    return {
        f"{name}.weight": np.resize(pool[generator.integers(9999) :], shape)
        if len(shape) == 2
        else np.ones(shape)
        for name, shape in shapes.items()
    }


def random_llama() -> tuple[Widths, Weights]:
    """Of the shape of Llama 3.2 1B."""
    return LLAMA, random_weights(LLAMA)


def smollm2() -> tuple[Widths, Weights]:
    config = json.loads(Path(hf_hub_download(SMOLLM2, "config.json")).read_text())
    sizes = ("hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size")
    width, hidden, layers, vocabulary = (config[name] for name in sizes)
    widths = Widths(
        width, hidden, layers, vocabulary, width // HEAD // config["num_key_value_heads"]
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    weights = {}
    for name, weight in load_file(hf_hub_download(SMOLLM2, "model.safetensors")).items():
        # In a GGUF file, the two features that rotate together are neighbours.
        rotates = name.endswith(("q_proj.weight", "k_proj.weight"))
        paired = weight.reshape(-1, 2, HEAD // 2, width).swapaxes(1, 2) if rotates else weight
        weights[names.get_name(name, [".weight"])] = paired.reshape(weight.shape)
    return widths, weights


MODELS: dict[str, Callable[[], tuple[Widths, Weights]]] = {"135m": smollm2, "1b": random_llama}


def write_llama(
    path: Path, widths: Widths, weights: Weights, add_tokenizer: Callable[[Any], None]
) -> None:
    """In f16."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(widths.model)
    writer.add_feed_forward_length(widths.hidden)
    writer.add_block_count(widths.layers)
    writer.add_head_count(widths.heads)
    writer.add_head_count_kv(widths.key_heads)
    writer.add_rope_freq_base(1e5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(widths.vocabulary)
    add_tokenizer(writer)
    for name, weight in weights.items():
        writer.add_tensor(name, weight.astype("f2" if weight.ndim == 2 else "f4", copy=False))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def exported(model: str, kind: str, models: Path) -> Path:
    """`kind` is as llama.cpp names it, such as Q4_K_M. The file appears whole or not at all."""
    path = models / "language" / f"{model}-{kind}.gguf"
    if path.exists():
        return path
    import llama_cpp

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        source, draft = Path(scratch, "f16.gguf"), Path(scratch, path.name)
        write_llama(source, *MODELS[model](), lambda writer: writer.add_tokenizer_model("none"))
        settings: Any = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(source), bytes(draft), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp cannot quantise {model} to {kind}")
        return draft.rename(path)
