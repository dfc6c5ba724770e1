"""The life of a lease.

AVAILABLE ─claim─▶ LEASED ─silence─▶ ASSISTANCE_REQUESTED ─adopt─▶ ASSISTED_EXECUTION ─reclaim─▶ LEASED

A release, or the end of a lease's time, makes a frontier AVAILABLE again, or COMPLETED.
"""

import secrets

from bt_harness.spec.messages import shorten
from meta_harness.server.access import Caller
from meta_harness.server.database import Database
from meta_harness.server.gateway import Gateway
from meta_harness.server.wire import Json, Refusal, epoch, iso

SILENCE_SECONDS = 180
HELD = ("LEASED", "ASSISTED_EXECUTION")
_NO_LEASE = {"nodeId": None, "claimedAt": None, "expiresAt": None}


def announce(caller: Caller, name: str, detail: str, data: Json, alias: str | None = None) -> None:
    caller.record("swarm", name, detail, {"swarmId": caller.workspace} | data, alias)


def check_in(caller: Caller, node: str | None) -> Json:
    """The node that a request speaks for. Each step that it takes shows that it is alive."""
    sweep(caller.gateway)
    return caller.database.all(
        "INSERT INTO nodes (swarmId, nodeId, status, lastSeen) VALUES (?, ?, 'ACTIVE', ?) "
        "ON CONFLICT DO UPDATE SET lastSeen = excluded.lastSeen, "
        "status = iif(status = 'OFFLINE', 'ACTIVE', status) RETURNING *",
        caller.workspace,
        caller.acting_as(node),
        caller.database.now(),
    )[0]


def ready_for_work(caller: Caller, node: str | None) -> str:
    row = check_in(caller, node)
    if row["isPaused"]:
        why = f": {row['pauseReason']}" if row["pauseReason"] else ""
        raise Refusal(409, f"an operator has paused {row['nodeId']}{why}", operatorHold=True)
    return str(row["nodeId"])


def frontier_named(caller: Caller, id: str) -> Json:
    if rows := caller.database.find("frontiers", swarmId=caller.workspace, id=id):
        return rows[0]
    raise Refusal(404, f"there is no frontier {shorten(id)!r}")


def count_frontiers(caller: Caller, status: str | None = None) -> int:
    return caller.database.count("frontiers", swarmId=caller.workspace, status=status)


def seconds_left(database: Database, expires_at: str) -> int:
    return max(0, round(epoch(expires_at) - database.clock()))


def conflict(database: Database, what: str, holder: str, expires_at: str) -> Refusal:
    left = seconds_left(database, expires_at)
    message = f"{what} is currently leased by {holder}"
    return Refusal(409, message, heldBy=holder, expiresAt=expires_at, remainingSeconds=left)


def grant(database: Database, frontier: Json, node: str, seconds: int, status: str = "LEASED") -> Json:
    # To a hundredth of a second: the protocol's C++ client takes a reply with "409" in it for a conflict.
    now = round(database.clock(), 2)
    lease = {
        "nodeId": node,
        "claimedAt": iso(now),
        "expiresAt": iso(now + seconds),
        "ttlSeconds": seconds,
    }
    change(database, frontier, lease | {"status": status})
    return {"status": "leased", "frontierId": frontier["id"]} | lease


def end(database: Database, frontier: Json, completion: Json | None = None) -> None:
    change(database, frontier, _NO_LEASE | {"status": "AVAILABLE"} | (completion or {}))
    resolve_requests(database, frontier)


def change(database: Database, frontier: Json, changes: Json) -> None:
    database.update("frontiers", changes, swarmId=frontier["swarmId"], id=frontier["id"])


def resolve_requests(database: Database, frontier: Json) -> None:
    database.update(
        "assistance", {"status": "RESOLVED"}, swarmId=frontier["swarmId"], frontierId=frontier["id"]
    )


def open_request(database: Database, frontier: Json) -> Json | None:
    unresolved = "AND status != 'RESOLVED'"
    rows = database.find("assistance", unresolved, swarmId=frontier["swarmId"], frontierId=frontier["id"])
    return rows[0] if rows else None


def sweep(gateway: Gateway) -> None:
    """Ends the leases whose time is up, and asks for help with those whose holder has gone silent."""
    database = gateway.database
    silent_since = database.now(-SILENCE_SECONDS)
    if silent_since < gateway.started_at:  # Nobody could be heard while the server was down.
        silent_since = ""
    with database.transaction():
        for frontier in database.all(
            "SELECT frontiers.*, lastSeen, workload FROM frontiers JOIN nodes USING (swarmId, nodeId) "
            "WHERE frontiers.status IN (?, ?) AND (expiresAt <= ? OR lastSeen < ?)",
            *HELD,
            database.now(),
            silent_since,
        ):
            swarm, id, node = frontier["swarmId"], frontier["id"], frontier["nodeId"]
            data = {"swarmId": swarm, "frontierId": id, "nodeId": node}
            went_silent = max(epoch(frontier["lastSeen"]), epoch(gateway.started_at)) + SILENCE_SECONDS
            if epoch(frontier["expiresAt"]) <= went_silent:
                end(database, frontier)
                name = "lease_released"
                detail = f"the lease of {node} on {id} ran out"
                data |= {"completed": False, "expired": True}
            else:
                name = "assistance_requested"
                detail = f"{node} went silent while it held {id}"
                data |= {"requestId": _ask_for_help(database, frontier)}
            gateway.events.record(swarm, None, "swarm", name, detail, data)


def _ask_for_help(database: Database, frontier: Json) -> str:
    """If the silent node was itself assisting, the first holder's request opens again."""
    request = open_request(database, frontier) or {
        "id": "help-" + secrets.token_hex(6),
        "swarmId": frontier["swarmId"],
        "frontierId": frontier["id"],
        "originatorNodeId": frontier["nodeId"],
        "workloadSummary": frontier["workload"].get("workloadSummary"),
        "createdAt": database.now(),
    }
    database.insert("assistance", request | {"status": "OPEN", "assistingNodeId": None}, "REPLACE")
    change(database, frontier, {"status": "ASSISTANCE_REQUESTED"})
    return str(request["id"])
