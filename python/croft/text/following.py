"""The build that a server answers with, which follows its reference."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Iterator

import croft
from croft.text.batcher import Batcher
from croft.text.embeddings import Embedder, is_encoder
from croft.text.model import TextModel
from croft.text.template import compile_template
from croft.text.terminal import log

POLL_SECONDS = 0.2
LONGEST_RETRY_SECONDS = 60


class Served:
    """One build, as a decoder or as an encoder."""

    def __init__(self, open_model: Callable[[], croft.Model], options: dict[str, int]) -> None:
        self.model = open_model()
        self.reference = f"{self.model.name}@{self.model.build}"
        self.opened = int(time.time())
        self.embedder = Embedder(self.model) if is_encoder(self.model) else None
        self.text = None if self.embedder else TextModel(self.model, **options)
        if self.text and self.text.tokenizer.template:
            compile_template(self.text.tokenizer.template)  # or else every chat would fail
        self.batcher = Batcher(self.text.generator) if self.text else None
        self.requests = 0

    def close(self) -> None:
        if self.batcher:
            self.batcher.close()


class Follower:
    """A request ends on the build that it began on. A new build is opened beside the old one, which
    answers until then, and goes on answering if the new one cannot be opened."""

    def __init__(self, open_model: Callable[[], croft.Model], options: dict[str, int]) -> None:
        self._open = functools.partial(Served, open_model, options)
        self.current = self._open()
        self._old: list[Served] = []

    @contextlib.contextmanager
    def use(self) -> Iterator[Served]:
        served = self.current
        served.requests += 1
        try:
            yield served
        finally:
            served.requests -= 1

    @property
    def requests(self) -> int:
        return sum(served.requests for served in [self.current, *self._old])

    async def follow(self) -> None:
        retry_at, retry_seconds = 0.0, 1
        while True:
            await asyncio.sleep(POLL_SECONDS)
            while idle := next((old for old in self._old if not old.requests), None):
                await asyncio.to_thread(idle.close)
                self._old.remove(idle)
            if time.monotonic() < retry_at or not self.current.model.is_replaced():
                continue
            try:
                await asyncio.to_thread(self._switch)
                retry_seconds = 1
                log(f"serving {self.current.reference}")
            except Exception as failure:  # whatever a build holds, the next is still followed
                log(f"warning: still serving {self.current.reference}: {failure}")
                retry_at = time.monotonic() + retry_seconds
                retry_seconds = min(2 * retry_seconds, LONGEST_RETRY_SECONDS)

    def _switch(self) -> None:
        fresh = self._open()
        self._old.append(self.current)
        self.current = fresh

    def close(self) -> None:
        for served in [self.current, *self._old]:
            served.close()
