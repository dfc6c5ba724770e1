"""Importing this makes DSPy report each model call of a run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any

import dspy  # type: ignore[import-untyped]
from dspy.utils.callback import BaseCallback, register_callback  # type: ignore[import-untyped]
from dspy.utils.usage_tracker import UsageTracker  # type: ignore[import-untyped]

from bt_harness.frameworks.reporting import call_note, current_notes, is_metered, report_call
from bt_harness.spec.operations import as_json


def predictor_names(module: dspy.Module) -> list[str]:
    """Short names for `module.predictors()`: the one in a `ChainOfThought` takes that module's name."""
    return [path.removesuffix(".predict") for path, _ in module.named_predictors()]


@dataclass
class _Program:
    """The outermost call of a run. DSPy's threads inherit its settings, but no other context variable."""

    context: Context
    notes: list[str] | None
    names: dict[int, str]

    def report(self, model: str, read: int | None, written: int | None, cached: bool = False) -> None:
        self.context.copy().run(report_call, model, read, written, cached=cached)


class _Meter(UsageTracker):  # type: ignore[misc]
    """Stands in for the user's own tracker during one call, and passes the usage on to it."""

    def __init__(self, program: _Program, model: str) -> None:
        super().__init__()
        self._program = program
        self._model = model
        self._outer = dspy.settings.usage_tracker
        self._was_billed = False

    def add_usage(self, lm: str, usage_entry: dict[str, Any]) -> None:
        self._was_billed = True
        if self._outer:
            self._outer.add_usage(lm, usage_entry)
        self._program.report(lm, usage_entry.get("prompt_tokens"), usage_entry.get("completion_tokens"))

    def finish(self, response: Any) -> None:
        """DSPy tells no tracker of a reply from its cache."""
        if not self._was_billed and (usage := getattr(response, "usage", None)):
            self._program.report(self._model, usage.input_tokens, usage.output_tokens, cached=True)


class _Listener(BaseCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self._started: dict[str, tuple[ExitStack, Callable[[Any], None]]] = {}
        """For each call under way: the settings to undo, and what to do with its outputs."""

    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        settings = ExitStack()
        program = _enter_program(settings, instance)
        if program is None:
            return
        notes = program.notes

        def note(prediction: Any) -> None:
            if notes is not None and isinstance(instance, dspy.Predict):
                name = program.names.get(id(instance), "predict")
                answered = "(it failed)" if prediction is None else _fields(prediction)
                notes.append(call_note(name, _fields(inputs["kwargs"]), answered))

        self._started[call_id] = settings, note

    def on_lm_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        settings = ExitStack()
        if program := _enter_program(settings, instance):
            meter = _Meter(program, instance.model)
            settings.enter_context(dspy.context(usage_tracker=meter))
            self._started[call_id] = settings, meter.finish

    def on_module_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if call_id in self._started:
            settings, finish = self._started.pop(call_id)
            settings.close()
            finish(outputs)

    on_lm_end = on_module_end


def _enter_program(settings: ExitStack, instance: Any) -> _Program | None:
    """The program that this call is part of, or starts. None outside any run."""
    program: _Program | None = dspy.settings.get("bt_harness_program")
    if program is None and is_metered():
        notes = current_notes()
        names = {}
        if notes is not None and isinstance(instance, dspy.Module) and not isinstance(instance, dspy.Predict):
            names = dict(zip(map(id, instance.predictors()), predictor_names(instance), strict=True))
        program = _Program(copy_context(), notes, names)
        settings.enter_context(dspy.context(bt_harness_program=program))
    return program


def _fields(values: Any) -> str:
    return ", ".join(f"{name}={as_json(value)}" for name, value in values.items())


register_callback(_Listener())
