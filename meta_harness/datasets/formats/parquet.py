"""A Parquet file, through pyarrow. Cells come as JSON would hold them, and pictures as images."""

from __future__ import annotations

import math
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from bt_harness.errors import InputError
from bt_harness.images import Image, is_image
from bt_harness.spec.operations import to_json
from meta_harness.datasets.formats import NumberedRow
from meta_harness.datasets.formats.header import Header

MAX_UNPACKED_BYTES = 1_000_000_000
_BATCH_ROWS = 256


def parquet_rows(path: Path, data: bytes) -> Iterator[NumberedRow]:
    """A row's number stands for its line."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{path}: reading Parquet needs pyarrow: pip install pyarrow") from None

    number = unpacked = 0
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        header = Header(file.schema_arrow.names, str(path))
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            unpacked += batch.nbytes
            if unpacked > MAX_UNPACKED_BYTES:
                raise InputError(f"{path}: unpacked, it is over the limit of {MAX_UNPACKED_BYTES:,} bytes")
            for values in zip(*map(_values, batch.columns), strict=True):
                number += 1
                yield number, header.row(_cells(values, f"{path}:{number}"))
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: this is no Parquet file that can be read: {error}") from None


def _values(column: Any) -> list[Any]:
    import pyarrow

    if column.type == pyarrow.float32():
        # By way of text, so that 0.1 is not widened to 0.10000000149.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    elif pyarrow.types.is_timestamp(column.type):
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)  # All that Python holds.
    values: list[Any] = column.to_pylist(maps_as_pydicts="strict")
    return values


def _cells(values: tuple[Any, ...], place: str) -> list[Any]:
    try:
        return [_cell(value) for value in values]
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        if math.isinf(value):
            raise InputError(f"{value} is not a finite number")
        return None if math.isnan(value) else float(value)  # pandas writes NaN for a missing number.
    if isinstance(value, list):
        return [_cell(item) for item in value]
    if isinstance(value, dict):
        # Hugging Face's data sets hold a picture so.
        if value.keys() == {"bytes", "path"} and is_image(value["bytes"]):
            return Image(value["bytes"])
        return {str(key): _cell(part) for key, part in value.items()}
    if isinstance(value, bytes):
        return Image(value) if is_image(value) else value.decode(errors="backslashreplace")
    return to_json(value)
