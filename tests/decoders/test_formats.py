"""Each block format of GGUF, against the gguf package."""

import os
import re

import families
import gguf
import numpy as np
import pytest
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


def logits_of(croft, embedding, output, gain, epsilon, device, tokens):
    """The logits of a model whose one layer adds nothing."""
    narrow = ["attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"]
    shapes = dict.fromkeys(narrow, (2, WIDTH)) | dict.fromkeys(
        ["attn_output", "ffn_down"], (WIDTH, 2)
    )
    shapes |= dict.fromkeys(["attn_norm", "ffn_norm"], (WIDTH,))
    tensors = {f"blk.0.{k}.weight": np.zeros(shape, np.float32) for k, shape in shapes.items()}
    tensors |= {"token_embd.weight": embedding, "output.weight": output}
    tensors["output_norm.weight"] = np.full(WIDTH, gain, np.float32)
    settings = {"embedding_length": WIDTH, "block_count": 1, "attention.head_count": 1}
    settings |= {"attention.key_length": 2, "attention.layer_norm_rms_epsilon": epsilon}
    path = families.write_gguf(croft.scratch / "m.gguf", "llama", settings, tensors)
    for count in tokens:
        numbers = np.arange(count)[None]
        feed = dict.fromkeys(["input_ids", "position_ids", "logits_to_keep"], numbers)
        for name in ("key", "value"):
            feed[f"past_key_values.0.{name}"] = np.zeros((1, 1, count, 2), np.float16)
        yield croft.run(path, feed, f"--device={device}")[0][0]


def devices(usual):
    return os.environ.get("CROFT_TEST_DEVICES", usual).split()


@pytest.mark.parametrize("device", devices("reference"))
@pytest.mark.parametrize("name", NAMES)
def test_a_format_dequantizes_exactly(croft, name, device):
    # Under so large an epsilon, the norm only multiplies by a power of two.
    table = random_blocks(name, WIDTH, 2.0**-60, 2.0**25)
    identity = np.eye(WIDTH, dtype=np.float32)
    (logits,) = logits_of(croft, table, identity, 2.0**40, 2.0**80, device, [8])
    np.testing.assert_array_equal(logits, gguf.dequantize(*table)[:8])


def test_the_least_exponents_of_mxfp4_are_exact(croft):
    table = random_blocks("MXFP4", WIDTH, 0, 2.0**-122)
    identity = np.eye(WIDTH, dtype=np.float32)
    (logits,) = logits_of(croft, table, identity, 1, 1.0, "reference", [8])
    assert {0, 1, 2} <= set(table[0][:8].reshape(-1, 17)[:, 0])
    np.testing.assert_array_equal(logits, gguf.dequantize(*table)[:8])


@pytest.mark.parametrize("device", devices("cpu"))
@pytest.mark.parametrize("name", NAMES)
def test_a_product_takes_8_bit_activations(croft, name, device):
    # Each block of these has 127 as its largest magnitude, so it rounds to the nearest integers.
    random = np.random.default_rng(1)
    codes = random.integers(-126, 127, (ROWS, WIDTH))
    activations = codes + random.uniform(-0.4, 0.4, codes.shape)
    codes[:, 5::32] = activations[:, 5::32] = -127
    scales = np.repeat(2.0 ** random.integers(-3, 3, (ROWS, WIDTH // 32)), 32, 1)
    matrix = random_blocks(name, ROWS, 0.01, 100)
    weights = gguf.dequantize(*matrix).astype(np.float64)
    table = np.float32(activations * scales)
    for logits in logits_of(croft, table, matrix, 2.0**40, 2.0**80, device, [1, 3, ROWS]):
        rounded = (codes * scales)[: len(logits)]
        assert (abs(logits - rounded @ weights.T) < 1e-6 * abs(rounded) @ abs(weights.T)).all()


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
