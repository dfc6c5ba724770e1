"""`released/data-1.zip` is the folder of a server of format 1, with its keys and what it then replied."""

import json
import zipfile
from pathlib import Path

import pytest

P = "/api/polarislink"


@pytest.fixture
def facts(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("released") / "data-1.zip") as archive:
        archive.extractall(tmp_path)
    return json.loads((tmp_path / "facts.json").read_text())


def holds(now, then):
    """Whether all that was there still is. New fields and later rows may have joined it."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return all(any(holds(each, item) for each in now) for item in then)
    return now == then


def test_the_data_of_format_1_opens_whole(facts, start_server):
    start_server().stop()
    server = start_server()  # The second start finds nothing left to migrate.
    a, narrow, revoked = (server.client(facts["keys"][name]) for name in ("a", "narrow", "revoked"))
    assert a.until_ended(facts["jobs"]["queued"])["metrics"]["score"] == 0.5
    for path, then in facts["replies"].items():
        then = {name: value for name, value in then.items() if name not in ("count", "total")}
        assert holds(a.get(path).json(), then), path
    assert a.post("/v1/sessions/s/turns", json={"inputs": {"amount": 5}}).json()["outputs"] == {"total": 25}

    filing = [each.post(P + "/issues", json={"title": "t"}).status_code for each in (a, narrow, revoked)]
    assert filing == [201, 403, 401]
    for name in ("done", "cancelled"):
        id = facts["jobs"][name]
        assert "Download" in a.get(f"/runs/{id}").text
        assert a.get(f"{P}/compute/jobs/{id}/picks/best").content.startswith(b"PK")
    assert "refund" in a.get(f"/runs/{facts['jobs']['done']}/report.html").text
    (key,) = [
        key for key in server.admin.get(P + "/workspaces/lab/keys").json()["keys"] if key["name"] == "a"
    ]
    assert {job["keyId"] for job in a.get(P + "/compute/jobs").json()["jobs"]} == {key["id"]}
