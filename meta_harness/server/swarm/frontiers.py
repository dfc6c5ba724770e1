"""Work items, and taking and giving back a lease on one."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import AliasChoices, Field

from meta_harness.server.access import Caller, SwarmReader, Worker
from meta_harness.server.bodies import ParsedOnce
from meta_harness.server.database import Database, portions
from meta_harness.server.swarm import leases
from meta_harness.server.swarm.nodes import nodes_of
from meta_harness.server.swarm.scars import vetoes
from meta_harness.server.wire import SWARM, Body, Json, Limit, Name, Offset, Refusal, Text, Title, epoch

router = APIRouter(prefix=SWARM, route_class=ParsedOnce)
MAX_LEASE_SECONDS = 7 * 24 * 3600


class Frontier(Body):
    id: Name = Field(validation_alias=AliasChoices("id", "frontierId"))
    title: Title | None = Field(None, validation_alias=AliasChoices("title", "name"))
    domain: Name | None = None
    description: Text | None = None
    priority: Annotated[int, Field(ge=-(10**9), le=10**9)] | Name | None = None


class Batch(Body):
    frontiers: list[Frontier] = Field(max_length=1000)
    pre_screen_against_scars: bool = True


class Claim(Body):
    node_id: Name | None = None
    frontier_id: Name
    ttl_seconds: int = Field(7200, ge=1, le=MAX_LEASE_SECONDS)


class Release(Body):
    node_id: Name | None = None
    frontier_id: Name
    completed: bool = False
    summary: Text | None = None
    metrics: Json | None = None
    run_id: Name | None = Field(None, description="The run in the ledger that holds the result.")


@router.get("/frontiers")
def list_frontiers(
    caller: SwarmReader,
    domain: str | None = None,
    status: str | None = None,
    limit: Limit = 1000,
    offset: Offset = 0,
) -> Json:
    """The work items, each with its state and lease."""
    leases.sweep(caller.gateway)
    database = caller.database
    wanted = {"swarmId": caller.workspace, "domain": domain, "status": status}
    frontiers = [
        {name: row[name] for name in ("id", "title", "domain", "description", "priority", "status")}
        | {"lease": _lease(database, row) if row["status"] in leases.HELD else None}
        for row in database.find("frontiers", "ORDER BY rowid LIMIT ? OFFSET ?", limit, offset, **wanted)
    ]
    return {
        "swarmId": caller.workspace,
        "total": database.count("frontiers", **wanted),
        "frontiers": frontiers,
    }


@router.post("/frontiers/batch", status_code=201)
def register_frontiers(caller: Worker, body: Batch) -> Json:
    """Add work items. One that names a scar's forbidden keyword is vetoed."""
    return {"success": True, **register(caller, body.frontiers, body.pre_screen_against_scars)}


def register(caller: Caller, frontiers: list[Frontier], screened: bool) -> dict[str, list[object]]:
    """Add those that are new and, if `screened`, not vetoed. Returns what came of each."""
    outcome: dict[str, list[object]] = {"registered": [], "existing": [], "vetoed": []}
    veto = vetoes(caller) if screened else None
    rows = []
    for item in frontiers:
        row = item.model_dump() | {"swarmId": caller.workspace, "title": item.title or item.id}
        if veto and (scar := veto(f"{row['title']}\n{item.description or ''}")):
            outcome["vetoed"].append({"id": item.id, "scarCode": scar})
        else:
            rows.append(row)
    for portion in portions(rows):
        added: list[object] = []
        with caller.database.transaction():
            for row in portion:
                if caller.database.insert("frontiers", row, "IGNORE"):
                    added.append(row["id"])
                else:
                    outcome["existing"].append(row["id"])
            if added:
                leases.announce(
                    caller, "frontiers_registered", f"added {len(added)} frontier(s)", {"ids": added}
                )
        outcome["registered"] += added
    return outcome


@router.post("/leases/claim")
async def claim(caller: Worker, body: Claim) -> Json:
    """Take a frontier, which is added if it is new. Any other claim gets 409, even the holder's own."""
    database = caller.database
    id = body.frontier_id
    with database.transaction():
        node = leases.ready_for_work(caller, body.node_id)
        database.insert("frontiers", {"swarmId": caller.workspace, "id": id, "title": id}, "IGNORE")
        frontier = leases.frontier_named(caller, id)
        if frontier["status"] in leases.HELD:
            raise leases.conflict(database, "Frontier", frontier["nodeId"], frontier["expiresAt"])
        if frontier["status"] == "COMPLETED":
            raise Refusal(409, f"{id} has been completed by {frontier['nodeId']}")
        if frontier["status"] != "AVAILABLE":
            raise Refusal(409, f"{id} awaits assistance; claim its request, or reclaim it if it was yours")
        lease = leases.grant(database, frontier, node, body.ttl_seconds)
        leases.announce(caller, "lease_claimed", f"{node} claimed {id}", lease, "frontier_claimed")
    return lease


@router.post("/leases/release")
async def release(caller: Worker, body: Release) -> Json:
    """Give a frontier back. A completed one joins the audit queue."""
    database = caller.database
    id = body.frontier_id
    with database.transaction():
        node = leases.check_in(caller, body.node_id)["nodeId"]
        frontier = leases.frontier_named(caller, id)
        if frontier["nodeId"] != node or frontier["status"] == "COMPLETED":
            holder = frontier["nodeId"] if frontier["status"] in leases.HELD else None
            raise Refusal(409, f"{node} holds no lease on {id}, which is {frontier['status']}", heldBy=holder)
        if body.run_id:
            caller.in_one_workspace().fetch("runs", body.run_id)
        result = {"resultsSummary": body.summary, "metrics": body.metrics, "runId": body.run_id}
        completion = result | {"status": "COMPLETED", "nodeId": node, "completedAt": database.now()}
        leases.end(database, frontier, completion if body.completed else None)
        done = "completed" if body.completed else "released"
        data = {"frontierId": id, "nodeId": node}
        said = {"completed": body.completed, "summary": body.summary}
        alias = "frontier_completed" if body.completed else None
        leases.announce(caller, "lease_released", f"{node} {done} {id}", data | said, alias)
    return {"success": True, "status": "released", "completed": body.completed} | data


@router.get("/leases")
async def list_leases(caller: SwarmReader) -> Json:
    """The leases that are held."""
    leases.sweep(caller.gateway)
    database = caller.database
    nodes = {node["nodeId"]: node for node in nodes_of(caller)}
    held = []
    for row in database.find(
        "frontiers", "AND status IN (?, ?) ORDER BY id", *leases.HELD, swarmId=caller.workspace
    ):
        holder = nodes[row["nodeId"]]
        details = {
            "frontierId": row["id"],
            "frontierName": row["title"],
            "domain": row["domain"],
            "status": row["status"],
            # Only here does the protocol give this time in milliseconds.
            "expiresAt": round(epoch(row["expiresAt"]) * 1000),
            "ttlMinutes": row["ttlSeconds"] / 60,
            "nodeStatus": holder["status"],
            "nodeLastHeartbeat": holder["lastSeen"],
        }
        held.append(_lease(database, row) | details)
    return {
        "swarmId": caller.workspace,
        "totalActiveLeases": len(held),
        "timestamp": database.now(),
        "leases": held,
    }


def _lease(database: Database, frontier: Json) -> Json:
    lease = {name: frontier[name] for name in ("nodeId", "claimedAt", "expiresAt", "ttlSeconds")}
    left = leases.seconds_left(database, frontier["expiresAt"])
    return lease | {"nodeName": frontier["nodeId"], "remainingSeconds": left}
