"""The proposer that sweeps the threshold of a written cascade, such as `check confidence >= 0.9`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bt_harness.fitted.archive import Array
from bt_harness.spec import Expr, Node, Spec, literal, print_expr
from meta_harness.datasets.fields import fields_of
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.fitting.cascade_tests import CascadeTest, cascade_tests
from meta_harness.proposers.fitting.thresholds import sweep

if TYPE_CHECKING:
    from meta_harness.search.candidate import Candidate

_MOST_CUTS = 16
_MOST_CASES = 200
"""Each is put to the dearer side once."""
_FAR = 1_000_000_000
"""No confidence is beyond this."""


class Thresholds(OfflineProposer):
    """Runs cases once on each side of a test. What every threshold would score follows from those runs."""

    name = "thresholds"
    eager = True

    def propose(self, search: SearchView) -> Iterator[Proposal]:
        parent = search.best_asking
        done = search.notes.setdefault(Thresholds, set())
        if parent.id in done or not search.edits.parameters:
            return
        done.add(parent.id)

        def asks_a_model(node: Node) -> bool:
            leaf = search.library.signatures.get(str(node.name))
            return bool(leaf and leaf.calls_model)

        for test in cascade_tests(parent.spec, asks_a_model):
            # With another number it is the same test, and would give the same sweep.
            if (extreme := _with_threshold(parent.spec, test, _FAR)) not in done:
                done.add(extreme)
                yield from _swept(search, parent, test)


def _with_threshold(spec: Spec, test: CascadeTest, threshold: float) -> Spec:
    assert test.node.expr
    operands = list(test.node.expr.operands)
    operands[test.side] = literal(threshold)
    check = replace(test.node, expr=Expr(test.node.expr.op, tuple(operands)))
    return spec.with_root(spec.entry.root.replaced(test.address, check))


def _swept(search: SearchView, parent: Candidate, test: CascadeTest) -> Iterator[Proposal]:
    count = min(len(search.cases) + len(search.spare_cases), _MOST_CASES)
    while count > 1 and not search.can_afford(8 * count):
        count //= 2
    extremes = [_with_threshold(parent.spec, test, threshold) for threshold in (-_FAR, _FAR)]
    if count < 2 or not all(map(search.is_admissible, extremes)):
        return
    above, below = (search.observe(spec, range(count)) for spec in extremes)

    # The dearer side may write over the symbol that was tested.
    cheaper = min(above, below, key=lambda side: sum(evaluation.tokens or 0 for evaluation in side))
    values = np.array([_value(test.subject, evaluation.symbols or {}) for evaluation in cheaper])
    known = np.isfinite(values)
    if not known.any():
        return

    def objectives(evaluations: Sequence[Evaluation]) -> Array:
        rows = [parent.train.scale.oriented(each.objectives) for each in evaluations]
        return np.array(rows).compress(known, axis=0)

    for threshold, share, _ in sweep(values[known], objectives(above), objectives(below), _MOST_CUTS):
        if threshold == -math.inf:
            threshold = math.ceil(values[known].min()) - 1
        elif threshold == math.inf:
            threshold = math.floor(values[known].max()) + 1
        edited = _with_threshold(parent.spec, test, threshold)
        reason = (
            f"set the threshold of `{print_expr(test.subject)}` to {threshold:g}, which {share:.0%} reach"
        )
        if search.is_admissible(edited):
            # A race on a sample would know less than the sweep does.
            yield Proposal(edited, reason, [parent], is_fitted=count > len(search.cases))


def _value(subject: Expr, symbols: dict[str, Any]) -> float:
    """The number that a symbol, or a field of one, holds. NaN if it holds none."""
    path = []
    while subject.op == "field":
        path.append(subject.value)
        subject = subject.operands[0]
    value = symbols.get(subject.value)
    for name in reversed(path):
        value = fields_of(value).get(name)
    return float(value) if isinstance(value, int | float) else math.nan
