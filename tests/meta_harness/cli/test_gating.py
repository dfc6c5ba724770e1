"""Ways in which a pull request could pass unmeasured, or a job end with nothing to show."""

import sys
from pathlib import Path

import pytest

from tests.meta_harness.cli.conftest import ROUTER, TICKETS

COMMIT = (
    "git init -q && git add specs && git -c user.name=t -c user.email=t@t commit -qm t && cp -r specs old"
)


@pytest.fixture
def specs(bth):
    bth.write("specs/a.bt", ROUTER)
    bth.write("specs/a.cases.csv", TICKETS)
    assert bth.shell(COMMIT).code == 0


@pytest.mark.parametrize("against", ["", ".", "specs", "specs/a.bt"])
def test_a_spec_is_never_its_own_baseline(bth, specs, against):
    done = bth("score", "specs", "--against", against)
    assert (done.code, done.out) == (2, "")
    assert ("with itself" if against else "is empty") in done.err


def test_a_spec_that_cannot_be_read_hides_no_other(bth):
    Path("a.bt").write_bytes(b"\xff\x00\xe9")
    done = bth("score", ".", "--junit", "junit.xml")
    assert (done.code, "a.bt:1:1: " in done.out, "router.bt: 0." in done.out) == (2, True, True)
    assert 'failures="1"' in Path("junit.xml").read_text()


def test_a_misspelled_cost_is_refused_before_there_is_an_old_spec(bth):
    assert bth("score", "router.bt", "--cases", "tickets.csv", "--minimize", "scoer").code == 2


def test_a_fault_of_our_own_is_one_line(bth, monkeypatch):
    monkeypatch.setattr("meta_harness.ci.gate.Gate.judge", lambda *_: 1 / 0)
    done = bth("score", "router.bt")
    assert (done.code, done.err.count("\n"), "BTH_DEBUG=1" in done.err) == (1, 1, True)


def test_a_moved_spec_is_still_compared(bth, specs):
    bth.shell("cd specs && mkdir sub && git mv a.bt sub/b.bt && git mv a.cases.csv sub/b.cases.csv")
    bth.edit("specs/sub/b.bt", "refund", "zebra")
    done = bth("score", "specs", "--against", "HEAD")
    assert done.code == 1
    assert "worse than HEAD:specs/a.bt" in done.out


@pytest.mark.parametrize("against", ["HEAD", "old"])
def test_losing_its_cases_fails_a_spec(bth, specs, against):
    Path("specs/a.cases.csv").rename("specs/a.csv")
    done = bth("score", "specs", "--against", against)
    assert done.code == 1
    assert f"{against} has a.cases.csv" in done.out
    assert "if a.csv holds its cases, name it a.cases.csv" in done.out


@pytest.mark.parametrize(
    ("name", "text"),
    [("Router.Cases.CSV", TICKETS), ("router.cases.json", '[{"text": "refund", "label": "billing"}]')],
)
def test_cases_are_found_however_they_were_saved(bth, name, text):
    bth.write(name, text)
    assert "not executed" not in bth("score", "router.bt").out


def test_unreadable_cases_fail_their_spec_and_the_reports_are_still_written(bth, specs):
    bth.write("specs/a.cases.csv", TICKETS + "hello,sales\n")
    bth.write("specs/b.bt", ROUTER)
    done = bth("score", "specs", "--github", "--junit", "junit.xml")
    assert done.code == 2
    assert "::error file=specs/a.bt,line=1,col=1,title=bth::specs/a.cases.csv:6:" in done.out
    assert 'tests="2" failures="1"' in Path("junit.xml").read_text()


def test_yes_and_no_answer_an_untyped_output(bth):
    bth.write("water.bt", "tree water(moisture: float) -> on\n  set on = moisture < 0.3\n")
    bth.write("water.cases.csv", "moisture,on\n0.1,Yes\n0.5,no\n0.6,yes\n0.7,maybe\n")
    assert bth("score", "water.bt").out.startswith("water.bt: 0.5 (4 cases)\n")


def test_an_environment_in_the_project_is_not_checked(bth):
    bth.write("venv/lib/site-packages/other/broken.bt", "not a spec")
    assert bth("check", ".").code == 0


def test_advice_names_the_option(bth):
    bth.write("ask.bt", 'tree ask(text: str) -> label\n  action llm("{text}") -> label\n')
    assert "pass --model NAME" in bth("score", "ask.bt", "--cases", "tickets.csv").out
    bth.write("own.bt", "tree own\n  action fly\n")
    assert "pass --library FILE.py" in bth("check", "own.bt").err


def test_a_missing_extra_is_a_message(bth):
    program = (
        "import sys; sys.modules['mcp'] = None; from meta_harness.cli import main; sys.exit(main(['mcp']))"
    )
    done = bth.shell(f'{sys.executable} -c "{program}"')
    assert (done.code, done.err) == (2, 'MCP needs an extra: pip install "meta-bt-harness[mcp]"\n')
