"""Each request of PolarisLink's Python and C++ clients, sent as they send it, and what they read."""

import base64
import hashlib
import json
import urllib.request

P = "/api/polarislink"
S = P + "/swarm/default"
W = P + "/workspaces/default"
ACCEPTED = "application/json, text/csv; q=0.9, text/event-stream; q=0.8"
METHODS_IN_THE_PROTOCOL = 73
BYTES = bytes(range(256)) + b"\r\n--"


class Reference:
    """The Python client's transport. Each request is made in the name of the method that makes it."""

    def __init__(self, server, key, called):
        self._url, self._key, self.called = server.url, key, called

    def open(self, name, path, content=None, method=None, content_type="application/json"):
        self.called.add(name)
        headers = {"Authorization": f"Bearer {self._key}", "Accept": ACCEPTED}
        if content is not None:
            headers["Content-Type"] = content_type
        request = urllib.request.Request(self._url + path, content, headers, method=method)
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)

    def text(self, name, path, body=None, method=None):
        with self.open(name, path, None if body is None else json.dumps(body).encode(), method) as reply:
            return reply.read().decode()

    def __call__(self, name, path, body=None, method=None):
        return json.loads(self.text(name, path, body, method))


def events_of(stream):
    for line in stream:
        field, _, value = line.decode().strip().partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            yield name, json.loads(value)


def heard_until(stream, last):
    heard = {}
    for name, data in events_of(stream):
        heard.setdefault(name, data)
        if name == last:
            return heard
    return heard


def about(call):
    assert call("health", "/api/v1/health")["status"] == "operational"
    assert call("get_telemetry", P + "/telemetry")["agentContext"]["principalId"] == "a"
    assert call("get_knowledge", P + "/knowledge")["datasets"] == {"universes": []}
    knowledge = call("sync_governance", P + "/knowledge")
    assert knowledge["clusterTopology"]["primaryNode"]
    assert "retailDataProhibition" not in knowledge["governancePolicies"]  # The client would raise.
    assert call("get_spec", "/api/spec")["routes"]
    assert call("get_spec", "/api/spec?format=markdown").startswith("# PolarisLink")
    assert call("get_changelog", "/api/changelog")["releases"]
    assert call("get_changelog", "/api/changelog?format=markdown").startswith("# Changelog")
    assert [each["id"] for each in call("list_workspaces", P + "/workspaces")["workspaces"]] == ["default"]
    assert not any(call("get_notifications", P + "/notifications")["preferences"].values())
    assert call("update_notifications", P + "/notifications", {"scars": True}, "PUT")["preferences"]["scars"]


def ledger(call):
    unknown = dict.fromkeys(["startDate", "endDate", "sharpe", "cagr", "maxDrawdown", "winRate"])
    run = {"strategyName": "s", "workspaceId": "default", "universe": "u", "tradesCount": 0, "metrics": {}}
    id = call("log_run", P + "/runs", run | unknown | {"gitCommit": "", "provenanceHash": ""})["run"]["id"]
    assert call("get_runs", P + "/runs?workspace=default&limit=50")["runs"][0]["id"] == id
    milestone = {"detail": "d", "action": "telemetry", "workspaceId": "default", "actor": None}
    assert call("log_activity", P + "/activity", milestone)["success"]
    assert call("get_activity", P + "/activity?limit=100&offset=0")["activity"][-1]["detail"] == "d"


def issues(call):
    report = {"title": "t", "description": "d", "category": "General", "priority": "Normal"}
    id = call("report_issue", P + "/issues", report | {"senderType": "agent"})["issue"]["id"]
    assert type(id) is int
    path = f"{P}/issues/{id}"
    assert call("add_issue_comment", path + "/comments", {"comment": "c"})["issue"]["id"] == id
    assert call("get_issue_comments", path + "/comments")["comments"][0]["comment"] == "c"
    assert call("update_issue", path, {"status": "In Progress", "resolutionNote": "n"}, "PATCH")["success"]
    assert [each["comment"] for each in call("get_issue", path)["issue"]["comments"]] == ["c", "n"]
    assert call("list_issues", P + "/issues?status=In+Progress&workspace=all")["issues"][0]["id"] == id

    head = 'Content-Disposition: form-data; name="file"; filename="é.pdf"'
    head += "\r\nContent-Type: application/octet-stream"
    form = f"--b0\r\n{head}\r\n\r\n".encode() + BYTES + b"\r\n--b0--\r\n"
    as_form = "multipart/form-data; boundary=b0"
    with call.open("upload_issue_attachment", path + "/attachments", form, content_type=as_form) as reply:
        attached = json.load(reply)["attachment"]
    assert call("list_issue_attachments", path + "/attachments")["attachments"] == [attached]
    assert (attached["filename"], attached["size"]) == ("é.pdf", len(BYTES))
    with call.open("download_issue_attachment", f"{path}/attachments/{attached['id']}") as reply:
        assert (reply.read(), reply.headers["X-Content-Sha256"]) == (BYTES, hashlib.sha256(BYTES).hexdigest())


