"""`croft chat` without --listen: one prompt, the lines of a file, or a person at a terminal."""

import contextlib
import importlib
import json
import sys
from collections.abc import Iterator
from typing import Any

import croft
from croft.text.model import TextModel
from croft.text.terminal import log, printable

CLEAR = "/clear"
EXITS = ("/exit", "/quit", "/bye")
KEYS = f"Ctrl-C cancels a reply, {CLEAR} starts a new conversation, and Ctrl-D or /exit ends it"


def show(pieces: Iterator[str], as_json: bool) -> str:
    text = []
    try:
        for piece in pieces:
            text.append(piece)
            if not as_json:
                print(printable(piece), end="", flush=True)
    finally:
        if text and not as_json:
            print(flush=True)
    if as_json:
        print(json.dumps({"text": "".join(text)}), flush=True)
    return "".join(text)


class Conversation:
    """`settings` are fields of croft.Sampling."""

    def __init__(
        self, model: TextModel, system: str | None, settings: dict[str, Any], as_json: bool
    ) -> None:
        self._model, self._settings, self._as_json = model, settings, as_json
        self._opening = [{"role": "system", "content": system}] if system else []
        self.clear()

    def clear(self) -> None:
        self._messages = self._opening

    def answer(self, text: str) -> None:
        """Prints the reply. A turn that fails or is interrupted is forgotten."""
        asked = [*self._messages, {"role": "user", "content": text}]
        reply = show(self._model.chat(asked, **self._settings), self._as_json)
        self._messages = [*asked, {"role": "assistant", "content": reply}]


def answer_lines(conversation: Conversation) -> None:
    for line in sys.stdin:
        for text in filter(None, map(str.strip, line.removeprefix("\ufeff").split("\r"))):
            conversation.answer(text)


def answer_person(conversation: Conversation) -> None:
    """Only the person ends this, so that no slip loses the conversation."""
    with contextlib.suppress(ModuleNotFoundError):
        # input() then edits lines, and takes a paste of several lines as one message.
        importlib.import_module("readline").parse_and_bind("set enable-bracketed-paste on")
    log(KEYS)
    while True:
        try:
            text = input("> ").strip()
        except KeyboardInterrupt:
            print("\n(Ctrl-D or /exit ends the chat)", file=sys.stderr)
            continue
        except EOFError:
            print(file=sys.stderr)
            return
        if text in EXITS:
            return
        if text == CLEAR:
            conversation.clear()
        elif text:
            try_turn(conversation, text)


def try_turn(conversation: Conversation, text: str) -> None:
    try:
        conversation.answer(text)
    except KeyboardInterrupt:
        pass
    except croft.ContextFullError as failure:
        log(f"error: {failure}. This turn is dropped; {CLEAR} starts a new conversation")
    except croft.InvalidError as failure:
        log(f"error: {failure}")
