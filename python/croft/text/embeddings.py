"""Sentence embeddings, from an ONNX encoder that carries its tokenizer."""

from collections.abc import Sequence

import numpy as np

from croft.errors import ContextFullError, InvalidError, UnsupportedError
from croft.generation import token_array
from croft.model import Model
from croft.tensors import Array
from croft.text.files import Files
from croft.text.tokenizer import Tokenizer

INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
POOLINGS = ("mean_tokens", "cls_token", "lasttoken")  # as sentence-transformers calls them
CALL_TOKENS = 4096  # with padding


def is_encoder(model: Model) -> bool:
    inputs = {port.name for port in model.inputs}
    return "input_ids" in inputs and inputs <= INPUTS and result_number(model) is not None


def result_number(model: Model) -> int | None:
    names = [port.name for port in model.results]
    if "sentence_embedding" in names:
        return names.index("sentence_embedding")
    return 0 if len(model.results[0].shape) == 3 and names[0] != "logits" else None


def read_pooling(files: Files) -> str:
    chosen = [
        key.removeprefix("pooling_mode_")
        for key, value in files.settings("1_Pooling/config.json").items()
        if key.startswith("pooling_mode_") and value
    ] or ["mean_tokens"]
    if len(chosen) > 1 or chosen[0] not in POOLINGS:
        raise UnsupportedError(f"unsupported pooling in {files.owner}: {' and '.join(chosen)}")
    return chosen[0]


class Embedder:
    """It takes the result "sentence_embedding", or else pools the first result. Any thread may use
    it."""

    def __init__(self, model: Model) -> None:
        if not is_encoder(model):
            raise InvalidError(f"{model!r} is no encoder of text")
        files = Files.of(model)
        self.model = model
        self.tokenizer = Tokenizer(files)
        self._pooling = read_pooling(files)
        limits = [
            files.settings("config.json").get("max_position_embeddings"),
            self.tokenizer.settings.get("model_max_length"),
        ]
        self.context = int(min(limit for limit in [*limits, 2**31] if limit))
        self._pads = any(p.name == "attention_mask" and p.shape[0] is None for p in model.inputs)

    def __call__(self, texts: Sequence[str | Sequence[int]]) -> Array:
        """A row of length 1 for each text, or list of tokens."""
        prompts = [
            token_array(self.tokenizer.encode(text) if isinstance(text, str) else text)
            for text in texts
        ]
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
        if states.ndim == 3 and self._pooling == "mean_tokens":
            states = np.sum(states, axis=1, where=mask[..., None])
        elif states.ndim == 3:
            chosen = 0 if self._pooling == "cls_token" else lengths - 1
            states = states[np.arange(len(prompts)), chosen]
        return states
