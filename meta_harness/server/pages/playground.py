"""Write a spec, have it checked as you type, and watch it run with the operator's leaves and model."""

from typing import Annotated

import trio
from fastapi import APIRouter, Response
from markupsafe import Markup, escape
from pydantic import Field

from bt_harness import Harness, HarnessError, SpecError, parse_bt_spec
from bt_harness.runtime import Hook
from bt_harness.runtime.drawing import draw_result, draw_trace
from bt_harness.runtime.trace import Span
from bt_harness.spec import print_expr
from bt_harness.spec.drawing import draw
from meta_harness import demo
from meta_harness.datasets.cells import parse_cell
from meta_harness.server.access import Caller, Dispatcher
from meta_harness.server.pages.frame import capped_model, fragment, framed, painting
from meta_harness.server.streams import Emit, reporting
from meta_harness.server.wire import Body, Json, Text

router = APIRouter(prefix="/playground")
MAX_SPEC_CHARACTERS = 100_000
MAX_STEPS = 20_000
MAX_SECONDS = 300


class Draft(Body):
    spec: Annotated[str, Field(max_length=MAX_SPEC_CHARACTERS)]
    inputs: dict[str, Text] = Field(default_factory=dict)
    """As they were typed."""


class Watcher(Hook):
    def __init__(self, limit: trio.CancelScope) -> None:
        self.spans: list[Span] = []
        self.happenings: list[Span] = []
        self._limit, self._loop = limit, trio.lowlevel.current_trio_token()

    def on_node_start(self, span: Span) -> None:
        if len(self.spans) == MAX_STEPS:
            self._loop.run_sync_soon(self._limit.cancel, idempotent=True)
        else:
            self.spans.append(span)
            self.happenings.append(span)

    def on_node_end(self, span: Span) -> None:
        if len(self.spans) < MAX_STEPS:
            self.happenings.append(span)


@router.get("")
async def playground_page(caller: Dispatcher) -> Response:
    gateway = caller.gateway
    examples = {name: str(harness.spec) for name, harness in gateway.harnesses.items()} or {
        "triage": demo.SPEC
    }
    body = fragment("playground.html", examples=examples, leaves=gateway.library.signatures.values())
    return framed(caller, "Playground", body, ["playground.js"])


@router.post("/check")
async def check(caller: Dispatcher, draft: Draft) -> Json:
    """The drawn tree and its inputs, or the first fault and its place."""

    def examine() -> Json:
        try:
            with _harness(caller, draft) as harness:
                spec = harness.spec
        except SpecError as error:
            return {"fault": error.message, "line": error.line, "column": error.column}
        inputs = [
            {"name": s.name, "type": str(s.type), "default": s.default and print_expr(s.default)}
            for s in spec.entry.inputs
        ]
        return {"tree": draw(spec), "size": spec.size, "inputs": inputs}

    return await trio.to_thread.run_sync(examine)


@router.post("/run")
async def run(caller: Dispatcher, draft: Draft) -> Response:
    """A stream of `paint` events, and the last painting as its `result`."""

    async def work(emit: Emit) -> Json:
        try:
            harness = await trio.to_thread.run_sync(_harness, caller, draft)
            try:
                return await _watched(harness, _typed_inputs(harness, draft), emit)
            finally:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(harness.close)
        except HarnessError as error:
            return {"outcome": Markup('<p class="bad">{}</p>').format(str(error))}

    return reporting(work)


def _harness(caller: Caller, draft: Draft) -> Harness:
    return Harness(parse_bt_spec(draft.spec), caller.gateway.library, capped_model(caller))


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

    def paint(_: int = 0) -> dict[str, str]:
        return {"drawing": draw_trace(watcher.spans[:])} if watcher.spans else {}

    outcome: str = escape(f"Stopped: a run here is limited to {MAX_STEPS:,} steps and {MAX_SECONDS} seconds.")
    with limit:
        outcome = draw_result(await painting(emit, watcher.happenings, paint, prepared.drive()))
    return await trio.to_thread.run_sync(paint) | {"outcome": outcome}
