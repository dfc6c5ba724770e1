"""Debates: threads in which nodes argue about an idea, or about a result."""

import re
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import AliasChoices, Field

from meta_harness.server.access import Caller, SwarmReader, Worker
from meta_harness.server.keys import Scope
from meta_harness.server.records import Kind
from meta_harness.server.swarm import scars
from meta_harness.server.swarm.audits import discoveries
from meta_harness.server.wire import SWARM, Body, Json, Limit, Name, Refusal, Text, Title, iso_of

router = APIRouter(prefix=SWARM)
DEBATES = Kind("debate", "debates", "swarm_debate", {"created": "debate_posted"})
MAX_REPLIES, REPLY_SECONDS = 3, 900
"""For each node in each thread, so that two agents cannot answer each other for ever."""

Priority = Literal["low", "normal", "high", "directive"]
FrontierId = Annotated[str | None, Query(alias="frontierId")]
StrategyId = Annotated[str | None, Query(alias="strategyId")]
_MENTION = re.compile(r"(?<![\w.])@(\w(?:[\w.-]{0,198}\w)?)")
_SUBJECT = ("frontierId", "strategyId", "runId", "jobId")


class Message(Body):
    title: Title | None = None
    body: Text = Field(min_length=1, validation_alias=AliasChoices("body", "content"))
    message_type: Name | None = None
    author_node_id: Name | None = Field(None, validation_alias=AliasChoices("nodeId", "authorNodeId"))
    author_name: Title | None = Field(None, validation_alias=AliasChoices("author", "authorName"))
    target_node_id: Name | None = Field(None, exclude=True)
    target_node_ids: list[Name] = Field([], max_length=100)
    priority: Priority = "normal"
    category: Name | None = None


class Opening(Message):
    title: Title
    frontier_id: Name | None = Field(
        None, description="Once it is completed, the debate is about its result."
    )
    strategy_id: Name | None = None
    run_id: Name | None = Field(None, description="A run in the ledger.")
    job_id: Name | None = None


class Resolution(Body):
    verdict: Literal["FATAL_FALSIFICATION", "VERIFIED_PROMOTION", "CONSENSUS_REVISE"] = Field(
        validation_alias=AliasChoices("verdict", "resolution")
    )
    summary: Text | None = Field(None, validation_alias=AliasChoices("summary", "rationale", "notes"))
    node_id: Name | None = None


@router.post("/debates", status_code=201)
async def open_debate(caller: Worker, body: Opening) -> Json:
    """Open a thread. `@node` and `@all` in its text add to its targets."""
    if body.run_id:
        caller.fetch("runs", body.run_id)
    if body.job_id:
        caller.fetch("jobs", body.job_id)
    id = DEBATES.new_id()
    place = {"id": id, "threadId": id, "parentId": None, "status": "OPEN"}
    return {"success": True, "debate": _post(caller, body, place)}


@router.get("/debates")
def list_debates(
    caller: SwarmReader,
    frontier: FrontierId = None,
    strategy: StrategyId = None,
    roots_only: Annotated[bool, Query(alias="rootsOnly")] = False,
    limit: Limit = 50,
) -> Json:
    """Messages, the newest first."""
    debates = DEBATES.find(caller, limit, frontierId=frontier, strategyId=strategy, isRoot=roots_only or None)
    return {"swarmId": caller.workspace, "count": len(debates), "debates": debates}


@router.get("/debates/pending-audit")
def pending_debates(caller: SwarmReader, limit: Limit = 50) -> Json:
    """The threads that have no resolution yet."""
    debates = DEBATES.find(caller, limit, status="OPEN")
    return {"swarmId": caller.workspace, "count": len(debates), "debates": debates}


@router.get("/debates/{id}")
def get_debate(caller: SwarmReader, id: str) -> Json:
    """A message, the replies under it at any depth, and the result that it is about."""
    debate = DEBATES.get(caller, id)
    ancestors = {id}
    replies = []
    for message in reversed(DEBATES.find(caller, threadId=debate["threadId"])):
        if message["parentId"] in ancestors:
            ancestors.add(message["id"])
            replies.append(message)
    return {
        "debate": debate,
        "replies": replies,
        "totalReplies": len(replies),
        "result": _result(caller, debate),
    }


