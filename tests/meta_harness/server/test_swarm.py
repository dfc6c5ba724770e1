import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

P = "/api/polarislink"
S = P + "/swarm/default"


def claim(node, id="f", **more):
    return node.post(S + "/leases/claim", json={"frontierId": id} | more)


def complete(node, id="f", **more):
    return node.post(S + "/leases/release", json={"frontierId": id, "completed": True} | more)


def state(node):
    (frontier,) = node.get(S + "/frontiers").json()["frontiers"]
    return frontier["status"], frontier["lease"] and frontier["lease"]["nodeId"]


def test_of_a_hundred_simultaneous_claims_one_wins(server):
    ready = threading.Barrier(100)

    def contend(number):
        ready.wait()
        return claim(server.admin, nodeId=f"node-{number}")

    with ThreadPoolExecutor(100) as pool:
        replies = list(pool.map(contend, range(100)))
    assert Counter(reply.status_code for reply in replies) == {200: 1, 409: 99}
    assert len({reply.json().get("heldBy") or reply.json()["nodeId"] for reply in replies}) == 1


def test_a_lease_is_extended_by_heartbeats_and_ends_without_them(server, a, b):
    assert claim(a, nodeId="a", ttlSeconds=100).json()["status"] == "leased"
    server.skipped = 90
    assert not b.post(S + "/heartbeat", json={"activeFrontier": "f"}).json()["leaseExtended"]
    assert a.post(S + "/heartbeat", json={"activeFrontier": "f", "cpuLoad": "12%"}).json()["leaseExtended"]
    server.skipped = 110
    lost = claim(b).json()
    assert (lost["error"], 0 < lost["remainingSeconds"] <= 80) == ("Frontier is currently leased by a", True)
    assert complete(b).status_code == 409
    (lease,) = b.get(S + "/leases").json()["leases"]
    assert (lease["nodeId"], lease["nodeStatus"], type(lease["expiresAt"])) == ("a", "ACTIVE", int)
    server.skipped = 1000
    assert state(b) == ("AVAILABLE", None)
    assert claim(b).status_code == 200


def test_a_heartbeat_that_names_no_frontier_extends_all_its_nodes_leases(server, a, b):
    operator = server.node("operator", scopes=["ops:swarm:manage"])
    for node, id in [(operator, "f"), (operator, "g"), (b, "h")]:
        claim(node, id, ttlSeconds=100)
    server.skipped = 90
    operator.post(S + "/heartbeat", json={})
    server.skipped = 110
    assert [lease["frontierId"] for lease in a.get(S + "/leases").json()["leases"]] == ["f", "g"]


def test_the_total_of_discoveries_is_not_that_of_the_page(a):
    for id in "fg":
        claim(a, id)
        complete(a, id)
    assert a.get(S + "/discoveries?limit=1").json()["totalDiscoveries"] == 2


def test_no_node_can_speak_for_another(a):
    for path, body in {
        "leases/claim": {"nodeId": "b", "frontierId": "f"},
        "leases/release": {"nodeId": "b", "frontierId": "f"},
        "heartbeat": {"nodeId": "b"},
        "scars": {"sourceNode": "b", "scarId": "s", "title": "t"},
        "debates": {"nodeId": "b", "title": "t", "body": "b"},
        "patrol/notice": {"authorNodeId": "b", "details": "d", "violationType": "v"},
        "dispositions": {"nodeId": "b", "strategyId": "s", "strategyName": "s", "disposition": "CANDIDATE"},
        "frontiers/f/reclaim": {"nodeId": "b"},
        "assistance/requests/1/claim": {"assistingNodeId": "b"},
        "cross-audit/claim": {"auditorNodeId": "b", "frontierId": "f"},
        "cross-audit/verdict": {
            "auditorNodeId": "b",
            "frontierId": "f",
            "auditId": "1",
            "verdict": "VERIFIED_REPLICATED",
        },
    }.items():
        assert a.post(f"{S}/{path}", json=body).status_code == 403, path


def test_a_paused_node_finishes_its_work_and_takes_no_more(server, a):
    claim(a)
    assert (
        server.admin.post(S + "/nodes/a/pause", json={"reason": "upgrade"}).json()["node"]["status"]
        == "PAUSED"
    )
    assert a.post(S + "/heartbeat", json={}).json()["operatorHold"] is True
    assert "upgrade" in claim(a, "g").json()["error"]
    assert complete(a).status_code == 200
    assert a.get(S + "/nodes").json()["activeNodes"] == 0
    server.admin.post(S + "/nodes/a/resume")
    assert claim(a, "g").status_code == 200
    assert claim(a, "f").status_code == 409
    assert server.admin.post(S + "/nodes/nobody/pause").status_code == 404
    assert a.get(S + "/status").json()["stats"]["leasedFrontiers"] == 1


