"""The inside of a fitted file: a NumPy `.npz` archive of plain arrays, one of which is a JSON header."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bt_harness.fitted import files

FORMAT = 1
MAX_UNPACKED_BYTES = 512_000_000

Array = NDArray[Any]
T = TypeVar("T")
Builder = Callable[[dict[str, Any], dict[str, Array]], T]
"""Makes an object of a header and arrays. It raises `ValueError`, or the like, if they do not fit."""

_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def pack(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    """The same header and arrays always give the same bytes."""
    text = json.dumps({"format": FORMAT, **header}, sort_keys=True)
    members: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **members)
    return buffer.getvalue()


def load(path: Path, suffix: str, build: Builder[T]) -> T:
    """What `build` makes of a file whose name ends in `suffix`. It is read once, until it changes.

    Raises:
        ConfigurationError: The file is of another kind, damaged, too large, or of a later format.
    """
    if path.suffix != suffix:
        raise files.damaged(path, f"this leaf takes a file that ends in {suffix}")
    status = path.stat()
    built: T = _load(path, build, status.st_ino, status.st_mtime_ns, status.st_size)
    return built


def arrays_of(part: Any, prefix: str) -> dict[str, Array]:
    """The fields of a dataclass of arrays, under the names that they have in a file."""
    return {f"{prefix}.{field.name}": getattr(part, field.name) for field in fields(part)}


def part_of(kind: type[T], arrays: Mapping[str, Array], prefix: str) -> T:
    """The reverse of `arrays_of`."""
    own = {name: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}
    return kind(**{name.removeprefix(f"{prefix}."): array for name, array in own.items()})


def directions(vectors: Array) -> Array:
    """Each row in a quarter of the space: as signed bytes, which keep its direction and not its length."""
    largest = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-12)
    rounded: Array = np.round(vectors / largest * 127).astype(np.int8)
    return rounded


@lru_cache(maxsize=32)
def _load(path: Path, build: Builder[Any], *version: int) -> Any:
    content = files.read(path)
    try:
        arrays = _unpack(content)
        header = json.loads(arrays.pop("header").tobytes())
        if header["format"] != FORMAT:
            raise files.damaged(path, f"it has format {header['format']!r:.20}; upgrade meta-bt-harness")
        return build(header, arrays)
    except _MALFORMED as error:
        raise files.damaged(path, f"it is malformed ({error!s:.200})") from error


def _unpack(content: bytes) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"unpacked, it is over the limit of {MAX_UNPACKED_BYTES:,} bytes")
        for name in archive.namelist():
            with archive.open(name) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise ValueError(f"{name} holds a number that is not finite")
            arrays[name.removesuffix(".npy")] = array
    return arrays
