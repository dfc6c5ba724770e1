import os

import pytest

from meta_harness import demo

P = "/api/polarislink"
C = P + "/compute"
SPEC = demo.SPEC.replace(", amount: int", "")
CASES = [{"ticket": case["ticket"], "team": case["team"]} for case in demo.make_cases(30, 0)]
# It tells the test when the search is under way, by a pipe that the test reads.
SIGNALLING = """
import itertools
from meta_harness.datasets.cases import answered_right
count = itertools.count()
def evaluate(harness, case):
    if next(count) == 60:
        open({pipe!r}, "w").close()
    return answered_right(harness, case)
"""


@pytest.fixture
def server(start_server):
    """Without the usual library, whose leaves a search would try, and wait for."""
    return start_server(specs=[], library=None)


def dispatch(client, parameters=(), **more):
    return client.post(
        C + "/dispatch", json={"parameters": {"spec": SPEC, "cases": CASES, **dict(parameters)}} | more
    )


def until_ended(client, id):
    with client.events(P + "/stream", headers={"Last-Event-ID": "0"}) as events:
        next(e for e in events if e["data"].get("jobId") == id and "durationSeconds" in e["data"])
    return client.get(f"{C}/jobs/{id}").json()["job"]


def test_jobs_run_by_priority_and_land_in_the_ledger(server):
    node = server.node("a")
    endless = dispatch(node, {"seconds": 600}).json()["jobId"]
    search = dispatch(node, {"target": 0.5, "task": "--help"}, priority=1, coresRequested=4).json()["jobId"]
    scoring = dispatch(node, {"kind": "score"}, priority=9, strategyName="as it is").json()["jobId"]
    dropped = dispatch(node, priority=10).json()["jobId"]
    assert node.get(C + "/capacity").json() == {
        "totalCores": 1,
        "freeCores": 0,
        "runningJobs": 1,
        "queueDepth": 3,
    }
    assert server.node("b").delete(f"{C}/jobs/{endless}").status_code == 403
    assert server.node("c", "lab").get(f"{C}/jobs/{endless}").status_code == 404
    assert [node.delete(f"{C}/jobs/{id}").json()["status"] for id in (dropped, endless)] == ["CANCELLED"] * 2
    searched, scored = until_ended(node, search), until_ended(node, scoring)
    assert (searched["status"], searched["error"]) == ("COMPLETED", None), searched["logs"]
    assert scored["endedAt"] <= searched["startedAt"]
    assert searched["metrics"]["bestScore"] > searched["metrics"]["baseScore"] == scored["metrics"]["score"]
    assert [run["id"] for run in node.get(P + "/runs").json()["runs"]] == [searched["runId"], scored["runId"]]
    assert node.get(f"{C}/jobs/{dropped}").json()["job"]["startedAt"] is None
    assert node.delete(f"{C}/jobs/{search}").status_code == 409


def test_a_search_resumes_after_a_restart_and_a_cancel_keeps_its_best(start_server, tmp_path):
    os.mkfifo(pipe := tmp_path / "under_way")
    (scorer := tmp_path / "signalling.py").write_text(SIGNALLING.format(pipe=str(pipe)))
    server = start_server(specs=[], library=None, evaluate=str(scorer))
    id = dispatch(server.admin, {"seconds": 600}).json()["jobId"]
    pipe.read_text()
    server.stop()
    client = start_server(specs=[], library=None, evaluate=str(scorer)).admin
    pipe.read_text()
    client.delete(f"{C}/jobs/{id}")
    job = until_ended(client, id)
    assert (job["status"], job["metrics"]["evaluations"] > 100) == ("CANCELLED", True), job["logs"]


def test_a_job_that_runs_out_of_time_fails(server):
    job = until_ended(
        server.admin, dispatch(server.admin, {"seconds": 600}, timeoutSeconds=0.01).json()["jobId"]
    )
    assert (job["status"], job["error"]) == ("FAILED", "it ran out of its 0.01 seconds")


def test_a_bad_job_is_refused_at_the_door(server):
    for cause, parameters, more in [
        ("never code", {}, {"backtestScript": "import os"}),
        ("never code", {"spec": None}, {}),
        ("parameters.library", {"library": "os"}, {}),
        ("parameters.evaluate", {"evaluate": "os:system"}, {}),
        ("<spec>:2:", {"spec": "tree t\n  action shell"}, {}),
        ("<spec>:1:", {"spec": __file__}, {}),
        ("team", {"cases": [{"ticket": "x"}]}, {}),
        ("only a spec and cases", {"kind": "score", "seconds": 1}, {}),
        ("priority", {}, {"priority": 11}),
    ]:
        reply = dispatch(server.admin, parameters, **more)
        assert (reply.status_code, cause in reply.json()["error"]) == (422, True), reply.text
        assert str(server.gateway.folder) not in reply.text
    assert list(server.gateway.folder.glob("jobs/*")) == server.admin.get(C + "/jobs").json()["jobs"] == []
