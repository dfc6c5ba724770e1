"""Nodes: their heartbeats, and an operator's hold on them."""

from collections import defaultdict
from typing import Literal

from fastapi import APIRouter

from meta_harness.server.access import Caller, Operator, SwarmReader, Worker
from meta_harness.server.swarm import leases
from meta_harness.server.wire import SWARM, Body, Json, Name, Refusal, Text

router = APIRouter(prefix=SWARM)
Activity = Literal[
    "ACTIVE", "IDLE", "AUDITING", "DRAINING", "OFFLINE",
    "HUNTING_FRONTIER", "SIMULATING_LOCAL", "LEASE_ACTIVE", "QUIESCENT_IDLE",
]  # fmt: skip


class Heartbeat(Body):
    node_id: Name | None = None
    status: Activity = "ACTIVE"
    active_frontier: Name | None = None
    workload_summary: Text | None = None
    cpu_load: float | Text | None = None
    active_hypothesis: Text | None = None
    current_progress: float | Text | None = None


class Hold(Body):
    reason: Text | None = None


def nodes_of(caller: Caller, id: str | None = None) -> list[Json]:
    silent_since = caller.database.now(-leases.SILENCE_SECONDS)
    nodes = []
    for row in caller.database.find("nodes", "ORDER BY nodeId", swarmId=caller.workspace, nodeId=id):
        node = row | {
            "id": row["nodeId"],
            "name": row["nodeId"],
            "role": None,
            "isPaused": bool(row["isPaused"]),
        }
        if row["isPaused"]:
            node["status"] = "PAUSED"
        elif row["lastSeen"] < silent_since:
            node["status"] = "OFFLINE"
        nodes.append(node)
    return nodes


@router.get("/nodes")
async def list_nodes(caller: SwarmReader) -> Json:
    """Every node that has been heard from."""
    nodes = nodes_of(caller)
    active = sum(node["status"] not in ("PAUSED", "OFFLINE") for node in nodes)
    return {"swarmId": caller.workspace, "totalNodes": len(nodes), "activeNodes": active, "nodes": nodes}


@router.get("/personas")
def list_personas(caller: SwarmReader) -> Json:
    """Each node as a researcher, with the domains in which it has completed work."""
    domains = defaultdict(list)
    for row in caller.database.all(
        "SELECT DISTINCT nodeId, domain FROM frontiers "
        "WHERE swarmId = ? AND status = 'COMPLETED' AND domain IS NOT NULL ORDER BY domain",
        caller.workspace,
    ):
        domains[row["nodeId"]].append(row["domain"])
    personas = [
        {"id": id, "name": id, "authorizedNodes": [id], "domains": domains[id]}
        for id in (node["id"] for node in nodes_of(caller))
    ]
    return {"swarmId": caller.workspace, "totalPersonas": len(personas), "personas": personas}


@router.get("/personas/{id}")
def get_persona(caller: SwarmReader, id: str) -> Json:
    """One of them."""
    for persona in list_personas(caller)["personas"]:
        if persona["id"] == id:
            return {"persona": persona}
    raise Refusal(404, "no node of that name has been heard from in this cluster")


@router.post("/heartbeat")
async def heartbeat(caller: Worker, body: Heartbeat) -> Json:
    """Report that a node is alive, and extend its lease on `activeFrontier`, or else all its leases."""
    database = caller.database
    swarm = caller.workspace
    ends = []
    with database.transaction():
        node = leases.check_in(caller, body.node_id)
        state = {"status": body.status, "workload": body.model_dump(exclude={"node_id", "status"})}
        database.update("nodes", state, swarmId=swarm, nodeId=node["nodeId"])
        own = {"swarmId": swarm, "nodeId": node["nodeId"], "id": body.active_frontier}
        for frontier in database.find("frontiers", "AND status IN (?, ?)", *leases.HELD, **own):
            ends.append(database.now(frontier["ttlSeconds"]))
            leases.change(database, frontier, {"expiresAt": ends[-1]})
    hold = {"operatorHold": bool(node["isPaused"]), "pauseReason": node["pauseReason"]}
    lease = {"leaseExtended": bool(ends), "expiresAt": min(ends, default=None)}
    heard = {"success": True, "acknowledged": True, "nodeId": node["nodeId"], "timestamp": node["lastSeen"]}
    return heard | hold | lease


@router.post("/nodes/{node}/pause")
async def pause(caller: Operator, node: str, body: Hold | None = None) -> Json:
    """Keep a node from taking new work. It can finish what it holds."""
    return _hold(caller, node, "paused", {"isPaused": True, "pauseReason": body.reason if body else None})


@router.post("/nodes/{node}/resume")
async def resume(caller: Operator, node: str) -> Json:
    """Let a paused node take work again."""
    return _hold(caller, node, "resumed", {"isPaused": False, "pauseReason": None})


def _hold(caller: Caller, node: str, done: str, state: Json) -> Json:
    if not nodes_of(caller, node):
        raise Refusal(404, "no node of that name has been heard from in this cluster")
    with caller.database.transaction():
        caller.database.update("nodes", state, swarmId=caller.workspace, nodeId=node)
        leases.announce(caller, f"node_{done}", f"{done} {node}", {"nodeId": node} | state)
    return {"success": True, "node": nodes_of(caller, node)[0]}
