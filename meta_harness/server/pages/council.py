"""A POLARIS council in the browser: a stage meter, each layer's message, and the recommendation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from bt_harness import Harness, HarnessError, polaris
from meta_harness.server.access import Dispatcher
from meta_harness.server.pages.frame import capped_model, fragment, framed, painting
from meta_harness.server.streams import Emit, reporting
from meta_harness.server.wire import Body, Json, Refusal

router = APIRouter(prefix="/council")
STAGES = ("diverge", "inquire", "synthesize", "orchestrate", "poll")
NO_MODEL = "The council needs a model: start the server with --model NAME."


class Motion(Body):
    question: Annotated[str, Field(pattern=r"\S", max_length=20_000)]
    rounds: Annotated[int, Field(ge=1, le=10)] = 3


@dataclass
class Stage:
    """`agents` has each one's state: `running`, `finished` or `failed`, as `state` may be too."""

    state: str = "waiting"
    agents: dict[str, str] = field(default_factory=dict)


@router.get("")
async def council_page(caller: Dispatcher) -> Response:
    body = fragment("council.html", model=caller.gateway.model, no_model=NO_MODEL, **_painted([]))
    return framed(caller, "Council", body, ["council.js"])


@router.post("/run")
async def convene(caller: Dispatcher, motion: Motion) -> Response:
    """A stream of `paint` events, and the last painting as its `result`."""
    if not (model := capped_model(caller)):
        raise Refusal(409, NO_MODEL)
    spec = polaris.polaris_spec("council", polaris.Settings(max_iterations=motion.rounds))
    inputs = {"question": motion.question, "task": polaris.Task(models=list(model.names))}
    events: list[Json] = []

    async def work(emit: Emit) -> Json:
        with Harness(spec, polaris.library, model) as harness:
            debating = harness.prepare(inputs, on_event=events.append, offload=True).drive()
            result = await painting(emit, events, lambda count: _painted(events[:count]), debating)
        try:
            outcome = fragment("verdict.html", debate=polaris.concluded(result))
        except HarnessError as error:
            outcome = fragment("verdict.html", debate=None, error=str(error))
        return _painted(events) | {"outcome": outcome}

    return reporting(work)


def _painted(events: Sequence[Json]) -> dict[str, str]:
    stages, iteration, spent = {name: Stage() for name in STAGES}, 0, {}
    for event in events:
        if event["iteration"] > iteration:
            stages, iteration = {name: Stage() for name in STAGES}, event["iteration"]
        stage = stages.get(event["stage"]) or Stage()
        if event["state"] == "started":
            stage.state, stage.agents = "running", dict.fromkeys(event["agents"], "running")
        elif event["state"] == "agent":
            stage.agents[event["agent"]] = "failed" if event["error"] else "finished"
        else:
            stage.state, spent = event["state"], event
    messages = [event["message"] for event in events if "message" in event]
    return {
        "meter": fragment("meter.html", stages=stages, round=iteration + 1 if events else 0, spent=spent),
        "transcript": fragment("transcript.html", messages=messages),
    }
