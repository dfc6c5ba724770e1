import pytest

P = "/api/polarislink"
KEYS = P + "/workspaces/default/keys"
PLATFORM = ["ops:workspace-keys:provision", "runs:read", "ops:agent:telemetry"]


def made_by(server, maker, **body):
    reply = maker.post(KEYS, json=body)
    assert reply.status_code == 201, reply.text
    client = server.client(reply.json()["rawToken"])
    client.id = reply.json()["key"]["id"]
    return client


def test_a_key_is_shown_once_and_stored_hashed(start_server):
    server = start_server()
    agent = made_by(server, server.admin, name=None, agentName="Ada's agent", agentEmail="a@example.org")
    assert agent.get(P + "/telemetry").json()["agentContext"]["nodeId"] == "Ada's agent"
    assert agent.token not in server.admin.get(KEYS).text
    server.stop()
    for file in server.gateway.folder.iterdir():
        assert agent.token.encode() not in file.read_bytes()
    again = start_server()
    assert again.client().get(P + "/runs", headers={"X-API-Key": agent.token}).status_code == 200
    assert again.client(server.admin.token).get(P + "/runs").status_code == 401  # The start replaced it.


def test_delegation_goes_one_level_and_never_upward(server):
    platform = made_by(server, server.admin, name="platform", scopes=PLATFORM)
    agent = made_by(server, platform, nodeId="a")
    assert agent.get(P + "/telemetry").json()["agentContext"]["scopes"] == sorted(PLATFORM[1:])
    assert agent.post(KEYS, json={}).status_code == 403
    for more in [
        {"scopes": PLATFORM},
        {"scopes": ["runs:write"]},
        {"scopes": ["admin:*"]},
        {"rateLimitPerMin": 601},
    ]:
        assert platform.post(KEYS, json=more).status_code == 403
    assert server.admin.post(KEYS, json={"scopes": ["admin:*"]}).status_code == 403
    assert platform.delete(f"{KEYS}/{made_by(server, server.admin).id}").status_code == 403


def test_a_platform_key_is_asked_for_by_name(server):
    platform = made_by(server, server.admin, platform=True)
    assert made_by(server, platform).post(P + "/issues", json={"title": "t"}).status_code == 201
    assert platform.post(KEYS, json={"platform": True}).status_code == 403


def test_revoking_a_key_ends_its_children_and_their_streams_and_logins(server):
    platform = made_by(server, server.admin, scopes=PLATFORM)
    agent, browser = made_by(server, platform), server.client()
    browser.post("/login", headers={"X-API-Key": agent.token})
    with agent.events(P + "/stream") as events:
        assert next(events)["event"] == "connected"
        assert set(server.admin.delete(f"{KEYS}/{platform.id}").json()["revoked"]) == {platform.id, agent.id}
        with pytest.raises(Exception, match="incomplete"):
            list(events)
    assert [client.get(P + "/runs").status_code for client in (platform, agent, browser)] == [401] * 3


def test_a_key_is_held_to_its_rate(server):
    server.gateway.database.clock = lambda: 1e9 + server.skipped
    slow, other = server.node("slow", rate=3), server.node("other", rate=3)
    replies = [slow.get(P + "/runs") for _ in range(4)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429]
    assert other.get(P + "/runs").status_code == 200
    server.skipped = int(replies[-1].headers["retry-after"])
    assert [slow.get(P + "/runs").status_code for _ in range(2)] == [200, 429]


def test_a_workspace_hides_what_it_holds(server):
    assert server.admin.post(P + "/workspaces", json={"id": "lab"}).status_code == 201
    assert server.admin.post(P + "/workspaces", json={"id": "lab"}).status_code == 409
    assert server.admin.post(P + "/workspaces", json={"id": "../x"}).status_code == 400
    assert "lab" in server.admin.get(P + "/runs?workspace=lbb").json()["error"]
    ours, theirs = server.node("a"), server.node("b", "lab")
    run = ours.post(P + "/runs", json={"strategyName": "s"}).json()["run"]["id"]
    session = ours.post("/v1/sessions", json={"agent": "refunds"}).json()["id"]
    assert (
        theirs.get(f"{P}/runs/{run}").status_code == theirs.get(f"/v1/sessions/{session}").status_code == 404
    )
    assert theirs.get(P + "/runs").json()["runs"] == []
    assert {row["workspaceId"] for row in theirs.get(P + "/activity").json()["activity"]} == {"lab"}
    assert [each["id"] for each in theirs.get(P + "/workspaces").json()["workspaces"]] == ["lab"]
    assert [each["swarmId"] for each in theirs.get(P + "/swarm").json()["swarms"]] == ["lab"]
    for refused in [
        theirs.post(P + "/runs", json={"strategyName": "s", "workspaceId": "default"}),
        theirs.post(P + "/activity", json={"detail": "d", "workspaceId": "default"}),
        theirs.post(P + "/compute/dispatch", json={"workspaceId": "default"}),
        theirs.get(P + "/swarm/export/research-log?swarmId=default"),
        theirs.get(P + "/swarm/default/leases?workspace=lab"),
    ]:
        assert (refused.status_code, refused.json()["error"]) == (403, "Workspace boundary violation")
