"""Which tests hold on each case: worked out where that is safe, and otherwise asked in real runs."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from bt_harness.leaves.text import mentions
from bt_harness.runtime import Registry
from bt_harness.runtime.fusion import SUCCEEDED
from bt_harness.spec import Argument, Expr, Node, Parameter, Range, Signature, Tree, literal
from bt_harness.spec.types import FLOAT, INT, STR
from meta_harness.datasets.fields import scalars_in
from meta_harness.evaluation.coverage import spots_of
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.calls import every_call
from meta_harness.proposers.induction.numeric import association
from meta_harness.proposers.induction.rules import (
    RuleAnswer,
    Test,
    mask_of,
    pair_tests,
    value_tests,
    word_tests,
)
from meta_harness.proposers.induction.rules.candidates import is_number
from meta_harness.proposers.induction.slot import YES, Slot
from meta_harness.proposers.mutation.numbers import rounded
from meta_harness.proposers.mutation.sensors import Sensors
from meta_harness.proposers.subjects import (
    Subject,
    is_sentence,
    quotes_a_text,
    subjects_of,
    varying,
    words_in,
)

MOST_ASKED = 400
MOST_SURVEYS = 6
STEPS_IN_A_RANGE = 32


def subjects_on(search: SearchView, cases: Sequence[int], decided: Container[str]) -> list[Subject]:
    """What a test may read: the inputs, and what steps prepare, but not what is to be `decided`."""
    rows = []
    for outcome in map(Sensors.of(search).outcomes.__getitem__, cases):
        prepared = {name: value for name, value in (outcome.symbols or {}).items() if name not in decided}
        rows.append(prepared | (outcome.inputs or {}))
    return varying(subjects_of(rows, search.labels.row_numbers))


def worked_out(search: SearchView, subjects: Sequence[Subject]) -> list[Test]:
    """The tests whose answers follow from the subjects' values, with no run."""
    tests = pair_tests(subjects)
    for expr, values in subjects:
        search.checkpoint()
        if isinstance(values[0], list | tuple):
            items = dict.fromkeys(item for value in values for item in value if isinstance(item, str | int))
            for item in islice(items, MOST_ASKED):
                check = Node("check", expr=Expr("in", (literal(item), expr)))
                tests.append(Test(check, mask_of([item in value for value in values])))
        elif not _is_prose(values):
            tests += value_tests(expr, values)
        elif has_mentions(search):
            tests += word_tests(values, partial(mentioning, expr), search.checkpoint)
    return [test for test in tests if not quotes_a_text(test.node)]


def has_mentions(search: SearchView) -> bool:
    """Whether the built-in `mentions` may be added, whose answers can be worked out without a run."""
    leaves = search.library.leaves if isinstance(search.library, Registry) else {}
    is_built_in = "mentions" in leaves and leaves["mentions"].function is mentions
    return is_built_in and any(leaf.name == "mentions" for leaf in search.addable)


def mentioning(text: Expr, word: str) -> Node:
    """The test for a word in a text."""
    return Node("condition", "mentions", (Argument(None, text), Argument("word", literal(word))))


