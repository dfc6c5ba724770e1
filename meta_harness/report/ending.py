"""How a run ended, in words: its state, the cause, and how to go on."""

from __future__ import annotations

from typing import NamedTuple

from meta_harness.store import SavedRun

_RESUME = "To go on, run the same search with the same run directory."
_DONE = {
    "target": "the target was reached",
    "solved": "every case that it chose by is right",
    "rounds": "the last round ended",
    "stalled": "nothing better was turning up",
    "exhausted": "no proposer had anything new",
}
_FAULTS = {"unmetered": "Its budget in tokens or dollars saw no spending, and so could not hold."}
_BUDGETS = {"evaluations": "evaluations", "seconds": "time", "tokens": "tokens", "usd": "dollars"}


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
    summary, (reason, error) = run.summary, run.ending
    if not reason:
        return Ending("interrupted", "bad", "Its process was killed before it could end.", _RESUME)
    if reason == "cancelled":
        return Ending("cancelled", "warn", "It was stopped by Ctrl-C, a signal or its caller.", _RESUME)
    notes = summary["notes"] if summary else []
    if summary is None or (reason not in _DONE and reason not in _BUDGETS):
        # Older runs kept the error only in a note.
        noted = next((note for note in notes if note.startswith("The outage")), reason)
        return Ending("failed", "bad", error or _FAULTS.get(reason, noted), f"Mend that first. {_RESUME}")
    if reason in _BUDGETS:
        cause = f"It stopped because its budget of {_BUDGETS[reason]} was spent."
        more = "To go on, run the same search with the same run directory and a larger budget."
    else:
        cause = f"It stopped because {_DONE[reason]}."
        more = "To get further, give it more cases, more leaves or a proposer model."
    if missed := next((note for note in notes if "No spec met" in note or "No spec within" in note), None):
        return Ending("limit missed", "bad", f"{missed} {cause}", f"{more} Or loosen the limit.")
    target = run.settings["target"]
    if target is not None and reason != "target" and run.signs[0] * (summary["bestScore"] - target) < 0:
        return Ending("target missed", "warn", f"No spec reached the target of {target:g}. {cause}", more)
    if reason in _BUDGETS:
        return Ending("budget spent", "muted", cause, more)
    return Ending("finished", "good", cause)
