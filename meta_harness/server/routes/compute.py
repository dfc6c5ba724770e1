"""Jobs: a search or a scoring, sent as a spec and cases."""

import os
import secrets
import shutil
from pathlib import Path
from typing import Annotated, Literal

import trio
from fastapi import APIRouter, Request
from pydantic import Field

from bt_harness import Harness, InputError, parse_bt_spec
from meta_harness.datasets.cases import read_cases
from meta_harness.server.access import Caller, Dispatcher, RunReader
from meta_harness.server.gateway import Gateway
from meta_harness.server.jobs import SPLITS, Jobs
from meta_harness.server.keys import Scope
from meta_harness.server.routes.harnesses import served
from meta_harness.server.wire import ROOT, Body, Json, Limit, Name, Refusal, StrictBody, Title, encode

router = APIRouter(prefix=ROOT + "/compute", tags=["compute"])
MAX_QUEUED = 1_000
"""For each workspace."""
MAX_SECONDS = 7 * 24 * 3600
Cases = Annotated[list[Json], Field(min_length=1)]


class Parameters(StrictBody):
    """Those of `bth optimize`. A scoring takes only the spec and `cases`."""

    kind: Literal["optimize", "score"] = "optimize"
    spec: str | None = Field(None, description="The text of a spec.")
    harness: str | None = Field(None, description="Or the name of a served one.")
    cases: Cases | None = None
    validation: Cases | None = None
    test: Cases | None = None
    task: str | None = Field(None, max_length=20_000, pattern=r"^[^\x00]*$")
    seconds: float | None = Field(None, gt=0, le=MAX_SECONDS)
    evaluations: int | None = Field(None, ge=1, le=2**53)
    target: float | None = None
    max_nodes: int | None = Field(None, ge=1, le=2**53)
    seed: int | None = Field(None, ge=0, le=2**53)


class Dispatch(Body):
    parameters: Parameters = Parameters.model_validate({})
    strategy_name: Title | None = None
    backtest_script: str | None = Field(None, description="Refused: the server runs no client's code.")
    cores_requested: int = Field(1, ge=1, description="A job gets at most all that the server has.")
    priority: int = Field(5, ge=1, le=10, description="10 goes first.")
    timeout_seconds: float = Field(3600, gt=0, le=MAX_SECONDS)
    workspace_id: str | None = None
    node_id: Name | None = None


def _jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


@router.post("/dispatch", status_code=202)
async def dispatch(caller: Dispatcher, request: Request, body: Dispatch) -> Json:
    """Queue a job. Its spec and cases are checked first."""
    caller, node, given = caller.within(body.workspace_id), caller.acting_as(body.node_id), body.parameters
    if body.backtest_script or (given.spec is None) == (given.harness is None):
        raise Refusal(
            422, "a job is a spec and cases, never code: give parameters.spec or parameters.harness"
        )
    settings = given.model_dump(
        by_alias=False, exclude={"kind", "spec", "harness", *SPLITS}, exclude_none=True
    )
    if given.kind == "score" and (settings or given.validation or given.test):
        raise Refusal(422, "a scoring takes only a spec and cases")
    if not given.cases and (given.validation or given.test):
        raise Refusal(422, "validation and test cases need `cases`, to train on")
    if caller.database.count("jobs", workspaceId=caller.workspace, status="QUEUED") >= MAX_QUEUED:
        raise Refusal(429, f"this workspace has {MAX_QUEUED:,} jobs waiting", {"Retry-After": "60"})
    id, gateway = "job-" + secrets.token_hex(8), caller.gateway
    spec = str(served(caller, given.harness).spec) if given.harness is not None else given.spec or ""
    try:
        tree = await trio.to_thread.run_sync(_lay_out, gateway, gateway.job_folder(id), spec, given)
    except BaseException:
        shutil.rmtree(gateway.job_folder(id), ignore_errors=True)
        raise
    job = {
        "id": id,
        "workspaceId": caller.workspace,
        "strategyName": body.strategy_name or tree,
        "kind": given.kind,
    }
    origin = {"agentName": caller.key.principal, "nodeId": node, "createdAt": caller.database.now()}
    cores = min(body.cores_requested, gateway.setup.cores) if given.kind == "optimize" else 1
    terms = {"priority": body.priority, "cores": cores, "timeoutSeconds": body.timeout_seconds}
    flags = {name.replace("_", "-"): value for name, value in settings.items()}
    _jobs(request).enqueue({**job, **origin, **terms, "settings": flags}, caller.key.principal)
    return _described(caller, request, id)


@router.get("/capacity")
async def capacity(caller: RunReader, request: Request) -> Json:
    """Free cores, and the jobs of all workspaces that run or wait."""
    total, count = caller.gateway.setup.cores, caller.database.count
    cores = {"totalCores": total, "freeCores": max(0, total - _jobs(request).busy_cores)}
    return cores | {
        "runningJobs": count("jobs", status="RUNNING"),
        "queueDepth": count("jobs", status="QUEUED"),
    }


@router.get("/jobs")
async def list_jobs(caller: RunReader, status: str | None = None, limit: Limit = 50) -> Json:
    """Jobs, the newest first."""
    page = "ORDER BY rowid DESC LIMIT ?"
    return {"jobs": caller.database.find("jobs", page, limit, workspaceId=caller.visible, status=status)}


@router.get("/jobs/{id}")
async def get_job(caller: RunReader, request: Request, id: str) -> Json:
    """A job's state, duration, log and metrics."""
    return _described(caller, request, id)


@router.delete("/jobs/{id}")
async def cancel_job(caller: Dispatcher, request: Request, id: str) -> Json:
    """Cancel a job. Another node's takes the scope ops:swarm:manage."""
    job = caller.fetch("jobs", id)
    if not caller.key.may(Scope.MANAGE):
        caller.acting_as(job["nodeId"])
    if job["status"] in ("COMPLETED", "FAILED"):
        raise Refusal(409, f"the job has already ended: it is {job['status']}")
    if job["status"] != "CANCELLED":
        _jobs(request).cancel(job, caller.key.principal)
    return _described(caller, request, id)


def _described(caller: Caller, request: Request, id: str) -> Json:
    job = caller.fetch("jobs", id)
    return {
        "success": True,
        "jobId": id,
        "status": job["status"],
        "job": job | {"logs": _jobs(request).log_of(id)},
    }


def _lay_out(gateway: Gateway, folder: Path, text: str, given: Parameters) -> str:
    """Writes the job's files, and gives its tree's name."""
    with Harness(parse_bt_spec(text), gateway.library, gateway.model) as harness:
        spec = harness.spec
    folder.mkdir(parents=True)
    _write(folder / "spec.bt", text.encode())
    for split in SPLITS:
        if cases := getattr(given, split):
            _write(file := folder / f"{split}.jsonl", b"\n".join(map(encode, cases)))
            try:
                read_cases(file, spec, gateway.library, complete=gateway.setup.evaluate is None)
            except InputError as error:
                raise InputError(str(error).replace(str(file), split)) from None
    return spec.entry.name


def _write(file: Path, content: bytes) -> None:
    with file.open("wb") as opened:
        opened.write(content)
        opened.flush()
        os.fsync(opened.fileno())
