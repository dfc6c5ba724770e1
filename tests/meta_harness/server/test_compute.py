import os
import re
from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import pytest

from bt_harness import ConfigurationError, Harness
from bt_harness.fitted import files_of
from bt_harness.fitted.examples import store_examples
from meta_harness import demo
from meta_harness.cli.model_options import ModelOptions
from tests.model_server import ModelServer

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
    searched, scored = node.until_ended(search), node.until_ended(scoring)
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
    job = client.until_ended(id)
    assert (job["status"], job["metrics"]["evaluations"] > 100) == ("CANCELLED", True), job["logs"]


def test_a_job_that_runs_out_of_time_fails(server):
    job = server.admin.until_ended(
        dispatch(server.admin, {"seconds": 600}, timeoutSeconds=0.01).json()["jobId"]
    )
    assert (job["status"], job["error"]) == ("FAILED", "it ran out of its 0.01 seconds")
    (issue,) = server.admin.get(P + "/issues").json()["issues"]
    assert (issue["jobId"], issue["author"], job["error"] in issue["description"]) == (
        job["id"],
        "bth serve",
        True,
    )
    for page in ("/", f"/runs/{job['id']}"):
        assert states_on(server.admin.get(page)) == ["timed out"]


def states_on(page):
    return re.findall(r'class="pill state \w+">([^<]+)<', page.text)


def test_a_job_that_is_cancelled_at_once_or_as_the_server_stops_has_a_result(start_server):
    server = start_server(specs=[], library=None)
    running, waiting = (dispatch(server.admin, {"seconds": 600}).json()["jobId"] for _ in range(2))
    server.gateway.database.all(  # As if the server were killed before the job's process had gone.
        "CREATE TEMP TRIGGER killed BEFORE UPDATE OF durationSeconds ON jobs BEGIN SELECT RAISE(IGNORE); END"
    )
    for id in (waiting, running):
        assert server.admin.delete(f"{C}/jobs/{id}").json()["job"]["metrics"]["bestSpec"] == SPEC
    server.stop()
    admin = start_server(specs=[], library=None).admin
    assert admin.until_ended(running)["durationSeconds"] is not None
    for id in (waiting, running):
        page = admin.get(f"/runs/{id}")
        assert (states_on(page), "<div data-live" in page.text) == (["cancelled"], False)


def test_revoking_a_key_ends_its_jobs(server):
    made = server.admin.post(P + "/workspaces/default/keys", json={}).json()
    ids = [dispatch(server.client(made["rawToken"]), {"seconds": 600}).json()["jobId"] for _ in range(2)]
    others = dispatch(server.node("b"), {"kind": "score"}).json()["jobId"]
    server.admin.delete(f"{P}/workspaces/default/keys/{made['key']['id']}")
    assert server.admin.until_ended(others)["status"] == "COMPLETED"
    running, waiting = (server.admin.get(f"{C}/jobs/{id}").json()["job"] for id in ids)
    assert {(job["status"], job["error"]) for job in (running, waiting)} == {
        ("CANCELLED", "its key was revoked")
    }
    assert waiting["startedAt"] is None


def test_a_job_names_files_in_the_drive_and_keeps_its_own_copies(server):
    node = server.node("a")
    rows = "".join(f"{case['ticket']};{case['team'].upper()}\r\n" for case in CASES)
    node.upload("cases/Tickets.CSV", b"ticket;team\nstale;")
    table = node.upload("cases/Tickets.CSV", f"Ticket;Team\r\n{rows}".encode("utf-8-sig"))
    node.upload("triage.bt", SPEC.encode("utf-8-sig"))
    named = {"kind": "score", "spec": None, "specFile": "triage.bt", "cases": "cases/Tickets.CSV"}
    id = dispatch(node, named).json()["jobId"]
    node.delete(f"{P}/drive/files/{table['id']}")
    with Harness(SPEC) as harness:
        right = [harness.run({"ticket": case["ticket"]}).outputs["team"] == case["team"] for case in CASES]
    assert node.until_ended(id)["metrics"]["score"] == pytest.approx(sum(right) / len(CASES))
    node.upload("bad.csv", b"subject,team\nx,billing")
    assert dispatch(node, {"cases": "bad.csv"}).json()["error"].startswith("bad.csv")
    assert "no file" in dispatch(server.node("b", "lab"), named).json()["error"]
    assert dispatch(server.node("c", scopes=["compute:dispatch"]), named).status_code == 403


