"""Taking over from a node that went silent, and handing back when it returns."""

from collections import Counter
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from meta_harness.server.access import SwarmReader, Worker
from meta_harness.server.swarm import leases
from meta_harness.server.wire import SWARM, Body, Json, Limit, Name, Refusal

router = APIRouter(prefix=SWARM)


class Adoption(Body):
    assisting_node_id: Name | None = None


class Return(Body):
    node_id: Name | None = None


@router.get("/assistance/requests")
def list_requests(
    caller: SwarmReader,
    status: Literal["OPEN", "CLAIMED", "RESOLVED"] | None = None,
    node: Annotated[str | None, Query(alias="forNodeId")] = None,
    limit: Limit = 1000,
) -> Json:
    """Requests for help, the newest first, each with how well it suits the asking node."""
    leases.sweep(caller.gateway)
    database = caller.database
    swarm = caller.workspace
    requests = []
    completed = database.find(
        "frontiers", swarmId=swarm, status="COMPLETED", nodeId=node or caller.key.principal
    )
    domains = Counter(frontier["domain"] for frontier in completed)
    for row in database.find(
        "assistance", "ORDER BY rowid DESC LIMIT ?", limit, swarmId=swarm, status=status
    ):
        frontier = leases.frontier_named(caller, row["frontierId"])
        about = {
            "frontierName": frontier["title"],
            "domain": frontier["domain"],
            "requiredCapabilities": None,
        }
        requests.append(row | about | {"myRelevance": _relevance(domains, frontier["domain"])})
    return {"success": True, "count": len(requests), "requests": requests}


@router.post("/assistance/requests/{id}/claim")
async def adopt(caller: Worker, id: str, body: Adoption) -> Json:
    """Take over the frontier of an open request."""
    database = caller.database
    with database.transaction():
        node = leases.ready_for_work(caller, body.assisting_node_id)
        found = database.find("assistance", swarmId=caller.workspace, id=id)
        if not found:
            raise Refusal(404, "there is no request for assistance with that id")
        request = found[0]
        if request["status"] != "OPEN":
            raise Refusal(409, f"the request is {request['status']}", heldBy=request["assistingNodeId"])
        database.update("assistance", {"status": "CLAIMED", "assistingNodeId": node}, id=id)
        frontier = leases.frontier_named(caller, request["frontierId"])
        lease = leases.grant(database, frontier, node, frontier["ttlSeconds"], "ASSISTED_EXECUTION")
        lease |= {"requestId": id, "workloadSummary": request["workloadSummary"]}
        leases.announce(caller, "assistance_claimed", f"{node} took over {frontier['id']}", lease)
    return {"success": True} | lease


@router.post("/assistance/reconcile")
async def reconcile(caller: Worker) -> Json:
    """Check the leases now, as the server does every few seconds, and count the requests that end."""

    def count(status: str) -> int:
        return caller.database.count("assistance", swarmId=caller.workspace, status=status)

    resolved = count("RESOLVED")
    leases.sweep(caller.gateway)
    counts = {"reconciledCount": count("RESOLVED") - resolved, "openRequests": count("OPEN")}
    return {"success": True, "swarmId": caller.workspace} | counts


@router.post("/frontiers/{id}/reclaim")
async def reclaim(caller: Worker, id: str, body: Return) -> Json:
    """Take back a frontier that was lost by silence, with what its assistant last reported."""
    database = caller.database
    with database.transaction():
        node = leases.ready_for_work(caller, body.node_id)
        frontier = leases.frontier_named(caller, id)
        request = leases.open_request(database, frontier)
        if request is None:
            raise Refusal(409, f"{id} is {frontier['status']}, so there is nothing to reclaim")
        if request["originatorNodeId"] != node:
            raise Refusal(403, f"only {request['originatorNodeId']} can reclaim {id}")
        (last_holder,) = database.find("nodes", swarmId=caller.workspace, nodeId=frontier["nodeId"])
        leases.resolve_requests(database, frontier)
        lease = leases.grant(database, frontier, node, frontier["ttlSeconds"])
        lease |= {"assistingNodeId": request["assistingNodeId"], "workload": last_holder["workload"]}
        leases.announce(caller, "frontier_reclaimed", f"{node} reclaimed {id}", lease)
    return {"success": True} | lease


def _relevance(completed: Counter[str | None], domain: str | None) -> Json:
    if domain is None or not completed:
        why = "the frontier has no domain" if domain is None else "the node has completed nothing yet"
        return {"score": None, "matchType": None, "reasoning": why}
    why = (
        f"{completed[domain]} of the {completed.total()} frontiers that the node completed are in this domain"
    )
    return {"score": completed[domain] / completed.total(), "matchType": "domain", "reasoning": why}