def tasks(call):
    task = {"title": "t", "workspaceId": "default", "status": "Queued", "owner": None}
    first = call("create_workspace_task", P + "/work/tasks", task)["task"]["id"]
    second = call("create_task", W + "/tasks", task)["task"]["id"]
    call("update_workspace_task", f"{P}/work/tasks/{first}", {"status": "Verification"}, "PATCH")
    assert call("update_task", f"{W}/tasks/{second}", {"owner": "b"}, "PATCH")["task"]["owner"] == "b"
    moved = call("get_workspace_work", P + "/work?workspace=default&status=Verification")["tasks"]
    assert [each["id"] for each in moved] == [first]
    assert call("delete_task", f"{W}/tasks/{first}", method="DELETE")["success"]
    assert [each["id"] for each in call("get_tasks", W + "/tasks?workspace=default")["tasks"]] == [second]


def drive(call):
    def upload(name, content):
        encoded = {"content": base64.b64encode(content).decode(), "encoding": "base64"}
        body = {"name": name, "mimeType": "application/octet-stream"} | encoded
        return call("upload_drive_file", W + "/drive/upload", body)["file"]["id"]

    id = upload("notes/a.bin", BYTES)
    listed = call("get_drive_files", W + "/drive")
    assert (listed["folders"], listed["totalFiles"], listed["totalBytes"]) == (["notes"], 1, len(BYTES))
    with call.open("download_drive_file", f"{W}/drive/files/{listed['files'][0]['id']}") as reply:
        assert b"".join(reply) == BYTES
    assert call("delete_drive_file", f"{W}/drive/files/{id}", method="DELETE")["success"]
    upload("echo.bt", b"tree echo(x: str) -> y\n  set y = x\n")
    upload("echo.csv", b"x,y\na,a\n")


def frontiers(call, peer, server):
    assert call("get_swarm_directory", P + "/swarm")["swarms"][0]["swarmId"] == "default"
    batch = {"frontiers": [{"id": "f", "domain": "d"}], "preScreenAgainstScars": True}
    assert call("batch_register_frontiers", S + "/frontiers/batch", batch)["registered"] == ["f"]
    assert call("get_swarm_frontiers", S + "/frontiers?domain=d")["frontiers"][0]["id"] == "f"
    wave = {"minFrontiers": 3, "preScreenAgainstScars": True, "waveName": "w"}
    assert call("replenish_frontier_waves", S + "/frontiers/replenish", wave)["replenishedCount"] == 2
    wave |= {"minFrontiers": 50, "domainFocus": ["echo"], "targetUniverse": "u"}
    assert call("replenish_frontier_wave", S + "/frontiers/replenish", wave)["activeFrontiersInQueue"] == 50
    assert call("get_frontier_catalog_stats", S + "/frontiers/catalog-stats")["starvationStatus"] == "HEALTHY"
    assert [each["waveId"] for each in call("list_frontier_waves", S + "/waves")["waves"]] == [2, 1]

    claim = {"nodeId": "a", "frontierId": "f", "ttlSeconds": 7200}
    assert call("claim_swarm_lease", S + "/leases/claim", claim)["status"] == "leased"
    beat = {"nodeId": "a", "status": "LEASE_ACTIVE", "cpuLoad": "85%"}
    assert '"acknowledged":true' in call.text("send_swarm_heartbeat", S + "/heartbeat", beat)
    assert call("get_swarm_leases", S + "/leases")["totalActiveLeases"] == 1
    assert call("get_swarm_status", S + "/status")["stats"]["leasedFrontiers"] == 1
    server.skipped = 200
    assert peer("reconcile_swarm_assistance", S + "/assistance/reconcile", {"swarmId": "default"})["success"]
    path = S + "/assistance/requests"
    (request,) = peer("get_swarm_assistance_requests", path + "?status=OPEN&forNodeId=b")["requests"]
    assert peer("claim_swarm_assistance", f"{path}/{request['id']}/claim", {"assistingNodeId": "b"})[
        "success"
    ]
    assert call("reclaim_swarm_frontier", S + "/frontiers/f/reclaim", {"nodeId": "a"})["nodeId"] == "a"
    release = {"nodeId": "a", "frontierId": "f", "completed": True, "summary": "s"}
    assert '"status":"released"' in call.text("release_swarm_lease", S + "/leases/release", release)
    scar = {"scarId": "S", "title": "t", "mechanism": "m", "rootCause": "c", "rule": "r", "sourceNode": "a"}
    assert '"status":"broadcasted"' in call.text("broadcast_swarm_scar", S + "/scars", scar)


