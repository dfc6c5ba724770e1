"""Cross-audit: a result counts once another node has reproduced it."""

import secrets
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import ConfigDict, Field

from meta_harness.server.access import Caller, SwarmReader, Worker
from meta_harness.server.database import matching
from meta_harness.server.swarm import leases
from meta_harness.server.team import issues
from meta_harness.server.wire import SWARM, Body, Json, Limit, Name, Refusal, Text

router = APIRouter(prefix=SWARM)
Verdict = Literal["VERIFIED_REPLICATED", "CHALLENGED_FALSIFIED"]
AuditStatus = Literal["UNAUDITED", "AUDIT_IN_PROGRESS"] | Verdict

_DISCOVERIES = """
SELECT f.swarmId, f.id AS frontierId, title AS frontierName, domain, nodeId AS completedByNodeId, completedAt,
  resultsSummary, metrics, runId, auditorNodeId, a.expiresAt AS auditExpiresAt, notes, replication, auditedAt,
  iif(verdict IS NULL, auditId, NULL) AS activeAuditId,
  coalesce(verdict, iif(auditId IS NULL, 'UNAUDITED', 'AUDIT_IN_PROGRESS')) AS auditStatus
FROM frontiers f LEFT JOIN audits a
  ON (a.swarmId, frontierId) = (f.swarmId, f.id) AND (verdict IS NOT NULL OR a.expiresAt > ?)
WHERE status = 'COMPLETED'
"""


class AuditClaim(Body):
    frontier_id: Name
    auditor_node_id: Name | None = None
    ttl_minutes: int = Field(60, ge=1, le=7 * 24 * 60)


class Finding(Body):
    """Fields whose names begin with `replication` are kept as the auditor's measurements."""

    model_config = ConfigDict(extra="allow")
    audit_id: Name
    frontier_id: Name
    auditor_node_id: Name | None = None
    verdict: Verdict
    notes: Text | None = None


def discoveries(caller: Caller, tail: str = "", *values: Any, **equal: Any) -> list[Json]:
    where, wanted = matching(swarmId=caller.workspace, **equal)
    sql = f"SELECT * FROM ({_DISCOVERIES}) WHERE {where} {tail}"
    return caller.database.all(sql, caller.database.now(), *wanted, *values)


@router.get("/discoveries")
def list_discoveries(
    caller: SwarmReader, status: AuditStatus | None = None, domain: str | None = None, limit: Limit = 50
) -> Json:
    """Completed frontiers, the newest first, each with how its audit stands."""
    found = discoveries(caller, "ORDER BY completedAt DESC LIMIT ?", limit, auditStatus=status, domain=domain)
    where, wanted = matching(swarmId=caller.workspace, auditStatus=status, domain=domain)
    total = caller.database.count_where(f"({_DISCOVERIES})", where, caller.database.now(), *wanted)
    return {"swarmId": caller.workspace, "totalDiscoveries": total, "discoveries": found}


@router.get("/audits")
@router.get("/cross-audit/queue")
def audit_queue(
    caller: SwarmReader,
    domain: str | None = None,
    excluded: Annotated[str | None, Query(alias="excludeNodeId")] = None,
    limit: Limit = 50,
) -> Json:
    """Results that nobody is auditing, the oldest first."""
    tail = "AND completedByNodeId IS NOT ? ORDER BY completedAt LIMIT ?"
    queue = discoveries(caller, tail, excluded, limit, auditStatus="UNAUDITED", domain=domain)
    return {"swarmId": caller.workspace, "count": len(queue), "queue": queue}


@router.post("/cross-audit/claim")
async def claim_audit(caller: Worker, body: AuditClaim) -> Json:
    """Take the audit of another node's result."""
    database = caller.database
    id = body.frontier_id
    with database.transaction():
        node = leases.ready_for_work(caller, body.auditor_node_id)
        result = _discovery(caller, id)
        if result["completedByNodeId"] == node:
            raise Refusal(400, "a node cannot audit its own work")
        if result["activeAuditId"]:
            raise leases.conflict(database, "The audit", result["auditorNodeId"], result["auditExpiresAt"])
        if result["auditedAt"]:
            raise Refusal(409, f"{id} has its verdict: {result['auditStatus']}")
        audit = {"auditId": "audit-" + secrets.token_hex(6), "frontierId": id, "auditorNodeId": node}
        audit["expiresAt"] = database.now(body.ttl_minutes * 60)
        database.insert("audits", audit | {"swarmId": caller.workspace}, "REPLACE")
        leases.announce(caller, "audit_claimed", f"{node} began to audit {id}", audit)
    return {"success": True, **audit}


@router.post("/cross-audit/verdict")
async def give_verdict(caller: Worker, body: Finding) -> Json:
    """End an audit with its verdict, which is final. A falsification files an issue."""
    database = caller.database
    id = body.frontier_id
    with database.transaction():
        node = leases.check_in(caller, body.auditor_node_id)["nodeId"]
        result = _discovery(caller, id)
        if (result["activeAuditId"], result["auditorNodeId"]) != (body.audit_id, node):
            raise Refusal(409, f"{node} holds no such audit of {id}, which is {result['auditStatus']}")
        measured = {k: v for k, v in (body.model_extra or {}).items() if k.startswith("replication")}
        finding = {"verdict": body.verdict, "notes": body.notes, "replication": measured}
        database.update(
            "audits", finding | {"auditedAt": database.now()}, swarmId=caller.workspace, frontierId=id
        )
        data = finding | {"auditId": body.audit_id, "frontierId": id, "auditorNodeId": node}
        leases.announce(
            caller, "AUDIT_VERDICT", f"{node} found {id} {body.verdict}", data, "peer_audit_verdict"
        )
        if body.verdict == "CHALLENGED_FALSIFIED":
            title = f"An audit falsified {result['frontierName']}"
            why = (
                f"{node} could not reproduce the result of {result['completedByNodeId']}. {body.notes or ''}"
            )
            issues.report(caller.gateway, caller.workspace, title, why.strip(), "Audit", frontierId=id)
    return {"success": True, "auditStatus": body.verdict} | data


def _discovery(caller: Caller, id: str) -> Json:
    if found := discoveries(caller, frontierId=id):
        return found[0]
    raise Refusal(409, f"{id} is {leases.frontier_named(caller, id)['status']}, so it has no result to audit")
