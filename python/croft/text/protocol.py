"""Reading the requests of OpenAI's API. Whatever would change the reply and is not supported is
refused by name."""

import dataclasses
from typing import Any

from croft.errors import InvalidError

MAX_CHOICES = 64
MAX_STOPS = 16
MAX_STOP_LENGTH = 1024

# Each with the values, besides null, that ask for nothing.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "audio": (),
    "best_of": (1,),
    "dimensions": (),
    "echo": (False,),
    "functions": ([],),
    "logit_bias": ({},),
    "logprobs": (False,),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "tools": ([],),
}
REALS = (
    *("temperature", "top_p", "min_p"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)
WHOLE_NUMBERS = {
    "top_k": "top_k",
    "seed": "seed",
    "max_tokens": "new_tokens",
    "max_completion_tokens": "new_tokens",
}
KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", dict: "an object"}


def field(body: dict[str, Any], key: str, kind: type, otherwise: Any = None) -> Any:
    value = body.get(key)
    if value is None:
        return otherwise
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise InvalidError(f"{key} must be {KIND_NAMES[kind]}")
    return value


def check_supported(body: Any) -> dict[str, Any]:
    if not isinstance(body, dict):
        raise InvalidError("the request must be a JSON object")
    for key, harmless in UNSUPPORTED.items():
        value = body.get(key)
        if value is not None and not any(value == v and type(value) is type(v) for v in harmless):
            raise InvalidError(f"{key} is not supported")
    return body


@dataclasses.dataclass(frozen=True)
class Completion:
    """What the two routes that generate have in common."""

    settings: dict[str, Any]  # of croft.Sampling
    stop: list[str]
    choices: int  # for each prompt
    streams: bool
    streams_usage: bool


def read_settings(body: dict[str, Any]) -> dict[str, Any]:
    settings = {key: field(body, key, float) for key in REALS if body.get(key) is not None}
    for key, name in WHOLE_NUMBERS.items():
        if body.get(key) is not None:
            settings[name] = field(body, key, int)
    if settings.get("new_tokens", 1) < 1:
        raise InvalidError("max_tokens must be at least 1")
    if settings.get("top_k") == -1:  # as vLLM's clients say "all"
        settings["top_k"] = 0
    if settings.get("top_p") == 0:  # here that is the likeliest token alone
        settings["temperature"] = 0
    return settings


def read_completion(body: dict[str, Any]) -> Completion:
    stop = body.get("stop") or []
    stop = [stop] if isinstance(stop, str) else stop
    if not isinstance(stop, list) or not all(isinstance(text, str) for text in stop):
        raise InvalidError("stop must be a string or a list of strings")
    if len(stop) > MAX_STOPS or any(len(text) > MAX_STOP_LENGTH for text in stop):
        raise InvalidError(f"stop takes up to {MAX_STOPS} strings of {MAX_STOP_LENGTH} characters")
    choices = field(body, "n", int, 1)
    if choices not in range(1, MAX_CHOICES + 1):
        raise InvalidError(f"n must be from 1 to {MAX_CHOICES}")
    usage = field(field(body, "stream_options", dict, {}), "include_usage", bool, False)
    return Completion(read_settings(body), stop, choices, field(body, "stream", bool, False), usage)


def read_content(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
        for part in content
    ):
        return "".join(part["text"] for part in content)
    raise InvalidError("a message's content must be a string, or a list of text parts")


def read_messages(body: dict[str, Any]) -> list[dict[str, Any]]:
    messages = body.get("messages")
    if not (messages and isinstance(messages, list) and all(type(m) is dict for m in messages)):
        raise InvalidError("messages must be a list of one or more objects")
    return [
        {
            **{key: value for key, value in message.items() if value is not None},
            "role": "system" if message.get("role") == "developer" else message.get("role"),
            "content": read_content(message.get("content")),
        }
        for message in messages
    ]


def is_tokens(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(type(token) is int for token in value)


def read_texts(body: dict[str, Any], key: str, most: int) -> list[str | list[int]]:
    given = body.get(key)
    texts = [given] if isinstance(given, str) or is_tokens(given) else given
    if not isinstance(texts, list) or not all(isinstance(t, str) or is_tokens(t) for t in texts):
        raise InvalidError(f"{key} must be a string, a list of token ids, or a list of those")
    if not 0 < len(texts) <= most:
        raise InvalidError(f"{key} takes from 1 to {most} items")
    return texts
