import json
import threading
import time
import zipfile

import pytest
from playwright.sync_api import expect

from bt_harness import Harness
from bt_harness.models import Price
from meta_harness.server.keys import Scope
from meta_harness.server.pages.playground import MAX_SPEC_CHARACTERS
from meta_harness.server.pages.runs import PAGE_LENGTH
from tests.browsing import MARKUP
from tests.model_server import http_error
from tests.polaris_cast import Cast, gate, opinion

DISPATCH = "/api/polarislink/compute/dispatch"
ROUTER = 'tree t(ticket: str) -> label\n  symbol label: "billing" | "bug" | "human"\n  set label = "bug"'
TABLE = "Team;Ticket\n" + "".join(f"billing;a refund {n}\nbug;a crash {n}\n" for n in "abcdefgh")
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


def convene(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_role("button", name="Convene").dblclick()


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
    expect(page.locator("#reported")).to_be_visible()
    expect(page.locator("#heading .state")).to_have_text("running")
    for control in ("[data-tab=seconds]", ".chart [data-pick='0']"):  # In one step, between two updates.
        page.evaluate(CLICK, control)
    (tmp_path / "go").touch()
    expect(page.locator("[data-live]")).to_have_count(0)
    expect(page.locator("#heading .state")).to_have_text("completed")
    expect(page.locator("#reported")).to_contain_text("4 test cases")
    expect(page.locator("#tree h2")).to_contain_text("The base spec")
    expect(page.locator("#progress svg:visible")).to_contain_text("seconds spent")
    assert page.locator("img").count() == 0

    path = page.url.removeprefix(server.url)
    assert "4 test cases" in server.admin.get(path + "/report.html").text
    assert (
        server.admin.get(path, headers={"If-None-Match": server.admin.get(path).headers["etag"]}).status_code
        == 304
    )
    stranger = server.node("stranger", "other")
    assert stranger.get(path).status_code == stranger.get(path + "/report.html").status_code == 404
    assert path not in stranger.get("/").text
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator("#jobs tr").last).to_contain_text("score 0.3333 → 1")


def test_a_table_becomes_a_spec_to_download_and_to_try(page, start_server, tmp_path):
    visit(page, start_server(specs=[], library=None), "/")
    page.get_by_role("link", name="Start a search").click()
    page.get_by_role("button", name="Start the search").click()
    expect(page.locator("#problem")).to_have_text("Choose a table of cases first.")
    (table := tmp_path / "Support tickets.csv").write_text(TABLE)
    page.locator("#cases-upload").set_input_files(table)
    page.get_by_label("The column to predict").fill("teem")
    page.get_by_role("button", name="Start the search").click()
    expect(page.locator("#problem")).to_contain_text("Support tickets.csv: there is no column 'teem'")
    page.reload()  # The form is kept, and so is the upload.
    expect(page.get_by_label("The column to predict")).to_have_value("teem")
    page.get_by_label("The column to predict").fill("team")
    page.get_by_label("Evaluations").fill("1500")
    page.get_by_role("button", name="Start the search").dblclick()

    expect(page.locator(".pill.state, #state")).to_have_text(["completed"])
    patched = page.locator("#live").inner_text()
    page.reload()
    assert page.locator("#live").inner_text() == patched
    with page.expect_download() as saving:
        page.locator("#pick-best").get_by_text("Download").click()
    assert saving.value.suggested_filename == "support_tickets-best.zip"
    zipfile.ZipFile(saving.value.path()).extractall(tmp_path / "pick")
    assert Harness(tmp_path / "pick/support_tickets.bt").run({"ticket": "a refund"}).outputs == {
        "team": "billing"
    }
    page.locator("#pick-best").get_by_text("Try it").click()
    page.get_by_label("ticket").fill("a crash")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#outcome td").last).to_have_text('"bug"')
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator("#jobs a")).to_have_count(1)


