"""The user's guarded branches are intent: they keep their inputs unless the cases speak against them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from bt_harness.spec import Expr, Node, Spec, node_line
from bt_harness.spec.messages import fail
from meta_harness.evaluation.conditions import NEVER
from meta_harness.evaluation.coverage import Spot, spots_of
from meta_harness.evaluation.syntax import TEST_KINDS
from meta_harness.proposers.fitting.cascade_tests import cascade_tests
from meta_harness.search.candidate import Candidate
from meta_harness.search.constraints.effects import PathComparison
from meta_harness.search.population import Population

_FEWEST_TO_RELEASE = 2


class Rule(NamedTuple):
    """A `set` or an action, with the tests that it stands behind, the outermost first."""

    spot: Spot
    tests: tuple[Node, ...]

    @property
    def key(self) -> Hashable:
        """The same for the same rule in an edit of its spec."""
        return self.spot.node, self.tests[-1:]

    def __str__(self) -> str:
        step = f"`{node_line(self.spot.node)}`"
        return f"{step} behind `{node_line(self.tests[-1])}`" if self.tests else step


class Branch(NamedTuple):
    """A rule of the base spec, and the training cases that reach it."""

    rule: Rule
    cases: Sequence[int]
    wrong: Sequence[int]
    asks_a_model: bool


def rules_of(spec: Spec, spots: Sequence[Spot]) -> list[Rule]:
    """Every `set` and action of a spec, in reading order."""
    by_node = {id(spot.node): spot for spot in spots}
    behind_calls: dict[str | None, tuple[Node, ...]] = {}
    rules = []

    def visit(node: Node, tests: tuple[Node, ...]) -> None:
        if node.kind in ("set", "action"):
            rules.append(Rule(by_node[id(node)], tests))
        elif node.kind == "call" and tests:
            behind_calls[node.name] = tests
        for index, child in enumerate(node.children):
            if child.kind == "case" and node.expr and child.expr:
                visit(child, (*tests, Node("check", expr=Expr("==", (node.expr, child.expr)))))
            elif node.kind == "branch" and index == 1:
                visit(child, (*tests, *_tests_in(node.children[0])))
            else:
                visit(child, tests)
            if node.kind in ("sequence", "selector") and _only_tests(child):
                tests = (*tests, *_tests_in(child))

    for tree in spec.trees:
        visit(tree.root, behind_calls.get(tree.name, ()))
    return rules


class Guards:
    """The branches of a base spec that a search must keep.

    Args:
        population: It has the base spec's evaluations, and the cases' answers.
        asks_a_model: Whether a node does nothing but ask a model.
        support: The wrong cases that an exception must put right.
    """

    def __init__(self, population: Population, asks_a_model: Callable[[Node], bool], support: int) -> None:
        base, distinct = population.base, population.distinct
        answers = population.labels.answer_columns(population.cases)
        self.kept: list[Branch] = []
        self.released: list[Branch] = []
        """Those on which most cases are wrong."""
        self._base, self._distinct, self._support = base, distinct, support
        self._old_nodes = {spot.node for spot in base.spots}
        cases_by_visits: dict[int, list[int]] = {}
        for case, evaluation in enumerate(base.outcomes):
            cases_by_visits.setdefault(evaluation.visits or 0, []).append(case)
        # A cascade's threshold only chooses who answers, and so is as free to change as a model call.
        thresholds = {test.node for test in cascade_tests(base.spec, asks_a_model)}
        fewest_to_release = support if population.is_sampled else _FEWEST_TO_RELEASE
        for rule in rules_of(base.spec, base.spots):
            if rule.tests and thresholds.issuperset(rule.tests):
                continue
            node, bits = rule.spot.node, rule.spot.bits
            cases = [case for visits, some in cases_by_visits.items() if visits & bits for case in some]
            if cases and not rule.tests:  # An unguarded default.
                continue
            wrong = [case for case in cases if _is_wrong(population, answers, node, case)]
            branch = Branch(rule, cases, wrong, asks_a_model(node))
            is_refuted = 2 * len(wrong) > len(cases) and not branch.asks_a_model
            if is_refuted and distinct(wrong) >= fewest_to_release:
                self.released.append(branch)
            else:
                self.kept.append(branch)
        self._keys = {branch.rule.key for branch in self.kept}

    def held_in(self, candidate: Candidate) -> list[Spot]:
        """Where the kept rules stand in a candidate."""
        if not self.kept:
            return []
        return [rule.spot for rule in rules_of(candidate.spec, candidate.spots) if rule.key in self._keys]

    def check_presence(self, spec: Spec) -> None:
        """Raise `SpecError` if a kept rule's test is gone, or a rule that no case reaches has changed."""
        if not self.kept:
            return
        spots = spots_of(spec)
        nodes = {spot.node for spot in spots}
        tests = {test for rule in rules_of(spec, spots) for test in rule.tests}
        tests.update(node for node in nodes if node.kind in TEST_KINDS)
        parts = {part for test in tests for part in _parts(test)}
        shapes = {shape_of(part) for part in parts}
        for branch in self.kept:
            own = [part for test in branch.rule.tests for part in _parts(test)]
            if not branch.cases and not (branch.rule.spot.node in nodes and parts.issuperset(own[-1:])):
                fail(spec.entry.source, f"no case reaches {branch.rule}, so it must stay as it is")
            if not shapes.issuperset(map(shape_of, own)):
                fail(spec.entry.source, f"the rule {branch.rule} must stay, with its tests")

    def check_inputs(self, spec: Spec, compared: PathComparison, candidate: Candidate | None = None) -> None:
        """Raise `SpecError` if an input of a kept rule could be treated otherwise, with too few cases for it.

        Without the `candidate`'s evaluations, an exception is refused only if nothing could support it.
        """
        conditions = compared.conditions
        for branch in self.kept:
            lost = _lost_inputs(branch, compared)
            if not conditions.is_possible(lost):
                continue
            problem = (
                f"the rule {branch.rule} must keep the inputs that reach it; put new rules after it. "
                f"An exception must put right {self._support} of its cases, and {len(branch.wrong)} are wrong"
            )
            if self._distinct(branch.wrong) < self._support:
                fail(spec.entry.source, problem)
            if candidate and not self._is_supported(branch, lost, compared, candidate):
                fail(spec.entry.source, problem)

    def _is_supported(
        self, branch: Branch, lost: int, compared: PathComparison, candidate: Candidate
    ) -> bool:
        """Several of the wrong cases are put right by each new way around the rule, and few others break."""
        if not candidate.outcomes:
            return False
        scale, conditions = candidate.train.scale, compared.conditions
        gains = {
            case: scale.first(candidate.outcomes[case]) - scale.first(self._base.outcomes[case])
            for case in branch.cases
        }
        fixed = [case for case in branch.wrong if gains[case] > 0]
        broken = [case for case, gain in gains.items() if gain < 0]
        if self._distinct(fixed) < self._support or len(fixed) <= 2 * len(broken):
            return False
        spots = {id(spot.node): spot for spot in candidate.spots}
        for visit in compared.after.visits:
            if (
                visit.node.kind not in TEST_KINDS
                or visit.node in self._old_nodes
                or id(visit.node) not in spots
            ):
                continue
            for event, when in zip((SUCCEEDED, FAILED), visit.ending, strict=True):
                bit = spots[id(visit.node)].bit(event)
                took_it = [case for case in fixed if (candidate.outcomes[case].visits or 0) & bit]
                lacks_support = self._distinct(took_it) < self._support
                if lacks_support and conditions.is_possible(conditions.both(lost, when)):
                    return False
        return True