def _is_prose(values: Sequence[Any]) -> bool:
    if not all(isinstance(value, str) for value in values):
        return False
    is_category = len(set(values)) <= max(2, len(values) // 10) and len(set(values)) <= 50
    if is_category:
        return any(map(is_sentence, values[:100]))
    return any(len(words_in(value)) > 1 for value in values[:100])


def worth_asking(
    search: SearchView,
    tree: Tree,
    subjects: Sequence[Subject],
    answers: Sequence[RuleAnswer],
    cases: Sequence[int],
) -> list[Node]:
    """Calls of the library's own conditions, as many from each as from the others."""
    leaves = [leaf for leaf in search.addable if leaf.kind == "condition" and not leaf.can_run]
    own = [leaf for leaf in leaves if leaf.name not in getattr(search.library, "replaceable", ())]
    if leaves and not own:
        return []
    rows = [[value for _, value in scalars_in(search.cases[case])] for case in cases]
    prose = [subject for subject in subjects if _is_prose(subject.values)]
    texts = [
        " . ".join(value for value in row if isinstance(value, str) and (" " in value or not prose))
        for row in rows
    ]
    numbers = sorted({value for row in rows for value in row if is_number(value)})
    has_built_ins = len(own) < len(leaves)
    takes_words = any(parameter.type == STR for leaf in own for parameter in leaf.parameters)
    words = _telling_words(texts, answers) if takes_words or not has_built_ins else []
    calls = [list(_calls(leaf, tree, words, numbers)) for leaf in own]
    if not has_built_ins and not takes_words:  # No condition can look for a word, so checks must.
        for subject in prose:
            text = Expr("call", (subject.expr,), "lower")
            calls.append([Node("check", expr=Expr("in", (literal(word), text))) for word in words])
    ranked = sorted((place, index) for index, nodes in enumerate(calls) for place in range(len(nodes)))
    return [calls[index][place] for place, index in ranked[:MOST_ASKED]]


def _calls(leaf: Signature, tree: Tree, words: Sequence[str], numbers: Sequence[float]) -> Iterator[Node]:
    """Each call of a condition, with words and numbers for the parameters that say how it tests."""
    free: dict[str, Sequence[Any]] = {}
    for position, parameter in enumerate(leaf.parameters):
        takes_symbol = any(parameter.type.accepts(symbol.type) for symbol in tree.inputs)
        is_last = position == len(leaf.parameters) - 1
        is_subject = parameter.name in tree.types() or (
            takes_symbol and position == 0 and not parameter.range and not (is_last and leaf.needs)
        )
        if is_subject or not (parameter.required or parameter.range):
            continue
        if parameter.type == STR:
            free[parameter.name] = words
        elif parameter.type in (INT, FLOAT):
            free[parameter.name] = _steps(parameter, numbers)
    return (Node("condition", leaf.name, arguments) for arguments in every_call(leaf, tree, free))


def _steps(parameter: Parameter, seen: Sequence[float]) -> list[float]:
    """Spread over the range, or over the numbers in the cases; the coarse steps come first."""
    bounds, count = parameter.range or Range(), STEPS_IN_A_RANGE
    low = bounds.low if bounds.low is not None else min([0, *seen])
    high = bounds.high if bounds.high is not None else max([low + 10, *seen])
    # By the highest power of two that divides each: the ends, the middle, the quarters, and so on.
    order = sorted(range(count + 1), key=lambda step: -math.gcd(step, count))
    points = [low + (high - low) * step / count for step in order]
    precision = (high - low) / 4
    steps = list(dict.fromkeys(rounded(point, precision, parameter.type == INT, bounds) for point in points))
    return sorted(steps) if len(steps) < count / 2 else steps


def _telling_words(texts: Sequence[str], answers: Sequence[RuleAnswer]) -> list[str]:
    def lift(holds: int) -> float:
        return max(association(holds, answer.right, len(texts)) for answer in answers)

    tests = word_tests(texts, lambda word: Node("", word))
    return [str(test.node.name) for test in sorted(tests, key=lambda test: -lift(test.holds))[:MOST_ASKED]]


def surveyed(search: SearchView, slot: Slot, questions: Sequence[Node], cases: Sequence[int]) -> list[Test]:
    """A spec that only asks the questions is run on each case, and its visits give the answers."""
    room = (search.max_nodes or 10_000) - slot.filled(YES).size
    share = max(1, room // 2)  # Each question takes two nodes.
    tests = []
    for start in range(0, min(len(questions), share * MOST_SURVEYS), share):
        asked = questions[start : start + share]
        spec = slot.filled(Node("sequence", children=tuple(Node("optional", children=(q,)) for q in asked)))
        if not search.can_afford(2 * len(cases)) or not search.is_admissible(spec):
            break
        outcomes = search.observe(spec, cases)
        bits = {id(spot.node): spot.bit(SUCCEEDED) for spot in spots_of(spec)}
        for question in asked:
            holds = mask_of([(outcome.visits or 0) & bits[id(question)] for outcome in outcomes])
            tests.append(Test(question, holds))
    return tests
