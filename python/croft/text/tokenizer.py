"""Text to tokens and back, such that a user's text never becomes a special token.

`tokenizers` finds special tokens before it normalises the text between them. So where a user's
text spells one, its first character is swapped for a stand-in, which the normaliser swaps back.
Any other text is tokenised exactly as it would have been.
"""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import tokenizers
from tokenizers import normalizers

from croft.errors import Error, InvalidError, NotFoundError
from croft.text import gguf
from croft.text.files import Files
from croft.text.template import compile_template

Message = Mapping[str, Any]

FIRST_STAND_IN = 0x10F000  # in the last plane for private use
# Templates spell special tokens from roles, as in "<|" + role + "|>".
ROLES = ("system", "user", "assistant", "tool")
NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token")


class Guard:
    """Hides some tokens in a text, and also the start of one at its end, which the next text of a
    template might complete."""

    def __init__(self, tokens: Collection[str], stand_ins: Mapping[str, str]) -> None:
        self._tokens = set(tokens)
        self._lengths = {len(token) for token in tokens}
        self._starts = {token[:length] for token in tokens for length in range(1, len(token))}
        self._stand_ins = stand_ins
        firsts = "".join({re.escape(token[0]) for token in tokens})
        self._firsts = re.compile(f"[{firsts}]" if firsts else "(?!)")

    def hide(self, value: Any) -> Any:
        """Of a text, or of each text in nested lists and mappings."""
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return list(map(self.hide, value))
        if not isinstance(value, str):
            return value
        end, longest = len(value.rstrip()), max(self._lengths, default=0)

        def swap(first: re.Match[str]) -> str:
            at = first.start()
            spells = any(value[at : at + length] in self._tokens for length in self._lengths)
            starts = end - at < longest and value[at:end] in self._starts
            return self._stand_ins[first[0]] if spells or starts else first[0]

        return self._firsts.sub(swap, value)


def read_settings(files: Files, name: str) -> dict[str, Any]:
    """Those that are set. Each named token, and the default chat template, becomes a text."""
    settings = {key: value for key, value in files.settings(name).items() if value}
    for key in settings.keys() & {*NAMED_TOKENS, "chat_template"}:
        value = settings[key]
        if isinstance(value, list) and all(isinstance(each, dict) for each in value):
            value = next((v.get("template") for v in value if v.get("name") == "default"), "")
        settings[key] = value.get("content") if isinstance(value, dict) else value
        if not isinstance(settings[key], str):
            raise files.fault(name, f"its {key} is not a string")
    return settings


def read_tokenizer(files: Files) -> tuple[Any, dict[str, Any]]:
    """With its settings. A file that was given with a GGUF counts before what that holds."""
    name = "tokenizer.json" if "tokenizer.json" in files.names else "gguf_tokenizer.json"
    if name not in files.names:
        raise NotFoundError(f"{files.owner} has no tokenizer: submit it with --file=tokenizer.json")
    metadata = files.settings("gguf_tokenizer.json")
    try:
        settings = gguf.settings_of(metadata) if metadata else {}
        if name == "tokenizer.json":
            made = tokenizers.Tokenizer.from_str(files.text(name))
        else:
            made = gguf.tokenizer_of(metadata)
    except Error:
        raise
    except Exception as cause:  # `tokenizers` raises nothing narrower
        raise files.fault(name, f"it is not a valid tokenizer, or is cut short: {cause}") from None
    for other in ("special_tokens_map.json", "tokenizer_config.json", "chat_template.json"):
        settings |= read_settings(files, other)
    if "chat_template.jinja" in files.names:
        settings["chat_template"] = files.text("chat_template.jinja")
    return made, settings


