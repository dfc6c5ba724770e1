"""The requests that PolarisLink's Python client makes, sent as it sends them, and the fields it reads."""

import json
import urllib.request

import pytest

P = "/api/polarislink"
S = P + "/swarm/default"
UNKNOWN = dict.fromkeys(["startDate", "endDate", "sharpe", "cagr", "maxDrawdown", "winRate"])
RUN = {"strategyName": "s", "workspaceId": "default", "universe": "u", "tradesCount": 0, "metrics": {}}
SCAR = {"scarId": "S", "title": "t", "mechanism": "m", "rootCause": "c", "rule": "r", "sourceNode": "a"}
CALLS = [
    ("/api/v1/health", None, "status"),
    (P + "/telemetry", None, "agentContext"),
    (P + "/knowledge", None, "governancePolicies"),
    (P + "/workspaces", None, "workspaces"),
    (P + "/runs", RUN | UNKNOWN | {"gitCommit": "", "provenanceHash": ""}, "run"),
    (P + "/runs?workspace=default&limit=50", None, "runs"),
    (
        P + "/activity",
        {"detail": "d", "action": "telemetry", "workspaceId": "default", "actor": None},
        "success",
    ),
    (P + "/activity?limit=100&offset=0", None, "activity"),
    (P + "/swarm", None, "swarms"),
    (S + "/frontiers/batch", {"frontiers": [{"id": "f"}], "preScreenAgainstScars": True}, "registered"),
    (S + "/frontiers?domain=d", None, "frontiers"),
    (S + "/leases/claim", {"nodeId": "a", "frontierId": "f", "ttlSeconds": 7200}, "expiresAt"),
    (S + "/heartbeat", {"nodeId": "a", "status": "LEASE_ACTIVE", "cpuLoad": 0.5}, "operatorHold"),
    (S + "/leases", None, "totalActiveLeases"),
    (S + "/status", None, "stats"),
    (S + "/leases/release", {"nodeId": "a", "frontierId": "f", "completed": True, "summary": "s"}, "success"),
    (S + "/scars", SCAR, "scar"),
    (S + "/assistance/requests?status=OPEN&forNodeId=a", None, "requests"),
    (S + "/discoveries?limit=50", None, "totalDiscoveries"),
    (S + "/cross-audit/queue?limit=50&excludeNodeId=a", None, "queue"),
    (S + "/audits?limit=50", None, "queue"),
    (P + "/compute/capacity", None, "queueDepth"),
    (P + "/swarm/export/research-log?swarmId=default&format=markdown", None, "markdown"),
    (P + "/reports?type=research-log", None, "# Research log"),
    ("/api/spec?format=markdown", None, "# PolarisLink"),
    ("/api/changelog", None, "releases"),
]


@pytest.fixture
def send(server):
    def send(key, path, body=None):
        accepted = "application/json, text/csv; q=0.9, text/event-stream; q=0.8"
        headers = {"Authorization": f"Bearer {key}", "Accept": accepted, "Content-Type": "application/json"}
        request = urllib.request.Request(server.url + path, body and json.dumps(body).encode(), headers)
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)

    return send


def test_a_provisioned_key_makes_every_call(server, send):
    wanted = {"rateLimitPerMin": 600, "name": "laptop", "agentName": "a", "agentEmail": "a@example.org"}
    with send(server.admin.token, P + "/workspaces/default/keys", wanted) as reply:
        key = json.load(reply)["rawToken"]
    with send(key, P + "/stream") as stream:
        for path, body, read in CALLS:
            with send(key, path, body) as reply:
                assert read in json.load(reply), path
        lines = (line for line in stream if line.startswith((b"event:", b"data:")))
        _, _, name, data = (next(lines).partition(b":")[2].strip() for _ in range(4))
    assert (name, json.loads(data)["payload"]["action"]) == (b"run_event", "logged")
