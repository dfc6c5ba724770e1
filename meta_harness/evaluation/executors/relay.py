"""Answering workers' requests to the agent's model here, where its key, ceiling, limiter and cache are."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bt_harness import Model
from bt_harness.models.relay import answer_at_home
from bt_harness.runtime.loops import Task, shared_loop


class Relay:
    """Its `answer` is an executor's `OnQuestion`."""

    def __init__(self, model: Model | None) -> None:
        self._model = model
        self._calls: set[Task[Any]] = set()

    def answer(self, message: bytes, send: Callable[[bytes], object]) -> None:
        """Start a request on the shared loop. `send` takes the reply back to the worker."""
        number, question = pickle.loads(message)

        async def ask() -> None:
            assert self._model
            reply = await answer_at_home(self._model, question)
            with suppress(OSError):  # The worker has gone.
                send(pickle.dumps((number, reply)))

        self._calls.add(task := Task(shared_loop(), ask))
        task.outcome.add_done_callback(lambda _: self._calls.discard(task))

    def close(self) -> None:
        """Cancel the requests that are under way."""
        for task in list(self._calls):
            task.cancel()
