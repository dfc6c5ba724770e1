"""What each node wants to be told of. The server sends no mail: a node asks, with `peek`."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import StrictBool

from meta_harness.server.access import AnyKey, Caller
from meta_harness.server.events import READABLE
from meta_harness.server.keys import Scope
from meta_harness.server.records import Kind
from meta_harness.server.swarm.patrol import notices_for
from meta_harness.server.team.issues import ISSUES
from meta_harness.server.wire import ROOT, Json, Name, Refusal

router = APIRouter(prefix=ROOT + "/notifications", tags=["notifications"])
PREFERENCES = Kind("preferences", "log", "preferences_event")
MAX_PREFERENCES = 100
_EVENTS = {
    "issues": "issue_event",
    "debates": "swarm_debate",
    "discoveries": "frontier_completed",
    "verdicts": "peer_audit_verdict",
    "scars": "scar_broadcast",
    "systemAlerts": "compute_job_failed",
}


@router.get("")
async def get_preferences(caller: AnyKey) -> Json:
    """The caller's preferences, which are all off until it turns them on."""
    return {"preferences": _preferences(_stored(caller))}


@router.put("")
async def set_preferences(
    caller: AnyKey, changes: Annotated[dict[Name, StrictBool], Body(max_length=MAX_PREFERENCES)]
) -> Json:
    """Turn topics on or off, and mark all as read."""
    stored = _stored(caller)
    fields: Json = {
        "preferences": _preferences(stored) | changes,
        "readUpTo": caller.gateway.events.last_id(),
    }
    if len(fields["preferences"]) > MAX_PREFERENCES:
        raise Refusal(400, f"a node has at most {MAX_PREFERENCES} preferences")
    if stored:
        PREFERENCES.change(caller, stored, fields)
    else:
        PREFERENCES.add(caller, fields, readers=[caller.key.principal])
    return {"success": True, "preferences": fields["preferences"]}


@router.get("/peek")
def peek(caller: AnyKey) -> Json:
    """How much others have done in the topics that are on, and what waits. It changes nothing."""
    caller = caller.in_one_workspace()
    stored = _stored(caller)
    unread = {}
    for topic, name in _EVENTS.items():
        if stored and stored["preferences"][topic]:
            unread[topic] = _count_since(caller, name, stored["readUpTo"])
    channels = caller.key.channels
    may_patrol = caller.key.may(Scope.SWARM_READ)
    return {
        "unreadCount": sum(unread.values()),
        "unread": unread,
        "openIssues": ISSUES.count(caller, status="Open") if "issues" in channels else None,
        "unacknowledgedNotices": len(notices_for(caller, caller.key.principal)) if may_patrol else None,
    }


def _stored(caller: Caller) -> Json | None:
    found = PREFERENCES.find(caller.in_one_workspace(), author=caller.key.principal)
    return found[0] if found else None


def _preferences(stored: Json | None) -> Json:
    return dict.fromkeys(_EVENTS, False) | (stored["preferences"] if stored else {})


def _count_since(caller: Caller, name: str, id: int) -> int:
    """How many events of this name others have caused after the event `id`, of those that it may read."""
    where = (
        "workspaceId = ? AND id > ? AND ? IN (name, alias) AND actor IS NOT ? "
        f"AND channel IN (SELECT value FROM json_each(?)) AND {READABLE}"
    )
    key = caller.key
    values = caller.workspace, id, name, key.principal, sorted(key.channels), key.reader
    return caller.database.count_where("events", where, *values)
