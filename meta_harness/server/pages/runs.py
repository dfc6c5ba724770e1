"""The list of runs, and the page of each, which keep themselves up to date."""

from functools import lru_cache
from pathlib import Path

from fastapi import APIRouter, Response
from markupsafe import Markup

from meta_harness.report import render_report, report_body
from meta_harness.result import why_stopped
from meta_harness.server import job_files, uploads
from meta_harness.server.access import Caller, RunReader
from meta_harness.server.councils import COUNCILS
from meta_harness.server.gateway import Gateway
from meta_harness.server.jobs import has_timed_out, is_settled
from meta_harness.server.pages.frame import Seen, fragment, framed, live
from meta_harness.server.wire import Json, Offset, Refusal
from meta_harness.store import StoreError, open_run

router = APIRouter()
PAGE_LENGTH = 50


@router.get("/")
def list_page(caller: RunReader, seen: Seen = None, offset: Offset = 0) -> Response:
    tail = "ORDER BY rowid DESC LIMIT ? OFFSET ?", PAGE_LENGTH + 1, offset
    jobs = caller.database.find("jobs", *tail, workspaceId=caller.visible)
    ledger = caller.database.find("runs", *tail, workspaceId=caller.visible)
    councils = COUNCILS.find(caller, PAGE_LENGTH + 1, offset)
    has_more = max(len(jobs), len(ledger), len(councils)) > PAGE_LENGTH
    body = fragment(
        "runs.html",
        key=caller.key,
        jobs=[_shown(caller, job) for job in jobs[:PAGE_LENGTH]],
        ledger=[row["run"] for row in ledger[:PAGE_LENGTH]],
        councils=councils[:PAGE_LENGTH],
        newer=max(0, offset - PAGE_LENGTH) if offset else None,
        older=offset + PAGE_LENGTH if has_more else None,
    )
    return live(caller.key, "Runs", body, seen)


@router.get("/runs/{id}")
def run_page(caller: RunReader, id: str, seen: Seen = None) -> Response:
    """Of a job, or of a run in the ledger."""
    if id.startswith("run-"):
        run = caller.fetch("runs", id)["run"]
        job = run["jobId"] if run["agentRole"] == "job" else None
        return framed(caller.key, run["strategyName"], fragment("recorded.html", run=run, job=job))
    job = _shown(caller, caller.fetch("jobs", id))
    folder = caller.gateway.job_folder(id)
    body = fragment(
        "job.html",
        key=caller.key,
        job=job,
        is_live=not is_settled(job),
        may_cancel=caller.key.may("compute:dispatch") and caller.may_stop(job["nodeId"]),
        why_stopped=why_stopped,
        picks=job_files.picks_of(job, folder),
        report=_report(caller.gateway, folder / "run", job["strategyName"]),
        log=job_files.log_of(folder),
    )
    return live(caller.key, job["strategyName"], body, seen, ["report.js"])


@router.get("/runs/{id}/report.html")
def download_report(caller: RunReader, id: str) -> Response:
    run = caller.gateway.job_folder(caller.fetch("jobs", id)["id"]) / "run"
    if _version_of(run) is None:
        raise Refusal(404, "this job has no report yet")
    html = render_report(run, caller.gateway.plugins)
    return Response(html, headers=uploads.saved_as("report.html"), media_type="text/html")


def _shown(caller: Caller, job: Json) -> Json:
    """A job with its state in words, and what it has found so far."""
    found = job["metrics"]
    if found is None and job["kind"] == "optimize" and job["startedAt"]:
        found = job_files.best_so_far(caller.gateway.job_folder(job["id"]))
    return job | {"state": "timed out" if has_timed_out(job) else job["status"].lower(), "found": found}


def _report(gateway: Gateway, run: Path, name: str) -> Markup | None:
    version = _version_of(run)
    return None if version is None else _drawn(gateway, run, name, version)


def _version_of(folder: Path) -> object | None:
    """It changes whenever the report would. None until a search has scored its base spec."""
    try:
        with open_run(folder) as run, run.snapshot():
            if not run.candidates(limit=1):
                return None
            return run.state, run.spent, str(run.status_counts())
    except StoreError:
        return None


@lru_cache(maxsize=8)
def _drawn(gateway: Gateway, folder: Path, name: str, version: object) -> Markup:
    """Drawn once for each `version`, however many people watch."""
    with open_run(folder) as run:
        return report_body(run, name, gateway.plugins, heading=False)
