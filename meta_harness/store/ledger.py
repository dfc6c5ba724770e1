"""Every evaluation of a run, found again by its content: the spec, the case, the sample and the repeat."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import orjson

from bt_harness import Spec, Usage
from bt_harness.spec import Node, node_line
from bt_harness.spec.printer import print_spec
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.runner import Sitting
from meta_harness.evaluation.scores import Evaluation
from meta_harness.problem import Problem
from meta_harness.store.outcomes import digest_of, packed, storable, unpacked
from meta_harness.store.schema import StoreError
from meta_harness.store.writer import RunWriter

CLOCK_SECONDS = 0.5
LINES_REMEMBERED = 20_000
_Repeats = dict[tuple[int, str, int], list[Any]]


class RunLedger:
    """It recalls only what was stored before it was made. It puts the earlier spending on the meter."""

    def __init__(self, store: RunWriter, meter: Meter, problem: Problem) -> None:
        self.on_miss: Callable[[], object] = lambda: None
        self._store, self._meter, self._records = store, meter, problem.library.models
        self._numbers = problem.case_numbers()
        self._texts: dict[int, tuple[Spec, str, int]] = {}
        self._lines: dict[int, tuple[Node, str]] = {}
        self._earlier: dict[int, _Repeats] = {}
        ((self._last_row,),) = store.rows("SELECT max(id) FROM evaluations")
        self._clock_due = 0.0
        spent = store.spent
        meter.unused = spent.evaluations
        if spent.evaluations:
            meter.stop_clock(spent.seconds)
        meter.ceiling.spent = _Spending(spent.tokens, spent.usd, self._note_spent)

    def recall(self, sitting: Sitting, cases: Sequence[Any]) -> dict[int, Evaluation]:
        known: dict[int, Evaluation] = {}
        if self._last_row and (repeats := self._stored(self._digest(sitting))):
            for index, case in enumerate(cases):
                key = self._key(sitting, case)
                while key in repeats and index not in known:
                    self._meter.use(1)
                    if row := repeats[key].pop():  # An attempt that met an outage counts, and has no outcome.
                        known[index] = unpacked(row, self._records)
                    if not repeats[key]:
                        del repeats[key]
            if not repeats:
                repeats.clear()  # Gives the table's memory back.
        if len(known) < len(cases):
            self.on_miss()
        return known

    def knows(self, sitting: Sitting) -> bool:
        return bool(self._last_row and self._stored(self._digest(sitting)))

    def note(self, sitting: Sitting, case: Any, outcome: Evaluation | BaseException) -> None:
        row = packed(outcome) if type(outcome) is Evaluation else None
        line = orjson.dumps((*self._key(sitting, case), row), default=float)
        self._store.journal.add(self._digest(sitting), line)
        if time.monotonic() > self._clock_due:
            self._note_spent()

    def text_of(self, spec: Spec) -> str:
        return self._named(spec)[1]

    def forget_texts(self) -> None:
        self._texts.clear()
        if len(self._lines) > LINES_REMEMBERED:
            self._lines.clear()

    def _line_of(self, node: Node) -> str:
        if (known := self._lines.get(id(node))) is None:
            known = self._lines[id(node)] = node, node_line(node)
        return known[1]

    def _key(self, sitting: Sitting, case: Any) -> tuple[int, str, int]:
        return self._numbers[id(case)], sitting.seed, sitting.observe + sitting.trace

    def _digest(self, sitting: Sitting) -> int:
        return self._named(sitting.harness.spec)[2]

    def _named(self, spec: Spec) -> tuple[Spec, str, int]:
        if (named := self._texts.get(id(spec))) is None:
            text = storable(print_spec(spec, self._line_of))
            named = self._texts[id(spec)] = spec, text, digest_of(text)
        return named

    def _stored(self, digest: int) -> _Repeats:
        if digest in self._earlier:
            return self._earlier[digest]
        repeats: _Repeats = {}
        for case, sample, observed, row in reversed(self._store.evaluations_of(digest, self._last_row)):
            repeats.setdefault((case, sample, observed), []).append(row)
            self._earlier[digest] = repeats
        return repeats

    def _note_spent(self) -> None:
        self._clock_due, spent = time.monotonic() + CLOCK_SECONDS, self._meter.ceiling.spent
        # The next evaluation reports it, from a place where that stops the search.
        with suppress(StoreError):
            self._store.journal.add_spent(self._meter.seconds, spent.tokens, spent.usd)


class _Spending(Usage):
    def __init__(self, tokens: int | None, usd: float | None, on_change: Callable[[], None]) -> None:
        super().__init__()
        self.tokens, self.usd, self._on_change = tokens, usd, on_change

    def add(self, tokens: int | None, usd: float | None, calls: int = 1) -> None:
        super().add(tokens, usd, calls)
        self._on_change()
