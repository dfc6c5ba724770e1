"""Councils. Like a job, one goes on when its page is closed, and is kept."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import trio
from fastapi import APIRouter, Request
from pydantic import Field
from pydantic_core import from_json

from bt_harness import Harness, HarnessError, Model, polaris
from meta_harness.server import uploads
from meta_harness.server.access import Caller, Dispatcher, RunReader
from meta_harness.server.gateway import Gateway, log, logged
from meta_harness.server.keys import Scope
from meta_harness.server.records import Kind
from meta_harness.server.threads import aside
from meta_harness.server.wire import Json, Limit, Offset, Refusal, StrictBody, encode

router = APIRouter(prefix="/v1/councils", tags=["councils"])
COUNCILS = Kind("council", "log", "council_event")
MAX_SITTING = 16
"""For each workspace."""
NO_MODEL = "The council needs a model: start the server with --model NAME."
_SERVER_STOPPED = "the server stopped"


class Motion(StrictBody):
    question: Annotated[str, Field(pattern=r"\S", max_length=20_000)]
    rounds: Annotated[int, Field(ge=1, le=10)] = 3


class Councils:
    """Those that are sitting. Each writes its events to its folder as they come, and last its debate."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._sitting: dict[str, trio.CancelScope] = {}
        self._nursery: trio.Nursery | None = None

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        for workspace in self._gateway.workspaces:
            server = Caller.as_server(self._gateway, workspace)
            for council in COUNCILS.find(server, status="RUNNING"):
                COUNCILS.change(server, council, {"status": "CANCELLED", "error": _SERVER_STOPPED}, "ended")
        async with trio.open_nursery() as self._nursery:
            task_status.started()
            await trio.sleep_forever()

    async def convene(self, caller: Caller, ticket: str | None, motion: Motion, model: Model) -> Json:
        assert self._nursery
        unknown = dict.fromkeys(["answer", "error", "tokens", "usd"])
        council = COUNCILS.add(caller, motion.model_dump() | {"status": "RUNNING"} | unknown)
        with trio.CancelScope(shield=True):
            await self._nursery.start(self._sit, caller, ticket, council, model)
        return council

    def stop(self, caller: Caller, council: Json) -> Json:
        self._sitting[council["id"]].cancel()
        return COUNCILS.change(caller, council, {"status": "CANCELLED"}, "ended")

    async def _sit(
        self,
        caller: Caller,
        ticket: str | None,
        council: Json,
        model: Model,
        task_status: trio.TaskStatus[None],
    ) -> None:
        id = council["id"]
        ending = {"status": "CANCELLED", "error": _SERVER_STOPPED}
        try:
            with caller.key.working(ticket) as self._sitting[id]:
                task_status.started()
                ending = await aside(lambda: _deliberate(folder_of(self._gateway, id), council, model))
            if self._sitting[id].cancelled_caught:
                ending["error"] = "its key was revoked, or its browser logged out"
        except Exception:
            log.exception("%s failed", id)
            ending = {"status": "FAILED", "error": "the server failed; its log says why"}
        finally:
            del self._sitting[id]
            with logged("ending a council"):
                if COUNCILS.get(caller, id)["status"] == "RUNNING":
                    COUNCILS.change(caller, council, ending, "ended")


@router.post("", status_code=202)
async def convene(caller: Dispatcher, request: Request, motion: Motion) -> Json:
    """Put a question to the council. While it sits, the same node's same question gets the same council."""
    caller = caller.in_one_workspace()
    model = caller.gateway.capped_model()
    if model is None:
        raise Refusal(409, NO_MODEL)
    sitting = COUNCILS.find(caller, status="RUNNING")
    for council in sitting:
        if (council["author"], council["question"]) == (caller.key.principal, motion.question):
            return {"council": council}
    if len(sitting) >= MAX_SITTING:
        raise Refusal(429, f"this workspace has {MAX_SITTING} councils sitting", {"Retry-After": "60"})
    return {
        "council": await request.app.state.councils.convene(caller, request.scope["ticket"], motion, model)
    }


@router.get("")
def list_councils(caller: RunReader, limit: Limit = 50, offset: Offset = 0) -> Json:
    """Councils, the newest first."""
    return {"councils": COUNCILS.find(caller, limit, offset)}


@router.get("/{id}")
def get_council(caller: RunReader, id: str) -> Json:
    """A council, its events so far, and once it has ended its debate."""
    council = COUNCILS.get(caller, id)
    folder = folder_of(caller.gateway, id)
    events = []
    debate = None
    with suppress(FileNotFoundError):
        *lines, _unfinished = (folder / "events.jsonl").read_bytes().split(b"\n")
        events = [from_json(line) for line in lines]
        if council["status"] in ("COMPLETED", "FAILED"):
            debate = from_json((folder / "debate.json").read_bytes())
    return {"council": council, "events": events, "debate": debate}


@router.delete("/{id}")
async def stop_council(caller: Dispatcher, request: Request, id: str) -> Json:
    """Stop a council. What it has said is kept. Another node's takes the scope ops:swarm:manage."""
    council = COUNCILS.get(caller, id)
    if not caller.may_stop(council["author"]):
        raise Refusal(
            403, f"this council is {council['author']}'s; stopping it takes the scope {Scope.MANAGE}"
        )
    if council["status"] == "RUNNING":
        council = request.app.state.councils.stop(caller, council)
    return {"council": council}


def folder_of(gateway: Gateway, id: str) -> Path:
    return gateway.folder / "councils" / id


async def _deliberate(folder: Path, council: Json, model: Model) -> dict[str, Any]:
    """What the council's record is to say at its end."""
    spec = polaris.polaris_spec("council", polaris.Settings(max_iterations=council["rounds"]))
    inputs = {"question": council["question"], "task": polaris.Task(models=list(model.names))}
    folder.mkdir(parents=True)
    with (
        (folder / "events.jsonl").open("ab", buffering=0) as events,
        Harness(spec, polaris.library, model) as harness,
    ):

        def note(event: Json) -> None:
            events.write(encode(event) + b"\n")

        result = await harness.prepare(inputs, on_event=note, offload=True).drive()
    if debate := result.outputs.get("debate"):
        uploads.write(folder / "debate.json", [debate.model_dump_json(by_alias=True).encode()])
    spent = {"tokens": result.usage.tokens, "usd": result.usage.usd}
    try:
        return spent | {"status": "COMPLETED", "answer": polaris.concluded(result).answer}
    except HarnessError as error:
        return spent | {"status": "FAILED", "error": str(error)}
