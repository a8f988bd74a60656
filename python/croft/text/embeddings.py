"""Sentence embeddings, from an ONNX encoder that carries its tokenizer."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from croft.errors import ContextFullError, InvalidError, UnsupportedError
from croft.generation import token_array
from croft.model import Model
from croft.tensors import Array
from croft.text.files import Files
from croft.text.tokenizer import Tokenizer

INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
# As sentence-transformers calls them, by the ends of the keys that its older versions write.
POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "lasttoken"}
MODULES = ("Transformer", "Pooling", "Normalize", "Dropout")
CALL_TOKENS = 4096  # with padding


def is_encoder(model: Model) -> bool:
    inputs = {port.name for port in model.inputs}
    return "input_ids" in inputs and inputs <= INPUTS and result_number(model) is not None


def result_number(model: Model) -> int | None:
    names = [port.name for port in model.results]
    if "sentence_embedding" in names:
        return names.index("sentence_embedding")
    return 0 if len(model.results[0].shape) == 3 and names[0] != "logits" else None


def refuse(files: Files, what: str) -> NoReturn:
    raise UnsupportedError(
        f"unsupported {what} in {files.owner}: export a graph with the output sentence_embedding, "
        "as `optimum-cli export onnx` does for a model of sentence-transformers"
    )


def find_pooling(files: Files) -> str:
    """The name of its settings. Any module that would change an embedding is refused."""
    for folder, slash, _ in (name.partition("/") for name in files.names):
        if slash and folder != "1_Pooling":
            refuse(files, f"module {folder}")
    if "modules.json" not in files.names:
        return "1_Pooling/config.json"
    modules, name = files.json("modules.json"), None
    if not isinstance(modules, list) or not all(isinstance(each, dict) for each in modules):
        raise files.fault("modules.json", "it is not a list of objects")
    for module in modules:
        kind = str(module.get("type"))
        if not kind.startswith("sentence_transformers.") or kind.split(".")[-1] not in MODULES:
            refuse(files, f"module {kind}")
        if kind.endswith(".Pooling"):
            name = f"{module.get('path')}/config.json"
    if name is None:
        raise files.fault("modules.json", "it lists no pooling")
    if name not in files.names:
        raise files.fault("modules.json", f"the build lacks {name}: submit it with --file={name}")
    return name


def read_pooling(files: Files) -> str:
    settings = files.settings(find_pooling(files))
    older = [
        key.removeprefix("pooling_mode_")
        for key, value in settings.items()
        if key.startswith("pooling_mode_") and value
    ]
    given = settings.get("pooling_mode", [POOLINGS.get(key, key) for key in older] or "mean")
    pooling = " and ".join(map(str, given)) if isinstance(given, list) else str(given)
    if pooling not in POOLINGS.values():
        refuse(files, f"pooling {pooling}")
    return pooling


def read_prompt(files: Files) -> str:
    """What sentence-transformers puts before each text by default."""
    settings = files.settings("config_sentence_transformers.json")
    prompt = str((settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or "")
    if prompt and not files.settings("1_Pooling/config.json").get("include_prompt", True):
        raise UnsupportedError(f"unsupported pooling that leaves out the prompt in {files.owner}")
    return prompt


class Embedder:
    """It takes the result "sentence_embedding", or else pools the first result. Any thread may use
    it."""

    def __init__(self, model: Model) -> None:
        if not is_encoder(model):
            raise InvalidError(f"{model!r} is not a text embedding model")
        files = Files.of(model)
        self.model = model
        self.tokenizer = Tokenizer(files)
        is_pooled = len(model.results[result_number(model) or 0].shape) < 3
        self._pooling = None if is_pooled else read_pooling(files)
        self._prompt = read_prompt(files)
        self._lowers = files.settings("sentence_bert_config.json").get("do_lower_case")
        limits = [
            files.settings("config.json").get("max_position_embeddings"),
            self.tokenizer.settings.get("model_max_length"),
        ]
        self.context = int(min(limit for limit in [*limits, 2**31] if limit))
        self._pads = any(p.name == "attention_mask" and p.shape[0] is None for p in model.inputs)

    def __call__(self, texts: Sequence[str | Sequence[int]]) -> Array:
        """A row of length 1 for each text, or list of tokens."""
        prompts = [token_array(self.encode(t) if isinstance(t, str) else t) for t in texts]
        if not prompts or not all(map(len, prompts)):
            raise InvalidError("there is nothing to embed")
        if (longest := max(map(len, prompts))) > self.context:
            raise ContextFullError(
                f"the context is full: it holds {self.context} tokens, and a text has {longest}"
            )
        order = sorted(range(len(prompts)), key=lambda number: -len(prompts[number]))
        parts, done = [], 0
        while done < len(order):
            count = max(CALL_TOKENS // len(prompts[order[done]]), 1) if self._pads else 1
            parts.append(self._embed([prompts[number] for number in order[done : done + count]]))
            done += count
        embeddings: Array = np.concatenate(parts)[np.argsort(order)]
        embeddings /= np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
        return embeddings

    def encode(self, text: str) -> list[int]:
        """The tokens that are embedded for a text, with the model's default prompt and case."""
        text = self._prompt + text
        return self.tokenizer.encode(text.lower() if self._lowers else text)

    def _embed(self, prompts: list[Array]) -> Array:
        """The longest comes first."""
        lengths = np.array(list(map(len, prompts)))
        positions = np.tile(np.arange(lengths[0]), (len(prompts), 1))
        mask = positions < lengths[:, None]
        tokens = np.zeros_like(positions)
        tokens[mask] = np.concatenate(prompts)
        given = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        inputs = [given.get(p.name, tokens * 0).astype(p.dtype) for p in self.model.inputs]
        states: Array = self.model.run(inputs)[result_number(self.model) or 0].astype(np.float32)
        if self._pooling == "mean":
            states = np.sum(states, axis=1, where=mask[..., None])
        elif self._pooling:
            chosen = 0 if self._pooling == "cls" else lengths - 1
            states = states[np.arange(len(prompts)), chosen]
        return states
