from pathlib import Path

from meta_harness.server.keys import Scope
from tests import acme_plugin


def test_a_plugins_routes_need_a_key_that_may_run_harnesses(install, start_server, tmp_path):
    install("bth_acme", Path(acme_plugin.__file__).read_text(), acme="Acme")
    server, path = start_server(plugins=["acme"], specs=(), library=None), "/plugins/acme/answer"
    assert server.node("user", scopes=[Scope.HARNESS]).get(path).json() == {"answer": 42}
    assert server.node("reader", scopes=[Scope.RUNS_READ]).get(path).status_code == 403
    assert server.client().get(path).status_code == 401
    assert server.admin.get("/api/polarislink/acme/answer").json() == {"answer": 42}
    assert path in server.admin.get("/api/spec").text
    server.stop()
    assert (tmp_path / "site/life.log").read_text().split()[::2] == ["start", "close"]


def test_a_job_has_the_servers_plugins_and_its_report_their_panels(install, start_server):
    install("bth_acme", Path(acme_plugin.__file__).read_text(), acme="Acme")
    admin = start_server(plugins=["acme"], evaluate="is-42", specs=(), library=None).admin
    parameters = {"spec": acme_plugin.BEST.replace("8675309", "1"), "target": 1}
    id = admin.post("/api/polarislink/compute/dispatch", json={"parameters": parameters}).json()["jobId"]
    admin.until_ended(id)
    for page in (f"/runs/{id}", f"/runs/{id}/report.html"):
        assert all(part in admin.get(page).text for part in ("8675309", "<b>bold</b>"))


QUANT = """
from fastapi import APIRouter
from bt_harness import InputError
from bt_harness.plugins import Plugin

class Quant(Plugin):
    name = "quant"

    def routes(self):
        router = APIRouter()

        @router.get("/bars")
        def bars(symbol: str):
            if symbol != "X":
                raise InputError("no such symbol")
            return {"bars": []}

        return [router]
"""


def test_a_plugin_is_a_domain_module(install, start_server):
    install("bth_quant", QUANT, quant="Quant")
    server = start_server(plugins=["quant"], specs=(), library=None)
    for path in ("/api/polarislink/quant/bars", "/quant/bars"):
        assert server.admin.get(path + "?symbol=X").json() == {"bars": []}
        assert server.client().get(path + "?symbol=X").status_code == 401
        refused = server.admin.get(path + "?symbol=Y")
        assert (refused.status_code, refused.json()["error"]) == (400, "no such symbol")
    assert server.admin.get("/api/polarislink/quant/macro").status_code == 501
