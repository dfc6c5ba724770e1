"""Specs and their cases as pytest items."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from bt_harness import ConfigurationError, Harness, HarnessError, Library, Model, check_spec
from bt_harness.library import plugins_of
from bt_harness.models import ModelScope
from bt_harness.spec import load_spec
from meta_harness import measure
from meta_harness.ci.baseline import find_baseline
from meta_harness.ci.formats import as_lines
from meta_harness.ci.gate import Gate
from meta_harness.ci.limits import parse_limit
from meta_harness.ci.scoring import Scorer
from meta_harness.ci.verdict import Miss
from meta_harness.datasets.cases import Case, answered_right, cases_beside, read_cases
from meta_harness.evaluation.metrics import parse_metrics
from meta_harness.evaluation.scores import Evaluator
from meta_harness.loading import load_function, load_library

_GATE = pytest.StashKey[Gate]()


def _gate(config: pytest.Config) -> Gate:
    if _GATE not in config.stash:
        option = config.option
        if (option.bt_evaluate or option.bt_metric or option.bt_minimize) and not _has_bar(config):
            raise ConfigurationError("a score needs a bar: give --bt-min, --bt-limit or --bt-against")
        if option.bt_min is not None and not math.isfinite(option.bt_min):
            raise ConfigurationError(f"--bt-min takes a finite number, not {option.bt_min}")
        if option.bt_replay and not option.bt_model:
            raise ConfigurationError("--bt-replay needs --bt-model, as when the recording was made")
        # In a replay, a model that the user's code makes as it is imported needs no key.
        with ModelScope(like=Model(replay=option.bt_replay) if option.bt_replay else None):
            library = load_library(option.bt_library, option.bt_plugin)
            evaluate = _evaluator(option, library)
        model = option.bt_model and plugins_of(library).model(option.bt_model, replay=option.bt_replay)
        config.stash[_GATE] = Gate(
            Scorer(library, model, evaluate),
            minimum=option.bt_min,
            minimize=option.bt_minimize or (),
            limits=dict(map(parse_limit, option.bt_limit or ())),
        )
    return config.stash[_GATE]


def _evaluator(option: Namespace, library: Library) -> Evaluator | None:
    if option.bt_metric and option.bt_evaluate:
        raise ConfigurationError("give --bt-metric or --bt-evaluate, not both")
    if option.bt_metric:
        judge = plugins_of(library).model(option.bt_judge_model) if option.bt_judge_model else None
        return parse_metrics(option.bt_metric, judge)
    return load_function(option.bt_evaluate, library) if option.bt_evaluate else None


def _has_bar(config: pytest.Config) -> bool:
    option = config.option
    return any(bar is not None for bar in (option.bt_min, option.bt_limit, option.bt_against))


class SpecFile(pytest.File):
    """One test that the spec is valid, and one for each case; or, with a bar, one test for its score."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            _gate(self.config)  # A wrong option is an error of collection, not of each test.
            if _has_bar(self.config):
                yield SpecTest.from_parent(self, name="score", test=self._test_score)
                return
            yield SpecTest.from_parent(self, name="valid", test=self._test_valid)
            for number, case in enumerate(self._cases(), 1):
                yield SpecTest.from_parent(
                    self, name=f"case[{number}]", test=partial(self._test_case, number, case)
                )
        except HarnessError as error:
            raise self.CollectError(str(error)) from None

    def teardown(self) -> None:
        if "_harness" in vars(self):
            vars(self).pop("_harness").close()

    @cached_property
    def _harness(self) -> Harness:
        scorer = _gate(self.config).scorer
        return Harness(self.path, scorer.library, scorer.model)

    def _cases(self) -> list[Case]:
        try:
            self._test_valid()
        except HarnessError:
            return []
        file = cases_beside(self.path)
        return read_cases(file, self.path, _gate(self.config).scorer.library) if file else []

    def _test_valid(self) -> None:
        check_spec(load_spec(self.path), _gate(self.config).scorer.library)

    def _test_case(self, number: int, case: Case) -> None:
        # As `bth score` runs it, so that it asks a recording for the same samples.
        (outcome,) = measure(self._harness, answered_right, [case]).outcomes
        if why := outcome.feedback:
            pytest.fail(str(Miss.of(number, self._harness.spec, case, why)), pytrace=False)

    def _test_score(self) -> None:
        baseline = None
        if (against := self.config.option.bt_against) is not None:
            roots = [Path(argument).absolute() for argument in self.config.args]
            baseline = find_baseline(against, self.path, roots)
        verdict = _gate(self.config).judge(self.path, baseline)
        if verdict.problems:
            pytest.fail(as_lines(verdict), pytrace=False)


class SpecTest(pytest.Item):
    def __init__(self, *, test: Callable[[], None], **options: Any) -> None:
        super().__init__(**options)
        self._test = test

    def runtest(self) -> None:
        self._test()

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return (
            str(excinfo.value)
            if excinfo.errisinstance(HarnessError)
            else super().repr_failure(excinfo, style)
        )

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, f"{self.path.name}::{self.name}"
