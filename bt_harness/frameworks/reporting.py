"""What the listeners share: pricing a call, noting it in the trace, and reading a client's errors."""

from __future__ import annotations

from functools import lru_cache

from bt_harness.errors import ModelError
from bt_harness.images import without_images
from bt_harness.models.exchange import Completion
from bt_harness.models.prices import Tariff, listed_tariff, noon
from bt_harness.models.refusals import refusal_code
from bt_harness.models.scope import current_usage, report_usage
from bt_harness.spec.messages import shorten

_LONGEST_TEXT = 4000
"""Of what went in, and of what came out, in a note."""

_UNREACHABLE = {"APIConnectionError", "LMTransportError", "LMTimeoutError"}
"""The names that the clients of OpenAI, Anthropic and DSPy give to a request with no answer."""


def is_metered() -> bool:
    """Whether the calling code is part of a run or of an evaluation."""
    return current_usage() is not None


def report_call(model: str, read: int | None, written: int | None, *, cached: bool = False) -> None:
    """Count a call, at the model's listed price if it has one. Counts of None are unknown."""
    if read is None or written is None:
        report_usage(None, cached=cached)
        return
    tariff = _tariff(model)
    usd = tariff(Completion("", read, written), noon()) if tariff else None
    report_usage(read + written, usd, cached=cached)


@lru_cache(maxsize=64)
def _tariff(model: str) -> Tariff | None:
    # Frameworks name some providers otherwise than we do, as in gemini/gemini-2.5-flash.
    return listed_tariff(model, None) or listed_tariff(model.rpartition("/")[2], None)


def current_notes() -> list[str] | None:
    """The notes of the running leaf's span, or None if nothing is tracing it."""
    usage = current_usage()
    return usage.notes if usage else None


def call_note(caller: str, asked: str, answered: str) -> str:
    asked, answered = (shorten(without_images(text), _LONGEST_TEXT) for text in (asked, answered))
    return f"{caller}: {asked} -> {answered}"


def as_model_error(error: Exception) -> ModelError | None:
    """A model client's error as one of ours, so that an outage or an empty account is never a score."""
    kinds = type(error).__mro__
    if not {kind.__module__.partition(".")[0] for kind in kinds} & {"openai", "anthropic", "dspy"}:
        return None
    status = getattr(error, "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int):
        code = refusal_code(status, str(error))
    elif _UNREACHABLE & {kind.__name__ for kind in kinds}:
        code = "outage"
    else:
        return None
    return ModelError(f"{type(error).__name__}: {error}", code=code, retryable=code == "outage")
