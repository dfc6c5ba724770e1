import json
import re

from meta_harness.store import open_run

WORDS = ["optimize", "router.bt", "--cases", "tickets.csv", "--json"]


def test_a_run_is_always_kept_and_the_same_folder_resumes_it(bth):
    first = bth(*WORDS, "--evaluations", 40)
    folder = re.search(r"keeping the run in (.+);", first.err)[1]
    assert f"bth report {folder}" in first.err
    with open_run(folder) as run:
        assert run.spent.evaluations == json.loads(first.out)["evaluations"]
    more = bth(*WORDS, "--evaluations", 80, "--run-dir", folder, "--workers", 2, "--proposals", 3)
    assert 40 < json.loads(more.out)["evaluations"] <= 80

    bth.edit("tickets.csv", "hello", "goodbye", source="tickets.csv")
    refused = bth(*WORDS, "--evaluations", 99, "--run-dir", folder)
    assert (refused.code, refused.out) == (2, "")
    assert "the training cases changed since this run began" in refused.err


def test_workers_are_here_or_on_a_cluster(bth):
    done = bth(*WORDS, "--workers", 2, "--scheduler", "tcp://127.0.0.1:1")
    assert (done.code, "not both" in done.err) == (2, True)
