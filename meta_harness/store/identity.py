"""What a run is a run of. Scores of two different problems are never mixed in one directory."""

from __future__ import annotations

import json
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from bt_harness import Harness, Spec
from bt_harness.files import write_file
from bt_harness.fingerprints import Code, content_of, digest
from bt_harness.spec import load_spec
from bt_harness.spec.messages import shorten
from meta_harness.evaluation.serialization import storable
from meta_harness.problem import Problem
from meta_harness.store.events import Event, as_json, facts
from meta_harness.store.reader import SavedRun
from meta_harness.store.schema import CODE, SPLITS, StoreError, explained
from meta_harness.store.writer import RunWriter

LONGEST_FIELD, MOST_ITEMS = 4000, 200
_DEEPEST = 14
_SHIPPED = ("bt_harness.leaves.", "bt_harness.polaris.", "bt_harness.sessions.")
_CASES = {"train": "the training cases", "validation": "the validation cases", "test": "the test cases"}


def settings_of(problem: Problem) -> dict[str, Any]:
    """The problem's settings as JSON, as `SavedRun.settings` gives them back."""
    evaluate = problem.evaluate
    settings = {
        **{name: getattr(problem, name) for name in ("seed", "target", "max_nodes", "minimize")},
        **{name: asdict(getattr(problem, name)) for name in ("budget", "edits", "trials")},
        "task": storable(problem.task),
        "limits": dict(problem.limits),
        "model": problem.model and problem.model.name,
        "proposer_model": problem.proposer_model and problem.proposer_model.name,
        "proposers": [str(proposer.name) for proposer in problem.proposers or ()],
        "evaluator": None if evaluate is None else getattr(evaluate, "__name__", type(evaluate).__name__),
        "leaves": list(problem.library.signatures),
        "workers": problem.workers if isinstance(problem.workers, int) else "dask",
        "cases": {split: len(getattr(problem, split)) for split in SPLITS},
    }
    return dict(json.loads(as_json(settings)))


def claim(store: RunWriter, problem: Problem) -> None:
    """Makes an empty run this problem's, or raises `StoreError` if the run is another's."""
    settings, base = settings_of(problem), _base_of(problem)
    # The first decide what an evaluation gives; the second, what the candidates' scores and statuses mean.
    scoring = {name: digest(getattr(problem, split)) for split, name in _CASES.items()}
    scoring["the model"] = settings["model"]
    searching = {name: settings[name] for name in ("seed", "minimize", "limits", "max_nodes", "edits")}
    searching["failed_score"] = settings["trials"]["failed_score"]
    code = code_of(problem)
    before = store.fact("identity")
    changed = []
    if store.evaluations:
        changed += _differing(before["scoring"], scoring)
        if problem.model and before.get("model") and not changed:
            changed += [f"the model ({change})" for change in problem.model.changes_since(before["model"])]
    if store.labels:
        # An earlier release knew fewer kinds of edit.
        before["searching"]["edits"] = searching["edits"] | before["searching"]["edits"]
        changed += _differing(before["searching"], searching)
        if base and base != load_spec(store.spec(0)):
            changed.append("the base spec")
    if changed:
        raise _refusal(store, changed, "Put that back to resume it, or name another run directory")
    file = store.directory / CODE
    shipped = _shipped_leaves(problem)
    if store.evaluations and (
        changed := [n for n in _differing(_stored_code(store), code) if n not in shipped]
    ):
        advice = f"Name another run directory; or, if no score can have changed, delete {file} and run again"
        raise _refusal(store, changed, advice)
    write_file(file, json.dumps(code, indent=1) + "\n")
    if not store.evaluations:
        cases = [
            (split, at, _text(case)) for split in SPLITS for at, case in enumerate(getattr(problem, split))
        ]
        store.save(Event("cases", cases))
    first = {
        "release": version("meta-bt-harness"),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    identity = {"scoring": scoring, "searching": searching, "model": problem.model and problem.model.identity}
    store.save(facts(settings=first | store.fact("settings", {}) | settings, identity=identity))


def stored_split(run: SavedRun, given: Sequence[list[Any] | None]) -> list[list[Any] | None] | None:
    """Divide the training cases as a run did, into the sets that are not given. None for other cases."""
    if not run.spent.evaluations:
        return None
    waiting: dict[str, deque[Any]] = defaultdict(deque)
    for case in given[0] or ():
        waiting[_opening(_text(case))].append(case)
    splits = list(given)
    for index, split in enumerate(SPLITS):
        if index == 0 or not given[index]:
            try:
                splits[index] = [waiting[_opening(text)].popleft() for text in run.cases(split)] or None
            except IndexError:
                return None
    return None if any(waiting.values()) else splits


def _opening(text: str) -> str:
    """Format 1 cut a case's whole text short, and not each field."""
    return text[: LONGEST_FIELD // 2]


def _base_of(problem: Problem) -> Spec | None:
    base = problem.base
    if base is None:
        return None
    return base.spec if isinstance(base, Harness) else load_spec(base)


def code_of(problem: Problem) -> dict[str, str]:
    """A version for the evaluator and for each part of the library, by its name in words."""
    code, library = Code(), problem.library
    own = {name: leaf for name, leaf in library.leaves.items() if name not in library.replaceable}
    return {
        "the evaluator": code.version(problem.evaluate),
        **{
            f"the library's leaf {name}": code.version(leaf.function, digest(leaf.signature.parameters))
            for name, leaf in own.items()
        },
        **{f"the library's tree {name}": digest(str(spec)) for name, spec in library.specs.items()},
        "the library's resources": code.version(*(factory.function for factory in library.factories)),
        "the library's types": digest(library.records),
    }


def _shipped_leaves(problem: Problem) -> set[str]:
    """Those such as `ask_person`, whose code changes with the release, and not by the user's hand."""
    return {
        f"the library's leaf {name}"
        for name, leaf in problem.library.leaves.items()
        if str(getattr(leaf.function, "__module__", "")).startswith(_SHIPPED)
    }


def _stored_code(store: RunWriter) -> dict[str, str] | None:
    with explained(store.directory):
        try:
            return dict(json.loads((store.directory / CODE).read_bytes()))
        except FileNotFoundError:
            return None
        except (TypeError, ValueError):
            raise StoreError(f"{store.directory / CODE} is damaged; delete it to resume unchecked") from None


def _differing(before: dict[str, Any] | None, now: dict[str, Any]) -> list[str]:
    if before is None:
        return []
    return [name for name in before | now if before.get(name) != now.get(name)]


def _refusal(store: RunWriter, changed: list[str], advice: str) -> StoreError:
    message = f"{store.directory}: {shorten(', '.join(changed), 300)} changed since this run began. {advice}"
    return StoreError(message, code="run_changed", context={"changed": changed})


def _text(case: object) -> str:
    """A text as it is, and any other case as JSON. Long fields are cut short, and none is lost."""
    shown = _shortened(case, 0)
    return storable(shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False))


def _shortened(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return shorten(value, LONGEST_FIELD)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, int | float | None):
        return value
    if isinstance(value, bytes | complex) or depth > _DEEPEST:
        return shorten(repr(value), LONGEST_FIELD)
    if isinstance(value, dict):
        return {str(key): _shortened(part, depth + 1) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_shortened(part, depth + 1) for part in value[:MOST_ITEMS]]
    return _shortened(content_of(value), depth + 1)
