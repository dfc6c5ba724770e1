from pathlib import Path

from meta_harness.server.keys import Scope
from tests import acme_plugin


def test_a_plugins_routes_need_a_key_that_may_run_harnesses(install, start_server, tmp_path):
    install("bth_acme", Path(acme_plugin.__file__).read_text(), acme="Acme")
    server, path = start_server(plugins=["acme"], specs=(), library=None), "/plugins/acme/answer"
    assert server.node("user", scopes=[Scope.HARNESS]).get(path).json() == {"answer": 42}
    assert server.node("reader", scopes=[Scope.RUNS_READ]).get(path).status_code == 403
    assert server.client().get(path).status_code == 401
    assert path in server.admin.get("/api/spec").text
    server.stop()
    assert (tmp_path / "site/life.log").read_text().split()[::2] == ["start", "close"]


def test_a_job_has_the_servers_plugins_and_its_report_their_panels(install, start_server):
    install("bth_acme", Path(acme_plugin.__file__).read_text(), acme="Acme")
    admin = start_server(plugins=["acme"], evaluate="is-42", specs=(), library=None).admin
    parameters = {"spec": acme_plugin.BEST.replace("8675309", "1"), "target": 1}
    id = admin.post("/api/polarislink/compute/dispatch", json={"parameters": parameters}).json()["jobId"]
    with admin.events("/api/polarislink/stream", headers={"Last-Event-ID": "0"}) as events:
        next(e for e in events if e["data"].get("jobId") == id and "durationSeconds" in e["data"])
    for page in (f"/runs/{id}", f"/runs/{id}/report.html"):
        assert all(part in admin.get(page).text for part in ("8675309", "<b>bold</b>"))
