"""`specs/meta.bt`, and the leaves that it calls."""

from collections.abc import Generator
from functools import cache
from typing import Any

from bt_harness import Harness, Library, Res, Result
from bt_harness.errors import NodeError
from bt_harness.files import shipped
from meta_harness.search.engine import Search

META_BT_SPEC = shipped("specs/meta.bt").read_text(encoding="utf-8")

library = Library(builtins=False)


@library.action
def evaluate_base(search: Res[Search]) -> bool:
    """Scores the spec to start from, which a model writes if there is none. True if it is good enough."""
    search.begin()
    return bool(search.stop_reason)


@library.action
def propose(search: Res[Search]) -> Any:
    """Asks the proposers for specs that are valid and untried."""
    return search.propose()


@library.action
def evaluate(search: Res[Search], proposals: Any) -> Any:
    """Races each proposal against its parent on the training cases."""
    return search.evaluate(proposals)


@library.action
def compare(search: Res[Search], candidates: Any) -> Any:
    """Checks the most promising against the best spec, on fresh evaluations."""
    return search.compare(candidates)


@library.action
def promote(search: Res[Search], winner: Any) -> None:
    search.standings.promote(winner)


@library.action
def end_round(search: Res[Search]) -> Generator[None, None, bool]:
    """True if the search is over. Otherwise the next round waits for the next tick."""
    is_over = search.end_round()
    if not is_over:
        yield
    return is_over


@library.action
def score_on_test(search: Res[Search]) -> None:
    search.score_on_test()


@cache
def meta_harness() -> Harness:
    return Harness(META_BT_SPEC, library, tick_period=0)


def cause_of_failure(result: Result) -> BaseException | None:
    """What a step raised, without the place in `meta.bt`, which would tell users nothing."""
    return result.error.__cause__ or result.error if isinstance(result.error, NodeError) else result.error
