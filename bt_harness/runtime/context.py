"""What a leaf may know of the node that calls it."""

from __future__ import annotations

from typing import Any

from bt_harness.errors import InputError
from bt_harness.runtime.ports import Port, SharedSymbols
from bt_harness.runtime.sites import Site
from bt_harness.runtime.span import Span
from bt_harness.runtime.state import StackFrame
from bt_harness.runtime.values import json_schema, or_null, record_annotation
from bt_harness.spec import Type


class NodeContext:
    """Tells a leaf about the node that calls it. A leaf gets one through a parameter `Res[NodeContext]`.

    Attributes:
        node: The spec's node.
        tree: The name of the tree that the node stands in.
        library: The library that the spec runs with.
    """

    def __init__(self, site: Site, frame: StackFrame) -> None:
        self.node, self.tree, self.library = site.node, site.place.tree, site.place.library
        self._site, self._frame = site, frame

    @property
    def file(self) -> str:
        """The file of the spec that the node stands in, or `<spec>` for one that was given as text."""
        return self._site.place.checker.spec.file

    @property
    def result_type(self) -> Type | None:
        """The type of the symbol after `->`, or None if the node has none."""
        if not self.node.targets:
            return None
        return self.symbol_types[self.node.targets[0]]

    def result_schema(self) -> dict[str, Any]:
        """The JSON Schema of the symbol after `->`. It is empty if the node has none."""
        return json_schema(self.result_type, self.library.models) if self.result_type else {}

    @property
    def result_records(self) -> Any:
        """The result's type in Python if it is a record or a list of them, and otherwise None."""
        return self.result_type and record_annotation(self.result_type, self.library.models)

    def convert_result(self, value: Any) -> Any:
        """Check a value before returning it, so that the leaf can try again if it does not fit.

        Args:
            value: What the leaf would return.

        Returns:
            The value as the symbol after `->` would hold it.

        Raises:
            InputError: It does not fit that symbol's type.
        """
        return self._site.convert_result(value) if self.node.targets else value

    @property
    def symbol_types(self) -> dict[str, Type]:
        """The type of each symbol that the node can see, by name."""
        return self._site.place.scope.types

    def port(self, symbol: str) -> Port[Any]:
        """Reach a symbol whose name the leaf learns only as it runs.

        Args:
            symbol: The symbol's name.

        Returns:
            A port to read and write it with.

        Raises:
            InputError: The node can see no such symbol.
        """
        if symbol not in self.symbol_types:
            raise InputError(f"unknown symbol '{symbol}'; declare it with `symbol {symbol}: TYPE`")
        return Port(self._frame, symbol, or_null(self._site.place.converter(symbol)))

    @property
    def memory(self) -> dict[str, Any]:
        """A dict that is this node's own for the whole run. It outlives success, failure and halts."""
        kept: dict[str, Any] = self._frame.state.remembered((self._frame.instance, id(self.node)), {})
        return kept

    def share_with_call(self, aliases: dict[str, str]) -> None:
        """For a decorator over a `call`: pass symbols by reference, and keep the called tree's others.

        Args:
            aliases: For each input of the called tree that is shared, the name of the caller's symbol.
        """
        frame, memory = self._frame, self.memory
        frame.instance = (*frame.instance, id(self.node))
        frame.share = lambda own: SharedSymbols(memory.setdefault("symbols", own), frame.symbols, aliases)

    def has_passed(self, deadline: float) -> bool:
        """Compare `now` with a deadline, allowing for rounding in simulated ticks.

        Args:
            deadline: A time on the run's clock, in seconds.

        Returns:
            Whether that time has come.
        """
        return self._frame.state.has_passed(deadline)

    def wake(self) -> None:
        """Ask for the next tick at once, without waiting for the harness's `tick_period`."""
        self._frame.state.woken = True

    @property
    def wants_events(self) -> bool:
        """Whether anything listens to `emit`."""
        return self._frame.state.on_event is not None

    def emit(self, content: Any) -> None:
        """Report progress, which a tool sends as an EVENT frame. If nothing listens, it is dropped.

        Args:
            content: JSON data.
        """
        if self._frame.state.on_event and not self._frame.abandoned:
            self._frame.state.on_event(content)

    @property
    def span(self) -> Span | None:
        """This call's span, if there is a trace or a hook."""
        return self._frame.span

    def note(self, text: str) -> None:
        """Add a line under this node in the trace, if there is one.

        Args:
            text: The line.
        """
        if self._frame.span and not self._frame.abandoned:
            self._frame.span.notes.append(text)

    @property
    def now(self) -> float:
        """Seconds on the run's clock, which is the simulator's under `tick(dt=…)`."""
        return self._frame.state.now()
