"""The list of runs, and the report of each search, both of which keep themselves up to date."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import trio
from fastapi import APIRouter, Header, Request, Response
from markupsafe import Markup

from meta_harness.report import render_report, report_body
from meta_harness.report.portrait import scores_of
from meta_harness.server.access import RunReader
from meta_harness.server.gateway import Gateway
from meta_harness.server.pages.frame import fragment, framed
from meta_harness.server.wire import Json, Offset, Refusal
from meta_harness.store import StoreError, open_run

router = APIRouter()
PAGE_LENGTH = 50
Seen = Annotated[str | None, Header(alias="If-None-Match")]


@router.get("/")
async def list_page(caller: RunReader, seen: Seen = None, offset: Offset = 0) -> Response:
    tail = "ORDER BY rowid DESC LIMIT ? OFFSET ?", PAGE_LENGTH + 1, offset
    jobs, ledger = (caller.database.find(t, *tail, workspaceId=caller.visible) for t in ("jobs", "runs"))
    older = offset + PAGE_LENGTH if max(len(jobs), len(ledger)) > PAGE_LENGTH else None

    def draw() -> Markup:
        rows = [job | _standing(_run_of(caller, job)) for job in jobs[:PAGE_LENGTH]]
        return fragment(
            "runs.html", jobs=rows, ledger=[row["run"] for row in ledger[:PAGE_LENGTH]], older=older
        )

    return await _unless_seen(caller, "Runs", draw, seen)


@router.get("/runs/{id}")
async def report_page(caller: RunReader, request: Request, id: str, seen: Seen = None) -> Response:
    job = caller.fetch("jobs", id)

    def draw() -> Markup:
        folder = _run_of(caller, job)
        standing = _standing(folder)
        report = _report(caller.gateway, folder, job["strategyName"], str(standing)) if standing else None
        log = "" if report and not job["error"] else request.app.state.jobs.log_of(id)
        return fragment("job.html", job=job, report=report, log=log)

    return await _unless_seen(caller, job["strategyName"], draw, seen)


@router.get("/runs/{id}/report.html")
async def download_report(caller: RunReader, id: str) -> Response:
    folder = _run_of(caller, caller.fetch("jobs", id))
    if not await trio.to_thread.run_sync(_standing, folder):
        raise Refusal(404, "this job has no report yet")
    html = await trio.to_thread.run_sync(render_report, folder, caller.gateway.plugins)
    return Response(html, headers={"Content-Disposition": "attachment"}, media_type="text/html")


async def _unless_seen(
    caller: RunReader, title: str, draw: Callable[[], Markup], seen: str | None
) -> Response:
    body = await trio.to_thread.run_sync(draw)
    tag = f'"{hashlib.sha256(body.encode()).hexdigest()[:32]}"'
    if tag == seen:
        return Response(status_code=304, headers={"ETag": tag})
    response = framed(caller, title, fragment("live.html", body=body, tag=tag), ["report.js", "live.js"])
    response.headers["ETag"] = tag
    return response


def _run_of(caller: RunReader, job: Json) -> Path:
    return caller.gateway.job_folder(job["id"]) / "run"


def _standing(folder: Path) -> Json:
    """Empty until a search has scored its base spec."""
    try:
        with open_run(folder) as run, run.snapshot():
            base, best = run.candidate(0), run.candidate(run.best_id)
            scores = [scores_of(row)[0] for row in (base, best)]
            ((last,),) = run.rows("SELECT max(id) FROM candidates")
            return {"label": run.labels[0], "scores": scores, "spent": run.spent, "at": (run.state, last)}
    except StoreError:
        return {}


@lru_cache(maxsize=8)
def _report(gateway: Gateway, folder: Path, name: str, standing: str) -> Markup:
    """Drawn once for each `standing`, however many people watch."""
    with open_run(folder) as run:
        return report_body(run, name, gateway.plugins)
