"""The run ledger, the activity log and the event streams."""

import secrets
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Response
from pydantic import ConfigDict

from meta_harness.server.access import Caller, RunFollower, RunReader, RunWriter, SwarmReader
from meta_harness.server.database import matching
from meta_harness.server.events import READABLE, Channel
from meta_harness.server.gateway import Gateway
from meta_harness.server.routes.about import POLICIES, vitals
from meta_harness.server.streams import SSE, EventStream, Write, event, listing
from meta_harness.server.wire import (
    PROTOCOL,
    ROOT,
    SWARM,
    VERSION,
    Body,
    Json,
    Limit,
    Name,
    Offset,
    Refusal,
    Text,
    Title,
    encode,
    iso_of,
)

router = APIRouter(tags=["ledger"])
MAX_RUN_BYTES = 1_000_000
_ACTIVITY = "SELECT id, workspaceId, actor, action, detail, createdAt FROM events"


class NewRun(Body):
    """Any other field is stored as it was sent."""

    model_config = ConfigDict(extra="allow")
    strategy_name: Title
    workspace_id: str | None = None
    git_commit: Text | None = None
    provenance_hash: Text | None = None
    metrics: dict[str, Any] = {}  # noqa: RUF012


class Milestone(Body):
    detail: Text
    action: Name = "telemetry"
    workspace_id: str | None = None
    actor: Name | None = None


def add_run(gateway: Gateway, workspace: str, agent: str, role: str, fields: Json) -> Json:
    database = gateway.database
    name = fields["strategyName"]
    own = {"id": "run-" + secrets.token_hex(8), "workspaceId": workspace}
    run = own | fields | own  # The id stays first, since a client takes the first that it finds.
    run |= {"agentName": agent, "agentRole": role, "createdAt": database.now()}
    announcement = {"type": "run", "payload": {"action": "logged", "run": run}}
    with database.transaction():
        database.insert("runs", own | {"strategyName": name, "run": run})
        detail = f"recorded {run['id']} of {name}"
        gateway.events.record(workspace, agent, "runs", "run_event", detail, announcement, "run_logged")
    return run


@router.post(ROOT + "/runs", status_code=201)
async def record_run(caller: RunWriter, body: NewRun) -> Json:
    """Record a run. It can never be changed or deleted."""
    caller = caller.within(body.workspace_id)
    fields = body.model_dump()
    if len(encode(fields)) > MAX_RUN_BYTES:
        raise Refusal(413, f"the run is over the limit of {MAX_RUN_BYTES:,} bytes")
    run = add_run(caller.gateway, caller.workspace, caller.key.principal, caller.key.role, fields)
    return {"success": True, "message": "The run is recorded.", "run": run}


@router.get(ROOT + "/runs")
async def list_runs(
    caller: RunReader, strategy: str | None = None, limit: Limit = 50, offset: Offset = 0
) -> Response:
    """Runs, the newest first."""
    page = "ORDER BY rowid DESC LIMIT ? OFFSET ?"
    rows = caller.database.each(
        "runs", page, limit, offset, workspaceId=caller.visible, strategyName=strategy
    )
    return listing("runs", (row["run"] for row in rows))


@router.get(ROOT + "/runs/{id}")
async def get_run(caller: RunReader, id: str) -> Json:
    """One run."""
    return {"run": caller.fetch("runs", id)["run"]}


@router.get(ROOT + "/activity")
@router.get(ROOT + "/workspaces/{workspace}/activity")
def list_activity(
    caller: RunReader, actor: str | None = None, limit: Limit = 100, offset: Offset = 0
) -> Json:
    """Every write, the oldest first."""
    where, values = matching(workspaceId=caller.visible, actor=actor)
    where += f" AND {READABLE}"
    values.append(caller.key.reader)
    page = f"{_ACTIVITY} WHERE {where} ORDER BY id LIMIT ? OFFSET ?"
    return {
        "total": caller.database.count_where("events", where, *values),
        "activity": caller.database.all(page, *values, limit, offset),
    }


@router.post(ROOT + "/activity", status_code=201)
async def record_milestone(caller: RunWriter, body: Milestone) -> Json:
    """Add a milestone to the activity log."""
    caller = caller.within(body.workspace_id)
    actor = caller.acting_as(body.actor)
    data = {"actor": actor, "action": body.action, "detail": body.detail}
    with caller.database.transaction():
        caller.gateway.events.record(
            caller.workspace, actor, "runs", "activity", body.detail, data, body.action
        )
        return {"success": True, "activity": caller.database.one(f"{_ACTIVITY} ORDER BY id DESC LIMIT 1")}


async def _position(
    last_event_id: Annotated[int | None, Header(ge=0, le=2**53)] = None, since: datetime | None = None
) -> int | str | None:
    """Where a stream starts: after an id, at a time, or now."""
    if last_event_id is not None or since is None:
        return last_event_id
    return iso_of(since)


Position = Annotated[int | str | None, Depends(_position)]


@router.get(ROOT + "/stream", response_class=Response, responses=SSE)
async def follow_runs(caller: RunFollower, position: Position) -> Response:
    """Runs, jobs, tasks, files, issues and debates as they happen. `Last-Event-ID` or `since` replays."""
    return _stream(caller, "runs", position)


@router.get(ROOT + "/swarm/stream", response_class=Response, responses=SSE)
@router.get(SWARM + "/events", response_class=Response, responses=SSE)
async def follow_swarm(caller: SwarmReader, position: Position) -> Response:
    """Leases, scars, audits, jobs, issues and debates as they happen. `Last-Event-ID` or `since` replays."""
    return _stream(caller, "swarm", position)


def _stream(caller: Caller, own: Channel, position: int | str | None) -> EventStream:
    channels = sorted({own, "compute", "issues", "debates"} & caller.key.channels)
    events = caller.gateway.events
    after = events.last_id(before=position if isinstance(position, str) else None)
    if isinstance(position, int):
        after = min(position, after)  # An id beyond the log must not hide the next events.

    async def produce(write: Write) -> None:
        # With an id, a client that drops before its first event still misses nothing.
        await write(event("connected", {"gateway": f"bth serve v{VERSION}", "protocol": PROTOCOL}, after))
        if own == "runs":
            await write(event("knowledge_sync", {"version": VERSION, "governancePolicies": POLICIES}))
        await events.follow(
            write, caller.visible, caller.key.reader, channels, after, lambda: vitals(caller.gateway)
        )

    return EventStream(produce)
