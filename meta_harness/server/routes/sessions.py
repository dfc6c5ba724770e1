"""Conversations with a served spec. Each workspace has its own, and every change is saved as it is made."""

import time
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from bt_harness.sessions import Checkpoint, Session, Sessions, Turn
from meta_harness.server.access import Caller, HarnessUser
from meta_harness.server.bodies import ParsedOnce, paced
from meta_harness.server.streams import SSE, Emit, reporting, while_connected
from meta_harness.server.wire import Body, Json, Limit, Name, Offset, Refusal, StrictBody

router = APIRouter(prefix="/v1/sessions", tags=["sessions"], route_class=ParsedOnce)


class NewSession(StrictBody):
    id: Name | None = None
    agent: str | None = None
    inputs: Json | None = None


class NewTurn(StrictBody):
    inputs: Json | None = None


class Answers(StrictBody):
    answers: dict[str, Any] | None = None


class NewCheckpoint(Body):
    name: str


class Rollback(Body):
    to: int | str


def _sessions(caller: Caller) -> Sessions:
    return caller.gateway.sessions(caller.workspace)


def _session(caller: Caller, id: str) -> Session:
    return _sessions(caller).get(id)


def _log(caller: Caller, id: str, action: str) -> None:
    caller.record("sessions", f"session_{action}", f"{action.replace('_', ' ')}: session {id}", {})


# The routes that only read and write files are plain functions, which run on threads.


@router.post("", status_code=201)
def create_session(caller: HarnessUser, body: NewSession | None = None) -> Json:
    """Start a session. `agent` may be left out when one spec is served."""
    body = body or NewSession()
    if body.id in ("stored", "agent-types", ".", ".."):
        raise Refusal(422, f"a session cannot be named {body.id!r}, which means something else in a path")
    session = _sessions(caller).create(body.id, agent=body.agent, inputs=body.inputs)
    _log(caller, session.id, "created")
    return session.describe()


@router.get("")
@router.get("/stored")
def list_sessions(caller: HarnessUser, limit: Limit = 1000, offset: Offset = 0) -> Json:
    """The ids of the workspace's sessions."""
    ids = _sessions(caller).ids()
    return {"total": len(ids), "sessions": ids[offset : offset + limit]}


@router.get("/agent-types")
async def list_agents(caller: HarnessUser) -> Json:
    """What `agent` can be."""
    return {"agentTypes": list(caller.gateway.harnesses)}


@router.get("/{id}")
@router.post("/{id}/save")
def get_session(caller: HarnessUser, id: str) -> Json:
    """A session as it is saved. `save` has nothing left to do."""
    session = _session(caller, id)
    return session.describe() | {"symbols": session.symbols, "questions": session.questions}


@router.delete("/{id}")
def delete_session(caller: HarnessUser, id: str) -> Json:
    """Delete a session."""
    _sessions(caller).delete(_session(caller, id).id)
    _log(caller, id, "deleted")
    return {"success": True}


@router.get("/{id}/uptime")
def uptime(caller: HarnessUser, id: str) -> Json:
    """A session's age."""
    created = _session(caller, id).describe()["created"]
    return {"created": created, "uptimeSeconds": time.time() - created}


@router.post("/{id}/turns")
async def take_turn(caller: HarnessUser, id: str, request: Request, body: NewTurn | None = None) -> Turn:
    """Run one turn. Its status is `waiting` if it has questions for a person."""
    session = _session(caller, id)
    turn = await while_connected(
        request.receive, paced(request, lambda: session.aturn(body.inputs if body else None))
    )
    _log(caller, id, "turn")
    return turn


@router.post("/{id}/turns/stream", response_class=Response, responses=SSE)
async def stream_turn(
    caller: HarnessUser, id: str, request: Request, body: NewTurn | None = None
) -> Response:
    """Run one turn, as events: `progress` from leaves, and last `result`."""
    session = _session(caller, id)

    async def work(emit: Emit) -> Json:
        inputs = body.inputs if body else None
        taking = partial(
            session.aturn, inputs, on_event=lambda content: emit("progress", {"content": content})
        )
        turn = await paced(request, taking)()
        _log(caller, id, "turn")
        return turn.model_dump()

    return reporting(work)


@router.post("/{id}/resume")
async def resume(caller: HarnessUser, id: str, request: Request, body: Answers | None = None) -> Turn:
    """Go on with the turn that waits. `answers` are by the ids of its questions."""
    session = _session(caller, id)
    turn = await while_connected(
        request.receive, paced(request, lambda: session.aresume(body.answers if body else None))
    )
    _log(caller, id, "resumed")
    return turn


@router.get("/{id}/turns")
def list_turns(caller: HarnessUser, id: str) -> dict[str, list[Turn]]:
    """The turns that are kept."""
    return {"turns": _session(caller, id).turns}


@router.get("/{id}/turns/{number}")
def get_turn(caller: HarnessUser, id: str, number: int) -> Turn:
    """One turn."""
    for turn in _session(caller, id).turns:
        if turn.number == number:
            return turn
    raise Refusal(404, f"this session holds no turn {number}")


@router.post("/{id}/checkpoints", status_code=201)
def add_checkpoint(caller: HarnessUser, id: str, body: NewCheckpoint) -> Checkpoint:
    """Name the present state."""
    checkpoint = _session(caller, id).checkpoint(body.name)
    _log(caller, id, "checkpoint")
    return checkpoint


@router.get("/{id}/checkpoints")
def list_checkpoints(caller: HarnessUser, id: str) -> dict[str, list[Checkpoint]]:
    """The states that a rollback can reach."""
    return {"checkpoints": _session(caller, id).checkpoints}


@router.post("/{id}/rollback")
def roll_back(caller: HarnessUser, id: str, body: Rollback) -> Checkpoint:
    """Go back to a checkpoint's name, or to the end of a turn."""
    checkpoint = _session(caller, id).rollback(body.to)
    _log(caller, id, "rolled_back")
    return checkpoint
