"""The search as a duplex tool."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from bt_harness import Library, Model, Spec
from bt_harness.errors import InputError
from bt_harness.library import plugins_of
from bt_harness.models import DEFAULT_MODEL
from bt_harness.protocol import Answer, Call, Tool
from bt_harness.protocol.tool import TickMode
from bt_harness.spec.messages import suggest
from meta_harness.config import Budget, require_positive
from meta_harness.evaluation.remote import Remote
from meta_harness.loop import cause_of_failure, meta_harness
from meta_harness.problem import Problem
from meta_harness.search.candidate import Entry
from meta_harness.search.engine import Search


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
) -> Tool:
    """Each call is one search, and a tick is one round. `model` proposes, if it has a key or an address.

    `debug` prints each candidate to stderr, and `events` sends it as an EVENT.
    """
    require_positive("proposals", proposals, whole=True)
    require_positive("max_improvements", max_improvements, whole=True, zero=True)
    if isinstance(model, str):
        create_adapter = create_adapter or plugins_of(library).provider_of(model)
        if api_key or create_adapter or Model.usable(model):
            model = Model(
                model, api_key=api_key, create_adapter=create_adapter, adapter_config=adapter_config
            )
        else:
            model = None
    proposer_model, remote = model, None if evaluator is None else Remote(evaluator)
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
            proposals=options["proposals"],
            rounds=options["maxImprovements"],
        )
        with closing(Search(problem, partial(_announce, call, debug))) as search:
            return await answer_with(search, call)

    return Tool(handle, name="meta", ticks=ticks, events=events)


async def answer_with(search: Search, call: Call) -> Answer:
    call.so_far = lambda: search.result().to_json() if search.has_begun else {}
    try:
        result = await meta_harness().prepare(resources=[search], offload=True).drive(pace=call.pace)
    finally:
        search.meter.cancelled = True  # A step that was abandoned on its thread must stop spending.
    error = cause_of_failure(result) or search.error
    return Answer("error" if error else "success", call.so_far(), error)


def _overrides(call: Call, known: Mapping[str, Any]) -> dict[str, Any]:
    content = call.content
    if call.from_upstream:  # One search may go on from another's best spec.
        content = {"baseSpec": content.get("bestSpec")} | {k: v for k, v in content.items() if k in known}
        content.pop("proposals" if "bestSpec" in call.content else "", None)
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
        verdict = f"{entry.status}, score {entry.score:.4g}"
        print(
            f"round {entry.round}, {entry.proposer}: {verdict}; {entry.error or entry.reason}",
            file=sys.stderr,
        )
