"""Winners are clean: no node that does nothing, no rule for one case, and a comment on each learned rule."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from bt_harness.spec import Node, Spec, node_line
from meta_harness.evaluation.coverage import spots_of
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluation.syntax import TEST_KINDS
from meta_harness.search.candidate import Candidate
from meta_harness.search.constraints.guards import rules_of, shape_of
from meta_harness.search.population import Population

_COVERAGE = re.compile(r"# covers [\d,]+ cases?, [\d,]+ right")


def lone_rule(population: Population, candidate: Candidate, parent: Candidate) -> str:
    """Says which test, if any, the edit has left telling a single case from the others."""
    lone = set(_lone_tests(population, candidate))
    if lone:
        lone -= {spot.node for spot in population.base.spots}
    if lone:
        lone -= set(_lone_tests(population, parent))
    return f"one case alone supports `{min(map(node_line, lone))}`" if lone else ""


def _lone_tests(population: Population, candidate: Candidate) -> Iterator[Node]:
    cases_by_visits: dict[int, list[int]] = {}
    for case, evaluation in enumerate(candidate.outcomes):
        cases_by_visits.setdefault(evaluation.visits or 0, []).append(case)
    for spot in candidate.spots:
        if spot.node.kind not in TEST_KINDS:
            continue
        for bit in (spot.bit(SUCCEEDED), spot.bit(FAILED)):
            paths = [cases for visits, cases in cases_by_visits.items() if visits & bit]
            if len(paths) == 1 and population.distinct(paths[0]) == 1:
                yield spot.node


def with_coverage(
    spec: Spec, base: Spec, evaluations: Sequence[Evaluation], is_right: Callable[[Evaluation], bool]
) -> Spec:
    """The spec with a comment beside each learned rule: how many of the cases it covers, and gets right."""
    old_rules = {(rule.spot.node, *map(shape_of, rule.tests[-1:])) for rule in rules_of(base, spots_of(base))}
    for rule in rules_of(spec, spots_of(spec)):
        node = rule.spot.node
        is_learned = bool(rule.tests) and (node, shape_of(rule.tests[-1])) not in old_rules
        if not (_COVERAGE.fullmatch(node.source.beside) or (is_learned and not node.source.beside)):
            continue
        covered = [each for each in evaluations if (each.visits or 0) & rule.spot.bits]
        if covered:
            cases = "case" if len(covered) == 1 else "cases"
            comment = f"# covers {len(covered):,} {cases}, {sum(map(is_right, covered)):,} right"
            spec = rule.spot.put(spec, replace(node, source=node.source._replace(beside=comment)))
    return spec
