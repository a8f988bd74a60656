"""Each block format of GGUF, against the gguf package."""

import os
import pathlib
import re

import families
import gguf
import numpy as np
import pytest
from croft_command import CPU
from session import Session, relative_error

NAMES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split()
ROWS, WIDTH = 40, 512


def random_blocks(name, rows, least, most):
    """Rows of random bytes, whose blocks have their largest magnitudes between the two limits."""
    kind = gguf.GGMLQuantizationType[name]
    length, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(
        256, size=(20000 * 32 // length, size), dtype=np.uint8
    )
    with np.errstate(all="ignore"):
        peaks = abs(gguf.dequantize(blocks, kind)).max(1)
    blocks = blocks[(peaks >= least) & (peaks <= most)]
    assert len(blocks) >= 8
    return np.resize(blocks, (rows, WIDTH // length * size)), kind


def write_model(folder, embedding, output=None, gain=2.0**40, epsilon=2.0**80):
    """A model whose one layer adds nothing.

    Under so large an epsilon, its norm only multiplies by a power of two, which the gain undoes.
    """
    narrow = ["attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"]
    shapes = dict.fromkeys(narrow, (2, WIDTH)) | dict.fromkeys(
        ["attn_output", "ffn_down"], (WIDTH, 2)
    )
    shapes |= dict.fromkeys(["attn_norm", "ffn_norm"], (WIDTH,))
    tensors = {f"blk.0.{k}.weight": np.zeros(shape, np.float32) for k, shape in shapes.items()}
    tensors["token_embd.weight"] = embedding
    if output is not None:
        tensors["output.weight"] = output
    tensors["output_norm.weight"] = np.full(WIDTH, gain, np.float32)
    settings = {"embedding_length": WIDTH, "block_count": 1, "attention.head_count": 1}
    settings |= {"attention.key_length": 2, "attention.layer_norm_rms_epsilon": epsilon}
    return families.write_gguf(folder / "m.gguf", "llama", settings, tensors)


def logits_of(croft, model, tokens, device, cache_type=np.float16):
    numbers = np.arange(len(tokens))[None]
    feed = {"input_ids": np.array([tokens]), "position_ids": numbers, "logits_to_keep": numbers}
    for name in ("key", "value"):
        feed[f"past_key_values.0.{name}"] = np.zeros((1, 1, len(tokens), 2), cache_type)
    return croft.run(model, feed, f"--device={device}")[0][0]


def devices(usual):
    return os.environ.get("CROFT_TEST_DEVICES", usual).split()


@pytest.mark.parametrize("device", devices("reference"))
@pytest.mark.parametrize("name", NAMES)
def test_a_format_dequantizes_exactly(croft, tmp_path, name, device):
    table = random_blocks(name, WIDTH, 2.0**-60, 2.0**25)
    path = write_model(tmp_path, table, np.eye(WIDTH, dtype=np.float32))
    logits = logits_of(croft, path, range(8), device)
    np.testing.assert_array_equal(logits, gguf.dequantize(*table)[:8])


def test_the_least_exponents_of_mxfp4_are_exact(croft, tmp_path):
    table = random_blocks("MXFP4", WIDTH, 0, 2.0**-122)
    path = write_model(tmp_path, table, np.eye(WIDTH, dtype=np.float32), gain=1, epsilon=1.0)
    logits = logits_of(croft, path, range(8), "reference")
    assert {0, 1, 2} <= set(table[0][:8].reshape(-1, 17)[:, 0])
    np.testing.assert_array_equal(logits, gguf.dequantize(*table)[:8])


@pytest.mark.sweep
@pytest.mark.parametrize("device", devices("cpu"))
@pytest.mark.parametrize("name", NAMES)
def test_a_product_takes_8_bit_activations(croft, tmp_path, name, device):
    # Each block of these has 127 as its largest magnitude, so it rounds to the nearest integers.
    random = np.random.default_rng(1)
    codes = random.integers(-126, 127, (ROWS, WIDTH))
    activations = codes + random.uniform(-0.4, 0.4, codes.shape)
    codes[:, 5::32] = activations[:, 5::32] = -127
    scales = np.repeat(2.0 ** random.integers(-3, 3, (ROWS, WIDTH // 32)), 32, 1)
    matrix = random_blocks(name, ROWS, 0.01, 100)
    weights = gguf.dequantize(*matrix).astype(np.float64)
    path = write_model(tmp_path, np.float32(activations * scales), matrix)
    for count in 1, 3, ROWS:
        logits, rounded = logits_of(croft, path, range(count), device), (codes * scales)[:count]
        assert (abs(logits - rounded @ weights.T) < 1e-6 * abs(rounded) @ abs(weights.T)).all()


def cache_bytes(croft):
    files = pathlib.Path(croft.environment["CROFT_HOME"]).glob("device/**/*")
    return sum(file.stat().st_size for file in files if file.is_file())


def rounded_to_bytes(activations):
    blocks = activations.reshape(-1, 32)
    peaks = np.maximum(abs(blocks).max(1, keepdims=True), 2.0**-100)
    return (np.rint(blocks * (127 / peaks)) * (peaks / 127)).reshape(activations.shape)


@pytest.mark.parametrize("name", ["Q6_K", "IQ4_XS", "F16"])
def test_a_cpu_holds_a_tied_embedding_once_at_its_own_size(croft, tmp_path, name):
    vocabulary, build = 20001, f"tied-{name.lower()}"
    tokens = [vocabulary - 1, 0, 7777, 13, 13]
    if name == "F16":
        table = np.random.default_rng(0).standard_normal((vocabulary, WIDTH)).astype(np.float16)
        weights = table.astype(np.float32)
        expected, cache_type = weights[tokens] @ weights.T, np.float32
    else:
        table = random_blocks(name, vocabulary, 0.01, 100)
        weights = gguf.dequantize(*table)
        expected, cache_type = rounded_to_bytes(weights[tokens]) @ weights.T, np.float16
    path = write_model(tmp_path, table)
    croft("submit", path, f"--name={build}", CPU)
    before = cache_bytes(croft)
    croft("pull", build)
    assert 0.9 < (cache_bytes(croft) - before) / path.stat().st_size < 1.15
    for count in 1, len(tokens):
        logits = logits_of(croft, build, tokens[:count], "cpu", cache_type)
        assert abs(logits - expected[:count]).max() < 1e-5 * abs(expected).max()


@pytest.mark.parametrize("device", devices("cpu"))
def test_experts_stay_in_their_blocks_and_are_packed_once(croft, tmp_path, device):
    config, kind = families.config_of("qwen3_moe"), gguf.GGMLQuantizationType.Q8_0
    tensors = families.gguf_tensors(config)
    tensors |= {name: (gguf.quantize(w, kind), kind) for name, w in tensors.items() if w.ndim == 3}
    path = families.write_gguf(tmp_path / "m", "qwen3moe", families.gguf_settings(config), tensors)
    session = Session(croft, path, config, f"--device={device}", cache_type=np.float16)
    assert 1e-3 < relative_error(session, "qwen3_moe") < 0.02
    lines = croft("dump", path, "--target=x86-64-v3", "--after=initializers").splitlines()
    products = [lines[i - 2] for i, line in enumerate(lines) if re.search(r"item .*code\(", line)]
    assert products
    assert all(" tile " in product for product in products)
