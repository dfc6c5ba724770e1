"""`pytest --bt` collects specs. Every run of pytest imports this module, so it imports nothing itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("bt", "behavior-tree specs")
    group.addoption("--bt", action="store_true", help="collect .bt specs, and the cases beside them")
    group.addoption("--bt-library", metavar="FILE.py|MODULE[:NAME]", help="the Library that holds the leaves")
    group.addoption("--bt-plugin", action="append", metavar="NAME", help="turn on an installed plugin")
    group.addoption("--bt-min", type=float, metavar="X", help="test each spec's score, not each case")
    group.addoption("--bt-against", metavar="OLD", help="test that no spec is worse than this old version")
    group.addoption(
        "--bt-minimize", action="append", metavar="NAME", help="an objective where less is better"
    )
    group.addoption("--bt-limit", action="append", metavar="NAME=X", help="keep an objective within X")
    group.addoption("--bt-evaluate", metavar="FILE.py:FUNCTION", help="score with this function")
    group.addoption("--bt-metric", action="append", metavar="[OUTPUT:]NAME", help="score with this metric")
    group.addoption("--bt-judge-model", metavar="NAME", help="the model of --bt-metric judge")
    group.addoption("--bt-model", metavar="NAME", help="the model that the agent calls")
    group.addoption("--bt-replay", metavar="FILE", help="answer model calls from a recording")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    # Other tools use the suffix too, so a file that nobody asked for is left alone.
    if file_path.suffix != ".bt" or not (parent.config.option.bt or parent.session.isinitpath(file_path)):
        return None
    from meta_harness.ci.collection import SpecFile

    return SpecFile.from_parent(parent, path=file_path)
