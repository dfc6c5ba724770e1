"""The program that a job runs: `bth`, for as long as the server holds the other end of its stdin."""

import os
import signal
import sys
import threading

from meta_harness.cli import main


def _end_with_the_server() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)  # The job has a process group of its own, which holds its workers.


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    sys.exit(main())
