"""What must not be mixed into a run, or written over it."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from bt_harness import ConfigurationError, HarnessError, Model
from meta_harness.loading import load_function, load_library
from meta_harness.store import StoreError, open_run
from tests.counting_up import CASES, answering, count_up, course_of

MODULE = """
import os
from bt_harness import Library
library = Library()
BAR, CALLS, PID = 4, [], os.urandom(4)

@library.action
def leaf(x: int = 1) -> int:
    return x + 1

def is_enough(n, case):
    return n >= case * BAR

def evaluate(harness, case):
    CALLS.append(PID)
    return is_enough(harness.run().outputs["n"], case)
"""


def dump(folder):
    with closing(sqlite3.connect(folder / "run.sqlite")) as database:
        return [line for line in database.iterdump() if "'journal'" not in line]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"train": [*CASES[:-1], 99]}, "the training cases"),
        ({"test": [1]}, "the test cases"),
        ({"base": answering(5)}, "the base spec"),
        ({"seed": 1}, "seed"),
        ({"minimize": "size"}, "minimize"),
        ({"evaluate": lambda harness, case: 1}, "the evaluator"),
    ],
)
def test_another_problem_is_refused_and_nothing_is_lost(tmp_path, change, named):
    count_up(evaluations=60, run_dir=tmp_path)
    before = dump(tmp_path)
    with pytest.raises(StoreError, match=f"{named} changed since this run began"):
        count_up(**{"evaluations": 90, "run_dir": tmp_path} | change)
    assert sorted(dump(tmp_path)) == sorted(before)
    assert count_up(evaluations=90, run_dir=tmp_path).evaluations > 60


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("import os", "# A comment moves every line.\nimport os", None),
        ("x + 1", "x + 2", "the library's leaf leaf"),
        ("x: int = 1", "x: float = 1", "the library's leaf leaf"),
        ("n >= case", "n > case", "the evaluator"),
        ("= 4, []", "= 5, []", "the evaluator"),
    ],
)
def test_code_is_compared_by_what_it_does(tmp_path, monkeypatch, old, new, named):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(text, name, evaluations):
        (file := tmp_path / f"{name}.py").write_text(text)
        try:
            library, evaluate = load_library(str(file)), load_function(str(file))
            return count_up(evaluate, evaluations, library=library, run_dir=tmp_path / "run")
        finally:
            del sys.modules[name]

    run(MODULE, "as_it_was", 60)
    if named:
        with pytest.raises(StoreError, match=f"{named} changed .* delete .*code.json"):
            run(MODULE.replace(old, new), "as_it_is", 90)
        (tmp_path / "run/code.json").unlink()
    assert run(MODULE.replace(old, new), "as_it_is", 90).evaluations > 60


def test_cases_that_are_objects_are_compared_by_content(tmp_path):
    class Case:
        def __init__(self, size):
            self.size, self.tags, self.me, self.plain = size, {"a", "b", size}, self, object()

    def run(sizes, evaluations):
        return count_up(lambda harness, case: 1, evaluations, train=map(Case, sizes), run_dir=tmp_path)

    run([1, 2], 20)
    assert run([1, 2], 40).evaluations > 20
    with pytest.raises(StoreError, match="the training cases"):
        run([1, 3], 60)


def test_a_second_search_is_refused_while_the_first_is_live(tmp_path):
    seen = []

    def intrude(progress):
        if not seen:
            with pytest.raises(StoreError) as refusal:
                count_up(run_dir=tmp_path)
            code = "import sys; from meta_harness.store import open_run; print(open_run(sys.argv[1]).state)"
            other = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
            seen.extend([refusal.value.code, other.stdout])

    def evaluate(harness, case, calls=[]):  # noqa: B006
        calls.append(case)
        if len(calls) == 30:
            intrude(None)
        return 1

    count_up(evaluate, 60, run_dir=tmp_path)
    assert seen == ["run_in_use", "running\n"]


@pytest.mark.parametrize(
    ("script", "message"),
    [("PRAGMA user_version = 3", "a newer version"), ("PRAGMA application_id = 0", "other program")],
)
def test_a_newer_or_foreign_store_is_left_as_it_is(tmp_path, script, message):
    count_up(evaluations=60, run_dir=tmp_path)
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as database:
        database.execute(script)
    before = (tmp_path / "run.sqlite").read_bytes()
    for use in (lambda: open_run(tmp_path), lambda: count_up(run_dir=tmp_path)):
        with pytest.raises(StoreError, match=message):
            use()
    assert (tmp_path / "run.sqlite").read_bytes() == before


def test_what_is_no_run_directory(tmp_path):
    (tmp_path / "run.sqlite").write_text("not a database, though it is long enough to have a header " * 3)
    for place in (tmp_path, tmp_path / "run.sqlite" / "below"):
        with pytest.raises(StoreError, match="cannot use it as a run directory"):
            count_up(run_dir=place)
    with pytest.raises(StoreError, match="there is no run here"):
        open_run(tmp_path / "missing")
    with pytest.raises(ConfigurationError, match="run_dir must be"):
        count_up(run_dir=3)


@pytest.mark.skipif(sys.platform == "win32", reason="it limits the size of files")
@pytest.mark.parametrize("room", [2000, 150_000])
def test_a_full_disk_stops_the_run_which_then_resumes(tmp_path, room):
    code = (
        "import resource, sys; from tests.counting_up import count_up\n"
        "from meta_harness.store import StoreError\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))\n"
        "try: count_up(evaluations=1500, run_dir=sys.argv[1], train=range(1, 60))\n"
        "except StoreError as error: print(error)"
    )
    command = [sys.executable, "-B", "-c", code, tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert "the disk is full" in done.stdout, done.stdout + done.stderr
    resumed, unbroken = (
        count_up(evaluations=1500, run_dir=tmp_path / name, train=range(1, 60))
        for name in ("run", "unbroken")
    )
    assert course_of(resumed) == course_of(unbroken)


def test_a_call_cache_that_cannot_be_written_stops_the_run_and_scores_nothing(tmp_path):
    (tmp_path / "calls.sqlite").mkdir()
    options = {
        "base": 'tree t -> out\n  action llm("hello") -> out\n',
        "model": Model("m", create_adapter=lambda config: lambda request: "hi"),
    }
    with pytest.raises(HarnessError, match="cannot hold model calls"):
        count_up(lambda harness, case: len(harness.run().outputs), run_dir=tmp_path, **options)
    with open_run(tmp_path) as run:
        assert run.spent.evaluations == 0


@pytest.mark.parametrize(
    "damage",
    ["facts SET value", "candidates SET parents", "results SET outcomes", "evaluations SET lines"],
)
def test_a_damaged_value_is_named(tmp_path, damage):
    count_up(evaluations=60, run_dir=tmp_path)
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as database, database:
        database.execute(f"UPDATE {damage} = x'5b31'")
    with pytest.raises(StoreError, match=r"run\.sqlite is damaged"), open_run(tmp_path) as run:
        [run.results(row.id) for row in run.candidates()]
