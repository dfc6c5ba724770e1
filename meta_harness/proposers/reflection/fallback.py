"""Saving a model's edit that raised on some case, without asking the model again.

An edit that has a model reason at length may be right far more often, and still have one reply in thirty cut
off. No spec with a new error is promoted, so such a case is handed to a spec that does not raise on it.
"""

from dataclasses import replace

from bt_harness.spec import Node, Spec
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.search.acceptance import has_raised
from meta_harness.search.candidate import Entry

_REASON = "Where that raises, the best spec so far answers."


def with_fallback(search: SearchView, entry: Entry) -> Proposal | None:
    """The entry's spec under a `try`, if it was refused for raising and the search's rules allow that."""
    if not (has_raised(entry) and isinstance(entry.source, Spec)) or entry.reason.endswith(_REASON):
        return None
    spec = _joined(entry.source, search.best.spec)
    if any(earlier.source == spec for earlier in search.history) or not search.is_admissible(spec):
        return None
    return Proposal(spec, f"{entry.reason} {_REASON}", [search.best], cases=entry.predicted)


def _joined(new: Spec, old: Spec) -> Spec:
    """Where both declare a name, the new spec's stands."""
    symbols = {each.name: each for each in (*old.entry.symbols, *new.entry.symbols)}
    trees = {each.name: each for each in (*old.trees[1:], *new.trees[1:])}
    functions = {each.name: each for each in (*old.functions, *new.functions)}
    root = Node("try", children=(new.entry.root, old.entry.root))
    entry = replace(new.entry, symbols=tuple(symbols.values()), root=root)
    return replace(new, trees=(entry, *trees.values()), functions=tuple(functions.values()))
