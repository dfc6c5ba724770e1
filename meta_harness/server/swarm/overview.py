"""A cluster at a glance, and its research log."""

import re
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from meta_harness.server.access import Caller, SwarmReader
from meta_harness.server.routes.about import markdown
from meta_harness.server.swarm import debates, leases
from meta_harness.server.swarm.audits import discoveries
from meta_harness.server.swarm.nodes import nodes_of
from meta_harness.server.wire import PROTOCOL, ROOT, SWARM, VERSION, Json, JsonReply

router = APIRouter()
LOG_ROWS = 1000
"""The latest of each kind."""
_CAPABILITIES = [
    *("leases", "assistance", "scars", "cross-audit", "debates", "patrol", "waves", "dispositions"),
    *("compute", "issues", "tasks", "drive", "notifications"),
]


@router.get(ROOT + "/swarm")
async def directory(caller: SwarmReader) -> Json:
    """The clusters that this key can see."""
    leases.sweep(caller.gateway)
    rows = caller.database.find("workspaces", "ORDER BY id", id=caller.visible)
    return {
        "swarms": [
            {"swarmId": row["id"], "name": row["name"], "stats": _stats(caller.within(row["id"]))}
            for row in rows
        ]
    }


@router.get(SWARM + "/status")
async def cluster_status(caller: SwarmReader) -> Json:
    """A cluster's nodes, and counts of its work."""
    leases.sweep(caller.gateway)
    about = {"swarmId": caller.workspace, "version": VERSION, "protocol": PROTOCOL}
    return about | {"timestamp": caller.database.now(), "nodes": nodes_of(caller), "stats": _stats(caller)}


@router.get(SWARM + "/capabilities")
async def capabilities(caller: SwarmReader) -> Json:
    """What a node can do here, and the rules that it has to keep."""
    rules = {
        "silenceSeconds": leases.SILENCE_SECONDS,
        "repliesPerThread": debates.MAX_REPLIES,
        "replyWindowSeconds": debates.REPLY_SECONDS,
        "selfAudit": False,
    }
    about = {"swarmId": caller.workspace, "version": VERSION, "protocol": PROTOCOL}
    return about | {"capabilities": _CAPABILITIES, "rules": rules, "scopes": sorted(caller.key.scopes)}


@router.get(ROOT + "/swarm/export/research-log")
def export_log(caller: SwarmReader, swarm: Annotated[str | None, Query(alias="swarmId")] = None) -> Json:
    """The research log as Markdown, in a JSON envelope."""
    caller = caller.within(swarm)
    return {"success": True, "swarmId": caller.workspace, "markdown": _research_log(caller)}


@router.get(ROOT + "/reports")
def reports(caller: SwarmReader, request: Request, type: Literal["research-log"] | None = None) -> Response:
    """The catalog of reports. With `type=research-log`, that log as Markdown."""
    if type:
        return markdown(request, _research_log(caller))
    return JsonReply({"reports": [{"type": "research-log", "url": f"{ROOT}/reports?type=research-log"}]})


def _stats(caller: Caller) -> Json:
    return {
        "totalFrontiers": leases.count_frontiers(caller),
        "leasedFrontiers": sum(leases.count_frontiers(caller, status) for status in leases.HELD),
        "availableFrontiers": leases.count_frontiers(caller, "AVAILABLE"),
        "activeBattleScars": caller.database.count("scars", swarmId=caller.workspace),
    }


def _research_log(caller: Caller) -> str:
    database = caller.database
    swarm = caller.workspace
    latest = f"ORDER BY rowid DESC LIMIT {LOG_ROWS}"
    results = discoveries(caller, f"ORDER BY completedAt DESC LIMIT {LOG_ROWS}")
    scars = database.find("scars", "AND problem IS NULL " + latest, swarmId=swarm)
    searched = database.all(
        "SELECT problem, nodeId, count(*) AS specs FROM scars WHERE swarmId = ? "
        "AND problem IS NOT NULL GROUP BY 1, 2",
        swarm,
    )
    jobs = database.find("jobs", latest, workspaceId=swarm)
    sections = [
        _table("Results", results, When="completedAt", Frontier="frontierName", Node="completedByNodeId",
               Summary="resultsSummary", Audit="auditStatus", Auditor="auditorNodeId", Notes="notes"),
        _table("Scars", scars, Scar="scarCode", Title="name", Mechanism="description", Cause="rootCause",
               Rule="vetoRule", Node="nodeId"),
        _table("Specs that failed in searches", searched, Problem="problem", Node="nodeId", Specs="specs"),
        _table("Jobs", jobs, When="createdAt", Job="id", Name="strategyName", State="status", Run="runId"),
    ]  # fmt: skip
    return "\n\n".join([f"# Research log of {swarm}", *sections]) + "\n"


def _table(title: str, rows: list[Json], **columns: str) -> str:
    if not rows:
        return f"## {title}\n\nNone."
    lines = [list(columns), ["---"] * len(columns)]
    lines += [[_text(row[key]) for key in columns.values()] for row in rows]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(value: object) -> str:
    """What a node wrote stays text: no row, link, image or tag comes of it."""
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", " ".join(str("" if value is None else value).split()))
