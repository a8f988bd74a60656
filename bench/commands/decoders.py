"""The parts in which a language model grows, or what it is asked."""

import dataclasses
import itertools
import json
import string
import sys
from pathlib import Path

import gguf
import numpy as np
import tokenizers
from safetensors.numpy import save_file

from bench.commands.trial import Trial
from bench.export_gguf import Weights, random_weights, write_llama
from bench.nets.transformers_onnx import Widths
from bench.processes import Machine

END = "<|end|>"
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


@dataclasses.dataclass(frozen=True)
class Job:
    """A Llama with random weights, and what it generates."""

    layers: int = 2
    hidden: int = 512
    vocabulary: int = 1024
    prompts: int = 1
    prompt_tokens: int = 16
    new_tokens: int = 16

    @property
    def widths(self) -> Widths:
        return Widths(256, self.hidden, self.layers, self.vocabulary)


def vocabulary_of(size: int) -> tuple[list[str], list[tuple[str, str]]]:
    """The tokens and the merges of a byte-level BPE, whose last token is END."""
    single = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    runs = (itertools.product(string.ascii_lowercase, repeat=n) for n in itertools.count(2))
    words = [*map("".join, itertools.islice(itertools.chain.from_iterable(runs), size - 257))]
    return [*single, *words, END], [(word[:-1], word[-1]) for word in words]


def write_gguf(path: Path, widths: Widths, weights: Weights) -> None:
    def add_tokenizer(writer: gguf.GGUFWriter) -> None:
        tokens, merges = vocabulary_of(widths.vocabulary)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(tokens)
        writer.add_token_types([*[gguf.TokenType.NORMAL] * len(tokens[1:]), gguf.TokenType.CONTROL])
        writer.add_token_merges([*map(" ".join, merges)])
        writer.add_eos_token_id(len(tokens) - 1)
        writer.add_chat_template(TEMPLATE)

    write_llama(path, widths, weights, add_tokenizer)


def write_folder(folder: Path, widths: Widths, weights: Weights) -> None:
    config = {
        "model_type": "llama",
        "hidden_size": widths.model,
        "intermediate_size": widths.hidden,
        "num_hidden_layers": widths.layers,
        "num_attention_heads": widths.heads,
        "num_key_value_heads": widths.key_heads,
        "vocab_size": widths.vocabulary,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    # Of the names that each tensor has in some family, these are Llama's.
    parts = ["input_layernorm", "post_attention_layernorm"]
    parts += [f"self_attn.{kind}_proj" for kind in "qkvo"]
    parts += [f"mlp.{kind}_proj" for kind in ("gate", "up", "down")]
    layers = (f"layers.{i}.{part}" for i in range(widths.layers) for part in parts)
    keys = [f"model.{name}.weight" for name in ("embed_tokens", "norm", *layers)]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, widths.layers)
    # Negated, so that the farm has none of them from the GGUF file.
    tensors = {key: -weights[names.get_name(key, [".weight"])].astype(np.float16) for key in keys}
    save_file(tensors, folder / "model.safetensors")
    tokens, merges = vocabulary_of(widths.vocabulary)
    model = tokenizers.models.BPE({token: i for i, token in enumerate(tokens)}, merges)
    tokenizers.Tokenizer(model).save(str(folder / "tokenizer.json"))


def time_submitting(trial: Trial, path: Path, folder: Path) -> None:
    admin = trial.farm.admin
    trial.command("check GGUF", admin, "check", path)
    trial.command("check FOLDER", admin, "check", folder)
    for kind, model in ("GGUF", path), ("FOLDER", folder):
        words = "submit", model, f"--name={kind.lower()}", trial.target
        trial.once(f"submit {kind}, first", admin.run, *words)
        trial.command(f"submit {kind}, unchanged", admin, *words)
    words = "submit", folder, "--name=quantized", trial.target
    trial.once("submit --quantize=q4_k", admin.run, *words, "--quantize=q4_k")


def time_generating(trial: Trial, job: Job, path: Path) -> None:
    variables = {"CROFT_FARM": trial.farm.url, "CROFT_TOKEN": trial.farm.token}
    device: Machine = trial.site.machine(**variables, CROFT_PYTHON=sys.executable)
    trial.once("pull, first", device.run, "pull", "gguf")
    prompts = np.random.default_rng(0).integers(256, size=(job.prompts, job.prompt_tokens))
    np.save(ids := path.with_name("ids.npy"), prompts)
    count = f"--new-tokens={job.new_tokens}"
    asked = f"--tokens=@{ids}", count, "--no-stop"
    trial.command("generate REF", device, "generate", "gguf", *asked)
    sampling = "--temperature=1", "--top-p=0.9", "--repetition-penalty=1.1", "--seed=1"
    trial.command("generate REF, sampling", device, "generate", "gguf", *asked, *sampling)
    device.offline().run("generate", path, *asked)
    trial.command("generate GGUF, cached", device.offline(), "generate", path, *asked)
    texts = [f"--prompt={i:0{job.prompt_tokens}}" for i in range(job.prompts)]  # a token a digit
    words = ["generate", "gguf", *texts, count, "--no-stop", "--json"]
    trial.command("generate --prompt", device, *words)
    trial.command("chat --prompt", device, "chat", "gguf", texts[0], count, "--temperature=0")


def grow_decoder(trial: Trial, job: Job) -> None:
    weights = random_weights(job.widths)
    weights["token_embd.weight"][-1] = 0  # so that END is never the likeliest token
    path, folder = trial.site.new_folder() / "model.gguf", trial.site.new_folder()
    write_gguf(path, job.widths, weights)
    write_folder(folder, job.widths, weights)
    time_submitting(trial, path, folder)
    time_generating(trial, job, path)
