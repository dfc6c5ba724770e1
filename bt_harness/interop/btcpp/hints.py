"""What only the XML cares about, such as a leaf's label, rides in a comment: `# xml: name="Back up"`."""

from __future__ import annotations

import json
import re

from bt_harness.interop.btcpp.document import Element
from bt_harness.spec.model import Source

IMPORTED = {"BTCPP_format": "4"}
"""On the entry tree, this holds a search to what XML can express."""

MISSING_TREE = "SubTree"
"""On an extern, this is the ID of the tree that it stands for."""
NO_ELSE = "else"
"""On a `branch`, this keeps an else from being added to what was written without one."""
TREE_ATTRIBUTE = "BehaviorTree."
"""Goes before an attribute of a tree, to tell it from the hint of an entry of the same name."""

_PREFIX = "# xml:"
_HINT = re.compile(
    r'((?:[^\W\d]|:)[\w.:-]*)=("(?:[^"\\]|\\["\\/nrt]|\\u(?!00[01]|[dD][89a-fA-F])[0-9a-fA-F]{4})*")'
)


def source_of(element: Element, hints: dict[str, str]) -> Source:
    pairs = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in hints.items()]
    return Source(element.line, 1, (), " ".join([_PREFIX, *pairs]) if pairs else "")


def above(element: Element) -> tuple[str, ...]:
    return tuple(f"# {line}".rstrip() for line in element.comments)


def hints_in(source: Source) -> dict[str, str]:
    if not source.beside.startswith(_PREFIX):
        return {}
    return {key: json.loads(value, strict=False) for key, value in _HINT.findall(source.beside)}


def comments_in(source: Source) -> tuple[str, ...]:
    lines = list(source.above)
    if source.beside and not source.beside.startswith(_PREFIX):
        lines.append(source.beside)
    return tuple(line.removeprefix("#").strip() for line in lines)
