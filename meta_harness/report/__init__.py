"""A saved run as one HTML page: what changed, why it is better, whether to trust it, and what it cost."""

from __future__ import annotations

from pathlib import Path

from markupsafe import Markup

from bt_harness.plugins import Plugins
from meta_harness.report.overview import Overview
from meta_harness.report.rendering import fragment, page
from meta_harness.store import SavedRun, open_run

__all__ = ["render_report", "report_body"]


def render_report(run_dir: str | Path, plugins: Plugins | None = None) -> str:
    """The whole page, which loads nothing else."""
    with open_run(run_dir) as run:
        name = run.directory.resolve().name
        return page(f"{name} · report", report_body(run, name, plugins), scripts=["report.js"])


def report_body(run: SavedRun, name: str, plugins: Plugins | None = None) -> Markup:
    with run.snapshot():
        if not run.candidates(limit=1):
            return fragment("unscored.html", name=name, state=run.state)
        panels = plugins.gather("panels", lambda plugin: plugin.panels(run).items()) if plugins else []
        return fragment("report.html", name=name, it=Overview(run), panels=panels)
