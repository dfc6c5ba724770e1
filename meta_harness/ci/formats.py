"""Verdicts for people, and for CI systems. What comes from specs and cases stays text in each format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from meta_harness.ci.verdict import Verdict

SHOWN_CASES = 20
_UNWRITABLE = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"
_UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY = _DATA | str.maketrans({":": "%3A", ",": "%2C"})


def as_lines(verdict: Verdict) -> str:
    head = [f"{verdict.spec}: {_figures(verdict)}"] if verdict.objectives else []
    where = f"{verdict.file}:{verdict.line}:{verdict.column}"
    lines = [*head, *(f"{where}: {problem}" for problem in verdict.problems)]
    # A CI runner takes a line that starts with `::`, or holds `##[`, as a command.
    lines += (f"  - {line}" for line in _details(verdict))
    return "\n".join(" ".join(line.splitlines()).replace("##[", "## [") for line in lines)


def as_annotations(verdict: Verdict) -> Iterator[str]:
    """GitHub's workflow commands, which put a message on a line of a pull request."""
    if verdict.problems or verdict.broke:
        level = "error" if verdict.problems else "warning"
        file = _in_repository(verdict.file).translate(_PROPERTY)
        where = f"file={file},line={verdict.line},col={verdict.column}"
        message = "\n".join([*verdict.problems, *_details(verdict)])
        yield f"::{level} {where},title=bth::{message.translate(_DATA)}"


def _in_repository(file: str) -> str:
    """GitHub finds a file by its path from the top of the repository, wherever the command was run."""
    path = Path(file).resolve()
    roots = [folder for folder in path.parents if (folder / ".git").exists()]
    if workspace := os.environ.get("GITHUB_WORKSPACE"):  # A checkout made without git has no `.git`.
        roots.append(Path(workspace).resolve())
    for root in roots:
        if path.is_relative_to(root):
            return path.relative_to(root).as_posix()
    return file


def as_junit(verdicts: Sequence[Verdict]) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    failures = sum(bool(verdict.problems) for verdict in verdicts)
    counts = {"tests": str(len(verdicts)), "failures": str(failures), "errors": "0"}
    root = Element("testsuites", counts)
    suite = SubElement(root, "testsuite", {"name": "bth score", **counts})
    for verdict in verdicts:
        test = SubElement(suite, "testcase", classname="bth.score", name=verdict.spec, file=verdict.file)
        if verdict.problems:
            SubElement(test, "failure", message="; ".join(verdict.problems)).text = as_lines(verdict)
        else:
            SubElement(test, "system-out").text = as_lines(verdict)
    indent(root)
    text = re.sub(_UNWRITABLE, _UNKNOWN, tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def as_markdown(verdicts: Sequence[Verdict]) -> str:
    passed = sum(not verdict.problems for verdict in verdicts)
    lines = [f"### {passed:,} of {len(verdicts):,} specs pass", ""]
    lines += ["| Spec | Result | Score | Before | Measured on |", "|---|---|--:|--:|---|"]
    for verdict in verdicts:
        cells = [
            _code(verdict.spec).replace("|", "\\|"),
            _result(verdict),
            f"{verdict.score:.4g}" if verdict.objectives else "",
            f"{verdict.old.score:.4g}" if verdict.old else "",
            _basis(verdict) if verdict.objectives else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    for verdict in verdicts:
        if verdict.problems or verdict.broke:
            lines += ["", f"#### {_code(verdict.spec)}", ""]
            lines += (f"- {_code(line)}" for line in [*verdict.problems, *_details(verdict)])
    return re.sub(_UNWRITABLE, _UNKNOWN, "\n".join(lines) + "\n")


def _result(verdict: Verdict) -> str:
    if not verdict.problems:
        return "pass"
    return "**fail**" if verdict.valid else "**invalid**"


def _code(text: str) -> str:
    """A code span shows no link, image, mention or tag."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.split())} {fence}"


def _basis(verdict: Verdict) -> str:
    if not verdict.executed:
        return "structure only, not executed"
    count = len(verdict.cases)
    return "1 case" if count == 1 else f"{count:,} cases"


def _figures(verdict: Verdict) -> str:
    others = "".join(f", {name} {value:.4g}" for name, value in list(verdict.objectives.items())[1:])
    before = f"; was {verdict.old.score:.4g}" if verdict.old else ""
    return f"{verdict.score:.4g}{others} ({_basis(verdict)}{before})"


def _details(verdict: Verdict) -> Iterator[str]:
    yield from verdict.notes
    misses = verdict.broke or verdict.wrong
    word = "broke" if verdict.broke else "wrong"
    yield from (f"{word}: {miss}" for miss in misses[:SHOWN_CASES])
    if len(misses) > SHOWN_CASES:
        yield f"{word}: {len(misses) - SHOWN_CASES:,} more"
