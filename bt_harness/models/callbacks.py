"""Calling a user's function, of whatever kind, without stalling the loop."""

import inspect
from collections.abc import Callable
from typing import Any

from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.jobs import in_thread
from bt_harness.runtime.loops import finished, on_shared_loop, running_loop


async def call_back(function: Callable[..., Any], *arguments: Any) -> Any:
    """A plain function may block, so it gets a thread; an async one gets the loop that it was written for."""
    if inspect.iscoroutinefunction(function):
        result = function(*arguments)
    else:
        called = in_thread(lambda: function(*arguments))
        await finished(called)
        result = called.result()
    if not inspect.isawaitable(result):
        return result
    loop = loop_of(function)
    return await (result if loop == running_loop() else on_shared_loop(lambda: result, loop))