class Tokenizer:
    """A build's tokenizer and chat template. Any thread may use it."""

    def __init__(self, files: Files) -> None:
        self._owner = files.owner
        self._tokenizer, self.settings = read_tokenizer(files)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.template: str | None = self.settings.get("chat_template") or None
        self.named_tokens = {k: self.settings[k] for k in NAMED_TOKENS if self.settings.get(k)}
        self._guard_special_tokens()

    def _guard_special_tokens(self) -> None:
        added = self._tokenizer.get_added_tokens_decoder()
        special = {t.content for t in added.values() if t.special}
        special |= {t.content for t in added.values()} & set(self.named_tokens.values())
        # Some models do not call the tokens that mark turns special. A template also looks for
        # such tokens in earlier replies, as it does for </think>, so there they stay.
        guarded = {
            number: token
            for number, token in added.items()
            if token.content in special
            or (token.content.strip() and token.content in (self.template or ""))
        }
        late = [token for token in guarded.values() if token.normalized]
        self._tokenizer.add_tokens(
            [
                tokenizers.AddedToken(
                    t.content, lstrip=t.lstrip, rstrip=t.rstrip, special=t.special, normalized=False
                )
                for t in late
            ]
        )
        self._guarded = {number: token.content for number, token in guarded.items()}
        firsts = sorted({token[0] for token in self._guarded.values()})
        self._stand_ins = {first: chr(FIRST_STAND_IN + n) for n, first in enumerate(firsts)}
        self._user_guard = Guard(self._guarded.values(), self._stand_ins)
        self._reply_guard = Guard(special, self._stand_ins)
        steps = [normalizers.Replace(other, first) for first, other in self._stand_ins.items()]
        steps += [self._tokenizer.normalizer] if self._tokenizer.normalizer else []
        self._tokenizer.normalizer = normalizers.Sequence(steps)

    def _tokenize(self, text: str, adds_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidError("the text is not valid Unicode") from None
        [encoding] = self._tokenizer.encode_batch([text], add_special_tokens=adds_special_tokens)
        tokens = []
        for number, spelled, (start, end) in zip(
            encoding.ids, encoding.tokens, encoding.offsets, strict=True
        ):
            # A Unigram model has special tokens among its own pieces, and finds them by itself.
            token = self._guarded.get(number)
            if token and spelled == token and start < end and token not in text[start:end]:
                if token != self.named_tokens.get("unk_token") and len(token) > 1:
                    pieces = map(self._tokenizer.model.tokenize, token)
                    tokens += [piece.id for character in pieces for piece in character]
                    continue
            tokens.append(number)
        return tokens

    def encode(self, text: str) -> list[int]:
        """With the special tokens that the tokenizer itself adds, such as BOS, and no others."""
        return self._tokenize(self._user_guard.hide(text), True)

    def check_template(self) -> str:
        """Returns the chat template, or raises InvalidError if there is none."""
        if self.template is None:
            raise InvalidError(
                f"{self._owner} has no chat template. If it is a base model, use its instruct "
                "version, or continue plain text with `croft generate` or /v1/completions. "
                "To add a template, submit it with --file=chat_template.jinja"
            )
        return self.template

    @functools.cached_property
    def _render(self) -> Callable[[dict[str, Any]], str]:
        return compile_template(self.check_template())

    def encode_chat(
        self, messages: Sequence[Message], variables: Mapping[str, Any] | None = None
    ) -> list[int]:
        """The prompt for the assistant's next turn. `variables` go to the template."""
        hidden = []
        for message in messages:
            if message.get("role") not in ROLES:
                raise InvalidError(f"a message's role must be one of {', '.join(ROLES)}")
            guard = self._reply_guard if message["role"] == "assistant" else self._user_guard
            hidden.append(guard.hide(message))
        given = {"add_generation_prompt": True, "tools": None, "documents": None}
        given |= self._user_guard.hide(variables or {})
        return self._tokenize(self._render(given | self.named_tokens | {"messages": hidden}), False)

    def token_of(self, spelling: str) -> int | None:
        number: int | None = self._tokenizer.token_to_id(spelling)
        return number

    def decode(self, tokens: Sequence[int]) -> str:
        """It leaves special tokens out."""
        return str(self._tokenizer.decode(tokens))
