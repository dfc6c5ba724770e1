"""The meta tool's evaluators, which get a spec's text: functions, callbacks and duplex tools."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from bt_harness import Harness
from bt_harness.errors import ConfigurationError, ToolError
from bt_harness.protocol import ToolClient
from bt_harness.protocol.streams import member
from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.loops import Task, shared_loop
from meta_harness.evaluation.scores import Score
from meta_harness.evaluation.watchdog import is_done_soon

Payload = dict[str, Any]


class Remote:
    """Answers with content `{score, objectiveScores?, feedback?}`, whichever way the evaluator is called."""

    def __init__(self, evaluator: Any) -> None:
        self._evaluator = evaluator
        self._start: Callable[[Payload], Future[Any]]
        if member(evaluator, "sink") is not None:
            self._client = ToolClient(evaluator)
            self._start = self._call_duplex
        elif not callable(evaluator):
            raise ConfigurationError(
                "an evaluator is a function (payload), a function (payload, callback) or a duplex tool, "
                f"not {type(evaluator).__name__}"
            )
        else:
            self._start = self._call_back if _takes_a_callback(evaluator) else self._call_function

    def evaluate(self, task: str, harness: Harness, case: None) -> Score:
        future = self._start({"spec": str(harness.spec), "task": task})
        try:
            while not is_done_soon(future):
                pass  # Short waits, so that a thread that was given up on can end.
            return _score(future.result())
        finally:
            future.cancel()

    def _call_duplex(self, payload: Payload) -> Future[Any]:
        # Only the spec: to a harness, an input that it does not declare is an error.
        return self._client.submit({"spec": payload["spec"]})

    def _call_function(self, payload: Payload) -> Future[Any]:
        future: Future[Any] = Future()
        self._follow(self._evaluator(payload), future, is_the_answer=True)
        return future

    def _call_back(self, payload: Payload) -> Future[Any]:
        future: Future[Any] = Future()

        def callback(error: object = None, content: object = None) -> None:
            if content is None and _is_a_score(error):
                error = "the callback takes (error, content); call it as callback(None, {...})"
            if not future.done():
                _settle(future, error, content)

        self._follow(self._evaluator(payload, callback), future, is_the_answer=False)
        return future

    def _follow(self, returned: Any, future: Future[Any], is_the_answer: bool) -> None:
        """Await what the evaluator returned, if it is awaitable. Its error, or its answer, ends `future`."""

        def ended(work: Future[Any]) -> None:
            if future.done():
                return
            if error := work.exception():
                future.set_exception(error)
            elif is_the_answer:
                future.set_result(work.result())

        if inspect.isawaitable(returned):
            task = Task(shared_loop(loop_of(self._evaluator)), lambda: returned)
            task.outcome.add_done_callback(ended)
            future.add_done_callback(lambda _: task.cancel() if future.cancelled() else None)
        elif is_the_answer:
            future.set_result(returned)


def _takes_a_callback(function: Callable[..., Any]) -> bool:
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) < 2:
        return False
    second = parameters[1]
    is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return is_positional and second.default is second.empty


def _is_a_score(value: object) -> bool:
    if isinstance(value, Mapping):
        return "score" in value or "objectiveScores" in value
    return isinstance(value, int | float | Score)


def _settle(future: Future[Any], error: object, content: object) -> None:
    if not error:
        future.set_result(content)
    elif isinstance(error, BaseException):
        future.set_exception(error)
    else:
        details = error if isinstance(error, Mapping) else {"message": error}
        future.set_exception(
            ToolError(str(details.get("message", details)), retryable=details.get("retryable") is True)
        )


def _score(content: Any) -> Score:
    if isinstance(content, Score):
        return content
    if not isinstance(content, Mapping):
        return Score(content)
    score: Any = content.get("score")
    objectives = content.get("objectiveScores")
    feedback = content.get("feedback") or ""
    if objectives is None and score is None:
        raise ToolError(
            f"the evaluator's answer has no `score`; it has {', '.join(map(str, content)) or 'nothing'}"
        )
    return Score([score], feedback) if objectives is None else Score(objectives, feedback, score)
