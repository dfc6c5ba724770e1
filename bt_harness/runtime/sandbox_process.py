"""The process that stands between a program and pydantic-monty, and the messages that the two exchange.

Monty's client starts threads that a fork does not survive: in the child it hangs, and it can hang the parent
too. Nor can Ctrl-C interrupt it. So it lives in a process of its own, which runs this file as a script. For a
quick start the file imports nothing of `bt_harness`.

Written code does not run here either, but in Monty's interpreter, in a process below this one.

    program:  (code, arguments, names of leaves, limits)
    sandbox:  ("leaf", name, args, kwargs)        answered by (True, value) or (False, message)
    sandbox:  ("value", value, printed)  or  ("error", code, message, line, printed)
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import os
import pickle
import sys
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

MAX_SIZE = 10_000_000
"""Characters in a value that goes in or out, where each item of a container counts as ten."""
MAX_DEPTH = 100
MAX_PRINTED = 2000

_SCALARS = {type(None), bool, float, decimal.Decimal}
_SCALARS |= {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}
_NO_CLOCK_OR_CHANCE: Any = {"datetime": "call_host", "sleep": "call_host", "random_start": "call_host"}
"""They are asked of a host that has no answer."""
_HEADER = 8
_PIPE_BYTES = 1 << 16


def send(pipe: int, message: object) -> None:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    left = memoryview(len(body).to_bytes(_HEADER) + body)
    while left:
        left = left[os.write(pipe, left) :]


def receive(pipe: int) -> Any:
    """The next message. The two ends take turns, so the pipe holds no more than that one.

    Both run this file's code, and send nothing but `plain` values.
    """
    message = bytearray()
    while len(message) < _HEADER or len(message) < _HEADER + int.from_bytes(message[:_HEADER]):
        part = os.read(pipe, _PIPE_BYTES)
        if not part:
            raise EOFError
        message += part
    return pickle.loads(memoryview(message)[_HEADER:])


def plain(value: Any) -> Any:
    """A copy that is nothing but data. Records become dicts, and enums and arrays their values.

    Raises `TypeError` for any other object, and `OverflowError` for a value that is too large.
    """
    room = MAX_SIZE

    def check_room() -> None:
        if room < 0:
            raise OverflowError(f"it is over the limit of {MAX_SIZE:,} characters, or a tenth as many items")

    def copy(part: Any, depth: int) -> Any:
        nonlocal room
        kind = type(part)
        if kind is str or kind is bytes:
            room -= len(part)
        elif kind is int:
            room -= part.bit_length() // 3
        elif kind not in _SCALARS:
            return copy_container(_unwrapped(part), depth + 1)
        check_room()
        return part

    def copy_container(part: Any, depth: int) -> Any:
        nonlocal room
        if depth > MAX_DEPTH:
            raise OverflowError(f"it nests more than {MAX_DEPTH} deep")
        if type(part) not in (dict, list, tuple, set, frozenset):
            return copy(part, depth)
        room -= 10 * len(part)
        check_room()
        if type(part) is dict:
            return {copy(key, depth): copy(item, depth) for key, item in part.items()}
        return type(part)([copy(item, depth) for item in part])

    return copy(value, 0)


def _unwrapped(value: Any) -> Any:
    kind = type(value)
    if kind in (dict, list, tuple, set, frozenset):
        return value
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(kind, "model_fields"):
        return {name: getattr(value, name) for name in kind.model_fields}
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "tolist"):
        return value.tolist()
    if isinstance(value, str):
        return "".join(value)  # `str` would ask the subclass for its own text.
    if isinstance(value, list):
        return list(value)
    if isinstance(value, tuple):
        return tuple(value)
    # Monty hands over an object of the sandbox as a stand-in that knows its class.
    name = getattr(value, "name", "") if "Monty" in kind.__name__ else kind.__name__
    raise TypeError(f"it holds a {name}")


def serve() -> None:
    """Answer calls until the program closes the pipe."""
    import pydantic_monty

    with pydantic_monty.Monty(max_processes=1) as pool:
        while True:
            code, arguments, leaves, limits = receive(0)
            # Each checkout is a new interpreter, so nothing is left of an earlier call.
            with pool.checkout(limits=limits, os_policy=_NO_CLOCK_OR_CHANCE) as session:
                send(1, _answer(session, code, arguments, leaves, limits["max_feed_duration_secs"]))


def _answer(session: Any, code: str, arguments: Any, leaves: list[str], seconds: float) -> Any:
    monty = sys.modules["pydantic_monty"]
    printed = ""
    deadline = time.monotonic() + seconds

    def check_time() -> None:
        # Monty's own clock stands still while it waits for us.
        if time.monotonic() > deadline:
            raise TimeoutError("time limit exceeded")

    def keep(stream: str, text: str) -> None:
        nonlocal printed
        check_time()
        printed += text[: MAX_PRINTED - len(printed)]

    def call_leaf(name: str, /, *args: Any, **kwargs: Any) -> Any:
        check_time()
        send(1, ("leaf", name, plain(args), plain(kwargs)))
        succeeded, value = receive(0)
        if not succeeded:
            raise ValueError(value)
        return value

    lookup = {name: partial(call_leaf, name) for name in leaves}
    try:
        value = session.feed_run(code, inputs=arguments, external_lookup=lookup, print_callback=keep)
    except monty.MontyCrashedError as error:
        cause = "time_limit" if error.timed_out else "sandbox_crashed"
        return "error", cause, str(error), None, printed
    except monty.MontyError as error:
        return "error", *_described(error), printed
    try:
        return "value", plain(value), printed
    except (TypeError, OverflowError) as error:
        return "error", "invalid_value", f"its result cannot leave the sandbox, since {error}", None, printed


def _described(error: Any) -> tuple[str, str, int | None]:
    """An error's code, its message, and the line of the innermost function that was running."""
    message = str(error)[:2000]
    frames = error.traceback() if hasattr(error, "traceback") else []
    line = frames[-1].line if frames else None
    if message.startswith("TimeoutError") and "time limit" in message:
        return "time_limit", message, line
    if message.startswith("MemoryError"):
        return "memory_limit", message, line
    return "leaf_error", message, line


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    serve()
