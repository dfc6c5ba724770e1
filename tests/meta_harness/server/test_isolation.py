"""One workspace holds something of every kind. A key of another tries every route, with every id."""

import itertools
import re

from fastapi.routing import iter_route_contexts

from meta_harness.server.keys import Scope
from tests.polaris_cast import Cast

P = "/api/polarislink"
S = P + "/swarm/default"
SECRET = "xyzzy"
# A body that most routes accept, so that a request is not turned away before it looks for its record.
BODY = {
    **dict.fromkeys(["title", "body", "comment", "name", "content"], "AAAA"),
    "visibility": "project",
    "to": 0,
    "scarId": "s",
    "auditId": "x",
}
VERDICTS = {"resolve": "CONSENSUS_REVISE", "audit": "CHALLENGED", "verdict": "VERIFIED_REPLICATED"}


def fill(server):
    """The ids of what it has made."""
    owner, peer = server.node(SECRET), server.node("peer")

    def made(path, name, body):
        reply = owner.post(path, json=body)
        assert reply.is_success, reply.text
        return reply.json()[name]["id"] if name else None

    titled = {"title": SECRET, "body": SECRET}
    issue = made(P + "/issues", "issue", titled)
    made(f"{P}/issues/{issue}/comments", None, {"comment": SECRET})
    attachment = made(
        f"{P}/issues/{issue}/attachments", "attachment", {"name": SECRET, "content": "eHl6enk="}
    )
    made(S + "/leases/claim", None, {"frontierId": SECRET})
    made(S + "/leases/release", None, {"frontierId": SECRET, "completed": True})
    peer.post(S + "/leases/claim", json={"frontierId": "held"})
    made(S + "/scars", None, titled | {"scarId": SECRET})
    made(S + "/frontiers/replenish", None, {"waveName": SECRET})
    made("/v1/sessions", None, {"id": "session", "agent": "triage", "inputs": {"ticket": SECRET}})
    owner.put(P + "/notifications", json={SECRET: True})
    parameters = {"spec": f'tree t(x: str) -> y\n  set y = "{SECRET}"', "cases": [{"x": "a", "y": "b"}]}
    job = made(P + "/compute/dispatch", "job", {"strategyName": SECRET, "parameters": parameters})
    owner.delete(f"{P}/compute/jobs/{job}")
    owner.until_ended(job)
    council = made("/v1/councils", "council", {"question": SECRET})
    owner.delete(f"/v1/councils/{council}")
    server.skipped = 200
    tried = {"strategyId": SECRET, "strategyName": SECRET, "disposition": "VALIDATED"}
    ids = [
        *(issue, job, council, "session", SECRET, "held"),
        owner.get(S + "/assistance/requests").json()["requests"][0]["id"],
        owner.upload(f"{SECRET}.csv", SECRET.encode())["id"],
        server.admin.get(P + "/workspaces/default/keys").json()["keys"][0]["id"],
        made(P + "/runs", "run", {"strategyName": SECRET}),
        made(P + "/tasks", "task", titled),
        made(S + "/debates", "debate", titled),
        made(S + "/patrol/notice", "notice", titled | {"violationType": SECRET}),
        made(S + "/dispositions", "disposition", tried),
    ]
    return [str(id) for id in ids], attachment


def requests(server, ids, attachment):
    fixed = {"workspace": "lab", "attachment": attachment, "name": "best", "number": "1"}
    for route in iter_route_contexts(server.app.routes):
        for method in route.methods or ():
            for id in ids if re.search(r"\{(id|node)\}", route.path) else [None]:
                yield method, route.path.format(**fixed, id=id, node=id), id


def test_no_route_shows_or_changes_another_workspace(start_server):
    with Cast() as cast:
        server = start_server(model="scripted", base_url=cast.url)
        ids, attachment = fill(server)
    before = server.admin.get(P + "/activity?workspace=default").json()
    # It has the same name as a node there, and every scope.
    outsider = server.node("peer", "lab", set(Scope) - {Scope.ADMIN})
    walked = list(requests(server, ids, attachment))
    assert len(walked) > 500
    # Those with an id come first, while the outsider's workspace is empty and every id must be unknown.
    for method, path, id in sorted(walked, key=lambda request: request[2] is None):
        body = BODY | {"verdict": VERDICTS.get(path.rpartition("/")[2])}
        with outsider.stream(method, path, json=None if method == "GET" else body) as reply:
            if "event-stream" in reply.headers["content-type"]:
                continue
            text = reply.read().decode()
        if id is None:
            assert SECRET not in text, (method, path)
        else:
            assert reply.status_code in (404, 422), (method, path, text)
            assert SECRET not in text or id == SECRET, (method, path)

    job, file = ids[1], ids[7]
    for reply in [
        outsider.get(f"/playground?job={job}"),
        outsider.post(P + "/swarm/lab/debates", json=BODY | {"jobId": job}),
        outsider.post(P + "/swarm/lab/debates", json=BODY | {"runId": ids[9]}),
        outsider.post(P + "/compute/dispatch", json={"parameters": {"cases": file}}),
        outsider.post(P + "/compute/dispatch", json={"parameters": {"specFile": file}}),
        outsider.post(P + "/tasks", json=BODY | {"workspaceId": "default"}),
        outsider.post(P + "/issues", json=BODY | {"workspace": "default"}),
        outsider.post(P + "/drive/upload", json=BODY | {"workspace": "default"}),
        outsider.get("/api/debates?swarmId=default"),
    ]:
        assert (reply.is_client_error, SECRET in reply.text) == (True, False), reply.url
    assert SECRET not in outsider.get(P + "/issues?workspace=all").text

    outsider.post(P + "/issues", json={"title": "the end"})
    for path in [P + "/stream", P + "/swarm/stream", P + "/swarm/lab/events"]:
        with outsider.events(path, headers={"Last-Event-ID": "0"}) as events:
            heard = list(itertools.takewhile(lambda event: "the end" not in str(event), events))
        assert SECRET not in str(heard)
    assert server.admin.get(P + "/activity?workspace=default").json() == before
