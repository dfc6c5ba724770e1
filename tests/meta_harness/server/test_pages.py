import json
import threading

import pytest
from playwright.sync_api import expect

from bt_harness.models import Price
from meta_harness.server.keys import Scope
from meta_harness.server.pages.playground import MAX_SPEC_CHARACTERS
from tests.browsing import MARKUP
from tests.model_server import http_error
from tests.polaris_cast import Cast, gate, opinion

DISPATCH = "/api/polarislink/compute/dispatch"
ROUTER = 'tree t(ticket: str) -> label\n  symbol label: "billing" | "bug" | "human"\n  set label = "bug"'
CLICK = "(it) => document.querySelector(it).dispatchEvent(new MouseEvent('click', {bubbles: true}))"
HELD_EVALUATOR = """
import time
from pathlib import Path
from meta_harness.datasets.cases import answered_right

def evaluate(harness, case):
    while case["ticket"] == "held" and not Path(__file__).with_name("go").exists():
        time.sleep(0.02)
    return answered_right(harness, case)
"""


def visit(page, server, path):
    page.goto(f"{server.url}{path}#key={server.admin.token}")
    expect(page.locator("nav")).to_be_visible()


def statuses(page):
    return page.locator("#drawing [data-node]").evaluate_all("rows => rows.map(row => row.dataset.status)")


def test_a_job_appears_in_the_list_and_its_report_follows_it(page, start_server, tmp_path):
    (tmp_path / "held.py").write_text(HELD_EVALUATOR)
    server = start_server(specs=[], library=None, evaluate=f"{tmp_path / 'held.py'}:evaluate")
    visit(page, server, "/")
    expect(page.locator("#jobs")).to_contain_text("No job")
    kinds = {"refund": "billing", "crash": "bug", "hello": "human"}
    cases = [{"ticket": f"{word} {n} {MARKUP}", "label": kinds[word]} for n in range(6) for word in kinds]
    test = [{"ticket": "held", "label": "human"}, *cases[:3]]
    parameters = {"spec": ROUTER, "cases": cases, "test": test, "target": 1}
    server.admin.post(DISPATCH, json={"strategyName": MARKUP, "parameters": parameters}).raise_for_status()

    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("#report")).to_have_attribute("data-state", "running")
    expect(page.locator(".answers")).to_contain_text("Not tested yet")
    for control in ("[data-tab=seconds]", ".chart [data-pick='0']"):  # In one step, between two updates.
        page.evaluate(CLICK, control)
    (tmp_path / "go").touch()
    expect(page.locator(".answers")).to_contain_text("on 4 test cases")
    expect(page.locator("[data-live]")).to_have_count(0)
    expect(page.locator("#tree h2")).to_contain_text("The base spec")
    expect(page.locator("#progress svg:visible")).to_contain_text("seconds spent")
    assert page.locator("img").count() == 0

    path = page.url.removeprefix(server.url)
    assert "on 4 test cases" in server.admin.get(path + "/report.html").text
    assert (
        server.admin.get(path, headers={"If-None-Match": server.admin.get(path).headers["etag"]}).status_code
        == 304
    )
    stranger = server.node("stranger", "other")
    assert stranger.get(path).status_code == stranger.get(path + "/report.html").status_code == 404
    assert path not in stranger.get("/").text
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("#jobs tr").last).to_contain_text("score 0.3333 → 1")
    page.get_by_text("Log out").click()
    expect(page.locator("h1")).to_have_text("Log in")


def test_a_failed_job_shows_why_and_the_ledger_takes_any_metrics(page, server):
    parameters = {"harness": "triage", "cases": [{"ticket": "explode", "label": "bug"}] * 2}
    id = server.admin.post(DISPATCH, json={"parameters": parameters}).json()["jobId"]
    metrics = {MARKUP: 0.25, "nested": {"a": None}, "yes": True, "huge": 10**300}
    server.admin.post("/api/polarislink/runs", json={"strategyName": "outside", "metrics": metrics})
    visit(page, server, "/")
    expect(page.locator("#ledger")).to_contain_text(f"{MARKUP} 0.25")
    page.goto(f"{server.url}/runs/{id}")
    expect(page.locator("#job .bad")).to_contain_text("boom")
    assert server.admin.get(f"/runs/{id}/report.html").status_code == 404


