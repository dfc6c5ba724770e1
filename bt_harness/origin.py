"""Where a spec came from, and so which edits can be carried back there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from bt_harness.spec import Spec


@dataclass(frozen=True)
class Origin:
    """What the source of a wrapped agent or of an imported tree can express.

    A search keeps to it, and adds neither written nor fitted leaves.

    Attributes:
        name: The source in words, such as "a Python function".
        objection: Takes a spec, and says why it cannot be carried back, or gives "" if it can. It has the
            last word; the other attributes only spare a search from proposing in vain.
        structure: False if only the values of arguments may change.
        nodes: The kinds of node that may be added. None allows all.
        leaves: The leaves that may be added. None allows all.
    """

    name: str
    objection: Callable[[Spec], str]
    structure: bool = True
    nodes: frozenset[str] | None = None
    leaves: frozenset[str] | None = None