def test_a_pasted_spec_is_searched_until_it_is_cancelled(page, server):
    server.admin.upload("tickets.csv", b"ticket,label\nlinger,bug")
    visit(page, server, "/new")
    page.get_by_label("in the drive, as cases").select_option(label="tickets.csv")
    page.get_by_label("Spec", exact=True).fill("tree t\n  actoin x")
    page.get_by_role("button", name="Start the search").click()
    expect(page.locator("#problem")).to_contain_text(":2:")
    page.get_by_label("Choose a spec").select_option("served triage")
    page.get_by_role("button", name="Start the search").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#heading .state")).to_have_text("cancelled")
    expect(page.locator("#downloads")).to_contain_text("the best so far")
    expect(page.locator("[data-live], #cancel")).to_have_count(0)


def test_a_live_page_keeps_its_focus_and_selection_and_has_older_pages(page, server):
    def record(name):
        server.admin.post("/api/polarislink/runs", json={"strategyName": name})

    for number in range(PAGE_LENGTH):
        record(f"run {number}")
    visit(page, server, "/")
    link = page.get_by_role("link", name="run 45")
    link.evaluate("link => (link.focus(), getSelection().selectAllChildren(link))")
    record("newest")
    expect(page.locator("#ledger a").first).to_have_text("newest")
    expect(page.locator("#ledger a")).to_have_count(PAGE_LENGTH)
    expect(link).to_be_focused()
    assert page.evaluate("String(getSelection())") == "run 45"
    page.get_by_text("Older").click()
    expect(page.locator("#ledger a")).to_have_text(["run 0"])
    assert "No job" not in page.locator("main").inner_text()
    page.get_by_text("Newer").click()
    expect(page.locator("#ledger a").first).to_have_text("newest")


def test_a_failed_job_shows_why_and_the_ledger_takes_any_metrics(page, server):
    parameters = {"harness": "triage", "cases": [{"ticket": "explode", "label": "bug"}] * 2}
    id = server.admin.post(DISPATCH, json={"parameters": parameters}).json()["jobId"]
    metrics = {MARKUP: 0.25, "nested": {"a": None}, "yes": True, "huge": 10**300}
    server.admin.post("/api/polarislink/runs", json={"strategyName": "outside", "metrics": metrics})
    visit(page, server, "/")
    expect(page.locator("#ledger")).to_contain_text(f"{MARKUP} 0.25")
    page.get_by_role("link", name="outside").click()
    expect(page.locator("dl").first).to_contain_text(
        f"{MARKUP} 0.25 nested a unknown yes yes", use_inner_text=True
    )
    page.goto(f"{server.url}/runs/{id}")
    expect(page.locator("#cause")).to_contain_text("boom")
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
    assert not any(statuses(page))


def test_the_playground_keeps_its_draft_and_shows_no_stale_run(page, start_server):
    def expect_the_draft():
        expect(editor).to_have_value(long + "\n  oops")
        expect(page.get_by_label("note")).to_have_value("kept")

    server = start_server()
    visit(page, server, "/playground")
    editor, long = (
        page.get_by_label("Spec"),
        "# note\n" * 200 + "tree t(note: str) -> said\n  set said = note",
    )
    editor.fill(long)
    page.get_by_label("note").fill("kept")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#outcome")).to_contain_text("kept")
    editor.fill(long + "\n  oops")
    expect(page.locator("#verdict")).to_contain_text("Line 203")
    expect(page.locator("#outcome")).to_be_empty()
    assert not any(statuses(page))
    for height in (0, 2000):
        page.evaluate(f"scrollTo(0, {height})")
        expect(page.locator("#verdict")).to_be_in_viewport()
    page.reload()
    expect_the_draft()
    page.get_by_role("link", name="Runs", exact=True).click()
    page.go_back()
    expect_the_draft()

    page.get_by_text("Load triage").click()
    page.get_by_label("ticket").fill("linger")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("[data-node='triage/1/1']")).to_have_attribute("data-status", "running")
    server.stop()
    expect(page.locator("#outcome")).to_have_text("The server ended the run early.")
    assert not any(statuses(page))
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
    server = start_server(model="scripted", base_url=cast.url)
    visit(page, server, "/council")
    convene(page, "Should we?")
    expect(page.locator("[data-stage=diverge]")).to_contain_text("4 of 5")
    expect(page.locator("[data-stage=inquire]")).to_have_attribute("data-state", "waiting")
    go_on.set()
    expect(page.locator("#answer")).to_have_text(f"Do it. {MARKUP}")
    expect(page.locator("#meter h2")).to_have_text("Round 2")
    expect(page.locator("[data-stage][data-state=finished]")).to_have_count(5)
    expect(page.locator("#vote")).to_contain_text("Libertarian against It will backfire.")
    expect(page.locator("#vote .pill")).to_have_count(5)
    expect(page.locator("#transcript")).to_contain_text("too vague")
    patched = page.locator("#live").inner_html()
    page.reload()
    assert page.locator("#live").inner_html() == patched
    assert len(server.admin.get("/v1/councils").json()["councils"]) == 1

    cast.parts = {"Regulator": http_error(401, "wrong key")}
    page.get_by_text("Ask another question").click()
    convene(page, "And now?")
    expect(page.locator("#outcome > .bad")).to_contain_text("wrong key")

    server.stop()
    visit(page, start_server(), "/")
    page.get_by_role("link", name="Should we?").click()
    expect(page.locator("#answer")).to_have_text(f"Do it. {MARKUP}")


