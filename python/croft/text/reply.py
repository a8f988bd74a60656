"""New tokens as text, piece by piece."""

from collections.abc import Sequence

from croft.text.tokenizer import Tokenizer

MOST_PENDING_TOKENS = 8  # no character is spread over so many


class Reply:
    """Holds back half a character, and the start of a stop text, until the rest shows what it is.

    `before` are tokens that the text continues, since a token at the very start may lose its space.
    """

    def __init__(
        self, tokenizer: Tokenizer, stop: Sequence[str] = (), before: Sequence[int] = ()
    ) -> None:
        self.stopped = False  # at one of the texts
        self._decode = tokenizer.decode
        self._stop = [text for text in stop if text]
        self._before = list(before[-MOST_PENDING_TOKENS:])
        self._before_length = len(self._decode(self._before))
        self._pending: list[int] = []
        self._held = ""

    def take(self, token: int | None, last: bool = False) -> str:
        """The text that can be shown now."""
        self._pending += [] if token is None else [token]
        text = self._decode(self._before + self._pending)
        if text.endswith("\ufffd") and not last and len(self._pending) < MOST_PENDING_TOKENS:
            return ""
        fresh = text[self._before_length :]
        if alone := self._decode(self._pending):
            self._before, self._before_length = self._pending, len(alone)
        elif fresh or not self._before:
            self._before = (self._before + self._pending)[-MOST_PENDING_TOKENS:]
            self._before_length = len(self._decode(self._before))
        self._pending = []
        return self._release(self._held + fresh, last) if self._stop else fresh

    def _release(self, text: str, last: bool) -> str:
        found = [at for at in map(text.find, self._stop) if at >= 0]
        self.stopped = bool(found)
        shown = min(found, default=len(text))
        if not found and not last:
            starts = (at for at in range(len(text)) if self._starts_a_stop(text[at:]))
            shown = next(starts, shown)
        self._held = "" if found else text[shown:]
        return text[:shown]

    def _starts_a_stop(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stop)
