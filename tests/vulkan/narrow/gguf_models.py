"""A small GGUF file, and what it computes."""

import gguf
import numpy as np
from onnx_models import RANDOM


def tied_model(path, name, width=256, vocabulary=1024):
    """A GGUF file whose logits are its embedding times a normed row of it.

    Returns that table's count of bytes, and its floats."""
    kind = gguf.GGMLQuantizationType[name]
    count, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = RANDOM.integers(0, 256, (4000, size), np.uint8)
    with np.errstate(all="ignore"):
        peaks = np.abs(gguf.quants.dequantize(blocks, kind)).max(1)
    blocks = np.resize(blocks[(peaks > 0.1) & (peaks < 100)], (vocabulary, width // count * size))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_embedding_length(width)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_key_length(2)
    writer.add_layer_norm_rms_eps(0)
    writer.add_tensor("token_embd.weight", blocks, raw_dtype=kind)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    shapes = dict.fromkeys(["attn_q", "attn_k", "attn_v", "ffn_up", "ffn_gate"], (2, width))
    shapes |= dict.fromkeys(["attn_output", "ffn_down"], (width, 2))
    for name, shape in (shapes | {"attn_norm": width, "ffn_norm": width}).items():
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return blocks.nbytes, gguf.quants.dequantize(blocks, kind)


def assert_logits(logits, table, token):
    expected = table @ (table[token] / np.sqrt(np.mean(table[token] ** 2)))
    assert np.linalg.norm(logits.ravel() - expected) < 0.01 * np.linalg.norm(expected)
