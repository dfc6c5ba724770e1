"""The agent as a teacher: where its inputs go, and what it answers, within a budget."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from bt_harness import BudgetError, Harness, SearchError
from meta_harness.config import Trials
from meta_harness.datasets.copying import private_copy
from meta_harness.distillation.watching import Sighting, Watch, sighting_in
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.call import Request
from meta_harness.evaluation.service import EvaluationService
from meta_harness.proposers.fitting.stages import Stage

_ROWS_IN_A_BATCH = 100
_SURVEY_SHARE = 0.3
"""Of the budget. A survey costs something only if the agent asks a model before it comes to the stage."""
_ASKING_SHARE_OF_SECONDS = 0.6
"""The rest is for fitting."""


class Agent:
    """Runs an agent on `cases`, as far as a stage. Its `service` must be used in a `with` block.

    Attributes:
        stage: The stage that `survey` chose.
        arrivals: For each input that comes to it, the position of the case, and the symbols there.
        surveyed: How many cases the survey ran.
    """

    stage: Stage

    def __init__(
        self, harness: Harness, cases: Sequence[Mapping[str, Any]], trials: Trials, meter: Meter
    ) -> None:
        self.arrivals: list[tuple[int, dict[str, Any]]] = []
        self.surveyed = 0
        self.service = EvaluationService(self._evaluate, range(len(cases)), trials, meter)
        self._cases, self._meter, self._has_model = cases, meter, harness.model is not None
        self._watch = Watch(harness)
        self._sightings: dict[int, Sighting | None] = {}
        self._errors: dict[int, str] = {}
        self._asked, self._answered = 0, 0
        self._spent_on_asking = [0.0, 0.0, 0.0]
        """Tokens, dollars and seconds."""

    def survey(self, stages: Sequence[Stage], order: Sequence[int]) -> None:
        """Choose the stage that most cases come to first, and find those cases. No stage is run.

        Raises:
            SearchError: Every case ended in an error.
        """
        self.service.start(self._watch.harness)
        self._watch.hidden = [node for stage in stages if (node := stage.earlier_classifier)]
        sightings = self._survey(stages, order)
        counts = Counter(id(sighting.node) for sighting in sightings.values())
        self.stage = max(stages, key=lambda stage: counts[id(stage.node)])
        if len(counts) > 1:  # A case that ended at another stage might have gone on to this one.
            sightings = self._survey([self.stage], order)
        if not sightings and len(self._errors) == self.surveyed > 0:
            self._give_up()
        self.arrivals = [(row, sighting.symbols) for row, sighting in sightings.items()]
        self._watch.targets = [(self.stage.node, self.stage.target)]
        self._watch.runs_it = True
        self._watch.skips_effects = False

    @property
    def lacks_a_model(self) -> bool:
        """Whether the stage cannot be run."""
        harness = self._watch.harness
        called = (harness.library.signatures.get(str(node.name)) for _, node in self.stage.node.walk())
        return not self._has_model and any(leaf and leaf.calls_model for leaf in called)

    def ask(self, rows: Sequence[int]) -> list[Any]:
        """The stage's answer, or None, for some `arrivals`. The list ends early if the budget does.

        Raises:
            SearchError: Nothing but errors has come back so far.
        """
        logging.getLogger("meta_harness").info("asking the agent about %d inputs", len(rows))
        before = self._spending()
        answers: list[Any] = []
        cases = [self.arrivals[row][0] for row in rows]
        for case in cases:
            self._sightings.pop(case, None)
        with suppress(BudgetError):
            while len(answers) < len(cases) and self.affordable() >= 1:
                size = int(min(_ROWS_IN_A_BATCH, self._meter.evaluations_left))
                batch = cases[len(answers) : len(answers) + size]
                self._run(batch)
                answers += [self._answer(case) for case in batch]
        for case in cases[len(answers) :]:  # What was paid for in a batch that the budget cut short.
            if case not in self._sightings:
                break
            answers.append(self._answer(case))

        self._asked += len(answers)
        self._answered += sum(answer is not None for answer in answers)
        spent = zip(self._spent_on_asking, self._spending(), before, strict=True)
        self._spent_on_asking = [earlier + now - then for earlier, now, then in spent]
        if answers and not self._answered and self._errors:
            self._give_up()
        return answers

    def affordable(self) -> float:
        """About how many more answers the budget allows, at the mean cost of those so far."""
        if self.lacks_a_model:
            return 0
        budget = self._meter.budget
        limits = budget.tokens, budget.usd, budget.seconds and _ASKING_SHARE_OF_SECONDS * budget.seconds
        counts = [self._meter.evaluations_left]
        for limit, spent, on_asking in zip(limits, self._spending(), self._spent_on_asking, strict=True):
            if limit is not None and on_asking:
                counts.append(math.floor((limit - spent) / on_asking * self._asked))
        return max(0, min(counts))

    def _survey(self, stages: Sequence[Stage], order: Sequence[int]) -> dict[int, Sighting]:
        self._watch.targets = [(stage.node, stage.target) for stage in stages]
        self._sightings, self._errors = {}, {}
        self.surveyed = 0
        while self.surveyed < len(order) and (not self.surveyed or self._meter.share_spent < _SURVEY_SHARE):
            size = int(min(_ROWS_IN_A_BATCH, self._meter.evaluations_left))
            batch = order[self.surveyed : self.surveyed + size]
            self._run(batch)
            self._meter.evaluations = 0  # Only answers count.
            self.surveyed += len(batch)
        return {row: sighting for row in order if (sighting := self._sightings.get(row))}

    def _run(self, cases: Sequence[int]) -> None:
        evaluations = self.service.evaluate(Request(self._watch.harness, "0"), cases)
        for case, evaluation in zip(cases, evaluations, strict=True):
            if evaluation.objectives is None:
                self._errors[case] = evaluation.error

    def _evaluate(self, harness: Harness, case: int) -> float:
        self._sightings[case] = sighting_in(harness, private_copy(self._cases[case]))
        return 0.0

    def _answer(self, case: int) -> Any:
        sighting = self._sightings.get(case)
        return sighting.answer if sighting else None

    def _spending(self) -> tuple[float, float, float]:
        return *self._meter.money, self._meter.seconds

    def _give_up(self) -> None:
        first = next(iter(self._errors.values()))
        raise SearchError(f"the agent failed on every input: {first}", code="every_case_failed")