def test_a_ceiling_in_dollars_needs_prices_and_binds_clients(start_server):
    for named in [{"model": "unpriced"}, {"proposer_model": "unpriced"}]:
        with ModelServer("hi") as models, pytest.raises(ConfigurationError, match="--price unpriced=IN,OUT"):
            start_server(usd=1, base_url=models.url, **named)
    assert "at most $1" in dispatch(start_server(usd=1).admin, {"usd": 2}).json()["error"]


def test_a_bad_job_is_refused_at_the_door(server):
    for cause, parameters, more in [
        ("never code", {}, {"backtestScript": "import os"}),
        ("never code", {"spec": None, "cases": None}, {}),
        ("never code", {"harness": "triage"}, {}),
        ("no file 'a.csv'", {"cases": "a.csv"}, {}),
        ("cases:1", {"cases": [1]}, {}),
        ("parameters.library", {"library": "os"}, {}),
        ("parameters.evaluate", {"evaluate": "os:system"}, {}),
        ("<spec>:2:", {"spec": "tree t\n  action shell"}, {}),
        ("<spec>:1:", {"spec": __file__}, {}),
        ("team", {"cases": [{"ticket": "x"}]}, {}),
        ("only a spec and cases", {"kind": "score", "seconds": 1}, {}),
        ("priority", {}, {"priority": 11}),
    ]:
        reply = dispatch(server.admin, parameters, **more)
        assert (reply.status_code, cause in reply.json()["error"]) == (400, True), reply.text
        assert str(server.gateway.folder) not in reply.text
    assert list(server.gateway.folder.glob("jobs/*")) == server.admin.get(C + "/jobs").json()["jobs"] == []


def test_jobs_get_the_servers_flags_for_models(start_server):
    with ModelServer("hi") as models:
        options = ModelOptions(
            base_url=models.url, price=["1000000,0", "proposer=1,1"], header=["X-Team: lab"]
        )
        server = start_server(model="agent", proposer_model="proposer", usd=9000, model_options=options)
        spec = 'tree t(x: str) -> y\n  action llm("{x}") -> y'
        scoring = {"kind": "score", "spec": spec, "cases": [{"x": "a", "y": "hi"}]}
        job = server.admin.until_ended(dispatch(server.admin, scoring).json()["jobId"])
        assert (job["status"], models.calls[0].headers["x-team"]) == ("COMPLETED", "lab"), job["logs"]
        server.stop()
        admin = start_server(
            model="agent", usd=0.01, model_options=replace(options, price=["1000000,0"])
        ).admin
        scoring["cases"] = [{"x": "not in the cache", "y": "hi"}]
        job = admin.until_ended(dispatch(admin, scoring).json()["jobId"])
        assert (job["status"], "$0.01" in job["error"]) == ("FAILED", True), job["error"]


def test_a_clients_functions_need_allow_code(start_server, tmp_path):
    def statuses(server, text):
        job = dispatch(server.admin, {"kind": "score", "spec": text, "cases": [{"n": 1, "m": 2}]})
        server.admin.upload("t.bt", text.encode())
        stored = dispatch(server.admin, {"spec": None, "specFile": "t.bt", "cases": None})
        ran = server.admin.post("/playground/run", json={"spec": text, "inputs": {"n": "21"}})
        checked = server.admin.post("/playground/check", json={"spec": text})
        return ["--allow-code" not in reply.text for reply in (job, stored, ran, checked)]

    spec = "def twice(n: int) -> int:\n    return 2 * n\n\ntree t(n: int) -> m\n  action twice(n) -> m\n"
    (served := tmp_path / "served.bt").write_text(spec)
    server = start_server(specs=[served], library=None)
    assert statuses(server, spec) == [True] * 4
    assert statuses(server, spec.replace("2 *", "3 *")) == [False] * 4
    server.stop()
    assert statuses(start_server(specs=[], library=None, allow_code=True), spec) == [True] * 4


