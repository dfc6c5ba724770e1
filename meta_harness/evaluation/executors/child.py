"""The life of a worker process."""

from __future__ import annotations

import ctypes
import gc
import io
import os
import pickle
import signal
import sys
import threading
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from bt_harness.errors import ConfigurationError
from bt_harness.library import plugins_of
from meta_harness.evaluation.executors.worker import Kit, Worker

_PR_SET_PDEATHSIG = 1


def serve(
    kit: Kit | bytes, jobs: Connection, models: Connection, finished: ctypes.c_long, prints_to_stderr: bool
) -> None:
    """Says None when it is ready, then replies to each job. `finished` counts the current one's cases."""
    gc.freeze()  # Or the collector would walk, and so copy, all that a fork shares with the search.
    # Ctrl-C reaches the whole group; it is the search's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # When memory runs out, the kernel takes a worker and spares the search.
            Path("/proc/self/oom_score_adj").write_text("1000")
    if prints_to_stderr:
        os.dup2(2, 1)
    with suppress(EOFError, ConnectionError):
        try:
            worker = Worker(kit, models.send_bytes)
        except ConfigurationError as error:
            jobs.send(error)
            return
        if worker.kit.model:
            threading.Thread(target=_pass_on_answers, args=(models, worker), daemon=True).start()
        with closing(plugins_of(worker.harness.library)), worker.harness, worker.watchdog:
            jobs.send(None)
            _do_jobs(worker, jobs, finished)


def _do_jobs(worker: Worker, jobs: Connection, finished: ctypes.c_long) -> None:
    def count() -> None:
        finished.value += 1

    # Both ends remember what has been sent, so a spec costs only its edit, and shares its compiled parts.
    stream = io.BytesIO()
    reader = pickle.Unpickler(stream)
    while message := jobs.recv_bytes():
        stream.seek(0)
        stream.truncate()
        stream.write(message)
        stream.seek(1)
        if message[0]:
            reader = pickle.Unpickler(stream)
        reply = worker.do(reader.load(), count)
        finished.value = 0
        jobs.send_bytes(pickle.dumps(reply))


def _pass_on_answers(models: Connection, worker: Worker) -> None:
    with suppress(EOFError, OSError):
        while True:
            worker.deliver(models.recv_bytes())
