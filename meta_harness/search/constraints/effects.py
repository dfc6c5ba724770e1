"""Side effects are kept: an action runs only where the base spec runs it, and is not dropped unnoticed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from bt_harness.spec import Expr, Node, Signature, Spec, node_line
from bt_harness.spec.messages import fail
from meta_harness.evaluation.conditions import ALWAYS, NEVER, Conditions
from meta_harness.evaluation.syntax import constants_in, expressions_under, names_in
from meta_harness.search.constraints.actions import Actions
from meta_harness.search.constraints.paths import Paths, Visit


class PathComparison(NamedTuple):
    """The paths of a spec, and of an edit of it."""

    conditions: Conditions
    before: Paths
    after: Paths


def check_confinement(compared: PathComparison, actions: Actions, signatures: dict[str, Signature]) -> None:
    """Raise `SpecError` if a confined action could run more often, or on other inputs or arguments."""
    conditions = compared.conditions
    allowed: dict[tuple[str | None, Expr], int] = defaultdict(int)
    for visit in _acting(compared.before):
        for arguments, when in visit.values.items():
            key = visit.node.name, arguments
            allowed[key] = conditions.either(allowed[key], when)
    counted = set()
    for visit in _acting(compared.after):
        node, leaf = visit.node, signatures.get(str(visit.node.name))
        if leaf is None or not actions.is_confined(leaf):
            continue
        subject = f"`{node_line(node)}` may have side effects, so"
        for arguments, when in visit.values.items():
            if conditions.is_possible(conditions.without(when, allowed[node.name, arguments])):
                if allowed[node.name, arguments] == NEVER:
                    fail(node.source, f"{subject} it keeps the arguments that it has in the base spec")
                fail(node.source, f"{subject} it stays behind the tests and steps that precede it")
        if node.name not in counted and _runs_more_often(compared, node.name):
            fail(node.source, f"{subject} it may not run more often than in the base spec")
        counted.add(node.name)


def _runs_more_often(compared: PathComparison, name: str | None) -> bool:
    conditions, before, after = compared
    old, new = _run_counts(conditions, before, name), _run_counts(conditions, after, name)
    return any(
        conditions.is_possible(conditions.both(old[fewer], new[more]))
        for fewer, more in product(old, new)
        if fewer < more
    )


def _run_counts(conditions: Conditions, paths: Paths, name: str | None) -> dict[float, int]:
    """How often an action may run in one run of the spec, each number with its condition."""
    counts = {0.0: ALWAYS}
    for visit in _acting(paths):
        if visit.node.name != name:
            continue
        later: dict[float, int] = defaultdict(int)
        for count, when in counts.items():
            later[count] = conditions.either(later[count], conditions.without(when, visit.reached))
            if (reached := conditions.both(when, visit.reached)) != NEVER:
                later[count + visit.passes] = conditions.either(later[count + visit.passes], reached)
        counts = later
    return counts


def dropped_actions(
    compared: PathComparison, actions: Actions, signatures: dict[str, Signature]
) -> list[Node]:
    """The actions with side effects that the edit skips on some input."""
    conditions = compared.conditions
    kept: dict[str | None, int] = defaultdict(int)
    for visit in _acting(compared.after):
        kept[visit.node.name] = conditions.either(kept[visit.node.name], visit.reached)
    return [
        visit.node
        for visit in _acting(compared.before)
        if (leaf := signatures.get(str(visit.node.name))) and actions.has_effects(leaf)
        if conditions.is_possible(conditions.without(visit.reached, kept[visit.node.name]))
    ]


def could_be_noticed(node: Node, spec: Spec, compared: PathComparison) -> bool:
    """Whether a gain can be put down to the loss of this action of `spec`, and not to other changes.

    That is so if the spec used the action's result, or if the edit left every output as it was.
    """
    if any(_is_used(target, spec) for target in node.targets):
        return True
    conditions, before, after = compared
    for output in spec.entry.outputs:
        for term, when in before.symbols.get(output, {}).items():
            changed = conditions.without(when, after.symbols.get(output, {}).get(term, NEVER))
            if conditions.is_possible(conditions.without(changed, before.raises)):
                return False
    return True


def _is_used(symbol: str, spec: Spec) -> bool:
    """Whether it is an output, or an expression or a template reads it."""
    for tree in spec.trees:
        expressions = expressions_under(tree.root)
        if symbol in tree.outputs or symbol in names_in(*expressions):
            return True
        if any(isinstance(text, str) and "{" + symbol in text for text in constants_in(*expressions)):
            return True
    return False


def _acting(paths: Paths) -> Iterator[Visit]:
    return (visit for visit in paths.visits if visit.node.kind == "action")