def test_a_silent_nodes_work_is_adopted_and_reclaimed(server, a, b):
    a.post(S + "/frontiers/batch", json={"frontiers": [{"id": "f", "domain": "triage"}]})
    claim(a)
    a.post(S + "/heartbeat", json={"workloadSummary": "half done"})
    with b.events(S + "/events") as events:
        server.skipped = 181
        (request,) = b.get(S + "/assistance/requests?status=OPEN&forNodeId=b").json()["requests"]
        assert (request["workloadSummary"], request["myRelevance"]["score"]) == ("half done", None)
        assert b.get(S + "/nodes").json()["nodes"][0]["status"] == "OFFLINE"
        assert claim(b).status_code == 409
        adoption = f"{S}/assistance/requests/{request['id']}/claim"
        assert [b.post(adoption, json={}).status_code for _ in range(2)] == [200, 409]
        assert state(b) == ("ASSISTED_EXECUTION", "b")
        b.post(S + "/heartbeat", json={"currentProgress": "nearly there"})
        assert b.post(S + "/frontiers/f/reclaim", json={}).status_code == 403
        assert (
            a.post(S + "/frontiers/f/reclaim", json={}).json()["workload"]["currentProgress"]
            == "nearly there"
        )
        assert state(b) == ("LEASED", "a")
        heard = [next(events)["event"] for _ in range(4)]
    assert heard == ["connected", "assistance_requested", "assistance_claimed", "frontier_reclaimed"]
    assert b.get(S + "/assistance/requests").json()["requests"][0]["status"] == "RESOLVED"


def test_the_time_that_the_server_was_down_is_nobodys_silence(start_server):
    server = start_server()
    server.skipped = -1000
    claim(server.node("a"))
    server.stop()
    assert state(start_server().admin) == ("LEASED", "a")


def test_a_result_is_audited_by_another_node(server, a, b):
    def audit(node, **more):
        return node.post(S + "/cross-audit/claim", json={"frontierId": "f"} | more)

    def verdict(node, id):
        body = {"frontierId": "f", "auditId": id, "verdict": "CHALLENGED_FALSIFIED", "replicationTrades": 3}
        return node.post(S + "/cross-audit/verdict", json=body)

    c = server.node("c")
    claim(a)
    assert audit(b).status_code == 409
    complete(a, summary="it works")
    assert a.get(S + "/cross-audit/queue?excludeNodeId=a").json()["queue"] == []
    assert audit(a).status_code == 400
    lapsed = audit(b, ttlMinutes=1).json()["auditId"]
    assert (audit(c).json()["heldBy"], c.get(S + "/cross-audit/queue").json()["count"]) == ("b", 0)
    server.skipped = 61
    assert c.get(S + "/cross-audit/queue").json()["count"] == 1
    held = audit(c).json()["auditId"]
    assert [verdict(*by).status_code for by in [(b, lapsed), (b, held), (c, held), (c, held)]] == [
        409,
        409,
        200,
        409,
    ]
    (found,) = a.get(S + "/discoveries?status=CHALLENGED_FALSIFIED").json()["discoveries"]
    assert (found["resultsSummary"], found["replication"]) == ("it works", {"replicationTrades": 3})
    assert audit(b).status_code == 409
    (issue,) = a.get(P + "/issues?category=Audit").json()["issues"]
    assert (issue["title"], issue["frontierId"]) == ("An audit falsified f", "f")


def test_scars_are_broadcast_and_screen_new_frontiers(a, b):
    scar = {
        "scarId": "S1",
        "title": "t",
        "mechanism": "m",
        "rule": "r",
        "forbiddenKeywords": ["sparse input"],
    }
    with b.events(P + "/swarm/stream") as events:
        assert [a.post(S + "/scars", json=scar).status_code for _ in range(2)] == [201, 409]
        assert [next(events), next(events)][1]["data"]["scar"]["vetoRule"] == "r"
    assert b.get(S + "/scars").json()["scars"][0]["nodeId"] == "a"
    items = [{"id": "1", "title": "Fit Sparse  input"}, {"id": "2", "title": "sparse inputs"}]
    screened = b.post(S + "/frontiers/batch", json={"frontiers": items}).json()
    assert (screened["vetoed"], screened["registered"]) == ([{"id": "1", "scarCode": "S1"}], ["2"])
    forced = b.post(S + "/frontiers/batch", json={"frontiers": items, "preScreenAgainstScars": False}).json()
    assert (forced["registered"], forced["existing"]) == (["1"], ["2"])


def test_the_research_log_keeps_a_nodes_words_as_text(a):
    claim(a)
    complete(a, summary="good | bad\n# Heading <script> [link](x)")
    log = a.get(P + "/swarm/export/research-log?swarmId=default&format=markdown").json()["markdown"]
    assert r"| good \| bad # Heading \<script\> \[link\](x) | UNAUDITED |" in log
    assert a.get(P + "/reports?type=research-log").text == log
