"""How many workers one search keeps busy on a Dask cluster, when an evaluation is a sleep.

A worker here is a thread of one of four Dask worker processes, behind a real scheduler on this machine.
Usage: scale_cluster.py [WORKERS [SECONDS_FOR_A_CASE [SECONDS_IN_ALL [PROPOSALS]]]]
"""

import logging
import sys
import tempfile

from distributed import Client, SubprocessCluster
from scale_problem import search, sleeping

from meta_harness import Budget, Trials
from meta_harness.store import open_run

PROCESSES = 4
JOBS_FOR_A_WORKER = 1.5
"""So many may have been sent, and not have finished, when the search ends."""


def stop_profiling(dask_worker) -> None:
    """Dask's profiler samples every thread, and so would take these few cores for itself."""
    if profiler := dask_worker.periodic_callbacks.get("profile"):
        profiler.stop()


def main(workers: float = 1000, seconds: float = 6, total: float = 240, proposals: float = 0) -> None:
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    threads, trials = int(workers) // PROCESSES, Trials(proposals=int(proposals) or None)
    with (
        SubprocessCluster(n_workers=PROCESSES, threads_per_worker=threads, **place) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        client.wait_for_workers(PROCESSES)
        client.run(stop_profiling)
        options = {"budget": Budget(seconds=total), "trials": trials, "run_dir": folder}
        result = search(sleeping(seconds), workers=client, **options)
        with open_run(folder) as run:
            used = sum(candidate.evaluations for candidate in run.candidates())
    # Only finished evaluations count, and only their sleep; the time is that of the whole search.
    finished = result.evaluations - JOBS_FOR_A_WORKER * workers
    busy, useful = (count * seconds / result.seconds / workers for count in (finished, used))
    print(
        "| Workers | A case takes | Run | Proposals | Busy | On cases that races used |\n" + "|---" * 6 + "|"
    )
    print(f"| {workers:g} | {seconds:g} s | {result.seconds:.0f} s | {result.proposals:,} ", end="")
    print(f"| {busy:.0%} | {useful:.0%} |")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
