"""Running the queue. A job is `bth optimize` or `bth score` in a process of its own.

So no search can stall the server, a cancel always ends it, and after a restart its run directory resumes it.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import trio

from meta_harness.server import job_files
from meta_harness.server.gateway import Gateway, Setup, logged
from meta_harness.server.routes.ledger import add_run
from meta_harness.server.team import issues
from meta_harness.server.wire import Json, epoch

GRACE_SECONDS = 10
"""For a search that was interrupted to hand over its best so far."""
_OUT_OF_TIME = "it ran out of its"


class Jobs:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._database = gateway.database
        self._changed = trio.Event()
        self._running: dict[str, trio.CancelScope] = {}

    @property
    def busy_cores(self) -> int:
        return sum(job["cores"] for job in self._database.find("jobs", status="RUNNING"))

    def enqueue(self, job: Json, actor: str) -> None:
        with self._database.transaction():
            self._database.insert("jobs", job | {"status": "QUEUED"})
            self._move(job, "queued", {"status": "QUEUED"}, actor)

    def cancel(self, job: Json, actor: str, why: str | None = None) -> None:
        """A search has its best so far at once. A running one adds its last round a moment later."""
        ending = {"status": "CANCELLED", "endedAt": self._database.now(), "error": why}
        self._move(job, "cancelled", ending | {"metrics": self._found_by(job)}, actor)
        if job["id"] in self._running:
            self._running[job["id"]].cancel()
        elif job["startedAt"]:  # Before a restart.
            self._conclude(job)

    def cancel_those_of(self, key_id: str, actor: str) -> None:
        for job in self._database.find("jobs", "AND endedAt IS NULL", keyId=key_id):
            self.cancel(job, actor, "its key was revoked")

    async def serve(self) -> None:
        """Strictly by priority, so that small jobs cannot starve a large one."""
        for job in self._database.find("jobs", status="RUNNING"):
            self._move(job, "queued", {"status": "QUEUED"})
        for job in self._database.find("jobs", "AND durationSeconds IS NULL", status="CANCELLED"):
            if not is_settled(job):  # The server stopped while the job did.
                with logged("ending a job"):
                    self._conclude(job)
        async with trio.open_nursery() as nursery:
            while True:
                self._changed = trio.Event()
                with logged("starting a job"):
                    self._start_next(nursery)
                await self._changed.wait()

    def _start_next(self, nursery: trio.Nursery) -> None:
        """Start the first job of the queue, if there are cores for it."""
        queued = self._database.find("jobs", "ORDER BY priority DESC, rowid LIMIT 1", status="QUEUED")
        if not queued:
            return
        job = queued[0]
        cores = min(job["cores"], self._gateway.setup.cores)
        if self.busy_cores + cores > self._gateway.setup.cores:
            return
        start = {"status": "RUNNING", "cores": cores, "startedAt": job["startedAt"] or self._database.now()}
        self._move(job, "started", start)
        self._running[job["id"]] = trio.CancelScope()
        nursery.start_soon(self._run, job | start)

    async def _run(self, job: Json) -> None:
        result = None
        try:
            error = await self._execute(job)
            result = await trio.to_thread.run_sync(job_files.result_of, self._gateway.job_folder(job["id"]))
        except Exception as failure:
            error = f"the job could not run: {failure}"
        finally:
            del self._running[job["id"]]
        with logged("ending a job"):
            self._conclude(job, result, error)

    async def _execute(self, job: Json) -> str | None:
        """What went wrong, if anything did."""
        folder = self._gateway.job_folder(job["id"])
        wanted = self._running[job["id"]]
        with (folder / "result.json").open("wb") as result, (folder / "log").open("ab") as progress:
            process = await trio.lowlevel.open_process(
                self._command(job),
                stdin=subprocess.PIPE,
                stdout=result,
                stderr=progress,
                start_new_session=True,
                env=os.environ | {"BTH_CACHE": str(self._gateway.cache_folder(job["workspaceId"]))},
            )
        assert process.stdin
        try:
            with wanted, trio.move_on_after(job["timeoutSeconds"]):
                code = await process.wait()
                if code == 0:
                    return None
                last_words = job_files.log_of(folder).strip().rpartition("\n")[2]
                return f"{last_words or 'it was killed'} (exit code {code})"
            if (folder / "run").exists():  # Or else it has nothing to hand over.
                process.send_signal(signal.SIGINT)
                with trio.move_on_after(GRACE_SECONDS):
                    await process.wait()
            return f"{_OUT_OF_TIME} {job['timeoutSeconds']:g} seconds"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with trio.CancelScope(shield=True):
                await process.stdin.aclose()
                await process.wait()

    def _command(self, job: Json) -> list[str]:
        setup = self._gateway.setup
        folder = self._gateway.job_folder(job["id"])
        options: Json = {"library": setup.library, "evaluate": setup.evaluate, "model": setup.model}
        options |= {"plugin": list(setup.plugins), "usd": setup.usd, **job_files.tables_in(folder)}
        if job["kind"] == "optimize":
            options |= job["settings"] | {"proposer-model": setup.proposer_model, "run-dir": folder / "run"}
            options |= _edits(setup, job["settings"])
            options |= {"scheduler": setup.scheduler} if setup.scheduler else {"workers": job["cores"]}
        if setup.usd is not None:  # It may be lower than when the job was sent.
            options["usd"] = min(options["usd"], setup.usd)
        program = Path(__file__).with_name("job_process.py")
        command = [sys.executable, "-P", str(program), job["kind"], str(folder / "spec.bt"), "--json"]
        return [*command, *_flags(options), *_model_flags(setup, options)]

    def _found_by(self, job: Json) -> Json | None:
        folder = self._gateway.job_folder(job["id"])
        result = job_files.result_of(folder)
        if result is None and job["kind"] == "optimize":
            return job_files.best_so_far(folder)
        return result

    def _conclude(self, job: Json, result: Json | None = None, error: str | None = None) -> None:
        database = self._database
        folder = self._gateway.job_folder(job["id"])
        if result is None:
            error = error or "the job gave no result"
        elif result.get("problems"):
            error = result["problems"][0].replace(f"{folder}{os.sep}", "")
        (job,) = database.find("jobs", id=job["id"])
        ended_at = job["endedAt"] or database.now()
        end = {"metrics": result or self._found_by(job), "endedAt": ended_at}
        end["durationSeconds"] = round(epoch(ended_at) - epoch(job["startedAt"]), 3)
        with database.transaction():
            if job["status"] == "CANCELLED":
                self._move(job, "stopped", end | {"status": "CANCELLED"})
            elif error:
                self._move(job, "failed", end | {"status": "FAILED", "error": error})
                title = f"The job {job['strategyName']} failed"
                story = f"{error}\n\nSee /runs/{job['id']}"
                issues.report(self._gateway, job["workspaceId"], title, story, "Job", jobId=job["id"])
            else:
                run = {"strategyName": job["strategyName"], "jobId": job["id"], "metrics": result}
                run |= {"gitCommit": None, "provenanceHash": None}
                run = add_run(self._gateway, job["workspaceId"], job["agentName"], "job", run)
                self._move(job, "completed", end | {"status": "COMPLETED", "runId": run["id"]})

    def _move(self, job: Json, verb: str, changes: Json, actor: str | None = None) -> None:
        data = {"jobId": job["id"], "strategyName": job["strategyName"]} | changes
        with self._database.transaction():
            self._database.update("jobs", changes, id=job["id"])
            detail = f"{verb}: {job['id']}, {job['strategyName']}"
            self._gateway.events.record(
                job["workspaceId"], actor, "compute", f"compute_job_{verb}", detail, data
            )
        self._changed.set()


def is_settled(job: Json) -> bool:
    """Whether nothing of it will change any more."""
    return job["endedAt"] is not None and (job["startedAt"] is None or job["durationSeconds"] is not None)


def has_timed_out(job: Json) -> bool:
    return bool(job["status"] == "FAILED" and job["error"].startswith(_OUT_OF_TIME))


def _edits(setup: Setup, wanted: Json) -> Json:
    """What a search may add: what its client asked for, within what the operator allows now."""
    return {
        "may-call": [name for name in wanted.get("may-call", setup.may_call) if name in setup.may_call],
        "code": setup.allow_code and wanted.get("code", True),
        "fitted": wanted.get("fitted", True),
    }


def _model_flags(setup: Setup, options: Json) -> list[str]:
    """The operator's flags for the models that this job uses. `bth` refuses a flag for any other."""
    used = {options["model"], options.get("proposer-model")} - {None}
    flags = setup.for_models.flags() if used else []
    if setup.proposer_model is None or setup.proposer_model in used:
        return flags
    return [flag for flag in flags if not flag.partition("=")[2].startswith(f"{setup.proposer_model}=")]


def _flags(options: Json) -> Iterator[str]:
    """The options as a command's flags. With the equals sign, no client's value can pass for one."""
    for name, value in options.items():
        values = value if isinstance(value, list) else [value]
        for each in values:
            if isinstance(each, bool):
                yield f"--{name}" if each else f"--no-{name}"
            elif each is not None:
                yield f"--{name}={each}"
