"""Running the queue. A job is `bth optimize` or `bth score` in a process of its own.

So no search can stall the server, a cancel always ends it, and after a restart its run directory resumes it.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import trio

from meta_harness.server.gateway import Gateway, logged
from meta_harness.server.routes.ledger import add_run
from meta_harness.server.wire import Json, epoch

SPLITS = ("cases", "validation", "test")
GRACE_SECONDS = 10
"""For a search that was interrupted to hand over its best so far."""
LOG_BYTES = 20_000


class Jobs:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._database = gateway, gateway.database
        self._changed = trio.Event()
        self._running: dict[str, trio.CancelScope] = {}

    @property
    def busy_cores(self) -> int:
        return sum(job["cores"] for job in self._database.find("jobs", status="RUNNING"))

    def enqueue(self, job: Json, actor: str) -> None:
        with self._database.transaction():
            self._database.insert("jobs", job | {"status": "QUEUED"})
            self._move(job, "queued", {"status": "QUEUED"}, actor)

    def cancel(self, job: Json, actor: str) -> None:
        """A running search keeps its best so far, which arrives a moment later."""
        self._move(job, "cancelled", {"status": "CANCELLED", "endedAt": self._database.now()}, actor)
        if job["id"] in self._running:
            self._running[job["id"]].cancel()

    def log_of(self, id: str) -> str:
        with suppress(FileNotFoundError), (self._gateway.job_folder(id) / "log").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_BYTES))
            return file.read().decode(errors="replace").replace(f"{self._gateway.job_folder(id)}{os.sep}", "")
        return ""

    async def serve(self) -> None:
        """Strictly by priority, so that small jobs cannot starve a large one."""
        for job in self._database.find("jobs", status="RUNNING"):
            self._move(job, "queued", {"status": "QUEUED"})
        async with trio.open_nursery() as nursery:
            while True:
                self._changed = trio.Event()
                with logged("starting a job"):
                    for job in self._database.find(
                        "jobs", "ORDER BY priority DESC, rowid LIMIT 1", status="QUEUED"
                    ):
                        cores = min(job["cores"], self._gateway.setup.cores)
                        if self.busy_cores + cores <= self._gateway.setup.cores:
                            start = {"status": "RUNNING", "cores": cores}
                            start["startedAt"] = job["startedAt"] or self._database.now()
                            self._move(job, "started", start)
                            self._running[job["id"]] = trio.CancelScope()
                            nursery.start_soon(self._run, job | start)
                await self._changed.wait()

    async def _run(self, job: Json) -> None:
        try:
            error = await self._execute(job)
        except Exception as failure:
            error = f"the job could not run: {failure}"
        finally:
            del self._running[job["id"]]
        with logged("ending a job"):
            self._conclude(job, error)

    async def _execute(self, job: Json) -> str | None:
        """What went wrong, if anything did."""
        folder, wanted = self._gateway.job_folder(job["id"]), self._running[job["id"]]
        with (folder / "result.json").open("wb") as result, (folder / "log").open("ab") as progress:
            process = await trio.lowlevel.open_process(
                self._command(job),
                stdin=subprocess.PIPE,
                stdout=result,
                stderr=progress,
                start_new_session=True,
            )
        assert process.stdin
        try:
            with wanted, trio.move_on_after(job["timeoutSeconds"]):
                code = await process.wait()
                last_words = self.log_of(job["id"]).strip().rpartition("\n")[2]
                return f"exit code {code}: {last_words}" if code else None
            process.send_signal(signal.SIGINT)
            with trio.move_on_after(GRACE_SECONDS):
                await process.wait()
            return f"it ran out of its {job['timeoutSeconds']:g} seconds"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with trio.CancelScope(shield=True):
                await process.stdin.aclose()
                await process.wait()

    def _command(self, job: Json) -> list[str]:
        setup, folder = self._gateway.setup, self._gateway.job_folder(job["id"])
        options: Json = {"library": setup.library, "evaluate": setup.evaluate, "model": setup.model}
        options |= {split: file for split in SPLITS if (file := folder / f"{split}.jsonl").exists()}
        if job["kind"] == "optimize":
            options |= {"proposer-model": setup.proposer_model, "usd": setup.usd, "run-dir": folder / "run"}
            options |= job["settings"] | (
                {"scheduler": setup.scheduler} if setup.scheduler else {"workers": job["cores"]}
            )
        if options["model"] or options.get("proposer-model"):
            options["base-url"] = setup.base_url
        # With the equals sign, no client's value can pass for an option.
        flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
        flags += [f"--plugin={name}" for name in setup.plugins]
        program = Path(__file__).with_name("job_process.py")
        return [sys.executable, "-P", str(program), job["kind"], str(folder / "spec.bt"), "--json", *flags]

    def _conclude(self, job: Json, error: str | None) -> None:
        database, metrics = self._database, _metrics(self._gateway.job_folder(job["id"]) / "result.json")
        if problems := metrics and metrics.get("problems"):
            error = problems[0].replace(f"{self._gateway.job_folder(job['id'])}{os.sep}", "")
        end = {"metrics": metrics, "durationSeconds": round(database.clock() - epoch(job["startedAt"]), 3)}
        with database.transaction():
            if database.count("jobs", id=job["id"], status="CANCELLED"):
                self._move(job, "stopped", end | {"status": "CANCELLED"})
            elif error or not metrics:
                failure = {"status": "FAILED", "error": error or "the job gave no result"}
                self._move(job, "failed", end | failure | {"endedAt": database.now()})
            else:
                run = {"strategyName": job["strategyName"], "jobId": job["id"], "metrics": metrics}
                run |= {"gitCommit": None, "provenanceHash": None}
                run = add_run(self._gateway, job["workspaceId"], job["agentName"], "job", run)
                self._move(
                    job,
                    "completed",
                    end | {"status": "COMPLETED", "runId": run["id"], "endedAt": database.now()},
                )

    def _move(self, job: Json, verb: str, changes: Json, actor: str | None = None) -> None:
        data = {"jobId": job["id"], "strategyName": job["strategyName"]} | changes
        with self._database.transaction():
            self._database.update("jobs", changes, id=job["id"])
            detail = f"{verb}: {job['id']}, {job['strategyName']}"
            self._gateway.events.record(
                job["workspaceId"], actor, "compute", f"compute_job_{verb}", detail, data
            )
        self._changed.set()


def _metrics(file: Path) -> Json | None:
    with suppress(OSError, ValueError):
        result = json.loads(file.read_bytes().strip().rpartition(b"\n")[2])
        return {name: value for name, value in result.items() if name not in ("history", "spec")}
    return None
