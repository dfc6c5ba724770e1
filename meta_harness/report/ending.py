"""How a run ended, in words: its state, the cause, and how to go on."""

from __future__ import annotations

from typing import NamedTuple

from meta_harness.result import why_stopped
from meta_harness.store import SavedRun

_RESUME = "To go on, run the same search with the same run directory."
_BUDGETS = ("evaluations", "seconds", "tokens", "usd")


class Ending(NamedTuple):
    """`tone` is the CSS class of the state. A run that ended as planned has no `advice`."""

    state: str
    tone: str
    cause: str = ""
    advice: str = ""

    @property
    def is_alarming(self) -> bool:
        return self.tone in ("warn", "bad")


def ending_of(run: SavedRun) -> Ending:
    if run.state == "running":
        return Ending("running", "running")
    summary = run.summary
    reason, error = run.ending
    if not reason:
        return Ending("interrupted", "bad", "Its process was killed before it could end.", _RESUME)
    if reason == "cancelled":
        return Ending("cancelled", "warn", "It was stopped by Ctrl-C, a signal or its caller.", _RESUME)
    cause = f"It stopped because {why_stopped(reason)}."
    notes = summary["notes"] if summary else []
    if summary is None or error or reason in ("outage", "unmetered"):
        # Older runs kept the error only in a note.
        noted = next((note for note in notes if note.startswith("The outage")), cause)
        return Ending("failed", "bad", error or noted, f"Mend that first. {_RESUME}")
    if reason in _BUDGETS:
        more = "To go on, run the same search with the same run directory and a larger budget."
    else:
        more = "To get further, give it more cases, more leaves or a proposer model."
    if missed := next((note for note in notes if "No spec met" in note or "No spec within" in note), None):
        return Ending("limit missed", "bad", f"{missed} {cause}", f"{more} Or loosen the limit.")
    target = run.settings["target"]
    if target is not None and reason != "target" and run.signs[0] * (summary["bestScore"] - target) < 0:
        return Ending("target missed", "warn", f"No spec reached the target of {target:g}. {cause}", more)
    if reason in _BUDGETS:
        return Ending("budget spent", "muted", cause, more)
    return Ending("finished", "good", cause)
