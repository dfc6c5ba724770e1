import json
from pathlib import Path

import pytest

from meta_harness.cli import COMMANDS

LEAVES = """
from bt_harness import Library
print("loading")
library = Library()

@library.action
def total(prices: list[float], rate: float) -> float:
    print("adding")
    return sum(prices) / rate
"""
SUM = "tree add(prices: list[float], rate: float = 1) -> sum\n  action total(prices, rate) -> sum\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_listed_and_explains_itself(bth, name):
    assert f"  {name} " in bth().out
    done = bth(name, "--help")
    assert (done.code, done.out.split()[:3]) == (0, ["Usage:", "bth", name])


def test_bad_usage_exits_2(bth):
    assert bth("chek").code == bth("check").code == bth("check", "router.bt", "--nope").code == 2
    assert bth("check", "gone.bt") == (2, "", "gone.bt: No such file or directory\n")


def test_check_reports_every_bad_spec(bth):
    assert bth("check", "router.bt").code == 0
    bth.edit("more/a.bt", "mentions", "mention")
    bth.write("more/b.bt", "tree\n")
    bth.write("more/.hidden/c.bt", "tree\n")
    done = bth("check", "more", "router.bt")
    assert done.code == 1
    first, second = done.err.splitlines()
    assert first == "more/a.bt:5:7: unknown condition 'mention'; did you mean 'mentions'?"
    assert second.startswith("more/b.bt:1:")


def test_externs_need_no_library(bth):
    bth.write("dock.bt", "extern action dock(bay: int)\ntree t\n  action dock(2)\n")
    assert bth("check", "dock.bt").code == 0
    assert bth("show", "dock.bt").out == "tree t\n└── action dock(2)\n"
    verdict = json.loads(bth("score", "dock.bt", "--json").out)
    assert (verdict["valid"], verdict["executed"]) == (True, False)
    assert verdict["score"] > 0


def test_fmt_keeps_comments_line_ends_and_permissions(bth):
    bth.write("a.bt", "tree t( n:int )\r\n\t# why\r\n\tcheck n>1\r\n")
    Path("a.bt").chmod(0o640)
    done = bth("fmt", "--check", "a.bt", "router.bt")
    assert (done.code, "+  check n > 1" in done.out, "router" in done.out) == (1, True, False)
    assert bth("fmt", "a.bt").code == 0
    assert Path("a.bt").read_bytes() == b"tree t(n: int)\r\n  # why\r\n  check n > 1\r\n"
    assert Path("a.bt").stat().st_mode & 0o777 == 0o640
    assert bth("fmt", "--check", "a.bt") == (0, "", "")


def test_fmt_leaves_a_broken_spec_alone(bth):
    bth.write("a.bt", "tree t\n      check (\n")
    assert bth("fmt", "a.bt").code == 1
    assert Path("a.bt").read_text() == "tree t\n      check (\n"


def test_run_types_its_inputs_and_prints_only_the_result(bth):
    bth.write("leaves.py", LEAVES)
    bth.write("sum.bt", SUM)
    done = bth(
        "run", "sum.bt", "--library", "leaves.py", "--input", "prices=[1, 2]", "-i", "rate=2", "--trace"
    )
    assert json.loads(done.out) == {
        "type": "TOOL_RESULT",
        "id": None,
        "status": "success",
        "content": {"sum": 1.5},
    }
    assert done.code == 0
    assert all(word in done.err for word in ["loading", "adding", "action total"])
    done = bth("run", "sum.bt", "-l", "leaves:library", "-i", "prices=[1]", "-i", "rate=0")
    assert (done.code, json.loads(done.out)["error"]["code"]) == (1, "leaf_error")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "missing input 'text'"),
        (["-i", "txt=hi"], "did you mean 'text'"),
        (["-i", "text"], "NAME=VALUE"),
        (["-l", "gone.py"], "gone.py: there is no such file"),
        (["-l", "leaves.py:librar"], "did you mean 'library'"),
        (["-l", "broken.py"], "broken.py:2: importing it raised ZeroDivisionError"),
        (["--replay", "calls.sqlite"], "name it"),
    ],
)
def test_bad_input_is_explained(bth, words, message):
    bth.write("leaves.py", LEAVES)
    bth.write("broken.py", "import os\n1 / 0\n")
    done = bth("run", "router.bt", *words)
    assert (done.code, done.out) == (2, "")
    assert message in done.err


def test_an_output_with_no_json_form_is_an_error_result(bth):
    bth.write("nan.bt", 'tree t -> x\n  set x = float("nan")\n')
    done = bth("run", "nan.bt")
    assert (done.code, json.loads(done.out)["error"]["code"]) == (1, "invalid_output")


def test_a_library_may_have_the_name_of_another_module(bth):
    bth.write("random.py", LEAVES + "import random\nrandom.seed\n")
    bth.write("sum.bt", SUM)
    assert bth("check", "sum.bt", "-l", "random.py").code == 0


def test_tools_chain_across_a_shell_pipe(bth):
    bth.write("shout.bt", "tree shout(label: str, text: str) -> loud\n  set loud = upper(label) + text\n")
    call = json.dumps({"type": "TOOL_CALL", "id": 7, "content": {"text": " refund"}})
    done = bth.shell("bth tool router.bt --carry | bth tool shout.bt", call)
    assert (done.code, done.err) == (0, "")
    assert json.loads(done.out)["content"] == {"loud": "BILLING refund"}


def test_a_reader_that_leaves_causes_no_traceback(bth):
    bth.write("wide.bt", "tree t\n  sequence\n" + f'    check "{"x" * 2000}"\n' * 200)
    done = bth.shell("bth show wide.bt | head -1")
    assert (done.out, done.err) == ("tree t\n", "")


def test_ctrl_c_causes_no_traceback(bth):
    bth.write("leaves.py", "raise KeyboardInterrupt")
    assert bth("check", "router.bt", "-l", "leaves.py") == (130, "", "")


def test_scoring_imports_nothing_heavy(bth):
    done = bth.shell("PYTHONPROFILEIMPORTTIME=1 bth score router.bt --cases tickets.csv")
    imported = {line.split("|")[-1].strip() for line in done.err.splitlines()}
    assert "lark" in imported
    assert imported & {"numpy", "openai", "pydantic", "rich", "trio"} == set()
