"""Walks every route of the app, whoever added it."""

import re
from functools import cache

import pytest
from fastapi.routing import iter_route_contexts
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from meta_harness.server.access import Needs
from meta_harness.server.keys import Scope

P = "/api/polarislink"
OPEN = re.compile(r"(/api|/api/polarislink|/docs)?/(status|spec|changelog)|/api/v1/health")


def routes(server):
    for route in iter_route_contexts(server.app.routes):
        if not OPEN.fullmatch(route.path):
            path = re.sub(r"\{.*?\}", "1", route.path.replace("{workspace}", "default"))
            for method in route.methods or ["WEBSOCKET"]:
                yield method, path, list(needs(route.dependant))


def needs(dependant):
    for dependency in dependant.dependencies:
        yield from [dependency.call.scopes] if isinstance(dependency.call, Needs) else needs(dependency)


def status(client, method, path):
    path += "?workspace=default"
    if method != "WEBSOCKET":
        with client.stream(method, path) as response:
            assert response.headers["x-polarislink-version"] == "2.6.1"
            return response.status_code
    url = str(client.base_url.copy_with(scheme="ws")) + path
    headers = {"X-API-Key": client.token} if client.token else {}
    with pytest.raises(InvalidStatus) as refused, connect(url, additional_headers=headers, proxy=None):
        pass
    return refused.value.response.status_code


def test_every_route_refuses_no_key_the_wrong_scope_and_another_workspace(server):
    everything = set(Scope) - {Scope.ADMIN}
    nobody, unknown, foreign = server.client(), server.client("bth_x"), server.node("x", "other", everything)
    lacking = cache(lambda scopes: server.node("y", scopes=everything - set(scopes)))
    walked = list(routes(server))
    assert len(walked) > 10
    for method, path, scopes in walked:
        assert scopes, f"{method} {path} must take one of the callers in access.py"
        assert status(nobody, method, path) == status(unknown, method, path) == 401, (method, path)
        assert status(foreign, method, path) == 403, (method, path)
        for scope in filter(None, scopes):
            assert status(lacking(scope), method, path) == 403, (method, path)


def test_probes_and_the_spec_are_public(server):
    nobody = server.client()
    for path in ["/status", "/api/status", P + "/status", "/api/v1/health"]:
        reply = nobody.get(path)
        assert reply.json()["status"] == "operational"
        assert reply.headers["content-type"] == "application/json; charset=utf-8"
        assert reply.headers["x-polarislink-protocol"] == "Forticia PolarisLink"
    listed = {(r["method"], r["path"]): r["scope"] for r in nobody.get("/api/spec").json()["routes"]}
    assert listed["POST", P + "/runs"] == "runs:write"
    for path in ["/api/spec?format=markdown", "/api/changelog?format=markdown"]:
        raw = nobody.get(path)
        assert raw.headers["content-type"].startswith("text/markdown")
        assert nobody.get(path, headers={"Accept": "application/json, text/csv"}).json() == raw.text


def test_a_browser_logs_in_and_its_cookie_serves_only_our_own_pages(server):
    browser, own, run = server.client(), {"Origin": server.url}, {"strategyName": "s"}
    page = browser.get("/anything", headers={"Accept": "text/html"})
    assert (page.status_code, "<form" in page.text) == (401, True)
    cookie = browser.post("/login", headers={"X-API-Key": server.admin.token}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert server.admin.token not in cookie
    assert browser.get(P + "/runs").status_code == 200
    assert browser.post(P + "/runs", json=run, headers=own).status_code == 201
    for foreign in [{}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Origin": "http://["}]:
        assert browser.post(P + "/runs", json=run, headers=foreign).status_code == 403
    assert browser.post("/login", headers=own).status_code == 403
    browser.post("/logout", headers=own)
    assert browser.get(P + "/runs", headers={"Cookie": cookie.partition(";")[0]}).status_code == 401


def test_a_login_expires(server):
    browser = server.client()
    browser.post("/login", headers={"X-API-Key": server.admin.token})
    server.skipped = 8 * 24 * 3600
    assert browser.get(P + "/runs").status_code == 401


def test_a_browser_that_is_refused_gets_a_page_with_a_way_back(server):
    narrow, as_page = server.node("a", scopes=[Scope.HARNESS]), {"Accept": "text/html,*/*"}
    for client, path, status, cause in [
        (server.admin, "/runs/job-0", 404, "There is no job"),
        (server.admin, "/council/0", 404, "There is no council"),
        (server.admin, "/?offset=x", 422, "Offset"),
        (server.admin, "/nowhere", 404, "Not Found"),
        (narrow, "/", 403, "lacks the scope runs:read"),
        (narrow, "/playground", 403, "lacks the scope compute:dispatch"),
    ]:
        reply = client.get(path, headers=as_page)
        assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8")
        assert all(part in reply.text for part in (cause, 'href="/"', "Log out")), path
        assert "error" in client.get(path).json()
    assert server.admin.get("/login", headers=as_page).headers["location"] == "/"
    assert "<form" in server.client().get("/login", headers=as_page).text
