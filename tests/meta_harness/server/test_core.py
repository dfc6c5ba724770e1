import re
import socket
import sqlite3

import pytest

from bt_harness import ConfigurationError
from meta_harness.server import Gateway, bodies, events

P = "/api/polarislink"


def record(client, name, **more):
    reply = client.post(P + "/runs", json={"strategyName": name} | more)
    assert reply.status_code == 201, reply.text
    return reply.json()["run"]


def name_in(event):
    return event["data"]["payload"]["run"]["strategyName"]


def test_the_ledger_keeps_what_was_sent_and_signs_it_itself(server):
    node = server.node("a")
    run = record(
        node, "one", sharpe=None, tradesCount=0, gitCommit="", id="mine", agentName="b", metrics={"n": 2**70}
    )
    assert (run["agentName"], run["sharpe"], run["provenanceHash"]) == ("a", None, None)
    assert run["id"] != "mine"
    record(node, "two")
    assert node.get(f"{P}/runs/{run['id']}").json()["run"] == run
    assert [each["strategyName"] for each in node.get(P + "/runs").json()["runs"]] == ["two", "one"]
    assert node.get(P + "/runs?strategy=one&workspace=default&limit=50").json()["runs"] == [run]
    assert node.get(P + "/telemetry").json()["runsRecorded"] == 2
    assert {server.admin.request(m, f"{P}/runs/{run['id']}").status_code for m in ("PUT", "DELETE")} == {405}
    with pytest.raises(sqlite3.IntegrityError):
        server.gateway.database.all("DELETE FROM runs")


def test_the_activity_log_holds_every_write_under_its_real_author(server):
    node = server.node("a")
    record(node, "one")
    assert node.post(P + "/activity", json={"detail": "done", "actor": None}).status_code == 201
    assert node.post(P + "/activity", json={"detail": "done", "actor": "b"}).status_code == 403
    trail = node.get(P + "/workspaces/default/activity?actor=a").json()["activity"]
    assert [row["action"] for row in trail] == ["run_logged", "telemetry"]
    assert node.get(P + "/activity?offset=1").json()["activity"] == trail[1:]


def test_a_stream_follows_its_workspace_and_replays_after_a_restart(start_server):
    server = start_server()
    node = server.node("a")
    record(node, "before")
    with node.events(P + "/stream") as stream:
        assert [next(stream)["event"] for _ in range(2)] == ["connected", "knowledge_sync"]
        record(server.node("b", "lab"), "foreign")
        record(node, "line\nbreak")
        seen = next(stream)
    assert (seen["event"], name_in(seen)) == ("run_event", "line\nbreak")
    server.skipped = 3600
    missed = [record(node, str(number)) for number in range(120)]
    server.stop()
    node = start_server().client(node.token)
    for asked in [
        {"headers": {"Last-Event-ID": str(seen["id"])}},
        {"params": {"since": missed[0]["createdAt"]}},
    ]:
        with node.events(P + "/stream", **asked) as stream:
            next(stream), next(stream)
            assert [name_in(next(stream)) for _ in missed] == [run["strategyName"] for run in missed]


def test_a_quiet_stream_has_heartbeats(server, monkeypatch):
    monkeypatch.setattr(events, "HEARTBEAT_SECONDS", 0.01)
    with server.admin.events(P + "/swarm/default/events") as stream:
        _, beat = next(stream), next(stream)
    assert (beat["event"], beat["data"]["activeStreams"]) == ("heartbeat", 1)


def raw_request(server, head):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", server.admin.base_url.port))
    connection.sendall(f"{head}\r\nHost: here\r\nX-API-Key: {server.admin.token}\r\n\r\n".encode())
    return connection


def test_a_reader_that_stalls_holds_nobody_up(server):
    with (
        raw_request(server, f"GET {P}/stream HTTP/1.1") as stalled,
        server.admin.events(P + "/stream") as stream,
    ):
        assert b"200" in stalled.recv(12)
        next(stream), next(stream)
        for number in range(12):
            record(server.admin, str(number), metrics={"filler": "x" * 900_000})
            assert name_in(next(stream)) == str(number)


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with raw_request(server, f"POST {P}/runs HTTP/1.1\r\nContent-Length: {10**12}") as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_client_that_sends_it_anyway_reads_why(server, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_RECORD_BYTES", 100_000)
    for body in [b" " * 3_000_000, iter([b" " * 10_000] * 300)]:
        reply = server.admin.post(P + "/runs", content=body)
        assert (reply.status_code, "100,000 bytes" in reply.json()["error"]) == (413, True)
    assert server.client().post(P + "/runs", content=b" " * 3_000_000).status_code == 401


def test_bad_bodies_get_their_cause(server):
    for body, status, cause in [
        (b"{", 400, "not valid JSON"),
        (b'{"strategyName": "\\ud800"}', 400, "not valid JSON"),
        (b'{"strategyName": "s", "metrics": {"x": NaN}}', 400, "not valid JSON"),
        (b'{"strategyName": "s", "x": ' + b"[" * 150 + b"]" * 150 + b"}", 400, "nested"),
        (b'{"strategyName": "s", "x": "' + b"x" * 1_000_000 + b'"}', 413, "the run is over"),
        (b"{}", 400, "strategyName: Field required"),
        (b"[]", 400, "body"),
        (b"", 400, "body"),
    ]:
        reply = server.admin.post(P + "/runs", content=body)
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True), reply.text
    assert server.admin.post(P + "/runs", content=b'\xef\xbb\xbf{"strategyName": "s"}').status_code == 201


def test_a_folder_serves_one_server_and_one_format(server, tmp_path):
    with pytest.raises(ConfigurationError, match="another server"):
        Gateway(server.gateway.folder)
    server.gateway.database.all("PRAGMA user_version = 99")
    server.stop()
    with pytest.raises(ConfigurationError, match="version 99"):
        Gateway(server.gateway.folder)


def test_no_odd_value_makes_a_route_fail(server):
    """Each documented field and parameter in turn gets each odd value, while the others are plausible."""
    document, odd = (
        server.admin.get("/openapi.json").json(),
        ["\0", "", "é" * 300, -1, 10**30, [{}], {"a": None}],
    )
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if not path.startswith(("/api", "/v1")) or "text/event-stream" in str(operation["responses"]):
                continue
            named = re.search(r"schemas/(\w+)", str(operation.get("requestBody")))
            schema = document["components"]["schemas"][named[1]] if named else {}
            usual, url = (
                dict.fromkeys(schema.get("required", ()), "x"),
                path.replace("{workspace}", "default"),
            )
            tries = [
                {"json": usual | {name: value}} for name in schema.get("properties", ()) for value in odd
            ]
            names = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
            tries += [
                {"params": {name: value}} for name in names if name != "workspace" for value in odd[:5:2]
            ]
            for options in [{}, *tries]:
                reply = server.admin.request(method, re.sub(r"\{.*?\}", "%00", url), **options)
                assert reply.status_code < 500, (method, path, options)
