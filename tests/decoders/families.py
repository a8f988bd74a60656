"""Small random models of each family, as Hugging Face folders and as GGUF files."""

import json
import math
import pathlib
import struct
import zlib

import gguf
import numpy as np

VOCABULARY, WIDTH, HIDDEN, LAYERS, EXPERTS = 48, 64, 96, 2, 6
TOKENS = np.random.RandomState(0).randint(VOCABULARY, size=65)
# logits.npz has transformers' logits after each of these tokens.
RECORDED = [0, 5, 30, 33, 59, 60, 63, 64]
LOGITS = pathlib.Path(__file__).with_name("logits.npz")

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": HIDDEN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-3,
    "pad_token_id": None,
}
LLAMA3 = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
FIRST_CONTEXT = "original_max_position_embeddings"
LONGROPE = {
    "type": "longrope",
    "short_factor": [1, 1.1, 1.2, 1.5, 2, 3],
    "long_factor": [1.5, 2, 4, 8, 16, 32],
}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 9}
MOE = {"num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": 32}

# The first word of each name is the model_type.
CASES = {
    "llama": {},
    "llama tied": {"tie_word_embeddings": True, "rope_theta": 100},
    "llama biases": {"attention_bias": True, "mlp_bias": True, "head_dim": 10},
    "llama linear": {"rope_scaling": {"type": "linear", "factor": 3}},
    "llama dynamic": {"rope_scaling": {"type": "dynamic", "factor": 3}},
    "llama 3": {"rope_scaling": {"rope_type": "llama3", FIRST_CONTEXT: 64} | LLAMA3},
    "mistral": {"sliding_window": 9},
    "qwen2": {"sliding_window": 9},
    "qwen2 window": {"sliding_window": 9, "use_sliding_window": True, "max_window_layers": 1},
    "qwen2 yarn": {"rope_scaling": {"type": "yarn", "factor": 4, FIRST_CONTEXT: 64}},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "qwen3 yarn": {
        "head_dim": 32,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 500,
            "factor": 4,
            FIRST_CONTEXT: 64,
            "beta_fast": 4,
            "beta_slow": 2,
            "truncate": False,
            "attention_factor": 1.25,
        },
    },
    "qwen3_moe": MOE | {"norm_topk_prob": True},
    "qwen3_moe mixed": MOE
    | {"mlp_only_layers": [0], "sliding_window": 9, "use_sliding_window": True},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma2 scalar": GEMMA | {"query_pre_attn_scalar": 40},
    "gemma3_text": GEMMA
    | {
        "sliding_window_pattern": 2,
        "rope_local_base_freq": 50,
        "rope_scaling": {"rope_type": "linear", "factor": 8},
    },
    "gemma3_text listed": GEMMA
    | {
        "layer_types": ["full_attention", "sliding_attention"],
        "attn_logit_softcapping": 2.0,
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": 900},
            "sliding_attention": {"rope_type": "default", "rope_theta": 20},
        },
    },
    "phi3": {"sliding_window": 9},
    "phi3 short": {"partial_rotary_factor": 0.75, "rope_scaling": LONGROPE, FIRST_CONTEXT: 128},
    "phi3 long": {"partial_rotary_factor": 0.75, "rope_scaling": LONGROPE, FIRST_CONTEXT: 32},
}
# llama.cpp does not write the settings that set these apart.
NOT_IN_GGUF = {
    "mistral",
    "qwen2 window",
    "qwen3_moe mixed",
    "gemma2 scalar",
    "gemma3_text listed",
}
GGUF_CASES = [name for name in CASES if name not in NOT_IN_GGUF]


def config_of(name):
    return {"model_type": name.split()[0]} | COMMON | CASES[name]


def head_size(config):
    return config.get("head_dim", WIDTH // config["num_attention_heads"])


def network_shapes(config, layer):
    if config["model_type"] == "phi3":
        return {"gate_up_proj": (2 * HIDDEN, WIDTH), "down_proj": (WIDTH, HIDDEN)}
    dense = "num_experts" not in config or layer in config.get("mlp_only_layers", [])
    hidden = HIDDEN if dense else config["moe_intermediate_size"]
    one = {"gate_proj": (hidden, WIDTH), "up_proj": (hidden, WIDTH), "down_proj": (WIDTH, hidden)}
    if dense:
        return one
    each = {f"experts.{i}.{part}": one[part] for i in range(EXPERTS) for part in one}
    return {"gate": (EXPERTS, WIDTH)} | each


def layer_shapes(config, layer):
    family, size = config["model_type"], head_size(config)
    rows = {"q": 4 * size, "k": 2 * size, "v": 2 * size}
    rows = {"qkv": 8 * size} if family == "phi3" else rows
    parts = {f"self_attn.{part}_proj": (count, WIDTH) for part, count in rows.items()}
    biased = set(parts) if family == "qwen2" else set()
    parts["self_attn.o_proj"] = (WIDTH, 4 * size)
    parts |= {f"mlp.{part}": shape for part, shape in network_shapes(config, layer).items()}
    biased = set(parts) if config.get("mlp_bias") else biased
    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] if "gemma" in family else []
    parts |= {f"{norm}_layernorm": (WIDTH,) for norm in norms}
    if family.startswith(("qwen3", "gemma3")):
        parts |= {"self_attn.q_norm": (size,), "self_attn.k_norm": (size,)}
    shapes = {f"{part}.weight": shape for part, shape in parts.items()}
    return shapes | {f"{part}.bias": parts[part][:1] for part in biased}


