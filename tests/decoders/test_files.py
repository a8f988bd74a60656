"""What is refused, and what a GGUF's tokens become."""

import json
import struct
import zipfile

import families
import gguf
import numpy as np
import pytest

LLAMA = families.config_of("llama")
ONES = np.ones(families.WIDTH, np.float32)


def changed(original, changes):
    return {key: value for key, value in (original | changes).items() if value is not None}


def write_llama(path, settings=None, tensors=None, architecture="llama", **options):
    settings = changed(families.gguf_settings(LLAMA), settings or {})
    tensors = changed(families.gguf_tensors(LLAMA), tensors or {})
    return families.write_gguf(path, architecture, settings, tensors, **options)


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"model_type": "falcon"}, {}, 'unsupported model_type "falcon": croft supports llama'),
        ({"architectures": ["LlamaForSequenceClassification"]}, {}, "does not generate text"),
        ({"hidden_act": "relu2"}, {}, 'unsupported activation "relu2"'),
        ({"rope_scaling": {"type": "spiral"}}, {}, 'unsupported rope_type "spiral"'),
        ({"rope_scaling": {"type": "linear"}}, {}, "the setting factor is missing"),
        ({"rope_theta": 0}, {}, "its rotary frequencies are not finite"),
        ({"quantization_config": {"bits": 4}}, {}, "unsupported setting quantization_config"),
        ({"use_bidirectional_attention": True}, {}, "unsupported setting use_bidirectional"),
        ({"layer_types": ["full_attention", "mamba"]}, {}, 'layer 1 is "mamba"'),
        ({"hidden_size": "64"}, {}, "the setting hidden_size must be a number"),
        ({"rms_norm_eps": float("nan")}, {}, "the setting rms_norm_eps must be a number"),
        ({"num_hidden_layers": 5000}, {}, "it has 5000 layers, and the limit is 1024"),
        ({"num_hidden_layers": 1}, {}, "unsupported tensor model.layers.1."),
        ({"num_key_value_heads": 3}, {}, "4 attention heads are not a multiple of its 3"),
        ({"num_key_value_heads": 4}, {}, "is 32x64xf32, but the model's config implies 64x64"),
        ({}, {"lm_head.weight": None}, "tie_word_embeddings is false"),
        ({}, {"model.norm.weight": None}, "the tensor model.norm.weight is missing"),
        ({}, {"model.norm.bias": ONES}, "unsupported tensor model.norm.bias"),
    ],
)
def test_a_folder_is_refused_by_name(croft, tmp_path, settings, weights, message):
    weights = changed(families.weights_of(LLAMA), weights)
    assert message in croft.refusal(
        "dump", families.write_folder(tmp_path, LLAMA | settings, weights)
    )


IQ2 = (np.zeros((48, 66), np.uint8), gguf.GGMLQuantizationType.IQ2_XXS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "mamba"}, 'unsupported architecture "mamba": croft supports llama'),
        (
            {"settings": {"attention.clamp_kqv": 8.0}},
            "unsupported setting llama.attention.clamp_kqv",
        ),
        ({"settings": {"attention.causal": False}}, "its attention is not causal"),
        ({"settings": {"rope.scaling.type": "spiral"}}, 'unsupported rope_type "spiral"'),
        ({"settings": {"block_count": None}}, "is missing"),
        ({"tensors": {"output.weight": IQ2}}, "tensor output.weight: unsupported format IQ2_XXS"),
        ({"tensors": {"blk.1.attn_sinks.weight": ONES}}, "unsupported tensor blk.1.attn_sinks"),
        ({"tensors": {"blk.1.ffn_gate.weight": None}}, "blk.1.ffn_"),
        ({"metadata": {"adapter.type": "lora"}}, "unsupported adapter"),
        ({"endianess": gguf.GGUFEndian.BIG}, "unsupported big-endian GGUF"),
    ],
)
def test_a_gguf_is_refused_by_name(croft, tmp_path, options, message):
    assert message in croft.refusal("dump", write_llama(tmp_path / "m.gguf", **options))


def text(name):
    return struct.pack("<Q", len(name)) + name


def header(tensors, keys):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def vector(name, length):
    return text(name) + struct.pack("<IQIQ", 1, length, 0, 0)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"<html>", "this is not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF\1\0\0\0", "unsupported GGUF version 1"),
        (header(1 << 17, 0), "it has 131072 tensors, and the limit is 65536"),
        (header(0, 1 << 60), "keys, and the limit is 65536"),
        (header(0, 1) + struct.pack("<Q", 1 << 63), "cut short in its header"),
        (header(0, 1) + text(b"k") + struct.pack("<IIQ", 9, 0, 1 << 23), "limit of 4194304 values"),
        (header(0, 1) + text(b"k") + b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 9, "nested 4 deep"),
        (header(0, 2) + (text(b"k") + bytes(5)) * 2, "it has the key k twice"),
        (header(0, 1) + text(b"\x1b[2J"), "is not ASCII text"),
        (header(1, 0) + vector(b"w", 1 << 25), "along an axis, and the limit is 16777216"),
        (header(1, 0) + vector(b"w", 64) + bytes(200), "cut short in tensor w"),
        (header(2, 0) + vector(b"v", 64) + vector(b"w", 64) + bytes(300), "its tensors overlap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_gguf_is_refused(croft, tmp_path, contents, message):
    (tmp_path / "m.gguf").write_bytes(contents)
    assert message in croft.refusal("dump", tmp_path / "m.gguf")


def test_a_build_carries_the_tokenizer_and_the_stop_tokens(croft, tmp_path):
    metadata = {
        "tokenizer.ggml.tokens": ["a\0é", "<|im_end|>", "</s>", "<b>"],
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": "{{ messages }}",
        "general.sampling.top_k": 20,
    }
    config = families.config_of("llama biases")
    path = families.write_as_gguf(tmp_path / "m.gguf", config, metadata=metadata)
    croft("submit", path, "--name=m", "--target=x86-64-v3")
    croft("pull", "m", "-o", tmp_path / "m.zip", "--target=x86-64-v3")
    with zipfile.ZipFile(tmp_path / "m.zip") as bundle:
        weights = json.loads(bundle.read("manifest").split(b"\n", 1)[1])["weights"]
        files = {
            weight["name"].rsplit("/")[-1]: json.loads(bundle.read(f"blobs/{weight['chunks'][0]}"))
            for weight in weights
            if weight["name"].endswith(".json")
        }
    assert files == {
        "config.json": {"max_position_embeddings": 256},
        "generation_config.json": {"eos_token_id": [2, 1], "top_k": 20},
        "gguf_tokenizer.json": {k: v for k, v in metadata.items() if k.startswith("tokenizer.")},
    }