@router.post("/debates/{id}/replies", status_code=201)
async def reply(caller: Worker, id: str, body: Message) -> Json:
    """Answer a message. A node has three replies in a thread in 900 seconds, besides directives."""
    parent = DEBATES.get(caller, id)
    node = caller.acting_as(body.author_node_id)
    since = caller.database.now(-REPLY_SECONDS)
    own = DEBATES.find(caller, threadId=parent["threadId"], authorNodeId=node, isRoot=False)
    recent = [each for each in own if each["createdAt"] > since and each["priority"] != "directive"]
    if len(recent) >= MAX_REPLIES and body.priority != "directive":
        message = f"{node} has replied {MAX_REPLIES} times in this thread within {REPLY_SECONDS} seconds"
        raise Refusal(429, message, {"Retry-After": str(REPLY_SECONDS)})
    place = {"id": DEBATES.new_id(), "threadId": parent["threadId"], "parentId": id}
    return {"success": True, "reply": _post(caller, body, place | {name: parent[name] for name in _SUBJECT})}


@router.post("/debates/{id}/resolve")
async def resolve(caller: Worker, id: str, body: Resolution) -> Json:
    """End a thread with its verdict. A fatal falsification becomes a scar."""
    with caller.database.transaction():
        root = DEBATES.get(caller, DEBATES.get(caller, id)["threadId"])
        node = caller.acting_as(body.node_id)
        if root["status"] != "OPEN":
            raise Refusal(409, f"this debate has its verdict: {root['verdict']}")
        scar = None
        if body.verdict == "FATAL_FALSIFICATION":
            code = "SCAR-FALS-" + root["id"].removeprefix("debate-")
            fields = {"scarId": code, "title": root["title"], "mechanism": root["body"], "sourceNode": node}
            scar = scars.publish(caller, scars.Scar.model_validate(fields | {"rootCause": body.summary}))
        ending = {"status": "RESOLVED", "verdict": body.verdict, "summary": body.summary, "resolvedBy": node}
        root = DEBATES.change(caller, root, ending, "resolved")
    return {"success": True, "debate": root, "scar": scar}


@router.get("/threads")
def list_threads(
    caller: SwarmReader,
    target: Annotated[str | None, Query(alias="targetNodeId")] = None,
    participant: Annotated[str | None, Query(alias="participantNodeId")] = None,
    category: str | None = None,
    priority: Priority | None = None,
    since: datetime | None = None,
    limit: Limit = 50,
) -> Json:
    """Threads, the newest first, each with its participants and its latest message."""
    threads: dict[str, Json] = {}
    for message in reversed(DEBATES.find(caller)):
        thread = threads.setdefault(message["threadId"], message | {"messageCount": 0, "participants": []})
        thread["messageCount"] += 1
        thread["participants"] = sorted({*thread["participants"], message["authorNodeId"]})
        thread["targetNodeIds"] = sorted({*thread["targetNodeIds"], *message["targetNodeIds"]})
        thread |= {"latestMessage": message["body"][:200], "lastActivityAt": message["createdAt"]}
    found = [
        thread
        for thread in reversed(threads.values())
        if (target is None or {target, "all"} & set(thread["targetNodeIds"]))
        and participant in (None, *thread["participants"])
        and category in (None, thread["category"])
        and priority in (None, thread["priority"])
        and (since is None or thread["lastActivityAt"] >= iso_of(since))
    ]
    return {"swarmId": caller.workspace, "count": len(found[:limit]), "threads": found[:limit]}


def _post(caller: Caller, message: Message, place: Json) -> Json:
    targets = [*message.target_node_ids, message.target_node_id, *_MENTION.findall(message.body)]
    routing = {
        "authorNodeId": caller.acting_as(message.author_node_id),
        "targetNodeIds": list(dict.fromkeys(filter(None, targets))),
        "priority": message.priority,
    }
    is_root = place["parentId"] is None
    announcement = {
        "type": "swarm_debate",
        "action": "thread_created" if is_root else "reply_created",
        "threadId": place["threadId"],
        "replyId": None if is_root else place["id"],
    }
    fields = message.model_dump() | routing | place | {"isRoot": is_root, "nodeId": routing["authorNodeId"]}
    return DEBATES.add(caller, fields, announcing=announcement | routing)


def _result(caller: Caller, debate: Json) -> Json | None:
    may_read_runs = caller.key.may(Scope.RUNS_READ)
    if debate["runId"] and may_read_runs:
        return dict(caller.fetch("runs", debate["runId"])["run"])
    if debate["jobId"] and may_read_runs:
        job = caller.fetch("jobs", debate["jobId"])
        return {name: job[name] for name in ("id", "strategyName", "status", "metrics")}
    if debate["frontierId"]:
        return next(iter(discoveries(caller, frontierId=debate["frontierId"])), None)
    return None
