"""A POLARIS council in the browser: a stage meter, each layer's message, and the recommendation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fastapi import APIRouter, Response

from bt_harness import polaris
from meta_harness.server.access import Dispatcher, RunReader
from meta_harness.server.councils import COUNCILS, NO_MODEL, get_council
from meta_harness.server.keys import Scope
from meta_harness.server.pages.frame import Seen, fragment, framed, live
from meta_harness.server.wire import Json

router = APIRouter(prefix="/council")
STAGES = ("diverge", "inquire", "synthesize", "orchestrate", "poll")
RECENT = 10


@dataclass
class Stage:
    """`agents` has each one's state: `running`, `finished`, `failed` or `stopped`, as `state` may be too."""

    state: str = "waiting"
    agents: dict[str, str] = field(default_factory=dict)


@router.get("")
def motion_page(caller: Dispatcher) -> Response:
    recent = COUNCILS.find(caller, RECENT) if caller.key.may(Scope.RUNS_READ) else []
    body = fragment("motion.html", model=caller.gateway.model, no_model=NO_MODEL, councils=recent)
    return framed(caller.key, "Council", body, ["council.js"])


@router.get("/{id}")
def council_page(caller: RunReader, id: str, seen: Seen = None) -> Response:
    kept = get_council(caller, id)
    council, events = kept["council"], kept["events"]
    may_convene = caller.key.may(Scope.COMPUTE)
    body = fragment(
        "council.html",
        council=council,
        debate=kept["debate"] and polaris.Debate.model_validate(kept["debate"]),
        messages=[event["message"] for event in events if "message" in event],
        may_convene=may_convene,
        may_stop=may_convene and caller.may_stop(council["author"]),
        **_meter(events, council["status"] == "RUNNING"),
    )
    return live(caller.key, "Council", body, seen)


def _meter(events: Sequence[Json], is_sitting: bool) -> Json:
    stages = {name: Stage() for name in STAGES}
    iteration = 0
    spent = {}
    under_way = "running" if is_sitting else "stopped"
    for event in events:
        if event["iteration"] > iteration:
            stages = {name: Stage() for name in STAGES}
            iteration = event["iteration"]
        stage = stages.get(event["stage"]) or Stage()
        if event["state"] == "started":
            stage.state = under_way
            stage.agents = dict.fromkeys(event["agents"], under_way)
        elif event["state"] == "agent":
            stage.agents[event["agent"]] = "failed" if event["error"] else "finished"
        else:
            stage.state = event["state"]
            spent = event
    return {"stages": stages, "round": iteration + 1 if events else 0, "spent": spent}
