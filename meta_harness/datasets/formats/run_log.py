"""The lines that `Harness(log=…)` writes, as rows of inputs and answers."""

from __future__ import annotations

import re

from bt_harness.errors import InputError
from bt_harness.spec import Tree
from meta_harness.datasets.columns import EXPECTED, STATUS
from meta_harness.datasets.formats import Row

FORMAT_KEY = "bth_log"
_NEWEST_FORMAT = 1
_LINE_START = f'{{"{FORMAT_KEY}"'
_BOUNDARY = re.compile(rf"\n|{re.escape(_LINE_START)}")


def end_of_torn_line(text: str, start: int, is_complete: bool) -> int | None:
    """Where a log's line ends, if what is not JSON at `start` is one. `is_complete`: no more text follows."""
    # The next run may have been appended to the same line.
    boundary = _BOUNDARY.search(text, start + 1)
    if boundary is None and not is_complete:
        return None
    end = boundary.start() if boundary else len(text)
    opening = text[start : min(end, start + len(_LINE_START))]
    # A lone brace may as well open an object of several lines.
    is_torn = _LINE_START.startswith(opening) and (len(opening) > 2 or text.startswith(_LINE_START, end))
    return end if is_torn else None


def logged_case(run: Row, tree: Tree | None, place: str) -> Row:
    """A logged run as a case. `place` is its file and line, for errors."""
    if run[FORMAT_KEY] != _NEWEST_FORMAT:
        raise InputError(f"{place}: a newer release wrote this log; upgrade to read it")
    parts = {key: run.get(key) or {} for key in ("inputs", "outputs", "expected")}
    for key, part in parts.items():
        if not isinstance(part, dict):
            raise InputError(f"{place}: '{key}' must be an object, of values by name")
    status = run.get("status")
    answers = parts["outputs"] if status == "success" else {}
    if tree is not None and not tree.outputs and status != "error":
        answers = {STATUS: status}
    case = dict(parts["inputs"])
    inputs = {symbol.name for symbol in tree.inputs} if tree else set(case)
    for name, answer in (answers | parts["expected"]).items():
        case[EXPECTED + name if name in inputs else name] = answer
    return case
