"""Generating token ids with a language model. croft.text does the same for text."""

import dataclasses
import operator
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from croft import _native
from croft.errors import ContextFullError, InvalidError
from croft.model import Model
from croft.tensors import Array

Ending = Literal["stop", "limit", "context"]
ENDINGS: tuple[Ending | None, ...] = (None, "stop", "limit", "context")  # by CroftEnding


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How tokens are chosen, as in CroftSampling. A setting that is 0 has no effect."""

    temperature: float = 0
    top_k: int = 0
    top_p: float = 0
    min_p: float = 0
    repetition_penalty: float = 0
    presence_penalty: float = 0
    frequency_penalty: float = 0
    seed: int | None = None
    new_tokens: int = 0
    stop_tokens: Sequence[int] = ()


class Token(NamedTuple):
    sequence: int
    token: int
    ending: Ending | None


class Counts(NamedTuple):
    """As in CroftGeneratorFacts."""

    running: int
    reused_tokens: int
    prompt_tokens: int
    step_tokens: int
    prompt_seconds: float
    step_seconds: float


def token_array(tokens: Sequence[int] | Array) -> Array:
    array = np.asarray(tokens)
    narrow = array.astype(np.int32) if array.dtype.kind in "iu" or not array.size else None
    if narrow is None or array.ndim != 1 or (narrow != array).any():
        raise InvalidError("tokens must be a flat list of integer ids below 2**31")
    return narrow


class Generator:
    """Runs up to `sequences` sequences together, and keeps their KV cache on the model's device.

    Load the model with function="generate". `sampling` has the model's own settings and stop
    tokens, and the methods take any of its fields as keywords.
    """

    def __init__(
        self, model: Model, *, sequences: int = 8, context: int = 0, chunk_tokens: int = 0
    ) -> None:
        self.model = model
        opened = _native.open_generator(model._open_handle(), sequences, context, chunk_tokens)
        self._handle, self.context, self.vocabulary, settings, stop_tokens = opened
        stops = tuple(np.frombuffer(stop_tokens, np.int32).tolist())
        self.sampling = Sampling(*settings, stop_tokens=stops)
        self._lock = threading.RLock()
        self._awaited_logits: dict[int, Array] = {}  # keeps them alive until they are written

    def add(
        self, prompt: Sequence[int] | Array, *, logits: Array | None = None, **settings: Any
    ) -> int:
        """Adds a sequence, and returns its id. `logits` receives the last prompt token's logits."""
        chosen = dataclasses.replace(self.sampling, **settings)
        tokens = token_array(prompt)
        if len(tokens) > self.context:
            raise self.context_full(f"the prompt has {len(tokens)}")
        if logits is not None and not (
            logits.dtype == np.float32 and logits.size == self.vocabulary and logits.flags.carray
        ):
            raise InvalidError(f"logits must be a writable, contiguous float32[{self.vocabulary}]")
        numbers = dataclasses.astuple(chosen)[:7]
        seed = chosen.seed is not None, operator.index(chosen.seed or 0)
        stops = token_array(chosen.stop_tokens)
        room = bytearray() if logits is None else logits
        with self._lock:
            try:
                sequence = _native.add_sequence(
                    self._handle, tokens, numbers, *seed, chosen.new_tokens, stops, room
                )
            except OverflowError:
                raise InvalidError("a sampling setting is too large") from None
            if logits is not None:
                self._awaited_logits[sequence] = logits
        return sequence

    def step(self) -> list[Token]:
        """Prefills a chunk of one prompt, or decodes one token for each running sequence.

        It releases the GIL. A failure ends all sequences.
        """
        with self._lock:
            tokens = [Token(*made[:2], ENDINGS[made[2]]) for made in _native.step(self._handle)]
            for token in tokens:
                self._awaited_logits.pop(token.sequence, None)
        return tokens

    def remove(self, sequence: int) -> None:
        """Ends a sequence early. It does nothing if that has ended."""
        with self._lock:
            _native.remove_sequence(self._handle, sequence)
            self._awaited_logits.pop(sequence, None)

    @property
    def counts(self) -> Counts:
        with self._lock:
            return Counts(*_native.generator_counts(self._handle))

    def generate(self, prompt: Sequence[int] | Array, **settings: Any) -> Iterator[int]:
        """Yields the new token ids of one prompt. No other sequence may be running."""
        with self._lock:
            if self.counts.running:
                raise InvalidError("generate runs one sequence at a time: use add and step")
            sequence = self.add(prompt, **settings)
        try:
            while self.counts.running:
                for token in self.step():
                    yield token.token
                    if token.ending == "context":
                        raise self.context_full("the reply had not ended")
        finally:
            self.remove(sequence)

    def context_full(self, circumstance: str) -> ContextFullError:
        return ContextFullError(
            f"the context is full: it holds {self.context} tokens, and {circumstance}"
        )
