"""Every evaluation of a run, found again by its content: the spec, the case, the sample and the repeat."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from bt_harness import Spec, Usage
from bt_harness.spec import Node, node_line
from bt_harness.spec.printer import print_spec
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.call import PROBED, Request
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluation.serialization import digest_of, packed, storable, unpacked
from meta_harness.store.events import Event
from meta_harness.store.schema import StoreError
from meta_harness.store.writer import RunWriter

CLOCK_SECONDS = 0.5
TEXTS_REMEMBERED, LINES_REMEMBERED = 2000, 20_000
_Repeats = dict[tuple[int, str | None, int], list[Any]]
"""By case, sample and detail, the rows of one spec that have not been recalled yet, the oldest last."""


class _StoredSpec(NamedTuple):
    spec: Spec
    """Held so that its id is not reused."""
    text: str
    digest: int


class StoredEvaluations:
    """A run's evaluation cache. It recalls only what was stored before it was made.

    It puts the earlier spending on the meter, and logs what is spent from then on. `records` are the
    library's pydantic models, by name.
    """

    def __init__(self, store: RunWriter, meter: Meter, records: Mapping[str, Any]) -> None:
        self.has_missed = False
        """Whether it has been asked for an evaluation that it lacks."""
        self._store, self._meter, self._records = store, meter, records
        self._texts: dict[int, _StoredSpec] = {}
        self._lines: dict[int, tuple[Node, str]] = {}
        self._earlier: dict[int, _Repeats] = {}
        ((self._last_row,),) = store.rows("SELECT max(id) FROM evaluations")
        self._clock_due = 0.0
        spent = store.spent
        meter.unused = spent.evaluations
        if spent.evaluations:
            meter.stop_clock(spent.seconds)
        meter.ceiling.spent = _Spending(spent.tokens, spent.usd, self.note_spent)

    def recall(self, request: Request, cases: Sequence[int]) -> dict[int, Evaluation]:
        known: dict[int, Evaluation] = {}
        repeats = self._stored(self._named(request.spec).digest) if self._last_row else {}
        for place, case in enumerate(cases):
            key = case, request.seed, request.detail
            while key in repeats and place not in known:
                self._meter.reuse(1)
                if row := repeats[key].pop():  # An attempt that met an outage counts, and has no result.
                    known[place] = unpacked(row, self._records)
                if not repeats[key]:
                    del repeats[key]
        if len(known) == len(cases):
            return known
        if request.detail == PROBED:  # Half of a probe tells nothing, and an earlier release made none.
            return {}
        self.has_missed = True
        return known

    def note(self, request: Request, case: int, result: Evaluation | BaseException) -> None:
        row = packed(result) if isinstance(result, Evaluation) else None
        line = orjson.dumps((case, request.seed, request.detail, row), default=float)
        line = bytes(memoryview(line))  # orjson's bytes keep a buffer of 4 KB, however short they are.
        self._store.journal.add_evaluation(self._named(request.spec).digest, line)
        if time.monotonic() > self._clock_due:
            self.note_spent()

    def note_spent(self) -> None:
        """Log the seconds, tokens and dollars so far."""
        self._clock_due = time.monotonic() + CLOCK_SECONDS
        spent = self._meter.ceiling.spent
        # The next evaluation reports it, from a place where that stops the search.
        with suppress(StoreError):
            self._store.append(Event("spent", [self._meter.seconds, spent.tokens, spent.usd]))

    def text_of(self, spec: Spec | str) -> str:
        """The text under which a spec is stored."""
        return self._named(spec).text if isinstance(spec, Spec) else storable(str(spec))

    def _line_of(self, node: Node) -> str:
        if (known := self._lines.get(id(node))) is None:
            known = self._lines[id(node)] = node, node_line(node)
        return known[1]

    def _named(self, spec: Spec) -> _StoredSpec:
        if (named := self._texts.get(id(spec))) is None:
            if len(self._texts) > TEXTS_REMEMBERED:
                self._texts.clear()
            if len(self._lines) > LINES_REMEMBERED:
                self._lines.clear()
            text = storable(print_spec(spec, self._line_of))
            named = self._texts[id(spec)] = _StoredSpec(spec, text, digest_of(text))
        return named

    def _stored(self, digest: int) -> _Repeats:
        if digest in self._earlier:
            return self._earlier[digest]
        repeats: _Repeats = {}
        for case, sample, detail, row in reversed(self._store.evaluations_of(digest, self._last_row)):
            repeats.setdefault((case, sample, detail), []).append(row)
            self._earlier[digest] = repeats
        return repeats


class _Spending(Usage):
    def __init__(self, tokens: int | None, usd: float | None, on_change: Callable[[], None]) -> None:
        super().__init__()
        self.tokens, self.usd, self._on_change = tokens, usd, on_change

    def add(self, tokens: int | None, usd: float | None, calls: int = 1) -> None:
        super().add(tokens, usd, calls)
        self._on_change()
