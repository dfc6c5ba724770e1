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
