"""A workspace's files. Jobs can name the cases and specs among them."""

from pathlib import PurePosixPath

from fastapi import APIRouter, Request, Response

from bt_harness.spec.messages import shorten, suggest
from meta_harness.datasets.tables import SUFFIXES
from meta_harness.server import uploads
from meta_harness.server.access import Caller, RunReader, RunWriter
from meta_harness.server.keys import Scope
from meta_harness.server.records import Kind
from meta_harness.server.wire import ROOT, WORKSPACE, Json, Refusal

router = APIRouter(tags=["drive"])
FILES = Kind("file", "runs", "drive_event")


@router.get(ROOT + "/drive")
@router.get(WORKSPACE + "/drive")
def list_files(caller: RunReader) -> Json:
    """The files, the newest first, and what is left of the quota."""
    files = [_described(file) for file in FILES.find(caller.in_one_workspace())]
    folders = {str(folder) for file in files for folder in PurePosixPath(file["name"]).parents[:-1]}
    return {
        "workspaceId": caller.workspace,
        "totalFiles": len(files),
        "totalBytes": sum(file["size"] for file in files),
        "freeBytes": max(0, caller.gateway.setup.quota - uploads.usage(caller)["bytes"]),
        "folders": sorted(folders),
        "files": files,
    }


@router.get(ROOT + "/drive/tree")
@router.get(WORKSPACE + "/drive/tree")
def file_tree(caller: RunReader) -> Json:
    """The files in their folders, each of which counts all that is under it."""
    folders = {PurePosixPath(): _empty_folder("")}
    for file in FILES.find(caller.in_one_workspace()):
        path = PurePosixPath(file["name"])
        for place in reversed(path.parents):
            if place not in folders:
                folders[place] = _empty_folder(place.name)
                folders[place.parent]["folders"].append(folders[place])
            folders[place]["totalFiles"] += 1
            folders[place]["totalBytes"] += file["size"]
        folders[path.parent]["files"].append(_described(file))
    return {"workspaceId": caller.workspace, "tree": folders[PurePosixPath()]}


@router.post(ROOT + "/drive/upload", status_code=201, openapi_extra=uploads.BODY)
@router.post(WORKSPACE + "/drive/upload", status_code=201, openapi_extra=uploads.BODY)
async def upload_file(caller: RunWriter, request: Request) -> Json:
    """Add a file, as a form or in base64. An older file of the same name stays."""
    async with uploads.upload_in(request) as upload:
        file = await uploads.keep(caller.within(upload.workspace), FILES, upload)
    return {"success": True, "file": _described(file)}


@router.get(ROOT + "/drive/files/{id}", response_class=Response)
@router.get(WORKSPACE + "/drive/files/{id}", response_class=Response)
async def download_file(caller: RunReader, id: str) -> Response:
    """A file's bytes."""
    file = FILES.get(caller, id)
    caller = caller.within(file["workspaceId"])
    caller.record("log", "file_downloaded", f"downloaded file {id}: {file['name']}", {})
    return uploads.download(caller, file)


@router.delete(ROOT + "/drive/files/{id}")
@router.delete(WORKSPACE + "/drive/files/{id}")
async def delete_file(caller: RunWriter, id: str) -> Json:
    """Delete a file. Jobs that named it have their own copies."""
    file = FILES.get(caller, id)
    FILES.remove(caller, file)
    uploads.path_of(caller.gateway, file["id"]).unlink(missing_ok=True)
    for copy in caller.gateway.fitted_folder(file["workspaceId"]).glob("*"):
        if copy.name == PurePosixPath(file["name"]).name:
            copy.unlink()
    return {"success": True, "id": id}


def latest_files(caller: Caller) -> dict[str, Json]:
    """The newest file of each name, the newest first. Empty for a key that may not read the drive."""
    latest: dict[str, Json] = {}
    if not caller.key.may(Scope.RUNS_READ):
        return latest
    for file in FILES.find(caller.in_one_workspace()):
        latest.setdefault(file["name"], file)
    return latest


def file_named(caller: Caller, name: str) -> Json:
    """The file with this id, or else the newest with this name."""
    caller = caller.in_one_workspace()
    caller.require(Scope.RUNS_READ)
    if found := FILES.find(caller, id=name) or FILES.find(caller, 1, name=name):
        return found[0]
    advice = suggest(name[:100], latest_files(caller), "upload it first")
    raise Refusal(400, f"the drive has no file {shorten(name)!r}; {advice}")


def latest_tables(caller: Caller) -> dict[str, Json]:
    """Those of `latest_files` that may hold cases."""
    return {name: file for name, file in latest_files(caller).items() if suffix_of(name) in SUFFIXES}


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _empty_folder(name: str) -> Json:
    return {"name": name, "totalFiles": 0, "totalBytes": 0, "folders": [], "files": []}


def _described(file: Json) -> Json:
    return file | {"url": f"{ROOT}/workspaces/{file['workspaceId']}/drive/files/{file['id']}"}
