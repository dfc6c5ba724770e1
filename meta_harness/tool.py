"""The search as a duplex tool."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from bt_harness import Library, Model, Spec
from bt_harness.errors import HarnessError, InputError
from bt_harness.library import plugins_of
from bt_harness.models import DEFAULT_MODEL
from bt_harness.protocol import Answer, Call, Tool
from bt_harness.protocol.tool import TickMode
from bt_harness.runtime.jobs import in_thread
from bt_harness.runtime.loops import finished
from bt_harness.spec.messages import suggest
from meta_harness.config import Budget, Edits, Trials, require_positive
from meta_harness.evaluation.remote import Remote
from meta_harness.problem import Problem, as_bare_text
from meta_harness.search.candidate import Entry
from meta_harness.search.engine import Search
from meta_harness.search.finishing import result_of


def create_meta_bt_harness_tool(
    api_key: str | None = None,
    model: str | Model | None = DEFAULT_MODEL,
    task: str | None = None,
    base_spec: str | Path | Spec | None = None,
    evaluator: Any = None,
    proposals: int = 8,
    max_improvements: int = 3,
    objective_labels: Sequence[str] | None = None,
    create_adapter: Callable[[dict[str, Any]], Any] | None = None,
    adapter_config: Mapping[str, Any] | None = None,
    debug: bool = False,
    library: Library | None = None,
    ticks: TickMode = "auto",
    seed: int = 0,
    budget: Budget | None = None,
    *,
    events: bool = False,
    edits: Edits | None = None,
) -> Tool:
    """Make a duplex tool of the search. Each call is one search, and a tick is one round.

    A call's content may override four of the arguments, as `task`, `baseSpec`, `proposals` and
    `maxImprovements`. The content of its result is `Optimized.to_json()`. The tool runs no spec itself, so
    their leaves may be `extern`.

    Args:
        api_key: The key for `model`.
        model: The model that proposes, or its name. With None, or with a name but no key, server or adapter,
            the offline proposers run alone.
        task: What the spec is for, in words.
        base_spec: The spec to improve. With None, the model writes one from the task.
        evaluator: What scores a spec: a function `(payload)` or `(payload, callback)`, or a duplex tool. It
            answers with `score`, and perhaps `objectiveScores` and `feedback`. With None, only a spec's
            structure is scored.
        proposals: How many specs are tried in each round.
        max_improvements: The most rounds. Each promotes at most once; one that gains nothing is the last.
        objective_labels: Names for the evaluator's `objectiveScores`.
        create_adapter: Makes the function that answers in place of a server, as for `Model`.
        adapter_config: Goes into the config that `create_adapter` gets.
        debug: Whether to print each candidate to stderr.
        library: The leaves that specs may call, beside those that they declare `extern`.
        ticks: `"manual"` to make each round wait for a TICK.
        seed: Seeds every random choice.
        budget: Ceilings for each search.
        events: Whether to send each candidate as an EVENT.
        edits: What may change. Written and fitted leaves are off unless it asks for them.

    Returns:
        The tool. What goes wrong in a search is the error of that call's result.

    Raises:
        ConfigurationError: An argument is invalid.
    """
    require_positive("proposals", proposals, whole=True)
    require_positive("max_improvements", max_improvements, whole=True, zero=True)
    edits = as_bare_text(edits)
    if isinstance(model, str):
        create_adapter = create_adapter or plugins_of(library).provider_of(model)
        if api_key or create_adapter or Model.usable(model):
            model = Model(
                model, api_key=api_key, create_adapter=create_adapter, adapter_config=adapter_config
            )
        else:
            model = None
    proposer_model = model
    remote = None if evaluator is None else Remote(evaluator)
    defaults: dict[str, Any] = {
        "task": task,
        "baseSpec": base_spec,
        "proposals": proposals,
        "maxImprovements": max_improvements,
    }

    async def handle(call: Call) -> Answer:
        options = defaults | _overrides(call, defaults)
        problem = Problem(
            options["baseSpec"] or None,
            partial(remote.evaluate, options["task"] or "") if remote else None,
            Library() if library is None else library,
            runs_specs=False,
            task=options["task"] or "",
            proposer_model=proposer_model,
            labels=objective_labels,
            budget=budget or Budget(),
            seed=seed,
            edits=edits,
            trials=Trials(proposals=options["proposals"]),
            rounds=options["maxImprovements"],
        )
        return await answer_with(problem, call, partial(_announce, call, debug))

    return Tool(handle, name="meta", ticks=ticks, events=events)


async def answer_with(
    problem: Problem, call: Call, on_entry: Callable[[Entry], object] | None = None
) -> Answer:
    """Search on a thread, with a round for each of the call's ticks."""
    rounds = _Rounds()
    search = Search(problem, on_entry=on_entry, before_round=rounds.wait_for_a_tick)
    call.so_far = lambda: result_of(search.state).to_json() if search.state else {}
    try:
        await _tick(call)
        ended = in_thread(search.run)
        ended.add_done_callback(lambda _: rounds.pause())
        while True:
            await finished(rounds.paused)
            if ended.done():
                break
            await _tick(call)
            rounds.go_on()
        result = ended.result()
    except HarnessError as error:
        return Answer("error", call.so_far(), error)
    finally:
        search.meter.cancelled = True  # A search that was abandoned on its thread must stop spending.
        rounds.go_on()
    return Answer("error" if result.error else "success", result.to_json(), result.error)


async def _tick(call: Call) -> None:
    if call.pace:
        await call.pace()


class _Rounds:
    """Holds the search's thread between two rounds."""

    def __init__(self) -> None:
        self.paused: Future[None] = Future()
        self._ticks = threading.Semaphore(0)

    def pause(self) -> None:
        if not self.paused.done():
            self.paused.set_result(None)

    def wait_for_a_tick(self) -> None:
        self.pause()
        self._ticks.acquire()

    def go_on(self) -> None:
        self.paused = Future()
        self._ticks.release()


def _overrides(call: Call, known: Mapping[str, Any]) -> dict[str, Any]:
    content = call.content
    if call.from_upstream:  # One search may go on from another's best spec.
        content = {"baseSpec": content.get("bestSpec")} | {k: v for k, v in content.items() if k in known}
        if "bestSpec" in call.content:  # Its `proposals` is how many it tried, and no option.
            content.pop("proposals", None)
    for name, value in content.items():
        if name not in known:
            raise InputError(f"tree meta: unknown input '{name}'; {suggest(name, known)}")
        kind = str if name in ("task", "baseSpec") else int
        if value is not None and type(value) is not kind:
            wanted = "text" if kind is str else "a whole number"
            raise InputError(f"tree meta: '{name}' must be {wanted}, not {value!r:.60}")
    return {name: value for name, value in content.items() if value is not None}


def _announce(call: Call, debug: bool, entry: Entry) -> None:
    if call.wants_events:
        call.emit(entry.to_json())
    if debug:
        verdict = entry.status if entry.is_fitted else f"{entry.status}, score {entry.score:.4g}"
        print(
            f"round {entry.round}, {entry.proposer}: {verdict}; {entry.error or entry.reason}",
            file=sys.stderr,
        )
