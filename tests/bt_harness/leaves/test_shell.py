import fcntl
import os
import shlex
import sys

import pytest
import trio

from bt_harness import ConfigurationError, Harness, Library, SpecError
from bt_harness.leaves import add_shell

SPEC = "tree t(command: list[str]) -> out\n  action shell(command) -> out\n"
PYTHON = [sys.executable, "-S", "-c"]
# Locks a file, leaves a child behind that shares the lock, and says so through a pipe.
LINGER = """
import fcntl, os, time
lock = open("lock", "w"); fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork() == 0: time.sleep(600)
if os.path.exists("started"): open("started", "w").close(); time.sleep(600)
"""


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "inside.txt").write_text("inside")
    (tmp_path / "outside.txt").write_text("outside")
    (tmp_path / "work" / "link").symlink_to(tmp_path / "outside.txt")
    return tmp_path / "work"


def harness(work, allow=("cat", "echo safe"), **options):
    library = Library()
    add_shell(library, allow=[*allow, shlex.join(PYTHON)], directory=work, **options)
    return Harness(SPEC, library)


def wait_until_unlocked(work):
    with (work / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def test_no_library_has_it_unasked():
    with pytest.raises(SpecError, match="shell"):
        Harness(SPEC)


def test_it_runs_in_its_directory_and_reports_failure_as_data(work):
    out = harness(work).run({"command": ["cat", "inside.txt", "absent"]}).outputs["out"]
    assert (out["exit_code"], out["stdout"], out["truncated"]) == (1, "inside", False)
    assert "absent" in out["stderr"]


def test_no_shell_reads_the_arguments(work):
    text = "$HOME; touch made `touch made` * > made"
    assert harness(work).run({"command": ["echo", "safe", text]}).outputs["out"]["stdout"] == f"safe {text}\n"
    assert not (work / "made").exists()


@pytest.mark.parametrize(
    "command",
    [
        [],
        ["touch", "made"],
        ["echo", "other"],
        ["./cat"],
        ["cat inside.txt"],
        ["cat", "a\0b"],
        ["cat", "../outside.txt"],
        ["cat", "OUTSIDE"],
        ["cat", "link"],
        ["cat", "--file=../outside.txt"],
        ["cat", "-nf../outside.txt"],
        ["cat", "-flink"],
    ],
)
def test_what_is_not_allowed_is_refused(work, command):
    command = [word.replace("OUTSIDE", str(work.parent / "outside.txt")) for word in command]
    assert harness(work).run({"command": command}).error.code == "not_allowed"


def test_confinement_can_be_lifted(work):
    assert (
        harness(work, confine=False).run({"command": ["cat", "link"]}).outputs["out"]["stdout"] == "outside"
    )


def test_keys_do_not_reach_the_program(work, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "made-up")
    command = [*PYTHON, "import os; print(os.getenv('SOME_API_KEY'), os.getenv('GIVEN'))"]
    assert harness(work, env={"GIVEN": "1"}).run({"command": command}).outputs["out"]["stdout"] == "None 1\n"


def test_output_is_cut_and_the_exit_code_is_still_real(work):
    command = [*PYTHON, "import sys; sys.stdout.buffer.write(b'\\xff' + b'x' * 2_000_000); sys.exit(3)"]
    out = harness(work, max_output=4).run({"command": command}).outputs["out"]
    assert out == {"exit_code": 3, "stdout": "\ufffdxxx", "stderr": "", "truncated": True}


def test_the_time_limit_stops_it(work):
    assert (
        harness(work, ["sleep"], seconds=0.05).run({"command": ["sleep", "600"]}).error.code == "time_limit"
    )


def test_what_it_leaves_running_is_ended(work):
    assert harness(work).run({"command": [*PYTHON, LINGER]}).outputs["out"]["exit_code"] == 0
    wait_until_unlocked(work)


async def test_halting_the_node_ends_the_program_and_its_children(work):
    os.mkfifo(work / "started")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(harness(work).arun, {"command": [*PYTHON, LINGER]})
        await trio.Path(work / "started").read_text()
        with (work / "lock").open() as lock, pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        nursery.cancel_scope.cancel()
    wait_until_unlocked(work)


@pytest.mark.parametrize(
    "options",
    [
        {"allow": "ls"},
        {"allow": []},
        {"allow": [""]},
        {"allow": ["no-such-program"]},
        {"directory": "absent"},
        {"seconds": 0},
    ],
)
def test_bad_settings_are_refused(work, options):
    with pytest.raises(ConfigurationError):
        add_shell(Library(), **{"allow": ["ls"], "directory": work} | options)
