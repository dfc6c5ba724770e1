"""What the pages share: the bar at the top, and a run that repaints parts of a page as it goes."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import trio
from markupsafe import Markup
from starlette.responses import HTMLResponse

from bt_harness import Model
from bt_harness.models import Ceiling
from meta_harness.report import rendering
from meta_harness.server.access import Caller
from meta_harness.server.streams import Emit

T = TypeVar("T")
REPAINT_SECONDS = 0.15
_HERE = Path(__file__).parent


def fragment(template: str, **values: Any) -> Markup:
    return rendering.fragment(template, _HERE, **values)


def framed(caller: Caller, title: str, body: Markup, scripts: Sequence[str]) -> HTMLResponse:
    whole = fragment("frame.html", caller=caller, title=title, body=body)
    assets = {"scripts": ["frame.js", *scripts], "styles": ["frame.css"]}
    return HTMLResponse(rendering.page(f"{title} · bth", whole, _HERE, connects=True, **assets))


def capped_model(caller: Caller) -> Model | None:
    """The operator's model. What a page runs may spend no more than a search may."""
    model, usd = caller.gateway.model, caller.gateway.setup.usd
    return model.limited(Ceiling(usd=usd)) if model and usd is not None else model


async def painting(
    emit: Emit, happenings: Sequence[object], paint: Callable[[int], dict[str, str]], work: Awaitable[T]
) -> T:
    """Repaints while `work` adds to `happenings`. `paint(count)` gives HTML for elements, by their ids."""

    async def repaint() -> None:
        painted = 0
        while True:
            await trio.sleep(REPAINT_SECONDS)
            if len(happenings) > painted:
                painted = len(happenings)
                emit("paint", await trio.to_thread.run_sync(paint, painted))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(repaint)
        result = await work
        nursery.cancel_scope.cancel()
    return result
