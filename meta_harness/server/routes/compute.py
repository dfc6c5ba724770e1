"""Jobs: a search or a scoring, sent as a spec and cases."""

import secrets
import shutil
from typing import Annotated, Any, Literal

import trio
from fastapi import APIRouter, Request, Response
from pydantic import Field

from bt_harness import parse_bt_spec
from bt_harness.spec.kinds import KINDS
from meta_harness.server import job_files, uploads
from meta_harness.server.access import Caller, Dispatcher, RunReader
from meta_harness.server.bodies import ParsedOnce
from meta_harness.server.job_files import SPLITS
from meta_harness.server.jobs import Jobs
from meta_harness.server.keys import Scope
from meta_harness.server.routes.harnesses import served
from meta_harness.server.specs import files_of_pick
from meta_harness.server.streams import listing
from meta_harness.server.team.drive import file_named, latest_files, suffix_of
from meta_harness.server.wire import ROOT, Body, Json, Limit, Name, Refusal, StrictBody, Title

router = APIRouter(prefix=ROOT + "/compute", tags=["compute"], route_class=ParsedOnce)
MAX_QUEUED = 1_000
"""For each workspace."""
MAX_SECONDS = 7 * 24 * 3600
Cases = Annotated[
    Annotated[list[Any], Field(min_length=1)] | Title,
    Field(description="The cases, or the name or id of a table in the drive."),
]
Count = Annotated[int, Field(ge=1, le=2**53)]
Names = Annotated[list[Name], Field(max_length=100)]


class Settings(StrictBody):
    """Each is the flag of `bth optimize` that has its name."""

    task: str | None = Field(None, max_length=20_000, pattern=r"^[^\x00]*$")
    seconds: float | None = Field(None, gt=0, le=MAX_SECONDS)
    evaluations: Count | None = None
    tokens: Count | None = None
    usd: float | None = Field(None, gt=0, description="At most the server's own --usd.")
    target: float | None = None
    max_nodes: Count | None = None
    minimize: Names | None = None
    may_call: Names | None = Field(None, description="Some of the server's --may-call. Default: all of them.")
    nodes: Annotated[list[Literal[*KINDS]], Field(min_length=1)] | None = None  # type: ignore[valid-type]
    code: bool | None = Field(
        None, description="Only on a server with --allow-code, where it is the default."
    )
    fitted: bool | None = None
    seed: int | None = Field(None, ge=0, le=2**53)


class Parameters(Settings):
    """A scoring takes only the spec and `cases`."""

    kind: Literal["optimize", "score"] = "optimize"
    spec: str | None = Field(None, description="The text of a spec.")
    harness: str | None = Field(None, description="Or the name of a served one.")
    spec_file: Title | None = Field(None, description="Or the name or id of one in the drive.")
    answer: Names | None = Field(None, description="With no spec, the columns to predict. Default: the last.")
    cases: Cases | None = None
    validation: Cases | None = None
    test: Cases | None = None


class Dispatch(Body):
    parameters: Parameters = Parameters.model_validate({})
    strategy_name: Title | None = None
    backtest_script: str | None = Field(None, description="Only the name of a spec in the drive.")
    cores_requested: int = Field(1, ge=1, description="A job gets at most all that the server has.")
    priority: int = Field(5, ge=1, le=10, description="10 goes first.")
    timeout_seconds: float = Field(3600, gt=0, le=MAX_SECONDS)
    workspace_id: str | None = None
    node_id: Name | None = None