def test_the_playground_checks_as_you_type_and_lights_up_the_run(page, server):
    visit(page, server, "/playground")
    editor = page.get_by_label("Spec")
    editor.fill("tree t(n: int, note: str) -> said\n  selector\n    check n > 3")
    editor.press("Enter")
    editor.press_sequentially("set said = notes")
    expect(page.locator("#verdict")).to_contain_text(
        "Line 4, column 16: unknown symbol 'notes'; did you mean"
    )
    expect(page.locator("#gutter .faulty")).to_have_text("4")
    editor.press("Backspace")
    expect(page.locator("#verdict")).to_have_text("✓ Valid, 3 nodes")
    page.get_by_label("note").fill(MARKUP)
    page.get_by_label("n", exact=True).fill("two")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#outcome")).to_contain_text("input 'n' must be")
    page.get_by_label("n", exact=True).fill("2")
    editor.press("Control+Enter")
    expect(page.locator("#outcome td").last).to_have_text(json.dumps(MARKUP))
    assert statuses(page) == ["success", "failure", "success"]


def test_a_slow_node_shows_as_running_until_it_is_stopped(page, server):
    visit(page, server, "/playground")
    page.get_by_text("Load triage").click()
    page.get_by_label("ticket").fill("linger")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("[data-node='triage/1/1']")).to_have_attribute("data-status", "running")
    assert statuses(page)[:7] == ["running", "failure", "failure", "idle", "running", "success", "running"]
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#outcome")).to_have_text("Stopped.")
    assert server.gateway.library.leaves["linger"].function.__globals__["halted"].acquire(timeout=60)


def test_the_playground_has_limits(server):
    endless = "tree t\n  loop(max=1000)\n    loop(max=1000)\n      check true"
    with server.admin.events("/playground/run", "POST", json={"spec": endless}) as events:
        assert "limited to 20,000 steps" in list(events)[-1]["data"]["outcome"]
    huge = {"spec": "#" * (MAX_SPEC_CHARACTERS + 1)}
    assert server.admin.post("/playground/check", json=huge).status_code == 422
    served_only = server.node("caller", scopes=[Scope.HARNESS, Scope.RUNS_READ])
    assert served_only.post("/playground/run", json={"spec": endless}).status_code == 403


@pytest.fixture
def cast():
    with Cast() as cast:
        yield cast


def test_the_council_s_meter_follows_the_debate(page, start_server, cast):
    go_on = threading.Event()
    cast.parts = {
        "Regulator": lambda call: go_on.wait(60) and MARKUP,
        "Orchestrator": [gate(2, "too vague"), gate(9)],
        "Synthesizer": f"Do it. {MARKUP}",
        "Libertarian votes": opinion(1, reasoning="It will backfire."),
    }
    visit(page, start_server(model="scripted", base_url=cast.url), "/council")
    page.get_by_label("Question").fill("Should we?")
    page.get_by_role("button", name="Convene").click()
    expect(page.locator("[data-stage=diverge]")).to_contain_text("4 of 5")
    expect(page.locator("[data-stage=inquire]")).to_have_attribute("data-state", "waiting")
    go_on.set()
    expect(page.locator("#answer")).to_have_text(f"Do it. {MARKUP}")
    expect(page.locator("#meter h2")).to_have_text("Round 2")
    expect(page.locator("[data-stage][data-state=finished]")).to_have_count(5)
    expect(page.locator("#vote")).to_contain_text("Libertarian dissents: It will backfire.")
    expect(page.locator("#transcript")).to_contain_text("too vague")

    cast.parts = {"Regulator": http_error(401, "wrong key")}
    page.get_by_role("button", name="Convene").click()
    expect(page.locator("#outcome .bad")).to_contain_text("wrong key")


def test_the_council_says_when_it_has_no_model(server):
    assert "start the server with --model" in server.admin.get("/council").text
    assert server.admin.post("/council/run", json={"question": "Why?"}).status_code == 409


def test_pages_spend_no_more_than_a_search_may(start_server, cast):
    server = start_server(model="scripted", base_url=cast.url, usd=0.001)
    server.gateway.model = cast.model(price=Price(1000, 1000))
    spec = 'tree t -> said\n  action llm("Hello there") -> said'
    for path, body in [("/playground/run", {"spec": spec}), ("/council/run", {"question": "Why?"})]:
        with server.admin.events(path, "POST", json=body) as events:
            assert "budget of $0.001" in list(events)[-1]["data"]["outcome"]
    assert not cast.calls
