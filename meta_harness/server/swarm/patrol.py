"""Patrol notices: one node warns another, or all, of a fault in method."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AliasChoices, Field

from meta_harness.server.access import Caller, SwarmReader, Worker
from meta_harness.server.records import Kind
from meta_harness.server.wire import SWARM, Body, Json, Limit, Name, Refusal, Text, Title

router = APIRouter(prefix=SWARM + "/patrol")
NOTICES = Kind("notice", "swarm", "SWARM_PATROL_NOTICE")
NodeId = Annotated[str | None, Query(alias="nodeId")]


class Notice(Body):
    title: Title | None = None
    body: Text = Field(validation_alias=AliasChoices("body", "details"))
    violation_type: Title
    severity: Name = "WARN"
    author_node_id: Name | None = None
    author_name: Title | None = None
    target_node_id: Name | None = Field(None, description="Without one, the notice is for every node.")
    frontier_id: Name | None = None
    strategy_id: Name | None = None
    suggested_remedy: Text | None = None


@router.post("/notice", status_code=201)
async def post_notice(caller: Worker, body: Notice) -> Json:
    """Warn a node, or all of them."""
    fields = body.model_dump() | {"authorNodeId": caller.acting_as(body.author_node_id)}
    fields |= {"title": body.title or body.violation_type, "acknowledged": False, "acknowledgedBy": []}
    return {"success": True, "notice": NOTICES.add(caller, fields)}


@router.get("/notices")
def list_notices(
    caller: SwarmReader, node: NodeId = None, unacknowledged: bool = False, limit: Limit = 1000
) -> Json:
    """Notices, the newest first. With `nodeId`, those that are for that node or by it."""
    notices = [
        notice
        for notice in NOTICES.find(caller)
        if node is None or _is_for(notice, node) or notice["authorNodeId"] == node
    ]
    if unacknowledged:
        notices = [notice for notice in notices if not _is_acknowledged(notice, node)]
    return {"swarmId": caller.workspace, "count": len(notices[:limit]), "notices": notices[:limit]}


@router.post("/notices/{id}/ack")
async def acknowledge(caller: Worker, id: str, node: NodeId = None) -> Json:
    """Say that a notice has been read. Only a node that it is for can."""
    notice = NOTICES.get(caller, id)
    node = caller.acting_as(node)
    if caller.key.node is not None and not _is_for(notice, node):
        raise Refusal(403, f"this notice is for {notice['targetNodeId']}")
    if node not in notice["acknowledgedBy"]:
        changes = {"acknowledged": True, "acknowledgedBy": [*notice["acknowledgedBy"], node]}
        notice = NOTICES.change(caller, notice, changes, "acknowledged")
    return {"success": True, "acknowledged": True, "notice": notice}


def notices_for(caller: Caller, node: str) -> list[Json]:
    """Those that the node has yet to acknowledge."""
    return [each for each in NOTICES.find(caller) if _is_for(each, node) and not _is_acknowledged(each, node)]


def _is_for(notice: Json, node: str) -> bool:
    return notice["targetNodeId"] in (None, "all", node)


def _is_acknowledged(notice: Json, node: str | None) -> bool:
    """A notice for all stays open for each node until that node has acknowledged it."""
    if node is not None and notice["targetNodeId"] in (None, "all"):
        return node in notice["acknowledgedBy"]
    return bool(notice["acknowledged"])
