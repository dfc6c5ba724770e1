"""The operator's library, in the server's tests."""

import threading

import trio

from bt_harness import Library
from bt_harness.sessions import add_ask_person

library = Library()
add_ask_person(library)
began, halted = threading.Semaphore(0), threading.Semaphore(0)


@library.action
async def linger() -> None:
    began.release()
    try:
        await trio.sleep_forever()
    finally:
        halted.release()


@library.action
def explode() -> None:
    raise ValueError("boom")