def weights_of(config):
    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    is_gemma = "gemma" in config["model_type"]
    if not config.get("tie_word_embeddings", is_gemma):
        shapes["lm_head.weight"] = (VOCABULARY, WIDTH)
    for layer in range(LAYERS):
        shapes |= {f"model.layers.{layer}.{k}": v for k, v in layer_shapes(config, layer).items()}
    weights = {}
    for key, shape in shapes.items():
        # RandomState, unlike a Generator, draws the same numbers in every version of numpy.
        normal = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
        mean = "norm" in key and not is_gemma
        spread = 0.3 if len(shape) == 1 else shape[1] ** -0.5
        weights[key] = (mean + spread * normal).astype(np.float32)
    return weights


def write_safetensors(path, weights):
    header, offset = {}, 0
    for key, array in weights.items():
        kind = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}[array.dtype.name]
        span = [offset, offset := offset + array.nbytes]
        header[key] = {"dtype": kind, "shape": array.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    data = b"".join(array.tobytes() for array in weights.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_folder(folder, config, weights=None):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    write_safetensors(folder / "model.safetensors", weights or weights_of(config))
    return folder


def architecture_of(config):
    return config["model_type"].replace("_text", "").replace("_", "")


def rope_of(config):
    return config.get("rope_scaling") or config.get("rope_parameters") or {}


def gguf_settings(config):
    """The keys that llama.cpp's converter writes, less the architecture's name."""
    family, rope, size = config["model_type"], rope_of(config), head_size(config)
    kind = rope.get("rope_type", rope.get("type"))
    base = config.get("rope_theta", 1e6 if family == "gemma3_text" else 1e4)
    keys = {
        "context_length": config["max_position_embeddings"],
        "embedding_length": WIDTH,
        "feed_forward_length": HIDDEN,
        "block_count": LAYERS,
        "expert_count": config.get("num_experts"),
        "expert_used_count": config.get("num_experts_per_tok"),
        "expert_shared_feed_forward_length": 0 if family == "qwen3_moe" else None,
        "attn_logit_softcapping": config.get("attn_logit_softcapping"),
        "final_logit_softcapping": config.get("final_logit_softcapping"),
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config.get("head_dim"),
        "attention.value_length": config.get("head_dim"),
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.sliding_window": None if family == "qwen2" else config.get("sliding_window"),
        "attention.sliding_window_pattern": config.get("sliding_window_pattern"),
        "rope.dimension_count": int(size * config.get("partial_rotary_factor", 1)),
        "rope.freq_base": float(rope.get("rope_theta", base)),
        "rope.freq_base_swa": config.get("rope_local_base_freq"),
        "rope.scaling.original_context_length": (config | rope).get(FIRST_CONTEXT),
    }
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": float(rope["factor"])}
        keys |= {
            f"rope.scaling.yarn_{k}": rope.get(k) for k in ("beta_fast", "beta_slow", "truncate")
        }
        keys["rope.scaling.yarn_attn_factor"] = rope.get("attention_factor")
    if kind == "longrope":
        stretch = math.log(keys["context_length"], config[FIRST_CONTEXT])
        keys["rope.scaling.attn_factor"] = math.sqrt(stretch)
    return {key: value for key, value in keys.items() if value is not None}


def gguf_rope_tensors(config):
    rope = rope_of(config)
    if rope.get("rope_type") == "llama3":
        turns = rope[FIRST_CONTEXT] / (2 * np.pi) * 1e4 ** -(np.arange(8) / 8)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return {"rope_freqs.weight": np.float32(1 / ((1 - kept) / rope["factor"] + kept))}
    lists = [name for name in ("long", "short") if f"{name}_factor" in rope]
    return {f"rope_factors_{name}.weight": np.float32(rope[f"{name}_factor"]) for name in lists}


def gguf_tensors(config):
    """The weights, as llama.cpp's converter names and changes them."""
    architecture = architecture_of(config)
    number = next(k for k, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, weights = gguf.get_tensor_name_map(number, LAYERS), weights_of(config)
    tensors = gguf_rope_tensors(config)
    for key, array in weights.items():
        if ".experts." in key and ".experts.0." not in key:
            continue
        if ".experts." in key:
            each = [weights[key.replace(".experts.0.", f".experts.{i}.")] for i in range(EXPERTS)]
            key, array = key.replace(".experts.0.", ".experts."), np.stack(each)
        if architecture == "llama" and ("q_proj" in key or "k_proj" in key):
            halves = array.reshape(-1, 2, head_size(config) // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        if "gemma" in architecture and "norm" in key:
            array = array + 1
        tensors[names.get_name(key, try_suffixes=(".weight", ".bias"))] = array
    return tensors


def write_gguf(path, architecture, settings, tensors, metadata=None, **options):
    """A tensor is an array of floats, or its bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    named = {f"{architecture}.{key}": value for key, value in settings.items()}
    for key, value in (named | (metadata or {})).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        array, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_as_gguf(path, config, **options):
    settings, tensors = gguf_settings(config), gguf_tensors(config)
    return write_gguf(path, architecture_of(config), settings, tensors, **options)
