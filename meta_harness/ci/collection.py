"""Specs and their cases as pytest items."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import pytest

from bt_harness import Harness, HarnessError, check_spec
from bt_harness.library import plugins_of
from bt_harness.spec import load_spec
from meta_harness.ci.formats import as_lines
from meta_harness.ci.gate import Gate, miss_of
from meta_harness.datasets.cases import Case, answered_right, cases_beside, read_cases
from meta_harness.loading import load_function, load_library

_GATE = pytest.StashKey[Gate]()


def _gate(config: pytest.Config) -> Gate:
    if _GATE not in config.stash:
        option = config.option
        if option.bt_evaluate and option.bt_min is None:
            raise pytest.Collector.CollectError("--bt-evaluate needs --bt-min, the score to reach")
        library = load_library(option.bt_library, option.bt_plugin)
        config.stash[_GATE] = Gate(
            library,
            option.bt_model and plugins_of(library).model(option.bt_model, replay=option.bt_replay),
            evaluate=option.bt_evaluate and load_function(option.bt_evaluate, library),
            minimum=option.bt_min,
        )
    return config.stash[_GATE]


class SpecFile(pytest.File):
    """One test that the spec is valid, and one for each case; or, with a bar, one test for its score."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            gate = _gate(self.config)
            if gate.minimum is not None:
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
        gate = _gate(self.config)
        return Harness(self.path, gate.library, gate.model)

    def _cases(self) -> list[Case]:
        try:
            self._test_valid()
        except HarnessError:
            return []
        file = cases_beside(self.path)
        return read_cases(file, self.path, _gate(self.config).library) if file else []

    def _test_valid(self) -> None:
        check_spec(load_spec(self.path), _gate(self.config).library)

    def _test_case(self, number: int, case: Case) -> None:
        if why := answered_right(self._harness, case).feedback:
            pytest.fail(str(miss_of(number, self._harness.spec, case, why)), pytrace=False)

    def _test_score(self) -> None:
        verdict = _gate(self.config).judge(self.path)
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
