"""The form that starts a search. It uploads to the drive and dispatches, as any client would."""

from fastapi import APIRouter, Response

from meta_harness.datasets.tables import SUFFIXES
from meta_harness.server.access import Dispatcher
from meta_harness.server.pages.frame import fragment, framed
from meta_harness.server.team.drive import latest_files, latest_tables, suffix_of

router = APIRouter()


@router.get("/new")
def search_page(caller: Dispatcher) -> Response:
    gateway = caller.gateway
    files = latest_files(caller).values()
    body = fragment(
        "search.html",
        setup=gateway.setup,
        suffixes=SUFFIXES,
        tables=list(latest_tables(caller).values()),
        stored=[file for file in files if suffix_of(file["name"]) == ".bt"],
        served={name: str(harness.spec) for name, harness in gateway.harnesses.items()},
    )
    return framed(caller.key, "New search", body, ["search.js"])
