"""Numbers as people read them. What is not known says so."""

from __future__ import annotations


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "unknown"
    if abs(value) > 1e308:  # A client may send a whole number that no float holds.
        return "∞" if value > 0 else "-∞"
    if 999 < abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0:.{digits}g}"  # Adding 0 turns -0.0 into 0.0.


def signed(value: float) -> str:
    return ("+" if value > 0 else "") + number(value, 3)


def compact(value: float) -> str:
    """For an axis."""
    if abs(value) >= 1e15:
        return f"{value:.3g}"
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.5g}{letter}"
    return f"{round(value, 12) + 0:.5g}"


def dollars(usd: float | None) -> str:
    if usd is None:
        return "price unknown"
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.2g}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    return f"{minutes // 60} h {minutes % 60} min"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
