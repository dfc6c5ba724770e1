import json
import socket

import pytest
from jsonschema import validate
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from meta_harness.loading import load_library

H = "/v1/harnesses/triage"


@pytest.fixture
def leaves(server):
    """The module that the server loaded its library from."""
    leaf = load_library(server.gateway.setup.library).leaves["linger"]
    return leaf.function.__globals__


def frames(client, query=""):
    url = f"{client.base_url.copy_with(scheme='ws')}{H}/frames{query}"
    return connect(url, additional_headers={"X-API-Key": client.token}, proxy=None)


def call(id, ticket):
    return json.dumps({"type": "TOOL_CALL", "id": id, "content": {"ticket": ticket}})


def test_a_call_gives_its_result_as_openapi_describes_it(server):
    result = server.admin.post(H + "/call", json={"ticket": "a refund"}).json()
    assert (result["status"], result["content"]) == ("success", {"label": "billing"})
    operation = server.admin.get("/openapi.json").json()["paths"][H + "/call"]["post"]
    validate(result, operation["responses"]["200"]["content"]["application/json"]["schema"])
    assert operation["requestBody"]["content"]["application/json"]["schema"]["required"] == ["ticket"]
    assert server.admin.get(H).json() in server.admin.get("/v1/harnesses").json()["harnesses"]


def test_a_leafs_error_is_a_result_and_a_bad_call_is_refused(server):
    result = server.admin.post(H + "/call", json={"ticket": "explode"}).json()
    assert (result["status"], "boom" in result["error"]["message"]) == ("error", True)
    for route in ("/call", "/stream"):
        for body, cause in [
            ({"tiket": "x"}, "ticket"),
            ({"ticket": 1}, "str"),
            ([], "object"),
            ({}, "ticket"),
        ]:
            reply = server.admin.post(H + route, json=body)
            assert (reply.status_code, cause in reply.json()["error"]) == (422, True), reply.text
    assert "triage" in server.admin.post("/v1/harnesses/triag/call").json()["error"]


def test_a_stream_shows_each_node_and_ends_with_the_result(server):
    with server.admin.events(H + "/stream", "POST", json={"ticket": "a refund"}) as events:
        *nodes, last = events
    assert (last["event"], last["data"]["content"]) == ("result", {"label": "billing"})
    assert [e["data"]["status"] for e in nodes if e["data"]["name"] == "mentions"] == ["running", "success"]


@pytest.mark.parametrize(("route", "padding"), [("call", 0), ("stream", 0), ("call", 100_000)])
def test_a_run_is_halted_when_its_client_leaves(server, leaves, route, padding):
    body = '{"ticket": "linger"}' + " " * padding
    head = f"Host: here\r\nX-API-Key: {server.admin.token}\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", server.admin.base_url.port)) as connection:
        connection.sendall(f"POST {H}/{route} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        assert leaves["began"].acquire(timeout=60)
    assert leaves["halted"].acquire(timeout=60)


def test_frames_travel_over_a_websocket(server, leaves):
    with frames(server.admin) as tool:
        tool.send(call(1, "linger"))
        assert leaves["began"].acquire(timeout=60)
        tool.send("not a frame")
        assert json.loads(tool.recv())["error"]["code"] == "malformed_frame"
        tool.send(call(2, "refund").encode())
        assert json.loads(tool.recv())["id"] == 2
        tool.send('{"type": "ABORT"}')
        assert json.loads(tool.recv())["status"] == "cancelled"
        with pytest.raises(ConnectionClosed):
            tool.recv()
    assert leaves["halted"].acquire(timeout=60)


def test_closing_a_websocket_halts_its_calls_and_each_counts_against_the_rate(server, leaves):
    server.gateway.database.clock = lambda: 1e9
    with frames(server.node("a", rate=2)) as tool:
        tool.send(call(1, "linger"))
        assert leaves["began"].acquire(timeout=60)
        tool.send(call(2, "refund"))
        refused = json.loads(tool.recv())
    assert (refused["id"], refused["error"]["code"], refused["error"]["retryable"]) == (
        2,
        "rate_limited",
        True,
    )
    assert leaves["halted"].acquire(timeout=60)


def test_a_session_waits_for_a_person_across_a_restart(start_server):
    server, path = start_server(), "/v1/sessions/t"
    client = server.admin
    assert client.get("/v1/sessions/agent-types").json() == {"agentTypes": ["refunds", "triage"]}
    created = [client.post("/v1/sessions", json={"id": "t", "agent": "refunds"}) for _ in range(2)]
    assert [reply.status_code for reply in created] == [201, 409]
    assert "amount" in client.post(path + "/turns", json={"amount": 20}).json()["error"]
    with client.events(path + "/turns/stream", "POST", json={"inputs": {"amount": 20}}) as events:
        assert list(events)[-1]["data"]["outputs"] == {"total": 20}
    assert client.post(path + "/checkpoints", json={"name": "small"}).status_code == 201
    (question,) = client.post(path + "/turns", json={"inputs": {"amount": 300}}).json()["questions"]
    assert client.post(path + "/turns", json={"inputs": {"amount": 1}}).status_code == 409
    with client.events(path + "/turns/stream", "POST", json={"inputs": {"amount": 1}}) as events:
        assert [(event["event"], event["data"]["code"]) for event in events] == [("error", "waiting")]
    server.stop()

    client = start_server().admin
    assert client.get("/v1/sessions/stored").json()["sessions"] == ["t"]
    assert client.post(path + "/resume", json={"answers": {question["id"]: True}}).json()["outputs"] == {
        "total": 320
    }
    assert client.get(path + "/turns/2").json() == client.get(path + "/turns").json()["turns"][1]
    assert client.post(path + "/rollback", json={"to": "small"}).json()["turn"] == 1
    assert client.post(path + "/save").json()["symbols"] == {"total": 20}
    assert "small" in [each["name"] for each in client.get(path + "/checkpoints").json()["checkpoints"]]
    assert client.get(path + "/uptime").json()["uptimeSeconds"] > 0
    assert [client.delete(path).status_code for _ in range(2)] == [200, 404]


def test_a_large_call_gives_the_same_on_every_route(server):
    inputs = {"ticket": "word " * 100_000 + "refund"}
    assert server.admin.post(H + "/call", json=inputs).json()["content"] == {"label": "billing"}
    with server.admin.events(H + "/stream", "POST", json=inputs) as events:
        assert list(events)[-1]["data"]["content"] == {"label": "billing"}
    with frames(server.admin) as tool:
        tool.send(call(1, inputs["ticket"]))
        assert json.loads(tool.recv())["content"] == {"label": "billing"}
    server.admin.post("/v1/sessions", json={"id": "s", "agent": "triage"})
    assert (
        server.admin.post("/v1/sessions/s/turns", json={"inputs": inputs}).json()["outputs"]["label"]
        == "billing"
    )
