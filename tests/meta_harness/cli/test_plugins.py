import json
import sys
from pathlib import Path

import pytest

from tests import acme_plugin

SEARCH = "bth optimize guess.bt --plugin acme --evaluate is-42 --target 1 --seconds 90 --run-dir run"
THREADED = """
import threading, bt_harness
library = bt_harness.Library()
threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


@pytest.fixture(autouse=True)
def _acme(install, bth):
    install("bth_acme", Path(acme_plugin.__file__).read_text(), acme="Acme")
    bth.write("guess.bt", acme_plugin.BEST.replace("8675309", "1"))


def lives():
    steps = {}
    for line in Path("site/life.log").read_text().splitlines():
        steps.setdefault(line.split()[1], []).append(line.split()[0])
    return list(steps.values())


def test_a_plugin_is_listed_but_off_until_it_is_named_and_checking_starts_nothing(bth, monkeypatch):
    assert "bth_acme 1.2  bth_acme:Acme" in bth("plugins").out
    assert "unknown action 'secret'" in bth("check", "guess.bt").err
    assert bth("check", "guess.bt", "--plugin", "acme").code == 0
    code, _, err = bth("check", "guess.bt", "--plugin", "acne")
    assert (code, err) == (2, "the plugin 'acne' is not installed; did you mean 'acme'?\n")
    monkeypatch.setenv("BTH_PLUGINS", "btcpp, acme")
    assert bth("check", "guess.bt").code == 0
    assert not Path("site/life.log").exists()


def test_a_provider_answers_and_what_a_plugin_prints_stays_off_stdout(bth):
    bth.write("ask.bt", 'tree ask -> reply\n  action llm("Hello") -> reply\n')
    done = bth.shell("bth run ask.bt --plugin acme --model acme/small")
    assert json.loads(done.out)["content"] == {"reply": "from acme"}
    assert lives() == [["start", "close"]]


def test_a_misspelled_evaluator(bth):
    done = bth.shell("bth score guess.bt --plugin acme --evaluate is-43")
    assert (done.code, done.out) == (2, "")
    assert "did you mean 'is-42'?" in done.err


def test_its_proposer_and_evaluator_search_and_its_panels_report(bth):
    done = bth.shell(SEARCH)
    assert (done.code, done.out) == (0, acme_plugin.BEST), done.err
    page = bth.shell("bth report run --plugin acme --out -").out
    assert page.startswith("<!")
    assert all(part in page for part in ("&lt;Plain&gt;", "best &lt;", "<b>bold</b>"))


@pytest.mark.parametrize("library", ["", "--library threaded.py"], ids=["forked", "spawned"])
def test_each_worker_starts_and_closes_its_own_copy(bth, library):
    bth.write("threaded.py", THREADED)
    bth.write("cases.csv", "k\n" + "".join(f"{k}\n" for k in range(8)))
    done = bth.shell(f"{SEARCH} --cases cases.csv --workers 2 {library}")
    assert (done.code, done.out) == (0, acme_plugin.BEST), done.err
    assert len(lives()) > 1
    # A worker that is still starting when the search ends is killed.
    assert lives().count(["start", "close"]) > 1


def test_pytest_takes_plugins(bth):

    done = bth.shell(f"{sys.executable} -m pytest -q -p no:cacheprovider guess.bt --bt-plugin acme")
    assert "1 passed" in done.out
