"""Rows of named cells, from CSV, TSV or JSON as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bt_harness.errors import InputError

MAX_BYTES = 200_000_000
MAX_ROWS = 1_000_000
_HEADER_WITHIN_ROWS = 50
_SEPARATORS = ",\t;|"
_IS_JSON = {".csv": False, ".tsv": False, ".jsonl": True, ".json": True}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff]*")


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]


class Table(NamedTuple):
    rows: list[Row]
    is_text: bool
    """Whether every cell is a string, whatever it stands for."""


def loosely(text: str) -> str:
    """Without what a reader overlooks: letter case, outer spaces, full width, how accents are stored."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """`Order ID`, `order-id` and `orderId` are one column."""
    return re.sub(r"[\W_]+", "", loosely(name))


def read_table(path: Path, names: Collection[str]) -> Table:
    """The header of a CSV file is the row that holds the most of `names`."""
    text = _decode(path)
    is_json = _IS_JSON.get(path.suffix.lower(), text.lstrip()[:1] in ("{", "["))
    found = _json_rows(path, text) if is_json else _csv_rows(path, text, {folded(name) for name in names})
    rows = list(islice(found, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path}: the file is over the limit of {MAX_ROWS:,} cases")
    return Table(rows, not is_json)


def parse_json(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written[:30]} is not a finite number")
    return number


def _whole(written: str) -> int:
    _finite(written)
    return int(written)


_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite, parse_int=_whole)


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: the file is over the limit of {MAX_BYTES:,} bytes")
        if data.startswith(_WORKBOOKS):
            raise InputError(f"{path}: this is a workbook or an archive; save the sheet as CSV UTF-8")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save the file as CSV UTF-8") from None


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """Objects one after another, or in one list, on any number of lines each."""
    start, line = 0, 1
    text = text.rstrip()
    if text.lstrip().startswith("[") and text.endswith("]"):
        text = text[:-1].replace("[", " ", 1)
    position = 0
    while (gap := _BETWEEN_OBJECTS.match(text, position)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            cells, position = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{line}: this is not JSON: {getattr(error, 'msg', error)}") from None
        if not isinstance(cells, dict):
            raise InputError(f'{path}:{line}: a case is an object, such as {{"text": "hi", "label": "a"}}')
        yield Row(line, cells)


def _csv_rows(path: Path, text: str, names: set[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    separator, header_line, written = _find_header(text, names)
    header = [name.strip() for name in written]
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        repeated = Counter(named).most_common(1)[0][0]
        raise InputError(f"{path}:{header_line}: two columns are named '{repeated}'; rename one")
    # Spaces around the header's names are layout, and so are those around the cells below them.
    is_padded = header != written
    width = max((index + 1 for index, name in enumerate(header) if name), default=0)
    source = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # A StringIO takes four times the memory.
    for _ in range(header_line - 1):
        source.readline()
    reader = csv.reader(source, delimiter=separator, skipinitialspace=is_padded, strict=not is_padded)
    line = header_line
    try:
        for cells in reader:
            bare = [cell.strip() for cell in cells]
            if any(bare) and bare != header:
                if len(cells) < width or any(bare[len(header) :]):
                    advice = f"; put quotes around a cell that holds {separator!r}" * (len(cells) > width)
                    problem = f"this row has {len(cells)} cell(s), and the header has {width}{advice}"
                    raise InputError(f"{path}:{line}: {problem}")
                row = dict(zip(header, bare if is_padded else cells, strict=False))
                row.pop("", None)
                yield Row(line, row)
            line = header_line + reader.line_num
    except csv.Error as error:
        advice = 'close the quote, and write one inside a cell as ""'
        raise InputError(f"{path}:{line}: this row's quotes do not pair up ({error}); {advice}") from None


def _find_header(text: str, names: set[str]) -> tuple[str, int, list[str]]:
    best: tuple[tuple[int, int], str, int, list[str]] = ((0, 0), ",", 1, [])
    for line, content in enumerate(
        islice(io.StringIO(text[:1_000_000], newline=None), _HEADER_WITHIN_ROWS), 1
    ):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([content], delimiter=separator))
                known = len(names.intersection(map(folded, cells)))
                # With no name to go by, a title has one cell and the header is the first row with more,
                # unless that is mostly gaps, as a row of names for groups of columns is.
                filled = sum(1 for cell in cells if cell.strip())
                is_under_gaps = separator == best[1] and 2 * best[0][1] <= len(best[3]) == len(cells)
                rank = known, filled if line == best[2] or is_under_gaps else min(filled, 2)
                if rank > best[0]:
                    best = (known, filled), separator, line, cells
    _, separator, line, cells = best
    return separator, line, [re.sub(r'^(\s+)"(.*)"\s*$', r"\1\2", cell) for cell in cells]