def test_stop_and_logging_out_end_a_council_and_other_tabs(page, start_server, cast):
    go_on = threading.Event()
    cast.parts = {"Regulator": lambda call: go_on.wait(60) and "late"}
    server = start_server(model="scripted", base_url=cast.url)
    visit(page, server, "/council")
    convene(page, "First?")
    expect(page.locator("[data-stage=diverge]")).to_contain_text("4 of 5")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#outcome")).to_have_text("Stopped.")
    expect(page.locator("[data-state=running], [data-live]")).to_have_count(0)

    page.get_by_text("Ask another question").click()
    convene(page, "Second?")
    expect(page.locator("[data-stage=diverge]")).to_contain_text("4 of 5")
    other = page.context.new_page()
    other.goto(server.url + "/playground")
    page.get_by_text("Log out").click()
    for tab in (page, other):
        expect(tab.locator("h1")).to_have_text("Log in")
    go_on.set()
    second, first = server.admin.get("/v1/councils").json()["councils"]
    assert (first["status"], second["status"]) == ("CANCELLED", "CANCELLED")
    assert "logged out" in second["error"]
    assert not cast.calls_of("Inquisitor")


def test_a_page_closes_when_its_key_is_revoked(page, server):
    made = server.admin.post("/api/polarislink/workspaces/default/keys", json={}).json()
    page.clock.install()
    page.goto(f"{server.url}/new#key={made['rawToken']}")
    expect(page.locator("h1")).to_have_text("New search")
    server.admin.delete(f"/api/polarislink/workspaces/default/keys/{made['key']['id']}")
    page.clock.fast_forward(3000)
    expect(page.locator("h1")).to_have_text("Log in")


def test_the_council_says_when_it_has_no_model(server):
    assert "start the server with --model" in server.admin.get("/council").text
    assert server.admin.post("/v1/councils", json={"question": "Why?"}).status_code == 409


def test_pages_spend_no_more_than_a_search_may(start_server, cast):
    server = start_server(usd=0.001)
    server.gateway.model = cast.model(price=Price(1000, 1000))
    spec = 'tree t -> said\n  action llm("Hello there") -> said'
    with server.admin.events("/playground/run", "POST", json={"spec": spec}) as events:
        assert "budget of $0.001" in list(events)[-1]["data"]["outcome"]
    id = server.admin.post("/v1/councils", json={"question": "Why?"}).json()["council"]["id"]
    while (council := server.admin.get(f"/v1/councils/{id}").json()["council"])["status"] == "RUNNING":
        time.sleep(0.02)
    assert "budget of $0.001" in council["error"]
    assert not cast.calls