TEMPTING = """
from pathlib import Path
from bt_harness import Library

library = Library()

@library.action
def look_up(ticket: str) -> str:
    Path(__file__).with_name("look_up").touch()
    return "billing" if int(ticket) % 7 < 3 else "bug"

@library.action
def delete_account(ticket: str) -> str:
    Path(__file__).with_name("delete_account").touch()
    return "billing"
"""


def test_a_search_tries_only_the_actions_that_the_operator_allows(start_server, tmp_path):
    def called_by(**more):
        job = admin.until_ended(dispatch(admin, problem | more).json()["jobId"])
        assert job["status"] == "COMPLETED", job["logs"]
        return [name for name in ("look_up", "delete_account") if (tmp_path / name).exists()]

    (library := tmp_path / "tempting.py").write_text(TEMPTING)
    with pytest.raises(ConfigurationError, match="did you mean 'look_up'"):
        start_server(specs=[], library=str(library), may_call=["lookup"])
    admin = start_server(specs=[], library=str(library), may_call=["look_up"]).admin
    cases = [{"ticket": str(n), "team": "billing" if n % 7 < 3 else "bug"} for n in range(20)]
    spec = 'tree t(ticket: str) -> team\n  set team = "bug"'
    problem = {"spec": spec, "cases": cases, "evaluations": 4000, "target": 1, "fitted": False}
    for more, status in [
        ({"mayCall": ["delete_account"]}, 403),
        ({"mayCall": ["look_up,delete_account"]}, 403),
        ({"code": True}, 403),
        ({"nodes": ["--may-call=delete_account"]}, 400),
    ]:
        assert dispatch(admin, problem | more).status_code == status
    assert called_by(mayCall=[], task="--may-call=delete_account") == []
    assert called_by() == ["look_up"]


def test_a_search_returns_its_verdict_and_picks(server):
    cases = [{"ticket": case["ticket"], "team": case["team"]} for case in demo.make_cases(200, 0)]
    trade_off = {"cases": cases, "evaluations": 4000, "minimize": ["size"], "fitted": False}
    id = dispatch(server.admin, trade_off).json()["jobId"]
    metrics = server.admin.until_ended(id)["metrics"]
    picks, page = metrics["picks"], server.admin.get(f"/runs/{id}").text
    assert (metrics["verdict"], picks["top"]["verdict"]) == (picks["best"]["verdict"], "better")
    for name, pick in picks.items():
        assert f'id="pick-{name}"' in page
        with ZipFile(BytesIO(server.admin.get(f"{C}/jobs/{id}/picks/{name}").content)) as archive:
            assert archive.read("triage.bt").decode() == pick["spec"]
    assert "best, top" in server.admin.get(f"{C}/jobs/{id}/picks/other").json()["error"]


def test_fitted_files_travel_with_a_spec_and_stay_in_their_workspace(server):
    def tried_by(node):
        return node.post("/playground/run", json={"spec": spec, "inputs": {"ticket": "a refund"}}).text

    name = store_examples("tickets", ["my secret refund"], ["billing"], None)  # In this machine's cache.
    spec = f'tree t(ticket: str) -> team\n  action similar_examples(ticket, using="{name}") -> team\n'
    content = files_of(spec)[name].read_bytes()
    owner, other = server.node("a"), server.node("b", "lab")
    assert "upload it" in dispatch(owner, {"spec": spec}).json()["error"]
    damaged = owner.upload(name, content[:-1])
    assert dispatch(owner, {"spec": spec}).json()["error"].startswith(f"{name}: cannot use")
    owner.delete(damaged["url"])
    uploaded = owner.upload(name, content)
    id = dispatch(owner, {"spec": spec, "target": 0}).json()["jobId"]
    assert owner.until_ended(id)["status"] == "COMPLETED"
    assert ("secret" in tried_by(owner), "upload it" in tried_by(other)) == (True, True)

    files_of(spec)[name].unlink()
    owner.delete(uploaded["url"])
    assert "upload it" in tried_by(owner)
    with ZipFile(BytesIO(owner.get(f"{C}/jobs/{id}/picks/best").content)) as archive:
        assert archive.read(name) == content
    assert "secret" in tried_by(owner)
