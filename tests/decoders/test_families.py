"""Each family gives transformers' logits, which record.py stored.

All cases run on the reference device, and some on the CPU and on Vulkan. CROFT_TEST_DEVICES lists
devices that are to run them all.
"""

import json
import os

import families
import gguf
import ml_dtypes
import numpy as np
import pytest
from families import TOKENS
from session import Session, recorded_logits, relative_error

EXPECTED = np.load(families.LOGITS)
DEVICES = os.environ.get("CROFT_TEST_DEVICES", "reference").split()
ALL = [(name, "folder") for name in families.CASES] + [(n, "gguf") for n in families.GGUF_CASES]
# Between them, these have every part that the builder makes.
COMPILED = [
    ("qwen3_moe", "folder", "cpu"),
    ("gemma2", "gguf", "cpu"),
    ("phi3 long", "folder", "cpu"),
    ("llama biases", "gguf", "cpu"),
    ("qwen3_moe mixed", "folder", "vulkan"),
]
RUNS = list(dict.fromkeys([(*case, device) for case in ALL for device in DEVICES] + COMPILED))


def assert_agrees(croft, path, name, device="reference"):
    session = Session(croft, path, families.config_of(name), f"--device={device}")
    np.testing.assert_allclose(recorded_logits(session), EXPECTED[name], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("name", "form", "device"), RUNS)
def test_logits_are_those_of_transformers(croft, tmp_path, name, form, device):
    write = families.write_folder if form == "folder" else families.write_as_gguf
    assert_agrees(croft, write(tmp_path / "a model", families.config_of(name)), name, device)


def test_a_gguf_may_be_in_parts(croft, tmp_path):
    families.write_as_gguf(tmp_path / "m.gguf", families.config_of("llama 3"), split_max_tensors=8)
    first, second, third = sorted(tmp_path.glob("m-*.gguf"))
    assert_agrees(croft, first, "llama 3")
    assert "give the first" in croft.refusal("dump", second)
    second.write_bytes(third.read_bytes())
    assert "is not part 2 of this model" in croft.refusal("dump", first)
    second.unlink()
    assert f"cannot open {second}" in croft.refusal("dump", first)


def test_a_folder_may_be_in_parts_and_have_a_byte_order_mark(croft, tmp_path):
    config = families.config_of("qwen3_moe")
    weights = families.weights_of(config)
    files = {key: f"model-{i % 3}.safetensors" for i, key in enumerate(weights)}
    for name in set(files.values()):
        own = {key: weights[key] for key in weights if files[key] == name}
        families.write_safetensors(tmp_path / name, own)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (tmp_path / "config.json").write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    assert_agrees(croft, tmp_path, "qwen3_moe")


def test_experts_may_be_stacked_and_fused(croft, tmp_path):
    config = families.config_of("qwen3_moe")
    weights = families.weights_of(config)
    for layer in range(families.LAYERS):
        start = f"model.layers.{layer}.mlp.experts"
        gate, up, weights[f"{start}.down_proj"] = (
            np.stack([weights.pop(f"{start}.{i}.{part}.weight") for i in range(families.EXPERTS)])
            for part in ("gate_proj", "up_proj", "down_proj")
        )
        weights[f"{start}.gate_up_proj"] = np.concatenate([gate, up], 1)
    assert_agrees(croft, families.write_folder(tmp_path, config, weights), "qwen3_moe")


def test_a_gemma_that_sees_gives_its_text_model(croft, tmp_path):
    config = families.config_of("gemma3_text")
    weights = {f"language_model.{key}": w for key, w in families.weights_of(config).items()}
    weights["vision_tower.vision_model.post_layernorm.bias"] = np.zeros(4, np.float32)
    outer = {"model_type": "gemma3", "text_config": config}
    assert_agrees(croft, families.write_folder(tmp_path, outer, weights), "gemma3_text")


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_weights_are_multiplied_in_f32(croft, tmp_path, narrow):
    config = families.config_of("llama")
    kind = gguf.GGMLQuantizationType["F16" if narrow == np.float16 else "BF16"]
    weights = {key: w.astype(narrow) for key, w in families.weights_of(config).items()}
    wide = {key: w.astype(np.float32) for key, w in weights.items()}
    tensors = {
        k: (w.astype(narrow).view(np.uint8), kind) for k, w in families.gguf_tensors(config).items()
    }
    exact, *others = (
        Session(croft, path, config, "--device=reference")([TOKENS[:9]], [0], [[8]])
        for path in (
            families.write_folder(tmp_path / "wide", config, wide),
            families.write_folder(tmp_path / "narrow", config, weights),
            families.write_gguf(tmp_path / "m", "llama", families.gguf_settings(config), tensors),
        )
    )
    for logits in others:
        np.testing.assert_allclose(logits, exact, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["phi3", "qwen3_moe"])
@pytest.mark.parametrize("format_name", ["q8_0", "int8"])
def test_a_folder_can_be_quantized(croft, tmp_path, name, format_name):
    config = families.config_of(name)
    path, flag = families.write_folder(tmp_path / "m", config), f"--quantize={format_name}"
    session = Session(croft, path, config, flag, "--device=reference", cache_type=np.float16)
    assert 1e-3 < relative_error(session, name) < 0.05


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("input_ids", [[1, 48]], "input_ids holds 48, which is outside a vocabulary of 48"),
        ("position_ids", [[79, 80]], "position_ids holds 80, which is outside a KV cache of 80"),
        ("position_ids", [[-1, 0]], "position_ids holds -1"),
        ("position_ids", [[3, 5]], "each row of position_ids must count up by 1"),
        ("logits_to_keep", [[2]], "logits_to_keep holds 2, which is outside the 2 new tokens"),
    ],
)
def test_a_wrong_input_fails_the_call(croft, tmp_path, name, values, message):
    config = families.config_of("llama biases")
    path = families.write_as_gguf(tmp_path / "m.gguf", config)
    feed = Session(croft, path, config).feed([[1, 2]], [0], [[1]]) | {name: np.array(values)}
    done, _ = croft.attempt_run(path, feed)
    assert done.returncode == 1
    assert message in done.stderr


def test_a_fine_tune_compiles_nothing(croft, tmp_path):
    config = families.config_of("llama biases")
    tuned = {name: w * 0.5 for name, w in families.gguf_tensors(config).items()}
    longer = families.gguf_settings(config) | {"context_length": 512, "rope.freq_base": 5e5}
    words = {"general.name": "tuned", "tokenizer.ggml.tokens": ["a", "b"]}
    reports = [
        json.loads(croft("submit", path, "--name=tuned", "--target=x86-64-v3", "--json"))
        for path in (
            families.write_as_gguf(tmp_path / "base.gguf", config),
            families.write_gguf(tmp_path / "tuned.gguf", "llama", longer, tuned, words),
        )
    ]
    assert reports[1]["compiled"] == 0
