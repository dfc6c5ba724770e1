import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from py_trees.behaviour import Behaviour

from bt_harness import ConfigurationError, Harness, Library, Status
from meta_harness import answered_right, measure, read_cases
from meta_harness.cli import main

SPEC = "tree share(n: int) -> each\n  set each = 6 / n\n"


def lines(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").split("\n")[:-1]]


async def test_each_run_is_a_private_line(tmp_path):
    harness = Harness(SPEC, log=tmp_path / "logs" / "runs.jsonl")
    harness.run({"n": 2})
    await harness.arun({"n": 0})
    good, bad = lines(tmp_path / "logs" / "runs.jsonl")
    assert (good["inputs"], good["outputs"], good["status"]) == ({"n": 2}, {"each": 3}, "success")
    assert (bad["status"], "division by zero" in bad["error"]) == ("error", True)
    assert good["spec"] == harness.spec.digest != harness.edited(SPEC.replace("6", "7")).spec.digest
    assert (tmp_path / "logs" / "runs.jsonl").stat().st_mode & 0o077 == 0


def test_inputs_are_logged_as_they_came(tmp_path):
    library = Library()
    library.action(lambda items: items.append("added"), name="grow")
    harness = Harness("tree t(items: list)\n  action grow(items)\n", library, log=tmp_path / "log")
    harness.run({"items": ["é\n"]})
    assert lines(tmp_path / "log")[0]["inputs"] == {"items": ["é\n"]}


def test_threads_share_a_log_that_may_be_rotated(tmp_path):
    harness = Harness(SPEC, log=tmp_path / "log")
    (tmp_path / "log").rename(tmp_path / "log.1")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: harness.run({"n": n}), range(1, 201)))
    assert sorted(line["inputs"]["n"] for line in lines(tmp_path / "log")) == list(range(1, 201))


def test_a_log_that_cannot_be_written_is_refused_at_first_and_later_stops_nothing(tmp_path, caplog):
    with pytest.raises(ConfigurationError, match="cannot log runs there"):
        Harness(SPEC, log=tmp_path)
    harness = Harness(SPEC, log=tmp_path / "log")
    (tmp_path / "log").unlink()
    (tmp_path / "log").mkdir()
    assert harness.run({"n": 2}).outputs == {"each": 3}
    assert "logging a run" in caplog.text


def test_a_log_becomes_cases_and_scoring_adds_nothing_to_it(tmp_path, capsys):
    log = tmp_path / "runs.jsonl"
    harness = Harness(SPEC, log=log)
    for n in (1, 0, 2):
        harness.run({"n": n})
    cases = read_cases(log, harness)
    assert cases == [{"n": 1, "each": 6}, {"n": 2, "each": 3}]
    assert measure(harness, answered_right, cases).objectives == [1]
    assert len(lines(log)) == 3
    (tmp_path / "new.bt").write_text(SPEC.replace("6 / n", "6"))
    assert main(["score", str(tmp_path / "new.bt"), "--cases", str(log)]) == 0
    assert "0.5 (2 cases)" in capsys.readouterr().out


def test_a_logged_run_hands_its_resources_to_a_behaviours_setup(tmp_path):
    class Greet(Behaviour):
        def setup(self, greeted):
            self.greeted = greeted

        def update(self):
            self.greeted.append("hello")
            return Status.SUCCESS

    library, greeted = Library(), []
    library.action(Greet)
    harness = Harness("tree t\n  action Greet", library, log=tmp_path / "runs.jsonl")
    assert harness.run(resources=[{"greeted": greeted}]).outcome == "success"
    assert greeted == ["hello"]
