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
    """Watches runs. Subclass it, override what you want to see, and pass it in `Harness(hooks=[…])`.

    A hook that raises is logged, and changes nothing. A harness with a hook runs its nodes one by one, which
    is slower than fused.
    """

    def on_run_start(self, tree: str, inputs: dict[str, Any]) -> None:
        """Called before each pass through the entry tree. `Harness.run` makes one pass.

        Args:
            tree: The entry tree's name.
            inputs: A copy of the symbols as they stand: the inputs, and any starting values.
        """

    def on_run_end(self, result: Result) -> None:
        """Called when the root has ended, also in an error.

        Args:
            result: How it ended.
        """

    def on_node_start(self, span: Span) -> None:
        """Called before a node starts.

        Args:
            span: The node's span, which is filled in as the node runs.
        """

    def on_node_end(self, span: Span) -> None:
        """Called when a node has succeeded, failed, raised or been halted.

        Args:
            span: The span that `on_node_start` was given, now complete.
        """

    def on_model_call(self, span: Span, call: ModelCall) -> None:
        """Called after each request that a node makes, on the models' background thread.

        Args:
            span: The span of the node that asked.
            call: The request, and its reply or its error.
        """


class Middleware:
    """Stands around runs and nodes, and may change their outcome.

    Subclass it, and pass it in `Harness(middleware=[…])`. Each method is a generator, which runs what it
    stands around with `succeeded = yield from proceed()`. It may do that once, several times or never.
    """

    def around_run(self, tree: str, symbols: dict[str, Any], proceed: Proceed) -> Generator[Any, None, Any]:
        """Stands around each pass through the entry tree.

        Args:
            tree: The entry tree's name.
            symbols: The run's own symbols, which it may read and change.
            proceed: Starts the tree.

        Returns:
            Whether the run succeeds.
        """
        return (yield from proceed())

    def around_node(self, node: Node, symbols: dict[str, Any], proceed: Proceed) -> Generator[Any, None, Any]:
        """Stands around each node.

        Args:
            node: The spec's node.
            symbols: The symbols that the node sees, which it may read and change.
            proceed: Starts the node.

        Returns:
            Whether the node succeeds.
        """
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