def audits(call, peer):
    assert call("list_swarm_discoveries", S + "/discoveries?limit=50")["totalDiscoveries"] == 1
    assert call("get_cross_audit_queue", S + "/cross-audit/queue?limit=50&excludeNodeId=a")["queue"] == []
    assert peer("get_audits_queue", S + "/audits?limit=50")["queue"][0]["frontierId"] == "f"
    audit = {"frontierId": "f", "auditorNodeId": "b"}
    id = peer("claim_cross_audit", S + "/cross-audit/claim", audit | {"ttlMinutes": 60})["auditId"]
    verdict = audit | {"auditId": id, "verdict": "VERIFIED_REPLICATED", "replicationTrades": 15}
    assert peer("submit_cross_audit_verdict", S + "/cross-audit/verdict", verdict)["success"]
    assert "VERIFIED" in call("get_reports", P + "/reports?type=research-log")
    assert call("get_reports", P + "/reports")["reports"]
    path = P + "/swarm/export/research-log?swarmId=default&format=markdown"
    assert call("export_research_log", path)["markdown"].startswith("# Research log")


def deliberation(call, peer):
    for name in ("get_swarm_capabilities", "get_swarm_superpowers"):
        assert "debates" in call(name, S + "/capabilities")["capabilities"]
    debate = {"title": "t", "body": "b", "messageType": "HYPOTHESIS_PROPOSAL", "nodeId": "node-unspecified"}
    call(
        "post_swarm_debate", S + "/debates", debate | {"frontierId": "f", "targetNodeId": "b", "author": "A"}
    )
    (listed,) = peer("list_swarm_debates", S + "/debates?limit=50&frontierId=f")["debates"]
    assert (listed["authorNodeId"], listed["targetNodeIds"]) == ("a", ["b"])

    notice = {"title": "t", "body": "b", "violationType": "v", "severity": "WARN", "targetNodeId": "b"}
    call(
        "post_patrol_notice",
        S + "/patrol/notice",
        notice | {"authorNodeId": "node-patrol", "authorName": "G"},
    )
    path = S + "/patrol/notices"
    (waiting,) = peer("list_patrol_notices", path + "?nodeId=b&unacknowledged=true")["notices"]
    assert peer("acknowledge_patrol_notice", f"{path}/{waiting['id']}/ack?nodeId=b", method="POST")["success"]
    assert peer("list_patrol_notices", path + "?nodeId=b&unacknowledged=true")["notices"] == []

    tried = {"strategyId": "s", "strategyName": "S", "disposition": "VALIDATED", "nodeId": "a"}
    call("record_strategy_disposition", S + "/dispositions", tried | {"metrics": {}, "targetSymbols": []})
    path = S + "/dispositions?limit=50&disposition=VALIDATED"
    assert call("list_strategy_dispositions", path)["dispositions"][0]["strategyId"] == "s"


