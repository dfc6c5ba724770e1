"""What the pages share: the bar at the top, keeping up to date, and the page that says what went wrong."""

import hashlib
import re
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

from fastapi import Header
from markupsafe import Markup
from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, Response
from starlette.types import Scope

from meta_harness.report import rendering
from meta_harness.server.keys import Key
from meta_harness.server.routes.login import login_page
from meta_harness.server.wire import Refusal

Seen = Annotated[str | None, Header(alias="If-None-Match")]
_HERE = Path(__file__).parent


def fragment(template: str, **values: Any) -> Markup:
    return rendering.fragment(template, _HERE, in_words=_in_words, **values)


def framed(key: Key | None, title: str, body: Markup, scripts: Sequence[str] = ()) -> HTMLResponse:
    whole = fragment("frame.html", key=key, title=title, body=body)
    assets = {"scripts": ["frame.js", *scripts], "styles": ["frame.css"]}
    return HTMLResponse(rendering.page(f"{title} · bth", whole, _HERE, connects=True, **assets))


def live(key: Key, title: str, body: Markup, seen: str | None, scripts: Sequence[str] = ()) -> Response:
    """A page that asks for itself again, for as long as an element of its body has `data-live`."""
    tag = f'"{hashlib.sha256(body.encode()).hexdigest()[:32]}"'
    if tag == seen:
        return Response(status_code=304, headers={"ETag": tag})
    # `live.js` is first, to see the page before any script has changed it.
    response = framed(key, title, fragment("live.html", body=body, tag=tag), ["live.js", *scripts])
    response.headers["ETag"] = tag
    return response


def refused(refusal: Refusal, scope: Scope) -> Response:
    """A page for a browser that is going somewhere, and JSON for anyone else."""
    if scope.get("method") != "GET" or "text/html" not in Headers(scope=scope).get("accept", ""):
        return refusal.reply()
    if refusal.status == 401:
        return login_page()
    title = HTTPStatus(refusal.status).phrase.capitalize()
    page = framed(scope.get("key"), title, fragment("refusal.html", title=title, message=refusal.message))
    page.status_code = refusal.status
    page.headers.update(refusal.headers or {})
    return page


def _in_words(name: str) -> str:
    """`bestScore` is `best score`."""
    return re.sub(r"(?<=[a-z])[A-Z](?=[a-z])", lambda letter: " " + letter[0].lower(), name)
