"""Stand-ins for leaves. They keep the real ones' signatures, so specs are checked as ever."""

from __future__ import annotations

import inspect
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bt_harness.errors import ConfigurationError
from bt_harness.library import Library
from bt_harness.runtime import NodeContext, Registry
from bt_harness.spec import Parameter
from bt_harness.spec.messages import suggest

_KINDS = ("action", "condition")
_NODE = inspect.Parameter("node", inspect.Parameter.POSITIONAL_ONLY)


@dataclass
class Double:
    """The stand-in for one leaf, as `Doubles.replace` returns it.

    Attributes:
        results: What it gives in turn.
        seconds: How long each call takes.
        halts: How many calls were halted before they ended.
    """

    results: Sequence[Any]
    seconds: float
    calls: list[dict[str, Any]] = field(default_factory=list)
    """The arguments of each call, by name."""
    halts: int = 0

    def __call__(self, node: NodeContext, /, **arguments: Any) -> Any:
        result = self.results[min(len(self.calls), len(self.results) - 1)]
        self.calls.append(arguments)
        if self.seconds:
            return self._later(node, result, arguments)
        return _produced(result, arguments)

    def _later(self, node: NodeContext, result: Any, arguments: dict[str, Any]) -> Generator[None, None, Any]:
        end = node.now + self.seconds
        try:
            while not node.has_passed(end):
                yield
        except GeneratorExit:
            self.halts += 1
            raise
        return _produced(result, arguments)


def _produced(result: Any, arguments: dict[str, Any]) -> Any:
    if callable(result):
        result = result(**arguments)
    if isinstance(result, Exception):
        raise result
    return result


class Doubles(Library):
    """A copy of `library`, whose leaves can be replaced without touching the original.

    Example:
        ```python
        from bt_harness import Harness, Library
        from bt_harness.testing import Doubles

        doubles = Doubles(Library())
        llm = doubles.replace("llm", "Paris")
        harness = Harness('tree t -> city\\n  action llm("The capital of France?") -> city', doubles)
        assert harness.run().outputs == {"city": "Paris"}
        assert len(llm.calls) == 1
        ```
    """

    def __init__(self, library: Registry) -> None:
        super().__init__(builtins=False)
        for name in ("leaves", "signatures", "models", "records", "specs", "factories", "replaceable"):
            setattr(self, name, getattr(library, name).copy())

    def replace(self, name: str, *results: Any, seconds: float = 0) -> Double:
        """Put a stand-in in the place of an action or a condition. It keeps the leaf's signature.

        Args:
            name: The leaf's name.
            *results: What it gives in turn, repeating the last. Each is a value, a `Status`, an exception to
                raise, or a function of the spec's arguments. With none, it succeeds.
            seconds: How long each call stays RUNNING, on the run's clock.

        Returns:
            The stand-in, which records its calls.

        Raises:
            ConfigurationError: There is no such action or condition.
        """
        leaves = {name: leaf for name, leaf in self.leaves.items() if leaf.signature.kind in _KINDS}
        if name not in leaves:
            raise ConfigurationError(f"there is no action or condition {name!r}; {suggest(name, leaves)}")
        leaf = leaves[name]
        if not results:
            results = (True,) if leaf.signature.kind == "condition" else (None,)
        double = Double(results, seconds)
        slots = [
            (written.replace(kind=written.KEYWORD_ONLY), slot)
            for written, slot in leaf.slots
            if isinstance(slot, Parameter)
        ]
        can_run = leaf.signature.can_run or seconds > 0
        self.signatures[name] = replace(leaf.signature, needs=(NodeContext,), can_fail=True, can_run=can_run)
        self.leaves[name] = replace(
            leaf,
            signature=self.signatures[name],
            function=double,
            slots=((_NODE, NodeContext), *slots),
            loop=None,
            is_async=False,
            is_stateful=seconds > 0,
            returns_bool=False,
        )
        return double
