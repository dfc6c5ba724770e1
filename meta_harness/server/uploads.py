"""The bytes of the drive's files and of attachments. No client chooses where they are kept."""

import binascii
import hashlib
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote

import trio
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import AliasChoices, Field, ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.responses import FileResponse

from bt_harness import InputError
from bt_harness.files import read_text
from meta_harness.server.access import Caller
from meta_harness.server.bodies import MAX_FILE_BYTES, is_form, json_of
from meta_harness.server.gateway import Gateway
from meta_harness.server.parsing import PIECE_BYTES
from meta_harness.server.records import Kind
from meta_harness.server.wire import Body, Json, Refusal

MAX_FILES = 10_000
"""For each workspace."""
MAX_NAME_LENGTH = 255


class Upload(NamedTuple):
    name: str
    """As the client gave it, which may be with folders."""
    mime_type: str
    pieces: Iterable[bytes]
    workspace: str | None


class Encoded(Body):
    name: str = Field(validation_alias=AliasChoices("name", "fileName"))
    content: str
    encoding: Literal["base64", "utf-8", "utf8", "text"] = "base64"
    mime_type: Annotated[str, Field(max_length=200)] = "application/octet-stream"
    folder: str | None = None
    workspace: str | None = Field(None, validation_alias=AliasChoices("workspace", "workspaceId"))


_FORM = {"type": "object", "properties": {"file": {"type": "string", "format": "binary"}}}
_SCHEMAS = {"multipart/form-data": _FORM, "application/json": Encoded.model_json_schema()}
BODY = {"requestBody": {"content": {type: {"schema": schema} for type, schema in _SCHEMAS.items()}}}
"""For the `openapi_extra` of a route that takes an upload."""


@asynccontextmanager
async def upload_in(request: Request) -> AsyncIterator[Upload]:
    """The field `file` of a form, or a JSON body with `name` and `content`."""
    if is_form(request.headers):
        async with request.form(max_files=1, max_fields=20) as form:
            yield _from_form(form)
        return
    try:
        body = Encoded.model_validate(json_of(request))
    except ValidationError as error:
        faults = [fault | {"loc": ("body", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None
    yield Upload(_checked_name(body.folder, body.name), body.mime_type, _decoded(body), body.workspace)


async def keep(
    caller: Caller, kind: Kind, upload: Upload, under: Json | None = None, most: int = MAX_FILES
) -> Json:
    """Write an upload to disk, and return its new record. At most `most` are kept `under` one record."""
    id = kind.new_id()
    path = path_of(caller.gateway, id)
    try:
        size, digest = await trio.to_thread.run_sync(write, path, upload.pieces)
        with caller.database.transaction():
            _check_quota(caller, size)
            if under and kind.count(caller, under=under) >= most:
                raise Refusal(400, f"it already has {most} {kind.name}s, which is the limit")
            fields = {"id": id, "name": upload.name, "mimeType": upload.mime_type}
            return kind.add(caller, fields | {"size": size, "sha256": digest}, under=under)
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def download(caller: Caller, record: Json) -> FileResponse:
    """Whatever type it was sent as, a browser only saves it."""
    return FileResponse(
        path_of(caller.gateway, record["id"]),
        headers=saved_as(record["name"].rpartition("/")[2]) | {"X-Content-Sha256": record["sha256"]},
        media_type="application/octet-stream",
    )


def saved_as(name: str) -> dict[str, str]:
    """The headers of a download."""
    encoded = quote(name, safe="")
    naming = f'filename="{name}"' if encoded == name else f"filename*=utf-8''{encoded}"
    return {"Content-Disposition": f"attachment; {naming}", "Content-Security-Policy": "sandbox"}


def text_of(gateway: Gateway, record: Json) -> str:
    path = path_of(gateway, record["id"])
    try:
        return read_text(path, MAX_FILE_BYTES)
    except InputError as error:
        raise InputError(str(error).replace(str(path), record["name"])) from None


def copy(gateway: Gateway, record: Json, to: Path) -> None:
    with path_of(gateway, record["id"]).open("rb") as file:
        write(to, iter(partial(file.read, PIECE_BYTES), b""))


def path_of(gateway: Gateway, id: str) -> Path:
    return gateway.folder / "files" / id


def write(path: Path, pieces: Iterable[bytes]) -> tuple[int, str]:
    """Write a file through to the disk, and return its size and its SHA-256."""
    digest = hashlib.sha256()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
        file.flush()
        os.fsync(file.fileno())
        return file.tell(), digest.hexdigest()


def usage(caller: Caller) -> Json:
    """`files` and `bytes`, of the drive and the attachments together."""
    (used,) = caller.database.all(
        "SELECT count(*) AS files, coalesce(sum(json_extract(record, '$.size')), 0) AS bytes FROM records "
        "WHERE kind IN ('file', 'attachment') AND workspaceId = ?",
        caller.workspace,
    )
    return used


def _check_quota(caller: Caller, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Refusal(413, f"the file is over the limit of {MAX_FILE_BYTES:,} bytes")
    used = usage(caller)
    quota = caller.gateway.setup.quota
    if used["bytes"] + size > quota:
        message = f"this workspace has used {used['bytes']:,} of its quota of {quota:,} bytes"
        raise Refusal(413, f"{message}; delete some files, or start the server with a larger --quota")
    if used["files"] >= MAX_FILES:
        raise Refusal(413, f"this workspace has its quota of {MAX_FILES:,} files; delete some")


def _from_form(form: FormData) -> Upload:
    file = form.get("file")
    texts = {name: text for name, text in form.items() if isinstance(text, str)}
    if not isinstance(file, UploadFile):
        raise Refusal(400, "the form needs a file, in the field `file`")
    return Upload(
        _checked_name(texts.get("folder"), file.filename),
        (file.content_type or "application/octet-stream")[:200],
        iter(partial(file.file.read, PIECE_BYTES), b""),
        texts.get("workspace") or texts.get("workspaceId"),
    )


def _checked_name(folder: str | None, name: str | None) -> str:
    whole = f"{folder}/{name}" if folder and name else name or ""
    if len(whole) > MAX_NAME_LENGTH or any(character < " " for character in whole):
        raise Refusal(400, f"a file's name has at most {MAX_NAME_LENGTH} characters, and no control codes")
    parts = [part for part in whole.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    if not parts:
        raise Refusal(400, "the file needs a name")
    return "/".join(parts)


def _decoded(body: Encoded) -> Iterator[bytes]:
    """Piece by piece, so that the server's other threads get their turns."""
    rest = b""
    for start in range(0, len(body.content), PIECE_BYTES):
        piece = body.content[start : start + PIECE_BYTES].encode()
        if body.encoding != "base64":
            yield piece
            continue
        rest += b"".join(piece.split())
        is_last = start + PIECE_BYTES >= len(body.content)
        end = len(rest) if is_last else len(rest) - len(rest) % 4
        try:
            yield binascii.a2b_base64(rest[:end], strict_mode=True)
        except binascii.Error as error:
            raise Refusal(400, f'content is not base64 ({error}); text needs "encoding": "utf-8"') from None
        rest = rest[end:]