def _is_wrong(population: Population, answers: Mapping[str, Sequence[Any]], node: Node, case: int) -> bool:
    """A case that went badly is not held against a node that gave its own output rightly."""
    evaluation, scale = population.base.outcomes[case], population.scale
    # A score that is maximized and never negative is taken to be out of 1, even if no case has reached that.
    full_marks = 1 if scale.signs[0] > 0 and scale.worst[0] >= 0 else 0
    if scale.first(evaluation) >= max(scale.highest[0], full_marks):
        return False
    outputs = [name for name in node.targets if name in answers] or list(answers)
    given = evaluation.symbols or {}
    return not outputs or any(answers[name][case] not in (None, given.get(name)) for name in outputs)


def _lost_inputs(branch: Branch, compared: PathComparison) -> int:
    """When the base spec runs a rule, and the edit does not, or overwrites what it wrote."""
    conditions, before, after = compared
    node = branch.rule.spot.node
    visits = [visit for visit in before.visits if visit.node is node]
    reached = conditions.any_of(visit.reached for visit in visits)
    if branch.asks_a_model and branch.cases:
        # The call itself may change, so it is enough that its inputs still come to its test.
        test = branch.rule.tests[-1]
        if before.reaching(test) != NEVER:
            return conditions.without(conditions.both(reached, before.reaching(test)), after.reaching(test))
        lost = NEVER
    else:
        lost = conditions.without(reached, after.reaching(node))
    for term in {term for visit in visits for term in visit.written}:
        for name, values in before.symbols.items():
            still_held = after.symbols.get(name, {}).get(term, NEVER)
            replaced = conditions.without(values.get(term, NEVER), still_held)
            lost = conditions.either(lost, conditions.both(reached, replaced))
    now_fails = conditions.both(conditions.both(reached, before.succeeds), after.fails)
    return conditions.either(lost, now_fails)


def _only_tests(node: Node) -> bool:
    """Whether all the leaves under a node are tests."""
    if node.children:
        return all(map(_only_tests, node.children))
    return node.kind in TEST_KINDS


def _tests_in(node: Node) -> list[Node]:
    return [part for _, part in node.walk() if part.kind in TEST_KINDS]


def _parts(test: Node) -> Iterator[Node]:
    """A test, or each of the comparisons that `and`, `or` and `not` join in it."""
    if test.expr and test.expr.op in ("and", "or", "not"):
        for operand in test.expr.operands:
            yield from _parts(Node("check", expr=operand))
    else:
        yield test


def shape_of(test: Node) -> Hashable:
    """All of a test but its numbers, which an exception may move."""
    parts = (part for expr in test.expressions() for part in expr.walk())
    return test.name, *((part.op, None if type(part.value) in (int, float) else part.value) for part in parts)
