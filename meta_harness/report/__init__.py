"""A saved run as one HTML page: is it better, which pick to take, what changed, and what is still wrong."""

from __future__ import annotations

from pathlib import Path

from markupsafe import Markup

from bt_harness.plugins import Plugins
from meta_harness.report.ending import ending_of
from meta_harness.report.overview import Overview
from meta_harness.report.rendering import fragment, page
from meta_harness.store import SavedRun, open_run

__all__ = ["render_report", "report_body"]


def render_report(run_dir: str | Path, plugins: Plugins | None = None) -> str:
    """Write the report of a run, finished or not.

    Args:
        run_dir: The folder that the search was saved in.
        plugins: A library's `plugins`, whose panels are added at the end.

    Returns:
        One HTML page, which loads nothing else.

    Raises:
        StoreError: There is no run there, or it cannot be read.
    """
    with open_run(run_dir) as run:
        name = run.directory.resolve().name
        return page(f"{name} · report", report_body(run, name, plugins), scripts=["report.js"])


def report_body(run: SavedRun, name: str, plugins: Plugins | None = None, *, heading: bool = True) -> Markup:
    """The report for another page to hold, with `report.js`. Without `heading`, that page tells the state."""
    with run.snapshot():
        ending = ending_of(run) if heading else None
        if not run.candidates(limit=1):
            return fragment("unscored.html", name=name, state=run.state, ending=ending)
        panels = plugins.gather("panels", lambda plugin: plugin.panels(run).items()) if plugins else []
        return fragment("report.html", name=name, it=Overview(run), ending=ending, panels=panels)
