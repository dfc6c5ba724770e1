"""`bth optimize --server` and `bth audit`, against a real server."""

import json
import socket
import sys
from pathlib import Path

import pytest

from meta_harness import demo
from meta_harness.cli import main
from tests.model_server import ModelServer

P = "/api/polarislink"
S = P + "/swarm/default"
PROBLEM = ["base.bt", "--cases", "cases.jsonl"]
SPEC = demo.SPEC.replace(", amount: int", "")
NOISY = """
import random
chance = random.Random(0)
def evaluate(harness, case):
    team = harness.run({"ticket": case["ticket"]}).outputs["team"]
    return (team == case["team"]) + chance.gauss(0, 0.02)
"""


def write_cases(name, count, seed):
    Path(name).write_text("\n".join(map(json.dumps, demo.make_cases(count, seed))))


@pytest.fixture
def bth(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("base.bt").write_text(SPEC)
    write_cases("cases.jsonl", 30, 0)

    def run(node, command, *words, address=server.url):
        monkeypatch.setenv("BTH_KEY", node.token or "")
        budget = ["--evaluations", "600", "--json"] if command == "optimize" else []
        code = main([command, *PROBLEM, "--server", address, *budget, *words])
        return code, *capsys.readouterr()

    return run


def test_a_search_avoids_what_failed_for_another_on_the_same_problem_only(server, bth):
    a, b = server.node("a"), server.node("b")
    code, out, err = bth(a, "optimize")
    (run,) = b.get(P + "/runs").json()["runs"]
    assert (code, run["agentName"], run["metrics"]["bestSpec"]) == (0, "a", json.loads(out)["bestSpec"]), err
    scars = {scar["spec"] for scar in b.get(S + "/scars").json()["scars"]}
    assert scars
    _, again, err = bth(b, "optimize")
    assert f"knows {len(scars)} specs" in err
    assert not scars & {entry["spec"] for entry in json.loads(again)["history"]}

    write_cases("other.jsonl", 30, 1)
    Path("leaves.py").write_text(
        "from bt_harness import Library\nlibrary = Library()\n@library.action\ndef x(): ..."
    )
    Path("scorer.py").write_text("def evaluate(harness, case): return 1")
    for other in [("--cases", "other.jsonl"), ("--library", "leaves.py"), ("--evaluate", "scorer.py")]:
        assert "knows 0 specs" in bth(b, "optimize", *other, "--evaluations", "40")[2]


def test_bad_scars_do_no_harm_and_a_resumed_run_keeps_its_own(server, bth):
    a = server.node("a")
    bth(a, "optimize")
    problem = a.get(S + "/scars").json()["scars"][0]["problem"]
    texts = ["not a spec", "base.bt", "tree t\n  action nothing", SPEC, "tree t\n" + "(" * 4000, None]
    scars = [
        {"scarId": str(n), "title": "t", "problem": problem, "spec": text} for n, text in enumerate(texts)
    ]
    assert a.post(S + "/scars/batch", json={"scars": scars}).json()["published"] == len(texts)
    first, second = (bth(a, "optimize", "--run-dir", "run") for _ in range(2))
    assert first[0] == second[0] == 0
    assert json.loads(first[1])["improvements"]
    assert first[2].splitlines()[1] == second[2].splitlines()[1]


def test_an_honest_result_is_verified_by_another_node(server, bth):
    a, b = server.node("a"), server.node("b")
    write_cases("cases.jsonl", 130, 0)
    write_cases("test.jsonl", 10, 1)
    bth(a, "optimize", "--test", "test.jsonl", "--seed", "3")
    assert "no other node's result" in bth(a, "audit", "--test", "test.jsonl")[1]
    assert "no other node's result" in bth(b, "audit")[1]
    code, out, _ = bth(b, "audit", "--test", "test.jsonl")
    assert (code, "VERIFIED_REPLICATED" in out, "validation cases" in out, "test cases" in out) == (
        0,
        *[True] * 3,
    )
    assert a.get(S + "/discoveries").json()["discoveries"][0]["auditorNodeId"] == "b"


@pytest.mark.parametrize("options", [(), ("--evaluate", "noisy.py")])
def test_a_false_claim_is_challenged_and_noise_is_not(server, bth, options):
    a, b = server.node("a"), server.node("b")
    Path("noisy.py").write_text(NOISY)
    bth(a, "optimize", *options)
    (honest,) = a.get(S + "/discoveries").json()["discoveries"]
    assert bth(b, "audit", *options)[0] == 0
    metrics = honest["metrics"]
    for cause, claimed in {
        "found": metrics | {"bestScore": metrics["bestScore"] + 0.1},
        "inputs and outputs": metrics | {"bestSpec": "tree t\n  check true"},
        "no search could": metrics | {"bestSpec": "base.bt"},
        "no spec and score": None,
    }.items():
        a.post(S + "/frontiers/batch", json={"frontiers": [{"id": cause, "domain": honest["domain"]}]})
        a.post(S + "/leases/claim", json={"frontierId": cause})
        a.post(S + "/leases/release", json={"frontierId": cause, "completed": True, "metrics": claimed})
        code, out, _ = bth(b, "audit", *options)
        assert (code, cause in out.partition("CHALLENGED_FALSIFIED")[2]) == (1, True), out


def test_a_wrong_key_or_address_shows_before_the_search(server, bth):
    a = server.node("a")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for cause, node, address in [
            ("BTH_KEY", server.client(), server.url),
            ("unknown", server.client("bth_x"), server.url),
            ("lacks ops:swarm:read", server.node("r", scopes=["ops:agent:telemetry"]), server.url),
            ("cannot reach", a, f"http://127.0.0.1:{deaf.getsockname()[1]}"),
            ("an address such as", a, "server"),
        ]:
            code, out, err = bth(node, "optimize", address=address)
            assert (code, out, cause in err) == (2, "", True), err


def test_a_result_is_delivered_even_if_the_server_then_refuses(server, bth):
    server.gateway.database.clock = lambda: 1e9
    code, out, err = bth(server.node("a", rate=2), "optimize")
    assert (code, "same --run-dir sends it again" in err) == (1, True)
    assert json.loads(out)["bestSpec"]


@pytest.mark.parametrize("is_asked_for", [False, True])
def test_no_cases_text_reaches_the_server_unless_that_is_asked_for(server, bth, is_asked_for):
    node = server.node("a")
    texts = [f"private matter number {n} of a customer" for n in range(12)]
    Path("cases.jsonl").write_text("\n".join(json.dumps({"text": text, "kind": "a"}) for text in texts))
    Path("base.bt").write_text(
        'tree t(text: str) -> kind\n  symbol kind: "a" | "b"\n  action llm("{text}") -> kind\n'
    )
    with ModelServer('"b"') as model:
        words = ["--model", "m", "--base-url", model.url, "--evaluations", "150"]
        code, out, err = bth(node, "optimize", *words, *["--share-cases"] * is_asked_for)
    assert (code, "private matter" in out) == (0, True), err
    shared = node.get(S + "/scars").text + node.get(P + "/runs").text
    assert ("private matter" in shared) is is_asked_for