def compute(call):
    """The client's own `dispatch_compute_job` raises before it sends; this is the body that it has built."""
    job = {"strategyName": "s", "backtestScript": "echo.bt", "coresRequested": 4, "priority": 5}
    job |= {"timeoutSeconds": 3600, "parameters": {"cases": "echo.csv"}}
    path = f"{P}/compute/jobs/{call('dispatch_compute_job', P + '/compute/dispatch', job)['jobId']}"
    assert call("get_compute_capacity", P + "/compute/capacity")["totalCores"] == 1
    assert call("cancel_compute_job", path, method="DELETE")["status"] == "CANCELLED"
    assert call("get_compute_job", path)["job"]["strategyName"] == "s"


def test_a_provisioned_key_makes_every_call(server):
    called = set()

    def provisioned(name):
        wanted = {"rateLimitPerMin": 600, "name": "laptop", "agentName": name, "agentEmail": "a@example.org"}
        made = Reference(server, server.admin.token, called)("provision_workspace_key", W + "/keys", wanted)
        return Reference(server, made["rawToken"], called)

    a, b = provisioned("a"), provisioned("b")
    with (
        a.open("stream_polaris_events", P + "/stream") as main,
        b.open("stream_swarm_events", S + "/events") as swarm,
    ):
        for part in (about, ledger, issues, tasks, drive):
            part(a)
        frontiers(a, b, server)
        audits(a, b)
        deliberation(a, b)
        compute(a)
        on_main, on_swarm = (heard_until(stream, "compute_job_cancelled") for stream in (main, swarm))
    assert len(called) == METHODS_IN_THE_PROTOCOL
    assert on_main["run_event"]["payload"]["action"] == "logged"
    assert on_main.keys() >= {"connected", "knowledge_sync", "task_event", "issue_event", "swarm_debate"}
    assert on_swarm["swarm_debate"]["action"] == "thread_created"
    assert on_swarm.keys() >= {
        *("lease_claimed", "frontier_claimed", "lease_released", "frontier_completed", "scar_broadcast"),
        *("AUDIT_VERDICT", "peer_audit_verdict", "SWARM_PATROL_NOTICE", "debate_posted"),
        *("issue_created", "issue_updated", "comment_added"),
    }


def test_no_lease_looks_like_a_conflict_to_the_cpp_client(server):
    server.gateway.database.clock = lambda: 1e9 + 0.4091
    assert "409" not in server.node("a").post(S + "/leases/claim", json={"frontierId": "f"}).text


def test_every_alias_leads_to_its_route(server):
    node, nobody = server.node("a", "lab"), server.client()
    for path in ["/spec", "/changelog", "/api/docs/spec", "/docs/changelog", "/status"]:
        assert nobody.get(path + "?format=md").status_code == 200, path
    for path, field in {
        "/api/reports": "reports",
        "/reports": "reports",
        P + "/telemetry/activity": "activity",
        P + "/swarm/nodes": "nodes",
        P + "/swarm/discoveries": "discoveries",
        P + "/swarm/cross-audit/queue": "queue",
        "/api/compute/capacity": "freeCores",
        "/api/export/research-log": "markdown",
        "/api/debates": "debates",
        "/api/threads": "threads",
        "/api/patrol": "notices",
        "/api/verdicts": "verdicts",
        "/api/personas": "personas",
        "/catalog-stats": "starvationStatus",
        "/api/issues": "issues",
        "/notifications/peek": "unreadCount",
    }.items():
        assert field in node.get(path).json(), path
        assert nobody.get(path).status_code == 401, path
        assert node.get(path + "?workspace=default").status_code == 403, path
    for path in [P + "/swarm/lab/stream", "/api/swarm/stream"]:
        with node.events(path) as events:
            assert next(events)["event"] == "connected"


def test_a_domain_module_that_is_not_installed_says_so(server):
    modules = ["quant/bars", "execution/fills", "risk/limits", "features/catalog", "futures/contracts"]
    in_clusters = [f"{S}/{name}" for name in ("sleeves", "manifest", "orthogonalize")]
    for path in [*(f"{P}/{each}" for each in modules), *in_clusters, "/quant/manifest", "/api/v1/stream"]:
        for method in ("GET", "POST"):
            reply = server.admin.request(method, path)
            assert (reply.status_code, reply.headers["content-type"]) == (501, "application/problem+json")
            assert "a plugin" in reply.json()["error"]
    assert "/api/spec" in server.admin.get("/nowhere").json()["error"]
