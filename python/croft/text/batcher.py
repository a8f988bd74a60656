"""A thread that runs a server's requests together in one generator."""

import asyncio
import contextlib
import dataclasses
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from croft.generation import Generator, Token


@dataclasses.dataclass(eq=False)
class Job:
    """The sequences of one request. `events` gets each token with its prompt's number, or the
    failure that ends them all. First of all it gets None, once they have been accepted."""

    prompts: Sequence[tuple[Sequence[int], dict[str, Any]]]  # each with its settings
    loop: asyncio.AbstractEventLoop
    events: asyncio.Queue[tuple[int, Token] | Exception | None]
    sequences: list[int] = dataclasses.field(default_factory=list)

    def tell(self, event: tuple[int, Token] | Exception | None) -> None:
        self.loop.call_soon_threadsafe(self.events.put_nowait, event)


class Batcher:
    """Its methods only leave word for its thread, so none waits for a step."""

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self._orders: queue.SimpleQueue[tuple[Job, int | None] | None] = queue.SimpleQueue()
        self._running: dict[int, tuple[Job, int]] = {}
        self._thread = threading.Thread(target=self._work, name="croft generator", daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def run(self, prompts: Sequence[tuple[Sequence[int], dict[str, Any]]]) -> Iterator[Job]:
        job = Job(prompts, asyncio.get_running_loop(), asyncio.Queue())
        self._orders.put((job, None))
        try:
            yield job
        finally:
            for number in range(len(prompts)):
                self.end(job, number)

    def end(self, job: Job, number: int) -> None:
        self._orders.put((job, number))

    def close(self) -> None:
        """Waits for the step in progress."""
        self._orders.put(None)
        self._thread.join()

    def _work(self) -> None:
        while True:
            if self._running and self._orders.empty():
                self._step()
                continue
            order = self._orders.get()
            if order is None:
                return
            job, number = order
            if number is None:
                self._start(job)
            elif number < len(job.sequences):
                self._generator.remove(job.sequences[number])
                self._running.pop(job.sequences[number], None)

    def _start(self, job: Job) -> None:
        try:
            for number, (prompt, settings) in enumerate(job.prompts):
                job.sequences.append(self._generator.add(prompt, **settings))
                self._running[job.sequences[-1]] = job, number
        except Exception as failure:
            job.tell(failure)
        else:
            job.tell(None)

    def _step(self) -> None:
        try:
            tokens = self._generator.step()
        except Exception as failure:
            # It is the server's, whichever request met it.
            for job in {job for job, _ in self._running.values()}:
                job.tell(RuntimeError(str(failure)))
            self._running.clear()
            return
        for token in tokens:
            job, number = self._running[token.sequence]
            job.tell((number, token))
            if token.ending:
                del self._running[token.sequence]
