"""Write a spec, have it checked as you type, and watch it run with the operator's leaves and model."""

from collections.abc import Awaitable
from typing import Annotated

import trio
from fastapi import APIRouter, Response
from markupsafe import Markup, escape
from pydantic import Field

from bt_harness import Harness, HarnessError, SpecError
from bt_harness.runtime import Hook, Result, Span
from bt_harness.runtime.drawing import draw_trace
from bt_harness.runtime.result import draw_result
from bt_harness.spec import print_expr
from bt_harness.spec.drawing import draw
from meta_harness import demo
from meta_harness.datasets.cells import parse_cell
from meta_harness.server import job_files
from meta_harness.server.access import Caller, Dispatcher
from meta_harness.server.keys import Scope
from meta_harness.server.pages.frame import fragment, framed
from meta_harness.server.specs import clients_harness, files_of_pick
from meta_harness.server.streams import Emit, reporting
from meta_harness.server.threads import aside
from meta_harness.server.wire import Body, Json, Text

router = APIRouter(prefix="/playground")
MAX_SPEC_CHARACTERS = 100_000
MAX_STEPS = 20_000
MAX_SECONDS = 300
REPAINT_SECONDS = 0.15


class Draft(Body):
    spec: Annotated[str, Field(max_length=MAX_SPEC_CHARACTERS)]
    inputs: dict[str, Text] = Field(default_factory=dict)
    """As they were typed."""


class Watcher(Hook):
    def __init__(self, limit: trio.CancelScope) -> None:
        self.spans: list[Span] = []
        self.happenings = 0
        self._limit = limit
        self._loop = trio.lowlevel.current_trio_token()

    def on_node_start(self, span: Span) -> None:
        if len(self.spans) == MAX_STEPS:
            self._loop.run_sync_soon(self._limit.cancel, idempotent=True)
        else:
            self.spans.append(span)
            self.happenings += 1

    def on_node_end(self, span: Span) -> None:
        if len(self.spans) < MAX_STEPS:
            self.happenings += 1

    def painted(self) -> dict[str, str]:
        return {"drawing": draw_trace(self.spans[:])} if self.spans else {}


@router.get("")
def playground_page(caller: Dispatcher, job: str | None = None, pick: str = "best") -> Response:
    """With `job`, it starts from that search's pick."""
    gateway = caller.gateway
    examples = {name: str(harness.spec) for name, harness in gateway.harnesses.items()}
    workspace = caller.workspace
    if job is not None:
        caller.require(Scope.RUNS_READ)
        search = caller.fetch("jobs", job)
        text = job_files.pick_named(search, gateway.job_folder(job), pick)["spec"]
        files_of_pick(gateway, search, text)
        workspace = search["workspaceId"]  # An administrator tries it where its files are.
        examples = {f"the {pick} pick": text} | examples
    leaves = gateway.library.signatures.values()
    examples = examples or {"triage": demo.SPEC}
    body = fragment("playground.html", examples=examples, leaves=leaves, job=job, workspace=workspace)
    return framed(caller.key, "Playground", body, ["playground.js"])


@router.post("/check")
def check(caller: Dispatcher, draft: Draft) -> Json:
    """The drawn tree and its inputs, or the first fault and its place."""
    try:
        with _harness(caller, draft) as harness:
            spec = harness.spec
    except SpecError as error:
        return {"fault": error.message, "line": error.line, "column": error.column}
    inputs = [
        {
            "name": symbol.name,
            "type": str(symbol.type),
            "default": symbol.default and print_expr(symbol.default),
        }
        for symbol in spec.entry.inputs
    ]
    return {"tree": draw(spec), "size": spec.size, "inputs": inputs}


@router.post("/run")
async def run(caller: Dispatcher, draft: Draft) -> Response:
    """A stream of `paint` events, and the last painting as its `result`. Each has HTML by elements' ids."""

    async def work(emit: Emit) -> Json:
        try:
            with _harness(caller, draft) as harness:
                return await _watched(harness, _typed_inputs(harness, draft), emit)
        except HarnessError as error:
            return {"outcome": Markup('<p class="bad prose">{}</p>').format(str(error))}

    return reporting(lambda emit: aside(lambda: work(emit)))


def _harness(caller: Caller, draft: Draft) -> Harness:
    return clients_harness(caller, draft.spec, caller.gateway.capped_model())


def _typed_inputs(harness: Harness, draft: Draft) -> Json:
    """An empty field leaves an input at its default, if it has one."""
    return {
        symbol.name: parse_cell(text, symbol.type, f"input '{symbol.name}'")
        for symbol in harness.spec.entry.inputs
        if (text := draft.inputs.get(symbol.name, "")) or symbol.default is None
    }


async def _watched(harness: Harness, inputs: Json, emit: Emit) -> Json:
    watcher = Watcher(limit := trio.move_on_after(MAX_SECONDS))
    prepared = harness.observed_by(watcher).prepare(inputs, offload=True)

    outcome: str = escape(f"Stopped: a run here is limited to {MAX_STEPS:,} steps and {MAX_SECONDS} seconds.")
    with limit:
        outcome = draw_result(await _painting(watcher, emit, prepared.drive()))
    return watcher.painted() | {"outcome": outcome}


async def _painting(watcher: Watcher, emit: Emit, work: Awaitable[Result]) -> Result:
    async def repaint() -> None:
        painted = 0
        while True:
            await trio.sleep(REPAINT_SECONDS)
            if watcher.happenings > painted:
                painted = watcher.happenings
                emit("paint", await trio.to_thread.run_sync(watcher.painted))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(repaint)
        result = await work
        nursery.cancel_scope.cancel()
    return result
