"""An app on a port: Hypercorn's trio worker, on a thread of its own."""

import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import trio
from hypercorn.config import Config
from hypercorn.trio import serve
from starlette.types import ASGIApp

from bt_harness.errors import ConfigurationError
from bt_harness.runtime.jobs import in_thread
from meta_harness.server.bodies import MAX_BODY_BYTES
from meta_harness.server.gateway import log

STALLED_SECONDS = 120
STOP_SECONDS = 10
SWITCH_SECONDS = 0.0002
"""How long a busy thread keeps the interpreter. A reply needs it anew after each call to the system."""


@contextmanager
def serving(app: ASGIApp, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Serve an app on a thread of its own, for the length of a `with` block.

    Args:
        app: What `create_app` made.
        host: The address to listen on. The server has no TLS, so put a proxy in front of any but loopback.
        port: The port, or 0 for any free one.

    Yields:
        The server's URL, once it answers.

    Raises:
        ConfigurationError: It cannot listen there.
    """
    listener = _listen(host, port)
    config = Config()
    host_in_url = f"[{host}]" if ":" in host else host
    address = f"http://{host_in_url}:{listener.getsockname()[1]}"
    config.bind = [f"fd://{listener.detach()}"]
    config.backlog = 1024
    config.graceful_timeout = 0.5
    config.include_server_header = False
    config.websocket_max_message_size = MAX_BODY_BYTES
    config.websocket_ping_interval = 30
    config.errorlog = log
    started: Future[None] = Future()
    stop = threading.Event()

    async def stopped() -> None:
        await trio.to_thread.run_sync(stop.wait, abandon_on_cancel=True)

    async def run() -> None:
        async with trio.open_nursery() as nursery:
            await nursery.start(partial(serve, cast(Any, app), config, shutdown_trigger=stopped))
            started.set_result(None)

    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS)
    ended = in_thread(lambda: trio.run(run))
    try:
        wait([started, ended], return_when=FIRST_COMPLETED)
        if not ended.done():
            yield address
    finally:
        stop.set()
        sys.setswitchinterval(usual)
        # Hypercorn cannot be cancelled while it writes to a client that does not read.
        if wait([ended], STOP_SECONDS).done:
            ended.result()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise ConfigurationError(f"cannot listen on {host}, port {port}: {reason}") from error
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Connections inherit it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_SECONDS * 1000)
    return listener
