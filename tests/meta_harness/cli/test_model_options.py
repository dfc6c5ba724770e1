import json
import pickle
from pathlib import Path

import PIL.Image
import pytest

from bt_harness.plugins import Plugins
from meta_harness.cli.model_options import ModelOptions
from meta_harness.cli.options import AgentOptions
from tests.model_server import ModelServer

TWO = """tree t -> a, b
  sequence
    action llm("hi") -> a
    action llm("hi", model="large") -> b
"""


def test_a_second_model_runs_with_settings_of_its_own_and_replays(bth):
    bth.write("two.bt", TWO)
    command = ["run", "two.bt", "--model", "small", "--reasoning", "none"]
    second = ["--allow-model", "large", "--reasoning", "large=high", "--extra-body", 'large={"top_k": 2}']
    with ModelServer(lambda call: call.body["reasoning_effort"]) as server:
        assert "--allow-model large" in bth(*command, "--base-url", server.url).out
        done = bth(
            *command, *second, "--base-url", server.url, "--header", "X-Team: a=b", "--record", "calls"
        )
    assert json.loads(done.out)["content"] == {"a": "none", "b": "high"}
    assert [(c.body.get("top_k"), c.headers["x-team"]) for c in server.calls[1:]] == [
        (None, "a=b"),
        (2, "a=b"),
    ]
    assert bth(*command, *second, "--replay", "calls").out == done.out


@pytest.mark.parametrize(
    ("flag", "value", "clue"),
    [
        ("--reasoning", "lots", "one of none"),
        ("--reasoning", "smal=low", "does not use"),
        ("--price", "3", "0.25,2"),
        ("--price", "-1,2", "0.25,2"),
        ("--rate-limit", "0", "a minute"),
        ("--extra-body", "[1]", "JSON object"),
        ("--header", "secret", "NAME: VALUE"),
    ],
)
def test_a_bad_value_is_refused_by_its_flag(bth, flag, value, clue):
    done = bth("run", "router.bt", "--model", "ollama/small", flag, value)
    assert (done.code, flag in done.err, clue in done.err) == (2, True, True)


def test_a_value_that_names_no_model_is_not_the_proposers():
    given = AgentOptions(model_name="ollama/a", context_window=["10", "ollama/c=30"], json_tools=True)
    assert [given.new_model(f"ollama/{name}").context_window for name in "abc"] == [10, None, 30]
    kept = pickle.loads(pickle.dumps(given.alone()))
    assert kept == ModelOptions(context_window=["10", "ollama/c=30"], json_tools=True)
    assert kept.flags() == ["--context-window=10", "--context-window=ollama/c=30", "--json-tools"]
    assert kept.make_model("ollama/a", Plugins()).context_window == 10


def test_a_run_is_logged_but_never_over_its_spec(bth):
    assert bth("run", "router.bt", "-i", "text=hi", "--log", "runs.jsonl").code == 0
    assert json.loads(Path("runs.jsonl").read_text())["outputs"] == {"label": "other"}
    assert bth("run", "router.bt", "-i", "text=hi", "--log", "router.bt").code == 2


def test_an_image_is_given_by_its_path(bth):
    PIL.Image.new("RGB", (2, 2)).save("dot.png")
    bth.write("see.bt", 'tree t(photo: image) -> a\n  action llm("See {photo}") -> a')
    with ModelServer() as server:
        command = ["run", "see.bt", "--model", "m", "--base-url", server.url, "-i"]
        assert bth(*command, "photo=dot.png").code == 0
        assert "see.bt: this is not a PNG" in bth(*command, "photo=see.bt").err
    assert [call.prompt for call in server.calls] == ["See [image]"]