def jobs_of(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


@router.post("/dispatch", status_code=202)
async def dispatch(caller: Dispatcher, request: Request, body: Dispatch) -> Json:
    """Queue a job. Its spec and cases are checked first."""
    caller = caller.within(body.workspace_id)
    node = caller.acting_as(body.node_id)
    given = body.parameters
    splits = {split: cases for split in SPLITS if (cases := getattr(given, split))}
    flags = _flags(caller, given)
    if given.kind == "score" and (flags or given.validation or given.test):
        raise Refusal(400, "a scoring takes only a spec and cases")
    if splits and not given.cases:
        raise Refusal(400, "validation and test cases need `cases`, to train on")
    if caller.database.count("jobs", workspaceId=caller.workspace, status="QUEUED") >= MAX_QUEUED:
        raise Refusal(429, f"this workspace has {MAX_QUEUED:,} jobs waiting", {"Retry-After": "60"})
    text = await trio.to_thread.run_sync(_spec_text, caller, body)
    id = "job-" + secrets.token_hex(8)
    folder = caller.gateway.job_folder(id)
    try:
        spec = await trio.to_thread.run_sync(
            job_files.lay_out, caller, folder, text, splits, given.answer or []
        )
        await trio.lowlevel.checkpoint()  # The key may have been revoked meanwhile.
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    job = {
        "id": id,
        "workspaceId": caller.workspace,
        "strategyName": body.strategy_name or spec.entry.name,
        "kind": given.kind,
        "agentName": caller.key.principal,
        "keyId": caller.key.id,
        "nodeId": node,
        "createdAt": caller.database.now(),
        "priority": body.priority,
        "cores": min(body.cores_requested, caller.gateway.setup.cores) if given.kind == "optimize" else 1,
        "timeoutSeconds": body.timeout_seconds,
        "settings": flags,
    }
    jobs_of(request).enqueue(job, caller.key.principal)
    return _described(caller, id)


@router.get("/capacity")
async def capacity(caller: RunReader, request: Request) -> Json:
    """Free cores, and the jobs of all workspaces that run or wait."""
    total = caller.gateway.setup.cores
    count = caller.database.count
    return {
        "totalCores": total,
        "freeCores": max(0, total - jobs_of(request).busy_cores),
        "runningJobs": count("jobs", status="RUNNING"),
        "queueDepth": count("jobs", status="QUEUED"),
    }


@router.get("/jobs")
async def list_jobs(caller: RunReader, status: str | None = None, limit: Limit = 50) -> Response:
    """Jobs, the newest first."""
    page = "ORDER BY rowid DESC LIMIT ?"
    return listing(
        "jobs", caller.database.each("jobs", page, limit, workspaceId=caller.visible, status=status)
    )


@router.get("/jobs/{id}")
async def get_job(caller: RunReader, id: str) -> Json:
    """A job's state, duration, log and metrics. A search's metrics have its verdict and its picks."""
    return _described(caller, id)


@router.delete("/jobs/{id}")
async def cancel_job(caller: Dispatcher, request: Request, id: str) -> Json:
    """Cancel a job. Another node's takes the scope ops:swarm:manage."""
    job = caller.fetch("jobs", id)
    if not caller.may_stop(job["nodeId"]):
        raise Refusal(403, f"this job is {job['nodeId']}'s; cancelling it takes the scope {Scope.MANAGE}")
    if job["status"] in ("COMPLETED", "FAILED"):
        raise Refusal(409, f"the job has already ended: it is {job['status']}")
    if job["status"] != "CANCELLED":
        jobs_of(request).cancel(job, caller.key.principal)
    return _described(caller, id)


@router.get("/jobs/{id}/picks/{name}", response_class=Response)
def download_pick(caller: RunReader, id: str, name: str) -> Response:
    """A pick of a search, as a zip file that holds its spec and the files that it needs."""
    job = caller.fetch("jobs", id)
    text = job_files.pick_named(job, caller.gateway.job_folder(id), name)["spec"]
    tree = parse_bt_spec(text).entry.name
    archive = job_files.zipped(f"{tree}.bt", text, files_of_pick(caller.gateway, job, text))
    return Response(archive, headers=uploads.saved_as(f"{tree}-{name}.zip"), media_type="application/zip")


def _described(caller: Caller, id: str) -> Json:
    job = caller.fetch("jobs", id) | {"logs": job_files.log_of(caller.gateway.job_folder(id))}
    return {"success": True, "jobId": id, "status": job["status"], "job": job}


def _flags(caller: Caller, given: Parameters) -> Json:
    setup = caller.gateway.setup
    if beyond := sorted(set(given.may_call or ()) - set(setup.may_call)):
        raise Refusal(
            403, f"searches here may not try {', '.join(beyond)}; that takes the server's --may-call"
        )
    if given.code and not setup.allow_code:
        raise Refusal(403, "searches here may not write functions; that takes the server's --allow-code")
    ceiling = setup.usd
    if ceiling is not None and given.usd is not None and given.usd > ceiling:
        raise Refusal(400, f"usd: a search on this server spends at most ${ceiling:g}")
    settings = given.model_dump(by_alias=False, include=set(Settings.model_fields), exclude_none=True)
    return {name.replace("_", "-"): value for name, value in settings.items()}


def _spec_text(caller: Caller, body: Dispatch) -> str | None:
    """None if it is to be drafted from the cases."""
    given = body.parameters
    script = body.backtest_script or None
    sources = [each for each in (given.spec, given.harness, given.spec_file, script) if each is not None]
    is_code = script is not None and not (suffix_of(script) == ".bt" and script in latest_files(caller))
    can_draft = given.cases and given.kind == "optimize"
    if is_code or len(sources) > 1 or not (sources or can_draft):
        raise Refusal(400, "a job is a spec and cases, never code: give one of spec, specFile and harness")
    if sources and given.answer:
        raise Refusal(400, "answer goes with cases and no spec; a spec's outputs are its answers")
    if given.harness is not None:
        return str(served(caller, given.harness).spec)
    if name := given.spec_file or script:
        return uploads.text_of(caller.gateway, file_named(caller, name))
    return given.spec
