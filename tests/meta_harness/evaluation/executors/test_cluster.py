"""Against a real scheduler, with two worker processes, all on the loopback address."""

import logging
import os
import signal
from pathlib import Path

import pytest

from bt_harness import ConfigurationError, Library, Model
from bt_harness.models import Completion
from meta_harness import Budget, optimize
from meta_harness.evaluation.watchdog import ThreadCall
from tests import acme_plugin
from tests.counting_up import Offering, count_up, course_of, reaches

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")


@pytest.fixture(scope="module")
def client():
    place = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **place) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Noting:
    """An evaluator that notes each process in which it is unpacked, and may kill the first to see a gain."""

    def __init__(self, folder, kills=False):
        self.folder, self.kills = folder, kills

    def __setstate__(self, state):
        vars(self).update(state)
        with (self.folder / "unpacked").open("a") as file:
            print(os.getpid(), file=file)

    def __call__(self, harness, case):
        score = reaches(harness, case)
        if self.kills and score and case > 1 and not (self.folder / "killed").exists():
            (self.folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return score


def test_the_run_is_that_of_one_process_and_the_kit_travels_once(client, tmp_path):
    result = count_up(Noting(tmp_path), 150, workers=client.scheduler.address)
    assert course_of(result) == course_of(count_up(evaluations=150))
    unpacked = (tmp_path / "unpacked").read_text().split()
    assert 1 <= len(unpacked) == len(set(unpacked)) <= 2
    assert not any(client.run(lambda dask_worker: [n for n in dask_worker.plugins if "bth" in n]).values())


def test_models_answer_from_the_search(client):
    asked = []
    spec = 'tree t(x: int) -> out\n  action llm("{} {{x}}", max_tokens=10, temperature=0) -> out\n'
    result = count_up(
        lambda harness, case: len(harness.run({"x": case}).outputs["out"]),
        base=spec.format(""),
        train=[1, 2],
        model=Model("m", create_adapter=lambda _: lambda r: asked.append(r) or Completion(r.prompt, 5, 5)),
        proposers=[Offering(spec.format("more"))],
        budget=Budget(tokens=5000),
        workers=client,
    )
    assert (result.best_spec, result.tokens, len(asked)) == (spec.format("more"), 40, 4)


def test_what_a_worker_cannot_load_is_named(client, tmp_path):
    with pytest.raises(ConfigurationError, match=r"a worker cannot load .*FileNotFoundError"):
        count_up(Noting(tmp_path / "missing"), workers=client)


def test_killing_a_worker_changes_nothing(client, tmp_path):
    result = count_up(Noting(tmp_path, kills=True), 200, workers=client)
    assert (tmp_path / "killed").exists()
    assert course_of(result) == course_of(count_up(evaluations=200))


def test_an_address_that_is_none():
    with pytest.raises(ConfigurationError, match="no Dask scheduler answers"):
        count_up(workers="nonsense://127.0.0.1:1")


def test_a_case_that_ends_by_itself_takes_no_lock_that_dasks_profiler_can_hold(monkeypatch):
    calls = []
    monkeypatch.setattr(ThreadCall, "_raise_in_thread", calls.append)
    assert (ThreadCall(lambda: 7).outcome.result(), calls) == (7, [])


def test_each_worker_starts_and_closes_its_own_copy_of_a_plugin(client, install, tmp_path):
    install("acme_on_dask", Path(acme_plugin.__file__).read_text(), acme="Acme")
    with Library(plugins=["acme"]) as library:
        base, evaluate = "tree guess -> n\n  action secret(1) -> n\n", library.plugins.evaluators()["is-42"]
        result = optimize(base, evaluate, library=library, train=range(8), target=1, workers=client)
    assert result.best_spec == acme_plugin.BEST
    steps = [line.split() for line in (tmp_path / "site" / "life.log").read_text().splitlines()]
    started, closed = (sorted(pid for step, pid in steps if step == name) for name in ("start", "close"))
    assert started == closed == sorted(set(started))
    assert set(started) - {str(os.getpid())}
