"""What is in a job's folder: the spec and cases that it was sent, and what it has found."""

import json
import os
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from bt_harness import InputError, Spec, fitted
from meta_harness.cli.drafting import draft_spec, tree_name
from meta_harness.datasets.cases import read_cases
from meta_harness.server import uploads
from meta_harness.server.access import Caller
from meta_harness.server.specs import clients_harness
from meta_harness.server.team.drive import file_named, suffix_of
from meta_harness.server.wire import Json, Refusal, encode
from meta_harness.store import StoreError, open_run

SPLITS = ("cases", "validation", "test")
LOG_BYTES = 20_000


class Table(NamedTuple):
    path: Path
    name: str
    """What its sender calls it."""


def lay_out(
    caller: Caller, folder: Path, text: str | None, splits: Mapping[str, str | list[Any]], answers: list[str]
) -> Spec:
    """Write a job's files and check them. Without a `text`, the spec is drafted from the cases.

    Each split is a list of cases, or names a file in the drive. Raises a `HarnessError` for a bad one.
    """
    gateway = caller.gateway
    folder.mkdir(parents=True)
    tables = [_table(caller, folder, split, cases) for split, cases in splits.items()]
    try:
        if text is None:
            text = _drafted(tables, answers)
        with clients_harness(caller, text, gateway.model) as harness:
            spec = harness.spec
        uploads.write(folder / "spec.bt", [text.encode()])
        fitted.copy_files(spec, folder)
        for table in tables:
            read_cases(table.path, spec, gateway.library, complete=gateway.setup.evaluate is None)
    except InputError as error:
        message = str(error)
        for table in tables:
            message = message.replace(str(table.path), table.name)
        raise InputError(message) from None
    return spec


def tables_in(folder: Path) -> dict[str, Path]:
    return {split: file for split in SPLITS for file in folder.glob(f"{split}.*")}


def log_of(folder: Path) -> str:
    """The end of what the job has printed."""
    with suppress(FileNotFoundError), (folder / "log").open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_BYTES))
        return file.read().decode(errors="replace").replace(f"{folder}{os.sep}", "")
    return ""


def result_of(folder: Path) -> Json | None:
    """What the job printed at its end, if it came so far."""
    with suppress(OSError, ValueError):
        line = (folder / "result.json").read_bytes().strip().rpartition(b"\n")[2]
        # With a hook in Python, other threads get their turns during a long history.
        result = json.loads(line, object_hook=lambda each: each)
        return {name: value for name, value in result.items() if name not in ("history", "spec")}
    return None


def best_so_far(folder: Path) -> Json:
    """A search's result from its run directory. Until the base spec is scored, that is the best, unscored."""
    found: Json = {"bestScore": None, "baseScore": None, "evaluations": 0, "verdict": "untested"}
    found["bestSpec"] = (folder / "spec.bt").read_text(encoding="utf-8")
    with suppress(StoreError), open_run(folder / "run") as run, run.snapshot():
        if run.picks:  # It had finished, and was stopped before it could say so.
            return {name: value for name, value in (run.summary or {}).items() if name != "text"}
        if run.candidates(limit=1):
            base, best = (row.checked or row.objective_scores for row in map(run.candidate, (0, run.best_id)))
            found |= {"bestScore": best[0], "baseScore": base[0], "objectiveScores": best}
            found |= {"bestSpec": run.spec(run.best_id), "objectiveLabels": run.labels, **run.spent._asdict()}
    return found | {"picks": _only_pick(found)}


def picks_of(job: Json, folder: Path) -> dict[str, Json]:
    """Each has `spec`, `score`, `test` and `verdict`. Until a search has ended, there is only `best`."""
    if job["kind"] != "optimize":
        return {}
    found = job["metrics"] or best_so_far(folder)
    return found.get("picks") or _only_pick(found)


def _only_pick(found: Json) -> dict[str, Json]:
    return {
        "best": {"spec": found["bestSpec"], "score": found["bestScore"], "test": None, "verdict": "untested"}
    }


def pick_named(job: Json, folder: Path, name: str) -> Json:
    picks = picks_of(job, folder)
    if name not in picks:
        raise Refusal(404, f"this job has no such pick; it has {', '.join(picks) or 'none'}")
    return picks[name]


def zipped(name: str, spec: str, files: Mapping[str, Path]) -> bytes:
    """A spec as `name`, with the files that it needs beside it."""
    with zipfile.ZipFile(buffer := BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, spec)
        for own_name, path in files.items():
            archive.write(path, own_name)
    return buffer.getvalue()


def _table(caller: Caller, folder: Path, split: str, cases: str | list[Any]) -> Table:
    if isinstance(cases, list):
        uploads.write(path := folder / f"{split}.jsonl", (encode(case) + b"\n" for case in cases))
        return Table(path, split)
    file = file_named(caller, cases)
    suffix = suffix_of(file["name"])
    path = folder / (split + (suffix if re.fullmatch(r"\.[a-z0-9]{1,10}", suffix) else ".csv"))
    uploads.copy(caller.gateway, file, path)
    return Table(path, file["name"])


def _drafted(tables: list[Table], answers: list[str]) -> str:
    spec = draft_spec([table.path for table in tables], answers)
    name = tree_name(tables[0].name.rpartition("/")[2])
    return str(Spec((replace(spec.entry, name=name),)))
