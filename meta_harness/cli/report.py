"""`bth report`: a saved run as one HTML page."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bt_harness import InputError
from bt_harness.files import write_file
from bt_harness.library import plugins_of
from meta_harness.cli.destinations import check_destinations
from meta_harness.cli.options import LibraryOptions
from meta_harness.report import render_report
from meta_harness.store.schema import DATABASE


def report(
    run_dir: Annotated[
        Path, Argument(metavar="RUN_DIR", help="The folder of a saved run.", show_default=False)
    ],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="By default RUN_DIR/report.html; - is stdout.", dir_okay=False),
    ] = None,
    in_browser: Annotated[bool, Option("--open", help="Show it in the browser.")] = False,
    *,
    leaves: LibraryOptions,
) -> None:
    """Write a run, finished or not, as one HTML page that works offline, and print the page's path."""
    folder = run_dir.parent if run_dir.name == DATABASE else run_dir
    out = out or folder / "report.html"
    if out.is_file() and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out} would be overwritten; name an .html file")
    with redirect_stdout(sys.stderr):
        plugins = plugins_of(leaves.library)
        if str(out) != "-":
            check_destinations({"--out": out}, [folder / DATABASE])
        html = render_report(folder, plugins)
    if str(out) == "-":
        print(html, end="")
        return
    write_file(out, html)
    print(out)
    if in_browser:
        import webbrowser

        webbrowser.open(out.resolve().as_uri())
