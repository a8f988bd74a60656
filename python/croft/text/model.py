"""A language model that takes and gives text."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import croft
from croft.submission import FilePath
from croft.text.files import Files
from croft.text.reply import Reply
from croft.text.tokenizer import Message, Tokenizer

GENERATE = "generate"  # CROFT_GENERATE


class TextModel:
    """A language model with its tokenizer and chat template.

    `options` go to croft.Generator. The methods take the fields of croft.Sampling as `settings`,
    and `stop` lists strings that end the reply and are left out of it.
    """

    def __init__(self, model: croft.Model, **options: int) -> None:
        self.model = model
        self.generator = croft.Generator(model, **options)
        self.tokenizer = Tokenizer(Files.of(model))
        own = self.generator.sampling
        end = self.tokenizer.token_of(self.tokenizer.named_tokens.get("eos_token", ""))
        if end is not None and end not in own.stop_tokens:
            self.generator.sampling = dataclasses.replace(own, stop_tokens=(*own.stop_tokens, end))

    def chat(
        self,
        messages: Sequence[Message],
        *,
        stop: Sequence[str] = (),
        variables: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Iterator[str]:
        """Streams the assistant's reply. `variables` go to the chat template."""
        prompt = self.tokenizer.encode_chat(messages, variables)
        return self._stream(prompt, Reply(self.tokenizer, texts_of(stop)), settings)

    def complete(
        self, text: str | Sequence[int], *, stop: Sequence[str] = (), **settings: Any
    ) -> Iterator[str]:
        """Streams the continuation of a text. To include special tokens, give token ids instead."""
        prompt = self.tokenizer.encode(text) if isinstance(text, str) else list(map(int, text))
        return self._stream(prompt, Reply(self.tokenizer, texts_of(stop), prompt), settings)

    def _stream(self, prompt: list[int], reply: Reply, settings: dict[str, Any]) -> Iterator[str]:
        stop_tokens = settings.get("stop_tokens", self.generator.sampling.stop_tokens)
        tokens: Any = self.generator.generate(prompt, **settings)
        with contextlib.closing(tokens):
            for token in tokens:
                if piece := reply.take(None if token in stop_tokens else token):
                    yield piece
                if reply.stopped:
                    return
        if piece := reply.take(None, last=True):
            yield piece


def texts_of(stop: Sequence[str]) -> Sequence[str]:
    return [stop] if isinstance(stop, str) else stop


def load(
    source: FilePath | croft.Build,
    device: str | croft.Device = "cpu",
    *,
    threads: int | None = None,
    context: int = 0,
) -> TextModel:
    """As croft.load, for one conversation at a time."""
    model = croft.load(source, device, function=GENERATE, threads=threads)
    return TextModel(model, sequences=1, context=context)
