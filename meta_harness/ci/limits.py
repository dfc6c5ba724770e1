"""`--limit NAME=X` and `--limit NAME=LOW..HIGH`."""

import math

from bt_harness import InputError

Limit = float | tuple[float | None, float | None]


def parse_limit(written: str) -> tuple[str, Limit]:
    """The objective's name and its limit, as `optimize(limits=…)` takes it. Raises `InputError`."""
    name, _, bound = written.partition("=")
    low, is_range, high = bound.partition("..")
    try:
        if not is_range:
            return name.strip(), _finite(bound)
        return name.strip(), (_finite(low) if low else None, _finite(high) if high else None)
    except ValueError:
        raise InputError(
            f"--limit takes NAME=X or NAME=LOW..HIGH, as in usd=0.002; not {written!r}"
        ) from None


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(text)
    return number
