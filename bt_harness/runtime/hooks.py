"""The user's code that watches a run, or stands around its nodes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from bt_harness.runtime.result import Result
from bt_harness.runtime.span import Span
from bt_harness.runtime.trace import Trace
from bt_harness.runtime.usage import ModelCall
from bt_harness.spec import Node

Proceed: TypeAlias = Callable[[], Generator[Any, None, Any]]
"""Starts what a middleware stands around: `succeeded = yield from proceed()`."""


class Hook:
    """Override what you want to see. A hook that raises is logged, and changes nothing."""

    def on_run_start(self, tree: str, inputs: dict[str, Any]) -> None: ...

    def on_run_end(self, result: Result) -> None: ...

    def on_node_start(self, span: Span) -> None: ...

    def on_node_end(self, span: Span) -> None: ...

    def on_model_call(self, span: Span, call: ModelCall) -> None:
        """After each request that a node makes. It is called on the models' background thread."""


class Middleware:
    def around_run(self, tree: str, symbols: dict[str, Any], proceed: Proceed) -> Generator[Any, None, Any]:
        return (yield from proceed())

    def around_node(self, node: Node, symbols: dict[str, Any], proceed: Proceed) -> Generator[Any, None, Any]:
        return (yield from proceed())


@dataclass
class Observer:
    """All that watches one run.

    Attributes:
        began: The time on the run's clock from which spans count.
        follow: An `observing.Follower`, if the run has one.
    """

    trace: Trace | None
    hooks: Sequence[Hook]
    middleware: Sequence[Middleware]
    began: float
    follow: Callable[..., Generator[Any, None, Any]] | None
    spec_digest: str = ""

    def tell(self, event: str, *details: Any) -> None:
        """Call the method named `event` of each hook."""
        for hook in self.hooks:
            try:
                getattr(hook, event)(*details)
            except Exception:
                logging.getLogger("bt_harness").exception("error while calling a hook's %s", event)

    def wrap(self, method: str, subject: Any, symbols: dict[str, Any], proceed: Proceed) -> Proceed:
        """Put that method of each middleware around `proceed`. The last is the outermost."""
        for layer in self.middleware:
            proceed = partial(getattr(layer, method), subject, symbols, proceed)
        return proceed
