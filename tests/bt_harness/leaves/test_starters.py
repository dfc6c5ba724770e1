import pytest

from bt_harness import Harness, Library, Status, check_spec, parse_bt_spec, print_spec
from bt_harness.files import shipped
from tests.model_server import ModelServer, http_error

STARTERS = shipped("specs/starters")


def run(name, inputs, *script, library=None):
    with ModelServer(*script) as server:
        result = Harness(STARTERS / f"{name}.bt", library, server.model(alternatives=["big"])).run(inputs)
    assert (result.status, result.error) == (Status.SUCCESS, None)
    return result.outputs, server.calls


@pytest.mark.parametrize(
    "name", ["router", "react", "draft_and_critique", "self_consistency", "cascade", "code_review"]
)
def test_each_is_valid_and_formatted(name):
    text = (STARTERS / f"{name}.bt").read_text()
    check_spec(parse_bt_spec(text), Library())
    assert print_spec(parse_bt_spec(text)) == text


def test_router():
    outputs, calls = run("router", {"request": "It crashes"}, "technical", "1. Restart")
    assert outputs == {"answer": "1. Restart", "kind": "technical"}
    assert "engineer" in calls[1].text
    outputs, calls = run("router", {"request": "A refund, please"}, "Soon")
    assert (outputs["kind"], len(calls)) == ("billing", 1)


def test_react():
    library = Library()
    library.action(lambda query: f"{query} is Lima", name="search")
    outputs, calls = run(
        "react", {"question": "?"}, "search", "capital of Peru", "answer", "Lima", library=library
    )
    assert outputs == {"answer": "Lima"}
    assert "capital of Peru is Lima" in calls[-1].prompt
    assert len(run("react", {"question": "?"}, "search", library=library)[1]) == 11


def test_draft_and_critique():
    outputs, calls = run("draft_and_critique", {"task": "A haiku"}, "first", ["too long"], "second", [])
    assert (outputs, len(calls)) == ({"draft": "second"}, 4)
    assert [message["role"] for message in calls[2].messages] == ["user", "assistant", "user"]
    assert "too long" in calls[2].prompt
    assert len(run("draft_and_critique", {"task": "A haiku"}, ["never good"])[1]) == 7


def test_self_consistency():
    script = [{"reasoning": "...", "answer": answer} for answer in ["12", "13", "12", "12"]]
    assert run("self_consistency", {"question": "3 x 4"}, *script)[0] == {"answer": "12", "agreement": 0.75}


@pytest.mark.parametrize(
    ("cheap", "answer"), [(["a", "a"], "a"), (["a", "b"], "big"), ([http_error(400)] * 2, "big")]
)
def test_cascade(cheap, answer):
    outputs, _ = run("cascade", {"question": "?", "strong": "big"}, *cheap, lambda call: call.body["model"])
    assert outputs == {"answer": answer, "escalated": answer == "big"}


def test_code_review():
    def review(call):
        return ["off by one"] if "bugs" in call.text or "Claims" in call.text else ["false alarm"]

    outputs, calls = run("code_review", {"diff": "+ x[n]"}, review)
    assert outputs == {"verdict": "request_changes", "findings": ["off by one"]}
    assert "false alarm" in calls[3].prompt
    assert run("code_review", {"diff": "+ pass"}, [])[0] == {"verdict": "approve", "findings": []}
