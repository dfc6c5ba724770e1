"""What a spec made of the training cases: where it failed, which node decided, and each case in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import trio

from bt_harness.images import without_images
from bt_harness.runtime.fusion import FAILED, STARTED, SUCCEEDED, Writer
from bt_harness.runtime.state import RunState, StackFrame
from bt_harness.spec import Checker, Expr, Node, Spec, literal
from bt_harness.spec.messages import SIGNS, shorten
from bt_harness.spec.operations import as_json, as_text
from bt_harness.spec.signatures import bind
from meta_harness.datasets.fields import fields_of
from meta_harness.evaluation.coverage import Spot, spots_of
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.base import SearchView
from meta_harness.search.candidate import Candidate

_LONGEST_WORDING = 120
"""Of a prompt's own text, in a trace. The listing has it whole."""
_WORTH_CLIPPING = 30
"""Fewer characters than this are no longer than the mark that would replace them."""


class Evidence:
    """Cases go by their indexes, which run on from the search's sample into its spare cases."""

    def __init__(self, search: SearchView, parent: Candidate) -> None:
        self.search, self.parent = search, parent
        self.cases = [*search.cases, *search.spare_cases]
        self.evaluations = dict(enumerate(parent.outcomes))
        self.score = parent.train.scale.first
        scores = [
            self.score(each) for other in (parent, search.base, *search.front) for each in other.outcomes
        ]
        # Where all scores are equal, only a 1 is taken to be all that can be had.
        self._enough = max(scores)
        if min(scores) == max(scores) != 1:
            self._enough = float("inf")

    def is_failure(self, case: int) -> bool:
        return self.score(self.evaluations[case]) < self._enough

    def leaves_nothing_to_gain(self) -> bool:
        """It gets every training case right, and nothing else counts."""
        is_known = bool(self.search.labels) and len(self.evaluations) == len(self.cases)
        return (
            is_known
            and len(self.parent.train.objectives) == 1
            and not any(map(self.is_failure, self.evaluations))
        )

    async def trace(self, cases: Sequence[int]) -> list[Evaluation]:
        """Evaluate the spec with traces, as far as the budget allows. Later turns do not pay for it again."""
        traced = self.search.once(_traced).setdefault(self.parent, {})
        missing = [case for case in cases if case not in traced]
        # An evaluator that runs the spec elsewhere would be paid again, and show nothing new.
        if self.parent.visits is not None:
            traced.update(zip(missing, await self.observe(self.parent.spec, missing), strict=False))
        found = {case: traced[case] for case in cases if case in traced}
        self.evaluations |= found
        return list(found.values())

    async def observe(self, spec: Spec, cases: Sequence[int]) -> list[Evaluation]:
        """Nothing, if the budget would then have no room to race an edit."""
        if not cases or not self.search.can_afford(len(cases) + len(self.search.cases)):
            return []
        observe = partial(self.search.observe, spec, cases, trace=True)
        return await trio.to_thread.run_sync(observe, abandon_on_cancel=True)

    def by_deciding_node(self) -> list[tuple[str, list[int], list[int]]]:
        """For each node that had the last word: its name, its failures and its successes. The worst first."""
        groups: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        deciders: dict[int | None, str] = {}
        for case, evaluation in self.evaluations.items():
            if evaluation.visits not in deciders:
                deciders[evaluation.visits] = self._decider(evaluation.visits or 0)
            groups[deciders[evaluation.visits]][not self.is_failure(case)].append(case)
        return sorted(((name, *group) for name, group in groups.items()), key=lambda group: -len(group[1]))

    def _decider(self, visits: int) -> str:
        """The last node that wrote an output, or else the last that ran."""

        def gave_an_output(spot: Spot) -> bool:
            only_failed = visits & spot.bit(FAILED) and not visits & spot.bit(SUCCEEDED)
            return not only_failed and not set(spot.node.targets).isdisjoint(self.parent.spec.entry.outputs)

        ran = [spot for spot in self.parent.spots if visits & spot.bit(STARTED)]
        deciding = list(filter(gave_an_output, ran)) or ran
        return f"node {deciding[-1].start + 1}" if deciding else "the spec"

    def content(self, case: int) -> str:
        """A case as text, whatever kind of object it is."""
        value = self.cases[case]
        if value is None:
            return ""
        try:
            text = as_text(value if isinstance(value, list | tuple) else fields_of(value) or value)
        except (TypeError, ValueError):
            text = repr(value)
        return without_images(text)

    def text(self, case: int, room: int, traced: tuple[Spec, Evaluation] | None = None) -> str:
        """A case and its score, in about `room` characters. With `traced`, what each node did as well."""
        evaluation = traced[1] if traced else self.evaluations.get(case)
        lines = [f"Case {case}: {clipped(self.content(case), room // 2)}"]
        if evaluation:
            score = f"{evaluation.objectives[0]:.4g}" if evaluation.objectives else "none"
            verdict = " ".join(filter(None, [evaluation.error, evaluation.feedback, *evaluation.facts]))
            lines.append(f"  Score {score}. {clipped(verdict, room)}".rstrip())
        if traced:
            steps = "\n".join(f"  {step}" for step in _steps(*traced, self.search, room // 4))
            lines.append(clipped(steps, room))
        return "\n".join(filter(None, lines))


def _traced(search: SearchView) -> WeakKeyDictionary[Candidate, dict[int, Evaluation]]:
    return WeakKeyDictionary()


def clipped(text: str, room: int) -> str:
    """Keeps both ends: how a run ended matters as much as how it began."""
    text = without_images(text)
    if len(text) <= room + _WORTH_CLIPPING:
        return text
    return f"{text[: room // 2]} […{len(text) - room:,} characters…] {text[len(text) - room // 2 :]}"


def _steps(spec: Spec, evaluation: Evaluation, search: SearchView, room: int) -> Iterator[str]:
    """A line for each leaf that ran, with what it was given and what it wrote."""
    checker = Checker(spec, search.library)
    spots = {(spec.trees[spot.tree].name, spot.address): spot for spot in spots_of(spec)}
    for number, trace in enumerate(evaluation.traces):
        symbols = {} if number else dict(evaluation.inputs or {})
        roots: list[tuple[int, ...]] = [()]
        for span in trace.to_json():
            address = tuple(span["address"])
            root = next(root for root in reversed(roots) if address[: len(root)] == root)
            if span["kind"] == "call":
                roots.append((*address, 0))
            spot = spots.get((span["tree"], address[len(root) :]))
            if spot and not spot.node.children:
                given = _arguments(spot.node, checker, {} if root else symbols, room, bool(span["notes"]))
                yield from _lines_of(span, f"{SIGNS[span['status']]} {spot.start + 1} {given}".rstrip(), room)
                symbols |= {} if root else span["writes"]


def _lines_of(span: dict[str, Any], head: str, room: int) -> Iterator[str]:
    parts = [head]
    # A transcript would repeat every earlier turn, and crowd out the other nodes.
    writes = {name: value for name, value in span["writes"].items() if not _is_a_transcript(value)}
    if writes:
        parts.append("→ " + ", ".join(f"{name}={clipped(as_json(writes[name]), room)}" for name in writes))
    if span["reason"]:
        parts.append(span["reason"])
    if tokens := span["usage"]["tokens"]:
        parts.append(f"[{tokens} tokens]")
    yield " ".join(parts)
    for note in span["notes"]:
        yield f"  {note}"


def _is_a_transcript(value: Any) -> bool:
    """Whether it is a chat's history, or a POLARIS debate."""
    if isinstance(value, dict):
        return "question" in value and "messages" in value
    return isinstance(value, list) and any(isinstance(each, dict) and "role" in each for each in value)


def _arguments(node: Node, checker: Checker, symbols: dict[str, Any], room: int, has_notes: bool) -> str:
    """The values that a leaf was given, where they are not literals and can be worked out again."""
    if node.kind not in ("action", "condition"):
        return ""
    signature, values = checker.signature(node), []
    for parameter, expr in bind(node, signature.parameters, signature.name).items():
        if expr.op == "template":
            parts = [
                literal(shorten(p.value, _LONGEST_WORDING)) if p.op == "const" else p for p in expr.operands
            ]
            expr = Expr("template", tuple(parts))
        # An input is plain from the case where it is only tested, or where the leaf's notes go on from it.
        is_input = any(symbol.name == expr.value for symbol in checker.spec.entry.inputs)
        is_plain = is_input and (node.kind == "condition" or has_notes)
        if not is_plain and any(part.op == "name" for part in expr.walk()):
            with suppress(Exception):
                writer = Writer()
                value = writer.function(None, writer.expr(expr))(StackFrame(RunState(), symbols, {}))
                if not _is_a_transcript(value):
                    values.append(f"{parameter.name}={clipped(as_json(value), room)}")
    return f"{node.name}({', '.join(values)})" if values else ""
