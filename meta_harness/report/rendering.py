"""Templates, and the page around them. Every value is escaped, and only the page's own script may run."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from bt_harness.spec import drawing
from meta_harness.report import figures

_HERE = Path(__file__).parent


def fragment(template: str, folder: Path = _HERE, /, **values: Any) -> Markup:
    """`folder` has `templates/` and `assets/`, which go before the report's own."""
    html = _environment(folder).get_template(template).render(values)
    return Markup(html.encode(errors="replace").decode())  # Half of a surrogate pair has no UTF-8.


def page(
    title: str,
    body: Markup,
    folder: Path = _HERE,
    *,
    scripts: Sequence[str] = (),
    styles: Sequence[str] = (),
    connects: bool = False,
) -> str:
    """With `connects`, its script and its forms may reach the server that it came from."""
    environment = _environment(folder)
    script = "\n".join(_asset(environment, name) for name in scripts)
    style = "\n".join([drawing.stylesheet(), *(_asset(environment, name) for name in ("page.css", *styles))])
    policy = security_policy(script, connects)
    parts = {"script": Markup(script), "style": Markup(style), "policy": policy}
    return str(fragment("layout.html", folder, title=title, body=body, **parts))


def security_policy(script: str, connects: bool) -> str:
    """A Content-Security-Policy under which only this script runs."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    reach = "'self'" if connects else "'none'"
    return (
        f"default-src 'none'; base-uri 'none'; img-src data:; style-src 'unsafe-inline'; "
        f"script-src 'sha256-{digest}'; connect-src {reach}; form-action {reach}"
    )


def _asset(environment: jinja2.Environment, name: str) -> str:
    assert environment.loader
    return environment.loader.get_source(environment, name)[0]


@cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([a / b for a in (folder, _HERE) for b in ("templates", "assets")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for write in (figures.number, figures.signed, figures.dollars, figures.duration, figures.counted):
        environment.filters[write.__name__] = write
    environment.filters["highlight"] = lambda line: Markup(drawing.highlight(line))
    return environment
