"""Dispositions: a node's own verdict on what it tried. Others can challenge it, and it may be promoted."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import AliasChoices, Field

from meta_harness.server.access import SwarmReader, Worker
from meta_harness.server.records import Kind
from meta_harness.server.swarm.audits import discoveries
from meta_harness.server.swarm.debates import DEBATES, FrontierId, StrategyId
from meta_harness.server.team import issues
from meta_harness.server.wire import SWARM, Body, Json, Limit, Name, Refusal, Text, Title

router = APIRouter(prefix=SWARM)
DISPOSITIONS = Kind("disposition", "swarm", "disposition_event", {"audited": "peer_audit_verdict"})
Judgment = Literal["VALIDATED", "FALSIFIED", "CANDIDATE"]
_STANDINGS = {
    **dict.fromkeys(["VERIFIED", "VERIFIED_REPLICATED", "VALIDATED", "CONFIRMED"], "VERIFIED"),
    "CHALLENGED": "CHALLENGED",
    **dict.fromkeys(["FALSIFIED", "CHALLENGED_FALSIFIED"], "FALSIFIED"),
}
_WORST_FIRST = ("FALSIFIED", "CHALLENGED", "VERIFIED")


class Disposition(Body):
    strategy_id: Name
    strategy_name: Title
    disposition: Judgment
    node_id: Name | None = None
    metrics: Json = Field(default_factory=dict)
    target_symbols: list[Name] = Field([], max_length=1000)
    frontier_id: Name | None = None
    holding_period_days: float | None = None
    microstructural_thesis: Text | None = None
    falsification_rationale: Text | None = None


class PeerAudit(Body):
    auditor_node_id: Name | None = None
    verdict: str = Field(pattern=f"^({'|'.join(_STANDINGS)})$")
    audit_notes: Text | None = Field(None, validation_alias=AliasChoices("auditNotes", "notes"))


@router.post("/dispositions", status_code=201)
async def record_disposition(caller: Worker, body: Disposition) -> Json:
    """Record what a node concluded about something that it tried."""
    fields = body.model_dump() | {"nodeId": caller.acting_as(body.node_id)}
    unaudited: Json = {"status": "RECORDED", "masterVerdict": None, "peerAudits": []}
    return {"success": True, "disposition": DISPOSITIONS.add(caller, fields | unaudited)}


@router.get("/dispositions")
def list_dispositions(
    caller: SwarmReader,
    judgment: Annotated[Judgment | None, Query(alias="disposition")] = None,
    frontier: FrontierId = None,
    limit: Limit = 50,
) -> Json:
    """Dispositions, the newest first."""
    found = DISPOSITIONS.find(caller, limit, disposition=judgment, frontierId=frontier)
    return {"swarmId": caller.workspace, "count": len(found), "dispositions": found}


@router.post("/dispositions/{id}/audit")
async def audit_disposition(caller: Worker, id: str, body: PeerAudit) -> Json:
    """Confirm or challenge another node's disposition. The worst of the auditors' latest verdicts stands."""
    with caller.database.transaction():
        disposition = DISPOSITIONS.get(caller, id)
        node = caller.acting_as(body.auditor_node_id)
        if node == disposition["nodeId"]:
            raise Refusal(400, "a node cannot audit its own work")
        audits = [each for each in disposition["peerAudits"] if each["auditorNodeId"] != node]
        audits.append(body.model_dump() | {"auditorNodeId": node, "auditedAt": caller.database.now()})
        standing = min((_STANDINGS[each["verdict"]] for each in audits), key=_WORST_FIRST.index)
        if standing == "FALSIFIED" and disposition["masterVerdict"] != "FALSIFIED":
            title = f"An audit falsified {disposition['strategyName']}"
            why = body.audit_notes or f"{node} gave no reason."
            issues.report(caller.gateway, caller.workspace, title, why, "Audit", dispositionId=id)
        changes = {"peerAudits": audits, "masterVerdict": standing}
        if standing != "VERIFIED":
            changes["status"] = "RECORDED"  # A promotion does not outlast a challenge.
        return {"success": True, "disposition": DISPOSITIONS.change(caller, disposition, changes, "audited")}


@router.post("/dispositions/{id}/promote")
async def promote(caller: Worker, id: str) -> Json:
    """Mark a validated disposition as approved for use, unless an audit stands against it."""
    disposition = DISPOSITIONS.get(caller, id)
    standing = disposition["disposition"]
    if standing != "FALSIFIED" and disposition["masterVerdict"]:
        standing = disposition["masterVerdict"]
    if standing not in ("VALIDATED", "VERIFIED"):
        raise Refusal(409, f"only what is validated or verified can be promoted, and this is {standing}")
    promoted = DISPOSITIONS.change(caller, disposition, {"status": "APPROVED"}, "promoted")
    return {"success": True, "disposition": promoted}


@router.get("/verdicts")
def list_verdicts(caller: SwarmReader, strategy: StrategyId = None, limit: Limit = 50) -> Json:
    """What audits, debates and promotions have decided, the newest first."""
    verdicts = []

    def add(source: str, id: str, strategy_id: str | None, verdict: str | None, time: str) -> None:
        if verdict and strategy in (None, strategy_id):
            subject = {"source": source, "id": id, "strategyId": strategy_id}
            verdicts.append(subject | {"verdict": verdict, "decidedAt": time})

    for each in discoveries(caller, "AND auditedAt IS NOT NULL"):
        add("audit", each["frontierId"], None, each["auditStatus"], each["auditedAt"])
    for each in DEBATES.find(caller, status="RESOLVED"):
        add("debate", each["id"], each["strategyId"], each["verdict"], each["updatedAt"])
    for each in DISPOSITIONS.find(caller):
        verdict = "PROMOTED" if each["status"] == "APPROVED" else each["masterVerdict"]
        add("disposition", each["id"], each["strategyId"], verdict, each["updatedAt"])
    verdicts.sort(key=lambda each: str(each["decidedAt"]), reverse=True)
    return {"swarmId": caller.workspace, "count": len(verdicts[:limit]), "verdicts": verdicts[:limit]}
