"""Metrics for records and numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bt_harness import ConfigurationError
from meta_harness.datasets.equality import same_value
from meta_harness.evaluation.metrics.metric import Metric, named_fields, shown

_MOST_FAULTS = 10


@dataclass(frozen=True)
class Fields(Metric):
    """The share of a record's fields that are right, among those that the output or the answer fills in.

    Nested records count field by field, and lists item by item.
    """

    def grade(self, given: Any, wanted: Any, inputs: Mapping[str, Any]) -> tuple[float, str]:
        verdicts = list(_field_faults(given, wanted, ""))
        faults = [fault for fault in verdicts if fault]
        counted = f"has {len(faults)} of {len(verdicts)} fields wrong"
        return 1 - len(faults) / max(1, len(verdicts)), f"{counted}: {'; '.join(faults[:_MOST_FAULTS])}"


@dataclass(frozen=True)
class Tolerance(Metric):
    """1 if a number is within either tolerance of its answer. Other answers must match exactly.

    Args:
        absolute: The largest difference.
        relative: The largest difference as a share of the answer: 0.05 is 5%.

    Raises:
        ConfigurationError: A tolerance is negative, or not finite.
    """

    absolute: float = 0.0
    relative: float = 0.0

    def __post_init__(self) -> None:
        for tolerance in (self.absolute, self.relative):
            if not 0 <= tolerance < math.inf:
                raise ConfigurationError(f"a tolerance is a number, zero or more, not {tolerance!r}")

    def grade(self, given: Any, wanted: Any, inputs: Mapping[str, Any]) -> tuple[float, str]:
        said, right = _number(given), _number(wanted)
        if right is None:
            return super().grade(given, wanted, inputs)
        if said is None:
            return 0.0, f"was {shown(given)}, which is no number; wanted {right:.12g}"
        allowed, error = max(self.absolute, self.relative * abs(right)), abs(said - right)
        if error <= allowed + 1e-12 * abs(right):  # 1.1 - 1.0 is a little over 0.1.
            return 1.0, ""
        direction = "high" if said > right else "low"
        return 0.0, f"was {said:.12g}, wanted {right:.12g} ± {allowed:.4g}: {error:.4g} too {direction}"


def _field_faults(given: Any, wanted: Any, path: str) -> Iterator[str]:
    """What is wrong with each field: nothing, for one that is right."""
    said, right = _parts(given), _parts(wanted)
    name = path.removeprefix(".") or "its value"
    # Fields that both leave empty earn nothing, or a record of many optional ones would score for silence.
    if _is_empty(given) and _is_empty(wanted):
        return
    if (said or _is_empty(given)) and (right or _is_empty(wanted)):
        for key in right | said:
            yield from _field_faults(said.get(key), right.get(key), path + key)
    elif same_value(given, wanted):
        yield ""
    elif _is_empty(given):
        yield f"{name} is missing, wanted {shown(wanted)}"
    else:
        yield f"{name} was {shown(given)}, wanted {'nothing' if _is_empty(wanted) else shown(wanted)}"


def _parts(value: Any) -> dict[str, Any]:
    """A record's fields or a list's items, each under the piece of path that leads to it."""
    if isinstance(value, list | tuple):
        return {f"[{index}]": item for index, item in enumerate(value)}
    fields = value if isinstance(value, Mapping) else named_fields(value)
    return {f".{key}": item for key, item in fields.items()}


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | tuple | set | Mapping) and not value)


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None
